//! An exponential moving average of a model's weights.
use crate::autodiff::{Because, Elementwise, Value};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::nn::{Module, Parts, Tied, mismatch};
use crate::tensor::{example, twins};

const OP: &str = "MovingAverage";

/// A copy of a model whose parameters follow those of the original: `average = decay * average + (1 - decay) * new`.
///
/// Buffers, such as a batch norm's statistics, are copied as they are. Where a parameter's own type would round small
/// changes away, the average is also kept in a wider one: `f32` or `f64`, depending on the decay.
///
/// As a module it has the names of its [`model`](Self::model), and its state has the wider values, so that a run resumes
/// exactly. A plain model loads that state too. To save the weights in their own type, save `average.model`.
///
/// Only [`update`](Self::update) moves it. In a module that holds it beside a student, it gets no gradient.
#[doc(alias = "EMA")]
#[doc = example!(
    "use shapewise::nn::{MovingAverage, Param};"
    ""
    "let mut model = Param::from(dev.tensor([0.0f32]));"
    "let mut average = MovingAverage::new(&model, 0.75);"
    "model.set(&dev.tensor([8.0])).unwrap();"
    "average.update(&model);"
    "assert_eq!(average.model.tensor().array(), [2.0]);"
)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MovingAverage<M> {
    /// The model with the averaged weights.
    pub model: M,
    /// The share of the average that an update keeps, from 0 to 1. It may change between updates.
    pub decay: f64,
}

/// Chooses the type in which to keep an average of type `kind`, where each update has the weight `share`.
///
/// An `f32` average stalls at a relative distance of about `f32::EPSILON / share`. The limits keep that below a half
/// type's rounding error, or within a few of `f32`'s own.
pub(crate) fn kind_for_blend(kind: Kind, share: f64) -> Kind {
    let least_share = if kind == Kind::F32 { 1.0 / 16.0 } else { 1.0 / 4096.0 };
    if share >= least_share { kind.compute() } else { Kind::F64 }
}

impl<M: Module> MovingAverage<M> {
    /// Starts from a [`fork`](Module::fork) of `model`.
    pub fn new(model: &M, decay: f64) -> Self
    where
        M: Clone,
    {
        Self { model: model.fork(), decay }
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
            for (own, [exact, rounded]) in own.iter().zip(values) {
                let is_rounded = own.param().is_parameter && exact.kind().size() > rounded.kind().size();
                own.param().replace(rounded, is_rounded.then_some(exact.into_array(Because::TrainingState)));
            }
            Ok(())
        }
    }

    /// The new values of `own`, before and after rounding to its type.
    fn next(&self, own: &Tied, given: &Tied) -> Result<[Value; 2]> {
        let (param, new) = (own.param(), given.param().array(Because::TrainingState)?);
        if let Some(why) = mismatch(own.name(), &new, &param.dims, param.kind) {
            return Err(Error::argument(OP, format!("this is another model: its {why}")));
        }
        let mut next = Value::from(new.on(OP, &param.backend)?);
        if param.is_parameter {
            let (old, share) = (Value::from(param.unrounded_array()?), 1.0 - self.decay);
            // A frozen weight is shared with the model, and needs no second copy.
            if !old.is_same_view(&next) {
                let moved =
                    expr!(|old, new, share| (share.equal(1) | old.equal(new)).choose(new, old + (new - old) * share));
                let args = &mut [(&old).into(), (&next).into(), share.into()];
                next = Elementwise::new(OP, moved, kind_for_blend(param.kind, share)).run(args)?;
            }
        }
        Ok([next.clone(), next.cast(OP, param.kind)?])
    }
}

impl<M: Module> Module for MovingAverage<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        let first = parts.params.len();
        self.model.visit(parts);
        parts.averages.push(first..parts.params.len());
    }
}
