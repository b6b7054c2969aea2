//! Random programs, compiled and batched, against their eager results.
use crate::{Dyn, assert_near, normal};
use shapewise::device::SimdLevel;
use shapewise::prelude::*;
use shapewise::shape::Stepped;

const PROGRAMS: u64 = 300;

type Scalar = Tensor<Rank0, f64, Cpu, Traced>;

/// SplitMix64. A program is its seed, which a compiled closure can hold.
pub struct Choices(pub u64);

impl Choices {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z >> 33) as usize % end
    }

    pub fn one_of<X: Copy>(&mut self, choices: &[X]) -> X {
        choices[self.below(choices.len())]
    }

    /// Mostly one of the newest, so that chains are long.
    fn pick<'a, X>(&mut self, values: &'a [X]) -> &'a X {
        let among = if self.below(3) == 0 { values.len() } else { values.len().min(2) };
        &values[values.len() - 1 - self.below(among)]
    }
}

/// Sizes on both sides of those at which a plan joins small ops, and unrolls short axes.
fn inputs<E: Float>(dev: &Cpu, seed: u64, batch: &[usize]) -> Vec<Dyn<E>> {
    let shapes: [&[usize]; 6] = [&[5], &[4, 4], &[2, 3, 7], &[37, 37], &[75, 80, 3], &[3, 20, 20]];
    let full = shapes[seed as usize % shapes.len()];
    let column: Vec<_> = full.iter().enumerate().map(|(axis, &size)| if axis == 0 { size } else { 1 }).collect();
    let mut all: Vec<_> = [&full[full.len() - 1..], &column, &[], full, full]
        .iter()
        .map(|sizes| normal(dev, &[batch, sizes].concat()))
        .collect();
    all[3] = all[3].flip::<-1>();
    all
}

fn view<E: Float>(choices: &mut Choices, x: &Dyn<E, Traced>) -> Dyn<E, Traced> {
    let (rank, dims) = (x.rank(), x.dims());
    match choices.below(7) {
        _ if rank == 0 => x.unsqueeze::<0>(),
        0 if rank > 1 => x.t(),
        1 => x.flip::<0>(),
        2 if dims[0] > 2 => x.slice_over(0, Stepped::new(1.., 1 + choices.below(2))),
        3 => x.reshape_to(DynShape::new(&[x.len()])),
        4 if rank < 4 && x.len() < 2000 => x.broadcast_to(DynShape::new(&[&[2], dims].concat())),
        5 => x.select::<-1>(choices.below(dims[rank - 1])),
        _ => x.contiguous(),
    }
}

/// Some of the values of a random program. Without `sums`, each element is computed from single elements.
fn program<E: Float>(seed: u64, sums: bool, mut values: Vec<Dyn<E, Traced>>) -> Vec<Dyn<E, Traced>> {
    let choices = &mut Choices(seed);
    for _ in 0..5 + choices.below(25) {
        let (a, b) = (choices.pick(&values).clone(), choices.pick(&values).clone());
        // An operand that does not fit is replaced by a shifted copy of the other.
        let fits = a.dims().iter().rev().zip(b.dims().iter().rev()).all(|(a, b)| a == b || *a == 1 || *b == 1);
        let b = if fits && a.len().min(b.len()) * 40 + 2000 > a.len() * b.len() / 8 || a.dims() == b.dims() {
            b
        } else {
            a.cos()
        };
        let axis = choices.below(a.rank().max(1)) as isize;
        values.push(match choices.below(if sums && a.rank() > 0 { 20 } else { 14 }) {
            0 => a + b,
            1 => a - b * 0.5,
            2 => (a * b).tanh(),
            3 => a / (b.square() + 1.5),
            4 => a.sin() * 3,
            5 => (a.abs() + 0.25).sqrt().ln(),
            6 => a.sigmoid().pow(3) - b,
            7 if sums => a.softplus() + b,
            7 => a.greater(&b).choose(&a.relu(), &b.exp().minimum(9.0)),
            8 => a.to_dtype::<f64>().cos().to_dtype(),
            9 => a.detach() * b.cos(),
            10..14 => view(choices, &a),
            14 => a.sum_over(axis) / a.dims()[axis as usize] as f64,
            15 => a.tanh().mean_over(Keep(axis)) * b.sum().tanh(),
            16 => a.softmax::<-1>(),
            17 if a.rank() == 2 && a.dims()[0] < 100 => a.matmul(&a.t().cos()) / a.dims()[1] as f64,
            18 if a.len() < 2000 => Tensor::concat_all_over(axis, &[a.clone(), a.sin()]),
            _ => a.logsumexp_over(Keep(axis)),
        });
    }
    vec![values[values.len() - 1].clone(), choices.pick(&values).clone()]
}

fn values<E: Float>(seed: u64, sums: bool, inputs: Vec<Dyn<E>>) -> Vec<Dyn<E>> {
    program(seed, sums, inputs.iter().map(|x| x.with_tape()).collect()).iter().map(Tensor::detach).collect()
}

fn loss<E: Float>(seed: u64, inputs: Vec<Dyn<E, Traced>>) -> Tensor<Rank0, E, Cpu, Traced> {
    program(seed, true, inputs).iter().map(|y| y.sin().mean()).sum()
}

/// The values, the gradients, and a Hessian-vector product.
fn everything(seed: u64, inputs: Vec<Dyn<f64>>) -> Vec<Dyn<f64>> {
    let (first, second) = (grad(&inputs[..], |x| loss(seed, x)), hvp(&inputs[..], &inputs[..], |x| loss(seed, x)));
    [values(seed, true, inputs), first, second].concat()
}

fn elementwise_programs<E: Float>(dev: &Cpu, seed: u64) {
    let compiled = compile(move |inputs| values::<E>(seed, false, inputs));
    for _ in 0..2 {
        let inputs = inputs(dev, seed, &[]);
        let plan = compiled.plan(&inputs[..]);
        for (got, want) in compiled.call(&inputs[..]).iter().zip(values(seed, false, inputs)) {
            let bits = |x: &Dyn<E>| x.to_dtype::<f64>().iter().map(f64::to_bits).collect::<Vec<_>>();
            assert!(got.dims() == want.dims() && bits(got) == bits(&want), "program {seed}:\n{plan}");
        }
    }
}

#[test]
fn compiled_elementwise_programs_give_the_same_bits() {
    let devices: Vec<_> = SimdLevel::available().map(|level| Cpu::builder().simd(level).build().unwrap()).collect();
    for seed in 0..PROGRAMS {
        let dev = &devices[seed as usize / 6 % devices.len()];
        elementwise_programs::<f32>(dev, seed);
        elementwise_programs::<f64>(dev, seed);
    }
}

#[test]
fn compiled_programs_with_sums_and_gradients_give_the_eager_results() {
    let dev = Cpu::default();
    for seed in 0..PROGRAMS / 2 {
        let (compiled, inputs) = (compile(move |inputs| everything(seed, inputs)), inputs(&dev, seed, &[]));
        println!("program {seed}:\n{}", compiled.plan(&inputs[..]));
        compiled
            .call(&inputs[..])
            .iter()
            .zip(everything(seed, inputs))
            .for_each(|(got, want)| assert_near(got, &want, 1e-11));
    }
}

fn sample<T: Tape>(batch: &[Dyn<f64, T>], at: usize) -> Vec<Dyn<f64, T>> {
    batch.iter().map(|x| x.select::<0>(at)).collect()
}

#[test]
fn a_batch_of_a_program_is_a_loop_over_it() {
    let dev = Cpu::default();
    for seed in (0..PROGRAMS / 3).filter(|seed| seed % 6 != 4) {
        println!("program {seed}");
        // The first two inputs are shared.
        let (shared, batch) = (inputs::<f64>(&dev, seed, &[]), inputs(&dev, seed, &[3]));
        let function = |own: Vec<_>| everything(seed, [&shared[..2], &own].concat());
        let got = vmap(&batch[2..], function);
        for at in 0..3 {
            sample(&got, at)
                .iter()
                .zip(function(sample(&batch[2..], at)))
                .for_each(|(got, want)| assert_near(got, &want, 1e-11));
        }
        // And from outside.
        let all = [&shared[..2], &batch[2..]].concat();
        let got = grad(&all[..], |x| vmap(&x[2..], |own| loss(seed, [&x[..2], &own].concat())).sum());
        let want = grad(&all[..], |x| {
            (0..3).map(|at| loss(seed, [&x[..2], &sample(&x[2..], at)].concat())).sum::<Tensor<_, _, _, _>>()
        });
        got.iter().zip(want).for_each(|(got, want)| assert_near(got, &want, 1e-11));
    }
}

/// One number from a random program of `values`, in which loops and branches nest `depth` deep. `in_rust` has a `for`
/// and an `if` in their place.
fn looped(seed: u64, depth: usize, in_rust: bool, values: Vec<Dyn<f64, Traced>>) -> Scalar {
    type State = [Dyn<f64, Traced>; 2];
    let choices = &mut Choices(seed);
    let (inner, other, kind) = (choices.below(1 << 20) as u64, choices.below(1 << 20) as u64, choices.below(4));
    if depth == 0 {
        return program(inner, true, values)[0].sin().mean();
    }
    let body = |seed, own: &[Dyn<f64, Traced>]| looped(seed, depth - 1, in_rust, [&values, own].concat());
    let (start, inputs) =
        ([choices.pick(&values).clone(), choices.pick(&values).detach().with_tape()], &values[choices.below(2)]);
    let step = |[a, b]: State, x: Dyn<f64, Traced>| {
        let y = body(inner, &[x, b.clone(), a.clone()]);
        ([(&a * 0.5 + &y).sin(), b * a.mean().cos()], y)
    };
    let is_positive = start[0].sum().greater(0);
    let goes_on = |(_, total): &(State, Scalar)| total.less(1.2);
    let round = |(state, total): (State, Scalar)| {
        let (next, y) = step(state, inputs.clone());
        (next, total + y.abs() + 0.3)
    };
    let zero = inputs.device().tensor(0.0).with_tape();
    let ([a, b], total) = match (kind, in_rust) {
        (0, true) => return body(if is_positive.item() { inner } else { other }, &start),
        (0, false) => return cond(&is_positive, || body(inner, &start), || body(other, &start)),
        (1, true) => (0..3).fold((start, zero), |state, _| if goes_on(&state).item() { round(state) } else { state }),
        (1, false) => while_loop(3, (&start, &zero), goes_on, round),
        (_, true) => (0..2).fold((start, zero), |(state, total), at| {
            let (next, y) = step(state, inputs.select::<0>(at));
            (next, total + y)
        }),
        (_, false) => {
            let (last, outputs) = scan(&start, &inputs.slice_over(0, ..2), step);
            (last, outputs.sum())
        }
    };
    a.mean() + b.mean() * total
}

#[test]
fn programs_with_loops_and_their_gradients_give_the_results_of_plain_rust() {
    let derivatives = |seed: u64, in_rust: bool, inputs: Vec<Dyn<f64>>| {
        let loss = |x| looped(seed, 1 + usize::from(seed.is_multiple_of(4)), in_rust, x);
        let (value, first) = value_and_grad(&inputs[..], loss);
        [vec![value.to_dyn()], first, hvp(&inputs[..], &inputs[..], loss)].concat()
    };
    let dev = Cpu::default();
    for seed in (0..PROGRAMS / 5).filter(|seed| seed % 6 != 4) {
        println!("program {seed}");
        let batch = inputs::<f64>(&dev, seed, &[2]);
        let want = [0, 1].map(|at| derivatives(seed, true, sample(&batch, at)));
        let (compiled, first) = (compile(move |inputs| derivatives(seed, false, inputs)), sample(&batch, 0));
        let _ = compiled.plan(&first);
        let mut got = vec![(compiled.call(&first), 0), (derivatives(seed, false, first), 0)];
        if seed % 6 < 2 {
            let all = vmap(&batch, |own| derivatives(seed, false, own));
            got.extend([0, 1].map(|at| (sample(&all, at), at)));
        }
        for (got, at) in got {
            got.iter().zip(&want[at]).for_each(|(got, want)| assert_near(got, want, 1e-10));
        }
    }
}

#[test]
fn gradients_from_outside_a_compiled_program_are_the_eager_ones() {
    let dev = Cpu::default();
    for seed in (0..PROGRAMS / 5).filter(|seed| seed % 6 != 4) {
        println!("program {seed}");
        let function = move |x: Vec<_>| (program(seed, true, x.clone()), looped(seed, seed as usize % 2, false, x));
        let (compiled, inputs) = (compile(function), inputs::<f64>(&dev, seed, &[]));
        let _ = compiled.plan(&inputs.iter().map(Tensor::traced).collect::<Vec<_>>());
        // One output has no cotangent.
        let loss = |(values, total): (Vec<Dyn<f64, Traced>>, Scalar)| values[0].sin().sum() * total;
        let all = |f: &dyn Fn(_) -> _| {
            [grad(&inputs[..], |x| loss(f(x))), hvp(&inputs[..], &inputs[..], |x| loss(f(x)))].concat()
        };
        all(&|x| compiled.call(&x)).iter().zip(all(&function)).for_each(|(got, want)| assert_near(got, &want, 1e-10));
    }
}
