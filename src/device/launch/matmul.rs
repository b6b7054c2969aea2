//! Dense matrix products.
use super::{MapKernel, launch};
use crate::device::layers::{Affine, QUANTIZED_GROUP};
use crate::device::{Array, Input};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::Dims;

impl Array {
    /// `[batch.., m, k]` times `[batch.., k, n]`, plus a `bias` of `[n]`, in `result` or its compute type,
    /// which is that of both factors. Their batch axes stretch to those of `dims`.
    pub(crate) fn matmul(
        &self,
        op: &'static str,
        rhs: &Self,
        bias: Option<&Self>,
        dims: &Dims,
        result: Kind,
    ) -> Result<Self> {
        let (rank, kind) = (dims.len(), result.compute());
        let terms = self.dims()[rank - 1];
        assert!([self, rhs].iter().all(|x| x.dims().len() == rank && x.kind().compute() == kind));
        assert!(self.dims()[rank - 2] == dims[rank - 2] && rhs.dims()[rank - 2..] == [terms, dims[rank - 1]]);
        let kernels = self.backend().kernels(op, [self, rhs].into_iter().chain(bias))?;
        let layers = kernels.layers().filter(|_| kind.is_float() && terms > 0);
        assert!(bias.is_none_or(|bias| bias.dims()[..] == dims[rank - 1..]));
        let stretched = |x: &Self, axis: usize| {
            let all = dims.with(axis, terms);
            assert!(x.layout().stretches_to(&all));
            if *x.dims() == all { x.clone() } else { x.view(x.layout().broadcast(&all)) }
        };
        if let Some(layers) = layers {
            let written = if result == self.kind() { self.storage_with(bias.into_iter().chain([rhs])) } else { kind };
            let (a, b) = (&stretched(self, rank - 1), &stretched(rhs, rank - 2));
            let bias = bias.map(|bias| bias.dense_as(op, written)).transpose()?;
            let out = Self::uninit(op, self.backend(), dims, written)?;
            let product = Affine { a, b, scales: None, bias: bias.as_ref(), out: &out };
            // SAFETY: sizes and types are checked above, none of `m`, `k` and `n` is 0, and `out` is new.
            if out.is_empty() || unsafe { layers.affine(product)? } {
                return Ok(out);
            }
        }
        let widened = |x: &Self| if x.kind() == kind { Ok(x.clone()) } else { x.copied_as(op, kind) };
        let (a, b) = (&stretched(&widened(self)?, rank - 1), &stretched(&widened(rhs)?, rank - 2));
        let mut product = match terms {
            0 => Self::full(op, self.backend(), dims, kind, Number::Int(0))?,
            // SAFETY: as above.
            _ => launch(op, [a], dims, kind, |kernels, out| unsafe { kernels.matmul(a, b, out) })?,
        };
        let Some(bias) = bias else { return Ok(product) };
        let add = MapKernel { op, program: &expr!(|y, bias| y + bias).program, compute: kind, dims };
        add.run([Input::Spare(&mut product), Input::Shared(bias)].into_iter(), kind, None)
    }

    /// `[m, k]` times the transpose of `[n, k]` 8-bit weights with their `scales`, plus a `bias`, in `f32`. `None` if
    /// the device has no kernel for it.
    pub(crate) fn quantized_matmul(
        &self,
        op: &'static str,
        weights: &Self,
        scales: &Self,
        bias: Option<&Self>,
    ) -> Result<Option<Self>> {
        let (&[rows, terms], &[cols, weight_terms]) = (&self.dims()[..], &weights.dims()[..]) else {
            panic!("both are matrices")
        };
        assert!(terms == weight_terms && scales.dims()[..] == [cols, terms.div_ceil(QUANTIZED_GROUP)]);
        assert!(weights.kind() == Kind::I8 && bias.is_none_or(|bias| bias.dims()[..] == [cols]));
        let layers = self.backend().kernels(op, [self, weights, scales].into_iter().chain(bias))?.layers();
        let Some(layers) = layers.filter(|_| self.kind().is_float() && self.kind().compute() == Kind::F32 && terms > 1)
        else {
            return Ok(None);
        };
        let (b, scales) = (&weights.dense_as(op, Kind::I8)?.t(), scales.dense_as(op, Kind::F32)?);
        let bias = bias.map(|bias| bias.dense_as(op, Kind::F32)).transpose()?;
        let out = Self::uninit(op, self.backend(), &[rows, cols][..].into(), Kind::F32)?;
        let product = Affine { a: self, b, scales: Some(&scales), bias: bias.as_ref(), out: &out };
        // SAFETY: sizes, types and layouts are as checked and made above, and `out` is new and not empty.
        Ok((out.is_empty() || unsafe { layers.affine(product)? }).then_some(out))
    }
}
