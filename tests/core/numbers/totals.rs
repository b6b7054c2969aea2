//! Many small additions to one total.
use super::*;

const TENTH: f64 = 0.1f32 as f64;
/// The stand-in for a GPU is too slow to sort a million keys.
const TERMS: usize = if cfg!(on_cuda) { 10_000 } else { 1_000_000 };

fn tenths(dims: &[usize]) -> Dyn<f32, NoTape> {
    device().full_of(DynShape::new(dims), 0.1)
}

fn assert_totals(case: &str, got: &Dyn<f32, NoTape>, terms: usize, ulps: f64) {
    assert_within(case, got, &vec![TENTH * terms as f64; got.len()], ulps);
}

#[test]
fn scatter_add_loses_no_small_terms() {
    let dev = device();
    let (index, zero) = (dev.zeros_of::<_, i64>(DynShape::new(&[TERMS])), tenths(&[1]) * 0.0);
    assert_totals("one element", &zero.scatter_add(0, &index, &tenths(&[TERMS])), TERMS, 1.0);

    // Rounding errors are kept one way for a small table, and another for a large one.
    for (rows, cols) in [(3, 1), (3, 300), (9000, 1), (2000, 260)] {
        let table = dev.full_of(DynShape::new(&[rows, cols]), 2f32.powi(25));
        let targets = (0..200 * cols).map(|at| ((at / cols + at % cols) % 2 * (rows - 1)) as i64).collect();
        let index = dev.tensor_from_vec(targets, DynShape::new(&[200, cols]));
        let gains = table.scatter_add(0, &index, &dev.ones_of(DynShape::new(&[200, cols]))) - &table;
        let want: Vec<_> = (0..rows * cols).map(|at| if at / cols % (rows - 1) == 0 { 100.0 } else { 0.0 }).collect();
        assert_within("onto a large total", &gains, &want, 0.0);
    }
}

#[test]
fn the_gradient_of_a_lookup_loses_no_small_terms() {
    let (dev, terms) = (device(), TERMS / 100);
    for (rows, cols) in [(2, 260), (10 * terms, 3)] {
        let table = tenths(&[rows, cols]).traced();
        let picked = table.index_select_over(0, &dev.ones_of::<_, i64>((terms,)));
        let gradient = picked.backward_with(&tenths(&[terms, cols])).get(&table);
        assert_totals("index_select", &gradient.sum_over(0), terms, 1.0);
    }
}

#[test]
fn running_and_sparse_sums_lose_no_small_terms() {
    assert_totals("cumsum", &tenths(&[TERMS]).cumsum_over(0).max_over(0), TERMS, 2.0);
    let row = tenths(&[1, TERMS]).to_sparse();
    assert_totals("sparse matmul", &row.matmul(&(tenths(&[TERMS, 2]) * 0.0 + 1.0)), TERMS, 16.0);
}

/// A GPU leaves these sums to cuBLAS.
#[cfg(not(on_cuda))]
#[test]
fn a_long_inner_axis_loses_no_small_terms() {
    // Runs of 4096 terms are still added plainly.
    let ulps = 512.0;
    for (m, n) in [(1, 1), (1, 3), (3, 1), (2, 2)] {
        let ones = tenths(&[TERMS, n]) * 0.0 + 1.0;
        assert_totals("matmul", &tenths(&[m, TERMS]).matmul(&ones), TERMS, ulps);
        assert_totals("transposed", &tenths(&[TERMS, m]).t().matmul(&ones), TERMS, ulps);
    }
    for dims in [[1, 1, 1, TERMS], [TERMS / 10, 1, 1, 10]] {
        let weight = tenths(&[1, 1, 1, 1]).traced();
        let gradient = tenths(&dims)
            .conv(&weight, None, Window::new(DynShape::new(&weight.dims()[2..]), DynShape::new(&[1, 1])))
            .sum()
            .backward()
            .get(&weight);
        assert_totals("the gradient of a filter", &gradient, TERMS, ulps);
    }
}

#[test]
fn overlapping_windows_lose_no_small_terms() {
    for (kernel, stride, dilation) in [([1, 1000], [1, 1], [1, 1]), ([20, 40], [2, 1], [1, 2])] {
        let places = [0, 1].map(|side| kernel[side] + 1);
        let [h, w] = [0, 1].map(|side| (places[side] - 1) * stride[side] + (kernel[side] - 1) * dilation[side] + 1);
        let (image, window) = (
            tenths(&[1, 1, h, w]).traced(),
            Window::new(DynShape::new(&kernel), DynShape::new(&stride)).dilation(DynShape::new(&dilation)),
        );
        let gradient = image.conv(&tenths(&[1, 1, kernel[0], kernel[1]]), None, window).sum().backward().get(&image);
        let windows_on = |side: usize, at: usize| {
            let starts = (0..kernel[side]).filter_map(|tap| at.checked_sub(tap * dilation[side]));
            starts.filter(|start| start % stride[side] == 0 && start / stride[side] < places[side]).count() as f64
        };
        let want: Vec<_> = (0..h * w).map(|at| TENTH * windows_on(0, at / w) * windows_on(1, at % w)).collect();
        assert_within("the gradient of an image", &gradient, &want, 4.0);
    }
    let image = tenths(&[1, 1, 41, 41]).traced();
    let gradient = image.avg_pool(Window2::<21, 1>::default(), true).sum().backward().get(&image);
    assert_within("avg_pool", &gradient.max_over(&[0, 1, 2, 3]), &[1.0], 2.0);
}
