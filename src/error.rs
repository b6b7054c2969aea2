//! The one error type.
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;

/// The result of a `try_` function or of file access.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The message names the op and the shapes, axis or value at fault.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// Two operands differ in size on an axis where they must broadcast.
    #[error("{op}: shapes {lhs:?} and {rhs:?} differ on axis {axis}; sizes must be equal, or one of them 1")]
    ShapeMismatch { op: &'static str, lhs: Vec<usize>, rhs: Vec<usize>, axis: usize },

    /// Two shapes break some other rule of the op.
    #[error("{op}: shapes {lhs:?} and {rhs:?} do not fit; {rule}")]
    IncompatibleShapes { op: &'static str, lhs: Vec<usize>, rhs: Vec<usize>, rule: String },

    /// The op cannot take an operand of this shape.
    #[error("{op}: shape {shape:?} does not fit; {rule}")]
    InvalidShape { op: &'static str, shape: Vec<usize>, rule: String },

    /// The number of elements or bytes does not fit in an `isize`.
    #[error("{op}: shape {shape:?} is too large; its size overflows")]
    SizeOverflow { op: &'static str, shape: Vec<usize> },

    /// The op needs the elements of a tensor that has none, because [`compile`](crate::transform::compile) or
    /// [`vmap`](crate::transform::vmap) is recording, or was when the tensor was made.
    #[error(
        "{op}: it needs the values of a tensor, and those made inside `compile` or `vmap` have none; \
         return the tensor and do this outside, or use an op such as `choose` that keeps the sizes"
    )]
    #[non_exhaustive]
    NeedsValues { op: &'static str },

    /// The target of a write is a view of a tensor or a parameter that still exists. The write would change a copy, and
    /// not that tensor or parameter.
    #[error(
        "{op}: the target of shape {shape:?} is a view, and a write would not reach what it was taken from; \
         write to that tensor itself, `set` the parameter, or call `copy()` for a tensor of your own"
    )]
    #[non_exhaustive]
    WriteToView { op: &'static str, shape: Vec<usize> },

    /// The device could not allocate the memory.
    #[error(
        "{op}: out of memory; cannot allocate {bytes} bytes for shape {shape:?}; use smaller tensors, or drop some"
    )]
    OutOfMemory { op: &'static str, shape: Vec<usize>, bytes: usize },

    /// Two operands are in the memories of different devices.
    #[error("{op}: the operands are on {lhs} and {rhs}; move one with `to_device`")]
    DeviceMismatch { op: &'static str, lhs: String, rhs: String },

    /// A GPU cannot be used, or its driver or one of its libraries failed.
    #[error("GPU {ordinal}: {reason}")]
    Gpu { ordinal: usize, reason: String },

    /// The shape has no such axis.
    #[error("{op}: axis {axis} is out of range for shape {shape:?}")]
    AxisOutOfRange { op: &'static str, axis: isize, shape: Vec<usize> },

    /// A list of axes repeats one, or is not a permutation.
    #[error("{op}: axes {axes:?} do not fit shape {shape:?}; {rule}")]
    InvalidAxes { op: &'static str, axes: Vec<isize>, shape: Vec<usize>, rule: &'static str },

    /// The pattern of `einsum`, `rearrange`, `reduce` or `repeat` is malformed.
    #[error("{op}: {reason}")]
    #[non_exhaustive]
    InvalidPattern { op: &'static str, reason: String },

    /// An index is negative or past the end of its axis.
    #[error("{op}: index {index} is out of range for axis {axis} of shape {shape:?}")]
    IndexOutOfRange { op: &'static str, index: i128, axis: usize, shape: Vec<usize> },

    /// An entry of a sparse tensor lies outside its shape.
    #[error("{op}: entry {entry} has index {index:?}, which is out of range for axis {axis} of shape {shape:?}")]
    EntryOutOfRange { op: &'static str, entry: usize, index: Vec<i64>, axis: usize, shape: Vec<usize> },

    /// A range is reversed or passes the end of its axis, or its step is 0.
    #[error(
        "{op}: range {start}..{stop} with step {step} does not fit axis {axis} of shape {shape:?}; \
         it needs start <= stop <= size and step > 0"
    )]
    InvalidRange { op: &'static str, start: usize, stop: usize, step: usize, axis: usize, shape: Vec<usize> },

    /// An argument other than a shape, axis or index is unusable.
    #[error("{op}: {reason}")]
    InvalidArgument { op: &'static str, reason: String },

    /// A matrix is singular, or is not positive definite. `index` is its place along the batch axes.
    #[error("{op}: the matrix{} {reason}", in_batch(index))]
    #[non_exhaustive]
    Singular { op: &'static str, index: Vec<usize>, reason: &'static str },

    /// An operand of a solver holds NaN or an infinity.
    #[error("{op}: the {operand}{} holds NaN or an infinity", in_batch(index))]
    #[non_exhaustive]
    NotFinite { op: &'static str, operand: &'static str, index: Vec<usize> },

    /// An iteration did not reach its tolerance.
    #[error("{op}: no convergence{}; {reason}", in_batch(index))]
    #[non_exhaustive]
    NotConverged { op: &'static str, index: Vec<usize>, reason: String },

    /// Stored data has another element type than the one asked for.
    #[error("{op}: the elements are {found}, not {expected}")]
    DtypeMismatch { op: &'static str, found: &'static str, expected: &'static str },

    /// A well-formed file holds elements that no tensor can.
    #[error("unsupported element type {found}; tensors hold bool, u8 to u32, i8 to i64, f16, bf16, f32 or f64")]
    UnsupportedDtype { found: String },

    /// The tensor has no gradient in this backward pass.
    #[error("no gradient for the tensor of shape {shape:?}: {reason}")]
    NoGradient { shape: Vec<usize>, reason: &'static str },

    /// A backward pass needs a derivative that the op does not give.
    #[error("{op}: no derivative of this order; {reason}")]
    NoDerivative { op: &'static str, reason: &'static str },

    /// Labelled operands differ on an axis where they must agree.
    #[error("{op}: {}the {axis} differ: {difference}", in_block(key))]
    LabelMismatch { op: &'static str, key: Option<String>, axis: String, difference: String },

    /// Labels, a block or a map break an invariant, or lack what the op needs.
    #[error("{op}: {}{reason}", in_block(key))]
    InvalidLabels { op: &'static str, key: Option<String>, reason: String },

    /// A file is damaged, or is not of the expected format.
    #[error("not a valid {format} file: {reason}")]
    Format { format: &'static str, reason: String },

    /// An archive has no tensor of this name.
    #[error("no tensor is named {name:?}; there are {available:?}")]
    MissingTensor { name: String, available: Vec<String> },

    /// Stored values do not fit a module or an optimizer. The lists name every tensor at fault.
    #[error(
        "the stored state does not fit{}{}{}",
        listed("missing", missing),
        listed("extra", extra),
        listed("wrong", misshapen)
    )]
    StateMismatch { missing: Vec<String>, extra: Vec<String>, misshapen: Vec<String> },

    /// The ranks of a job disagree about a collective call, or one of them has failed or left.
    #[error("{op}: {reason}")]
    Ranks { op: &'static str, reason: String },

    /// The operating system refused a read or a write.
    #[error(transparent)]
    Io(#[from] std::io::Error),

    /// Another error, and the file or archive member that it concerns. [`Error::cause`] looks through it.
    #[error("{}: {error}", path.display())]
    InFile { path: PathBuf, error: Box<Error> },
}

fn listed(label: &str, items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("\n  {label}: {}", items.join("; ")) }
}

fn in_batch(index: &[usize]) -> String {
    if index.is_empty() { String::new() } else { format!(" at {index:?} of the batch") }
}

fn in_block(key: &Option<String>) -> String {
    key.as_ref().map(|key| format!("in block {key}, ")).unwrap_or_default()
}

impl Error {
    /// This error without the [`Error::InFile`] around it, for matching on.
    pub fn cause(&self) -> &Self {
        match self {
            Self::InFile { error, .. } => error.cause(),
            other => other,
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn incompatible(op: &'static str, lhs: &[usize], rhs: &[usize], rule: impl Into<String>) -> Self {
        Self::IncompatibleShapes { op, lhs: lhs.into(), rhs: rhs.into(), rule: rule.into() }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn invalid_shape(op: &'static str, shape: &[usize], rule: impl Into<String>) -> Self {
        Self::InvalidShape { op, shape: shape.into(), rule: rule.into() }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn argument(op: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidArgument { op, reason: reason.into() }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn not_converged(op: &'static str, reason: String) -> Self {
        Self::NotConverged { op, index: Vec::new(), reason }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn write_to_view(op: &'static str, shape: &[usize]) -> Self {
        Self::WriteToView { op, shape: shape.into() }
    }

    /// Refuses a setting that is negative, infinite or NaN.
    pub(crate) fn require_not_negative(op: &'static str, setting: &str, value: f64) -> Result<()> {
        if (0.0..f64::INFINITY).contains(&value) {
            return Ok(());
        }
        Err(Self::argument(op, format!("the {setting} is {value}; it must be at least 0, and finite")))
    }

    /// Refuses a setting that is not from 0 to 1.
    pub(crate) fn require_fraction(op: &'static str, setting: &str, value: f64) -> Result<()> {
        let outside = || Self::argument(op, format!("the {setting} {value} is not from 0 to 1"));
        (0.0..=1.0).contains(&value).then_some(()).ok_or_else(outside)
    }

    /// Refuses a setting that is infinite or NaN.
    pub(crate) fn require_finite(op: &'static str, setting: &str, value: f64) -> Result<()> {
        let reason = || format!("the {setting} is {value}; it must be finite");
        if value.is_finite() { Ok(()) } else { Err(Self::argument(op, reason())) }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn in_file(self, path: impl Into<PathBuf>) -> Self {
        Self::InFile { path: path.into(), error: Box::new(self) }
    }
}

/// Unwraps the result of a `try_` function for its plain twin, which panics at the caller's line.
#[track_caller]
#[inline]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => fail(error),
    }
}

#[cold]
#[track_caller]
fn fail(error: Error) -> ! {
    if IS_CATCHING.get() {
        resume_unwind(Box::new(error));
    }
    panic!("{error}")
}

thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });

/// Runs a user's closure for a `try_` function. If an op in the closure would panic with an error, returns that error.
pub(crate) fn catching<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = IS_CATCHING.replace(cfg!(panic = "unwind"));
    // A failed op leaves its operands as they were.
    let outcome = catch_unwind(AssertUnwindSafe(run));
    IS_CATCHING.set(outer);
    outcome.unwrap_or_else(|payload| Err(*payload.downcast().unwrap_or_else(|other| resume_unwind(other))))
}
