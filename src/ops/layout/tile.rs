//! Repeating elements: tiles, padding that continues a pattern, and grids.
use crate::autodiff::Value;
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::shape::dims::{self, Dims, sort_axes};
use crate::shape::{Dim, HasAxis, MaybeVector, PickAxis, Product, Shape, Times};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// `axis`, `times` as long: by repeating each of its positions if `each`, or else all of it.
fn repeated(op: &'static str, x: &Value, axis: isize, times: usize, each: bool) -> Result<Value> {
    let axis = dims::axis(op, x.dims(), axis)?;
    let longer = x.dims().with(axis, x.dims()[axis].saturating_mul(times));
    dims::count(op, &longer)?;
    if times == 1 {
        return Ok(x.clone());
    }
    let (before, after) = x.dims().split_at(axis + usize::from(each));
    let [before, after] = [before, after].map(|sizes| sizes.iter().product());
    x.reshape(op, &[before, 1, after])?.broadcast_to(op, &[before, times, after][..].into())?.reshape(op, &longer)
}

fn require_one_per_axis(op: &'static str, x: &Value, what: &str, given: usize) -> Result<()> {
    match given == x.rank() {
        true => Ok(()),
        false => Err(Error::invalid_shape(op, x.dims(), format!("give one {what} per axis, not {given}"))),
    }
}

fn tile(x: &Value, counts: &[usize]) -> Result<Value> {
    require_one_per_axis("tile", x, "count", counts.len())?;
    let all: Dims = x.dims().iter().zip(counts).map(|(size, &count)| size.saturating_mul(count)).collect();
    Array::reserve("tile", x.backend(), &all, x.kind())?;
    // Counts of 0 go first, so that nothing is made only to be dropped.
    let mut axes: Dims = (0..x.rank()).rev().collect();
    sort_axes(&mut axes, |&axis| counts[axis] != 0);
    axes.iter().try_fold(x.clone(), |x, &axis| repeated("tile", &x, axis as isize, counts[axis], false))
}

/// How [`pad_with`](Tensor::pad_with) continues an axis. Each shows two more on either side of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `c b a b c b a`.
    Reflect,
    /// `a a a b c c c`, which PyTorch calls `replicate`.
    Edge,
    /// `b c a b c a b`, which PyTorch calls `circular`.
    Wrap,
}

impl PadMode {
    /// Which of `len` elements stands at `position`.
    fn source(self, position: i64, len: i64) -> i64 {
        match self {
            Self::Edge => position.clamp(0, len - 1),
            Self::Wrap => position.rem_euclid(len),
            Self::Reflect => len - 1 - (position.rem_euclid((2 * (len - 1)).max(1)) - (len - 1)).abs(),
        }
    }
}

pub(crate) fn pad_with(x: &Value, pads: &[[usize; 2]], mode: PadMode) -> Result<Value> {
    let op = "pad_with";
    require_one_per_axis(op, x, "[before, after] pair", pads.len())?;
    let padded = |(size, [before, after]): (&usize, &[usize; 2])| size.saturating_add(*before).saturating_add(*after);
    let all: Dims = x.dims().iter().zip(pads).map(padded).collect();
    Array::reserve(op, x.backend(), &all, x.kind())?;
    (0..x.rank()).rev().filter(|&axis| pads[axis] != [0, 0]).try_fold(x.clone(), |x, axis| {
        let (len, mut positions) = (x.dims()[axis] as i64, -(pads[axis][0] as i64)..);
        if len == 0 {
            return Err(Error::invalid_shape(op, x.dims(), format!("axis {axis} has no element to continue from")));
        }
        let next = || mode.source(positions.next().unwrap_or(0), len);
        x.gathered(op, axis, &Array::from_fn(op, x.backend(), &Dims::filled(1, all[axis]), next)?)
    })
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The whole tensor repeated, with one count per axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2]]).tile(&[1, 2]).to_vec(), [1, 2, 1, 2]);")]
        fn tile | try_tile(&self, counts: &[usize]) -> Tensor<S::Loose, E, D, T> {
            tile(&self.value, counts)
        }

        /// [`tile`](Self::tile) along one [axis](PickAxis), whose size stays in the type.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).tile_over(At::<0>, Const::<2>).array(), [1, 2, 1, 2]);")]
        fn tile_over | try_tile_over[P: PickAxis, N: Dim, const A: isize](&self, _axis: P, count: N)
            -> Tensor<S::Changed<Product<S::Dim, N>>, E, D, T> where [S: HasAxis<P::Key, A>, S::Dim: Times<N>] {
            repeated("tile", &self.value, A, count.size(), false)
        }

        /// Each position along an [axis](PickAxis) repeated: NumPy's `repeat`.
        #[doc(alias = "repeat")]
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).repeat_interleave(At::<0>, Const::<2>).array(), [1, 1, 2, 2]);")]
        fn repeat_interleave | try_repeat_interleave[P: PickAxis, N: Dim, const A: isize](&self, _axis: P, count: N)
            -> Tensor<S::Changed<Product<S::Dim, N>>, E, D, T> where [S: HasAxis<P::Key, A>, S::Dim: Times<N>] {
            repeated("repeat_interleave", &self.value, A, count.size(), true)
        }

        /// [`repeat_interleave`](Self::repeat_interleave) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).repeat_interleave_along(0, 2).to_vec(), [1, 1, 2, 2]);")]
        fn repeat_interleave_along | try_repeat_interleave_along(&self, axis: isize, count: usize) -> Tensor<S::Loose, E, D, T> {
            repeated("repeat_interleave", &self.value, axis, count, true)
        }

        /// As [`pad`](Self::pad), with the tensor's own elements. A pad may be wider than its axis.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3]).pad_with(&[[2, 1]], shapewise::ops::PadMode::Reflect).to_vec(), [3, 2, 1, 2, 3, 2]);")]
        fn pad_with | try_pad_with(&self, pads: &[[usize; 2]], mode: PadMode) -> Tensor<S::Loose, E, D, T> {
            pad_with(&self.value, pads, mode)
        }
    }
}

/// A tuple of two to six borrowed vectors, each of which is an axis of a grid.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tuple of borrowed vectors", label = "expected `(&x, &y)`")]
pub trait GridAxes: Sealed {
    /// A tuple with a tensor for each vector, all of the grid's shape.
    type Grids;
    #[doc(hidden)]
    fn grids(self) -> Result<Self::Grids>;
}

/// A view of `vector` as axis `axis` of a grid of sizes `all`.
fn spread(vector: &Value, axis: usize, all: &[usize]) -> Result<Value> {
    let own = Dims::filled(all.len(), 1).with(axis, all[axis]);
    vector.require_vector("meshgrid")?.reshape("meshgrid", &own)?.broadcast_to("meshgrid", &all.into())
}

macro_rules! grids {
    ($($S:ident $at:tt),*) => { grids!(@with ($($S::Len,)*); $($S $at),*); };
    (@with $Grid:ty; $($S:ident $at:tt),*) => {
        impl<$($S: MaybeVector,)* E, D, T> GridAxes for ($(&Tensor<$S, E, D, T>,)*) {
            type Grids = ($(grids!(@each $S Tensor<$Grid, E, D, T>),)*);
            fn grids(self) -> Result<Self::Grids> {
                let all = [$(self.$at.value.len()),*];
                Ok(($(Tensor::new(spread(&self.$at.value, $at, &all)?),)*))
            }
        }
    };
    (@each $S:ident $type:ty) => { $type };
}
grids!(S0 0, S1 1);
grids!(S0 0, S1 1, S2 2);
grids!(S0 0, S1 1, S2 2, S3 3);
grids!(S0 0, S1 1, S2 2, S3 3, S4 4);
grids!(S0 0, S1 1, S2 2, S3 3, S4 4, S5 5);

twins! {
    functions:
    /// Views of the coordinates of a grid, whose axis `i` is vector `i`: NumPy's `indexing="ij"`.
    #[doc = example!(
        "let (rows, cols) = shapewise::ops::meshgrid((&dev.tensor([1, 2]), &dev.tensor([7, 8, 9])));"
        "assert_eq!((rows.array(), cols.array()), ([[1; 3], [2; 3]], [[7, 8, 9]; 2]));"
    )]
    fn meshgrid | try_meshgrid[V: GridAxes](vectors: V) -> V::Grids {
        vectors.grids()
    }
}
