//! The positions of a map over the fewest axes, in the form that `operands.cu` reads.
use super::context::{Args, Gpu};
use crate::device::Array;
use crate::error::Result;
use crate::shape::dims::{Dims, MAX_RANK};
use crate::shape::layout::Strides;
use smallvec::SmallVec;

/// Axes run fastest first, and there is at least one. A thread's lanes lie along the first.
pub(super) struct Plan<'a> {
    arrays: &'a [&'a Array],
    lanes: usize,
    sizes: Dims,
    strides: SmallVec<[Strides; 4]>,
}

impl<'a> Plan<'a> {
    /// `arrays` broadcast to `dims`, and end with the outputs.
    pub(super) fn new(dims: &Dims, arrays: &'a [&'a Array], lanes: usize) -> Self {
        let stride = |array: &Array, axis| array.layout().stride_within(dims.len(), axis);
        // Follow a full output's order, to write memory in order; with a reduced one, the fullest input's.
        let spread = |array: &Array| (0..dims.len()).filter(|&axis| dims[axis] > 1 && stride(array, axis) != 0).count();
        let lead = arrays.iter().max_by_key(|array| spread(array)).expect("there is an output");
        let mut order: Dims = (0..dims.len()).rev().filter(|&axis| dims[axis] > 1).collect();
        order.sort_by_key(|&axis| stride(lead, axis).unsigned_abs().wrapping_sub(1));

        let (mut axes, mut sizes) = (Dims::default(), Dims::default());
        for &axis in order.iter() {
            let continues = |inner, size| arrays.iter().all(|x| stride(x, axis) == stride(x, inner) * size as isize);
            match (axes.last(), sizes.last_mut()) {
                (Some(&inner), Some(size)) if continues(inner, *size) => *size *= dims[axis],
                _ => {
                    axes.push(axis);
                    sizes.push(dims[axis]);
                }
            }
        }
        if axes.is_empty() {
            let strides = SmallVec::from_elem(Strides::filled(1, 1), arrays.len());
            return Self { arrays, lanes, sizes: Dims::filled(1, 1), strides };
        }
        let strides = arrays.iter().map(|x| axes.iter().map(|&axis| stride(x, axis)).collect()).collect();
        Self { arrays, lanes, sizes, strides }
    }

    /// Whether the last output is reduced along this axis.
    pub(super) fn reduces(&self, axis: usize) -> bool {
        self.strides[self.strides.len() - 1][axis] == 0
    }

    /// Appends an `Operands`.
    pub(super) fn operands(&self, gpu: &Gpu, numbers: &[u64], args: &mut Args) -> Result<()> {
        for (array, strides) in self.arrays.iter().zip(&self.strides) {
            args.extend([gpu.address(array)?, strides[0] as u64]);
        }
        args.extend_from_slice(numbers);
        args.push(0);
        Ok(())
    }

    /// Appends the `Walk` along the reduced axes, or along the others, and gives its number of positions.
    pub(super) fn walk(&self, reduced: bool, args: &mut Args) -> usize {
        let axes: Dims = (0..self.sizes.len()).filter(|&axis| self.reduces(axis) == reduced).collect();
        let pack = |axis: usize| if axis == 0 { self.lanes } else { 1 };
        let count = axes.iter().map(|&axis| self.sizes[axis].div_ceil(pack(axis))).product();
        let last_live = if axes.first() == Some(&0) { (self.sizes[0] - 1) % self.lanes + 1 } else { self.lanes };
        args.extend([count, last_live, axes.len()].map(|word| word as u64));
        let end = args.len() + MAX_RANK * (1 + self.arrays.len());
        for &axis in axes.iter() {
            args.push(self.sizes[axis].div_ceil(pack(axis)) as u64);
            args.extend(self.strides.iter().map(|strides| strides[axis].wrapping_mul(pack(axis) as isize) as u64));
        }
        args.resize(end, 0);
        count
    }
}
