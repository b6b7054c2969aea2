//! Shifting elements along an axis, with wraparound.
use crate::autodiff::{Backward, Call, Op, Spec, Value, apply};
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::shape::{Axis, AxisOf, Shape, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

#[derive(Debug)]
struct Roll {
    axis: isize,
    /// Wide enough that negating any `isize` fits.
    shift: i128,
}

impl Op for Roll {
    /// A plan can fuse its slices and their join with the formulas around them.
    fn is_composite(&self, call: &Call) -> bool {
        call.operand(0).is_placeholder()
    }

    fn name(&self) -> &'static str {
        "roll"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        dims::axis(call.name, x.dims(), self.axis)?;
        Ok([x.spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let x = call.operand(0);
        let axis = dims::axis(call.name, x.dims(), self.axis)?;
        let len = x.dims()[axis];
        // The last `wrapped` elements come round to the front.
        let wrapped = self.shift.rem_euclid(len.max(1) as i128) as usize;
        let front = x.narrowed(call.name, axis, len - wrapped, wrapped);
        let back = x.narrowed(call.name, axis, 0, len - wrapped);
        Ok(Some([Value::concat(call.name, &[&front, &back], self.axis)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, apply(Roll { axis: self.axis, shift: -self.shift }, [&gradient])?)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Moves each element `shift` places along axis `A`. Those that pass one end come back at the other.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3, 4]).roll::<0>(1).array(), [4, 1, 2, 3]);")]
        fn roll | try_roll[const A: isize](&self, shift: isize) -> Self where [S: Axis<A>] {
            apply(Roll { axis: A, shift: shift as i128 }, [&self.value])
        }

        /// [`roll`](Self::roll) along any [axis](AxisOf).
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3]]).roll_over(-1, -1).array(), [[2, 3, 1]]);")]
        fn roll_over | try_roll_over[P: AxisOf<S, A>, const A: isize](&self, axis: P, shift: isize) -> Self {
            apply(Roll { axis: axis.position(), shift: shift as i128 }, [&self.value])
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;

    #[test]
    fn roll_moves_values_forward_and_gradients_back() {
        let cases = [
            // (case, shift, values, gradient of the dot product with [1, 10, 100])
            ("none", 0, [1.0, 2.0, 3.0], [1.0, 10.0, 100.0]),
            ("forward", 1, [3.0, 1.0, 2.0], [10.0, 100.0, 1.0]),
            ("backward", -1, [2.0, 3.0, 1.0], [100.0, 1.0, 10.0]),
            ("past the size", 7, [3.0, 1.0, 2.0], [10.0, 100.0, 1.0]),
            ("lowest", isize::MIN, [3.0, 1.0, 2.0], [10.0, 100.0, 1.0]),
        ];
        let dev = Cpu::default();
        for (case, shift, values, gradient) in cases {
            let x = dev.tensor([1.0, 2.0, 3.0]).traced();
            let y = x.roll::<0>(shift);
            assert_eq!(y.array(), values, "{case}");
            assert_eq!(y.backward_with(&dev.tensor([1.0, 10.0, 100.0])).get(&x).array(), gradient, "{case}");
        }
    }

    #[test]
    fn roll_takes_an_empty_axis_and_refuses_a_missing_one() {
        let x = Cpu::default().zeros_of::<_, f32>((2, 0));
        assert_eq!(x.roll::<1>(5).dims(), [2, 0]);
        assert_eq!(x.try_roll_over(2, 1).unwrap_err().to_string(), "roll: axis 2 is out of range for shape [2, 0]");
    }
}
