//! The same values in another element type, layout or device.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value};
use crate::device::{Array, Backend, Device};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::shape::Shape;
use crate::shape::layout::Layout;
use crate::tape::{Carries, Tape};
use crate::tensor::{Tensor, example, twins};
use std::fmt;

#[derive(Debug)]
pub(crate) struct Contiguous;

impl Op for Contiguous {
    fn name(&self) -> &'static str {
        "contiguous"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([x.dense_as(call.name, x.kind())?]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        operand.is_dense().then_some(*operand)
    }
}

pub(crate) struct ToDevice {
    pub(crate) from: Backend,
    pub(crate) to: Backend,
}

/// Prints only the destination's name, since a device's settings would fill the line of a printed graph.
impl fmt::Debug for ToDevice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ToDevice").field("to", &format_args!("{}", self.to.memory_name())).finish()
    }
}

impl Op for ToDevice {
    fn name(&self) -> &'static str {
        "to_device"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).sent_to(call.name, &self.to)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient.sent_to(pass.name, &self.from)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { from: self.from.clone(), to: self.to.clone() })
    }

    fn destination(&self) -> Option<&Backend> {
        Some(&self.to)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Converts the elements as Rust's `as` does, with one rounding. To `bool`, anything but zero is true.
        /// Gradients flow through a conversion to a float type; any other result is untraced.
        #[doc = example!("assert_eq!(dev.tensor([-1.9, 2.9]).to_dtype::<i32>().array(), [-1, 2]);")]
        fn to_dtype | try_to_dtype[F: Dtype + Carries<T>](&self) -> Tensor<S, F, D, <F as Carries<T>>::Carried> {
            self.value.cast("to_dtype", F::KIND)
        }
    }

    twins! {
        typed:
        /// The same values in row-major order: a view if they lie so already, and otherwise a [`copy`](Self::copy). Ops
        /// take any view, so this only matters for a strided view that is read many times.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).t().contiguous().to_vec(), [1, 3, 2, 4]);")]
        fn contiguous | try_contiguous(&self) -> Self {
            let dense = self.value.contiguous("contiguous")?;
            Ok(if self.value.is_dense() { self.viewed(dense) } else { Tensor::new(dense) })
        }
    }

    twins! {
        /// A copy on another device. Gradients flow back through it.
        #[doc = example!(
            "let serial = Cpu::builder().threads(1).build().unwrap();"
            "assert_eq!(dev.tensor([1, 2]).to_device(&serial).device().threads(), 1);"
            "let x = dev.tensor(3.0).traced();"
            "assert_eq!(x.to_device(&serial).square().backward().get(&x).item(), 6.0);"
        )]
        fn to_device | try_to_device[To: Device](&self, device: &To) -> Tensor<S, E, To, T> {
            self.value.sent_to("to_device", device.backend())
        }
    }
}
