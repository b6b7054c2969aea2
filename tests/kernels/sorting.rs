//! Sorting and top-k, against the standard library's stable sort.
use crate::draw::{Draw, cases, check};
use shapewise::ops::Order;
use shapewise::prelude::*;

/// Each value, and its sign, so that the zeros differ.
fn with_signs(values: Vec<f64>) -> [Vec<f64>; 2] {
    let signs = values.iter().map(|x| f64::from(x.is_sign_negative() && !x.is_nan())).collect();
    [values, signs]
}

fn sorts<E: Float>(draw: &mut Draw, len: usize) {
    let (rows, order) =
        (if len < 600 { draw.one_of(&[1, 5]) } else { 1 }, draw.one_of(&[Order::Ascending, Order::Descending]));
    let (mut x, k) = (draw.operand::<E>(&[rows, len]), draw.one_of(&[0, 1, 7, 50, len]).min(len));
    match draw.one_of(&["distinct", "few", "special", "rising"]) {
        "few" => x.values.iter_mut().for_each(|x| *x = (*x * 2.0).round()),
        "special" => x
            .values
            .iter_mut()
            .step_by(3)
            .for_each(|x| *x = draw.one_of(&[f64::NAN, -f64::NAN, f64::INFINITY, -f64::INFINITY])),
        "rising" => x.values.sort_by(f64::total_cmp),
        _ => {}
    }
    let (mut values, mut places, mut top) = (Vec::new(), Vec::new(), Vec::new());
    for row in x.values.chunks(len) {
        let rising = |a: usize, b: usize| row[a].partial_cmp(&row[b]).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan()));
        let mut sorted: Vec<_> = (0..len).collect();
        sorted.sort_by(|&a, &b| if order == Order::Ascending { rising(a, b) } else { rising(b, a) });
        values.extend(sorted.iter().map(|&at| row[at]));
        places.extend(sorted.iter().map(|&at| at as f64));
        top.extend(sorted[..k].iter().map(|&at| at as f64));
    }
    check(&[with_signs(values), [places, top]].concat(), 0.0, |dev| {
        let x = x.on::<E, _>(dev).detach();
        let places = [x.argsort(1, order), x.topk(1, k, order).1].map(|places| places.to_dtype().to_vec());
        [with_signs(x.sort(1, order).to_dtype().to_vec()), places].concat()
    });
}

#[test]
fn rows_of_every_length_and_pattern() {
    let edges = [2, 21, 64, 128, 256, 512, 640, 1024, 1280, 2048];
    cases(30, |draw| {
        let len = draw.near(&edges);
        sorts::<f32>(draw, len);
    });
    cases(8, |draw| {
        let len = draw.near(&edges);
        sorts::<f64>(draw, len);
    });
}

#[test]
fn a_row_too_long_for_one_network() {
    const LEN: i32 = 70_001;
    let x: Tensor<_, _> = (0..LEN).map(|i| i * 7919 % LEN - 9).collect();
    assert!(x.sort(At::<0>, Order::Ascending).iter().eq(-9..LEN - 9));
}
