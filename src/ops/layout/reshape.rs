//! The same elements in row-major order under other sizes. A view wherever strides can express that.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{
    Axis, AxisOf, Dim, DividedBy, Flat, Flattened, HasAxes, NewAxis, NewAxisOf, One, PickAxes, SameDim, Shape, Sizes,
    SplitsInto, Unflattened, Viewed, ViewsAs, picked,
};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

#[derive(Debug)]
pub(crate) struct Reshape {
    pub(crate) to: Dims,
}

/// Reshapes a gradient's mask along with the gradient. Axes along which the mask broadcasts keep size 1 if they can.
fn reshaped_mask(op: &'static str, mask: &Value, from: &Dims, to: &Dims) -> Result<Value> {
    let view = Layout::dense(mask.dims()).broadcast(from).reshaped(to);
    let varying = |view: Layout| (0..to.len()).map(|axis| if view.strides[axis] == 0 { 1 } else { to[axis] }).collect();
    match view.map(varying).filter(|dims: &Dims| dims.elements() == mask.dims().elements() && !to.contains(&0)) {
        Some(dims) => mask.reshape(op, &dims),
        None => mask.stretched(op, from).reshape(op, to),
    }
}

impl Op for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        let (from, to) = (x.len(), dims::count(call.name, &self.to)?);
        if from != to {
            let rule = format!("one has {from} elements and the other {to}");
            return Err(Error::incompatible(call.name, x.dims(), &self.to, rule));
        }
        Ok([x.spec().with_dims(self.to)])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([match x.layout().reshaped(&self.to) {
            Some(layout) => x.view(layout),
            None => x.copied_as(call.name, x.kind())?.view(Layout::dense(&self.to)),
        }]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, dims) = (pass.name, pass.gradient_spec(0).dims);
        let mask = pass.mask.as_ref().map(|mask| reshaped_mask(op, mask, gradient.dims(), &dims)).transpose()?;
        pass.give_within(0, gradient.reshape(op, &dims)?, mask)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { to: batch.dims(&self.to)? })
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        operand.reshaped(&self.to)
    }
}

fn squeeze(x: &Value, axis: isize) -> Result<Value> {
    let axis = dims::axis("squeeze", x.dims(), axis)?;
    if x.dims()[axis] != 1 {
        return Err(Error::invalid_shape("squeeze", x.dims(), format!("axis {axis} must have size 1")));
    }
    x.without("squeeze", AxisSet::one(axis))
}

/// One axis in place of `axes`, where the last of them was. The first in the list varies slowest.
fn flatten(x: &Value, axes: &[isize]) -> Result<Value> {
    let (op, shape) = ("flatten", x.dims());
    let merged = AxisSet::of(op, shape, Some(axes))?;
    let end = merged.iter().last().map_or(0, |last| last + 1);
    let mut order: Dims = (0..end).filter(|&axis| !merged.contains(axis)).collect();
    let place = order.len();
    axes.iter().try_for_each(|&axis| dims::axis(op, shape, axis).map(|axis| order.push(axis)))?;
    (end..x.rank()).for_each(|axis| order.push(axis));
    x.permuted(&order).reshape(op, &shape.without(merged).inserted(place, shape.elements_along(merged)))
}

/// Infers the `..` in `sizes`, so that they multiply to `total`. An error shows the shape of `x`.
fn inferred_sizes(op: &'static str, x: &Value, total: usize, sizes: impl Sizes) -> Result<Dims> {
    let (given, gap) = sizes.given();
    let (given, count) = (given.to_dyn().0, dims::count(op, &given.to_dyn())?);
    let misfit = |rule| Error::incompatible(op, x.dims(), &given, rule);
    match gap {
        None if count == total => Ok(given),
        None => Err(misfit(format!("the sizes multiply to {count}, not {total}"))),
        Some(gap) => match total.try_divided_by(count) {
            Ok(inferred) => Ok(given.inserted(gap, inferred)),
            Err(_) => Err(misfit(format!("the sizes beside `..` multiply to {count}, which does not divide {total}"))),
        },
    }
}

/// The axes that have a run-time name in the type `S`.
fn run_time_axes<S: Shape>() -> impl Iterator<Item = usize> {
    (0..S::NAMES.len()).filter(|&axis| S::NAMES[axis].is_some() && S::SIZES.is_some_and(|sizes| sizes[axis].is_none()))
}

fn view<S: ViewsAs<R>, R: Sizes>(x: &Value, sizes: R) -> Result<Value> {
    let op = "view";
    let sizes = inferred_sizes(op, x, x.len(), sizes)?;
    // The compiler compared the element counts by cancelling equal names. That holds only if each name keeps its size.
    if S::NAMES_CANCEL {
        for (from, to) in run_time_axes::<S>().zip(run_time_axes::<Viewed<S, R>>()) {
            let (before, after) = (x.dims()[from], sizes[to]);
            if before != after {
                let name = S::NAMES[from].expect("a size that cancels has a name");
                let rule =
                    format!("`{name}` has size {before} in one and {after} in the other; `reshape_to` allows that");
                return Err(Error::incompatible(op, x.dims(), &sizes, rule));
            }
        }
    }
    x.reshape(op, &sizes)?.having_sizes(op, <Viewed<S, R>>::SIZES)
}

fn unflatten(x: &Value, axis: isize, sizes: impl Sizes) -> Result<Value> {
    let (op, shape) = ("unflatten", x.dims());
    let axis = dims::axis(op, shape, axis)?;
    x.reshape(op, &[&shape[..axis], &inferred_sizes(op, x, shape[axis], sizes)?, &shape[axis + 1..]].concat())
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        views:
        /// The same elements with these [`Sizes`], of which one may be `..`. `cargo check` compares the counts, as far
        /// as the types tell them. Unlike PyTorch's `view`, it copies where strides cannot express the result.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3, 4]).view((Const::<2>, ..)).array(), [[1, 2], [3, 4]]);")]
        fn view | try_view[R: Sizes](&self, sizes: R) -> Tensor<Viewed<S, R>, E, D, T> where [S: ViewsAs<R>] {
            view::<S, R>(&self.value, sizes)
        }

        /// One axis in place of [several](PickAxes), where the last of them was. The first one picked varies slowest.
        #[doc = example!(
            "let images = dev.zeros::<Rank4<8, 16, 7, 7>, f32>();"
            "let _: Tensor<Rank2<8, 784>> = images.flatten_over(At::<1>..);"
        )]
        fn flatten_over | try_flatten_over[A: PickAxes, Places](&self, axes: A) -> Tensor<Flattened<S, A::Key, Places>, E, D, T>
        where [S: HasAxes<A::Key, Places, Picked: Flat>] {
            flatten(&self.value, &picked::<S, A, Places>(&axes, self.value.rank()))
        }

        /// Several axes of these [`Sizes`] in place of [one](AxisOf). One size may be `..`.
        #[doc = example!(
            "let x = dev.zeros::<Rank2<5, 384>, f32>();"
            "let _: Tensor<Rank3<5, 12, 32>> = x.unflatten(At::<-1>, (Const::<12>, ..));"
        )]
        fn unflatten | try_unflatten[P: AxisOf<S, A>, R: Sizes, const A: isize](&self, axis: P, sizes: R) -> Tensor<P::Spliced<Unflattened<P::Dim, R>>, E, D, T>
        where [P::Dim: SplitsInto<R>] {
            unflatten(&self.value, axis.position(), sizes)
        }

        /// The same elements in `shape`.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3, 4]).reshape_to((2, Const::<2>)).dims(), [2, 2]);")]
        fn reshape_to | try_reshape_to[R: Shape](&self, shape: R) -> Tensor<R, E, D, T> {
            self.value.reshape("reshape", &shape.to_dyn())
        }

        /// The same elements along one axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flatten().dims(), [4]);")]
        fn flatten | try_flatten(&self) -> Tensor<(usize,), E, D, T> {
            self.value.reshape("flatten", &[self.len()])
        }

        /// Removes axis `A`, which must have size 1.
        #[doc = example!("assert_eq!(dev.tensor([[1], [2]]).squeeze::<1>().array(), [1, 2]);")]
        fn squeeze | try_squeeze[const A: isize](&self) -> Tensor<S::Removed, E, D, T> where [S: Axis<A, Dim: SameDim<One>>] {
            squeeze(&self.value, A)
        }

        /// [`squeeze`](Self::squeeze) on any [axis](AxisOf). A run-time name may be picked too, if its size is 1.
        #[doc = example!("assert_eq!(dev.tensor([[1], [2]]).squeeze_over(-1).dims(), [2]);")]
        fn squeeze_over | try_squeeze_over[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Tensor<P::Removed, E, D, T>
        where [<P::Dim as Dim>::PlainSize: SameDim<One>] {
            squeeze(&self.value, axis.position())
        }

        /// Adds an axis of size 1, which is axis `A` of the result.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).unsqueeze::<1>().array(), [[1], [2]]);")]
        fn unsqueeze | try_unsqueeze[const A: isize](&self) -> Tensor<S::With<One>, E, D, T> where [S: NewAxis<A>] {
            self.value.unsqueeze("unsqueeze", A)
        }

        /// [`unsqueeze`](Self::unsqueeze) at any [position, or with a name](NewAxisOf). A named axis does not stretch.
        #[doc = example!(
            "dims!(Batch);"
            "let batch: Tensor<(Batch, Const<2>), i32> = dev.tensor([1, 2]).unsqueeze_over(Batch);"
            "assert_eq!(batch.unsqueeze_over(-1).dims(), [1, 2, 1]);"
        )]
        fn unsqueeze_over | try_unsqueeze_over[P: NewAxisOf<S>](&self, axis: P) -> Tensor<P::With<One>, E, D, T> {
            self.value.unsqueeze("unsqueeze", axis.position()).and_then(|x| x.having_sizes("unsqueeze", <P::With<One>>::SIZES))
        }
    }

    twins! {
        typed:

        /// The size of an [axis](AxisOf), in its own type.
        #[doc = example!(
            "dims!(Batch, Time);"
            "assert_eq!(dev.zeros_of::<_, f32>((Batch(2), Time(7))).dim(Time), Time(7));"
        )]
        fn dim | try_dim[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> P::Dim {
            let size = self.dims()[dims::axis("dim", self.dims(), axis.position())?];
            Ok(Dim::from_size(size).expect("a tensor has the sizes that its type fixes"))
        }
    }
}
