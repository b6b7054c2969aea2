//! MPI's collectives on slices of any length. Every rank must pass the same lengths.
use mpi::Count;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

/// The most bytes in one call. MPI counts in an `int`, and a piece of this size is still cached when it is sent.
const PIECE: usize = 4 << 20;

/// An MPI communicator.
pub(super) struct Wire(pub(super) SimpleCommunicator);

impl Wire {
    pub(super) fn rank(&self) -> usize {
        self.0.rank() as usize
    }

    pub(super) fn size(&self) -> usize {
        self.0.size() as usize
    }

    pub(super) fn broadcast(&self, bytes: &mut [u8], root: usize) {
        let root = self.0.process_at_rank(root as mpi::Rank);
        bytes.chunks_mut(PIECE).for_each(|piece| root.broadcast_into(piece));
    }

    /// All-gathers `N` numbers from each rank, in rank order.
    pub(super) fn exchange<const N: usize>(&self, own: [u64; N]) -> Vec<[u64; N]> {
        let mut all = vec![[0; N]; self.size()];
        self.0.all_gather_into(&own[..], all.as_flattened_mut());
        all
    }

    /// Fills `all` with each rank's bytes, in rank order. `lens` has their lengths.
    pub(super) fn gather(&self, own: &[u8], lens: &[usize], all: &mut [u8]) {
        let bounds: Vec<usize> = std::iter::once(0)
            .chain(lens.iter().scan(0, |end, len| Some(*end + len).inspect(|&to| *end = to)))
            .collect();
        for (piece, start) in all.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
            let cuts: Vec<Count> = bounds.iter().map(|at| at.saturating_sub(start).min(piece.len()) as Count).collect();
            let counts: Vec<Count> = cuts.windows(2).map(|pair| pair[1] - pair[0]).collect();
            let sent = start.saturating_sub(bounds[self.rank()]).min(own.len());
            let next = &own[sent..][..counts[self.rank()] as usize];
            self.0.all_gather_varcount_into(next, &mut PartitionMut::new(piece, counts, &cuts[..lens.len()]));
        }
    }

    /// Each rank's text, whatever its length.
    pub(super) fn texts(&self, own: &str) -> Vec<String> {
        let lens: Vec<usize> = self.exchange([own.len() as u64]).iter().map(|&[len]| len as usize).collect();
        let mut all = vec![0; lens.iter().sum()];
        self.gather(own.as_bytes(), &lens, &mut all);
        let mut rest = &all[..];
        lens.iter().map(|&len| String::from_utf8_lossy(rest.split_off(..len).unwrap_or_default()).into()).collect()
    }

    pub(super) fn reduce<E: Equivalence + Copy>(&self, data: &mut [E], how: SystemOperation) {
        let mut own = Vec::new();
        for piece in data.chunks_mut(PIECE / size_of::<E>()) {
            own.clear();
            own.extend_from_slice(piece);
            self.0.all_reduce_into(&own[..], piece, how);
        }
    }

    /// [`reduce`](Self::reduce), with each element converted to a `W` for the transfer.
    pub(super) fn reduce_as<E: Copy, W: Equivalence + Copy>(
        &self,
        data: &mut [E],
        how: SystemOperation,
        to: impl Fn(E) -> W,
        back: impl Fn(W) -> E,
    ) {
        for piece in data.chunks_mut(PIECE / size_of::<W>()) {
            let mut converted: Vec<W> = piece.iter().map(|&x| to(x)).collect();
            self.reduce(&mut converted, how);
            piece.iter_mut().zip(converted).for_each(|(x, reduced)| *x = back(reduced));
        }
    }
}
