//! The forms that compute their result's sizes in types, and that pick axes by name. Each is held to a run-time form.
use shapewise::nn::Batches;
use shapewise::prelude::*;
use shapewise::shape::{DividedBy, Quotient};
use shapewise::testing::{assert_close, gradcheck};
use shapewise::{reduce, repeat, try_einsum, try_rearrange};

dims!(Batch, Time, Width = 6, Vocab = 50257);

fn sequences() -> Tensor<(Batch, Time, Width), f64> {
    Cpu::seeded(1).normal_of((Batch(2), Time(3), Width))
}

#[test]
fn a_reduction_takes_its_axes_by_name_and_keeps_the_others() {
    let x = sequences();
    let pooled: Tensor<(Batch, Width), f64> = x.mean_over(Time);
    assert_eq!(pooled, x.mean_axis::<1>());
    let both: Tensor<(Time,), f64> = x.var_over((Width, Batch), 1);
    assert_eq!(both.to_dyn(), x.var_over(&[0, 2], 1));
    let kept: Tensor<(Batch, One<Time>, One<Width>), f64> = x.max_over(Keep(Time..));
    assert_eq!(kept.to_dyn(), x.max_over(Keep(&[1, 2])));
    assert_eq!(x.sum_over(..), x.sum());
    assert_eq!(x.argmin_over(Time), x.argmin_axis::<1>());
    assert_eq!(x.argmax_over((Time, Width)), x.flatten_over(Time..).argmax_axis::<1>());
    assert_eq!(x.greater(0.0).any_over(Batch), x.greater(0.0).any_axis::<0>());
    assert_eq!(x.cumsum_over(Time), x.cumsum::<1>());
    assert_eq!(x.flip_over((Batch, Width)), x.flip_over(&[0, 2]));
    assert_eq!(x.to_dyn().sum_over((At::<0>, At::<-1>)), x.sum_over(&[0, 2]));
}

#[test]
fn a_softmax_over_several_axes_sums_to_one_over_them_all() {
    let x = sequences();
    assert_close!(x.softmax_over((Batch, Width)), x.exp() / x.exp().sum_over(Keep((Batch, Width))));
    assert_close!(x.log_softmax_over(Time), x.log_softmax::<1>());
    gradcheck(&x, |x| x.log_softmax_over((Width, Batch))).unwrap();
}

#[test]
fn positions_are_picked_by_name() {
    let (x, dev) = (sequences(), Cpu::default());
    let one: Tensor<(Time,), f64> = x.select_over((Width, Batch), [4, 1]);
    assert_eq!(one, x.select::<2>(4).select::<0>(1));
    let twice: Tensor<(Batch, Const<2>, Width), f64> = x.index_select_over(Time, &dev.tensor([2i64, 2]));
    assert_eq!(twice.select::<1>(1), x.select_over(Time, 2));
    assert_eq!(x.gather_over(Width, &x.argmax_over(Keep(Width))), x.max_over(Keep(Width)));
    let later: Tensor<(Batch, Time, Width), f64> = x.narrow(Time, 1, Time(2));
    assert_eq!(later.to_vec(), x.slice((.., 1.., ..)).to_vec());
    assert_eq!(later.dim(Time), Time(2));
}

#[test]
fn axes_merge_and_split() {
    let x = sequences();
    let heads: Tensor<(Batch, Time, Const<2>, Const<3>), f64> = x.unflatten(Width, (Const::<2>, ..));
    let merged: Tensor<(Batch, Time, Const<6>), f64> = heads.flatten_over(At::<2>..);
    assert_eq!(merged.to_vec(), x.to_vec());
    let apart: Tensor<(Time, usize), f64> = x.flatten_over((Width, Batch));
    assert_eq!(apart.to_vec(), x.permute::<1, 2, 0>().to_vec());
    let viewed: Tensor<(Batch, Time, Const<3>, Const<2>), f64> = x.view((Batch(2), Time(3), .., Const::<2>));
    assert_eq!(viewed.to_vec(), x.to_vec());
    assert_eq!(Cpu::default().tensor(7).flatten_over(..).array(), [7]);
    let logits: Tensor<(Vocab,)> = Cpu::default().zeros();
    let _: Tensor<(Const<29>, Const<1733>)> = logits.view((Const::<29>, ..));
}

#[test]
fn parts_join_and_come_apart() {
    let x = sequences();
    let wide: Tensor<(Batch, Time, Const<12>), f64> = x.cat(Width, &(&x * 2.0));
    let [first, second] = wide.chunk(At::<-1>, Const::<2>);
    assert_eq!((first.to_vec(), second.to_vec()), (x.to_vec(), (&x * 2.0).to_vec()));
    assert_eq!(x.cat(Time, &x).shape(), (Batch(2), Time(6), Width));
    let padded: Tensor<(Batch, Time, Const<9>), f64> = x.pad_over(Width, Const::<1>, Const::<2>, 7.0);
    assert_eq!(padded.to_vec(), x.pad(&[[0, 0], [0, 0], [1, 2]], 7.0).to_vec());
    assert_eq!(Tensor::stack_array(At::<-1>, [&x, &x]).shape(), (Batch(2), Time(3), Width, Const::<2>));
    gradcheck(&x, |x| x.chunk(Width, Const::<3>)[1].cat(At::<2>, &x.square())).unwrap();
}

#[test]
fn run_time_sizes_that_do_not_fit_are_errors() {
    let x = sequences();
    let errors = [
        (x.try_unflatten(Time, (2, ..)).map(drop), "multiply to 2, which does not divide 3"),
        (x.try_unflatten(Time, (0, ..)).map(drop), "multiply to 0"),
        (x.try_unflatten(Time, (2, 2)).map(drop), "multiply to 4, not 3"),
        (x.try_view((Batch(1), Time(3), ..)).map(drop), "[1, 3, 12]"),
        (x.try_view((usize::MAX, 2, ..)).map(drop), "too large"),
        (x.try_chunk(Time, Const::<2>).map(drop), "2 equal parts"),
        (x.try_narrow(Time, 2, 2).map(drop), "2..4"),
        (x.try_narrow(Time, usize::MAX, 2).map(drop), "does not fit axis 1"),
        (x.try_select_over(Time.., vec![0]).map(drop), "one index for each"),
        (x.try_select_over(Time, 3).map(drop), "index 3"),
        (x.try_cat(Time, &x.narrow(Batch, 0, Batch(1))).map(drop), "only on axis 1"),
        (x.to_dyn().try_sum_over((At::<0>, At::<-3>)).map(drop), "[0, -3]"),
        (x.to_dyn().try_flatten_over(At::<3>..).map(drop), "axis 3"),
        (x.to_dyn().try_dim(At::<3>).map(drop), "axis 3"),
        (try_einsum!("b t w, b t w -> w", &x, &x.narrow(Time, 0, Time(1))).map(drop), "`t`"),
        (try_rearrange!("b (u v) w -> b u v w", &x, u = 2).map(drop), "rearrange"),
    ];
    for (result, text) in errors {
        let message = result.expect_err(text).to_string();
        assert!(message.contains(text), "{message}");
    }
}

#[test]
fn derivatives_have_their_sizes_in_types() {
    let dev = Cpu::seeded(2);
    let (a, v) = (dev.normal::<Rank2<2, 3>, f64>(), dev.normal::<Rank1<3>, f64>());
    let (by_a, by_v): (Tensor<Rank3<2, 2, 3>, f64>, Tensor<Rank2<2, 3>, f64>) =
        jacobian((&a, &v), |(a, v)| a.matmul(&v));
    assert_eq!(by_v, a);
    let untyped: Tensor<DynShape, f64> = jacobian((&a.to_dyn(), &v), |(a, v)| a.matmul(&v)).0;
    assert_eq!(by_a.to_dyn(), untyped);
    let (_, (mixed, second)) = hessian((&a, &v), |(a, v)| a.matmul(&v).square().sum());
    let _: Tensor<Rank3<3, 2, 3>, f64> = mixed;
    assert_close!(second, a.t().matmul(&a) * 2.0);
}

/// One bound for the one size that is computed.
fn attend<B: Dim, L: Dim, W: DividedBy<H>, H: Dim>(
    x: &Tensor<(B, L, W), f64>,
    heads: H,
) -> Tensor<(B, H, L, Quotient<W, H>), f64> {
    let x = rearrange!("b t (h d) -> b h t d", x, h = heads);
    let weights = einsum!("b h q d, b h k d -> b h q k", &x, &x).softmax_over(At::<-1>);
    einsum!("b h q k, b h k d -> b h q d", &weights, &x)
}

#[test]
fn patterns_carry_names_through_generic_code() {
    let x = sequences();
    let mixed: Tensor<(Batch, Const<2>, Time, Const<3>), f64> = attend(&x, Const::<2>);
    let heads = x.unflatten(Width, (Const::<2>, ..)).permute::<0, 2, 1, 3>();
    assert_close!(mixed, heads.matmul(&heads.t()).softmax::<-1>().matmul(&heads));
    let pooled: Tensor<(Batch, Const<3>), f64> = reduce!("b t (w 2) -> b w", &x, mean);
    assert_close!(pooled, x.unflatten(Width, (.., Const::<2>)).mean_over((Time, At::<3>)));
    let tiled: Tensor<(Batch, Time, Const<12>), f64> = repeat!("b t w -> b t (2 w)", &x);
    assert_eq!(tiled, x.cat(Width, &x));
    let trace: Tensor<(Batch,), f64> = einsum!("...ii->...", &x.matmul(&x.t()));
    assert_close!(trace, x.square().sum_over(Time..));
}

#[test]
fn a_chain_of_products_is_contracted_in_a_good_order() {
    // From the left, the first product alone would take 80 GB.
    let dev = Cpu::default();
    let (column, row) = (dev.ones_of::<_, f64>((100_000, 1)), dev.ones_of::<_, f64>((1, 100_000)));
    assert_eq!(einsum!("ij,jk,kl->il", &column, &row, &column).mean().item(), 100_000.0);
}

#[test]
fn batches_take_a_name_and_keep_the_others() {
    dims!(Sample);
    let (x, labels) = (sequences().with_shape::<(Sample, Time, Width)>(), Cpu::default().tensor([5i64, 6]));
    let (last, label) = Batches::new((&x, &labels), 1).named(Batch).last().unwrap();
    assert_eq!((last.shape(), label.shape()), ((Batch(1), Time(3), Width), (Batch(1),)));
    assert_eq!((last.to_vec(), label.to_vec()), (x.select_over(Sample, 1).to_vec(), vec![6]));
}

#[test]
fn jacobians_take_generic_run_time_and_deep_shapes() {
    fn curvature<S: Shape>(x: &Tensor<S>) -> Vec<f32> {
        hessian(x, |x| x.square().sum()).to_vec()
    }
    let dev = Cpu::default();
    let x: Tensor<(usize,)> = dev.ones_of((2,));
    assert_eq!([curvature(&x), curvature(&x.to_dyn())], [[2.0, 0.0, 0.0, 2.0]; 2]);
    let blocks: Vec<Tensor<(usize, usize)>> = jacobian(&[x.clone(), x][..], |x| &x[0] * 3.0 + &x[1]);
    assert_eq!([blocks[0].to_vec(), blocks[1].to_vec()], [[3.0, 0.0, 0.0, 3.0], [1.0, 0.0, 0.0, 1.0]]);
    // No tuple has eight axes.
    let deep: Tensor<DynShape> = jacobian(&dev.ones::<Rank4<1, 2, 1, 1>, f32>(), |x| x * 2.0);
    assert_eq!((deep.dims(), deep.to_vec()), (&[1, 2, 1, 1, 1, 2, 1, 1][..], vec![2.0, 0.0, 0.0, 2.0]));
}

#[test]
fn a_result_is_a_constant_exactly_where_the_table_has_it() {
    use shapewise::shape::{Minus, Plus, Times};
    fn constant<X: Dim>(size: X) -> (usize, bool) {
        (size.size(), X::STATIC.is_some())
    }
    let cases = [
        // (case, result, size, whether it is a constant)
        ("zero", constant(Const::<7>.minus(Const::<7>)), 0, true),
        ("last of the dense range", constant(Const::<2047>.plus(Const::<1>)), 2048, true),
        ("bins of a transform", constant(Const::<2048>.plus(Const::<1>)), 2049, true),
        ("first gap", constant(Const::<2048>.plus(Const::<2>)), 2050, false),
        ("multiple of 8", constant(Const::<3>.times(Const::<1000>)), 3000, true),
        ("multiple of 8 alone, past 8192", constant(Const::<8192>.plus(Const::<8>)), 8200, false),
        ("multiple of 32", constant(Const::<8192>.plus(Const::<32>)), 8224, true),
        ("multiple of 32 alone, past 65536", constant(Const::<65536>.plus(Const::<32>)), 65568, false),
        ("last entry", constant(Const::<255>.times(Const::<1024>)), 261_120, true),
        ("just past the end", constant(Const::<256>.times(Const::<1024>)), 262_144, false),
        ("far past the end", constant(Vocab.times(Const::<65536>)), 50257 * 65536, false),
        ("back from a name", constant(Vocab.minus(Const::<81>)), 50176, true),
    ];
    for (case, result, size, is_constant) in cases {
        assert_eq!(result, (size, is_constant), "{case}");
    }
}

#[test]
fn a_result_outside_the_table_is_a_run_time_size() {
    let dev = Cpu::seeded(2);
    let frames: Tensor<Rank3<1, 2, 3000>, f64> = dev.normal();
    let (loose, weight) = (frames.to_dyn(), dev.normal::<Rank3<4, 2, 3>, f64>());
    let (window, run_time) = (Window1::<3, 1>::default(), Window::new((3,), (1,)));
    let convolved: Tensor<(Const<1>, Const<4>, usize), f64> = frames.conv(&weight, None, window);
    assert_eq!(convolved.dims(), [1, 4, 2998]);
    assert_eq!(convolved.to_dyn(), loose.conv(&weight, None, run_time));
    let pooled: Tensor<(Const<1>, Const<2>, usize), f64> = frames.max_pool(window);
    assert_eq!(pooled.to_dyn(), loose.max_pool(run_time));
    let spread: Tensor<(Const<1>, Const<4>, usize), f64> =
        frames.conv_transpose(&weight.permute::<1, 0, 2>(), None, window);
    assert_eq!(spread.dims(), [1, 4, 3002]);

    let x: Tensor<Rank2<3, 1001>, f64> = dev.normal();
    let flat: Tensor<(usize,), f64> = x.flatten_over(..);
    assert_eq!((flat.to_vec(), x.view((..,))), (x.to_vec(), flat));
    let joined: Tensor<(Const<3>, usize), f64> = x.cat(At::<1>, &x).cat(At::<1>, &x);
    assert_eq!(joined.dims(), [3, 3003]);
    let product: Tensor<(Const<3>, usize), f64> = x.kron(&dev.ones::<Rank2<1, 3>, f64>());
    assert_eq!(product.dims(), [3, 3003]);
    let padded: Tensor<(Const<3>, usize), f64> = x.pad_over(At::<1>, Const::<2000>, Const::<2>, 0.0);
    assert_eq!(padded.dims(), [3, 3003]);
    let halves: Tensor<(Const<1>, Const<2>, Const<2>, Const<1500>), f64> = frames.unflatten(At::<2>, (Const::<2>, ..));
    assert_eq!(halves.to_vec(), frames.to_vec());

    let beams: Tensor<(Const<5>, Vocab)> = dev.zeros();
    let candidates: Tensor<(usize,)> = beams.flatten_over(..);
    assert_eq!(candidates.len(), 251_285);
}

#[test]
fn names_keep_their_sizes_beside_an_inferred_size_outside_the_table() {
    let x: Tensor<(Batch, Time, Const<3>, Const<1001>)> = Cpu::default().zeros_of((Batch(2), Time(4), Const, Const));
    let moved: Tensor<(usize, Batch, Time)> = x.view((.., Batch(2), Time(4)));
    assert_eq!(moved.dims(), [3003, 2, 4]);
    let swapped = x.try_view((.., Batch(4), Time(2))).unwrap_err().to_string();
    assert!(swapped.contains("`Batch` has size 2 in one and 4 in the other"), "{swapped}");
}
