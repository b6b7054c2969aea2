//! Convolution and pooling, against a loop over the taps of each window.
use crate::draw::{BF16, Draw, F16, F32, F64, cases, check, with_gradients};
use crate::sliding::Sliding;
use shapewise::prelude::*;

#[derive(Clone, Copy)]
struct Windows {
    image: [usize; 2],
    kernel: [usize; 2],
    options: Sliding,
}

impl Windows {
    /// The image is made large enough for one window.
    fn new(image: [usize; 2], kernel: [usize; 2], options: Sliding) -> Self {
        let least =
            |side: usize| ((kernel[side] - 1) * options.dilation[side] + 1).saturating_sub(2 * options.padding[side]);
        Self { image: [0, 1].map(|side| image[side].max(least(side))), kernel, options }
    }

    fn places(&self) -> [usize; 2] {
        let Sliding { stride, padding, dilation, .. } = self.options;
        [0, 1].map(|i| (self.image[i] + 2 * padding[i] - (self.kernel[i] - 1) * dilation[i] - 1) / stride[i] + 1)
    }

    /// For each window, the pixel under each tap; `None` in the padding.
    fn pixels(&self) -> Vec<Vec<Option<usize>>> {
        let (Sliding { stride, padding, dilation, .. }, [rows, cols]) = (self.options, self.places());
        let along = |side: usize, place: usize, tap: usize| {
            (place * stride[side] + tap * dilation[side]).checked_sub(padding[side]).filter(|&at| at < self.image[side])
        };
        let pixel = |window: usize, tap: usize| {
            Some(
                along(0, window / cols, tap / self.kernel[1])? * self.image[1]
                    + along(1, window % cols, tap % self.kernel[1])?,
            )
        };
        (0..rows * cols)
            .map(|window| (0..self.kernel[0] * self.kernel[1]).map(|tap| pixel(window, tap)).collect())
            .collect()
    }
}

/// `inputs` and `outputs` are the channels of a group.
fn convolve<E: Float>(draw: &mut Draw, windows: &Windows, [batch, inputs, outputs]: [usize; 3], tolerance: f64) {
    let (Windows { image: [h, w], kernel, options }, [rows, cols], pixels) =
        (*windows, windows.places(), windows.pixels());
    let (channels, taps) = (options.groups * outputs, kernel[0] * kernel[1]);
    let mut x = draw.operand::<E>(&[batch, options.groups * inputs, h, w]);
    let mut weight = draw.operand::<E>(&[channels, inputs, kernel[0], kernel[1]]);
    let (bias, mut incoming) = (draw.operand::<E>(&[channels]), draw.operand::<E>(&[batch, channels, rows, cols]));
    draw.poison(&mut [&mut x, &mut weight, &mut incoming]);

    let [mut out, mut of_x, mut of_weight, mut of_bias] =
        [&incoming, &x, &weight, &bias].map(|like| vec![0.0; like.values.len()]);
    for (at, gradient) in incoming.values.iter().enumerate() {
        let (plane, window) = (at / pixels.len(), &pixels[at % pixels.len()]);
        let channel = plane % channels;
        out[at] = bias.values[channel];
        of_bias[channel] += gradient;
        for input in 0..inputs {
            for (tap, pixel) in window.iter().enumerate() {
                let pixel = pixel.map(|pixel| (plane / outputs * inputs + input) * h * w + pixel);
                let (value, tap) =
                    (pixel.map_or(0.0, |pixel| x.values[pixel]), (channel * inputs + input) * taps + tap);
                out[at] += value * weight.values[tap];
                of_weight[tap] += value * gradient;
                if let Some(pixel) = pixel {
                    of_x[pixel] += gradient * weight.values[tap];
                }
            }
        }
    }
    check(&[out, of_x, of_weight, of_bias], tolerance, |dev| {
        let [x, weight, bias] = [&x, &weight, &bias].map(|operand| operand.on::<E, _>(dev));
        let result = x.conv(&weight, Some(&bias.with_shape()), options.window(kernel));
        with_gradients(&result, &incoming, &[&x, &weight, &bias])
    });
}

fn any_options(draw: &mut Draw) -> Sliding {
    let mut pair = |choices: &[usize]| [(); 2].map(|()| draw.one_of(choices));
    Sliding::padded(pair(&[0, 1, 1, 2, 4])).stride(pair(&[1, 1, 1, 2, 2, 3, 5])).dilation(pair(&[1, 1, 1, 2]))
}

fn direct<E: Float>(draw: &mut Draw, tolerance: f64) {
    let (kernel, options) = match draw.one_in(4) {
        true => ([1, 1], Sliding::padded([0; 2])),
        false => ([(); 2].map(|()| draw.one_of(&[1, 2, 3, 3, 4])), any_options(draw)),
    };
    let image = [draw.near(&[2, 7, 12]), draw.near(&[2, 7, 16])];
    let windows = Windows::new(image, kernel, options.groups(draw.one_of(&[1, 1, 2])));
    let sizes = [draw.one_of(&[1, 3]), draw.near(&[2, 5, 16]), draw.near(&[3, 6, 16])];
    convolve::<E>(draw, &windows, sizes, tolerance);
}

#[test]
fn by_products_of_patches() {
    cases(36, |draw| direct::<f32>(draw, F32));
    cases(10, |draw| direct::<f64>(draw, F64));
    cases(6, |draw| direct::<bf16>(draw, BF16));
    cases(3, |draw| direct::<f16>(draw, F16));
    // More terms than a slab, on a plane with one position past its whole vectors.
    let strided = Windows::new([14, 14], [3, 3], Sliding::padded([1; 2]).stride([2, 2]));
    cases(1, |draw| convolve::<f32>(draw, &strided, [1, 131, 13], F32));
}

#[test]
fn by_winograds_method() {
    for (count, image, channels) in
        [(8, [7, 8], [17, 17]), (2, [7, 8], [65, 17]), (2, [7, 8], [17, 65]), (1, [17, 19], [17, 17])]
    {
        cases(count, |draw| {
            let options = Sliding::padded([(); 2].map(|()| draw.one_of(&[1, 1, 2])));
            let windows = Windows::new(image.map(|size| draw.near(&[size])), [3, 3], options);
            let [inputs, outputs] = channels.map(|size| draw.near(&[size]));
            convolve::<f32>(draw, &windows, [1 + usize::from(count > 2), inputs, outputs], F32);
        });
    }
}

fn depthwise<E: Float>(draw: &mut Draw, tolerance: f64) {
    let kernel = draw.one_of(&[[3, 3], [3, 3], [5, 5], [7, 7], [3, 1], [2, 4], [1, 70]]);
    let options = if draw.one_in(2) { any_options(draw) } else { Sliding::padded([kernel[0] / 2; 2]) };
    let image = [draw.near(&[3, 7, 14, 18]), draw.near(&[3, 8, 16, 33])];
    let windows = Windows::new(image, kernel, options.groups(draw.one_of(&[1, 5])));
    let sizes = [draw.one_of(&[1, 2]), 1, draw.one_of(&[1, 1, 2])];
    convolve::<E>(draw, &windows, sizes, tolerance);
}

#[test]
fn depthwise_by_planes() {
    cases(40, |draw| depthwise::<f32>(draw, F32));
    cases(12, |draw| depthwise::<f64>(draw, F64));
    cases(4, |draw| depthwise::<bf16>(draw, BF16));
}

/// Square filters that move by one or two read their planes in place, with any padding up to a limit.
fn depthwise_in_place<E: Float>(draw: &mut Draw, tolerance: f64) {
    let side = draw.one_of(&[2, 3, 3, 5, 7]);
    let padding = [draw.one_of(&[0, 1, side / 2, 9]), draw.one_of(&[0, 1, side / 2, side, 8, 9])];
    let image = [draw.near(&[2, 7, 14, 20, 29]), draw.near(&[2, 8, 16, 32, 65])];
    let options = Sliding::padded(padding).stride([draw.one_of(&[1, 2]); 2]).groups(draw.one_of(&[1, 2, 5]));
    let sizes = [draw.one_of(&[1, 3]), 1, draw.one_of(&[1, 1, 3])];
    convolve::<E>(draw, &Windows::new(image, [side, side], options), sizes, tolerance);
}

#[test]
fn depthwise_by_bands() {
    cases(60, |draw| depthwise_in_place::<f32>(draw, F32));
    cases(4, |draw| depthwise_in_place::<bf16>(draw, BF16));
}

fn pool<E: Float>(draw: &mut Draw, tolerance: f64) {
    let kernel = draw.one_of(&[[2, 2], [2, 2], [3, 3], [1, 4], [5, 2], [2, 7]]);
    let (stride, padding) =
        (draw.one_of(&[[2, 2], [2, 2], [1, 1], [3, 1], [1, 5]]), kernel.map(|size| draw.one_of(&[0, size / 2])));
    let image = [draw.near(&[2, 9, 15]), draw.near(&[4, 16, 32, 66])];
    let windows = Windows::new(image, kernel, Sliding::padded(padding).stride(stride));
    let ([h, w], [rows, cols], pixels) = (windows.image, windows.places(), windows.pixels());
    let (mut x, incoming) = (draw.operand::<E>(&[2, 3, h, w]), draw.operand::<E>(&[2, 3, rows, cols]));
    draw.poison(&mut [&mut x]);

    let [mut maxima, mut of_maxima, mut means, mut of_means] =
        [&incoming, &x, &incoming, &x].map(|like| vec![0.0; like.values.len()]);
    for (at, gradient) in incoming.values.iter().enumerate() {
        let window = pixels[at % pixels.len()].iter().flatten().map(|pixel| at / pixels.len() * h * w + pixel);
        let keeps = |best: usize, other: usize| x.values[best].is_nan() || x.values[best] >= x.values[other];
        let best = window.clone().reduce(|best, other| if keeps(best, other) { best } else { other }).unwrap();
        maxima[at] = x.values[best];
        of_maxima[best] += gradient;
        for pixel in window {
            means[at] += x.values[pixel] / pixels[0].len() as f64;
            of_means[pixel] += gradient / pixels[0].len() as f64;
        }
    }
    check(&[maxima, of_maxima, means, of_means], tolerance, |dev| {
        let x = x.on::<E, _>(dev);
        let window = Window::new(DynShape::new(&kernel), DynShape::new(&stride)).padding(DynShape::new(&padding));
        [x.max_pool(window), x.avg_pool(window, true)]
            .map(|result| with_gradients(&result.to_dyn(), &incoming, &[&x]))
            .concat()
    });
}

#[test]
fn pooling() {
    cases(40, |draw| pool::<f32>(draw, F32));
    cases(12, |draw| pool::<f64>(draw, F64));
    cases(4, |draw| pool::<bf16>(draw, BF16));
}
