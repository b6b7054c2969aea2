//! One layer of an LSTM or a GRU.
mod op;
mod padding;

use crate::autodiff::{Call, Value};
pub(crate) use crate::device::Cell;
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Axis, Matrices, SameDim, SameShape, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use op::Unroll;
pub(crate) use padding::Padding;

/// The order in which a recurrent layer reads its sequence. Either way, output `t` belongs to input `t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last step to the first.
    Reverse,
}

/// How [`lstm`](Tensor::lstm) and [`gru`](Tensor::gru) read sequences whose batch axes are `B`.
///
/// A [`Direction`] reads every step. `(direction, &lengths)` reads only the first steps of each sequence, as
/// [`Lstm::run_padded`](crate::nn::Lstm::run_padded) does.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how to read sequences with the batch axes `{B}`",
    label = "expected a `Direction`, or `(direction, &lengths)` with an `i64` for each sequence"
)]
pub trait Reading<B, D>: Sealed {
    #[doc(hidden)]
    fn direction_and_lengths(&self) -> (Direction, Option<&Value>);
}

impl Sealed for Direction {}

impl<B, D> Reading<B, D> for Direction {
    fn direction_and_lengths(&self) -> (Direction, Option<&Value>) {
        (*self, None)
    }
}

impl<B: SameShape<L>, L, D> Reading<B, D> for (Direction, &Tensor<L, i64, D>) {
    fn direction_and_lengths(&self) -> (Direction, Option<&Value>) {
        (self.0, Some(&self.1.value))
    }
}

/// A recurrent layer, with PyTorch's weights.
pub(crate) struct Recurrence<'a> {
    pub(crate) op: &'static str,
    pub(crate) cell: Cell,
    pub(crate) direction: Direction,
    /// `weight_ih` and `weight_hh`.
    pub(crate) weights: [&'a Value; 2],
    pub(crate) biases: [Option<&'a Value>; 2],
    /// The padded steps, which are skipped. Their outputs are zeros.
    pub(crate) padding: Option<&'a Padding>,
}

impl Recurrence<'_> {
    /// Runs the layer over `x`, which is `[.., length, inputs]`, and returns the outputs and the final state. A state
    /// is `[h]` for a GRU, and `[h, c]` for an LSTM.
    pub(crate) fn run(&self, x: &Value, state: &[Value]) -> Result<(Value, Vec<Value>)> {
        let (op, kind) = (self.op, x.kind());
        let hidden = self.checked_hidden_size(x, state)?;
        let &[ref batch @ .., steps, inputs] = &x.dims()[..] else { unreachable!("the rank was checked") };
        let (rows, output_dims) = (dims::count(op, batch)?, x.dims().with(x.rank() - 1, hidden));
        if steps == 0 {
            return Ok((x.full_of(op, &output_dims, 0)?, state.to_vec()));
        }
        let in_order = |time_major: Value| match self.direction {
            Direction::Forward => time_major,
            Direction::Reverse => time_major.flipped(AxisSet::one(0)),
        };
        let widened = |x: &Value| x.cast(op, kind.compute());
        let as_rows = |state: &Value| widened(state)?.reshape(op, &[rows, hidden]);
        let zeroed = |all: Value| self.padding.map_or(Ok(all.clone()), |padding| padding.zeroed(op, &all));
        let flags = self.padding.map(|padding| padding.flags.reshape(op, &[rows, steps])).transpose()?;
        let operands = [
            Some(in_order(zeroed(widened(x)?)?.reshape(op, &[rows, steps, inputs])?.swapped(0, 1)).contiguous(op)?),
            Some(as_rows(&state[0])?),
            state.get(1).map(as_rows).transpose()?,
            Some(widened(self.weights[0])?),
            Some(widened(self.weights[1])?),
            self.biases[0].map(widened).transpose()?,
            self.biases[1].map(widened).transpose()?,
            flags.map(|flags| in_order(flags.t()).contiguous(op)).transpose()?,
        ];
        let args = &mut operands.each_ref().map(|operand| operand.as_ref().into());
        let [outputs, last_cell, ..] = Call::new(op, args).run(Unroll { cell: self.cell })?;

        let last = [outputs.narrowed(op, 0, steps - 1, 1), last_cell];
        let finished = |(last, first): (Value, &Value)| last.reshape(op, first.dims())?.cast(op, kind);
        let last = last.into_iter().zip(state).map(finished).collect::<Result<_>>()?;
        Ok((zeroed(in_order(outputs).swapped(0, 1).reshape(op, &output_dims)?)?.cast(op, kind)?, last))
    }

    fn checked_hidden_size(&self, x: &Value, state: &[Value]) -> Result<usize> {
        let (op, gates, [input_weight, hidden_weight]) = (self.op, self.cell.gates(), self.weights);
        let &[ref batch @ .., _, inputs] = &x.dims()[..] else {
            return Err(Error::invalid_shape(op, x.dims(), "it needs sequences [.., length, inputs]"));
        };
        let hidden = match hidden_weight.dims()[..] {
            [rows, hidden] if hidden.checked_mul(gates) == Some(rows) => hidden,
            _ => {
                let rule = format!("the weight of the hidden state must be [{gates} * hidden, hidden]");
                return Err(Error::invalid_shape(op, hidden_weight.dims(), rule));
            }
        };
        let require = |given: &Value, role: &str, sizes: &[usize]| match given.dims()[..] == *sizes {
            true => Ok(()),
            false => Err(Error::incompatible(op, x.dims(), given.dims(), format!("{role} must be {sizes:?}"))),
        };
        require(input_weight, "the weight of this input", &[gates * hidden, inputs])?;
        self.biases.iter().flatten().try_for_each(|bias| require(bias, "each bias", &[gates * hidden]))?;
        state.iter().try_for_each(|state| require(state, "the state", &[batch, &[hidden]].concat()))?;
        Ok(hidden)
    }
}

/// The output of every step, for sequences of shape `S` and states of shape `H`.
type Outputs<S, H> = Stacked<<S as Matrices>::Batch, <S as Matrices>::Rows, <H as Axis<-1>>::Dim>;

impl<S: Matrices, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:

        /// Runs an LSTM over sequences `[.., length, inputs]` from a state `(h, c)`, each `[.., hidden]`. It gives the `h`
        /// of every step, and the final state. The weights are PyTorch's `(weight_ih, weight_hh)`, with the gates in the
        /// order input, forget, cell, output, and so are the biases. `reading` is a [`Direction`], or for padded sequences
        /// `(direction, &lengths)`. [`Lstm`](crate::nn::Lstm) is the layer.
        #[doc = example!(
            "let (x, zeros) = (dev.normal::<Rank3<2, 7, 3>, f32>(), dev.zeros::<Rank2<2, 5>, f32>());"
            "let weights = (&dev.normal::<Rank2<20, 3>, f32>(), &dev.normal::<Rank2<20, 5>, f32>());"
            "let (outputs, (h, _)) = x.lstm((&zeros, &zeros), weights, None, shapewise::ops::Direction::Forward);"
            "assert_eq!(outputs.select::<1>(6), h);"
        )]
        fn lstm | try_lstm[H: Axis<-1>, WI: Matrices, WH: Matrices](
            &self,
            state: (&Tensor<H, E, D, T>, &Tensor<H, E, D, T>),
            weights: (&Tensor<WI, E, D, T>, &Tensor<WH, E, D, T>),
            biases: Option<(&Tensor<(WI::Rows,), E, D, T>, &Tensor<(WI::Rows,), E, D, T>)>,
            reading: impl Reading<S::Batch, D>,
        ) -> (Tensor<Outputs<S, H>, E, D, T>, (Tensor<H, E, D, T>, Tensor<H, E, D, T>))
        where [S::Batch: SameShape<H::Removed>, S::Cols: SameDim<WI::Cols>, H::Dim: SameDim<WH::Cols>] {
            let (weights, biases) = ([&weights.0.value, &weights.1.value], [biases.map(|b| &b.0.value), biases.map(|b| &b.1.value)]);
            let (direction, lengths) = reading.direction_and_lengths();
            let padding = Padding::after("lstm", lengths, &self.value)?;
            let layer = Recurrence { op: "lstm", cell: Cell::Lstm, direction, weights, biases, padding: padding.as_ref() };
            let (outputs, last) = layer.run(&self.value, &[state.0.value.clone(), state.1.value.clone()])?;
            let outputs = outputs.having_sizes("lstm", <Outputs<S, H>>::SIZES)?;
            Ok((Tensor::new(outputs), (Tensor::new(last[0].clone()), Tensor::new(last[1].clone()))))
        }

        /// Runs a GRU, as [`lstm`](Self::lstm) does. Its state is `h` alone, and its gates are in the order reset, update,
        /// new. [`Gru`](crate::nn::Gru) is the layer.
        #[doc = example!(
            "let (x, zeros) = (dev.normal::<Rank3<2, 7, 3>, f32>(), dev.zeros::<Rank2<2, 5>, f32>());"
            "let weights = (&dev.normal::<Rank2<15, 3>, f32>(), &dev.normal::<Rank2<15, 5>, f32>());"
            "let (outputs, h) = x.gru(&zeros, weights, None, shapewise::ops::Direction::Reverse);"
            "assert_eq!(outputs.select::<1>(0), h);"
        )]
        fn gru | try_gru[H: Axis<-1>, WI: Matrices, WH: Matrices](
            &self,
            state: &Tensor<H, E, D, T>,
            weights: (&Tensor<WI, E, D, T>, &Tensor<WH, E, D, T>),
            biases: Option<(&Tensor<(WI::Rows,), E, D, T>, &Tensor<(WI::Rows,), E, D, T>)>,
            reading: impl Reading<S::Batch, D>,
        ) -> (Tensor<Outputs<S, H>, E, D, T>, Tensor<H, E, D, T>)
        where [S::Batch: SameShape<H::Removed>, S::Cols: SameDim<WI::Cols>, H::Dim: SameDim<WH::Cols>] {
            let (weights, biases) = ([&weights.0.value, &weights.1.value], [biases.map(|b| &b.0.value), biases.map(|b| &b.1.value)]);
            let (direction, lengths) = reading.direction_and_lengths();
            let padding = Padding::after("gru", lengths, &self.value)?;
            let layer = Recurrence { op: "gru", cell: Cell::Gru, direction, weights, biases, padding: padding.as_ref() };
            let (outputs, mut last) = layer.run(&self.value, std::slice::from_ref(&state.value))?;
            Ok((Tensor::new(outputs.having_sizes("gru", <Outputs<S, H>>::SIZES)?), Tensor::new(last.remove(0))))
        }
    }
}
