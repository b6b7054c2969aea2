//! Multi-head attention.
use super::param::optional;
use super::{AttentionOptions, Forward, Init, KvCache, Linear, Module, Param, ToDevice, ToDtype};
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::ops::Value;
use crate::shape::{Dim, Matrices, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "MultiHeadAttention";

/// Attention with several heads over sequences `[.., length, W]`. Its parameters are those of PyTorch's
/// `MultiheadAttention`. A mask broadcasts to `[.., heads, queries, keys]`. As a layer it is plain self-attention.
#[doc = example!(
    "use shapewise::nn::{AttentionOptions, KvCache, MultiHeadAttention};"
    ""
    "let attention = MultiHeadAttention::new(&dev, Const::<8>, 2);"
    "let (x, causal) = (dev.normal::<Rank2<5, 8>, f32>(), AttentionOptions::causal());"
    "let mut cache = KvCache::new();"
    "let _ = attention.attend_cached(&x.slice((..4, ..)), &mut cache, &causal);"
    "let last = attention.attend_cached(&x.slice((4.., ..)), &mut cache, &causal);"
    "shapewise::testing::assert_close!(last, attention.attend(&x, &causal).slice((4.., ..)));"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct MultiHeadAttention<W, E = f32, D = Cpu> {
    /// The projections to queries, keys and values, one below the other.
    pub in_proj_weight: Param<(usize, W), E, D>,
    /// Their biases.
    pub in_proj_bias: Option<Param<(usize,), E, D>>,
    /// The projection of the joined heads.
    pub out_proj: Linear<W, W, E, D>,
    heads: usize,
}

impl<W: Dim, D: Device> MultiHeadAttention<W, f32, D> {
    /// A layer with biases.
    /// # Panics
    /// Unless the heads divide the width.
    #[track_caller]
    pub fn new(dev: &D, width: W, heads: usize) -> Self {
        or_panic(Self::try_typed(dev, width, heads))
    }
}

impl<W: Dim, E: Float, D: Device> MultiHeadAttention<W, E, D> {
    /// [`new`](MultiHeadAttention::new), with parameters of any float type, and an error in place of the panic.
    pub fn try_typed(dev: &D, width: W, heads: usize) -> Result<Self> {
        let (size, zeros) = (width.size(), Init::Constant(0.0));
        if heads == 0 || size % heads != 0 {
            return Err(Error::argument(OP, format!("{heads} heads do not divide the width {size}")));
        }
        let (rows, xavier) = (size.saturating_mul(3), Init::Uniform((1.5 / size.max(1) as f64).sqrt()));
        Ok(Self {
            in_proj_weight: Param::new(dev, (rows, width), xavier),
            in_proj_bias: Some(Param::new(dev, (rows,), zeros)),
            out_proj: Linear { bias: Some(Param::new(dev, (width,), zeros)), ..Linear::typed(dev, width, width) },
            heads,
        })
    }

    twins! {
        /// Self-attention.
        fn attend | try_attend[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, options: &AttentionOptions<D>,
        ) -> Tensor<S, F, D, T> {
            self.on_self::<T>(&x.value, &mut KvCache::new(), options)
        }

        /// Self-attention for positions that follow those in `cache`, to which they are added. A causal query sees
        /// all of the earlier ones. A failure leaves the cache as it was.
        fn attend_cached | try_attend_cached[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, cache: &mut KvCache, options: &AttentionOptions<D>,
        ) -> Tensor<S, F, D, T> {
            self.on_self::<T>(&x.value, cache, options)
        }

        /// Cross-attention: queries from `x`, and keys and values from `memory`.
        fn attend_to | try_attend_to[S: Matrices<Cols: SameDim<W>>, R: Matrices<Cols: SameDim<W>>, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, memory: &Tensor<R, F, D, T>, options: &AttentionOptions<D>,
        ) -> Tensor<S, F, D, T> {
            self.project::<T, 1>(&x.value, 0).and_then(|[queries]| {
                let [keys, values] = self.project::<T, 2>(&memory.value, 1)?;
                self.join::<T>(&options.attend(0, [&queries, &keys, &values], None)?, &x.value)
            })
        }
    }

    fn on_self<T: Tape>(&self, x: &Value, cache: &mut KvCache, options: &AttentionOptions<D>) -> Result<Value> {
        let [queries, keys, values] = self.project::<T, 3>(x, 0)?;
        let longer = cache.extended([keys, values], T::TRACED)?;
        let [keys, values] = longer.contents().expect("it has been extended");
        let y = self.join::<T>(&options.attend(cache.len(), [&queries, &keys, &values], None)?, x)?;
        *cache = longer;
        Ok(y)
    }

    /// `N` of the three projections from the `first`, each as `[.., heads, length, width / heads]`.
    fn project<T: Tape, const N: usize>(&self, x: &Value, first: usize) -> Result<[Value; N]> {
        let (weight, bias) = (self.in_proj_weight.slot.read(T::TRACED)?, optional::<T, _, _, _>(&self.in_proj_bias)?);
        let (width, last) = (weight.dims()[1], x.require_matrices(OP)?.rank() - 1);
        let fits = |stacked: &Value| stacked.dims()[0] == 3 * width && width % self.heads == 0;
        if let Some(odd) = [Some(&weight), bias.as_ref()].into_iter().flatten().find(|stacked| !fits(stacked)) {
            return Err(Error::invalid_shape(
                OP,
                odd.dims(),
                "the input projection stacks three of the width, which the heads divide",
            ));
        }
        let rows = |all: &Value| all.narrowed(OP, 0, first * width, N * width);
        let all = super::linear::affine(x, &rows(&weight), bias.as_ref().map(rows).as_ref())?;
        let split = all
            .reshape(OP, &[&x.dims()[..last], &[N * self.heads, width / self.heads]].concat())?
            .swapped(last - 1, last);
        Ok(std::array::from_fn(|i| split.narrowed(OP, last - 1, i * self.heads, self.heads)))
    }

    fn join<T: Tape>(&self, heads: &Value, x: &Value) -> Result<Value> {
        let joined = heads.swapped(heads.rank() - 3, heads.rank() - 2).reshape(OP, x.dims())?;
        self.out_proj.apply::<T>(&joined)
    }
}

#[diagnostic::do_not_recommend]
impl<W: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for MultiHeadAttention<W, E, D>
where
    S: Matrices<Cols: SameDim<W>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.try_attend(&x, &AttentionOptions::default())
    }
}
