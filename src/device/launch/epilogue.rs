//! Products and convolutions with an epilogue, for plans. Each gives `None` if the device has no kernel for the case.
use crate::device::layers::{Affine, Convolved, Epilogue};
use crate::device::{Array, Backend, Source};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::sliding::Sliding;
use smallvec::SmallVec;

impl Layout {
    /// Images of `[n, c, h, w]` that lie in memory as `[n, h, w, c]`.
    pub(crate) fn channels_last(dims: &Dims) -> Self {
        Self::dense(&[dims[0], dims[2], dims[3], dims[1]][..].into()).permuted(&[0, 3, 1, 2])
    }
}

impl Backend {
    /// Whether a convolution of these images, filters and outputs is faster with the images' channels last.
    pub(crate) fn reads_channels_last(&self, sliding: Sliding, dims: &[Dims; 3], kind: Kind) -> bool {
        let layers = self.primitives().layers().filter(|_| sliding.suits_a_kernel(dims));
        layers.is_some_and(|layers| layers.reads_channels_last(sliding, dims, kind))
    }
}

impl Epilogue<'_> {
    /// Calls `run` with the arrays viewed as `matrices`, or gives `false` if that needs a copy.
    fn as_matrices(
        self,
        op: &'static str,
        out: &Array,
        matrices: &Dims,
        run: impl FnOnce(Epilogue) -> Result<bool>,
    ) -> Result<bool> {
        let Self { program, inputs, sums } = self;
        assert!(program.missing.is_none() && program.outputs.len() == 1);
        assert!(inputs.len() == program.inputs && sums < inputs.len());
        let mut views = SmallVec::<[Option<Array>; 8]>::new();
        for input in inputs {
            let Source::Array(array) = input else {
                views.push(None);
                continue;
            };
            out.backend().kernels(op, [*array])?;
            assert!(array.kind() == out.kind() && array.dims() == out.dims());
            let Some(layout) = array.layout().reshaped(matrices) else { return Ok(false) };
            views.push(Some(array.view(layout)));
        }
        let inputs: SmallVec<[_; 8]> =
            views.iter().zip(inputs).map(|(view, &input)| view.as_ref().map_or(input, Source::Array)).collect();
        run(Epilogue { inputs: &inputs, program, sums })
    }
}

impl Array {
    /// [`matmul`](Self::matmul) in a float `kind` that is a compute type, and then the epilogue.
    pub(crate) fn matmul_then(
        op: &'static str,
        [a, b]: [&Self; 2],
        bias: Option<&Self>,
        dims: &Dims,
        kind: Kind,
        epilogue: Epilogue,
    ) -> Result<Option<Self>> {
        let (rank, terms) = (dims.len(), a.dims()[dims.len() - 1]);
        let layers = a.backend().kernels(op, [a, b].into_iter().chain(bias))?.layers();
        let Some(layers) = layers.filter(|_| terms > 0 && !dims.contains(&0)) else { return Ok(None) };
        assert!(kind.is_float() && a.kind().compute() == kind && b.kind().compute() == kind);
        assert!(bias.is_none_or(|bias| bias.dims()[..] == dims[rank - 1..]));
        let [a, b] = [(a, rank - 1), (b, rank - 2)].map(|(factor, axis)| {
            assert!(factor.layout().stretches_to(&dims.with(axis, terms)));
            factor.view(factor.layout().broadcast(&dims.with(axis, terms)))
        });
        let bias = bias.map(|bias| bias.dense_as(op, kind)).transpose()?;
        let out = Self::uninit(op, a.backend(), dims, kind)?;
        let product = Affine { a: &a, b: &b, scales: None, bias: bias.as_ref(), out: &out };
        // SAFETY: sizes and types are checked above and in `as_matrices`, no size is 0, and `out` is new.
        let is_done =
            epilogue.as_matrices(op, &out, dims, |epilogue| unsafe { layers.affine_then(product, epilogue) })?;
        Ok(is_done.then_some(out))
    }

    /// The outputs of a convolution, in the type of `images`, which is a compute type. `layout` is dense, or has
    /// channels last.
    pub(crate) fn convolved_then(
        op: &'static str,
        sliding: Sliding,
        [images, filters]: [&Self; 2],
        bias: Option<&Self>,
        layout: &Layout,
        epilogue: Option<Epilogue>,
    ) -> Result<Option<Self>> {
        let (kind, backend, dims) = (images.kind(), images.backend(), [*images.dims(), *filters.dims(), layout.dims]);
        let layers = backend.kernels(op, [images, filters].into_iter().chain(bias))?.layers();
        let Some(layers) = layers.filter(|_| sliding.suits_a_kernel(&dims)) else { return Ok(None) };
        sliding.assert_fit(op, &dims)?;
        assert!(kind.is_float() && kind == kind.compute() && bias.is_none_or(|bias| bias.dims()[..] == [dims[1][0]]));
        assert!(layout.is_dense() || *layout == Layout::channels_last(&layout.dims));
        let stays =
            images.layout().permuted(&[0, 2, 3, 1]).is_dense() && layers.reads_channels_last(sliding, &dims, kind);
        let images = if stays { images.clone() } else { images.dense_as(op, kind)? };
        let (filters, bias) = (filters.dense_as(op, kind)?, bias.map(|bias| bias.dense_as(op, kind)).transpose()?);
        let results = Self::uninit(op, backend, &layout.dims, kind)?.relative_view(layout);
        let arrays = Convolved { sliding, images: &images, filters: &filters, bias: bias.as_ref(), results: &results };
        // SAFETY: sizes, types and layouts are checked above and in `as_matrices`, and `results` is new.
        let run = |epilogue: Option<Epilogue>| unsafe { layers.convolve_then(arrays, epilogue) };
        let planes = [dims[2][0], dims[2][1], dims[2][2] * dims[2][3]][..].into();
        let is_done = match epilogue {
            Some(epilogue) => epilogue.as_matrices(op, &results, &planes, |epilogue| run(Some(epilogue)))?,
            None => run(None)?,
        };
        Ok(is_done.then_some(results))
    }
}
