//! To and from dense tensors. Scattering values and gathering them are each other's gradient.
use super::entries::Entries;
use super::pattern::{Pattern, offsets};
use crate::autodiff::{Backward, Because, Call, Elementwise, Op, Spec, Value, apply_in};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::true_positions;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use std::sync::Arc;

/// The elements of `dense` at the positions of `pattern`, which has its sizes. Half types come as `f32`.
pub(super) fn pick(op: &'static str, pattern: &Arc<Pattern>, dense: &Value) -> Result<Value> {
    apply_in(op, Pick { pattern: pattern.clone() }, [dense])
}

#[derive(Debug)]
struct Pick {
    pattern: Arc<Pattern>,
}

impl Op for Pick {
    fn name(&self) -> &'static str {
        "pick_entries"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let kind = call.operand(0).kind();
        let kind = if kind.is_float() { kind.compute() } else { kind };
        Ok([Spec { dims: Dims::filled(1, self.pattern.nnz()), kind }])
    }

    /// Gathers through the view's own strides, since a contiguous copy of a broadcast view might not fit in memory.
    fn kernel(&self, call: &mut Call, [picked]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, dense) = (call.name, call.array(0));
        let layout = dense.layout();
        let extents = layout.dims.iter().zip(layout.strides.iter()).map(|(&size, stride)| (size as isize - 1) * stride);
        let (behind, ahead) =
            extents.fold((0, 0), |(behind, ahead), extent| (behind - extent.min(0), ahead + extent.max(0)));
        let span = match dense.is_empty() {
            true => Layout::dense(&Dims::filled(1, 0)),
            false => Layout {
                offset: layout.offset - behind as usize,
                ..Layout::dense(&Dims::filled(1, (behind + ahead) as usize + 1))
            },
        };
        let offsets = offsets(op, &self.pattern.indices, &layout.strides, behind as i64)?;
        Ok(Some([dense.view(span).gather(op, 0, &offsets)?.dense_as(op, picked.kind)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let entries = Entries::new(self.pattern.clone(), gradient);
        pass.give(0, entries.to_dense(pass.name, pass.gradient_spec(0).kind)?)
    }
}

/// Scatters its operand into zeros. The pattern has no duplicates.
#[derive(Debug)]
struct ToDense {
    pattern: Arc<Pattern>,
    kind: Kind,
}

impl Op for ToDense {
    fn name(&self) -> &'static str {
        "to_dense"
    }

    fn sizes(&self, _: &Call) -> Result<[Spec; 1]> {
        Ok([Spec { dims: self.pattern.dims, kind: self.kind }])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, values, layout) = (call.name, call.array(0), Layout::dense(&self.pattern.dims));
        let offsets = offsets(op, &self.pattern.indices, &layout.strides, 0)?;
        let flat = Dims::filled(1, layout.dims.elements());
        let mut dense = Array::full(op, values.backend(), &flat, self.kind, Number::Int(0))?;
        dense.scatter(op, 0, &offsets, values, crate::device::ReduceOp::Sum)?;
        Ok(Some([dense.view(layout)]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, pick(pass.name, &self.pattern, &gradient)?.cast(pass.name, pass.gradient_spec(0).kind)?)
    }
}

impl Entries {
    pub(super) fn to_dense(&self, op: &'static str, kind: Kind) -> Result<Value> {
        // Check the memory first, so that an error names the dense shape.
        Array::reserve(op, self.values.backend(), self.dims(), kind)?;
        let summed = self.summed(op)?;
        apply_in(op, ToDense { pattern: summed.pattern, kind }, [&summed.values])
    }

    pub(super) fn from_dense(dense: &Value) -> Result<Self> {
        let (op, dims) = ("from_dense", dense.dims());
        let stored = Elementwise::mask(op, expr!(|x| x.not_equal(0).0), dense.kind()).of([dense])?;
        let positions = true_positions(op, stored.array(Because::Discrete))?;
        let indices = unravel(op, dense, dims, positions.len(), |entry| positions[entry] as usize)?;
        let pattern = Pattern::coalesced(*dims, indices);
        Ok(Self::new(pattern.clone(), pick(op, &pattern, dense)?.cast(op, dense.kind())?))
    }
}

/// The `[rank, len]` indices of row-major positions in `dims`, on the device of `like`.
pub(super) fn unravel(
    op: &'static str,
    like: &Value,
    dims: &Dims,
    len: usize,
    position: impl Fn(usize) -> usize,
) -> Result<Array> {
    let (strides, position) = (Layout::dense(dims).strides, &position);
    let mut all = (0..dims.len())
        .flat_map(|axis| (0..len).map(move |entry| (position(entry) / strides[axis] as usize % dims[axis]) as i64));
    Array::from_fn(op, like.backend(), &[dims.len(), len][..].into(), || all.next().unwrap_or(0))
}
