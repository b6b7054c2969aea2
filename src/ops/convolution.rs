//! A convolution as a sum of products of three tensors: images, filters and outputs. Each of them follows from the
//! other two, and the gradients of each are the other two, so derivatives of any order need no other rule.
use crate::autodiff::Value;
use crate::device::Array;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::sliding::{Role, Sliding};

/// One on a device that [has the kernels](Array::convolves). Its images are already padded, and nothing is empty.
#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub(super) sliding: Sliding,
    /// By [`Role`].
    pub(super) dims: [Dims; 3],
}

impl Convolution {
    /// The tensor in the role `wanted`, from the [others](Role::others).
    pub(super) fn solve(self, wanted: Role, given: [&Value; 2]) -> Result<Value> {
        let array = Array::convolved("conv2d", self.sliding, &self.dims, wanted, given.map(|value| &value.array))?;
        let saved = [0, 1].map(|own| given[1 - own].is_traced().then(|| given[own].array.clone()));
        Ok(Value::derived(array, &given, move |step, gradient| {
            for (own, role) in wanted.others().into_iter().enumerate() {
                let Some(other) = saved[1 - own].as_ref().filter(|_| step.wants(own)) else { continue };
                let other = step.operand(1 - own, other);
                step.give(
                    own,
                    self.solve(role, role.others().map(|each| if each == wanted { &gradient } else { &other }))?,
                )?;
            }
            Ok(())
        }))
    }
}
