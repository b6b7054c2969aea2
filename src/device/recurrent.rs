//! The kernels that a device may have for the steps of an LSTM or a GRU, and their safe launch.
use super::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;

/// What a recurrent layer computes in each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Lstm,
    Gru,
}

/// The results of the forward steps, which the backward pass reads too. All are dense, and time comes first.
pub struct Unrolled {
    /// `[steps + 1, rows, hidden]`: the first `h`, and then that of each step.
    pub(crate) hidden: Array,
    /// The same for an LSTM's `c`. A GRU keeps here the hidden state's share of its new gate, before the reset.
    pub(crate) cells: Array,
    /// `[steps, rows, gates * hidden]`, after their sigmoid or tanh.
    pub(crate) gates: Array,
    /// `[steps, rows]` of `bool`. Where it is true, the row keeps its state, and its gates mean nothing.
    pub(crate) padding: Option<Array>,
}

/// The gradients that going back through the steps gives. All are dense.
pub struct UnrolledGradients {
    /// The gradient of the input's term of the gates, `W_ih x + b_ih`, with the sizes of [`Unrolled::gates`].
    pub(crate) from_inputs: Array,
    /// The gradient of the hidden state's term, `W_hh h + b_hh`. For an LSTM it is the same array.
    pub(crate) from_hidden: Array,
    /// `[rows, hidden]`.
    pub(crate) first_h: Array,
    /// `[rows, hidden]`: what passes from step to step beside the product. For an LSTM it is the gradient of `c`.
    pub(crate) carried: Array,
}

/// All arrays are dense, not empty, and but for the padding of one float compute type. `weight` is
/// `[gates * hidden, hidden]`.
///
/// # Safety
/// As for [`Primitives`](super::primitives::Primitives).
pub trait RecurrentKernels {
    /// Completes `unrolled`, which comes with its first states, and with the input's share in its gates.
    unsafe fn unroll(&self, cell: Cell, weight: &Array, bias: Option<&Array>, unrolled: &Unrolled) -> Result<()>;

    /// Writes `shares`, from the gradient of each step's `h`, which has contiguous rows and need not be dense.
    /// `carried` comes as the gradient of an LSTM's last `c`, and as zeros for a GRU.
    unsafe fn unroll_gradients(
        &self,
        cell: Cell,
        weight: &Array,
        unrolled: &Unrolled,
        of_outputs: &Array,
        shares: &UnrolledGradients,
    ) -> Result<()>;
}

/// With fewer steps, packing the weight takes longer than it saves.
const MIN_STEPS: usize = 4;

impl Cell {
    pub(crate) fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }

    /// Whether there is a kernel for `x` of `[steps, rows, inputs]` and `h` of `[rows, hidden]`.
    pub(crate) fn has_kernel(self, x: &Array, h: &Array) -> bool {
        x.dims()[0] >= MIN_STEPS && !x.is_empty() && !h.is_empty() && x.backend().primitives().recurrent().is_some()
    }

    /// Runs the steps, where [`has_kernel`](Self::has_kernel) says so. The weights and biases are those of the input,
    /// and then those of the hidden state.
    pub(crate) fn unroll(
        self,
        op: &'static str,
        x: &Array,
        (h, c): (&Array, Option<&Array>),
        [weight_ih, weight_hh]: [&Array; 2],
        [bias_ih, bias_hh]: [Option<&Array>; 2],
        padding: Option<&Array>,
    ) -> Result<Unrolled> {
        let (&[steps, rows, inputs], backend, kind) = (&x.dims()[..], x.backend(), x.kind()) else {
            panic!("the input has three axes")
        };
        let (width, all_gates) = (h.dims()[1], self.gates() * h.dims()[1]);
        assert!(self.has_kernel(x, h) && kind.is_float() && kind == kind.compute());
        assert!([h].into_iter().chain(c).all(|state| state.dims()[..] == [rows, width]));
        assert!(c.is_some() == (self == Self::Lstm) && weight_hh.dims()[..] == [all_gates, width]);
        assert!(bias_hh.is_none_or(|bias| bias.dims()[..] == [all_gates]));
        assert!(padding.is_none_or(|padding| padding.dims()[..] == [steps, rows]));
        let kernels =
            backend.kernels(op, [h, weight_hh].into_iter().chain(c).chain(bias_hh).chain(padding))?.recurrent();

        let reshaped = |x: &Array, sizes: &[usize]| x.view(x.layout().reshaped(&sizes.into()).expect("it is dense"));
        let tall = reshaped(&x.dense_as(op, kind)?, &[steps * rows, inputs]);
        let gates = tall.matmul(op, &weight_ih.t(), bias_ih, &[steps * rows, all_gates][..].into(), kind)?;
        let starting_with = |first: &Array| -> Result<Array> {
            let mut all = Array::uninit(op, backend, &[steps + 1, rows, width][..].into(), kind)?;
            assert!(all.overwrite(op, 0, 0, &reshaped(&first.dense_as(op, kind)?, &[1, rows, width]))?);
            Ok(all)
        };
        let (hidden, cells) = (starting_with(h)?, starting_with(c.unwrap_or(h))?);
        let padding = padding.map(|padding| padding.dense_as(op, Kind::Bool)).transpose()?;
        let unrolled = Unrolled { hidden, cells, gates: reshaped(&gates, &[steps, rows, all_gates]), padding };
        let (weight, bias) = (weight_hh.dense_as(op, kind)?, bias_hh.map(|bias| bias.dense_as(op, kind)).transpose()?);
        // SAFETY: the sizes are checked, all is dense and of its type, and the states and gates of `unrolled` are new.
        unsafe { kernels.expect("it has a kernel").unroll(self, &weight, bias.as_ref(), &unrolled)? };
        Ok(unrolled)
    }

    /// Goes back through what [`unroll`](Self::unroll) gave, from the gradients of each step's `h` and of the last `c`.
    pub(crate) fn gradients(
        self,
        op: &'static str,
        unrolled: &Unrolled,
        weight_hh: &Array,
        [of_outputs, of_last_c]: [&Array; 2],
    ) -> Result<UnrolledGradients> {
        let Unrolled { hidden, cells, gates, padding } = unrolled;
        let (&[steps, rows, width], backend, kind) = (&of_outputs.dims()[..], gates.backend(), gates.kind()) else {
            panic!("the gradient has three axes")
        };
        let (state, all_gates) = (Dims::from(&[rows, width][..]), self.gates() * width);
        assert!([hidden, cells, gates].iter().all(|saved| saved.is_dense() && saved.kind() == kind));
        assert!(hidden.dims()[..] == [steps + 1, rows, width] && hidden.dims() == cells.dims());
        assert!(gates.dims()[..] == [steps, rows, all_gates] && weight_hh.dims()[..] == [all_gates, width]);
        assert!(*of_last_c.dims() == state && !gates.is_empty());
        assert!(padding.iter().all(|flags| flags.is_dense() && flags.kind() == Kind::Bool));
        assert!(padding.iter().all(|flags| flags.dims()[..] == [steps, rows]));
        let operands = [hidden, cells, weight_hh, of_outputs, of_last_c].into_iter().chain(padding);
        let kernels = backend.kernels(op, operands)?.recurrent();

        let has_rows = of_outputs.kind() == kind && of_outputs.layout().strides[2] == 1;
        let of_outputs = if has_rows { of_outputs.clone() } else { of_outputs.copied_as(op, kind)? };
        let from_inputs = gates.uninit_like(op, backend)?;
        let shares = UnrolledGradients {
            from_hidden: if self == Self::Lstm { from_inputs.clone() } else { gates.uninit_like(op, backend)? },
            from_inputs,
            first_h: Array::uninit(op, backend, &state, kind)?,
            carried: of_last_c.copied_as(op, kind)?,
        };
        let (kernels, weight) = (kernels.expect("a kernel unrolled it"), weight_hh.dense_as(op, kind)?);
        // SAFETY: the sizes, types and layouts are checked or made above, and the arrays of `shares` are new.
        unsafe { kernels.unroll_gradients(self, &weight, unrolled, &of_outputs, &shares)? };
        Ok(shares)
    }
}
