//! LSTM and GRU against a loop of plain ops.
use crate::draw::{Draw, Dyn, F32, F64, Operand, cases, check, with_gradients};
use shapewise::ops::Direction;
use shapewise::prelude::*;

/// The outputs, with the last `c` added to each so that it has a gradient too.
fn by_kernel<E: Float>([x, h, c, w_ih, w_hh, b_ih, b_hh]: &[Dyn<E>; 7], is_lstm: bool) -> Dyn<E> {
    let (b_ih, b_hh) = (b_ih.with_shape::<(usize,)>(), b_hh.with_shape::<(usize,)>());
    if !is_lstm {
        return x.gru(h, (w_ih, w_hh), Some((&b_ih, &b_hh)), Direction::Forward).0;
    }
    let (outputs, (_, c)) = x.lstm((h, c), (w_ih, w_hh), Some((&b_ih, &b_hh)), Direction::Forward);
    outputs + c.unsqueeze_over(1)
}

fn by_loop([x, h, c, w_ih, w_hh, b_ih, b_hh]: &[Dyn<f64>; 7], is_lstm: bool) -> Dyn<f64> {
    let (hidden, mut h, mut c, mut outputs) = (h.dims()[1], h.clone(), c.clone(), Vec::new());
    let gate = |all: &Dyn<f64>, index: usize| all.narrow(At::<1>, index * hidden, hidden);
    for step in 0..x.dims()[1] {
        let (p, q) = (x.select::<1>(step).matmul(&w_ih.t()) + b_ih, h.matmul(&w_hh.t()) + b_hh);
        let sum = &p + &q;
        let (first, second) = (gate(&sum, 0).sigmoid(), gate(&sum, 1).sigmoid());
        if is_lstm {
            c = second * c + first * gate(&sum, 2).tanh();
            h = gate(&sum, 3).sigmoid() * c.tanh();
        } else {
            h = (1.0 - &second) * (gate(&p, 2) + first * gate(&q, 2)).tanh() + second * h;
        }
        outputs.push(h.clone());
    }
    let outputs = Tensor::stack_over(1, &outputs);
    if is_lstm { outputs + c.unsqueeze_over(1) } else { outputs }
}

fn layer<E: Float>(draw: &mut Draw, tolerance: f64) {
    let (is_lstm, steps, inputs) = (draw.one_in(2), draw.one_of(&[4, 5]), draw.near(&[2]));
    let (rows, hidden) = draw.one_of(&[(1, 64), (6, 32), (12, 8), (24, 2), (2, 16)]);
    let (rows, hidden) = (draw.near(&[rows]), draw.near(&[hidden]));
    let gates = hidden * if is_lstm { 4 } else { 3 };
    let sizes: [&[usize]; 7] = [
        &[rows, steps, inputs],
        &[rows, hidden],
        &[rows, hidden],
        &[gates, inputs],
        &[gates, hidden],
        &[gates],
        &[gates],
    ];
    let mut operands = sizes.map(|dims| draw.operand::<E>(dims));
    // As in a new layer. With larger weights the steps would amplify every rounding.
    operands[4].values.iter_mut().for_each(|weight| *weight /= 8.0);
    let incoming = draw.operand::<E>(&[rows, steps, hidden]);

    let wide = operands.each_ref().map(|operand| operand.on::<f64, _>(&Cpu::default()));
    check(&with_gradients(&by_loop(&wide, is_lstm), &incoming, &wide.each_ref()), tolerance, |dev| {
        let all = operands.each_ref().map(|operand: &Operand| operand.on::<E, _>(dev));
        with_gradients(&by_kernel(&all, is_lstm), &incoming, &all.each_ref())
    });
}

#[test]
fn of_both_kinds() {
    cases(12, |draw| layer::<f32>(draw, F32));
    cases(6, |draw| layer::<f64>(draw, F64));
}
