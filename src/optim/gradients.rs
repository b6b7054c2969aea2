//! What is done to gradients between the backward pass and the step.
use super::moments::with_gradients;
use crate::device::Device;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::expr;
use crate::nn::{Module, Parts};
use crate::ops::{Arg, Elementwise, Value};
use crate::tensor::{Gradients, example, twins};

/// No gradients, to [`accumulate`](Gradients::accumulate) into.
impl<D: Device> Default for Gradients<D> {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl<D: Device> Gradients<D> {
    /// The gradients of a model's parameters, by the names of [`Module::parameter_names`].
    pub fn by_name(&self, model: &impl Module) -> NamedTensors<D> {
        let pairs = with_gradients(Parts::of(model), &self.by_leaf).into_iter();
        pairs.map(|(tied, gradient)| (tied.name().into(), AnyTensor::new(gradient.array.clone()))).collect()
    }

    twins! {
        effects:
        /// Adds the gradients of another pass, as for a batch that is too large to run at once.
        #[doc = example!(
            "let (w, mut total) = (dev.tensor(1.0).traced(), Gradients::default());"
            "for x in [2.0, 4.0] {"
            "    total.accumulate((&w * x).backward());"
            "}"
            "total.scale(0.5);"
            "assert_eq!(total.get(&w).item(), 3.0);"
        )]
        fn accumulate | try_accumulate(&mut self, more: Self) -> () {
            let mut new = Vec::new();
            for (id, mut gradient) in more.by_leaf {
                let Ok(at) = self.by_leaf.binary_search_by(|(each, _)| id.cmp(each)) else {
                    new.push((id, gradient));
                    continue;
                };
                let add = Elementwise::new("accumulate", expr!(|a, b| a + b), gradient.kind());
                add.assign(&mut self.by_leaf[at].1, Arg::Spare(&mut gradient))?;
            }
            self.by_leaf.append(&mut new);
            self.by_leaf.sort_by_key(|&(id, _)| std::cmp::Reverse(id));
            Ok(())
        }

        /// Multiplies every gradient by `factor`.
        fn scale | try_scale(&mut self, factor: f64) -> () {
            self.by_leaf.iter_mut().try_for_each(|(_, gradient)| scale(gradient, factor))
        }

        /// The Euclidean norm of the gradients of a model's parameters, taken together. It is summed in `f64`.
        fn norm | try_norm(&self, model: &impl Module) -> f64 {
            let squares = |gradient: &Value| {
                let all = (0..gradient.rank()).collect();
                Elementwise::new("norm", expr!(|x| x * x), Kind::F64).summed(&[gradient.into()], all)?.array.to_vec::<f64>("norm")
            };
            let pairs = with_gradients(Parts::of(model), &self.by_leaf);
            Ok(pairs.iter().map(|(_, gradient)| Ok(squares(gradient)?[0])).sum::<Result<f64>>()?.abs().sqrt())
        }

        /// Scales the gradients of a model's parameters down to a [`norm`](Self::norm) of `max`, if it is larger,
        /// and returns what it was. If that is not finite they are left as they are.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([0.0f32, 0.0]));"
            "let mut gradients = w.tensor::<Traced>().dot(&dev.tensor([6.0f32, 8.0])).backward();"
            "assert_eq!(gradients.clip_norm(&w, 5.0), 10.0);"
            "assert_eq!(w.gradient(&gradients).unwrap().array(), [3.0, 4.0]);"
        )]
        fn clip_norm | try_clip_norm(&mut self, model: &impl Module, max: f64) -> f64 {
            if max.is_nan() || max < 0.0 {
                return Err(Error::argument("clip_norm", format!("the largest norm is {max}; it must be at least 0")));
            }
            let norm = self.try_norm(model)?;
            if norm.is_finite() && norm > max {
                let ids: std::collections::HashSet<_> = Parts::of(model).parameters().filter_map(|tied| tied.id).collect();
                let mut of_model = self.by_leaf.iter_mut().filter(|(id, _)| ids.contains(id));
                of_model.try_for_each(|(_, gradient)| scale(gradient, max / norm))?;
            }
            Ok(norm)
        }
    }
}

fn scale(gradient: &mut Value, factor: f64) -> Result<()> {
    Elementwise::new("scale", expr!(|x, factor| x * factor), gradient.kind()).assign(gradient, factor.into())
}
