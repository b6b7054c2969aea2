//! Cutting an axis into views.
use super::slice::select;
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::fallible;
use crate::shape::{Axis, Dim, HasAxis, PickAxis, Plus, SameDim, Shape, Sum, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The sizes that [`split`](Tensor::split) takes: a tuple of one to six.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of sizes",
    label = "expected, say, `(Const::<2>, n)`"
)]
pub trait SplitSizes: Shape {
    /// Their sum, without a name.
    type Total: Dim;
    /// A tuple of tensors of shape `S`, each with one of these sizes on axis `A`.
    type Parts<S: Axis<A>, E, D, T, const A: isize>;
    #[doc(hidden)]
    fn parts<S: Axis<A>, E, D, T, const A: isize>(
        whole: &Tensor<S, E, D, T>,
        next: impl FnMut() -> Value,
    ) -> Self::Parts<S, E, D, T, A>;
}

macro_rules! split_sizes {
    ($First:ident) => { split_sizes!(@impl $First; $First::PlainSize; ); };
    ($First:ident $($Rest:ident)+) => {
        split_sizes! {
            @impl $First $($Rest)+;
            Sum<$First, <($($Rest,)+) as SplitSizes>::Total>;
            ($($Rest,)+): SplitSizes, $First: Plus<<($($Rest,)+) as SplitSizes>::Total>
        }
        split_sizes!($($Rest)+);
    };
    (@impl $($X:ident)+; $Total:ty; $($bounds:tt)*) => {
        impl<$($X: Dim),+> SplitSizes for ($($X,)+) where $($bounds)* {
            type Total = $Total;
            type Parts<S: Axis<A>, E, D, T, const A: isize> = ($(Tensor<S::Resized<$X>, E, D, T>,)+);
            fn parts<S: Axis<A>, E, D, T, const A: isize>(
                whole: &Tensor<S, E, D, T>,
                mut next: impl FnMut() -> Value,
            ) -> Self::Parts<S, E, D, T, A> {
                ($(whole.viewed::<S::Resized<$X>, T>(next()),)+)
            }
        }
    };
}
split_sizes!(X0 X1 X2 X3 X4 X5);

fn split<'a>(x: &'a Value, axis: isize, sizes: &'a [usize]) -> Result<impl ExactSizeIterator<Item = Value>> {
    let (op, axis, mut end) = ("split", dims::axis("split", x.dims(), axis)?, 0);
    if sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size)) != Some(x.dims()[axis]) {
        return Err(Error::invalid_shape(
            op,
            x.dims(),
            format!("the sizes {sizes:?} must add up to that of axis {axis}"),
        ));
    }
    Ok(sizes.iter().map(move |&size| {
        end += size;
        x.narrowed(op, axis, end - size, size)
    }))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// Views of consecutive parts of an [axis](PickAxis), with a tuple of `sizes` that add up to its own.
        #[doc = example!(
            "let (head, tail) = dev.tensor([1, 2, 3]).split(At::<0>, (Const::<1>, Const::<2>));"
            "assert_eq!((head.array(), tail.array()), ([1], [2, 3]));"
        )]
        fn split | try_split[P: PickAxis, N: SplitSizes, const A: isize](&self, _axis: P, sizes: N) -> N::Parts<S, E, D, T, A>
        where [S: HasAxis<P::Key, A>, <S::Dim as Dim>::PlainSize: SameDim<N::Total>] {
            let sizes = sizes.to_dyn();
            let mut parts = split(&self.value, A, &sizes)?;
            Ok(N::parts::<S, E, D, T, A>(self, || parts.next().expect("there is a part for each size")))
        }

        /// [`split`](Self::split) along an axis, and into a number of parts, chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3]).split_along(0, &[1, 2])[1].to_vec(), [2, 3]);")]
        fn split_along | try_split_along(&self, axis: isize, sizes: &[usize]) -> Vec<Tensor<S::Loose, E, D, T>> {
            fallible::listed("split", split(&self.value, axis, sizes)?.map(|part| self.viewed(part)))
        }

        /// All of [`iter_over`](Self::iter_over): the reverse of [`stack`](Self::stack).
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).unbind(At::<1>)[0].array(), [1, 3]);")]
        fn unbind | try_unbind[P: PickAxis, const A: isize](&self, axis: P) -> Vec<Tensor<S::Removed, E, D, T>>
        where [S: HasAxis<P::Key, A>] {
            fallible::listed("unbind", self.try_iter_over(axis)?)
        }
    }

    /// A view of each position along an [axis](PickAxis) in turn, without that axis.
    #[doc(alias = "axis_iter", alias = "rows")]
    #[doc = example!(
        "let sums: Vec<_> = dev.tensor([[1.0, 2.0], [3.0, 4.0]]).iter_over(At::<0>).map(|row| row.sum().item()).collect();"
        "assert_eq!(sums, [3.0, 7.0]);"
    )]
    #[track_caller]
    pub fn iter_over<P: PickAxis, const A: isize>(
        &self,
        axis: P,
    ) -> impl DoubleEndedIterator<Item = Tensor<S::Removed, E, D, T>> + ExactSizeIterator + use<S, E, D, T, P, A>
    where
        S: HasAxis<P::Key, A>,
    {
        or_panic(self.try_iter_over(axis))
    }

    /// [`iter_over`](Self::iter_over), with an error in place of the panic.
    pub fn try_iter_over<P: PickAxis, const A: isize>(
        &self,
        _axis: P,
    ) -> Result<impl DoubleEndedIterator<Item = Tensor<S::Removed, E, D, T>> + ExactSizeIterator + use<S, E, D, T, P, A>>
    where
        S: HasAxis<P::Key, A>,
    {
        let (x, axis) = (self.value.clone(), dims::axis("iter_over", self.dims(), A)?);
        let (len, source) = (x.dims()[axis], self.origin.source());
        Ok((0..len).map(move |index| source.clone().viewed(select(&x, &[A], &[index]).expect("this position exists"))))
    }
}
