//! Attention in one kernel. Each method gives `None` where the definition must run.
use crate::device::Array;
use crate::device::layers::{Attended, Attention, AttentionGradients, LayerKernels};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::shape::dims::Dims;

/// `x` with the size 1 along each axis that it is broadcast over, so that a copy stores each element once.
fn without_repeats(x: &Array) -> Array {
    let repeated = (0..x.dims().len()).filter(|&axis| x.layout().strides[axis] == 0);
    x.view(repeated.fold(*x.layout(), |layout, axis| layout.sliced(axis, 0, 1, 1)))
}

impl Attention<'_> {
    fn storage(&self) -> Kind {
        self.queries.storage_with([self.keys, self.values].into_iter().chain(self.bias))
    }

    /// Converts and broadcasts the operands for an output of sizes `dims`, and passes them to `run`.
    fn prepared<R>(
        &self,
        op: &'static str,
        dims: &Dims,
        run: impl FnOnce(&dyn LayerKernels, &Attention) -> Result<Option<R>>,
    ) -> Result<Option<R>> {
        let (kind, rank) = (self.storage(), dims.len());
        let operands = [self.queries, self.keys, self.values].into_iter().chain(self.mask).chain(self.bias);
        let kernels = self.queries.backend().kernels(op, operands.clone())?.layers();
        let Some(kernels) =
            kernels.filter(|kernels| kernels.attends(self, kind) && !operands.clone().any(Array::is_empty))
        else {
            return Ok(None);
        };
        let &[.., keys, width] = &self.keys.dims()[..] else { panic!("the keys are matrices") };
        let (queries, value_width) = (dims[rank - 2], dims[rank - 1]);
        let stretched = |x: &Array, rows: usize, cols: usize, kind: Kind| -> Result<Array> {
            let x = if x.kind() == kind { x.clone() } else { without_repeats(x).copied_as(op, kind)? };
            let all = dims.with(rank - 2, rows).with(rank - 1, cols);
            assert!(x.layout().stretches_to(&all));
            Ok(if *x.dims() == all { x } else { x.view(x.layout().broadcast(&all)) })
        };
        let per_score = |x: Option<&Array>, kind| x.map(|x| stretched(x, queries, keys, kind)).transpose();
        let (mask, bias) = (per_score(self.mask, Kind::Bool)?, per_score(self.bias, kind)?);
        assert!(kind.is_float());
        let prepared = Attention {
            queries: &stretched(self.queries, queries, width, kind)?,
            keys: &stretched(self.keys, keys, width, kind)?,
            values: &stretched(self.values, keys, value_width, kind)?,
            mask: mask.as_ref(),
            bias: bias.as_ref(),
            diagonal: self.diagonal.map(|diagonal| diagonal.clamp(-(queries as isize), keys as isize)),
            ..*self
        };
        run(kernels, &prepared)
    }

    /// The output, of sizes `dims`, and the softmax statistics that the gradient needs. Both may be of a wider type.
    pub(crate) fn run(&self, op: &'static str, dims: &Dims) -> Result<Option<[Array; 2]>> {
        self.prepared(op, dims, |kernels, attention| {
            let (backend, kind) = (self.queries.backend(), attention.queries.kind());
            let mixed = Array::uninit(op, backend, dims, kind)?;
            let softmax = Array::uninit(op, backend, &dims.with(dims.len() - 1, 2), kind.compute())?;
            // SAFETY: the operands are prepared, and the results are new.
            Ok(unsafe { kernels.attend(attention, Attended { mixed: &mixed, softmax: &softmax })? }
                .then_some([mixed, softmax]))
        })
    }

    /// From the results of [`run`](Self::run), the gradients of the queries, keys and values, and if asked those of
    /// the scores. Each has all the batch axes.
    pub(crate) fn gradients(
        &self,
        op: &'static str,
        [mixed, softmax]: [&Array; 2],
        gradient: &Array,
        of_scores: bool,
    ) -> Result<Option<([Array; 3], Option<Array>)>> {
        let dims = mixed.dims();
        assert!(gradient.dims() == dims && *softmax.dims() == dims.with(dims.len() - 1, 2));
        self.prepared(op, dims, |kernels, attention| {
            let (backend, kind, last) = (self.queries.backend(), attention.queries.kind(), dims.len() - 1);
            backend.require_reachable(op, [mixed, softmax, gradient])?;
            let new = |dims: &Dims| Array::uninit(op, backend, dims, kind);
            let shares = [new(attention.queries.dims())?, new(attention.keys.dims())?, new(attention.values.dims())?];
            let per_score = dims.with(last, attention.keys.dims()[last - 1]);
            let scores = of_scores.then(|| Array::full(op, backend, &per_score, kind.compute(), Number::Int(0)));
            let scores = scores.transpose()?;
            // A bias is shared by many scores, whose errors from a rounded result would add up.
            let unrounded = if of_scores && mixed.kind() != kind { self.run(op, dims)? } else { None };
            let mixed = unrounded.as_ref().map_or(mixed, |[mixed, _]| mixed);
            let results =
                Attended { mixed: &mixed.dense_as(op, kind)?, softmax: &softmax.dense_as(op, kind.compute())? };
            let gradient = if gradient.kind() == kind { gradient.clone() } else { gradient.copied_as(op, kind)? };
            let arrays =
                AttentionGradients { results, gradient: &gradient, shares: shares.each_ref(), scores: scores.as_ref() };
            // SAFETY: the operands are prepared, the results and the gradient have their sizes, and the rest is new.
            Ok(unsafe { kernels.attention_gradients(attention, arrays)? }.then_some((shares, scores)))
        })
    }
}
