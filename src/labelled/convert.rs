//! Changing the element type, device or tape of every array, and dropping gradient blocks.
use super::{TensorBlock, TensorMap};
use crate::autodiff::{Because, Value};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Result, or_panic};
use crate::tape::{Tape, Traced};
use crate::tensor::twins;

macro_rules! conversions {
    ($($Type:ident $name:literal $block:literal),*) => {$(
        impl<E: Float, D: Device, T: Tape> $Type<E, D, T> {
            fn converted<F, C, U>(&self, f: impl Fn(&Value) -> Result<Value>) -> Result<$Type<F, C, U>> {
                self.raw.each(|block| block.map_values(&f)).map($Type::of)
            }

            /// The same numbers with every array a new leaf, those of gradient blocks too.
            #[doc = example!(
                concat!("let x = ", $name, ".traced();")
                concat!("let loss = (&x * &x)", $block, ".gradient(\"field\").unwrap().values().sum();")
                concat!("assert_eq!(loss.backward().get(&x", $block, ".values()).to_vec(), [2.0, 0.0, 6.0]);")
            )]
            pub fn traced(&self) -> $Type<E, D, Traced> {
                or_panic(self.converted(|values| Ok(values.leaf())))
            }

            /// The same numbers as constants. The gradient blocks stay.
            #[doc = example!(concat!("assert_eq!(", $name, ".traced().detach(), ", $name, ");"))]
            pub fn detach(&self) -> $Type<E, D> {
                or_panic(self.converted(|values| Ok(values.detached(Because::UserAsked))))
            }

            twins! {
                typed:
                /// Converts the elements of every array.
                #[doc = example!(
                    concat!("assert_eq!(", $name, ".to_dtype::<f32>()", $block, ".values().to_vec(), [9f32, 2.0, 4.0]);")
                )]
                fn to_dtype | try_to_dtype[F: Float](&self) -> $Type<F, D, T> {
                    self.converted(|values| values.cast("to_dtype", F::KIND))
                }

                /// A copy on another device. Gradients flow back through it.
                #[doc = example!(
                    "let serial = Cpu::builder().threads(1).build().unwrap();"
                    concat!("assert_eq!(", $name, ".to_device(&serial)", $block, ".values().device().threads(), 1);")
                )]
                fn to_device | try_to_device[To: Device](&self, device: &To) -> $Type<E, To, T> {
                    self.converted(|values| values.sent_to("to_device", device.backend()))
                }
            }

            /// The values alone, with no gradient blocks.
            #[doc = example!(concat!("assert_eq!(", $name, ".without_gradients()", $block, ".gradients().len(), 0);"))]
            pub fn without_gradients(&self) -> Self {
                Self::of(or_panic(self.raw.each(|block| Ok(block.with_values(block.values.clone())))))
            }
        }

        impl<E: Float, D: Device> $Type<E, D> {
            /// A constant with the type of one on tape `T`. It has no leaves.
            #[doc = example!(
                concat!("let mut total = ", $name, ".with_tape::<Traced>();")
                concat!("total += ", $name, ".traced();")
                concat!("assert_eq!(total, &", $name, " * 2);")
            )]
            pub fn with_tape<T: Tape>(&self) -> $Type<E, D, T> {
                $Type::of(self.raw.clone())
            }
        }
    )*};
}
conversions!(TensorBlock "block" "", TensorMap "map" ".block(0)");
