//! What the entry point does for ops of kinds that the public API cannot show.
use super::{Arg, Backward, Call, Elementwise, Op, Saves, Spec, Value, apply};
use crate::device::{Array, Backend};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::prelude::*;
use crate::testing::gradcheck;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Vector<T = Traced> = Tensor<Rank1<2>, f64, Cpu, T>;

/// The sine and the cosine. The gradient of each is the other, so its rule reads both results.
#[derive(Debug)]
struct SinCos {
    rule_runs: &'static AtomicUsize,
}

impl Op<2> for SinCos {
    fn name(&self) -> &'static str {
        "sin_cos"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        Ok([call.operand(0).spec(); 2])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let x = call.operand(0);
        let [sin, cos] =
            [expr!(|x| x.sin()), expr!(|x| x.cos())].map(|f| Elementwise::new(call.name, f, x.kind()).of([x]));
        Ok(Some([sin?, cos?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [of_sin, of_cos]: [Value; 2]) -> Result<()> {
        self.rule_runs.fetch_add(1, Relaxed);
        let share = Elementwise::new(pass.name, expr!(|a, b, sin, cos| a * cos - b * sin), of_sin.kind());
        pass.give(0, share.of([&of_sin, &of_cos, &pass.result(0), &pass.result(1)])?)
    }
}

fn sin_cos(x: &Vector, rule_runs: &'static AtomicUsize) -> [Vector; 2] {
    Call::new("sin_cos", &mut [Arg::Shared(&x.value)]).run(SinCos { rule_runs }).unwrap().map(Tensor::new)
}

#[test]
fn several_results_share_one_run_of_their_rule_and_have_every_order() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let x = Cpu::default().tensor([0.3, -1.2]);
    let [sin, cos] = sin_cos(&x.traced(), &RUNS);
    let _ = (sin * cos).sum().backward();
    assert_eq!(RUNS.load(Relaxed), 1);
    for weights in [[1.0, 0.0], [0.0, 1.0], [2.0, 3.0]] {
        let used = |x: Vector| {
            let terms = sin_cos(&x, &RUNS).into_iter().zip(weights).filter(|&(_, weight)| weight != 0.0);
            terms.map(|(result, weight)| result.square() * weight).reduce(|a, b| a + b).unwrap()
        };
        gradcheck(&x, used).unwrap();
    }
}

/// Doubles its operand, in a loop that only the host can run.
#[derive(Debug)]
struct DoubleOnHost;

impl Op for DoubleOnHost {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "double"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.operand(0);
        assert!(x.backend().is_host());
        let doubled: Vec<f64> = x.array.to_vec::<f64>(call.name)?.iter().map(|x| 2.0 * x).collect();
        Ok(Some([Array::from_slice(call.name, x.backend(), x.dims(), &doubled)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, apply(Self, [&gradient])?)
    }
}

fn pretended_gpu() -> Backend {
    let cpu = Cpu::default();
    let backend = cpu.backend().clone();
    drop(cpu);
    backend.posing_as_gpu()
}

fn on_gpu(x: Vector<NoTape>) -> Vector<NoTape> {
    Tensor::new(x.value.sent_to("test", &pretended_gpu()).unwrap())
}

#[test]
fn an_op_that_only_the_host_can_run_goes_there_and_back() {
    let x = on_gpu(Cpu::default().tensor([1.0, 2.0])).traced();
    let y: Vector = Tensor::new(apply(DoubleOnHost, [&x.value]).unwrap());
    let gradient = y.sum().backward().get(&x);
    assert_eq!((y.array(), gradient.array()), ([2.0, 4.0], [2.0, 2.0]));
    assert!(!y.value.backend().is_host() && !gradient.value.backend().is_host());
}

#[test]
fn no_kernel_reads_the_memory_of_another_device() {
    let here = Cpu::default().tensor([1.0, 0.0]);
    let there = on_gpu(here.clone());
    let indices = there.to_dtype::<i64>().reshape_to((Const::<2>, Const::<1>));
    let sparse = || {
        crate::sparse::Coo::try_new(&indices, &here.slice((..1,)).with_shape::<Rank1<1>>(), (2, 2))?.try_matmul(&here)
    };
    let cases = [
        ("mul", here.try_mul(&there).err()),
        ("matmul", here.try_matmul(&there).err()),
        ("index_select", here.try_index_select::<0, _>(&there.to_dtype::<i64>()).err()),
        ("sparse matmul", sparse().err()),
    ];
    for (case, error) in cases {
        assert!(matches!(error, Some(Error::DeviceMismatch { .. })), "{case}: {error:?}");
    }
}
