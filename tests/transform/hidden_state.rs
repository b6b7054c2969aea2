//! What a recording cannot see must not be frozen: other threads, failures, devices and mutable fields.
use shapewise::Result;
use shapewise::nn::{BatchNorm, Linear};
use shapewise::prelude::*;
use shapewise::transform::try_vmap;
use std::sync::Mutex;

type Vector = Tensor<Rank1<2>>;
type Indices = Tensor<Rank1<2>, i64>;

#[derive(Plain)]
enum Schedule {
    Constant,
    Listed { factors: Vec<f32> },
}

#[derive(Clone, Copy)]
struct Offset(f32);

#[derive(Module)]
struct Scaled {
    #[module(skip)]
    schedule: Schedule,
    #[module(skip)]
    offset: Offset,
    #[module(skip)]
    activation: fn(&Vector) -> Vector,
}

impl Scaled {
    fn run(&self, x: Vector) -> Vector {
        let factor = if let Schedule::Listed { factors } = &self.schedule { factors[0] } else { 1.0 };
        (self.activation)(&x) * factor + self.offset.0
    }
}

#[test]
fn plain_fields_are_part_of_a_plan() {
    let mut model =
        compile_module(Scaled { schedule: Schedule::Constant, offset: Offset(0.5), activation: Vector::abs });
    let x = Tensor::from([-1.0, 2.0]);
    assert!(model.try_plan(&x, Scaled::run).is_ok());
    assert_eq!(model.call(&x, Scaled::run).array(), [1.5, 2.5]);
    model.schedule = Schedule::Listed { factors: vec![10.0] };
    assert_eq!(model.call(&x, Scaled::run).array(), [10.5, 20.5]);
}

#[test]
fn a_mutable_field_is_read_on_every_call() {
    #[derive(Module)]
    struct Running(#[module(skip, mutable)] Mutex<Vector>);

    let total = |(_, running): &(Linear<usize, usize>, Running), x: Vector| {
        let mut total = running.0.lock().unwrap();
        *total += x;
        total.clone()
    };
    let (dev, x) = (Cpu::default(), Tensor::from([1.0, 2.0]));
    let model = compile_module((Linear::new(&dev, 1, 1), Running(Mutex::new(dev.zeros()))));
    assert_eq!([(); 3].map(|()| model.call(&x, total).array()), [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]);
    assert!(model.try_plan(&x, total).unwrap_err().to_string().contains("`mutable`"));
}

#[test]
fn a_plan_keeps_the_updates_of_other_threads() {
    const CALLS: i64 = 1500;
    let dev = Cpu::default();
    let (model, x) = (compile_module(BatchNorm::new(&dev, 3)), dev.normal_of::<_, f32>((4, 3)));
    std::thread::scope(|scope| {
        scope.spawn(|| (0..CALLS).for_each(|_| drop(model.forward(&x))));
        // A traced call has no plan.
        scope.spawn(|| (0..CALLS).for_each(|_| drop(model.forward(x.traced()))));
    });
    assert_eq!(model.state().unwrap().get::<Rank0, i64>("num_batches_tracked").unwrap().item(), 2 * CALLS);
}

#[test]
fn a_branch_on_a_failure_is_taken_on_every_call() {
    type Function = fn((Vector, Indices)) -> Vector;
    let cases: [(&str, Function, [f32; 2]); 4] = [
        (
            "a result that is not used",
            |(x, at)| if x.try_index_select::<0, _>(&at).is_ok() { x } else { -x },
            [1.0, 2.0],
        ),
        ("a fallback", |(x, at)| x.try_index_select::<0, _>(&at).unwrap_or(-x), [2.0, 1.0]),
        ("a step of a larger op", |(x, at)| if at.try_one_hot(2).is_ok() { x } else { -x }, [1.0, 2.0]),
        ("a read of values", |(x, at)| if at.max().try_item().unwrap_or(0) < 2 { x } else { -x }, [1.0, 2.0]),
    ];
    let (x, inside, outside) = (Tensor::from([1.0, 2.0]), Tensor::from([1, 0]), Tensor::from([1, 5]));
    for (case, function, want) in cases {
        let compiled = compile(function);
        let got = [&outside, &inside, &outside].map(|at| compiled.call((&x, at)).array());
        assert_eq!(got, [[-1.0, -2.0], want, [-1.0, -2.0]], "{case}");
        // One branch cannot serve every sample.
        let batch = (&Tensor::stack::<0>([&x, &x]), &Tensor::stack::<0>([&inside, &outside]));
        assert!(try_vmap(batch, function).is_err(), "{case}");
    }
}

#[cfg(feature = "linalg")]
#[test]
fn a_test_for_a_factorization_is_repeated() {
    type Matrix = Tensor<Rank2<2, 2>>;
    let factors = compile(|a: Matrix| {
        a.device().tensor([a.try_cholesky().is_ok(), a.try_inverse().is_ok() || a.try_cholesky().is_ok()])
    });
    let cases = [
        ("indefinite", [[1.0, 2.0], [2.0, 1.0]], [false, true]),
        ("definite", [[2.0, 1.0], [1.0, 2.0]], [true, true]),
        ("singular", [[1.0, 1.0], [1.0, 1.0]], [false, false]),
    ];
    for (case, a, want) in cases {
        assert_eq!(factors.call(&Tensor::from(a)).array(), want, "{case}");
    }
}

#[test]
fn a_plan_that_fails_draws_its_random_numbers_once() {
    let function = |(x, at): (Vector, Indices)| -> Result<Vector> {
        let noisy = x.device().normal::<Rank1<2>, f32>() + x;
        Ok(noisy.try_index_select::<0, _>(&at).unwrap_or(noisy))
    };
    let dev = Cpu::default();
    let (x, outside, start) = (dev.zeros(), dev.tensor([1, 5]), dev.random_state());
    let (got, end) = (compile(function).call((&x, &outside)), dev.random_state());
    dev.set_random_state(start);
    assert_eq!((got, end), (function((x, outside)).unwrap(), dev.random_state()));
}

#[test]
fn a_device_that_the_closure_makes_gives_the_eager_numbers() {
    type Row = Tensor<Rank1<16>>;
    type Function = fn(Row) -> Row;
    fn dropped(x: Row) -> Row {
        shapewise::nn::Dropout::new(0.5).forward(x)
    }
    let cases: [(&str, Function); 6] = [
        ("a seed", |x| x + Cpu::seeded(7).normal::<Rank1<16>, f32>()),
        ("the builder's seed", |x| x + Cpu::builder().build().unwrap().uniform::<Rank1<16>, f32>()),
        ("no seed", |x| x + Cpu::default().normal::<Rank1<16>, f32>()),
        ("dropout", |x| dropped(x.to_device(&Cpu::seeded(7)))),
        ("categorical", |x| x + Cpu::seeded(7).zeros::<Rank2<16, 9>, f32>().categorical().to_dtype::<f32>()),
        ("the thread's generator", |x| Cpu::seeded(7).zeros::<Rank1<16>, f32>() + dropped(Tensor::from([1.0; 16])) * x),
    ];
    for (case, function) in cases {
        let compiled = compile(function);
        let calls = |call: &dyn Fn(&Row) -> Row| {
            let x = Cpu::seeded(1).ones();
            [(); 3].map(|()| call(&x).array())
        };
        assert_eq!(calls(&|x| compiled.call(x)), calls(&|x| function(x.clone())), "{case}");
    }

    let (dev, seeded) = (Cpu::default(), cases[0].1);
    let rows: Tensor<Rank2<3, 16>> = dev.zeros();
    assert_eq!(vmap(&rows, seeded).array(), [seeded(dev.zeros()).array(); 3]);
    assert!(try_vmap(&rows, cases[4].1).unwrap_err().to_string().contains("make the device outside"));
    // A device that only makes constants costs no plan.
    assert!(compile(|x: Row| x + Cpu::default().ones::<Rank1<16>, f32>()).try_plan(&dev.zeros()).is_ok());
}
