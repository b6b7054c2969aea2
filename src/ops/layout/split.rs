//! Cutting an axis into views.
use super::slice::select;
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::fallible;
use crate::shape::{AxisOf, Dim, Plus, SameDim, Shape, Sum, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The sizes that [`split`](Tensor::split) takes: a tuple of one to six, or any number of them in a slice.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple or a slice of sizes",
    label = "expected, say, `(Const::<2>, n)` or `&[2, 3]`"
)]
pub trait SplitSizes {
    /// Their sum, without a name.
    type Total: Dim;
    /// A tensor for each size, cut from one of shape `S` along the axis `P`: a tuple for a tuple, and else a `Vec`.
    type Parts<P: AxisOf<S, A>, S, E, D, T, const A: isize>;
    #[doc(hidden)]
    fn parts<P: AxisOf<S, A>, S, E, D, T, const A: isize>(
        self,
        whole: &Tensor<S, E, D, T>,
        axis: P,
    ) -> Result<Self::Parts<P, S, E, D, T, A>>;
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
            type Parts<P: AxisOf<S, A>, S, E, D, T, const A: isize> = ($(Tensor<P::Resized<$X>, E, D, T>,)+);
            fn parts<P: AxisOf<S, A>, S, E, D, T, const A: isize>(
                self,
                whole: &Tensor<S, E, D, T>,
                axis: P,
            ) -> Result<Self::Parts<P, S, E, D, T, A>> {
                let sizes = self.to_dyn();
                let mut parts = split(&whole.value, axis.position(), &sizes)?;
                Ok(($(whole.viewed::<P::Resized<$X>, T>(parts.next().expect("there is a part for each size")),)+))
            }
        }
    };
}
split_sizes!(X0 X1 X2 X3 X4 X5);

impl<Sizes: AsRef<[usize]> + ?Sized> SplitSizes for &Sizes {
    type Total = usize;
    type Parts<P: AxisOf<S, A>, S, E, D, T, const A: isize> = Vec<Tensor<P::Changed<usize>, E, D, T>>;
    fn parts<P: AxisOf<S, A>, S, E, D, T, const A: isize>(
        self,
        whole: &Tensor<S, E, D, T>,
        axis: P,
    ) -> Result<Self::Parts<P, S, E, D, T, A>> {
        fallible::listed("split", split(&whole.value, axis.position(), self.as_ref())?.map(|part| whole.viewed(part)))
    }
}

/// [`SplitSizes`] whose sum may be the size `Whole`.
#[diagnostic::on_unimplemented(message = "the sizes `{Self}` do not add up to the size `{Whole}`")]
pub trait AddUpTo<Whole> {}

#[diagnostic::do_not_recommend]
impl<N: SplitSizes, Whole: Dim<PlainSize: SameDim<N::Total>>> AddUpTo<Whole> for N {}

fn split<'a>(x: &'a Value, axis: isize, sizes: &'a [usize]) -> Result<impl ExactSizeIterator<Item = Value>> {
    let (op, axis, mut end) = ("split", dims::axis("split", x.dims(), axis)?, 0);
    if sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size)) != Some(x.dims()[axis]) {
        let rule = format!("the sizes {sizes:?} must add up to that of axis {axis}");
        return Err(Error::invalid_shape(op, x.dims(), rule));
    }
    Ok(sizes.iter().map(move |&size| {
        end += size;
        x.narrowed(op, axis, end - size, size)
    }))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// Views of consecutive parts of an [axis](AxisOf), with [`sizes`](SplitSizes) that add up to its own.
        #[doc = example!(
            "let (head, tail) = dev.tensor([1, 2, 3]).split(At::<0>, (Const::<1>, Const::<2>));"
            "assert_eq!((head.array(), tail.array()), ([1], [2, 3]));"
            "assert_eq!(dev.tensor([1, 2, 3]).split(0, &[1, 2])[1].to_vec(), [2, 3]);"
        )]
        fn split | try_split[P: AxisOf<S, A>, N: SplitSizes + AddUpTo<P::Dim>, const A: isize](&self, axis: P, sizes: N) -> N::Parts<P, S, E, D, T, A> {
            sizes.parts(self, axis)
        }

        /// All of [`iter_over`](Self::iter_over): the reverse of [`stack`](Self::stack).
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).unbind(At::<1>)[0].array(), [1, 3]);")]
        fn unbind | try_unbind[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Vec<Tensor<P::Removed, E, D, T>> {
            fallible::listed("unbind", self.try_iter_over(axis)?)
        }
    }

    /// A view of each position along an [axis](AxisOf) in turn, without that axis.
    #[doc(alias = "axis_iter", alias = "rows")]
    #[doc = example!(
        "let sums: Vec<_> = dev.tensor([[1.0, 2.0], [3.0, 4.0]]).iter_over(At::<0>).map(|row| row.sum().item()).collect();"
        "assert_eq!(sums, [3.0, 7.0]);"
    )]
    #[track_caller]
    pub fn iter_over<P: AxisOf<S, A>, const A: isize>(
        &self,
        axis: P,
    ) -> impl DoubleEndedIterator<Item = Tensor<P::Removed, E, D, T>> + ExactSizeIterator + use<S, E, D, T, P, A> {
        or_panic(self.try_iter_over(axis))
    }

    /// [`iter_over`](Self::iter_over), with an error in place of the panic.
    pub fn try_iter_over<P: AxisOf<S, A>, const A: isize>(
        &self,
        axis: P,
    ) -> Result<impl DoubleEndedIterator<Item = Tensor<P::Removed, E, D, T>> + ExactSizeIterator + use<S, E, D, T, P, A>>
    {
        let (x, axis, source) = (self.value.clone(), axis.position(), self.origin.source());
        let len = x.dims()[dims::axis("iter_over", x.dims(), axis)?];
        Ok((0..len)
            .map(move |index| source.clone().viewed(select(&x, &[axis], &[index]).expect("this position exists"))))
    }
}
