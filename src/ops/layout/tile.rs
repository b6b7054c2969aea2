//! Repeating elements: tiles and grids.
use crate::autodiff::Value;
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::shape::dims::{self, Dims, sort_axes};
use crate::shape::{AxisOf, Dim, MaybeVector, Product, Shape, Times};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Makes `axis` `times` as long. With `each` it repeats each position, and otherwise the whole axis.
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

fn tile(x: &Value, counts: &[usize]) -> Result<Value> {
    if counts.len() != x.rank() {
        return Err(Error::invalid_shape("tile", x.dims(), format!("give one count per axis, not {}", counts.len())));
    }
    let all: Dims = x.dims().iter().zip(counts).map(|(size, &count)| size.saturating_mul(count)).collect();
    Array::reserve("tile", x.backend(), &all, x.kind())?;
    // Counts of 0 go first, so that nothing is made only to be dropped.
    let mut axes: Dims = (0..x.rank()).rev().collect();
    sort_axes(&mut axes, |&axis| counts[axis] != 0);
    axes.iter().try_fold(x.clone(), |x, &axis| repeated("tile", &x, axis as isize, counts[axis], false))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The whole tensor repeated, with one count per axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2]]).tile(&[1, 2]).to_vec(), [1, 2, 1, 2]);")]
        fn tile | try_tile(&self, counts: &[usize]) -> Tensor<S::Loose, E, D, T> {
            tile(&self.value, counts)
        }

        /// [`tile`](Self::tile) along one [axis](AxisOf), whose size stays in the type.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).tile_over(At::<0>, Const::<2>).array(), [1, 2, 1, 2]);")]
        fn tile_over | try_tile_over[P: AxisOf<S, A>, N: Dim, const A: isize](&self, axis: P, count: N)
            -> Tensor<P::Changed<Product<P::Dim, N>>, E, D, T> where [P::Dim: Times<N>] {
            repeated("tile", &self.value, axis.position(), count.size(), false)
        }

        /// Each position along an [axis](AxisOf) repeated: NumPy's `repeat`.
        #[doc(alias = "repeat")]
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).repeat_interleave(At::<0>, Const::<2>).array(), [1, 1, 2, 2]);")]
        fn repeat_interleave | try_repeat_interleave[P: AxisOf<S, A>, N: Dim, const A: isize](&self, axis: P, count: N)
            -> Tensor<P::Changed<Product<P::Dim, N>>, E, D, T> where [P::Dim: Times<N>] {
            repeated("repeat_interleave", &self.value, axis.position(), count.size(), true)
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
fn along_grid_axis(vector: &Value, axis: usize, all: &[usize]) -> Result<Value> {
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
                Ok(($(Tensor::new(along_grid_axis(&self.$at.value, $at, &all)?),)*))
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
