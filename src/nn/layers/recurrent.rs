//! LSTM and GRU, with several layers and both directions.
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::param::typed::optional;
use crate::nn::{Dropout, Forward, Init, Module, Param, Parts, ToDevice, ToDtype};
use crate::ops::{Cell, Direction, Padding, Recurrence};
use crate::sealed::Sealed;
use crate::shape::{Const, Dim, Joined, Matrices, Product, SameDim, SameShape, Shape, Stacked, Times, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::marker::PhantomData;

/// [`Unidirectional`] or [`Bidirectional`], for a hidden state of size `H`.
pub trait Directions<H>: Sealed {
    /// 1 or 2.
    const COUNT: usize;
    /// The size of each step's output.
    type Width: Dim;
}

/// A recurrent layer that reads from the first step to the last.
#[derive(Clone, Copy, Debug)]
pub struct Unidirectional;

/// A recurrent layer that reads both ways. Each output is the forward state, and then the reverse one.
#[derive(Clone, Copy, Debug)]
pub struct Bidirectional;

impl Sealed for Unidirectional {}
impl Sealed for Bidirectional {}

impl<H: Dim> Directions<H> for Unidirectional {
    const COUNT: usize = 1;
    type Width = H;
}

impl<H: Times<Const<2>>> Directions<H> for Bidirectional {
    const COUNT: usize = 2;
    type Width = Product<H, Const<2>>;
}

/// The settings of an [`Lstm`] or a [`Gru`]. By default it has one layer, one direction, biases and no dropout.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RecurrentOptions<W = Unidirectional> {
    layers: usize,
    dropout: f64,
    bias: bool,
    directions: PhantomData<W>,
}

impl Default for RecurrentOptions {
    fn default() -> Self {
        Self { layers: 1, dropout: 0.0, bias: true, directions: PhantomData }
    }
}

impl<W> RecurrentOptions<W> {
    /// This many layers, each of which reads the outputs of the one before.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// In training mode, applies dropout with this probability to the outputs of each layer but the last.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// With no biases.
    pub fn without_bias(self) -> Self {
        Self { bias: false, ..self }
    }

    /// With both directions, which makes the outputs twice as wide.
    pub fn bidirectional(self) -> RecurrentOptions<Bidirectional> {
        let Self { layers, dropout, bias, .. } = self;
        RecurrentOptions { layers, dropout, bias, directions: PhantomData }
    }
}

/// The parameters of one layer of an [`Lstm`] or a [`Gru`] in one direction. Each has a block of rows for each gate.
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
#[non_exhaustive]
pub struct RecurrentWeights<E = f32, D = Cpu> {
    /// `[gates * hidden, inputs]`.
    pub weight_ih: Param<(usize, usize), E, D>,
    /// `[gates * hidden, hidden]`.
    pub weight_hh: Param<(usize, usize), E, D>,
    /// `[gates * hidden]`.
    pub bias_ih: Option<Param<(usize,), E, D>>,
    /// `[gates * hidden]`.
    pub bias_hh: Option<Param<(usize,), E, D>>,
}

/// The settings that [`Lstm`] and [`Gru`] have in common.
#[derive(Clone, Debug)]
struct Settings {
    op: &'static str,
    cell: Cell,
    hidden: usize,
    directions: usize,
    dropout: Dropout,
}

impl Settings {
    fn weights<E: Float, D: Device>(
        &self,
        dev: &D,
        inputs: usize,
        layers: usize,
        bias: bool,
    ) -> Result<Vec<RecurrentWeights<E, D>>> {
        let Self { op, hidden, directions, .. } = *self;
        if layers == 0 {
            return Err(Error::argument(op, "it needs at least one layer"));
        }
        Error::require_fraction(op, "dropout", self.dropout.probability)?;
        let (rows, init) = (dims::count(op, &[self.cell.gates(), hidden])?, Init::for_fan_in(hidden));
        let one = |index: usize| RecurrentWeights {
            weight_ih: Param::new(dev, (rows, if index < directions { inputs } else { directions * hidden }), init),
            weight_hh: Param::new(dev, (rows, hidden), init),
            bias_ih: bias.then(|| Param::new(dev, (rows,), init)),
            bias_hh: bias.then(|| Param::new(dev, (rows,), init)),
        };
        Ok((0..dims::count(op, &[layers, directions])?).map(one).collect())
    }

    fn visit<'m, E, D>(&'m self, weights: &'m [RecurrentWeights<E, D>], parts: &mut Parts<'m>) {
        for (index, own) in weights.iter().enumerate() {
            let (layer, direction) = (index / self.directions, ["", "_reverse"][index % self.directions]);
            parts.child(format_args!("weight_ih_l{layer}{direction}"), &own.weight_ih);
            parts.child(format_args!("weight_hh_l{layer}{direction}"), &own.weight_hh);
            parts.child(format_args!("bias_ih_l{layer}{direction}"), &own.bias_ih);
            parts.child(format_args!("bias_hh_l{layer}{direction}"), &own.bias_hh);
        }
        self.dropout.visit(parts);
    }

    /// Returns the outputs and the final state, whose `N` parts are each `[layers * directions, .., hidden]`.
    fn run<const N: usize, E, D>(
        &self,
        weights: &[RecurrentWeights<E, D>],
        x: &Value,
        lengths: Option<&Value>,
        state: Option<[&Value; N]>,
    ) -> Result<(Value, [Value; N])> {
        let Self { op, cell, hidden, directions, .. } = *self;
        let batch = &x.require_matrices(op)?.dims()[..x.rank() - 2];
        let one_state = dims::checked(op, &[batch, &[hidden]].concat())?;
        let all_states = one_state.inserted(0, weights.len());
        if let Some(wrong) = state.iter().flatten().find(|part| *part.dims() != all_states) {
            let rule = format!("the state must be {all_states:?}, with a row for each layer and direction");
            return Err(Error::incompatible(op, x.dims(), wrong.dims(), rule));
        }
        let first_state = |index: usize| match state {
            Some(state) => state.iter().map(|part| part.narrowed(op, 0, index, 1).reshape(op, &one_state)).collect(),
            None => x.full_of(op, &one_state, 0).map(|zeros| vec![zeros; N]),
        };

        let padding = Padding::after(op, lengths, x)?;
        let (mut x, mut last_states) = (x.clone(), Vec::new());
        for (layer, both_ways) in weights.chunks(directions).enumerate() {
            if layer > 0 {
                x = self.dropout.drop_from(x)?;
            }
            let mut outputs = Vec::new();
            for (own, direction) in both_ways.iter().zip([Direction::Forward, Direction::Reverse]) {
                let weights = [own.weight_ih.state.read()?, own.weight_hh.state.read()?];
                let biases = [optional(&own.bias_ih)?, optional(&own.bias_hh)?];
                let (weights, biases) = (weights.each_ref(), biases.each_ref().map(Option::as_ref));
                let recurrence = Recurrence { op, cell, direction, weights, biases, padding: padding.as_ref() };
                let (output, last) = recurrence.run(&x, &first_state(last_states.len())?)?;
                outputs.push(output);
                last_states.push(last);
            }
            x = if let [forward, reverse] = &outputs[..] {
                Value::concat(op, &[forward, reverse], -1)?
            } else {
                outputs.remove(0)
            };
        }
        let stacked =
            |part: usize| Value::stack(op, &last_states.iter().map(|state| &state[part]).collect::<Vec<_>>(), 0);
        let last = (0..N).map(stacked).collect::<Result<Vec<_>>>()?;
        Ok((x, std::array::from_fn(|part| last[part].clone())))
    }
}

/// The outputs for sequences of shape `S`.
type Outputs<S, Width, F, D, T> = Tensor<Stacked<<S as Matrices>::Batch, <S as Matrices>::Rows, Width>, F, D, T>;
/// One part of the state for sequences of shape `S`.
type State<S, H, F, D, T> = Tensor<<Joined<(usize,), <S as Matrices>::Batch> as Shape>::Push<H>, F, D, T>;

macro_rules! recurrent_layers {
    ($($(#[$doc:meta])* $Layer:ident, parts of its state: $parts:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, ToDevice, ToDtype)]
        pub struct $Layer<I, H, W = Unidirectional, E = f32, D = Cpu> {
            weights: Vec<RecurrentWeights<E, D>>,
            settings: Settings,
            types: PhantomData<(I, H, W)>,
        }

        impl<I: Dim, H: Dim, D: Device> $Layer<I, H, Unidirectional, f32, D> {
            /// One layer, in one direction.
            #[track_caller]
            pub fn new(dev: &D, inputs: I, hidden: H) -> Self {
                Self::with_options(dev, inputs, hidden, RecurrentOptions::default())
            }
        }

        impl<I: Dim, H: Dim, W: Directions<H>, D: Device> $Layer<I, H, W, f32, D> {
            /// [`new`](Self::new), with other settings.
            /// # Panics
            /// If there is no layer, or the dropout is not from 0 to 1.
            #[track_caller]
            pub fn with_options(dev: &D, inputs: I, hidden: H, options: RecurrentOptions<W>) -> Self {
                or_panic(Self::try_typed(dev, inputs, hidden, options))
            }
        }

        impl<I: Dim, H: Dim, W: Directions<H>, E: Float, D: Device> $Layer<I, H, W, E, D> {
            /// [`with_options`](Self::with_options), with parameters of any float type, and an error in place of the panic.
            pub fn try_typed(dev: &D, inputs: I, hidden: H, options: RecurrentOptions<W>) -> Result<Self> {
                let (op, cell, dropout) = (stringify!($Layer), Cell::$Layer, Dropout::new(options.dropout));
                let settings = Settings { op, cell, hidden: hidden.size(), directions: W::COUNT, dropout };
                let weights = settings.weights(dev, inputs.size(), options.layers, options.bias)?;
                Ok(Self { weights, settings, types: PhantomData })
            }

            /// The parameters of each layer and direction, in the order of the rows of a state.
            pub fn weights(&self) -> &[RecurrentWeights<E, D>] {
                &self.weights
            }

            /// [`weights`](Self::weights), to change.
            pub fn weights_mut(&mut self) -> &mut [RecurrentWeights<E, D>] {
                &mut self.weights
            }
        }

        impl<I, H, W, E, D> Module for $Layer<I, H, W, E, D> {
            fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
                self.settings.visit(&self.weights, parts);
            }
        }

        #[diagnostic::do_not_recommend]
        impl<I: Dim, H: Dim, W: Directions<H>, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>>
            for $Layer<I, H, W, E, D>
        where
            S: Matrices<Cols: SameDim<I>>,
        {
            type Output = Outputs<S, W::Width, F, D, T>;
            fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
                self.settings.run::<$parts, _, _>(&self.weights, &x.value, None, None).map(|(outputs, _)| Tensor::new(outputs))
            }
        }
    )*};
}
recurrent_layers! {
    /// PyTorch's `LSTM` with `batch_first=True`, and with its parameter names, from `I` inputs to `H` hidden units.
    ///
    /// As a layer it starts from zeros, and gives the last layer's output for each step of `[.., length, I]`.
    /// [`run`](Self::run) also takes and gives the state. For sequences of different lengths, see
    /// [`run_padded`](Self::run_padded).
    #[doc = example!(
        "use shapewise::nn::{Lstm, RecurrentOptions};"
        ""
        "let lstm = Lstm::with_options(&dev, Const::<3>, Const::<5>, RecurrentOptions::default().layers(2).bidirectional());"
        "let x = dev.normal::<Rank3<8, 20, 3>, f32>();"
        "let _: Tensor<Rank3<8, 20, 10>> = lstm.forward(&x);"
        "let (_, (h, c)) = lstm.run(&x, None);"
        "assert_eq!((h.dims(), c.dims()), (&[4, 8, 5][..], &[4, 8, 5][..]));"
        "assert_eq!(lstm.parameter_names()[4], \"weight_ih_l0_reverse\");"
    )]
    Lstm, parts of its state: 2;

    /// PyTorch's `GRU`. It is used as an [`Lstm`] is, and its state is `h` alone.
    #[doc = example!(
        "let (gru, x) = (shapewise::nn::Gru::new(&dev, Const::<3>, Const::<5>), dev.normal::<Rank2<9, 3>, f32>());"
        "let (_, h) = gru.run(&x.slice((..6, ..)), None);"
        "let (rest, _) = gru.run(&x.slice((6.., ..)), Some(&h));"
        "shapewise::testing::assert_close!(rest, gru.forward(&x).slice((6.., ..)));"
    )]
    Gru, parts of its state: 1;
}

impl<I: Dim, H: Dim, W: Directions<H>, E: Float, D: Device> Lstm<I, H, W, E, D> {
    twins! {
        typed:
        /// The outputs and the final `(h, c)`, from a first state or else from zeros. As in PyTorch, each of `h` and `c`
        /// is `[layers * directions, .., H]`.
        fn run | try_run[S: Matrices<Cols: SameDim<I>>, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, state: Option<&(State<S, H, F, D, T>, State<S, H, F, D, T>)>,
        ) -> (Outputs<S, W::Width, F, D, T>, (State<S, H, F, D, T>, State<S, H, F, D, T>)) {
            let state = state.map(|(h, c)| [&h.value, &c.value]);
            let (outputs, [h, c]) = self.settings.run::<2, _, _>(&self.weights, &x.value, None, state)?;
            Ok((Tensor::new(outputs), (Tensor::new(h), Tensor::new(c))))
        }

        /// [`run`](Self::run) for sequences that are padded at the end, in place of PyTorch's `pack_padded_sequence`.
        /// Each sequence gives what it would give unpadded, in both directions. The padding may hold anything, and its
        /// outputs and gradients are zeros. The `lengths` need not be sorted, and a sequence of length 0 keeps its
        /// first state.
        #[doc = example!(
            "let (lstm, x) = (shapewise::nn::Lstm::new(&dev, 1, 5), dev.tensor([[[1.0f32], [0.0], [0.0]]]));"
            "let (_, (h, _)) = lstm.run_padded(&x, &dev.tensor([1i64]), None);"
            "let (_, (alone, _)) = lstm.run(&dev.tensor([[[1.0f32]]]), None);"
            "shapewise::testing::assert_close!(h, alone);"
        )]
        /// # Panics
        /// If a length is negative, or more than `x` has steps.
        fn run_padded | try_run_padded[S: Matrices<Cols: SameDim<I>, Batch: SameShape<L>>, L, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, lengths: &Tensor<L, i64, D>,
            state: Option<&(State<S, H, F, D, T>, State<S, H, F, D, T>)>,
        ) -> (Outputs<S, W::Width, F, D, T>, (State<S, H, F, D, T>, State<S, H, F, D, T>)) {
            let state = state.map(|(h, c)| [&h.value, &c.value]);
            let (outputs, [h, c]) = self.settings.run::<2, _, _>(&self.weights, &x.value, Some(&lengths.value), state)?;
            Ok((Tensor::new(outputs), (Tensor::new(h), Tensor::new(c))))
        }
    }
}

impl<I: Dim, H: Dim, W: Directions<H>, E: Float, D: Device> Gru<I, H, W, E, D> {
    twins! {
        typed:
        /// The outputs and the final `h`, from a first state or else from zeros. As in PyTorch, `h` is
        /// `[layers * directions, .., H]`.
        fn run | try_run[S: Matrices<Cols: SameDim<I>>, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, state: Option<&State<S, H, F, D, T>>,
        ) -> (Outputs<S, W::Width, F, D, T>, State<S, H, F, D, T>) {
            let (outputs, [h]) = self.settings.run::<1, _, _>(&self.weights, &x.value, None, state.map(|h| [&h.value]))?;
            Ok((Tensor::new(outputs), Tensor::new(h)))
        }

        /// [`run`](Self::run) for sequences that are padded at the end, as [`Lstm::run_padded`] is.
        fn run_padded | try_run_padded[S: Matrices<Cols: SameDim<I>, Batch: SameShape<L>>, L, F: Float, T: Tape](
            &self, x: &Tensor<S, F, D, T>, lengths: &Tensor<L, i64, D>, state: Option<&State<S, H, F, D, T>>,
        ) -> (Outputs<S, W::Width, F, D, T>, State<S, H, F, D, T>) {
            let state = state.map(|h| [&h.value]);
            let (outputs, [h]) = self.settings.run::<1, _, _>(&self.weights, &x.value, Some(&lengths.value), state)?;
            Ok((Tensor::new(outputs), Tensor::new(h)))
        }
    }
}
