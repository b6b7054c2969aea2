//! Values, strides and orders at the ends of their ranges.
use crate::{assert_near, assert_refused};
use shapewise::prelude::*;

#[test]
fn spreads_are_right_where_their_squares_leave_f32() {
    let dev = Cpu::default();
    for scale in [2f32.powi(-100), 2f32.powi(62), 2f32.powi(124)] {
        let x = (dev.tensor([3.0f32, 4.0]) * scale).traced();
        assert_eq!((x.norm().item(), x.std(0).item()), (5.0 * scale, 0.5 * scale));
        assert_eq!(x.norm().backward().get(&x).array(), [0.6, 0.8]);
        assert_eq!(x.std(0).backward().get(&x).array(), [-0.5, 0.5]);
        assert_eq!(x.to_dtype::<bf16>().norm().item().to_f32(), 5.0 * scale);
    }
    let many = |pair: [f32; 2]| dev.tensor(pair).broadcast_to((1024, Const::<2>));
    assert_eq!(many([2f32.powi(62), -(2f32.powi(62))]).var(0).item(), 2f32.powi(124));
    assert_eq!(many([f32::MAX; 2]).var(0).item(), 0.0);
}

#[test]
fn a_half_type_compares_with_a_scalar_as_it_would_store_it() {
    fn check<E: Float>() {
        let ends = Cpu::default().tensor([0.0, 1.0]).to_dtype::<E>().clamp(0.1, 0.3);
        assert_eq!((ends.equal(0.1).array(), ends.equal(0.3).array()), ([true, false], [false, true]));
        assert_eq!((ends.less(0.1) | ends.greater(0.3)).array(), [false; 2]);
    }
    check::<f16>();
    check::<bf16>();
    check::<f32>();
}

#[test]
fn a_derivative_of_very_high_order_is_right_or_refused() {
    let x = Cpu::default().tensor(0.0).traced();
    let mut y = x.exp();
    for order in 1..80 {
        match y.try_backward_traced() {
            Ok(gradients) => y = gradients.get(&x),
            refused => {
                assert!(order > 60);
                return assert_refused(refused, &["exp", "order"]);
            }
        }
        assert_eq!(y.item(), 1.0, "order {order}");
    }
}

#[test]
fn a_pooling_window_may_be_nearly_all_padding() {
    let window = Window::new((1 << 62, 1), (1 << 62, 1)).padding((1 << 61, 0));
    assert_eq!(Cpu::default().tensor([[[[1.0], [5.0]]]]).try_max_pool(window).unwrap().to_vec(), [5.0]);
}

#[test]
fn matrix_products_take_zero_and_negative_strides() {
    let dev = Cpu::default();
    let views = |rows: usize, cols: usize| {
        let x = (dev.normal_of::<_, f32>((rows, cols)) * 2).round();
        let across = x.t().contiguous().t();
        let repeated =
            [x.slice((..1, ..)), x.slice((.., ..1)), x.slice((..1, ..1))].map(|x| x.broadcast_to((rows, cols)));
        [x.flip::<0>(), x.flip::<1>(), across.flip::<0>(), across.flip_over(&[0, 1]), x].into_iter().chain(repeated)
    };
    for (m, k, n) in [(1, 9, 1), (1, 9, 5), (5, 9, 1), (6, 1, 5), (6, 2, 5), (3, 4, 3), (17, 19, 21), (1, 256, 512)] {
        for (i, a) in views(m, k).enumerate().step_by(if k > 100 { 4 } else { 1 }) {
            for (j, b) in views(k, n).enumerate() {
                let (left, right) = (a.to_vec(), b.to_vec());
                let at = |at: usize| (0..k).map(|t| left[at / n * k + t] * right[t * n + at % n]).sum::<f32>();
                let want: Vec<_> = (0..m * n).map(at).collect();
                assert_eq!(a.matmul(&b).to_vec(), want, "views {i} and {j} of {m} x {k} x {n}");
            }
        }
    }
}

#[test]
fn classes_are_drawn_as_often_as_they_are_likely() {
    let dev = Cpu::builder().seed(3).build().unwrap();
    let logits = dev.tensor([0.2f32, 0.0, 0.7, 0.1]).ln() + 100;
    let drawn = logits.broadcast_to((4000, Const::<4>)).categorical();
    let shares = [0, 1, 2, 3].map(|class| drawn.equal(class).sum().item() as f64 / 4000.0);
    // Four standard deviations.
    assert_near(&shares, &[0.2, 0.0, 0.7, 0.1], 0.03);
    assert_eq!(shares[1], 0.0);
    assert_refused(dev.tensor([[0.0, 1.0], [0.0, f32::NAN]]).try_categorical(), &["categorical", "row 1", "NaN"]);
    assert_refused(dev.tensor([f32::NEG_INFINITY]).try_categorical(), &["row 0", "-inf"]);
    assert_refused(dev.zeros_of::<_, f32>((2, 0)).try_categorical(), &["axis 1 is empty"]);
    assert_eq!(dev.zeros_of::<_, f32>((0, 2)).categorical().dims(), [0]);
}

#[test]
fn cross_entropy_takes_classes_along_the_last_axis_of_any_rank() {
    let dev = Cpu::default();
    let (logits, classes) = (dev.tensor([[[0.5, 0.25, 0.25]], [[0.125, 0.75, 0.125]]]).ln(), dev.tensor([[1], [2]]));
    let losses = [
        logits.cross_entropy(&classes),
        logits.to_dyn().cross_entropy(&classes),
        logits.to_dyn().cross_entropy(&classes.to_dyn()),
    ];
    assert_near(&losses.map(|loss| loss.item()), &[32f64.ln() / 2.0; 3], 1e-15);
    assert_near(&[dev.tensor([0.75, 0.25]).ln().cross_entropy(&dev.tensor(1)).item()], &[4f64.ln()], 1e-15);
    assert_refused(logits.to_dyn().try_cross_entropy(&classes.t()), &["[2, 1, 3]", "[1, 2]"]);
    assert_refused(dev.tensor(0.0).to_dyn().try_cross_entropy(&dev.tensor(0)), &["cross_entropy", "logits"]);
}

#[test]
fn the_gradient_of_a_half_broadcast_view_is_summed_before_it_is_rounded() {
    type Half<S, T = NoTape> = Tensor<S, bf16, Cpu, T>;
    type Use = fn(Half<Rank1<2>, Traced>, &Half<Rank1<2>>) -> Half<Rank0, Traced>;
    let cases: [(&str, Use); 5] = [
        ("product", |view, w| (view * w).sum()),
        ("matmul", |view, w| view.matmul(w)),
        ("dot", |view, w| view.dot(w)),
        ("further views", |view, w| view.flip::<0>().unsqueeze::<1>().t().matmul(&w.flip::<0>()).sum()),
        ("two uses", |view, w| (&view * w).sum() + (&view * 0.0).sum()),
    ];
    // The shares are `step * step`, which bf16 cannot hold, and `-step`. It can hold their sum.
    let (dev, step) = (Cpu::default(), 1.0 + 2f32.powi(-7));
    let weights = dev.tensor([step, -1.0]).to_dtype::<bf16>();
    for (case, loss) in cases {
        let x = dev.tensor([1.0f32]).to_dtype::<bf16>().traced();
        let loss = loss(x.broadcast_to((Const::<2>,)), &weights) * step;
        assert_eq!(loss.backward().get(&x).array()[0].to_f32(), step * step - step, "{case}");
        assert_eq!(loss.backward_traced().get(&x).array()[0].to_f32(), step * step - step, "{case}");
    }
}
