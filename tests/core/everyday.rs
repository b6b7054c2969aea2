//! What the reference cases leave out of the everyday ops: their types, higher derivatives and bad arguments.
use crate::assert_refused;
use shapewise::ops::{Order, PadMode, meshgrid};
use shapewise::prelude::*;
use shapewise::testing::gradcheck;

dims!(Batch, Time);

#[test]
fn sizes_and_names_stay_in_types() {
    let dev = Cpu::default();
    let x = dev.normal_of::<_, f32>((Batch(2), Const::<6>));
    let (top, places): (Tensor<(Batch, Const<2>)>, _) = x.topk(At::<1>, Const, Order::Descending);
    assert_eq!(top, x.gather_over(At::<1>, &places));
    let (head, middle, tail) = x.split(At::<-1>, (Const::<1>, Time(3), Const::<2>));
    assert_eq!(
        (head.shape(), middle.shape(), tail.shape()),
        ((Batch(2), Const), (Batch(2), Time(3)), (Batch(2), Const))
    );
    assert_eq!(x.tile_over(At::<1>, Const::<3>).shape(), (Batch(2), Const::<18>));
    assert_eq!(x.repeat_interleave(Batch, 3).shape(), (Batch(6), Const::<6>));
    assert_eq!(x.diag_embed().main_diagonal(), x);
    assert_eq!(x.median_over(Keep(Batch)), x.mean_over(Keep(Batch)));
    assert_eq!(Tensor::stack::<0>(&x.unbind(Batch)).to_vec(), x.to_vec());
    assert_eq!(meshgrid((&x.select::<1>(0), &dev.linspace(0f32, 1.0, Time(3)))).1.shape(), (Batch(2), Time(3)));
}

#[test]
fn second_derivatives_match_finite_differences() {
    type Matrix = Tensor<Rank2<2, 3>, f64, Cpu, Traced>;
    let dev = Cpu::default();
    let (x, index) = (dev.tensor([[0.3, -0.7, 0.55], [0.1, 0.85, -0.4]]), dev.tensor([[2i64, 0, 2], [1, 1, 0]]));
    let ops: [(&str, &dyn Fn(Matrix) -> Matrix); 10] = [
        ("inverses", &|x| x.asin() * x.acos() + x.atan() * x.atanh() + x.asinh() * (x + 2.0).acosh()),
        ("growth", &|x| x.tan() * x.sinh() + x.cosh() * x.exp2() + x.erfc()),
        ("logarithms", &|x| (&x + 1.0).log2() * (&x + 1.0).log10() + (x * 9.0).lgamma()),
        ("pairs", &|x| x.atan2(x.cos()) + x.hypot(x.flip::<0>()) + x.logaddexp(x.square()) + x.exp() % (&x + 0.1)),
        ("fused", &|x| fuse(&x, |x| x.sinh().hypot(x.lgamma()) % 0.7 + x.trunc())),
        ("cumprod", &|x| (x - 0.3).cumprod_over(At::<1>)),
        ("sort", &|x| x.sort(At::<1>, Order::Descending) * x.quantile(0.3)),
        ("scatter", &|x| x.scatter(At::<1>, &index, &x.exp()) * x.scatter_max(At::<1>, &index, &x.square())),
        ("cross", &|x| x.cross(&x.flip::<0>()) * x.trace()),
        ("pad", &|x| x.pad_with(&[[3, 0], [0, 4]], PadMode::Reflect).slice((1..3, 3..6)).with_shape().square()),
    ];
    for (name, op) in ops {
        gradcheck(&x, op).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[test]
fn a_running_product_overflows_only_where_it_does_term_by_term() {
    let x = Tensor::from([-0.0f32, 1e30, 1e30, -1e30]).cumprod_over(At::<0>);
    assert_eq!(x.array().map(f32::to_bits), [-0.0f32, -0.0, -0.0, 0.0].map(f32::to_bits));
}

#[test]
fn the_last_of_duplicates_is_scattered_and_has_the_gradient() {
    let dev = Cpu::default();
    let source = dev.tensor([1.0, 2.0, 3.0]).traced();
    let y = dev.tensor([0.0, 0.0]).scatter(At::<0>, &dev.tensor([1i64, 1, 1]), &source);
    assert_eq!((y.array(), y.sum().backward().get(&source).array()), ([0.0, 3.0], [0.0, 0.0, 1.0]));
}

#[test]
fn bad_and_huge_arguments_are_refused_at_once() {
    let dev = Cpu::default();
    let x = dev.tensor([1.0f32, 2.0]);
    assert_refused(x.try_quantile(f64::NAN), &["q is NaN"]);
    assert_refused(x.try_tile(&[usize::MAX]), &["tile", "too large"]);
    assert_refused(x.try_repeat_interleave(0, usize::MAX), &["too large"]);
    assert_refused(x.try_pad_with(&[[usize::MAX, 1]], PadMode::Wrap), &["too large"]);
    assert_refused(x.try_split(0, &[usize::MAX, 3]), &["must add up"]);
    assert_refused(dev.tensor([i64::MAX]).try_bincount(0), &["bincount", "too large"]);
    assert_refused(dev.tensor([0i64]).try_one_hot(usize::MAX), &["one_hot", "too large"]);
    assert_refused(dev.try_randint_of((1,), 3..3i32), &["3..3 is empty"]);
    assert_refused(dev.try_bernoulli_of((1,), 1.5), &["probability 1.5"]);
    assert_refused(dev.try_tensor_from_fn(DynShape::new(&[2]), |[_, _]| 0), &["takes 2 indices"]);
    assert!(dev.tensor([[1]]).diagonal(isize::MIN).is_empty());
}

#[test]
fn the_standard_traits_convert_collect_and_add() {
    let squares: Tensor<(usize,), i32> = (1..4).map(|x| x * x).collect();
    let loose: Tensor<DynShape, i32> = squares.into();
    assert_refused(Tensor::<Rank1<2>, i32>::try_from(loose.clone()), &["[3]"]);
    let fixed = Tensor::<Rank1<3>, i32>::try_from(loose).unwrap();
    assert_eq!(Vec::from([&fixed, &fixed].into_iter().sum::<Tensor<_, _>>()), [2, 8, 18]);
    assert_eq!(std::iter::empty::<Tensor<(usize, Const<2>)>>().sum::<Tensor<_>>().to_vec(), [0.0; 2]);
    assert_eq!(Tensor::<Rank1<2>>::default().array(), [0.0; 2]);
    assert!(Tensor::<(usize, Const<2>)>::default().is_empty() && Tensor::<DynShape>::default().is_empty());
}

#[test]
fn generic_code_computes_with_scalars_beside_its_own_bounds() {
    fn halved_square<E: Float + From<f32>>(dt: E) -> E {
        -dt * dt / E::from(-2.0)
    }
    assert_eq!((halved_square(3.0f32), halved_square(3.0f64)), (4.5, 4.5));
}
