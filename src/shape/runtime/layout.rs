//! Where the elements of a view lie in their buffer.
use crate::shape::dims::{AxisSet, Dims, PerAxis};

pub(crate) type Strides = PerAxis<isize>;

/// Sizes, signed strides and an offset, all in elements. The sizes have passed [`count`](crate::shape::dims::count).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) dims: Dims,
    pub(crate) strides: Strides,
    pub(crate) offset: usize,
}

impl Layout {
    /// Row-major, from the start of the buffer.
    #[inline]
    pub(crate) fn dense(dims: &Dims) -> Self {
        let mut strides = Strides::filled(dims.len(), 0);
        let mut step = 1;
        for (stride, &size) in strides.iter_mut().zip(dims.iter()).rev() {
            *stride = step as isize;
            step *= size.max(1);
        }
        Self { dims: *dims, strides, offset: 0 }
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        let mut step = 1;
        self.dims.iter().zip(self.strides.iter()).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == step as isize;
            step *= size;
            fits
        })
    }

    /// Where in the buffer the element at `indices` lies, which must exist.
    #[inline]
    pub(crate) fn offset_of(&self, indices: &[usize]) -> usize {
        let steps = indices.iter().zip(self.strides.iter()).map(|(&index, stride)| index as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// Whether every element lies inside a buffer of `len` elements.
    pub(crate) fn fits(&self, len: usize) -> bool {
        let extents = self.dims.iter().zip(self.strides.iter()).map(|(&size, &s)| (size as i128 - 1) * s as i128);
        let start = self.offset as i128;
        let (low, high) = extents.fold((start, start), |(low, high), r| (low + r.min(0), high + r.max(0)));
        self.dims.contains(&0) || (low >= 0 && high < len as i128)
    }

    /// The stride along `axis` of a result of `rank` axes that this layout is broadcast to.
    #[inline]
    pub(crate) fn stride_within(&self, rank: usize, axis: usize) -> isize {
        match (axis + self.dims.len()).checked_sub(rank) {
            Some(own) if self.dims[own] != 1 => self.strides[own],
            _ => 0,
        }
    }

    pub(crate) fn stretches_to(&self, dims: &[usize]) -> bool {
        self.dims.len() <= dims.len()
            && self.dims.iter().rev().zip(dims.iter().rev()).all(|(&own, &size)| own == size || own == 1)
    }

    /// Needs [`stretches_to`](Self::stretches_to).
    pub(crate) fn broadcast(&self, dims: &Dims) -> Self {
        let strides = (0..dims.len()).map(|axis| self.stride_within(dims.len(), axis)).collect();
        Self { dims: *dims, strides, offset: self.offset }
    }

    /// Axis `i` of the result is axis `order[i]`.
    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        Self {
            dims: order.iter().map(|&axis| self.dims[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// `len` positions along `axis`, `step` apart, from `start`.
    pub(crate) fn sliced(mut self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        if len > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if len > 1 {
            self.strides[axis] *= step as isize;
        }
        self.dims[axis] = len;
        self
    }

    /// Any one position along the first axis, with an offset that counts from that position's own.
    pub(crate) fn without_first_axis(&self) -> Self {
        Self { dims: self.dims[1..].into(), strides: self.strides[1..].into(), offset: 0 }
    }

    pub(crate) fn flipped(mut self, axes: AxisSet) -> Self {
        for axis in axes.iter() {
            self.offset =
                self.offset.wrapping_add_signed(self.dims[axis].saturating_sub(1) as isize * self.strides[axis]);
            self.strides[axis] = -self.strides[axis];
        }
        self
    }

    /// The same elements in row-major order under other sizes, if strides can express that.
    pub(crate) fn reshaped(&self, dims: &Dims) -> Option<Self> {
        if self.is_dense() || dims.contains(&0) {
            return Some(Self { offset: self.offset, ..Self::dense(dims) });
        }
        let mut old = self.dims.iter().zip(self.strides.iter()).filter(|(size, _)| **size != 1).rev();
        let mut strides = Strides::filled(dims.len(), 0);
        // The evenly spaced run of old elements that the new axes have not yet used up.
        let (mut run, mut step) = (1, 0);
        for (stride, &size) in strides.iter_mut().zip(dims.iter()).rev() {
            while run % size != 0 {
                let (&next_size, &next_stride) = old.next()?;
                if run == 1 {
                    step = next_stride;
                } else if next_stride != step * run as isize {
                    return None;
                }
                run *= next_size;
            }
            *stride = step;
            (run, step) = (run / size, step * size as isize);
        }
        Some(Self { dims: *dims, strides, offset: self.offset })
    }
}
