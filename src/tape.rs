//! Whether a tensor records how it was made.
use crate::sealed::Sealed;

/// The tape of a tensor that records nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoTape;

/// The tape of a tensor that records how it was made, so that it can be differentiated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traced;

/// [`NoTape`] or [`Traced`]. The supertraits state how tapes merge, so generic code need not repeat them.
pub trait Tape:
    Sealed
    + Copy
    + Default
    + std::fmt::Debug
    + Send
    + Sync
    + 'static
    + Merge<Self, Output = Self>
    + Merge<NoTape, Output = Self>
    + Merge<Traced, Output = Traced>
{
    /// Whether this is [`Traced`].
    const TRACED: bool;
}

impl Sealed for NoTape {}
impl Sealed for Traced {}

impl Tape for NoTape {
    const TRACED: bool = false;
}

impl Tape for Traced {
    const TRACED: bool = true;
}

/// The tapes of two operands. A result is [`Traced`] if either is.
pub trait Merge<R>: Sealed {
    /// The tape of the result.
    type Output: Tape;
}

/// The tape of an op on tapes `L` and `R`.
pub type Merged<L, R> = <L as Merge<R>>::Output;

impl<R: Tape> Merge<R> for NoTape {
    type Output = R;
}

impl<R: Tape> Merge<R> for Traced {
    type Output = Traced;
}

/// [`Traced`] alone, as a bound with a clear message.
#[diagnostic::on_unimplemented(
    message = "this tensor is not traced, so it has no gradients",
    label = "call `traced()` on the inputs before computing with them"
)]
pub trait IsTraced: Tape {}

#[diagnostic::do_not_recommend]
impl IsTraced for Traced {}

/// An element type that a tensor on tape `T` is converted to. Only floats carry a tape.
pub trait Carries<T>: Sealed {
    /// The tape of the result: `T` for a float, and otherwise [`NoTape`].
    type Carried: Tape;
}
