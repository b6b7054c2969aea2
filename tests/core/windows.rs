//! Convolution and pooling with windows in types.
use shapewise::nn::{AvgPool, Conv, ConvTranspose, FlattenFrom, MaxPool};
use shapewise::prelude::*;
use shapewise::shape::{Ceil, Floor, Grouped, Slides, SlidesTransposed};
use shapewise::testing::{assert_close, gradcheck};

/// The sizes that the ops give at run time: of a convolution, a pooling that rounds up, and a transposed convolution.
fn run_time_sizes([size, kernel, stride, padding, dilation]: [usize; 5]) -> [Option<usize>; 3] {
    let dev = Cpu::default();
    let (x, weight) = (dev.zeros_of::<_, f32>((0, 1, size)), dev.zeros_of((1, 1, kernel)));
    let window = Window::new((kernel,), (stride,)).padding((padding,)).dilation((dilation,));
    let results = [
        x.try_conv(&weight, None, window),
        x.try_max_pool(window.ceil()),
        x.try_conv_transpose(&weight, None, window.output_padding((stride - 1,))),
    ];
    results.map(|result| result.ok().map(|y| y.shape().2))
}

/// Runs the last item, a macro, on each combination of one number from every list.
macro_rules! grid {
    ([$($chosen:tt)*] $case:ident) => { $case!($($chosen)*) };
    ($chosen:tt [$($next:tt)*] $($rest:tt)*) => { grid!(@each $chosen [$($next)*] [$($rest)*]) };
    (@each $chosen:tt [$($next:tt)*] $rest:tt) => { $(grid!(@one $chosen $next $rest);)* };
    (@one [$($chosen:tt)*] $next:tt [$($rest:tt)*]) => { grid!([$($chosen)* $next] $($rest)*) };
}

#[test]
fn the_sizes_in_types_are_those_of_run_time() {
    let mut cases = Vec::new();
    macro_rules! case {
        ($n:tt $k:tt $s:tt $p:tt $d:tt) => {
            cases.push(
                (
                    [$n, $k, $s, $p, $d],
                    [
                        <Const<$n> as Slides<Const<$k>, Const<$s>, Const<$p>, Const<$d>, Floor>>::Output::STATIC,
                        <Const<$n> as Slides<Const<$k>, Const<$s>, Const<$p>, Const<$d>, Ceil>>::Output::STATIC,
                        <Const<$n> as SlidesTransposed<
                            Const<$k>,
                            Const<$s>,
                            Const<$p>,
                            Const<$d>,
                            Const<{ $s - 1 }>,
                        >>::Output::STATIC,
                    ],
                ),
            )
        };
    }
    grid!([] [9 10 11 224] [2 3 5] [1 2 3] [0 1] [1 2] case);
    grid!([] [1 2 7] [1] [1 2 4] [0] [1] case);
    assert_eq!(cases.len(), 153);
    for (sizes, in_types) in cases {
        assert_eq!(in_types, run_time_sizes(sizes), "{sizes:?}");
    }
}

#[test]
fn layers_keep_constants_and_names() {
    dims!(Batch, Height);
    let dev = Cpu::seeded(0);
    let depthwise: Conv<Const<4>, Const<8>, Grouped<Window2<3, 2, 1>, Const<4>>> =
        Conv::new(&dev, Const, Const, Default::default());
    assert_eq!(depthwise.weight.tensor().shape(), (Const::<8>, Const::<1>, Const::<3>, Const::<3>));
    let up = ConvTranspose::new(
        &dev,
        Const::<8>,
        Const::<2>,
        Window2::<3, 2, 1>::default().output_padding((Const::<1>, Const::<1>)),
    );
    let model = (depthwise, up, MaxPool(Window2::<3, 2>::default().ceil()), AvgPool::new(Window2::<2, 2>::default()));

    let x: Tensor<(Batch, Const<4>, Const<12>, Const<12>)> = dev.normal_of((Batch(2), Const, Const, Const));
    let constant: Tensor<(Batch, Const<18>)> = FlattenFrom::<1>.forward(model.forward(&x));
    let loose: Tensor<(Batch, Const<2>, Height, usize)> =
        model.forward(x.with_shape::<(Batch, Const<4>, Height, usize)>());
    assert_eq!(constant.to_vec(), loose.to_vec());
    assert_eq!(constant.to_vec(), model.forward(x.to_dyn()).to_vec());

    let gradients = model.grad(|model| model.forward(&x).sum());
    assert!(model.0.weight.gradient(&gradients).unwrap().norm().item() > 0.0);
    assert_eq!(model.to_device(&dev).forward(&x), model.forward(&x));
}

#[test]
fn volumes_have_second_derivatives() {
    let dev = Cpu::seeded(3);
    let (x, weight) = (dev.normal::<Rank5<1, 2, 3, 2, 3>, f64>(), dev.normal::<Rank5<2, 1, 2, 2, 2>, f64>());
    let window = Window3::<2, 2, 1>::default();
    gradcheck((&x, &weight), |(x, weight)| {
        let (_, by_weight) = grad((&x, &weight), |(x, weight)| {
            let grouped = window.groups(Const::<2>);
            let y = x.conv(&weight, None, grouped).conv_transpose(&weight, None, grouped);
            (y.max_pool(window) * y.avg_pool(window, false)).sum()
        });
        by_weight
    })
    .unwrap();
}

#[test]
fn a_constant_window_gives_what_a_run_time_one_does() {
    let dev = Cpu::seeded(4);
    let (x, weight) = (dev.normal::<Rank4<2, 3, 9, 8>, f32>(), dev.normal::<Rank4<4, 3, 3, 3>, f32>());
    let window: DynWindow = Window::new((3, 3), (2, 2)).padding((1, 1)).to_dyn();
    let y: Tensor<Rank4<2, 4, 5, 4>> = x.conv(&weight, None, Window2::<3, 2, 1>::default());
    assert_close!(y.to_dyn(), x.conv(&weight, None, window).to_dyn());
}

#[test]
fn a_window_that_makes_no_sense_is_an_error() {
    let dev = Cpu::default();
    let (x, weight) = (dev.zeros_of::<_, f32>((1, 2, 1)), dev.zeros_of((2, 2, 1)));
    let (one, huge) = (Window::new((1,), (1,)), usize::MAX / 2);
    let errors = [
        (x.try_conv(&weight, None, Window::new((1,), (0,))).map(drop), "must have no 0"),
        (x.try_conv(&weight, None, one.groups(0)).map(drop), "0 groups"),
        (x.try_conv(&weight, None, one.padding((huge,))).map(drop), "too large"),
        (x.try_conv(&weight, None, Window::new((3,), (1,)).padding((1,))).map(drop), "the window's kernel [3]"),
        (weight.t().try_conv_transpose(&x, None, Window::new((1,), (usize::MAX,))).map(drop), "too large"),
        (x.try_max_pool(Window::new((2,), (1,)).padding((1,)).dilation((2,))).map(drop), "only padding"),
        (x.try_avg_pool(one.padding((1,)), true).map(drop), "only padding"),
        (x.try_max_pool(Window::new(DynShape::new(&[1]), DynShape::new(&[1, 1]))).map(drop), "one size of each kind"),
        (Conv::<_, _, _>::try_typed(&dev, 3, 4, one.groups(2)).map(drop), "2 groups must divide"),
    ];
    for (result, text) in errors {
        let message = result.expect_err(text).to_string();
        assert!(message.contains(text), "{message}");
    }
}
