//! Formulas that a plan moves into a product or a convolution, against the same ops run one by one.
use crate::programs::Choices;
use crate::{Dyn, normal, steps};
use shapewise::device::SimdLevel;
use shapewise::prelude::*;
use shapewise::shape::Grouped;

/// For each seed, a device at one of the SIMD levels, on one thread or several.
fn seeds_and_devices(count: u64) -> impl Iterator<Item = (u64, Cpu)> {
    let on = |level| [1, 3].map(|threads| Cpu::builder().simd(level).threads(threads).build().unwrap());
    let devices: Vec<_> = SimdLevel::available().flat_map(on).collect();
    (0..count).map(move |seed| (seed, devices[seed as usize % devices.len()].clone()))
}

/// Now and then one element is NaN or infinite.
fn poisoned<E: Float>(choices: &mut Choices, x: Dyn<E>) -> Dyn<E> {
    let mut values = x.to_dtype::<f64>().to_vec();
    let at = choices.below(values.len());
    values[at] = choices.one_of(&[values[at], values[at], values[at], values[at], f64::NAN, f64::INFINITY]);
    x.device().tensor_from_vec(values, DynShape::new(x.dims())).to_dtype()
}

#[track_caller]
fn assert_same<E: Float>(got: &Dyn<E>, want: &Dyn<E>, seed: u64) {
    assert_eq!(got.dims(), want.dims());
    let [got, want] = [got, want].map(|x| x.to_dtype::<f64>().to_vec());
    for (i, (got, want)) in got.into_iter().zip(want).enumerate() {
        assert!(got == want || (got.is_nan() && want.is_nan()), "seed {seed}: element {i} is {got}, not {want}");
    }
}

/// A square window, padded so that a stride of 1 keeps the size.
fn same_size(kernel: usize, stride: usize) -> DynWindow {
    Window::new((kernel, kernel), (stride, stride)).padding((kernel / 2, kernel / 2)).to_dyn()
}

/// Two convolutions, each with a `BatchNorm`, and a residual around the second.
fn block<E: Float>(first: Grouped<DynWindow, usize>, inputs: Vec<Dyn<E>>) -> Dyn<E> {
    let [x, first_filters, second_filters, scale, shift] = &inputs[..] else { unreachable!() };
    let hidden = (x.conv(first_filters, None, first) * scale + shift).relu();
    let second = same_size(second_filters.dims()[2], 1);
    let bias = shift.flatten().with_shape();
    ((hidden.conv(second_filters, Some(&bias), second) - shift) * scale + hidden).relu()
}

fn convolutions<E: Float>(seed: u64, dev: &Cpu) -> String {
    let mut choices = Choices(seed);
    let (batch, groups, stride) =
        (choices.one_of(&[1, 1, 2]), choices.one_of(&[1, 1, 1, 2]), choices.one_of(&[1, 1, 2]));
    let [inputs, outputs] = [(); 2].map(|()| choices.one_of(&[1, 3, 16, 19, 33]));
    let [height, width] = [(); 2].map(|()| choices.one_of(&[5, 8, 13, 18]));
    let [first, second] = [(); 2].map(|()| choices.one_of(&[1, 3, 3, 3]));
    let channels = groups * outputs;
    let inputs = [
        poisoned(&mut choices, normal::<E>(dev, &[batch, groups * inputs, height, width])),
        normal(dev, &[channels, inputs, first, first]),
        normal(dev, &[channels, channels, second, second]),
        normal(dev, &[channels, 1, 1]),
        normal(dev, &[channels, 1, 1]),
    ];
    let window = same_size(first, stride).groups(groups);
    let compiled = compile(move |inputs| block(window, inputs));
    assert_same(&compiled.call(&inputs[..]), &block(window, inputs.to_vec()), seed);
    compiled.plan(&inputs[..]).to_string()
}

#[test]
fn convolutions_take_their_epilogues_and_keep_channels_last() {
    let either =
        |(seed, dev)| if seed % 5 == 0 { convolutions::<f64>(seed, &dev) } else { convolutions::<f32>(seed, &dev) };
    let plans: Vec<_> = seeds_and_devices(80).map(either).collect();
    for words in ["then mul, add, relu", "then sub, mul, add, relu", "channels last"] {
        assert!(plans.iter().any(|plan| plan.contains(words)), "no plan has `{words}`");
    }
}

fn products<E: Float>(seed: u64, dev: &Cpu) {
    let mut choices = Choices(seed);
    let [rows, terms, cols] = [(); 3].map(|()| choices.one_of(&[1, 3, 17, 40, 70, 131]));
    let batch = choices.one_of(&[1, 1, 3]);
    let mut matrix = |rows, cols| match choices.below(2) {
        0 => normal::<E>(dev, &[batch, rows, cols]),
        _ => normal::<E>(dev, &[batch, cols, rows]).t(),
    };
    let mut inputs =
        [matrix(rows, terms), matrix(terms, cols), matrix(rows, cols), matrix(rows, 1), normal(dev, &[cols])];
    inputs[2] = poisoned(&mut choices, inputs[2].clone());
    let function = |inputs: Vec<Dyn<E>>| {
        let [a, b, residual, column, row] = &inputs[..] else { unreachable!() };
        (a.matmul(b) + row).gelu() * column + residual * 0.5
    };
    // A product of few elements joins a sequence, which adds in its own order.
    if batch * rows * cols > 256 {
        let compiled = compile(function);
        let plan = compiled.plan(&inputs[..]);
        // A narrow result has its formula as a second step.
        assert_eq!(steps(&plan).len(), if cols < 64 { 2 } else { 1 }, "{plan}");
        assert_same(&compiled.call(&inputs[..]), &function(inputs.to_vec()), seed);
    }
}

#[test]
fn products_take_their_epilogues() {
    for (seed, dev) in seeds_and_devices(120) {
        if seed % 5 == 0 { products::<f64>(seed, &dev) } else { products::<f32>(seed, &dev) }
    }
}

#[test]
fn sums_that_are_read_twice_are_kept() {
    let function = |x: Dyn| {
        let product = x.matmul(&x);
        (product.relu(), product.t() + &product)
    };
    let x = normal(&Cpu::default(), &[40, 40]);
    assert_eq!(compile(function).call(&x), function(x));
}
