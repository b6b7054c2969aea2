//! Every op equals its dense twin, gradients included. The numbers are small and whole, so both are exact.
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::{assert_close, gradcheck};

type Dense<T = Traced> = Tensor<DynShape, f64, Cpu, T>;
type Sparse = Coo<DynShape, f64, Cpu, Traced>;

/// Row-major positions, taken modulo the size, with their values: unsorted, repeated, zero, or none at all.
type Draws = Vec<(usize, i8)>;

fn draws() -> impl Strategy<Value = Draws> {
    prop_oneof![1 => Just(Vec::new()), 7 => vec((0..1000usize, -3..4i8), 1..14)]
}

fn size() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![1 => Just(0), 15 => 1..4usize]
}

/// Two shapes that broadcast: each drops some leading axes of one shape, and has 1 on some others.
fn broadcastable(rank: usize) -> impl Strategy<Value = [Vec<usize>; 2]> {
    (vec((size(), any::<[bool; 4]>()), 0..=rank), [0..5usize, 0..5usize]).prop_map(|(axes, dropped)| {
        let side = |i: usize| axes.iter().map(move |(size, ones)| if ones[i] && ones[i + 2] { 1 } else { *size });
        [0, 1].map(|i| side(i).skip(dropped[i].saturating_sub(2)).collect())
    })
}

/// A sparse tensor, and the dense one that dense ops alone make of the same leaf.
fn twins(dims: &[usize], draws: &Draws) -> (Sparse, Dense) {
    let (dev, len) = (Cpu::default(), dims.iter().product::<usize>());
    let draws = if len == 0 { &[][..] } else { draws };
    let positions: Vec<_> = draws.iter().map(|(position, _)| (position % len) as i64).collect();
    let along = |axis: usize| {
        let stride = dims[axis + 1..].iter().product::<usize>() as i64;
        positions.iter().map(move |position| position / stride % dims[axis] as i64)
    };
    let indices = dev.tensor_from_vec((0..dims.len()).flat_map(along).collect(), (dims.len(), draws.len()));
    let values =
        dev.tensor_from_vec(draws.iter().map(|&(_, value)| f64::from(value)).collect(), (draws.len(),)).traced();
    let flat = dev.zeros_of((len,)).scatter_add(0, &dev.tensor_from_vec(positions, (draws.len(),)), &values);
    (Coo::new(&indices, &values, DynShape::new(dims)), flat.reshape_to(DynShape::new(dims)))
}

/// Whole numbers with no pattern to hide behind, none of them zero.
fn numbers(dims: &[usize]) -> Dense<NoTape> {
    let data = (0..dims.iter().product()).map(|i: usize| f64::from([1, -2, 4, 2, -1, 8, -4][(i * i + i / 3) % 7]));
    Cpu::default().tensor_from_vec(data.collect(), DynShape::new(dims))
}

/// A leaf, and a view of it with these sizes whose strides are reversed and negative.
fn view(dims: &[usize]) -> (Tensor<(usize,), f64, Cpu, Traced>, Dense) {
    let reversed: Vec<_> = dims.iter().rev().copied().collect();
    let (leaf, axes) = (numbers(dims).flatten().traced(), (0..dims.len() as isize).rev().collect::<Vec<_>>());
    let view = leaf.reshape_to(DynShape::new(&reversed)).permute_axes(&axes).flip_over(&axes[..axes.len() / 2]);
    (leaf, view)
}

/// Compares two results, their gradients, and the gradients of those.
#[track_caller]
fn same(op: &str, got: Dense, want: Dense, leaves: &[Tensor<(usize,), f64, Cpu, Traced>]) {
    let derivatives = |y: Dense| {
        let grads = (y.square() * numbers(y.dims())).sum().backward_traced();
        let first = Tensor::concat_all::<0>(&leaves.iter().map(|leaf| grads.get_or_zeros(leaf)).collect::<Vec<_>>());
        let grads = (&first * numbers(first.dims())).sum().backward();
        let second = Tensor::concat_all::<0>(&leaves.iter().map(|leaf| grads.get_or_zeros(leaf)).collect::<Vec<_>>());
        [y.detach(), first.detach().to_dyn(), second.to_dyn()]
    };
    for (order, (got, want)) in derivatives(got).iter().zip(derivatives(want)).enumerate() {
        assert_close!(got, want, rtol = 0.0, atol = 0.0, message_with = |why| format!("{op}, order {order}: {why}"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn ops_on_one_tensor(dims in vec(size(), 0..5), draws in draws(), picks in any::<[bool; 4]>(), swap in [0..12isize, 0..12isize]) {
        let (a, x) = twins(&dims, &draws);
        let leaves = &[a.values()];
        same("to_dense", a.to_dense(), x.clone(), leaves);
        same("coalesce", a.coalesce().to_dense(), x.clone(), leaves);
        let merged = a.coalesce();
        prop_assert!(Coo::new(&merged.indices(), &merged.values(), merged.shape()).is_coalesced());
        same("from_dense", x.to_sparse().to_dense(), &x * x.not_equal(0).to_dtype::<f64>(), leaves);
        prop_assert_eq!(x.to_sparse().nnz() as i64, x.not_equal(0).sum().item());
        same("neg", (-&a).to_dense(), -&x, leaves);
        same("scalars", (3.0 * (&a / 4) * 0.5).to_dense(), 3.0 * (&x / 4) * 0.5, leaves);
        same("to_dtype", a.to_dtype::<f32>().to_dtype::<f64>().to_dense(), x.to_dtype::<f32>().to_dtype::<f64>(), leaves);
        same("sum", a.sum().to_dyn(), x.sum().to_dyn(), leaves);
        let axes: Vec<_> = (0..dims.len() as isize).filter(|&axis| picks[axis as usize]).collect();
        same("sum_over", a.sum_over(&axes), x.sum_over(&axes), leaves);
        same("sum_over, kept", a.sum_over(Keep(&axes)), x.sum_over(Keep(&axes)), leaves);
        if !dims.is_empty() {
            let [i, j] = swap.map(|axis| axis % dims.len() as isize);
            same("transpose", a.transpose(i, j).to_dense(), x.transpose(i, j), leaves);
        }
    }

    #[test]
    fn ops_on_two_sparse_tensors(dims in vec(size(), 0..5), left in draws(), right in draws()) {
        let ((a, x), (b, y)) = (twins(&dims, &left), twins(&dims, &right));
        let leaves = &[a.values(), b.values()];
        same("add", (&a + &b).to_dense(), &x + &y, leaves);
        same("sub", (&a - &b).to_dense(), &x - &y, leaves);
        same("mul", (&a * &b).to_dense(), &x * &y, leaves);
        same("with itself", (&a * &a + &a).to_dense(), &x * &x + &x, leaves);
    }

    #[test]
    fn ops_with_a_dense_tensor([own, other] in broadcastable(4), draws in draws()) {
        let ((a, x), (leaf, y)) = (twins(&own, &draws), view(&other));
        let leaves = &[a.values(), leaf];
        same("sparse * dense", (&a * &y).to_dense(), &x * &y, leaves);
        same("dense * sparse", (&y * &a).to_dense(), &y * &x, leaves);
        same("sparse / dense", (&a / &y).to_dense(), &x / &y, leaves);
    }

    #[test]
    fn matmul([own, other] in broadcastable(3), [m, k, n] in [size(), size(), size()], vectors in [0..4, 0..4], draws in draws()) {
        let own = if vectors[0] == 0 { vec![k] } else { [&own[..], &[m, k]].concat() };
        let other = if vectors[1] == 0 { vec![k] } else { [&other[..], &[k, n]].concat() };
        let ((a, x), (leaf, y)) = (twins(&own, &draws), view(&other));
        let leaves = &[a.values(), leaf];
        same("matmul", a.matmul(&y), x.matmul(&y), leaves);
        // The structure that the first product kept must not leak into one with other batches or values.
        let (column, doubled) = (numbers(&[k]), a.with_values(&(a.values() * 2)));
        same("matmul again", doubled.matmul(&column), (&x * 2).matmul(&column), leaves);
    }

    #[test]
    fn kron(batch in vec(size(), 0..3), sizes in vec(size(), 4), left in draws(), right in draws()) {
        let (a, x) = twins(&[&batch[..], &sizes[..2]].concat(), &left);
        let (b, y) = twins(&[&batch[..], &sizes[2..]].concat(), &right);
        same("kron", a.kron(&b).to_dense(), x.kron(&y), &[a.values(), b.values()]);
    }
}

#[test]
fn derivatives_match_finite_differences() {
    let dev = Cpu::default();
    let a = crate::matrix(&[([1, 0], 0.5), ([0, 1], -1.5), ([1, 0], 2.0), ([1, 1], 0.0)], 2, 2);
    gradcheck((&a.values(), &dev.normal_of::<_, f64>((4, 3))), |(values, x)| {
        let a = a.with_values(&values);
        a.kron(&a * a.t() - &a).matmul(&x)
    })
    .unwrap();
}
