//! Views, broadcasting and reductions against a naive indexer, at sizes that cross the edges of tiles and tasks.
use crate::{Dyn, seeded};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use shapewise::prelude::*;
use shapewise::shape::Stepped;

/// Row-major data, and nothing clever.
#[derive(Clone, Debug, PartialEq)]
struct Naive {
    dims: Vec<usize>,
    data: Vec<f64>,
}

fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let index = |flat: usize| {
        (0..dims.len()).map(|axis| flat / dims[axis + 1..].iter().product::<usize>() % dims[axis]).collect()
    };
    (0..dims.iter().product()).map(index)
}

impl Naive {
    fn from_fn(dims: &[usize], at: impl Fn(Vec<usize>) -> f64) -> Self {
        Self { dims: dims.into(), data: indices(dims).map(at).collect() }
    }

    fn of<E: Num, T: Tape>(x: &Dyn<E, T>) -> Self {
        Self { dims: x.dims().into(), data: x.to_dtype::<f64>().to_vec() }
    }

    /// With broadcasting.
    fn position(&self, index: &[usize]) -> usize {
        self.dims.iter().zip(&index[index.len() - self.dims.len()..]).fold(0, |flat, (size, i)| flat * size + i % size)
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.data[self.position(index)]
    }

    fn folded(&self, dims: &[usize], identity: f64, fold: fn(f64, f64) -> f64) -> Self {
        let mut out = Self::from_fn(dims, |_| identity);
        for (index, &value) in indices(&self.dims).zip(&self.data) {
            let at = out.position(&index);
            out.data[at] = fold(out.data[at], value);
        }
        out
    }
}

/// How an operand of some sizes lies in memory, per axis.
#[derive(Clone, Debug)]
struct Storage {
    order: Vec<usize>,
    steps: Vec<usize>,
    flipped: Vec<bool>,
    stretched: Vec<bool>,
}

fn storage(rank: usize) -> impl Strategy<Value = Storage> {
    let in_order = || Just((0..rank).collect::<Vec<_>>());
    let rarely = |odds| vec(proptest::bool::weighted(odds), rank);
    (
        prop_oneof![in_order(), in_order().prop_shuffle()],
        vec(select(&[1, 1, 1, 1, 1, 2][..]), rank),
        rarely(0.15),
        rarely(0.25),
    )
        .prop_map(|(order, steps, flipped, stretched)| Storage { order, steps, flipped, stretched })
}

/// A view of small whole numbers, so that every result is exact, and what it should hold.
fn operand<E: Num>(dims: &[usize], storage: &Storage, salt: usize) -> (Dyn<E>, Naive) {
    let dims: Vec<_> =
        dims.iter().zip(&storage.stretched).map(|(&size, &stretched)| if stretched { 1 } else { size }).collect();
    let stored: Vec<_> = storage.order.iter().map(|&axis| dims[axis] * storage.steps[axis] + axis % 2).collect();
    let data = (0..stored.iter().product()).map(|i: usize| ((i * 7 + i / 13 + salt) % 11) as f64).collect();
    let stored = Naive { dims: stored, data };

    let back: Vec<_> =
        (0..dims.len()).map(|axis| storage.order.iter().position(|&a| a == axis).unwrap() as isize).collect();
    let whole = Cpu::default().tensor_from_slice(&stored.data, DynShape::new(&stored.dims));
    let mut view: Dyn<E> = shapewise::io::AnyTensor::from(&whole).converted().unwrap();
    view = view.permute_axes(&back);
    for axis in 0..dims.len() {
        view = view.slice_over(axis as isize, Stepped::new(axis % 2.., storage.steps[axis]));
        view = if storage.flipped[axis] { view.flip_over(&[axis as isize]) } else { view };
    }
    let naive = Naive::from_fn(&dims, |index| {
        let along = |&axis: &usize| {
            axis % 2
                + storage.steps[axis] * if storage.flipped[axis] { dims[axis] - 1 - index[axis] } else { index[axis] }
        };
        stored.at(&storage.order.iter().map(along).collect::<Vec<_>>())
    });
    (view, naive)
}

fn cases() -> impl Strategy<Value = (Vec<usize>, Storage, Storage)> {
    let sizes = select(&[1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 70, 130, 530, 2100, 9000][..]);
    let dims = prop_oneof![20 => vec(sizes, 0..5), 1 => vec(0..3usize, 0..7)];
    let small = dims.prop_map(|mut dims| {
        while dims.iter().product::<usize>() > 70_000 {
            *dims.iter_mut().max().unwrap() /= 3;
        }
        dims
    });
    small.prop_flat_map(|dims| (storage(dims.len()), storage(dims.len())).prop_map(move |(a, b)| (dims.clone(), a, b)))
}

fn joint(a: &Naive, b: &Naive, op: fn(f64, f64) -> f64) -> Naive {
    let dims: Vec<_> = a.dims.iter().zip(&b.dims).map(|(&a, &b)| if a == 1 { b } else { a }).collect();
    Naive::from_fn(&dims, |index| op(a.at(&index), b.at(&index)))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn elementwise_ops_agree((dims, left, right) in cases()) {
        let ((a, naive_a), (b, naive_b)) = (operand::<f32>(&dims, &left, 0), operand::<f32>(&dims, &right, 5));
        let difference = joint(&naive_a, &naive_b, |a, b| a - b);
        prop_assert_eq!(&Naive::of(&a), &naive_a);
        prop_assert_eq!(&Naive::of(&(&a - &b)), &difference);
        prop_assert_eq!(&Naive::of(&(&a * 1 - &b)), &difference);
        prop_assert_eq!(&Naive::of(&(operand::<u8>(&dims, &left, 0).0 - operand::<f16>(&dims, &right, 5).0)), &difference);
        prop_assert_eq!(&Naive::of(&(operand::<i64>(&dims, &left, 0).0 - operand::<i32>(&dims, &right, 5).0)), &difference);
        let smaller_doubled = fuse((&a, &b, &a.less(&b)), |(a, b, less)| less.choose(a, b) * 2);
        prop_assert_eq!(Naive::of(&smaller_doubled), joint(&naive_a, &naive_b, |a, b| 2.0 * a.min(b)));
    }

    #[test]
    fn reductions_and_reshapes_agree((dims, storage, choice) in cases()) {
        let (x, naive) = operand::<f32>(&dims, &storage, 0);
        let axes: Vec<_> = (0..dims.len()).filter(|&axis| choice.stretched[axis] || choice.flipped[axis]).collect();
        let kept: Vec<_> = (0..dims.len()).map(|axis| if axes.contains(&axis) { 1 } else { naive.dims[axis] }).collect();
        let axes: Vec<_> = axes.into_iter().map(|axis| axis as isize).collect();
        let sums = naive.folded(&kept, 0.0, |a, b| a + b);
        prop_assert_eq!(&Naive::of(&x.sum_over(Keep(&axes))), &sums);
        prop_assert_eq!(&Naive::of(&operand::<u8>(&dims, &storage, 0).0.sum_over(Keep(&axes))), &sums);
        if !x.is_empty() {
            prop_assert_eq!(Naive::of(&x.max_over(Keep(&axes))), naive.folded(&kept, f64::NEG_INFINITY, f64::max));
        }
        let reordered: Vec<_> = choice.order.iter().map(|&axis| naive.dims[axis]).collect();
        prop_assert_eq!(Naive::of(&x.reshape_to(DynShape::new(&reordered))).data, naive.data);
    }

    #[test]
    fn gradients_of_broadcast_operands_agree((dims, left, right) in cases()) {
        let ((a, naive_a), (b, naive_b)) = (operand::<f32>(&dims, &left, 0), operand::<f64>(&dims, &right, 5));
        let (a, b) = (a.traced(), b.traced());
        let gradients = fuse((&a, &b), |(a, b)| a * b + a).sum().backward();
        let summed = |slope: fn(f64, f64) -> f64, like: &Naive| joint(&naive_a, &naive_b, slope).folded(&like.dims, 0.0, |a, b| a + b);
        prop_assert_eq!(Naive::of(&gradients.get(&a)), summed(|_, b| b + 1.0, &naive_a));
        prop_assert_eq!(Naive::of(&gradients.get(&b)), summed(|a, _| a, &naive_b));
    }

    #[test]
    fn matrix_products_agree(sizes in vec(select(&[1usize, 2, 7, 33, 70][..]), 3), left in storage(3), right in storage(3)) {
        let (m, k, n) = (sizes[0], sizes[1], sizes[2]);
        let ((a, naive_a), (b, naive_b)) = (operand::<f32>(&[2, m, k], &left, 0), operand::<f32>(&[2, k, n], &right, 5));
        let (a, b) = (a.broadcast_to(DynShape::new(&[2, m, k])), b.broadcast_to(DynShape::new(&[2, k, n])));
        let want = Naive::from_fn(&[2, m, n], |i| (0..k).map(|j| naive_a.at(&[i[0], i[1], j]) * naive_b.at(&[i[0], j, i[2]])).sum());
        prop_assert_eq!(&Naive::of(&a.matmul(&b)), &want);
        prop_assert_eq!(&Naive::of(&a.to_dtype::<i32>().matmul(&b.to_dtype::<i32>())), &want);
    }
}

#[test]
fn an_output_past_the_streaming_threshold_is_whole() {
    let (dev, len) = (Cpu::default(), (2 << 20) + 37);
    let tripled = dev.arange(0i64, len, 1) * 3;
    assert_eq!((&tripled + 1).to_vec(), (0..len).map(|i| 3 * i + 1).collect::<Vec<_>>());
}
