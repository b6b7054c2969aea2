//! What is done to gradients between the backward pass and the step.
use crate::autodiff::{Because, Elementwise, GradientSum, Value};
use crate::device::Device;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::expr;
use crate::nn::{Module, Parts, Tied, mismatch};
use crate::ops::Reduction;
use crate::tensor::{Gradients, example, twins};
use std::collections::HashSet;

/// No gradients, to [`accumulate`](Gradients::accumulate) into.
impl<D: Device> Default for Gradients<D> {
    fn default() -> Self {
        Self::new(std::iter::empty().collect())
    }
}

impl<D: Device> Gradients<D> {
    /// Tensors for some of a model's parameters, by name, as if they were its gradients: for an optimizer to step
    /// with, or as the direction of a [`jvp`](crate::nn::Derivatives::jvp()).
    /// # Errors
    /// [`Error::StateMismatch`] lists each tensor that is for no parameter, or has another shape.
    pub fn from_named(model: &impl Module, tensors: &NamedTensors<D>) -> Result<Self> {
        let (op, mut found, mut misshapen) = ("from_named", Vec::new(), Vec::new());
        let mut unclaimed = crate::order::map_of(tensors.iter());
        for tied in Parts::of(model).checked(op)?.uniquely_named(op)?.parameters() {
            let given = tied.names().find_map(|name| unclaimed.remove_entry(name));
            let (param, Some((name, tensor))) = (tied.param(), given) else { continue };
            match mismatch(name, tensor.value.array(Because::ReadOut), &param.dims, param.kind) {
                Some(reason) => misshapen.push(reason),
                None => found.push((tied.key, GradientSum::new(tensor.value.on(op, &param.backend)?, param.kind))),
            }
        }
        let extra: Vec<_> = unclaimed.into_keys().chain(tensors.unreadable()).map(String::from).collect();
        if !(extra.is_empty() && misshapen.is_empty()) {
            return Err(Error::StateMismatch { missing: Vec::new(), extra, misshapen });
        }
        Ok(Self::new(found.into_iter().collect()))
    }

    /// The parameters that may be updated, each with its gradient.
    fn of<'m>(&self, model: &'m impl Module) -> impl Iterator<Item = (Tied<'m>, &GradientSum)> {
        let with_gradient = |tied: Tied<'m>| tied.gradient(&self.by_parameter).map(|gradient| (tied, gradient));
        Parts::of(model).trainable().filter_map(with_gradient)
    }

    twins! {
        typed:
        /// The gradients of a model's parameters, by the names of [`Module::parameter_names`].
        fn by_name | try_by_name(&self, model: &impl Module) -> NamedTensors<D> {
            let named = |(tied, gradient): (Tied, &GradientSum)| {
                Ok((tied.name().into(), AnyTensor::new(self.by_parameter.finished("by_name", gradient)?)))
            };
            Parts::of(model).uniquely_named("by_name")?;
            self.of(model).map(named).collect()
        }
    }

    twins! {
        effects:
        /// Adds the gradients of another pass, as for a batch that is too large to run at once. The total is kept in
        /// a wider type where its terms would round away.
        #[doc = example!(
            "let (w, mut total) = (shapewise::nn::Param::from(dev.tensor(1.0)), Gradients::default());"
            "for x in [2.0, 4.0] {"
            "    total.accumulate(w.grad(|w| w.tensor() * x));"
            "}"
            "total.scale(0.5);"
            "assert_eq!(w.gradient(&total).unwrap().item(), 3.0);"
        )]
        fn accumulate | try_accumulate(&mut self, more: Self) -> () {
            self.by_parameter.accumulate(more.by_parameter)
        }

        /// Multiplies every gradient by `factor`.
        fn scale | try_scale(&mut self, factor: f64) -> () {
            Error::require_finite("scale", "factor", factor)?;
            // This may be what undoes a loss scale.
            self.by_parameter.status.is_scaled = false;
            self.by_parameter.gradients_mut().try_for_each(|(_, gradient)| gradient.scale(factor))
        }

        /// The Euclidean norm of the gradients of a model's parameters, taken together. It is summed in `f64`.
        fn norm | try_norm(&self, model: &impl Module) -> f64 {
            total_norm(self.of(model).map(|(_, gradient)| &gradient.value))
        }

        /// Scales the gradients of a model's parameters down to a [`norm`](Self::norm) of `max`, if it is larger,
        /// and returns what it was. If that is not finite, an optimizer's step with these gradients is skipped.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([0.0f32, 0.0]));"
            "let mut gradients = w.grad(|w| w.tensor().dot(&dev.tensor([6.0f32, 8.0])));"
            "assert_eq!(gradients.clip_norm(&w, 5.0), 10.0);"
            "assert_eq!(w.gradient(&gradients).unwrap().array(), [3.0, 4.0]);"
        )]
        fn clip_norm | try_clip_norm(&mut self, model: &impl Module, max: f64) -> f64 {
            if max.is_nan() || max < 0.0 {
                return Err(Error::argument("clip_norm", format!("the largest norm is {max}; it must be at least 0")));
            }
            self.by_parameter.require_unscaled("clip_norm")?;
            let norm = self.try_norm(model)?;
            self.by_parameter.status.overflowed |= !norm.is_finite();
            if norm.is_finite() && norm > max {
                let ids: HashSet<_> = self.of(model).map(|(tied, _)| tied.key.id).collect();
                let of_model = self.by_parameter.gradients_mut().filter(|(key, _)| ids.contains(&key.id));
                clip(of_model.map(|(_, gradient)| gradient).collect(), norm, max)?;
            }
            Ok(norm)
        }
    }
}

/// Scales `gradients` from their `norm` down to `max`.
fn clip(mut gradients: Vec<&mut GradientSum>, norm: f64, max: f64) -> Result<()> {
    let op = "clip_norm";
    if !gradients.iter().any(|gradient| gradient.value.is_traced()) {
        return gradients.iter_mut().try_for_each(|gradient| gradient.scale(max / norm));
    }
    // An enclosing derivative also differentiates the norm, so compute it again with recorded ops.
    let home = gradients[0].value.backend().clone();
    let share_of_square = |GradientSum { value, .. }: &GradientSum| {
        let squares = Elementwise::new(op, expr!(|x, norm| (x / norm).square()), Kind::F64);
        squares.summed(&[value.into(), norm.into()], (0..value.rank()).collect())?.on(op, &home)
    };
    let mut total = share_of_square(gradients[0])?;
    for gradient in &gradients[1..] {
        total = Elementwise::new(op, expr!(|a, b| a + b), Kind::F64).of([&total, &share_of_square(gradient)?])?;
    }
    let factor = Elementwise::new(op, expr!(|total, ratio| ratio / total.sqrt()), Kind::F64)
        .run(&mut [(&total).into(), (max / norm).into()])?;
    gradients.iter_mut().try_for_each(|gradient| gradient.scale(&factor.on(op, gradient.value.backend())?))
}

/// Every sum is queued before any is read, and each device's are read at once, so that a GPU is waited for once.
fn total_norm<'a>(gradients: impl Iterator<Item = &'a Value>) -> Result<f64> {
    let (op, mut by_memory) = ("norm", Vec::<(_, Vec<(Value, bool)>)>::new());
    for gradient in gradients {
        let all = Reduction { op, x: &gradient.detached(Because::ReadOut), axes: (0..gradient.rank()).collect() };
        // The squares of a narrower type cannot leave the range of `f64`, so they need no scaling and no root.
        let is_squared = gradient.kind() != Kind::F64;
        let own = match is_squared {
            true => Elementwise::new(op, expr!(|x| x.square()), Kind::F64).summed(&[all.x.into()], all.axes)?,
            false => all.unrounded_norm()?,
        };
        let (memory, own) = (gradient.backend().memory_name(), (own.reshape(op, &[1])?, is_squared));
        match by_memory.iter_mut().find(|(other, _)| *other == memory) {
            Some((_, all)) => all.push(own),
            None => by_memory.push((memory, vec![own])),
        }
    }
    let mut total = 0f64;
    for (_, all) in &by_memory {
        let joined = Value::concat(op, &all.iter().map(|(own, _)| own).collect::<Vec<_>>(), 0)?;
        for (own, &(_, is_squared)) in joined.array(Because::ReadOut).to_vec::<f64>(op)?.into_iter().zip(all) {
            let own = if is_squared { own.sqrt() } else { own };
            total = if total.is_nan() || own.is_nan() { f64::NAN } else { total.hypot(own) };
        }
    }
    Ok(total)
}
