//! Filling arrays, and copying or adding one into a part of another.
use super::MapKernel;
use crate::device::{Array, Backend, Generator, ReduceOp, Source};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::{Dims, PerAxis, sort_axes};
use crate::shape::layout::Layout;

impl Array {
    /// Writes `source` to every element.
    /// # Safety
    /// Nothing else may use this array's elements, and they must have distinct addresses.
    pub(super) unsafe fn assign(&self, op: &'static str, source: Source) -> Result<()> {
        // Converting once, on the way out, leaves no intermediate type to round to.
        let compute = if let Source::Array(array) = source { array.kind() } else { self.kind() };
        let copy = MapKernel { op, program: &expr!(|x| x).program, compute, dims: self.dims() };
        // SAFETY: the output has the full size, and the caller vouches for the rest.
        unsafe { copy.write(self.backend(), &[source], self.len(), std::slice::from_ref(self), ReduceOp::Sum) }
    }

    fn filled_from(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind, source: Source) -> Result<Self> {
        let out = Self::uninit(op, backend, dims, kind)?;
        // SAFETY: `out` is new and dense.
        unsafe { out.assign(op, source)? };
        Ok(out)
    }

    pub(crate) fn full(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind, value: Number) -> Result<Self> {
        if !(dims.is_empty() && backend.is_host()) {
            return Self::filled_from(op, backend, dims, kind, Source::Number(value));
        }
        // Every backward pass starts from such a scalar.
        let out = Self::uninit(op, backend, dims, kind)?;
        // SAFETY: `out` is new, on the host, and has one element of this type.
        with_kind!(kind, E => unsafe { out.address().cast::<E>().write(E::from_number(value)) });
        Ok(out)
    }

    /// Floats from 0 up to 1, of `digits` random bits each.
    pub(crate) fn uniform(
        op: &'static str,
        backend: &Backend,
        generator: &mut Generator,
        dims: &Dims,
        kind: Kind,
        digits: u32,
    ) -> Result<Self> {
        assert!(kind.is_float());
        let out = Self::uninit(op, backend, dims, kind)?;
        if !out.is_empty() {
            // SAFETY: `out` is new, dense, of a float type and not empty.
            unsafe { backend.kernels(op, [&out])?.uniform(generator, digits, &out)? };
        }
        Ok(out)
    }

    /// A dense copy in a buffer of its own.
    pub(crate) fn copied_as(&self, op: &'static str, kind: Kind) -> Result<Self> {
        Self::filled_from(op, self.backend(), self.dims(), kind, Source::Array(self))
    }

    /// This array, or a copy if it is not dense or not of that type.
    pub(crate) fn dense_as(&self, op: &'static str, kind: Kind) -> Result<Self> {
        if self.kind() == kind && self.is_dense() { Ok(self.clone()) } else { self.copied_as(op, kind) }
    }

    /// Replaces this array by a dense copy, unless it is dense and nobody else holds its memory.
    #[inline]
    pub(in crate::device) fn make_overwritable(&mut self, op: &'static str) -> Result<()> {
        let (dims, kind) = (*self.dims(), self.kind());
        if !self.is_overwritable(&dims, kind) {
            *self = self.copied_as(op, kind)?;
        }
        Ok(())
    }

    /// A view to write through, so no two of its elements may share an address.
    fn window(&self, layout: Layout) -> Self {
        assert!(has_distinct_addresses(&layout), "a window must not overlap itself");
        self.view(layout)
    }

    /// An array of `dims` that holds this one at `window`, a part of its dense layout, and `fill` elsewhere.
    pub(crate) fn embedded(&self, op: &'static str, dims: &Dims, window: Layout, fill: Number) -> Result<Self> {
        let out = Self::full(op, self.backend(), dims, self.kind(), fill)?;
        // SAFETY: `out` is new, and `window` checks that the addresses are distinct.
        unsafe { out.window(window).assign(op, Source::Array(self))? };
        Ok(out)
    }

    /// Writes `part`, which broadcasts, at `window`, a part of this array's dense layout. It works in place unless this
    /// array is shared.
    pub(crate) fn write_at(&mut self, op: &'static str, window: Layout, part: &Self) -> Result<()> {
        self.make_overwritable(op)?;
        // SAFETY: nobody else holds this memory, so `part` does not. `window` checks that the addresses are distinct.
        unsafe { self.window(window).assign(op, Source::Array(part)) }
    }

    /// Adds `part` at `window`, a part of this array's dense layout. It works in place unless this array is shared.
    pub(crate) fn add_at(&mut self, op: &'static str, window: Layout, part: &Self) -> Result<()> {
        self.make_overwritable(op)?;
        let (window, program) = (self.window(window), &expr!(|a, b| a + b).program);
        let add = MapKernel { op, program, compute: self.kind().compute(), dims: window.dims() };
        let inputs = [Source::Array(&window), Source::Array(part)];
        // SAFETY: nobody else holds this memory, so `part` does not. The addresses of the window are distinct, and
        // it is exactly the first input.
        unsafe { add.write(self.backend(), &inputs, window.len(), std::slice::from_ref(&window), ReduceOp::Sum) }
    }

    /// Writes `part` from `start` along `axis`, if it fits there and nobody else holds this array. Returns whether
    /// it did.
    pub(crate) fn overwrite(&mut self, op: &'static str, axis: usize, start: usize, part: &Self) -> Result<bool> {
        let (own, Some(&len)) = (*self.dims(), part.dims().get(axis)) else { return Ok(false) };
        let fits = own.with(axis, len) == *part.dims() && start.saturating_add(len) <= own[axis];
        if !(fits && !part.is_placeholder() && self.is_overwritable(&own, part.kind())) {
            return Ok(false);
        }
        // SAFETY: this array is dense, so a slice of it has distinct addresses. Nobody else holds its memory, so
        // `part` does not.
        unsafe { self.view(self.layout().sliced(axis, start, len, 1)).assign(op, Source::Array(part))? };
        Ok(true)
    }

    /// `parts` end to end along `axis`, making up `dims`.
    pub(crate) fn concat(op: &'static str, parts: &[&Self], axis: usize, dims: &Dims, kind: Kind) -> Result<Self> {
        assert_eq!(parts.iter().map(|part| part.dims()[axis]).sum::<usize>(), dims[axis]);
        let out = Self::uninit(op, parts[0].backend(), dims, kind)?;
        let mut start = 0;
        for part in parts {
            let len = part.dims()[axis];
            // SAFETY: `out` is new and dense. The slices are distinct, and cover it by the assertion above.
            unsafe { out.view(out.layout().sliced(axis, start, len, 1)).assign(op, Source::Array(part))? };
            start += len;
        }
        // A device that keeps track of bounds has seen only writes to parts of `out`.
        let kernels = out.backend().primitives();
        let filled = parts.iter().filter(|part| !part.is_empty());
        let known = filled.map(|part| kernels.known_bounds(part).filter(|_| part.kind() == kind));
        if let Some(Some(all)) =
            known.reduce(|a, b| a.zip(b).map(|(a, b)| *a.start().min(b.start())..=*a.end().max(b.end())))
        {
            kernels.note_bounds(&out, all);
        }
        Ok(out)
    }
}

/// True if each stride steps over everything that the smaller strides reach.
fn has_distinct_addresses(layout: &Layout) -> bool {
    let axes = layout.strides.iter().zip(layout.dims.iter()).filter(|(_, size)| **size > 1);
    let mut axes: PerAxis<(usize, usize)> = axes.map(|(stride, &size)| (stride.unsigned_abs(), size)).collect();
    sort_axes(&mut axes, |&(stride, _)| stride);
    let step_over = |reach: usize, &(stride, size): &(usize, usize)| {
        (stride > reach).then(|| reach.saturating_add(stride.saturating_mul(size - 1)))
    };
    layout.dims.contains(&0) || axes.iter().try_fold(0, step_over).is_some()
}
