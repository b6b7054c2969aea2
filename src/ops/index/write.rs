//! Writing to a part of a tensor. It is in place if nothing else holds the tensor's memory, in the backward pass too.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Common, Dtype, Num};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::ops::elementwise::zip::Keeps;
use crate::ops::layout::slice::{
    AxisRange, AxisRanges, TakeSlice, checked_ranges, in_each_sample, sizes_of, sliced_layout,
};
use crate::sealed::Sealed;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::{Broadcast, NamedDims, Rank0, SameShape, Shape, Slice, SliceRange, Stepped, check_names};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Operand, Tensor, example, twins};
use std::ops::Range;

/// Writes or adds the second operand to a slice of the first.
#[derive(Debug)]
pub(crate) struct WriteSlice {
    pub(crate) region: AxisRanges,
    pub(crate) adds: bool,
}

impl WriteSlice {
    /// The op that overwrites this box.
    pub(crate) fn replacing(region: &crate::shape::region::Region) -> Self {
        let ranges =
            region.start.iter().zip(region.dims.iter()).map(|(&start, &len)| AxisRange::contiguous(start, len));
        Self { region: ranges.collect(), adds: false }
    }

    /// Runs the op. `part` has the sizes of the slice. The caller must replace `target` with the result, or drop it.
    pub(crate) fn on(self, op: &'static str, target: &mut Value, part: &Value) -> Result<Value> {
        Call::new(op, &mut [Arg::Spare(target), part.into()]).run(self).map(|[written]| written)
    }
}

impl Op for WriteSlice {
    fn name(&self) -> &'static str {
        "write_slice"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, [whole]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, part) = (call.name, call.array(1).clone());
        let window = sliced_layout(&self.region, Layout::dense(&whole.dims));
        let write = if self.adds { Array::add_at } else { Array::write_at };
        Ok(Some([call.changed(0, |target| write(target, name, window, &part))?]))
    }

    /// A half-precision gradient then stays in `f32` along a chain of writes, and is not widened again at each.
    fn takes_wide_gradient(&self, _: &Call) -> bool {
        true
    }

    fn vjp(&self, pass: &mut Backward, [mut gradient]: [Value; 1]) -> Result<()> {
        let (name, region) = (pass.name, self.region);
        if pass.wants(1) {
            // Copy the part, since a view of `gradient` would prevent writing to it in place below.
            let part = apply_in(name, TakeSlice { region }, [&gradient])?;
            pass.give(1, Elementwise::new(name, expr!(|x| x), pass.gradient_spec(1).kind).of([&part])?)?;
        }
        if !pass.wants(0) {
            return Ok(());
        }
        if !self.adds {
            let zeros = gradient.full_of(name, &Dims::default(), 0)?.stretched(name, &sizes_of(&region));
            gradient = Self { region, adds: false }.on(name, &mut gradient, &zeros)?;
        }
        pass.give(0, gradient.cast(name, pass.gradient_spec(0).kind)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let write = Self { region: in_each_sample(batch, &self.region), ..*self };
        batch.run_in_place(write, |i| batch.leading(i))
    }

    fn form(&self, call: &Call) -> Form {
        Form::Write { at: sliced_layout(&self.region, Layout::dense(call.operand(0).dims())), adds: self.adds }
    }
}

/// A [`Region`] without its types.
pub enum Part<'a> {
    Ranges(&'a [Stepped]),
    Mask(&'a Value),
}

impl Part<'_> {
    /// Checks that the write broadcasts no named axis of the source, or of a mask of shape `Mask`.
    #[inline]
    fn check_names<Mask: Shape>(&self, op: &'static str, whole: &Dims, source: NamedDims) -> Result<()> {
        match self {
            Self::Mask(mask) => {
                check_names(op, &[source, NamedDims::of::<Mask>(mask.dims()), NamedDims::unnamed(whole)])
            }
            Self::Ranges(ranges) if source.may_stretch_a_name() => {
                check_names(op, &[source, NamedDims::unnamed(&sizes_of(&checked_ranges(op, whole, ranges)?))])
            }
            Self::Ranges(_) => Ok(()),
        }
    }
}

/// A part of a tensor of shape `S` on device `D`: what [`slice`](Tensor::slice) takes, or a mask.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a part of a tensor of shape `{S}`",
    label = "expected a tuple with one range per axis, or a `bool` tensor"
)]
pub trait Region<S, D>: Sealed {
    /// What a source must broadcast to: the shape of the slice, or under a mask that of the whole tensor.
    type Shape: Shape;
    /// The shape of the mask, or `()` for ranges.
    #[doc(hidden)]
    type Mask: Shape;
    #[doc(hidden)]
    fn with_part(self, write: impl FnOnce(Part) -> Result<()>) -> Result<()>;
}

macro_rules! regions {
    (ranges: $([$($B:ident)*] $ranges:ty),*) => {$(
        impl<S: Slice<Self>, D, $($B: SliceRange),*> Region<S, D> for $ranges {
            type Shape = S::Output;
            type Mask = Rank0;
            fn with_part(self, write: impl FnOnce(Part) -> Result<()>) -> Result<()> {
                write(Part::Ranges(S::bounds(self).as_ref()))
            }
        }
    )*};
    (masks: $($mask:ty),*) => {$(
        impl<S: Shape + Broadcast<M, Output: SameShape<S>>, M: Shape, D> Region<S, D> for $mask {
            type Shape = S;
            type Mask = M;
            fn with_part(self, write: impl FnOnce(Part) -> Result<()>) -> Result<()> {
                write(Part::Mask(&self.value))
            }
        }
    )*};
}
impl Sealed for &[Range<usize>] {}
impl Sealed for &[Stepped] {}

regions! {
    ranges: [] &[Range<usize>], [] &[Stepped], [A] (A,), [A B] (A, B), [A B C] (A, B, C), [A B C E] (A, B, C, E),
    [A B C E F] (A, B, C, E, F), [A B C E F G] (A, B, C, E, F, G)
}
regions!(masks: Tensor<M, bool, D>, &Tensor<M, bool, D>);

/// Checks that `operand` broadcasts to `dims`. The error calls it `what`.
pub(crate) fn require_stretch(op: &'static str, dims: &Dims, operand: &Value, what: &str) -> Result<()> {
    match operand.layout().stretches_to(dims) {
        true => Ok(()),
        false => Err(Error::incompatible(op, dims, operand.dims(), format!("the {what} must broadcast to the first"))),
    }
}

/// Writes or adds `source` to a part of `target`. A failure leaves `target` as it was.
pub(super) fn write(op: &'static str, target: &mut Value, part: Part, source: Arg, adds: bool) -> Result<()> {
    match part {
        Part::Ranges(ranges) => write_slice(op, target, checked_ranges(op, target.dims(), ranges)?, source, adds),
        Part::Mask(mask) => {
            require_stretch(op, target.dims(), mask, "mask")?;
            source.value().map_or(Ok(()), |source| require_stretch(op, target.dims(), source, "source"))?;
            let formula = match adds {
                true => expr!(|x, mask, source| Cond(mask).choose(x + source, x)),
                false => expr!(|x, mask, source| Cond(mask).choose(source, x)),
            };
            let formula = Elementwise::new(op, formula, target.kind());
            *target = formula.run(&mut [Arg::Spare(target), mask.into(), source.shared()])?;
            Ok(())
        }
    }
}

fn write_slice(op: &'static str, target: &mut Value, region: AxisRanges, mut source: Arg, adds: bool) -> Result<()> {
    if let Arg::Spare(view) = &mut source
        && view.array(Because::ReadOut).shares_buffer_with(target.array(Because::ReadOut))
        && !view.is_placeholder()
    {
        // The source is a view of the target. Copying the source lets the larger target be written in place.
        *view.array_mut(Because::Reattached) = view.array(Because::Reattached).copied_as(op, view.kind())?;
    }
    let source = match source {
        Arg::Shared(value) => value.cast(op, target.kind())?,
        Arg::Spare(value) => value.cast(op, target.kind())?,
        Arg::Number(number) => {
            let kind = if adds { target.kind().compute() } else { target.kind() };
            Array::full(op, target.backend(), &Dims::default(), kind, number)?.into()
        }
    };
    require_stretch(op, &sizes_of(&region), &source, "source")?;
    let part = source.stretched(op, &sizes_of(&region));
    *target = WriteSlice { region, adds }.on(op, target, &part)?;
    Ok(())
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The same values and history in memory of their own. The result is no view, so it can be written to, and it
        /// does not keep a larger tensor's memory alive.
        #[doc = example!(
            "let x = dev.tensor([1, 2, 3]);"
            "let mut tail = x.slice((1..,)).copy();"
            "tail[0] = 9;"
            "assert_eq!((tail.to_vec(), x.array()), (vec![9, 3], [1, 2, 3]));"
        )]
        fn copy | try_copy(&self) -> Self {
            Elementwise::new("copy", expr!(|x| x), E::KIND).of([&self.value])
        }
    }

    twins! {
        effects:
        /// Writes `source`, a number or a tensor that broadcasts, to a [region](Region): NumPy's `x[region] = source`.
        /// Under a mask, each element is taken from the same position of the source, as with
        /// `np.copyto(x, source, where=mask)`.
        ///
        /// If nothing else holds this tensor's memory, writing a slice costs the slice. Otherwise the tensor is copied
        /// first, so no clone, view or gradient sees the write. An error leaves it as it was.
        /// # Errors
        /// [`Error::WriteToView`] if it is a view of a tensor or a parameter that still exists, since that would not change.
        #[doc(alias = "fill", alias = "masked_fill", alias = "slice_assign")]
        #[doc = example!(
            "let mut x = dev.zeros::<Rank2<2, 3>, f32>();"
            "x.assign((.., 1..), dev.tensor([1.0f32, 2.0]));"
            "x.assign(x.greater(1), -1);"
            "assert_eq!(x.array(), [[0.0, 1.0, -1.0]; 2]);"
        )]
        fn assign | try_assign[P: Region<S, D>, R: Operand<D>](&mut self, region: P, mut source: R) -> ()
        where [
            P::Shape: Broadcast<R::Shape, Output: SameShape<P::Shape>>,
            E: Common<R::Elem, Output: Keeps<E>>, T: Merge<R::Tape>, Merged<T, R::Tape>: Keeps<T>,
        ] {
            region.with_part(|part| {
                part.check_names::<P::Mask>("assign", self.value.dims(), R::named_dims(&source))?;
                write("assign", self.writable("assign")?, part, source.arg(), false)
            })
        }

        /// As [`assign`](Self::assign), but adds: NumPy's `x[region] += source`.
        #[doc = example!(
            "let mut x = dev.tensor([1, 2, 3i32]);"
            "x.add_at((1..,), 10);"
            "assert_eq!(x.array(), [1, 12, 13]);"
        )]
        fn add_at | try_add_at[P: Region<S, D>, R: Operand<D>](&mut self, region: P, mut source: R) -> ()
        where [
            P::Shape: Broadcast<R::Shape, Output: SameShape<P::Shape>>,
            E: Num + Common<R::Elem, Output: Keeps<E>>, T: Merge<R::Tape>, Merged<T, R::Tape>: Keeps<T>,
        ] {
            region.with_part(|part| {
                part.check_names::<P::Mask>("add_at", self.value.dims(), R::named_dims(&source))?;
                write("add_at", self.writable("add_at")?, part, source.arg(), true)
            })
        }
    }
}
