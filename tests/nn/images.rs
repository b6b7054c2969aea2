//! Convolution and pooling against plain loops, at sizes that span several tiles. Small whole numbers make sums exact.
use crate::sliding::Sliding;
use shapewise::prelude::*;

fn whole_numbers<E: Float>(dev: &Cpu, dims: &[usize]) -> Tensor<DynShape, E> {
    (dev.uniform_of::<_, f32>(DynShape::new(dims)) * 7 - 3.5).round().to_dtype()
}

/// Each position in an array of these sizes, in row-major order.
fn positions<const N: usize>(dims: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..dims.iter().product())
        .map(move |at: usize| std::array::from_fn(|axis| at / dims[axis + 1..].iter().product::<usize>() % dims[axis]))
}

fn check_convolution<E: Float>(case: &str, images: [usize; 4], filters: [usize; 4], options: Sliding) {
    let dev = Cpu::builder().threads(3).build().unwrap();
    let (x, weight) = (whole_numbers::<E>(&dev, &images).traced(), whole_numbers::<E>(&dev, &filters).traced());
    let y = x.conv(&weight, None, options.window([filters[2], filters[3]]));
    let cotangent = whole_numbers::<E>(&dev, y.dims());
    let gradients = y.backward_with(&cotangent);
    let [xs, ws, ys, gs, dxs, dws] =
        [x.detach(), weight.detach(), y.detach(), cotangent, gradients.get(&x), gradients.get(&weight)]
            .map(|tensor| tensor.to_dtype::<f64>().to_vec());

    let [mut want_y, mut want_dx, mut want_dw] = [&ys, &xs, &ws].map(|values| vec![0.0; values.len()]);
    let (terms, [_, channels, h, w]): (Vec<_>, _) = (positions([filters[1], filters[2], filters[3]]).collect(), images);
    for (out, [n, o, row, col]) in positions(y.dims().try_into().unwrap()).enumerate() {
        for (term, &[c, down, across]) in terms.iter().enumerate() {
            let along = |side: usize, at: usize, step: usize| {
                (at * options.stride[side] + step * options.dilation[side]).wrapping_sub(options.padding[side])
            };
            let (i, j) = (along(0, row, down), along(1, col, across));
            if i < h && j < w {
                let channel = o / (filters[0] / options.groups) * filters[1] + c;
                let (pixel, tap) = (((n * channels + channel) * h + i) * w + j, o * terms.len() + term);
                want_y[out] += xs[pixel] * ws[tap];
                want_dx[pixel] += gs[out] * ws[tap];
                want_dw[tap] += gs[out] * xs[pixel];
            }
        }
    }
    assert!(ys == want_y, "{case}: outputs");
    assert!(dxs == want_dx, "{case}: gradient of the images");
    assert!(dws == want_dw, "{case}: gradient of the filters");
}

#[test]
fn convolution_and_its_gradients_equal_plain_loops() {
    let (plain, padded) = (Sliding::padded([0; 2]), Sliding::padded([1; 2]));
    let cases = [
        // (case, images, filters, options)
        ("several chunks and bands", [2, 35, 21, 19], [5, 35, 3, 3], padded),
        ("many images", [37, 2, 14, 14], [17, 2, 3, 3], padded),
        ("groups of several chunks", [2, 26, 20, 23], [6, 13, 5, 5], plain.groups(2)),
        ("depthwise", [3, 6, 18, 33], [6, 1, 3, 3], padded.groups(6)),
        ("strided and dilated", [2, 3, 61, 47], [4, 3, 2, 3], padded.stride([2, 3]).dilation([3, 2])),
        ("dilated past a block", [1, 2, 30, 50], [3, 2, 2, 3], plain.dilation([5, 19])),
        ("rows longer than a tile", [1, 1, 4, 300], [2, 1, 1, 4], plain),
        ("a window larger than a tile", [2, 2, 20, 20], [2, 2, 17, 18], plain),
        ("pointwise", [2, 300, 3, 3], [9, 300, 1, 1], plain),
    ];
    for (case, images, filters, options) in cases {
        check_convolution::<f32>(case, images, filters, options);
        check_convolution::<f64>(case, images, filters, options);
    }
}

#[test]
fn pooling_by_halves_takes_the_first_maximum_of_each_square() {
    let dev = Cpu::builder().threads(3).build().unwrap();
    for [n, c, h, w] in [[9, 16, 14, 14], [2, 3, 7, 75], [1, 1, 2, 32], [40, 9, 3, 3]] {
        let x = whole_numbers::<f32>(&dev, &[n, c, h, w]).traced();
        let (y, values) = (x.max_pool(Window2::<2, 2>::default()), x.to_vec());
        let (mut maxima, mut slopes) = (Vec::new(), vec![0.0; values.len()]);
        for [plane, row, col] in positions([n * c, h / 2, w / 2]) {
            let square = [0, 1, w, w + 1].map(|offset| (plane * h + 2 * row) * w + 2 * col + offset);
            let first = square.into_iter().reduce(|a, b| if values[b] > values[a] { b } else { a }).unwrap();
            maxima.push(values[first]);
            slopes[first] = 1.0;
        }
        assert!(y.to_vec() == maxima && y.sum().backward().get(&x).to_vec() == slopes, "{:?}", x.dims());
    }
}

#[test]
fn a_product_with_a_transposed_view_equals_that_with_its_copy() {
    let dev = Cpu::builder().threads(3).build().unwrap();
    for [rows, terms, cols] in [[16, 16, 16], [33, 601, 70], [130, 257, 19]] {
        let (a, b) = (whole_numbers::<f32>(&dev, &[2, rows, terms]), whole_numbers::<f32>(&dev, &[2, cols, terms]));
        assert!(a.matmul(&b.t()) == a.matmul(&b.t().contiguous()), "{rows} x {terms} x {cols}");
    }
}
