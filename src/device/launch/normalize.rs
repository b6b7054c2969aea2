//! Normalization in one kernel. Each method gives `None` where the definition must run.
use crate::device::layers::{LayerKernels, Normalization, NormalizationGradients, Parameters};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::{AxisSet, Dims};

impl Normalization {
    /// Whether the device of `x` has a kernel for these sizes.
    pub(crate) fn has_kernel(&self, x: &Array) -> bool {
        let kernels = x.backend().primitives().layers();
        self.len >= Self::MIN_LEN && !x.is_empty() && kernels.is_some_and(|kernels| kernels.normalizes(x.kind()))
    }

    fn parameter_count(&self) -> usize {
        if self.parameters == Parameters::PerSet { self.sets } else { self.len }
    }

    fn kernels<'x>(
        &self,
        op: &'static str,
        x: &'x Array,
        parameters: &[Option<&Array>],
    ) -> Result<Option<&'x dyn LayerKernels>> {
        assert!(x.kind().is_float() && x.len() == self.runs * self.sets * self.len);
        assert!(self.runs <= 1 || self.parameters == Parameters::PerSet);
        assert!(parameters.iter().flatten().all(|array| array.len() == self.parameter_count()));
        Ok(x.backend().kernels(op, parameters.iter().flatten().copied())?.layers().filter(|_| self.has_kernel(x)))
    }

    /// `[2, sets]` of `f64`: the means, and the sums of squared deviations.
    pub(crate) fn moments(self, op: &'static str, x: &Array) -> Result<Option<Array>> {
        let Some(kernels) = self.kernels(op, x, &[])? else { return Ok(None) };
        let moments = Array::uninit(op, x.backend(), &[2, self.sets][..].into(), Kind::F64)?;
        // SAFETY: the sizes are checked, `x` is made dense, and the moments are new.
        Ok(unsafe { kernels.normalize(self, &x.dense_as(op, x.storage_with([]))?, [None; 2], &moments, None)? }
            .then_some(moments))
    }

    /// The normalized `x`, times a weight and plus a bias, and its [`moments`](Self::moments).
    pub(crate) fn run(
        self,
        op: &'static str,
        x: &Array,
        [weight, bias]: [Option<&Array>; 2],
    ) -> Result<Option<[Array; 2]>> {
        let Some(kernels) = self.kernels(op, x, &[weight, bias])? else { return Ok(None) };
        let (wide, [weight, bias]) = (x.dense_as(op, x.storage_with([]))?, stored(op, x, [weight, bias])?);
        let out = wide.uninit_like(op, x.backend())?;
        let moments = Array::uninit(op, x.backend(), &[2, self.sets][..].into(), Kind::F64)?;
        // SAFETY: the sizes are checked, all is dense and of a storage type, and the results are new.
        let usable = unsafe { kernels.normalize(self, &wide, [weight.as_ref(), bias.as_ref()], &moments, Some(&out))? };
        usable.then(|| Ok([out.dense_as(op, x.kind())?, moments])).transpose()
    }

    /// The gradient of `x`, and `[1, 2, parameters]` with those of the weight and the bias. Both may be wider.
    pub(crate) fn gradients(
        self,
        op: &'static str,
        x: &Array,
        weight: Option<&Array>,
        moments: &Array,
        gradient: &Array,
    ) -> Result<Option<[Array; 2]>> {
        let Some(kernels) = self.kernels(op, x, &[weight])? else { return Ok(None) };
        x.backend().require_reachable(op, [moments, gradient])?;
        assert!(gradient.dims() == x.dims() && moments.dims()[..] == [2, self.sets] && moments.kind() == Kind::F64);
        let (backend, kind, storage) = (x.backend(), x.kind().compute(), x.storage_with([gradient]));
        let ([weight], moments) = (stored(op, x, [weight])?, &moments.dense_as(op, Kind::F64)?);
        let (x, gradient) = (x.dense_as(op, storage)?, gradient.dense_as(op, storage)?);
        // Few enough sets in a part that its plain sums do not drift.
        let parts = if self.parameters == Parameters::PerSet { 1 } else { self.sets.div_ceil(64) };
        let share = x.uninit_like(op, backend)?;
        let sums = Array::uninit(op, backend, &Dims::from(&[parts, 2, self.parameter_count()][..]), kind)?;
        let (x, weight, gradient) = (&x, weight.as_ref(), &gradient);
        let arrays = NormalizationGradients { x, weight, moments, gradient, share: &share, sums: &sums };
        // SAFETY: the sizes are checked, all is dense and of a storage type, and the results are new.
        let usable = unsafe { kernels.normalization_gradients(self, arrays)? };
        let total = || if parts == 1 { Ok(sums) } else { sums.reduced(op, AxisSet::one(0), ReduceOp::Sum, kind) };
        usable.then(|| Ok([share, total()?])).transpose()
    }
}

/// The parameters of a normalization of `x`, dense and in one storage type with its compute type.
fn stored<const N: usize>(op: &'static str, x: &Array, parameters: [Option<&Array>; N]) -> Result<[Option<Array>; N]> {
    let given = parameters.into_iter().flatten();
    let own = given.clone().next().map(|first| first.storage_with(given));
    let kind = own.filter(|kind| kind.compute() == x.kind().compute()).unwrap_or(x.kind().compute());
    let mut all = [const { None }; N];
    for (dense, parameter) in all.iter_mut().zip(parameters) {
        *dense = parameter.map(|parameter| parameter.dense_as(op, kind)).transpose()?;
    }
    Ok(all)
}
