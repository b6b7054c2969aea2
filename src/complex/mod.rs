//! Complex tensors, and with the feature `fft` their Fourier transforms. `docs/linear-algebra.md` is the guide.
mod arithmetic;
mod extremes;
#[cfg(feature = "fft")]
mod fourier;
mod npy;
#[cfg(feature = "fft")]
mod stft;
#[cfg(feature = "fft")]
mod transform;

pub use arithmetic::ComplexOperand;
pub use num_complex::Complex;
#[cfg(feature = "fft")]
pub use stft::StftOptions;

use crate::autodiff::{Because, Value};
use crate::device::{Array, Backend, Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::shape::{MaybeScalar, Shape, dims};
use crate::tape::{Merge, Merged, NoTape, Tape, Traced};
use crate::tensor::{Flat, Reader, Tensor, Tensors, Typed, example, twins};
use std::fmt;

/// Complex numbers, as a tensor of real parts and one of imaginary parts. Gradients are the ordinary ones of those two,
/// so no convention about conjugates enters.
#[doc = example!(
    "use shapewise::complex::{Complex, ComplexTensor};"
    ""
    "let z = ComplexTensor::new(&dev.tensor([3.0, 0.0]), &dev.tensor([4.0, 1.0])).traced();"
    "assert_eq!((&z * Complex::I).to_vec(), [Complex::new(-4.0, 3.0), Complex::new(-1.0, 0.0)]);"
    "let gradients = z.abs().sum().backward();"
    "assert_eq!((gradients.get(z.re()).array(), gradients.get(z.im()).array()), ([0.6, 0.0], [0.8, 1.0]));"
)]
pub struct ComplexTensor<S, E = f32, D = Cpu, T = NoTape> {
    re: Tensor<S, E, D, T>,
    im: Tensor<S, E, D, T>,
}

/// The real parts and the imaginary parts, with equal sizes.
type Parts = [Value; 2];

impl<S, E, D, T> Tensors for ComplexTensor<S, E, D, T> {
    fn flatten(&self, flat: &mut Flat) {
        flat.values.extend(self.parts());
    }

    fn rebuild(reader: &mut Reader) -> Self {
        Self::typed([reader.value(), reader.value()])
    }
}

impl<S, E, D, T> Typed for ComplexTensor<S, E, D, T> {
    type Erased = Parts;
    fn typed([re, im]: Parts) -> Self {
        Self { re: Tensor::new(re), im: Tensor::new(im) }
    }
}

impl<S, E, D, T> ComplexTensor<S, E, D, T> {
    pub(crate) fn parts(&self) -> Parts {
        [self.re.value.clone(), self.im.value.clone()]
    }
}

impl<S, E, D, T> Clone for ComplexTensor<S, E, D, T> {
    fn clone(&self) -> Self {
        Self::typed(self.parts())
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> fmt::Debug for ComplexTensor<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ComplexTensor").field("re", &self.re).field("im", &self.im).finish()
    }
}

/// With imaginary parts of 0.
impl<S: Shape, E: Float, D: Device, T: Tape> From<&Tensor<S, E, D, T>> for ComplexTensor<S, E, D, T> {
    #[track_caller]
    fn from(re: &Tensor<S, E, D, T>) -> Self {
        let zero = crate::error::or_panic(re.value.full_of("complex", &dims::Dims::default(), 0));
        Self::typed([re.value.clone(), zero.stretched("complex", re.value.dims())])
    }
}

fn paired(op: &'static str, re: &Value, im: &Value) -> Result<Parts> {
    Backend::require_one_memory(op, [re.array(Because::ReadOut), im.array(Because::ReadOut)].into_iter())?;
    if re.dims() != im.dims() {
        return Err(Error::incompatible(op, re.dims(), im.dims(), "the real and imaginary parts must have one shape"));
    }
    Ok([re.clone(), im.clone()])
}

/// Applies one step to both parts.
fn each_part(parts: &Parts, step: impl Fn(&Value) -> Result<Value>) -> Result<Parts> {
    Ok([step(&parts[0])?, step(&parts[1])?])
}

impl<S: Shape, E: Float, D: Device> ComplexTensor<S, E, D> {
    twins! {
        /// A tensor of this shape, from its elements in row-major order.
        fn from_slice | try_from_slice(dev: &D, elements: &[Complex<E>], shape: S) -> Self {
            dims::checked("from_slice", &shape.to_dyn()).and_then(|dims| {
                let part = |of: fn(&Complex<E>) -> E| {
                    Array::from_vec("from_slice", dev.backend(), &dims, elements.iter().map(of).collect()).map(Value::from)
                };
                Ok([part(|z| z.re)?, part(|z| z.im)?])
            })
        }
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    twins! {
        /// `re + i im`. The two must have one shape.
        fn new | try_new[U](re: &Tensor<S, E, D, T>, im: &Tensor<S, E, D, U>) -> ComplexTensor<S, E, D, Merged<T, U>>
        where [T: Merge<U>] {
            paired("complex", &re.value, &im.value)
        }

        /// Applies `linear` to each part, which is right for any real linear map: a view, a slice, a sum or a mean over
        /// some axes, a change of type or of device.
        #[doc = example!(
            "let z = shapewise::complex::ComplexTensor::new(&dev.tensor([[1.0, 2.0]]), &dev.tensor([[3.0, 4.0]]));"
            "assert_eq!(z.map_parts(|part| part.sum_axis::<1>()).im().array(), [7.0]);"
        )]
        fn map_parts | try_map_parts[R, F, On, U](&self, linear: impl Fn(&Tensor<S, E, D, T>) -> Tensor<R, F, On, U>)
            -> ComplexTensor<R, F, On, U> {
            paired("map_parts", &linear(&self.re).value, &linear(&self.im).value)
        }
    }

    /// The real parts.
    pub fn re(&self) -> &Tensor<S, E, D, T> {
        &self.re
    }

    /// The imaginary parts.
    pub fn im(&self) -> &Tensor<S, E, D, T> {
        &self.im
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.re.dims()
    }

    /// These values with both parts as new leaves.
    #[must_use]
    pub fn traced(&self) -> ComplexTensor<S, E, D, Traced> {
        ComplexTensor { re: self.re.traced(), im: self.im.traced() }
    }

    /// These values as a constant.
    #[must_use]
    pub fn detach(&self) -> ComplexTensor<S, E, D> {
        ComplexTensor { re: self.re.detach(), im: self.im.detach() }
    }

    twins! {
        typed:
        /// The elements in row-major order.
        fn to_vec | try_to_vec(&self) -> Vec<Complex<E>> {
            Ok(self.re.try_to_vec()?.into_iter().zip(self.im.try_to_vec()?).map(|(re, im)| Complex { re, im }).collect())
        }

        /// The only element.
        fn item | try_item(&self) -> Complex<E> where [S: MaybeScalar] {
            Ok(Complex { re: self.re.try_item()?, im: self.im.try_item()? })
        }
    }
}
