//! The contents of a file of several tensors.
use super::AnyTensor;
use super::element::{self, Stored};
use crate::autodiff::Because;
use crate::device::{Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::order;
use crate::shape::Shape;
use crate::tensor::{Flat, Reader, Tensor, Tensors, example};
use std::collections::{BTreeMap, BTreeSet};

/// Tensors of any shapes and element types, by name. Complex ones have [methods of their own](Self::complex_names).
#[doc = example!(
    "# let folder = tempfile::tempdir().unwrap();"
    "# let path = folder.path().join(\"data.npz\");"
    "use shapewise::io::NamedTensors;"
    ""
    "let mut data = NamedTensors::new();"
    "data.insert(\"labels\", &dev.tensor([3u8, 7]));"
    "data.save_npz(&path).unwrap();"
    ""
    "let labels: Tensor<(usize,), u8> = NamedTensors::load_npz(&dev, &path).unwrap().get(\"labels\").unwrap();"
    "assert_eq!(labels.to_vec(), [3, 7]);"
)]
#[derive(Clone, Debug)]
pub struct NamedTensors<D = Cpu> {
    tensors: BTreeMap<String, AnyTensor<D>>,
    /// The last axis of each holds the real and the imaginary part.
    complex: BTreeMap<String, AnyTensor<D>>,
    metadata: BTreeMap<String, String>,
    unreadable: BTreeMap<String, Unreadable>,
    /// The members of an npz archive that are not arrays. They are never read.
    pub(super) other_files: BTreeSet<String>,
}

/// Why no tensor can hold an undamaged member of a file. It keeps the facts of an [`Error`], which cannot be cloned.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Unreadable {
    ElementType(String),
    TooManyAxes { shape: Vec<usize>, rule: String },
}

impl Unreadable {
    /// `None` if the file is damaged, or reading it failed.
    pub(super) fn of(error: &Error) -> Option<Self> {
        match error.cause() {
            Error::UnsupportedDtype { found } => Some(Self::ElementType(found.clone())),
            Error::InvalidShape { shape, rule, .. } => {
                Some(Self::TooManyAxes { shape: shape.clone(), rule: rule.clone() })
            }
            _ => None,
        }
    }

    fn error(&self, name: &str) -> Error {
        match self {
            Self::ElementType(found) => Error::UnsupportedDtype { found: found.clone() },
            Self::TooManyAxes { shape, rule } => Error::invalid_shape("load", shape, rule),
        }
        .in_file(name)
    }
}

/// All of a [`NamedTensors`] but its values, which `compile` and `vmap` pass by themselves.
#[derive(Clone, PartialEq)]
pub(crate) struct Outline {
    real: Vec<String>,
    complex: Vec<String>,
    /// Such a member is stored with one axis, which is for its two parts and not for samples.
    pub(crate) has_complex_scalar: bool,
    metadata: BTreeMap<String, String>,
    unreadable: BTreeMap<String, Unreadable>,
    other_files: BTreeSet<String>,
}

impl<D: Device> Tensors for NamedTensors<D> {
    fn flatten(&self, flat: &mut Flat) {
        flat.values.extend(self.tensors.values().chain(self.complex.values()).map(|tensor| tensor.value.clone()));
        flat.push_outline(Outline {
            real: self.tensors.keys().cloned().collect(),
            complex: self.complex.keys().cloned().collect(),
            has_complex_scalar: self.complex.values().any(|pairs| pairs.value.rank() == 1),
            metadata: self.metadata.clone(),
            unreadable: self.unreadable.clone(),
            other_files: self.other_files.clone(),
        });
    }

    fn rebuild(reader: &mut Reader) -> Self {
        let Outline { real, complex, metadata, unreadable, other_files, .. } = reader.outline();
        let [tensors, complex] = [real, complex]
            .map(|names| order::map_of(names.into_iter().map(|name| (name, AnyTensor::new(reader.value())))));
        Self { tensors, complex, metadata, unreadable, other_files }
    }
}

impl<D: Device> Default for NamedTensors<D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<D: Device> NamedTensors<D> {
    /// No tensors.
    pub fn new() -> Self {
        Self::from_iter([])
    }

    /// Adds a tensor, and returns the one that had this name. It shares the tensor's storage.
    pub fn insert(&mut self, name: impl Into<String>, tensor: impl Into<AnyTensor<D>>) -> Option<AnyTensor<D>> {
        let name = name.into();
        let old = self.remove(&name);
        self.tensors.insert(name, tensor.into());
        old
    }

    /// Takes a tensor out, or forgets a complex or an [`unreadable`](Self::unreadable) member.
    pub fn remove(&mut self, name: &str) -> Option<AnyTensor<D>> {
        self.complex.remove(name);
        self.unreadable.remove(name);
        self.other_files.remove(name);
        self.tensors.remove(name)
    }

    /// The tensor of this name, if it has this shape and this element type.
    pub fn get<S: Shape, E: Dtype>(&self, name: &str) -> Result<Tensor<S, E, D>> {
        self.any(name)?.downcast().map_err(|error| error.in_file(name))
    }

    /// The tensor of this name, if it has this shape, with its elements converted as by [`AnyTensor::converted`].
    pub fn get_converted<S: Shape, E: Dtype>(&self, name: &str) -> Result<Tensor<S, E, D>> {
        self.any(name)?.converted().map_err(|error| error.in_file(name))
    }

    /// The real tensor of this name, whatever its types.
    pub fn any(&self, name: &str) -> Result<&AnyTensor<D>> {
        self.tensors.get(name).ok_or_else(|| match (self.complex.get(name), self.unreadable.get(name)) {
            (Some(pairs), _) => element::not_real(pairs.value.array(Because::ReadOut), "get_complex").in_file(name),
            (_, Some(why)) => why.error(name),
            _ => {
                let available = self.tensors.keys().chain(self.complex.keys()).cloned().collect();
                Error::MissingTensor { name: name.into(), available }
            }
        })
    }

    /// The names of the file's members that no tensor can hold, such as text or dates, in order.
    ///
    /// Asking for one is an error that says why, and [`iter`](Self::iter) and [`len`](Self::len) leave them out. A
    /// save would lose them, so it is refused until each is [removed](Self::remove) or replaced.
    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = &str> {
        self.unreadable.keys().map(String::as_str)
    }

    /// The names of the complex members, in order. [`get_complex`](Self::get_complex) gives one, and a save keeps them.
    pub fn complex_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.complex.keys().map(String::as_str)
    }

    /// Every real tensor and its name, in order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor<D>)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The text that a file keeps beside its tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// [`metadata`](Self::metadata), to change.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// The number of real tensors, which [`iter`](Self::iter) gives.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The name of every member, be it real, complex or unreadable.
    pub(crate) fn all_names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str).chain(self.complex_names()).chain(self.unreadable())
    }

    /// The real or complex member of this name.
    pub(crate) fn stored(&self, name: &str) -> Result<Stored> {
        match self.complex.get(name) {
            Some(pairs) => Ok(Stored::Complex(pairs.value.array(Because::ReadOut).clone())),
            None => Ok(Stored::Real(self.any(name)?.value.array(Because::ReadOut).clone())),
        }
    }

    /// Every real and complex member, in order of name.
    pub(crate) fn members(&self) -> Vec<(&str, Stored)> {
        let array = |tensor: &AnyTensor<D>| tensor.value.array(Because::ReadOut).clone();
        let complex = self.complex.iter().map(|(name, pairs)| (&**name, Stored::Complex(array(pairs))));
        let mut all =
            Vec::from_iter(self.iter().map(|(name, tensor)| (name, Stored::Real(array(tensor)))).chain(complex));
        order::sort_by(&mut all, |a, b| a.0.cmp(b.0));
        all
    }

    pub(crate) fn insert_stored(&mut self, name: String, stored: Stored) {
        self.remove(&name);
        match stored {
            Stored::Real(array) => self.tensors.insert(name, AnyTensor::new(array)),
            Stored::Complex(pairs) => self.complex.insert(name, AnyTensor::new(pairs)),
        };
    }

    /// Adds what reading one member of a file gave. Only an error that concerns the whole file is returned.
    pub(super) fn insert_read(&mut self, name: String, read: Result<Stored>) -> Result<()> {
        match read {
            Ok(stored) => self.insert_stored(name, stored),
            Err(error) => drop(self.unreadable.insert(name, Unreadable::of(&error).ok_or(error)?)),
        }
        Ok(())
    }

    /// The [`members`](Self::members), or an error if saving them would lose a member of the file that was loaded.
    pub(super) fn to_save(&self) -> Result<Vec<(&str, Stored)>> {
        let lost = Vec::from_iter(self.unreadable.keys().chain(&self.other_files));
        if lost.is_empty() {
            return Ok(self.members());
        }
        Err(Error::argument("save", format!("{lost:?} could not be loaded and would be lost; `remove` them first")))
    }
}

impl<D> FromIterator<(String, AnyTensor<D>)> for NamedTensors<D> {
    fn from_iter<I: IntoIterator<Item = (String, AnyTensor<D>)>>(tensors: I) -> Self {
        Self {
            tensors: order::map_of(tensors),
            complex: BTreeMap::new(),
            metadata: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            other_files: BTreeSet::new(),
        }
    }
}
