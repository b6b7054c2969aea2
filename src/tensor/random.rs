//! Arrays of random numbers. A seed gives the same ones on every device.
use crate::autodiff::{Batch, Because, Call, Op, Spec, Trace, Value, apply_in};
use crate::device::{Array, Backend, Generator};
use crate::dtype::Number;
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, with_kind};
use crate::error::Result;
use crate::journal;
use crate::shape::dims::Dims;
use rand_distr::{Distribution, StandardNormal};
use std::fmt;
use std::sync::Arc;

pub(crate) fn normal(generator: &mut Generator, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    with_kind!(kind, E => Array::from_fn("normal", backend, dims, || E::from_f64(StandardNormal.sample(generator))))
}

pub(crate) fn uniform(generator: &mut Generator, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    // As many random bits as the type holds exactly, since rounding more could give 1.
    Array::uniform("uniform", backend, generator, dims, kind, ((2.0 / kind.epsilon()) as u64).ilog2())
}

/// Fills an array of any sizes. Each position along a new first axis must get a draw of its own.
type Sampler = dyn Fn(&mut Generator, &Backend, &Dims) -> Result<Array> + Send + Sync;

/// What `sampler` draws from the device's generator. A compiled function draws again on each call, and `vmap` for
/// each sample.
pub(crate) fn draw(
    op: &'static str,
    backend: &Backend,
    spec: Spec,
    sampler: impl Fn(&mut Generator, &Backend, &Dims) -> Result<Array> + Send + Sync + 'static,
) -> Result<Array> {
    let now = || backend.with_generator(|generator| sampler(generator, backend, &spec.dims));
    match Trace::current() {
        None => now(),
        // Each call, and each sample, would seed this device anew and draw these very numbers.
        Some(trace) if trace.has_seeded(backend) => journal::without_counting_draws(now),
        Some(trace) => Draw { spec, sampler: Arc::new(sampler) }.recorded(op, backend, trace.replays_checkpoints()),
    }
}

/// Its operand only names the device.
struct Draw {
    spec: Spec,
    sampler: Arc<Sampler>,
}

impl Draw {
    fn recorded(self, op: &'static str, backend: &Backend, is_journaled: bool) -> Result<Array> {
        Array::bytes_for(op, &self.spec.dims, self.spec.kind)?;
        let on_device = Value::from(Array::full(op, backend, &Dims::default(), Kind::U8, Number::Int(0))?);
        let record = || {
            apply_in(op, self, [&on_device])
                .expect("its sizes are checked, and the trace is open")
                .into_array(Because::NoHistory)
        };
        // A checkpoint that is run again within the plan must meet the same draw. A batch or a loop draws when it is run.
        Ok(if is_journaled { journal::observe(record) } else { record() })
    }
}

impl fmt::Debug for Draw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Draw")
    }
}

impl Op for Draw {
    const RANDOM: bool = true;

    fn name(&self) -> &'static str {
        "random"
    }

    fn sizes(&self, _: &Call) -> Result<[Spec; 1]> {
        Ok([self.spec])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let backend = call.operand(0).backend();
        Ok(Some([backend.with_generator(|generator| (self.sampler)(generator, backend, &self.spec.dims))?]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let (spec, sampler) = (self.spec.with_dims(batch.dims(&self.spec.dims)?), self.sampler.clone());
        let sampler =
            move |generator: &mut Generator, backend: &Backend, dims: &Dims| sampler(generator, backend, dims);
        Ok(Some([draw(batch.name, batch.operand(0).backend(), spec, sampler)?.into()]))
    }
}

/// [`uniform`] from the device's generator.
pub(crate) fn draw_uniform(backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    draw("uniform", backend, Spec { dims: *dims, kind }, move |from, backend, dims| uniform(from, backend, dims, kind))
}
