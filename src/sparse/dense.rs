//! To and from dense tensors. Spreading values out and picking them are each other's gradient.
use super::entries::Entries;
use super::host;
use super::pattern::{Pattern, offsets};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Elementwise, Value};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use std::sync::Arc;

/// The elements of `dense` at the positions of `pattern`, which has its sizes. Half types come as `f32`.
pub(super) fn pick(op: &'static str, pattern: &Arc<Pattern>, dense: &Value) -> Result<Value> {
    // A view is read where it lies, since a copy of a broadcast one could exceed memory.
    let (layout, kind) = (dense.array.layout(), dense.kind());
    let reaches = layout.dims.iter().zip(layout.strides.iter()).map(|(&size, stride)| (size as isize - 1) * stride);
    let (behind, ahead) = reaches.fold((0, 0), |(behind, ahead), reach| (behind - reach.min(0), ahead + reach.max(0)));
    let span = match dense.array.is_empty() {
        true => Layout::dense(&Dims::filled(1, 0)),
        false => Layout {
            offset: layout.offset - behind as usize,
            ..Layout::dense(&Dims::filled(1, (behind + ahead) as usize + 1))
        },
    };
    let offsets = offsets(op, &pattern.indices, &layout.strides, behind as i64)?;
    let picked = dense.array.view(span).gather(op, 0, &offsets)?;
    let (picked, pattern) =
        (picked.dense_as(op, if kind.is_float() { kind.compute() } else { kind })?, pattern.clone());
    Ok(dense.linear(picked, move |gradient| Entries::new(pattern.clone(), gradient).to_dense(op, kind)))
}

impl Entries {
    pub(super) fn to_dense(&self, op: &'static str, kind: Kind) -> Result<Value> {
        let (dims, own, backend) = (self.dims(), self.values.kind(), self.values.backend());
        let flat = Dims::filled(1, dims::count(op, dims)?);
        // First, so that a refusal names the dense shape.
        Array::reserve(op, backend, dims, kind)?;
        let summed = self.summed(op)?;
        let offsets = offsets(op, &summed.pattern.indices, &Layout::dense(dims).strides, 0)?;
        let zero = Array::full(op, backend, &Dims::default(), kind, Number::Int(0))?;
        let dense = zero.view(zero.layout().broadcast(&flat)).scatter_add(op, 0, &offsets, &summed.values.array)?;
        let pattern = self.pattern.clone();
        Ok(self
            .values
            .linear(dense.view(Layout::dense(dims)), move |gradient| pick(op, &pattern, &gradient)?.cast(op, own)))
    }

    pub(super) fn from_dense(dense: &Value) -> Result<Self> {
        let (op, dims) = ("from_dense", dense.dims());
        let stored = Elementwise::mask(op, expr!(|x| x.not_equal(0).0), dense.kind()).of([dense])?;
        let nnz = stored.sum_to(op, &Dims::default(), Kind::I64)?.array.to_vec::<i64>(op)?[0] as usize;
        let (mut positions, mut seen) = (host::room(op, nnz)?, 0);
        stored.array.read(op, &mut |flags| {
            positions.extend((seen..).zip(flags).filter_map(|(position, &flag)| (flag != 0).then_some(position)));
            seen += flags.len();
            Ok(())
        })?;
        let indices = unravel(op, dense, dims, nnz, |entry| positions[entry])?;
        let pattern = Pattern::coalesced(*dims, indices);
        Ok(Self::new(pattern.clone(), pick(op, &pattern, dense)?.cast(op, dense.kind())?))
    }
}

/// The `[rank, len]` indices of row-major positions in `dims`, on the device of `beside`.
pub(super) fn unravel(
    op: &'static str,
    beside: &Value,
    dims: &Dims,
    len: usize,
    position: impl Fn(usize) -> usize,
) -> Result<Array> {
    let (strides, position) = (Layout::dense(dims).strides, &position);
    let mut all = (0..dims.len())
        .flat_map(|axis| (0..len).map(move |entry| (position(entry) / strides[axis] as usize % dims[axis]) as i64));
    Array::from_fn(op, beside.backend(), &[dims.len(), len][..].into(), || all.next().unwrap_or(0))
}
