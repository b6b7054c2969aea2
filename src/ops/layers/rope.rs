//! Rotary position embeddings.
use crate::autodiff::{Elementwise, Value};
use crate::device::{Array, Cpu, Device};
use crate::dtype::{Float, Kind};
use crate::error::{Error, Result, or_panic};
use crate::kernel::expr;
use crate::ops::check_stretch;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Const, Dim, Matrices, Product, Rank0, SameDim, StretchesTo, Times};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

const OP: &str = "rope";

/// The angles by which [`Tensor::rope`] rotates queries and keys. Make one for the positions at hand, and use it in
/// every layer. It is a layer too, and has no parameters. `W` is the width that it rotates, and `B` the batch axes of
/// its angles.
#[doc(alias = "RotaryEmbedding")]
#[doc = example!(
    "use shapewise::nn::Rotary;"
    ""
    "let (query, key) = (dev.normal::<Rank2<1, 8>, f64>(), dev.normal::<Rank2<1, 8>, f64>());"
    "let at = |position: usize| Rotary::new(&dev, position..position + 1, 8, 10_000.0);"
    "let score = |i, j| (query.rope(&at(i)) * key.rope(&at(j))).sum();"
    "// A score depends only on how far apart the two are."
    "shapewise::testing::assert_close!(score(5, 2), score(103, 100));"
)]
#[derive(Clone)]
pub struct Rotary<D = Cpu, W = usize, B = Rank0> {
    /// The cosines and the signed sines, each `[.., positions, 2, pairs]`, in `f32` and then in `f64`.
    tables: [[Value; 2]; 2],
    interleaved: bool,
    types: PhantomData<(D, W, B)>,
}

impl<D: Device, W: Dim> Rotary<D, W> {
    /// For heads of this `width`. At position `t`, pair `i` rotates by `t * base^(-2 i / width)`. It consists of the
    /// elements `i` and `i + width / 2`, as in transformers' Llama. After `n` cached positions, `positions` starts at
    /// `n`.
    /// # Panics
    /// If the width is odd, or the base is not positive.
    #[track_caller]
    pub fn new(dev: &D, positions: Range<usize>, width: W, base: f64) -> Self {
        or_panic(Self::try_new(dev, positions, width, base))
    }

    /// [`new`](Self::new), with an error in place of the panic.
    pub fn try_new(dev: &D, positions: Range<usize>, width: W, base: f64) -> Result<Self> {
        let (width, pairs) = (width.size(), width.size() / 2);
        if 2 * pairs != width {
            return Err(Error::invalid_shape(OP, &[positions.len(), width], "the width must be even"));
        }
        if !(base > 0.0 && base.is_finite()) {
            return Err(Error::argument(OP, format!("the base is {base}; it must be positive and finite")));
        }
        let (mut at, sizes) = (0, [positions.len(), pairs]);
        let angles = Array::from_fn(OP, dev.backend(), &sizes[..].into(), || {
            let (position, pair) = (positions.start + at / pairs, at % pairs);
            at += 1;
            position as f64 * base.powf(-(pair as f64) / pairs as f64)
        })?;
        Self::of(&angles.into())
    }
}

impl<D: Device> Rotary<D> {
    twins! {
        typed:
        /// From angles `[.., positions, width / 2]` in radians. Use it for scaled frequencies, or for
        /// sequences that each have positions of their own. Leading axes broadcast to those of the input.
        #[doc = example!(
            "let quarter_turn = shapewise::nn::Rotary::from_angles(&dev.tensor([[std::f64::consts::FRAC_PI_2]]));"
            "assert_eq!(dev.tensor([[3.0, 4.0]]).rope(&quarter_turn).round().array(), [[-4.0, 3.0]]);"
        )]
        fn from_angles | try_from_angles[S: Matrices, E: Float](angles: &Tensor<S, E, D>)
            -> Rotary<D, Product<S::Cols, Const<2>>, S::Batch> where [S::Cols: Times<Const<2>>] {
            Rotary::of(angles.value.require_matrices(OP)?)
        }
    }
}

impl<D, W, B> Rotary<D, W, B> {
    /// The same angles for the pairs of neighbours, `2 i` and `2 i + 1`, as in GPT-J and Meta's Llama code.
    #[must_use]
    pub fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    fn of(angles: &Value) -> Result<Self> {
        let signs = Array::from_slice(OP, angles.backend(), &[2, 1][..].into(), &[-1.0f64, 1.0])?.into();
        let angles = angles.unsqueeze(OP, -2)?;
        let sin = Elementwise::new(OP, expr!(|angle, sign| angle.sin() * sign), Kind::F64).of([&angles, &signs])?;
        let cos =
            Elementwise::new(OP, expr!(|angle| angle.cos()), Kind::F64).of([&angles.stretched(OP, sin.dims())])?;
        let narrow = [cos.cast(OP, Kind::F32)?, sin.cast(OP, Kind::F32)?];
        Ok(Self { tables: [narrow, [cos, sin]], interleaved: false, types: PhantomData })
    }

    pub(crate) fn sent_to<To: Device>(&self, device: &To) -> Result<Rotary<To, W, B>> {
        let mut tables = self.tables.clone();
        for table in tables.as_flattened_mut() {
            *table = table.sent_to(OP, device.backend())?;
        }
        Ok(Rotary { tables, interleaved: self.interleaved, types: PhantomData })
    }

    fn rotate(&self, x: &Value) -> Result<Value> {
        let tables = &self.tables[usize::from(x.require_matrices(OP)?.kind() == Kind::F64)];
        let (&[ref batch @ .., len, width], &[ref own_batch @ .., positions, _, pairs]) =
            (&x.dims()[..], &tables[0].dims()[..])
        else {
            unreachable!("both ranks were checked")
        };
        let stretches = dims::broadcast(OP, batch, own_batch).is_ok_and(|both| both[..] == *batch);
        if width != 2 * pairs || len > positions || !stretches {
            let rule = format!("these angles are for up to {positions} positions of width {}", 2 * pairs);
            return Err(Error::incompatible(OP, x.dims(), &[own_batch, &[positions, pairs]].concat(), rule));
        }
        let [cos, sin] = tables.each_ref().map(|table| table.narrowed(OP, own_batch.len(), 0, len));
        let (split, partner_axis, cos, sin) = match self.interleaved {
            true => ([len, pairs, 2], x.rank(), cos.t(), sin.t()),
            false => ([len, 2, pairs], x.rank() - 1, cos, sin),
        };
        let own = x.widened(OP)?.reshape(OP, &[batch, &split].concat())?;
        let partner = own.flipped(AxisSet::one(partner_axis));
        let formula = expr!(|own, partner, cos, sin| own * cos + partner * sin);
        Elementwise::new(OP, formula, x.kind()).of([&own, &partner, &cos, &sin])?.reshape(OP, x.dims())
    }
}

impl<D, W, B> fmt::Debug for Rotary<D, W, B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let table = &self.tables[0][0];
        let angles = table.dims().without(AxisSet::one(table.rank() - 2));
        f.debug_struct("Rotary").field("angles", &angles).field("interleaved", &self.interleaved).finish()
    }
}

impl<S: Matrices, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The rotary position embedding of `[.., length, width]`. Row `t` takes the `t`th position of `rotary`, which may
        /// have more. [`Rotary`] has an example.
        fn rope | try_rope[W, B: StretchesTo<S::Batch>](&self, rotary: &Rotary<D, W, B>) -> Self where [S::Cols: SameDim<W>] {
            let table = rotary.tables[0][0].dims();
            check_stretch::<B>(OP, &table[..table.len() - 3], &self.dims()[..self.dims().len().saturating_sub(2)], 0)
                .and_then(|()| rotary.rotate(&self.value))
        }
    }
}
