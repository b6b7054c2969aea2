//! Making tensors.
use super::{Nested, Tensor, example, random, twins};
use crate::autodiff::Spec;
use crate::device::{Array, Backend, Cpu, Device};
use crate::dtype::cast::Cast;
use crate::dtype::{Dtype, Float, Integer, Kind, Num, Number, with_kind};
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use crate::shape::{ConstShape, Dim, HasRank, Shape};
use rand_distr::{Bernoulli, Distribution, Uniform};
use std::ops::Range;

/// Creation, for every device. A plain name takes its shape from the type; the `_of` form takes it as a value.
///
/// Rust has no default for a function's type parameter. Where no argument or later use gives the element type, name it:
/// `let x: Tensor<_> = dev.zeros_of(shape)` is `f32`, and `dev.zeros_of::<_, i64>(shape)` is `i64`.
// `ElementType` is spelled out where it can be forgotten, because the compiler's error quotes that name.
pub trait Create: Device {
    twins! {
        in_trait:
        /// A tensor of a number or of nested arrays. By Rust's rules `1.0` alone is `f64`; write `1.0f32`.
        #[doc = example!("let x: Tensor<Rank2<2, 2>> = dev.tensor([[1.0, 2.0], [3.0, 4.0]]);" "assert_eq!(x.sum().item(), 10.0);")]
        fn tensor | try_tensor[A: Nested](&self, data: A) -> Tensor<A::Shape, A::Elem, Self> {
            Array::from_slice("tensor", self.backend(), &sizes(A::Shape::VALUE), data.elements())
        }

        /// A tensor of row-major `data`, which must have as many elements as `shape`. On the CPU nothing is copied.
        #[doc = example!("assert_eq!(dev.tensor_from_vec(vec![1, 2, 3, 4], (2, Const::<2>)).dims(), [2, 2]);")]
        fn tensor_from_vec | try_tensor_from_vec[S: Shape, E: Dtype](&self, data: Vec<E>, shape: S) -> Tensor<S, E, Self> {
            Array::from_vec("tensor_from_vec", self.backend(), &sizes(shape), data)
        }

        /// A tensor of a copy of row-major `data`, which must have as many elements as `shape`.
        #[doc = example!("assert_eq!(dev.tensor_from_slice(&[1, 2, 3], (3,)).to_vec(), [1, 2, 3]);")]
        fn tensor_from_slice | try_tensor_from_slice[S: Shape, E: Dtype](&self, data: &[E], shape: S) -> Tensor<S, E, Self> {
            Array::from_slice("tensor_from_slice", self.backend(), &sizes(shape), data)
        }

        /// A tensor of what `element` gives for each position, in row-major order.
        #[doc(alias = "from_fn")]
        #[doc = example!("assert_eq!(dev.tensor_from_fn((2, 2), |[row, col]| (10 * row + col) as i32).to_vec(), [0, 1, 10, 11]);")]
        fn tensor_from_fn | try_tensor_from_fn[S: HasRank<N>, E: Dtype, const N: usize](&self, shape: S, element: impl FnMut([usize; N]) -> E)
            -> Tensor<S, E, Self> {
            from_fn(self.backend(), &sizes(shape), element)
        }

        /// Zeros.
        #[doc = example!("assert_eq!(dev.zeros::<Rank1<2>, i32>().array(), [0, 0]);")]
        fn zeros | try_zeros[S: ConstShape, ElementType: Dtype](&self) -> Tensor<S, ElementType, Self> {
            Array::full("zeros", self.backend(), &sizes(S::VALUE), ElementType::KIND, Number::Int(0))
        }

        /// Zeros of `shape`.
        #[doc = example!("assert_eq!(dev.zeros_of::<_, i32>((1, 2)).to_vec(), [0, 0]);")]
        fn zeros_of | try_zeros_of[S: Shape, ElementType: Dtype](&self, shape: S) -> Tensor<S, ElementType, Self> {
            Array::full("zeros_of", self.backend(), &sizes(shape), ElementType::KIND, Number::Int(0))
        }

        /// Ones.
        #[doc = example!("assert_eq!(dev.ones::<Rank1<2>, i32>().array(), [1, 1]);")]
        fn ones | try_ones[S: ConstShape, ElementType: Dtype](&self) -> Tensor<S, ElementType, Self> {
            Array::full("ones", self.backend(), &sizes(S::VALUE), ElementType::KIND, Number::Int(1))
        }

        /// Ones of `shape`.
        #[doc = example!("assert_eq!(dev.ones_of::<_, i32>((1, 2)).to_vec(), [1, 1]);")]
        fn ones_of | try_ones_of[S: Shape, ElementType: Dtype](&self, shape: S) -> Tensor<S, ElementType, Self> {
            Array::full("ones_of", self.backend(), &sizes(shape), ElementType::KIND, Number::Int(1))
        }

        /// `value` everywhere.
        #[doc = example!("assert_eq!(dev.full::<Rank1<2>, _>(7u8).array(), [7, 7]);")]
        fn full | try_full[S: ConstShape, E: Dtype](&self, value: E) -> Tensor<S, E, Self> {
            Array::full("full", self.backend(), &sizes(S::VALUE), E::KIND, value.to_number())
        }

        /// `value` everywhere in `shape`.
        #[doc = example!("assert_eq!(dev.full_of((2,), 0.5).to_vec(), [0.5, 0.5]);")]
        fn full_of | try_full_of[S: Shape, E: Dtype](&self, shape: S, value: E) -> Tensor<S, E, Self> {
            Array::full("full_of", self.backend(), &sizes(shape), E::KIND, value.to_number())
        }

        /// `start`, `start + step` and so on, always short of `stop`. There are `ceil((stop - start) / step)`, less a
        /// last one that only the rounding of a fractional step keeps from `stop`.
        #[doc = example!(
            "assert_eq!(dev.arange(5, 0, -2).to_vec(), [5, 3, 1]);"
            "assert_eq!(dev.arange(0f32, 1.0, 0.01).len(), 100);"
        )]
        fn arange | try_arange[E: Num](&self, start: E, stop: E, step: E) -> Tensor<(usize,), E, Self> {
            arange(self.backend(), E::KIND, [start, stop, step].map(E::to_number))
        }

        /// `start`, `start + step` and so on, as many as fill `shape` in row-major order. The names of its axes stay.
        #[doc = example!(
            "dims!(Time);"
            "let positions: Tensor<(Time,), i64> = dev.arange_of((Time(3),), 5, 1);"
            "assert_eq!(positions.to_vec(), [5, 6, 7]);"
        )]
        fn arange_of | try_arange_of[S: Shape, E: Num](&self, shape: S, start: E, step: E) -> Tensor<S, E, Self> {
            arange_of(self.backend(), &sizes(shape), E::KIND, [start, step].map(E::to_number))
        }

        /// `count` evenly spaced numbers, the first being `start` and the last `stop`. Both must be finite.
        #[doc = example!("assert_eq!(dev.linspace(0.0, 1.0, Const::<3>).array(), [0.0, 0.5, 1.0]);")]
        fn linspace | try_linspace[N: Dim, E: Float](&self, start: E, stop: E, count: N) -> Tensor<(N,), E, Self> {
            linspace(self.backend(), E::KIND, start.cast(), stop.cast(), count.size())
        }

        /// The identity matrix.
        #[doc = example!("assert_eq!(dev.eye::<_, i32>(Const::<2>).array(), [[1, 0], [0, 1]]);")]
        fn eye | try_eye[N: Dim, ElementType: Dtype](&self, size: N) -> Tensor<(N, N), ElementType, Self> {
            numbered("eye", self.backend(), &sizes((size, size)), ElementType::KIND, &|i| Number::Int((i % (size.size() + 1) == 0).into()))
        }

        /// Draws from the standard normal distribution.
        #[doc = example!("assert!(dev.normal::<Rank1<10000>, f32>().mean().item().abs() < 0.05);")]
        fn normal | try_normal[S: ConstShape, ElementType: Float](&self) -> Tensor<S, ElementType, Self> {
            normal(self.backend(), &sizes(S::VALUE), ElementType::KIND)
        }

        /// Draws `shape` from the standard normal distribution.
        #[doc = example!("assert_eq!(dev.normal_of::<_, f32>((2, 3)).dims(), [2, 3]);")]
        fn normal_of | try_normal_of[S: Shape, ElementType: Float](&self, shape: S) -> Tensor<S, ElementType, Self> {
            normal(self.backend(), &sizes(shape), ElementType::KIND)
        }

        /// Draws evenly from 0 up to, and never reaching, 1.
        #[doc = example!("assert!(dev.uniform::<Rank1<10000>, f16>().less(1.0).all().item());")]
        fn uniform | try_uniform[S: ConstShape, ElementType: Float](&self) -> Tensor<S, ElementType, Self> {
            random::draw_uniform(self.backend(), &sizes(S::VALUE), ElementType::KIND)
        }

        /// Draws `shape` evenly from 0 up to, and never reaching, 1.
        #[doc = example!("assert_eq!(dev.uniform_of::<_, f32>((2, 3)).dims(), [2, 3]);")]
        fn uniform_of | try_uniform_of[S: Shape, ElementType: Float](&self, shape: S) -> Tensor<S, ElementType, Self> {
            random::draw_uniform(self.backend(), &sizes(shape), ElementType::KIND)
        }

        /// Draws from any distribution of [`rand_distr`].
        #[doc = example!(
            "let die = shapewise::rand_distr::Uniform::new_inclusive(1, 6).unwrap();"
            "let throws: Tensor<Rank1<100>, i32> = dev.sample(die);"
            "assert_eq!((throws.min().item(), throws.max().item()), (1, 6));"
        )]
        fn sample | try_sample[S: ConstShape, E: Dtype](&self, distribution: impl Distribution<E>) -> Tensor<S, E, Self> {
            sample(self.backend(), &sizes(S::VALUE), distribution)
        }

        /// Draws `shape` from any distribution of [`rand_distr`].
        #[doc = example!(
            "let coin = shapewise::rand_distr::Bernoulli::new(1.0).unwrap();"
            "assert_eq!(dev.sample_of((2,), coin).to_vec(), [true, true]);"
        )]
        fn sample_of | try_sample_of[S: Shape, E: Dtype](&self, shape: S, distribution: impl Distribution<E>) -> Tensor<S, E, Self> {
            sample(self.backend(), &sizes(shape), distribution)
        }

        /// Draws `shape` evenly from the whole numbers in `range`, which must have some.
        #[doc = example!("assert_eq!(dev.randint_of((100,), 1..7i32).max().item(), 6);")]
        fn randint_of | try_randint_of[S: Shape, E: Integer](&self, shape: S, range: Range<E>) -> Tensor<S, E, Self> {
            randint(self.backend(), &sizes(shape), E::KIND, range.start.cast()..range.end.cast())
        }

        /// A mask of `shape`, each element of which is true with this `probability`.
        #[doc = example!("assert!((200..300).contains(&dev.bernoulli_of((1000,), 0.25).sum().item()));")]
        fn bernoulli_of | try_bernoulli_of[S: Shape](&self, shape: S, probability: f64) -> Tensor<S, bool, Self> {
            bernoulli(self.backend(), &sizes(shape), probability)
        }

        /// The numbers below `len`, in a random order.
        #[doc = example!("assert_eq!(dev.permutation(5).sum().item(), 10);")]
        fn permutation | try_permutation[N: Dim](&self, len: N) -> Tensor<(N,), i64, Self> {
            permutation(self.backend(), len.size())
        }
    }
}

impl<D: Device> Create for D {}

fn sizes(shape: impl Shape) -> Dims {
    shape.to_dyn().0
}

/// Each element from its row-major position.
fn numbered(
    op: &'static str,
    backend: &Backend,
    dims: &Dims,
    kind: Kind,
    at: &dyn Fn(usize) -> Number,
) -> Result<Array> {
    let mut positions = 0..;
    with_kind!(kind, E => Array::from_fn(op, backend, dims, || E::from_number(at(positions.next().unwrap_or(0)))))
}

impl Array {
    /// The `i64`s below `len`.
    pub(crate) fn positions(op: &'static str, backend: &Backend, len: usize) -> Result<Self> {
        numbered(op, backend, &sizes((len,)), Kind::I64, &|i| Number::Int(i as i64))
    }
}

fn arange(backend: &Backend, kind: Kind, numbers: [Number; 3]) -> Result<Array> {
    let [start, stop, step] = numbers.map(f64::from_number);
    if step == 0.0 || ![start, stop, step].iter().all(|number| number.is_finite()) {
        let reason = format!("from {start} to {stop} by {step}; all three must be finite, and the step not 0");
        return Err(Error::argument("arange", reason));
    }
    if kind.is_float() {
        return float_range(backend, kind, start, stop, step);
    }
    let [start, stop, step] = numbers.map(|number| i128::from(i64::from_number(number)));
    let len = ((stop - start + step - step.signum()) / step).clamp(0, usize::MAX as i128) as usize;
    numbered("arange", backend, &sizes((len,)), kind, &|i| Number::Int((start + i as i128 * step) as i64))
}

fn arange_of(backend: &Backend, dims: &Dims, kind: Kind, numbers: [Number; 2]) -> Result<Array> {
    let (op, [start, step]) = ("arange_of", numbers.map(f64::from_number));
    if !start.is_finite() || !step.is_finite() {
        return Err(Error::argument(op, format!("from {start} by {step}; both must be finite")));
    }
    if kind.is_float() {
        return numbered(op, backend, dims, kind, &|i| Number::Float((i as f64).mul_add(step, start)));
    }
    let [start, step] = numbers.map(i64::from_number);
    let last = i128::from(start) + crate::shape::dims::count(op, dims)?.saturating_sub(1) as i128 * i128::from(step);
    let stored = with_kind!(kind, E => i64::from_number(E::from_number(Number::Int(last as i64)).to_number()));
    if i128::from(stored) != last {
        return Err(Error::argument(op, format!("the last element would be {last}, which does not fit {kind}")));
    }
    numbered(op, backend, dims, kind, &|i| Number::Int(start.wrapping_add((i as i64).wrapping_mul(step))))
}

fn float_range(backend: &Backend, kind: Kind, start: f64, stop: f64, step: f64) -> Result<Array> {
    // In halves if the distance overflows, which the elements do not.
    let unit = if (stop - start).is_finite() { 1.0 } else { 2.0 };
    let at = |i: usize| (start / unit + i as f64 * (step / unit)) * unit;
    let is_short = |i: usize| (stop - with_kind!(kind, E => E::from_f64(at(i)).cast::<f64>())) * step.signum() > 0.0;
    let mut len = (((stop / unit - start / unit) / step * unit).ceil() as usize).max(is_short(0).into());

    if let last @ 1.. = len.saturating_sub(1) {
        // The caller's three numbers were each rounded to `kind`, by up to half the gap between its floats.
        let rounding = |x: f64| x.abs().log2().floor().exp2() * kind.epsilon() / 2.0;
        let doubt = rounding(start) + rounding(stop) + last as f64 * rounding(step);
        let shortfall = (stop - at(last)) / step;
        let meant_as_stop = step.fract() != 0.0 && shortfall <= (doubt / step.abs()).min(1.0 / 64.0);
        len -= usize::from(meant_as_stop || (shortfall < 1.0 && !is_short(last)));
    }

    // A type too coarse for the step repeats values. The last ones then repeat the nearest that is short of `stop`.
    let (mut short, mut beyond) = (0, len);
    while beyond - short > 1 {
        let middle = short.midpoint(beyond);
        if is_short(middle) { short = middle } else { beyond = middle }
    }
    numbered("arange", backend, &sizes((len,)), kind, &|i| Number::Float(at(i.min(short))))
}

fn linspace(backend: &Backend, kind: Kind, start: f64, stop: f64, count: usize) -> Result<Array> {
    if !start.is_finite() || !stop.is_finite() {
        return Err(Error::argument("linspace", format!("from {start} to {stop}; both ends must be finite")));
    }
    let gaps = count.saturating_sub(1).max(1) as f64;
    let step = if (stop - start).is_finite() { (stop - start) / gaps } else { stop / gaps - start / gaps };
    // Each half counts from its own end, so that both ends are exact.
    let at = |i: usize| match (i, count - 1 - i) {
        (0, _) => start,
        (_, 0) => stop,
        (after, before) if after <= before => start + after as f64 * step,
        (_, before) => stop - before as f64 * step,
    };
    numbered("linspace", backend, &sizes((count,)), kind, &|i| Number::Float(at(i)))
}

fn sample<E: Dtype>(backend: &Backend, dims: &Dims, distribution: impl Distribution<E>) -> Result<Array> {
    backend.with_generator(|generator| Array::from_fn("sample", backend, dims, || distribution.sample(generator)))
}

fn from_fn<E: Dtype, const N: usize>(
    backend: &Backend,
    dims: &Dims,
    mut element: impl FnMut([usize; N]) -> E,
) -> Result<Array> {
    let (op, mut position) = ("tensor_from_fn", [0; N]);
    if dims.len() != N {
        return Err(Error::invalid_shape(op, dims, format!("the closure takes {N} indices")));
    }
    // The closure may use the device, so it must not run while a GPU's staging buffers are held.
    let mut all = crate::fallible::with_capacity(op, Array::bytes_for(op, dims, E::KIND)? / size_of::<E>())?;
    for _ in 0..dims.elements() {
        all.push(element(position));
        for (index, &size) in position.iter_mut().zip(dims.iter()).rev() {
            *index = if *index + 1 == size { 0 } else { *index + 1 };
            if *index != 0 {
                break;
            }
        }
    }
    Array::from_vec(op, backend, dims, all)
}

/// [`sample`] for a distribution that a plan can keep.
fn draw<E: Dtype>(
    op: &'static str,
    backend: &Backend,
    spec: Spec,
    distribution: impl Distribution<E> + Send + Sync + 'static,
) -> Result<Array> {
    random::draw(op, backend, spec, move |generator, backend, dims| {
        Array::from_fn(op, backend, dims, || distribution.sample(generator))?.dense_as(op, spec.kind)
    })
}

fn randint(backend: &Backend, dims: &Dims, kind: Kind, range: Range<i64>) -> Result<Array> {
    let empty = |_| Error::argument("randint_of", format!("the range {range:?} is empty"));
    draw("randint_of", backend, Spec { dims: *dims, kind }, Uniform::new(range.start, range.end).map_err(empty)?)
}

fn bernoulli(backend: &Backend, dims: &Dims, probability: f64) -> Result<Array> {
    let outside = |_| Error::argument("bernoulli_of", format!("the probability {probability} is not from 0 to 1"));
    let coin = Bernoulli::new(probability).map_err(outside)?;
    draw("bernoulli_of", backend, Spec { dims: *dims, kind: Kind::Bool }, coin)
}

pub(super) fn normal(backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    let spec = Spec { dims: *dims, kind };
    random::draw("normal", backend, spec, move |generator, backend, dims| {
        random::normal(generator, backend, dims, kind)
    })
}

fn permutation(backend: &Backend, len: usize) -> Result<Array> {
    use rand::seq::SliceRandom;
    let (op, spec) = ("permutation", Spec { dims: sizes((len,)), kind: Kind::I64 });
    random::draw(op, backend, spec, move |generator, backend, dims| {
        let positions = Array::positions(op, Cpu::builder().build()?.backend(), len)?;
        let mut orders = positions.view(positions.layout().broadcast(dims)).to_vec::<i64>(op)?;
        orders.chunks_mut(len.max(1)).for_each(|order| order.shuffle(generator));
        Array::from_slice(op, backend, dims, &orders)
    })
}
