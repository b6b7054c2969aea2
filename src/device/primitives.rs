//! What a device implements. `launch/` establishes each precondition, once for all devices.
use super::layers::LayerKernels;
use super::{Array, Backend, CompressedRows, Generator, Sequence, SequenceKernel};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};
use crate::error::Result;
use crate::kernel::Program;
use crate::shape::dims::Dims;
use crate::shape::sliding::Sliding;
use rand::Rng;
use std::any::Any;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::ptr::NonNull;

/// An input of a program.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Array(&'a Array),
    Number(Number),
}

/// How the values that fall on one element of an output are combined. Each propagates NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
}

/// A program, run at every position of `dims`.
pub struct Map<'a> {
    pub(super) program: &'a Program,
    /// Inputs are converted to this type, and outputs from it. Only a program of no steps has a half type or `bool`.
    pub(super) compute: Kind,
    pub(super) dims: &'a Dims,
    /// The number of positions.
    pub(super) len: usize,
    /// Each that the program reads broadcasts to `dims`.
    pub(super) inputs: &'a [Source<'a>],
    /// Each broadcasts to `dims`. One that is smaller is dense, and is reduced by `reduce_op`.
    pub(super) outputs: &'a [Array],
    pub(super) reduce_op: ReduceOp,
}

/// A dense array seen as `[outer, len, inner]`, where `len` is the size of the axis that an op works along.
#[derive(Clone, Copy)]
pub struct Around {
    pub(super) outer: usize,
    pub(super) len: usize,
    pub(super) inner: usize,
}

/// The indices of a gather or a scatter along the middle axis of `table`. All are in range.
pub struct Picks<'a> {
    pub(super) table: Around,
    /// Dense `i64`: `[outer, count, inner]`, or `[count]` if `shared`.
    pub(super) index: &'a Array,
    pub(super) count: usize,
    pub(super) shared: bool,
}

/// The kernels of one device.
///
/// # Safety
/// Every `unsafe` method here needs the same of its caller. No operand is empty, and each is as its description
/// says. Nothing else reads or writes an output during the call; it may be uninitialized, and no two of its elements
/// share an address. It overlaps no input, except that an output of a map may be exactly an input that no step after
/// its own reads.
/// In return, a method that gives `Ok` has written every element of its outputs.
pub trait Primitives: Any + Debug + Send + Sync {
    /// The number of the GPU whose memory this is, if it is not the host's.
    fn gpu(&self) -> Option<usize> {
        None
    }

    /// An error if the device has stopped working, which makes `allocate` fail however much is free.
    fn health(&self) -> Result<()> {
        Ok(())
    }

    /// Its kernels for images, if it has any that beat the same work done by maps.
    fn images(&self) -> Option<&dyn ImagePrimitives> {
        None
    }

    /// Whether no element of `x`, which is dense, is NaN or infinite. `None` if the host would have to wait to learn
    /// it.
    unsafe fn is_all_finite(&self, _x: &Array) -> Option<bool> {
        None
    }

    /// Its kernels for whole layers, if it has any that beat their definitions.
    fn layers(&self) -> Option<&dyn LayerKernels> {
        None
    }

    /// Its kernels for the steps of recurrent layers, if it has any.
    fn recurrent(&self) -> Option<&dyn super::recurrent::RecurrentKernels> {
        None
    }

    /// Prepares `sequence` to run on `backend`, which has these kernels, if it offers that.
    fn sequence(&self, _backend: &Backend, _sequence: &Sequence) -> Option<Box<dyn SequenceKernel>> {
        None
    }

    /// The type that arrays of `kind` must have for the image and layer kernels: its compute type, or `kind` itself if
    /// the kernels read half types directly.
    fn storage(&self, kind: Kind) -> Kind {
        kind.compute()
    }

    /// A range that holds every element of the integer `x`, if the device keeps track, to spare the host a wait.
    fn known_bounds(&self, _x: &Array) -> Option<RangeInclusive<i64>> {
        None
    }

    /// Tells such a device that every element of the dense `x` is within `bounds`.
    fn note_bounds(&self, _x: &Array, _bounds: RangeInclusive<i64>) {}

    /// Uninitialized memory, aligned for any element.
    fn allocate(&self, bytes: usize) -> Option<NonNull<u8>>;

    /// Frees what `allocate(bytes)` gave, which nothing uses again.
    unsafe fn release(&self, address: NonNull<u8>, bytes: usize);

    /// Has `fill` supply the bytes of the dense `out`, in order, in one or more pieces of whole elements.
    unsafe fn write(&self, out: &Array, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()>;

    /// Passes `take` the bytes of the dense `x`, in order, in one or more aligned pieces of whole elements.
    unsafe fn read(&self, x: &Array, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// Each element of the dense float `out` is the top `digits` bits of the next draw, as a fraction of 1.
    unsafe fn uniform(&self, generator: &mut Generator, digits: u32, out: &Array) -> Result<()> {
        let unit = 1.0 / (1u64 << digits) as f64;
        let mut draw = || (generator.next_u64() >> (64 - digits)) as i64 as f64 * unit;
        let mut fill = |bytes: &mut [u8]| {
            with_kind!(out.kind(), E => for element in bytes.chunks_exact_mut(size_of::<E>()) {
                element.copy_from_slice(bytemuck::bytes_of(&<E as Cast>::from_f64(draw())));
            });
            Ok(())
        };
        // SAFETY: the caller upholds the contract.
        unsafe { self.write(out, &mut fill) }
    }

    /// Elementwise formulas, casts, copies and reductions.
    unsafe fn map(&self, map: &Map) -> Result<()>;

    /// `a` is `[batch.., m, k]`, `b` is `[batch.., k, n]`, `out` is dense `[batch.., m, n]`; one compute type.
    unsafe fn matmul(&self, a: &Array, b: &Array, out: &Array) -> Result<()>;

    /// `out[i, j]` is the sum of `values[p] * x[columns[p], j]` over the entries `p` of row `i`, and 0 if it has none.
    /// `values` is `[entries]`, `x` is `[width, n]`, `out` is `[rows, n]`; all dense, of one compute type. One row may
    /// hold millions of entries, so its sum must be blocked or compensated.
    unsafe fn sparse_matmul(&self, rows: &CompressedRows, values: &Array, x: &Array, out: &Array) -> Result<()>;

    /// Running sums along the middle axis. Both are dense, of one compute type.
    unsafe fn cumsum(&self, x: &Array, around: Around, out: &Array) -> Result<()>;

    /// `out[i] = factors[i] * out[i - 1] + terms[i]` along the middle axis, from `out[0] = terms[0]`. All are dense,
    /// and all `i64`, `f32` or `f64`.
    unsafe fn recurrence(&self, factors: &Array, terms: &Array, around: Around, out: &Array) -> Result<()>;

    /// The first positions of each row of `len` once it is stably sorted, with NaN the largest. `x` is dense `i32`,
    /// `i64`, `f32` or `f64`, with more bits in an element than in `len`. `out` is dense `i64`, with a row of at most
    /// `len`.
    unsafe fn argsort(&self, x: &Array, len: usize, descending: bool, out: &Array) -> Result<()>;

    /// The elements in the order of [`argsort`](Self::argsort), if the device has a faster way to them than through
    /// their positions. Returns whether it has. `out` is like `x`.
    unsafe fn sort(&self, _x: &Array, _len: usize, _descending: bool, _out: &Array) -> Result<bool> {
        Ok(false)
    }

    /// The softmax of each row of `len`, or its logarithm. Both are dense, and both `f32` or both `f64`.
    unsafe fn softmax(&self, x: &Array, len: usize, log: bool, out: &Array) -> Result<()>;

    /// The first extreme, or first NaN, of each row of `len`. `x` is dense, of a compute type; `out` is dense `i64`.
    unsafe fn arg_extreme(&self, x: &Array, len: usize, extreme: ReduceOp, out: &Array) -> Result<()>;

    /// `out[o, i, j] = table[o, index, j]`. Both are dense, of one type.
    unsafe fn gather(&self, table: &Array, picks: &Picks, out: &Array) -> Result<()>;

    /// Combines `x[o, i, j]` into `out[o, index, j]`, in the order of `i`, by their sum or their maximum. Both are
    /// dense, initialized, and of one compute type.
    unsafe fn scatter(&self, x: &Array, picks: &Picks, by: ReduceOp, out: &Array) -> Result<()>;
}

/// Implements `unsafe` methods of a device's traits. Each calls a function with the device and then its own arguments.
macro_rules! forward {
    ($($method:ident($($arg:ident: $Arg:ty),*) -> $Output:ty = $function:path;)*) => {$(
        unsafe fn $method(&self, $($arg: $Arg),*) -> $Output {
            // SAFETY: the function has the same contract as the method.
            unsafe { $function(self, $($arg),*) }
        }
    )*};
}
pub(super) use forward;

/// Kernels on dense images `[n, c, h, w]`, of a type that is its own [`storage`](Primitives::storage).
///
/// # Safety
/// As for [`Primitives`].
pub trait ImagePrimitives {
    /// The maximum, or a NaN, of each window, and the `i64` index of its first occurrence in its plane. There is no
    /// dilation, and no window is all padding.
    unsafe fn max_pool(&self, x: &Array, sliding: Sliding, maxima: &Array, places: &Array) -> Result<()>;

    /// Each element of `images` as the sum of `gradient` over the windows whose `places` name it, if the device has a
    /// faster way to that than a scatter. Returns whether it has.
    unsafe fn max_pool_gradient(
        &self,
        _gradient: &Array,
        _sliding: Sliding,
        _places: &Array,
        _images: &Array,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Each element of `images` as the sum of its places in `patches`. There is no padding.
    unsafe fn col2im(&self, patches: &Array, sliding: Sliding, images: &Array) -> Result<()>;
}
