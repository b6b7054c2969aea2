//! Dense matrix products.
use super::{MapKernel, launch};
use crate::device::layers::{Affine, QUANTIZED_GROUP};
use crate::device::{Array, Input};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::Dims;

impl Array {
    /// `[batch.., m, k]` times `[batch.., k, n]`, plus a `bias` of `[n]`, in the compute type `kind`. The batch axes of
    /// both factors stretch to those of `dims`, and the factors are computed in `kind`.
    pub(crate) fn matmul(
        &self,
        op: &'static str,
        rhs: &Self,
        bias: Option<&Self>,
        dims: &Dims,
        kind: Kind,
    ) -> Result<Self> {
        let rank = dims.len();
        let terms = self.dims()[rank - 1];
        assert!([self, rhs].iter().all(|x| x.dims().len() == rank && x.kind().compute() == kind));
        assert!(self.dims()[rank - 2] == dims[rank - 2] && rhs.dims()[rank - 2..] == [terms, dims[rank - 1]]);
        let layers = self
            .backend()
            .kernels(op, [self, rhs].into_iter().chain(bias))?
            .layers()
            .filter(|_| kind.is_float() && terms > 0);
        let stretched = |x: &Self, axis: usize| {
            let (x, all) = (
                if x.kind() == kind || layers.is_some() { x.clone() } else { x.copied_as(op, kind)? },
                dims.with(axis, terms),
            );
            assert!(x.layout().stretches_to(&all));
            Ok::<_, crate::Error>(if *x.dims() == all { x } else { x.view(x.layout().broadcast(&all)) })
        };
        let (a, b) = (&stretched(self, rank - 1)?, &stretched(rhs, rank - 2)?);
        let bias = bias.map(|bias| bias.dense_as(op, kind)).transpose()?;
        assert!(bias.as_ref().is_none_or(|bias| bias.dims()[..] == dims[rank - 1..]));
        // SAFETY: sizes and types are checked above, none of `m`, `k` and `n` is 0, and `out` is new.
        let mut product = unsafe {
            match layers {
                Some(layers) => {
                    return launch(op, [a], dims, kind, |_, out| {
                        layers.affine(Affine { a, b, scales: None, bias: bias.as_ref(), out })
                    });
                }
                None if terms == 0 => Self::full(op, self.backend(), dims, kind, Number::Int(0))?,
                None => launch(op, [a], dims, kind, |kernels, out| kernels.matmul(a, b, out))?,
            }
        };
        let Some(bias) = bias else { return Ok(product) };
        let add = MapKernel { op, program: &expr!(|y, bias| y + bias).program, compute: kind, dims };
        add.run([Input::Spare(&mut product), Input::Shared(&bias)].into_iter(), kind, None)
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
        // SAFETY: sizes, types and layouts are as checked and made above, and `out` is new.
        let kernel = |_: &dyn super::Primitives, out: &Self| unsafe {
            layers.affine(Affine { a: self, b, scales: Some(&scales), bias: bias.as_ref(), out })
        };
        launch(op, [self], &[rows, cols][..].into(), Kind::F32, kernel).map(Some)
    }
}
