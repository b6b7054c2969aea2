//! An exponential moving average of a model's weights.
use super::{Module, Parts, Tied, misfit};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::{Elementwise, Value};
use crate::tensor::{example, twins};
use foldhash::HashMap;

const OP: &str = "MovingAverage";

/// A copy of a model whose parameters follow those of the original: `average = decay * average + (1 - decay) * new`.
///
/// Buffers, such as a batch norm's statistics, are copied as they are. A half-precision parameter is averaged in `f32`,
/// so that small changes add up. As a module it is its [`model`](Self::model), so it is saved and loaded like one.
#[doc(alias = "EMA")]
#[doc = example!(
    "use shapewise::nn::{MovingAverage, Param};"
    ""
    "let mut model = Param::from(dev.tensor([0.0f32]));"
    "let mut average = MovingAverage::new(&model, 0.75);"
    "model.set(&dev.tensor([8.0])).unwrap();"
    "average.update(&model);"
    "assert_eq!(average.model.tensor::<NoTape>().array(), [2.0]);"
)]
#[derive(Clone)]
pub struct MovingAverage<M> {
    /// The model with the averaged weights.
    pub model: M,
    /// The share of the average that an update keeps, from 0 to 1. It may change between updates.
    pub decay: f64,
    /// The half-precision parameters before rounding, by the id of the leaf that holds them rounded.
    unrounded: HashMap<u64, Array>,
}

/// The type in which to keep a value of `kind` that moves by `share` of a difference in each update.
///
/// In `f32` it stalls at a relative distance of about `f32::EPSILON / share`. That may be a fraction of a half type's
/// last place, or a few of `f32`'s own.
pub(super) fn kind_for_blend(kind: Kind, share: f64) -> Kind {
    let least_share = if kind == Kind::F32 { 1.0 / 16.0 } else { 1.0 / 4096.0 };
    if share >= least_share { kind.compute() } else { Kind::F64 }
}

impl<M: Module> MovingAverage<M> {
    /// Starts from a [`fork`](Module::fork) of `model`.
    pub fn new(model: &M, decay: f64) -> Self
    where
        M: Clone,
    {
        Self { model: model.fork(), decay, unrounded: HashMap::default() }
    }

    twins! {
        effects:
        /// Moves the average toward `model`, which may be on another device or of another float type. A failure changes
        /// nothing.
        /// # Panics
        /// If the names or the shapes of the two differ, or the decay is not from 0 to 1.
        fn update | try_update(&mut self, model: &impl Module) -> () {
            if !(0.0..=1.0).contains(&self.decay) {
                return Err(Error::argument(OP, format!("the decay {} is not from 0 to 1", self.decay)));
            }
            let (own, given) = (Parts::of(&self.model).distinct(), Parts::of(model).distinct());
            if !own.iter().map(Tied::name).eq(given.iter().map(Tied::name)) {
                return Err(Error::argument(OP, "the names in this model are not those in the average"));
            }
            let values = own.iter().zip(&given).map(|(own, given)| self.next(own, given)).collect::<Result<Vec<_>>>()?;
            self.unrounded.clear();
            for (own, [exact, rounded]) in own.iter().zip(values) {
                let is_rounded = exact.kind() != rounded.kind();
                own.set(rounded);
                let leaf = own.slot().is_parameter.then(|| own.slot().lock().version);
                self.unrounded.extend(leaf.filter(|_| is_rounded).map(|leaf| (leaf, exact.array)));
            }
            Ok(())
        }
    }

    /// The new values of `own`: as they are computed, and in its type.
    fn next(&self, own: &Tied, given: &Tied) -> Result<[Value; 2]> {
        let (slot, new) = (own.slot(), given.slot().array()?);
        if let Some(why) = misfit(own.name(), &new, &slot.dims, slot.kind) {
            return Err(Error::argument(OP, format!("this is another model: its {why}")));
        }
        let mut next = Value::from(new.on(OP, &slot.backend)?);
        if slot.is_parameter {
            let old = Value::from(self.unrounded.get(&own.key.version).cloned().map_or_else(|| slot.array(), Ok)?);
            // A frozen weight is shared with the model, and needs no second copy.
            if !old.array.is_same_view(&next.array) {
                let moved = expr!(|old, new, share| share.equal(1).choose(new, old + (new - old) * share));
                let args = &mut [(&old).into(), (&next).into(), (1.0 - self.decay).into()];
                next = Elementwise::new(OP, moved, slot.kind.compute()).run(args)?;
            }
        }
        Ok([next.clone(), next.cast(OP, slot.kind)?])
    }
}

impl<M: Module> Module for MovingAverage<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.model.visit(parts);
    }
}

impl<M: std::fmt::Debug> std::fmt::Debug for MovingAverage<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct(OP).field("model", &self.model).field("decay", &self.decay).finish()
    }
}
