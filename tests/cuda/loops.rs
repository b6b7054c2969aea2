//! Compiled loops and branches on a GPU, against plain ones on the CPU.
use crate::{gpu, whole};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

type Scalar<D, T = NoTape> = Tensor<Rank0, f64, D, T>;
type Vector<D, T = NoTape> = Tensor<Rank1<3>, f64, D, T>;
type Matrix<const ROWS: usize, D> = Tensor<Rank2<ROWS, 3>, f64, D>;

/// Requires that `$function`, compiled, gives on the GPU what it gives op by op on the CPU, for each of `$inputs`.
macro_rules! as_on_the_cpu {
    ($function:ident, $step:literal, |$dev:ident| $inputs:expr) => {{
        let (cpu, compiled) = (Cpu::default(), compile($function::<Cuda>));
        let on_cpu = {
            let $dev = &cpu;
            $inputs
        };
        let $dev = &gpu();
        for (on_gpu, on_cpu) in $inputs.iter().zip(on_cpu) {
            let plan = compiled.plan(on_gpu).to_string();
            assert!(plan.contains($step), "{plan}");
            let (got, want) = (compiled.call(on_gpu), $function(on_cpu));
            assert_close!(got.0.to_device(&cpu), want.0);
            assert_close!(got.1.to_device(&cpu), want.1);
        }
    }};
}

#[test]
fn a_scan_and_its_gradient_match_the_cpu() {
    fn recurrence<D: Device>((w, inputs): (Matrix<3, D>, Matrix<5, D>)) -> (Scalar<D>, Matrix<3, D>) {
        value_and_grad(&w, |w| {
            let start = w.device().zeros::<Rank1<3>, f64>().with_tape::<Traced>();
            let (last, states) = scan(&start, &inputs, |h, x| {
                let h = (w.matmul(&h) + x).tanh();
                (h.clone(), h)
            });
            last.sum() + states.square().sum()
        })
    }
    fn matrix<const ROWS: usize, D: Device>(dev: &D) -> Matrix<ROWS, D> {
        (whole::<f64, _>(dev, &[ROWS, 3], ROWS as u64) / 8.0).with_shape()
    }
    as_on_the_cpu!(recurrence, "scan(", |dev| [(matrix(dev), matrix(dev))]);
}

#[test]
fn a_while_loop_stops_where_it_does_on_the_cpu() {
    fn halved<D: Device>(x: Vector<D>) -> (Vector<D>, Tensor<Rank0, i64, D>) {
        let start = (&x, &x.device().tensor(0i64));
        while_loop(6, start, |(x, _)| x.sum().greater(1), |(x, rounds)| (x * 0.5, rounds + 1))
    }
    // No round, a few, and as many as the limit.
    as_on_the_cpu!(halved, "while_loop(", |dev| [0.25, 5.0, 1e3].map(|x| dev.tensor([x, 0.0, 0.5])));
}

#[test]
fn a_cond_and_its_gradient_take_the_branch_of_the_cpu() {
    fn root<D: Device>(x: Vector<D>) -> (Scalar<D>, Vector<D>) {
        value_and_grad(&x, |x| cond(&x.sum().greater(0), || x.sqrt(), || x.square()).sum())
    }
    fn running<D: Device>(x: Vector<D>) -> (Scalar<D>, Vector<D>) {
        value_and_grad(&x, |x| cond(&x.sum().greater(0), || x.sqrt().cumsum::<0>(), || x.square()).sum())
    }
    fn both_signs<D: Device>(dev: &D) -> [Vector<D>; 2] {
        [1.0, -1.0].map(|sign| dev.tensor([sign, 4.0 * sign, 9.0 * sign]))
    }
    // Two short formulas are fused with the choice between them. Any other sides are plans of their own.
    as_on_the_cpu!(root, "cond", |dev| both_signs(dev));
    as_on_the_cpu!(running, "cond(", |dev| both_signs(dev));
}
