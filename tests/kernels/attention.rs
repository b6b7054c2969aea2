//! Attention by blocks, against products and a softmax of all the scores.
use crate::Dev;
use crate::draw::{BF16, Draw, Dyn, F16, F32, F64, Operand, cases, check, with_gradients};
use shapewise::ops::AttentionOptions;
use shapewise::prelude::*;

const HEADS: usize = 2;

struct Case {
    queries: Operand,
    keys: Operand,
    values: Operand,
    bias: Option<Operand>,
    /// A key is hidden where this is below -0.5.
    mask: Option<Operand>,
    offset: Option<isize>,
    dropout: f64,
    incoming: Operand,
}

impl Case {
    fn draw<E: Float>(draw: &mut Draw) -> Self {
        let (rows, cols) = (draw.near(&[1, 3, 16, 64, 70]), draw.near(&[1, 16, 96, 110]));
        let (width, value_width, shared) = (draw.near(&[4, 16, 32]), draw.near(&[4, 16]), draw.one_of(&[1, HEADS]));
        let [bias, mask] = [(); 2].map(|()| {
            let dims = [draw.one_of(&[1, 2 * HEADS]), draw.one_of(&[1, rows]), cols];
            draw.one_in(3).then(|| draw.operand::<E>(&dims))
        });
        Self {
            queries: draw.operand::<E>(&[2 * HEADS, rows, width]),
            keys: draw.operand::<E>(&[shared, cols, width]),
            values: draw.operand::<E>(&[shared, cols, value_width]),
            bias,
            mask,
            offset: draw.one_of(&[None, Some(0), Some(-2), Some(cols as isize - rows as isize)]),
            dropout: draw.one_of(&[0.0, 0.0, 0.25]),
            incoming: draw.operand::<E>(&[2 * HEADS, rows, value_width]),
        }
    }

    fn run<E: Float>(&self, dev: &Dev) -> Vec<Vec<f64>> {
        let mut options =
            AttentionOptions::default().grouped_heads().dropout(self.dropout).offset(self.offset.unwrap_or(0));
        options.causal = self.offset.is_some();
        options.mask = self.mask.as_ref().map(|mask| mask.on::<f64, _>(dev).detach().greater(-0.5));
        let [q, k, v] = [&self.queries, &self.keys, &self.values].map(|operand| operand.on::<E, _>(dev));
        match self.bias.as_ref().map(|bias| bias.on::<E, _>(dev)) {
            Some(bias) => {
                with_gradients(&q.attention_biased(&k, &v, &bias, &options), &self.incoming, &[&q, &k, &v, &bias])
            }
            None => with_gradients(&q.attention(&k, &v, &options), &self.incoming, &[&q, &k, &v]),
        }
    }

    /// Whether each query of each head sees each key.
    fn visible(&self, dev: &Cpu) -> Dyn<bool, NoTape> {
        let (rows, cols) = (self.queries.dims[1], self.keys.dims[1]);
        let is_early =
            |at: usize| self.offset.is_none_or(|offset| (at % cols) as isize <= (at / cols % rows) as isize + offset);
        let causal = dev.tensor_from_vec(
            (0..2 * HEADS * rows * cols).map(is_early).collect(),
            DynShape::new(&[2 * HEADS, rows, cols]),
        );
        self.mask.as_ref().map_or(causal.clone(), |mask| &causal & mask.on::<f64, _>(dev).detach().greater(-0.5))
    }

    /// What dropout multiplies each weight by on a new device: equal weights, mixed from the rows of an identity.
    fn dropout_factors(&self) -> Dyn<f64, NoTape> {
        let (dev, rows, cols) = (Cpu::seeded(0), self.queries.dims[1], self.keys.dims[1]);
        let [q, k] = [[2 * HEADS, rows, 1], [1, cols, 1]].map(|dims| dev.zeros_of::<_, f64>(DynShape::new(&dims)));
        let identity = (0..cols * cols).map(|at| if at / cols == at % cols { cols as f64 } else { 0.0 }).collect();
        let identity = dev.tensor_from_vec(identity, DynShape::new(&[cols, cols]));
        q.attention(&k, &identity, &AttentionOptions::default().dropout(self.dropout))
    }

    fn by_definition(&self) -> Vec<Vec<f64>> {
        let dev = Cpu::default();
        let [q, k, v] = [&self.queries, &self.keys, &self.values].map(|operand| operand.on::<f64, _>(&dev));
        let owners = dev.tensor([0, 0, 1, 1].map(|head| head % self.keys.dims[0] as i64));
        let mut scores = q.matmul(&k.index_select::<0, _>(&owners).t()) / (self.queries.dims[2] as f64).sqrt();
        let bias = self.bias.as_ref().map(|bias| bias.on::<f64, _>(&dev));
        if let Some(bias) = &bias {
            scores += bias;
        }
        let visible = self.visible(&dev).to_dtype::<f64>();
        let weights = (scores + (&visible - 1.0) * 1e4).softmax::<2>() * visible * self.dropout_factors();
        let operands: Vec<_> = [&q, &k, &v].into_iter().chain(&bias).collect();
        with_gradients(&weights.matmul(&v.index_select::<0, _>(&owners)), &self.incoming, &operands)
    }
}

fn attend<E: Float>(draw: &mut Draw, tolerance: f64) {
    let case = Case::draw::<E>(draw);
    check(&case.by_definition(), tolerance, |dev| case.run::<E>(dev));
}

#[test]
fn with_every_option() {
    cases(24, |draw| attend::<f32>(draw, F32));
    cases(8, |draw| attend::<f64>(draw, F64));
}

// The gradients of a half type start from its rounded result, so they get the 4 ULP of `tests/reference`.
#[test]
fn in_bf16() {
    cases(8, |draw| attend::<bf16>(draw, 2.0 * BF16));
}

#[test]
fn in_f16() {
    cases(4, |draw| attend::<f16>(draw, 2.0 * F16));
}

/// With nothing but the causal rule, as in most models, whose kernels skip the checks for the rest.
fn plain<E: Float>(draw: &mut Draw, tolerance: f64) {
    let (rows, width) = (draw.near(&[2, 64, 130]), draw.one_of(&[64, 64, 80, 128]));
    let cols = rows + draw.one_of(&[0, 70, 260]);
    let [queries, incoming] = [(); 2].map(|()| draw.operand::<E>(&[2 * HEADS, rows, width]));
    let [keys, values] = [(); 2].map(|()| draw.operand::<E>(&[HEADS, cols, width]));
    let offset = draw.one_of(&[None, Some((cols - rows) as isize)]);
    let case = Case { queries, keys, values, bias: None, mask: None, offset, dropout: 0.0, incoming };
    check(&case.by_definition(), tolerance, |dev| case.run::<E>(dev));
}

#[test]
fn with_wide_heads() {
    cases(2, |draw| plain::<f32>(draw, F32));
}

#[test]
fn with_wide_heads_in_bf16() {
    cases(2, |draw| plain::<bf16>(draw, BF16));
}

#[test]
fn what_is_hidden_reaches_no_gradient() {
    cases(4, |draw| {
        let mut case = Case::draw::<f32>(draw);
        let cols = case.keys.dims[1];
        let (mut mask, key) = (draw.operand::<f32>(&[1, 1, cols]), draw.one_of(&[0, cols / 2, cols - 1]));
        mask.values[key] = -1.0;
        case.mask = Some(mask);
        let want = case.by_definition();
        for operand in [&mut case.keys, &mut case.values] {
            let width = operand.dims[2];
            operand.values.chunks_mut(cols * width).for_each(|head| head[key * width] = f64::NAN);
        }
        check(&want, F32, |dev| case.run::<f32>(dev));
    });
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_queries_that_see_it() {
    cases(8, |draw| {
        let mut case = Case { dropout: 0.0, ..Case::draw::<f32>(draw) };
        let (mut want, [_, cols, width]) = (case.by_definition().remove(0), case.values.dims[..].try_into().unwrap());
        let (key, poison) = (draw.one_of(&[0, cols / 2, cols - 1]), draw.one_of(&[f64::NAN, f64::INFINITY]));
        case.values.values.chunks_mut(cols * width).for_each(|head| head[key * width] = poison);
        for (mixed, visible) in want.chunks_mut(width).zip(case.visible(&Cpu::default()).to_vec().chunks(cols)) {
            mixed[0] = if visible[key] { poison } else { mixed[0] };
        }
        check(&[want], F32, |dev| case.run::<f32>(dev)[..1].to_vec());
    });
}

#[test]
fn dropout_keeps_its_share_of_every_row_and_column_and_draws_anew() {
    let dev = crate::twin_devices().next().unwrap().1[0].clone();
    let (zeros, identity) = (dev.zeros::<Rank2<400, 1>, f32>(), dev.eye::<_, f32>(Const::<400>));
    let draw =
        || zeros.attention(&zeros, &identity, &AttentionOptions::default().dropout(0.25)).greater(0).to_dtype::<f32>();
    let (first, second) = (draw(), draw());
    for shares in [first.mean_axis::<0>(), first.mean_axis::<1>()] {
        assert!((shares - 0.75).abs().max().item() < 0.1);
    }
    assert!(((&first * &second).mean().item() - 0.75 * 0.75).abs() < 0.01);
    assert!(((&first * first.roll::<1>(1)).mean().item() - 0.75 * 0.75).abs() < 0.01);
}
