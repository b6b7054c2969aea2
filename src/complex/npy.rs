//! NumPy's `complex64` and `complex128` files, in which the two parts of each element lie side by side.
use super::{ComplexTensor, Parts};
use crate::device::Device;
use crate::dtype::{Float, Kind};
use crate::error::Result;
use crate::io::{file, npy};
use crate::ops::Value;
use crate::shape::Shape;
use crate::shape::dims::AxisSet;
use crate::tape::Tape;
use crate::tensor::{Typed, example};
use std::path::Path;

const OP: &str = "load";

/// From an array whose last axis holds the two parts.
fn split(pairs: &Value, kind: Kind, sizes: Option<&[Option<usize>]>) -> Result<Parts> {
    if pairs.kind() != kind {
        return Err(crate::Error::DtypeMismatch { op: OP, found: pairs.kind().name(), expected: kind.name() });
    }
    let last = pairs.rank() - 1;
    let part = |i| pairs.narrowed(OP, last, i, 1).without(OP, AxisSet::one(last))?.having_sizes(OP, sizes);
    Ok([part(0)?, part(1)?])
}

impl<S: Shape, E: Float, D: Device> ComplexTensor<S, E, D> {
    /// Loads a `.npy` file of `complex64` as `f32`, or of `complex128` as `f64`, in either order and either endianness.
    /// It fails if the file's shape or element type is not the one asked for.
    pub fn load_npy(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| split(&npy::read_complex(dev.backend(), reader)?.into(), E::KIND, S::SIZES))
            .map(Self::typed)
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    /// Saves a `.npy` file. NumPy has no complex numbers of a half type, so that is an error.
    #[doc = example!(
        "# use shapewise::complex::ComplexTensor;"
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"z.npy\");"
        "let z = ComplexTensor::new(&dev.tensor([1.0f32, 2.0]), &dev.tensor([3.0, 4.0]));"
        "z.save_npy(&path).unwrap();"
        "assert_eq!(ComplexTensor::<Rank1<2>>::load_npy(&dev, &path).unwrap().to_vec(), z.to_vec());"
    )]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let pairs = Value::stack("save", &[&self.re.value.detached(), &self.im.value.detached()], -1)?;
        file::save(path.as_ref(), |writer| npy::write_complex(&pairs.array, writer))
    }
}
