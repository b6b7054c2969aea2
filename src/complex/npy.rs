//! Complex numbers in files, where the two parts of each element lie side by side.
use super::{ComplexTensor, Parts};
use crate::autodiff::{Because, Value};
use crate::device::{Array, Device};
use crate::dtype::{Float, Kind};
use crate::error::Result;
use crate::io::element::Stored;
use crate::io::{NamedTensors, file, npy};
use crate::shape::Shape;
use crate::shape::dims::{self, AxisSet};
use crate::tape::Tape;
use crate::tensor::{Typed, example};
use std::path::Path;

const OP: &str = "load";

/// From an array whose last axis holds the two parts.
fn split(pairs: &Array, kind: Kind, sizes: Option<&[Option<usize>]>) -> Result<Parts> {
    if pairs.kind() != kind {
        return Err(crate::Error::DtypeMismatch { op: OP, found: pairs.kind().name(), expected: kind.name() });
    }
    let (pairs, last) = (Value::from(pairs.clone()), dims::axis(OP, pairs.dims(), -1)?);
    let part = |i| pairs.narrowed(OP, last, i, 1).without(OP, AxisSet::one(last))?.having_sizes(OP, sizes);
    Ok([part(0)?, part(1)?])
}

impl<S: Shape, E: Float, D: Device> ComplexTensor<S, E, D> {
    /// Loads a `.npy` file of `complex64` as `f32`, or of `complex128` as `f64`, in either order and either endianness.
    /// It fails if the file's shape or element type is not the one asked for.
    pub fn load_npy(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| split(npy::read_file(dev.backend(), reader)?.pairs()?, E::KIND, S::SIZES))
            .map(Self::typed)
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    fn stored(&self) -> Result<Stored> {
        Ok(Stored::Complex(
            Value::stack(
                "save",
                &[&self.re.value.detached(Because::ReadOut), &self.im.value.detached(Because::ReadOut)],
                -1,
            )?
            .into_array(Because::ReadOut),
        ))
    }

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
        let stored = self.stored()?;
        file::save(path.as_ref(), |writer| npy::write(&stored, writer))
    }
}

impl<D: Device> NamedTensors<D> {
    /// The complex tensor of this name, if it has this shape and parts of this type.
    pub fn get_complex<S: Shape, E: Float>(&self, name: &str) -> Result<ComplexTensor<S, E, D>> {
        let stored = self.stored(name)?;
        let parts = stored.pairs().and_then(|pairs| split(pairs, E::KIND, S::SIZES));
        parts.map(ComplexTensor::typed).map_err(|error| error.in_file(name))
    }

    /// Adds a copy of a complex tensor, in place of whatever had this name. An npz file can hold parts of `f32` or
    /// `f64`, and a safetensors file only those of `f32`.
    #[doc = example!(
        "use shapewise::{complex::ComplexTensor, io::NamedTensors};"
        ""
        "let (z, mut data) = (ComplexTensor::new(&dev.tensor([1.0f32]), &dev.tensor([2.0])), NamedTensors::new());"
        "data.insert_complex(\"z\", &z).unwrap();"
        "assert_eq!(data.get_complex::<Rank1<1>, f32>(\"z\").unwrap().to_vec(), z.to_vec());"
    )]
    pub fn insert_complex<S: Shape, E: Float, T: Tape>(
        &mut self,
        name: impl Into<String>,
        tensor: &ComplexTensor<S, E, D, T>,
    ) -> Result<()> {
        self.insert_stored(name.into(), tensor.stored()?);
        Ok(())
    }
}
