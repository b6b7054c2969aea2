//! One array with labels on every axis, and its gradients.
use super::{Along, Labels};
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::shape::{DynShape, Shape};
use crate::tape::{NoTape, Tape};
use crate::tensor::{Origin, Tensor, twins};
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// A block with its types erased. Ops are written on it, so they are compiled once.
#[derive(Clone)]
pub struct Block {
    pub(super) values: Value,
    pub(super) samples: Labels,
    pub(super) components: Vec<Labels>,
    pub(super) properties: Labels,
    pub(super) gradients: BTreeMap<String, Self>,
}

impl Block {
    /// A block of `values`, with the labels of this one and no gradients.
    pub(super) fn with_values(&self, values: Value) -> Self {
        let (samples, properties) = (self.samples.clone(), self.properties.clone());
        Self { values, samples, components: self.components.clone(), properties, gradients: BTreeMap::new() }
    }

    /// A copy in which `change` has been applied to this block and to its gradients at every depth.
    pub(super) fn changed(&self, change: &dyn Fn(&mut Self) -> Result<()>) -> Result<Self> {
        let mut block = self.with_values(self.values.clone());
        change(&mut block)?;
        for (parameter, gradient) in &self.gradients {
            block.gradients.insert(parameter.clone(), gradient.changed(change)?);
        }
        Ok(block)
    }

    pub(super) fn map_values(&self, f: impl Fn(&Value) -> Result<Value>) -> Result<Self> {
        self.changed(&|block| f(&block.values).map(|values| block.values = values))
    }

    pub(super) fn labels(&self, along: Along) -> &Labels {
        match along {
            Along::Samples => &self.samples,
            Along::Properties => &self.properties,
        }
    }

    /// `each` and `zip` mirror those of a map, so that one macro serves both types.
    pub(super) fn each(&self, f: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        f(self)
    }

    pub(super) fn zip(&self, _: &str, other: &Self, f: impl FnOnce(&Self, &Self) -> Result<Self>) -> Result<Self> {
        f(self, other)
    }
}

/// A tensor `[samples, components..., properties]` with [`Labels`] on each axis, and its gradients by parameter name.
///
/// A gradient is a block too. Its first sample column, `sample`, is a row of its parent, and a row that it lacks is
/// zero. Its components are its own and then its parent's. Like a tensor, a block is a value whose clones share memory.
pub struct TensorBlock<E = f64, D = Cpu, T = NoTape> {
    pub(super) raw: Block,
    origin: Origin,
    types: PhantomData<(E, D, T)>,
}

value_traits!(TensorBlock);

impl<E, D, T> TensorBlock<E, D, T> {
    /// The caller must make sure that every array of `raw` has these types.
    pub(super) fn of(raw: Block) -> Self {
        Self { raw, origin: Origin::default(), types: PhantomData }
    }
}

impl<E: Float, D: Device, T: Tape> TensorBlock<E, D, T> {
    twins! {
        typed:
        /// A block with no gradients. Each component has one column, a name of its own and at least one entry.
        #[doc = example!(
            "let (atoms, xyz) = (Labels::range(\"atom\", 2), Labels::range(\"xyz\", 3));"
            "let forces = TensorBlock::new(dev.zeros::<Rank3<2, 3, 1>, f32>(), atoms, [xyz], Labels::single());"
            "assert_eq!(forces.components()[0].names(), [\"xyz\"]);"
        )]
        fn new | try_new(
            values: Tensor<impl Shape, E, D, T>,
            samples: Labels,
            components: impl IntoIterator<Item = Labels>,
            properties: Labels
        ) -> Self {
            let (values, components) = (values.value, components.into_iter().collect());
            let block = Block { values, samples, components, properties, gradients: BTreeMap::new() };
            block.check().map_err(|fault| fault.of("TensorBlock::new"))?;
            Ok(Self::of(block))
        }

        /// This block with one more gradient, which has this block's properties and may have gradients of its own.
        #[doc = example!(
            "let rows = Labels::new([\"sample\", \"atom\"], [[2, 7]]);"
            "let xyz = Labels::range(\"xyz\", 3);"
            "let slope = TensorBlock::new(dev.ones::<Rank3<1, 3, 1>, _>(), rows, [xyz], block.properties().clone());"
            "assert_eq!(block.with_gradient(\"positions\", slope).gradients().len(), 2);"
        )]
        fn with_gradient | try_with_gradient(&self, parameter: &str, gradient: Self) -> Self {
            let op = "with_gradient";
            if self.raw.gradients.contains_key(parameter) {
                return Err(Error::labels(op, format!("the block already has a gradient {parameter:?}")));
            }
            self.raw.check_gradient(&gradient.raw).map_err(|fault| fault.in_gradient(parameter).of(op))?;
            let mut block = self.clone();
            block.raw.gradients.insert(parameter.into(), gradient.raw);
            Ok(block)
        }
    }

    /// The values, which share this block's memory and history.
    #[doc = example!("assert_eq!(block.values().to_vec(), [9.0, 2.0, 4.0]);")]
    pub fn values(&self) -> Tensor<DynShape, E, D, T> {
        self.origin.viewed(self.raw.values.clone())
    }

    /// The labels of the first axis.
    pub fn samples(&self) -> &Labels {
        &self.raw.samples
    }

    /// The labels of each axis between the first and the last.
    pub fn components(&self) -> &[Labels] {
        &self.raw.components
    }

    /// The labels of the last axis.
    pub fn properties(&self) -> &Labels {
        &self.raw.properties
    }

    /// The gradient with respect to `parameter`, if there is one.
    #[doc = example!("assert_eq!(block.gradient(\"field\").unwrap().values().to_vec(), [1.0, 3.0]);")]
    pub fn gradient(&self, parameter: &str) -> Option<Self> {
        self.raw.gradients.get(parameter).cloned().map(Self::of)
    }

    /// Each parameter with its gradient, in the order of their names.
    pub fn gradients(&self) -> impl ExactSizeIterator<Item = (&str, Self)> {
        self.raw.gradients.iter().map(|(parameter, gradient)| (parameter.as_str(), Self::of(gradient.clone())))
    }
}
