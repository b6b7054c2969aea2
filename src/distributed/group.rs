//! The processes of a job: joining, keeping in step, and leaving.
use super::cores;
use super::wire::Wire;
use crate::error::{Error, Result, or_panic};
use mpi::Threading;
use mpi::environment::Universe;
use mpi::traits::Communicator;
use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::{env, fmt, thread};

const OP: &str = "Group";
const LEAVING: &str = "has left the group";
const FAILED: &str = "failed: ";
/// The exit status of a Rust program that panics.
const PANIC_STATUS: i32 = 101;

/// Launchers set one of these. `SHAPEWISE_MPI` is for one that does not.
const LAUNCHED: [&str; 8] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_FD",
    "PMI_PORT",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "SHAPEWISE_MPI",
];

/// The variables in which launchers say how many processes they started, and what to do if MPI disagrees.
const STARTED: [(&str, &str); 4] = [
    (
        "OMPI_COMM_WORLD_SIZE",
        "this is Open MPI's launcher; use the `mpiexec` of the MPI that the program was built with",
    ),
    (
        "PMI_SIZE",
        "this is a launcher of MPICH's family, or `srun --mpi=pmi2`; use one for the MPI that the program was built with",
    ),
    ("MV2_COMM_WORLD_SIZE", "this is MVAPICH's launcher; use the `mpiexec` of the MPI that the program was built with"),
    ("SLURM_STEP_NUM_TASKS", "pass --mpi=pmix or --mpi=pmi2 to srun"),
];

/// All the processes of a job. Clones are the same group, and the process leaves it when the last one is dropped.
///
/// Every rank must make the same collective calls in the same order. Each call checks that first, so ranks that
/// disagree all get [`Error::Ranks`] and none waits forever. A panic that unwinds past the group ends the whole job.
/// ```
/// let group = shapewise::distributed::Group::init()?;
/// assert_eq!((group.rank(), group.size()), (0, 1)); // without `mpirun`
/// # Ok::<(), shapewise::Error>(())
/// ```
#[derive(Clone)]
pub struct Group(Option<Rc<Member>>);

/// An `Rc` keeps it on the thread that started MPI, which is all that `Threading::Funneled` allows.
struct Member {
    wire: Wire,
    /// Whether a call has found that another rank is gone.
    peer_has_left: Cell<bool>,
    _finalizer: Universe,
}

impl Group {
    /// Joins the job, and limits each [`Cpu`](crate::Cpu) with no thread count of its own to this rank's share of
    /// the host's cores. With no launcher the group is this process alone, and MPI is never started.
    /// # Errors
    /// If the process has started MPI before, or the launcher started several processes that this MPI library
    /// cannot connect.
    pub fn init() -> Result<Self> {
        let count = |name: &str| env::var(name).ok()?.parse::<usize>().ok();
        let launched = LAUNCHED.iter().any(|name| env::var_os(name).is_some());
        let started = STARTED.iter().find_map(|&(name, remedy)| Some((name, count(name)?, remedy)));
        if !launched && started.is_none_or(|(_, processes, _)| processes <= 1) {
            return Ok(Self(None));
        }
        let (universe, threading) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or_else(|| Error::argument(OP, "a process can start MPI only once; clone the first group"))?;
        if threading < Threading::Funneled {
            return Err(Error::argument(OP, "this MPI library was built without support for threads"));
        }
        let wire = Wire(universe.world());
        if let Some((name, processes, remedy)) = started.filter(|&(_, processes, _)| processes > 1 && wire.size() == 1)
        {
            let reason = format!("the launcher started {processes} processes ({name}), but MPI sees one; {remedy}");
            return Err(Error::argument(OP, reason));
        }
        cores::share(&Wire(wire.0.split_shared(0)));
        Ok(Self(Some(Rc::new(Member { wire, peer_has_left: Cell::new(false), _finalizer: universe }))))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.wire().map_or(0, Wire::rank)
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.wire().map_or(1, Wire::size)
    }

    /// Waits until every rank has called it.
    #[track_caller]
    pub fn barrier(&self) {
        or_panic(self.try_barrier());
    }

    /// [`barrier`](Self::barrier), with an error in place of the panic.
    pub fn try_barrier(&self) -> Result<()> {
        self.agree("barrier", "", Ok(()))
    }

    /// The connection to the other ranks, or `None` if this is the only one.
    pub(super) fn wire(&self) -> Option<&Wire> {
        self.0.as_deref().map(|member| &member.wire).filter(|wire| wire.size() > 1)
    }

    /// All-gathers `N` numbers from each rank, in rank order. It must follow an [`agree`](Self::agree).
    pub(super) fn exchange<const N: usize>(&self, own: [u64; N]) -> Vec<[u64; N]> {
        self.wire().map_or_else(|| vec![own], |wire| wire.exchange(own))
    }

    /// Checks that every rank is in the collective `op`, with the same `terms` (one to a line) and a `prepared` that is
    /// `Ok`. It fails on all ranks or on none. Nothing may fail between it and the transfers, or the others would hang.
    pub(super) fn agree<T>(&self, op: &'static str, terms: &str, prepared: Result<T>) -> Result<T> {
        let (Some(member), Some(wire)) = (&self.0, self.wire()) else { return prepared };
        let own = match &prepared {
            Ok(_) => format!("is in {op}\n{terms}"),
            Err(error) => format!("{FAILED}{error}"),
        };
        let Some(all) = compare(wire, &own) else { return prepared };
        member.peer_has_left.set(all.iter().any(|text| text == LEAVING));
        prepared.and_then(|_| Err(Error::Ranks { op, reason: explain(&all) }))
    }
}

/// Each rank's text, unless they are all the same.
fn compare(wire: &Wire, own: &str) -> Option<Vec<String>> {
    let mut hasher = DefaultHasher::new();
    own.hash(&mut hasher);
    let hash = [hasher.finish()];
    if wire.exchange(hash).iter().all(|&other| other == hash) {
        return None;
    }
    Some(wire.texts(own)).filter(|all| all.iter().any(|other| other != own))
}

fn explain(all: &[String]) -> String {
    if let Some(rank) = all.iter().position(|text| text.starts_with(FAILED) || text == LEAVING) {
        return format!("rank {rank} {}", all[rank]);
    }
    let rank = all.iter().position(|text| *text != all[0]).unwrap_or(0);
    let [first, other] = [0, rank].map(|rank| all[rank].lines().collect::<Vec<_>>());
    if first[0] != other[0] {
        return format!("rank 0 {}, but rank {rank} {}", first[0], other[0]);
    }
    let only_in = |these: &[&str], those: &[&str]| {
        let those: HashSet<_> = those.iter().collect();
        these.iter().find(|line| !those.contains(line)).map(ToString::to_string)
    };
    match (only_in(&first, &other), only_in(&other, &first)) {
        (Some(a), Some(b)) => format!("rank 0 has {a}, but rank {rank} has {b}"),
        (Some(a), None) => format!("rank 0 has {a}, which rank {rank} lacks"),
        (None, Some(b)) => format!("rank {rank} has {b}, which rank 0 lacks"),
        (None, None) => {
            let (a, b) = first.iter().zip(&other).find(|(a, b)| a != b).unwrap_or((&"a repeat", &"none"));
            format!("rank 0 has {a} in the place where rank {rank} has {b}")
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.wire.size() == 1 {
            return;
        }
        // If another rank left first, its error is the cause, and an abort would kill it before it could print that.
        if thread::panicking() && !self.peer_has_left.get() {
            self.wire.0.abort(PANIC_STATUS);
        }
        // `MPI_Finalize` would wait in silence. This fails each call that the others make, until they leave too.
        while compare(&self.wire, LEAVING).is_some() {}
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
