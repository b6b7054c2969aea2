//! The contents of a file of several tensors.
use super::AnyTensor;
use crate::device::{Array, Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::Shape;
use crate::tensor::{Tensor, example};
use std::collections::BTreeMap;

/// Tensors of any shapes and element types, by name.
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
    metadata: BTreeMap<String, String>,
    unreadable: BTreeMap<String, Unreadable>,
}

/// Why no tensor can hold a sound member of a file. It keeps the facts of an [`Error`], which cannot be cloned.
#[derive(Clone, Debug)]
pub(super) enum Unreadable {
    ElementType(String),
    TooManyAxes { shape: Vec<usize>, rule: String },
}

impl Unreadable {
    /// `None` for damage, and for a failure of the machine.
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
        self.unreadable.remove(&name);
        self.tensors.insert(name, tensor.into())
    }

    /// Takes a tensor out, or forgets an [`unreadable`](Self::unreadable) member.
    pub fn remove(&mut self, name: &str) -> Option<AnyTensor<D>> {
        self.unreadable.remove(name);
        self.tensors.remove(name)
    }

    /// The tensor of this name, if it has this shape and this element type.
    pub fn get<S: Shape, E: Dtype>(&self, name: &str) -> Result<Tensor<S, E, D>> {
        self.any(name)?.downcast().map_err(|error| error.in_file(name))
    }

    /// The tensor of this name, if it has this shape, with its elements converted as by [`Tensor::to_dtype`].
    pub fn get_converted<S: Shape, E: Dtype>(&self, name: &str) -> Result<Tensor<S, E, D>> {
        self.any(name)?.converted().map_err(|error| error.in_file(name))
    }

    /// The tensor of this name, whatever its types.
    pub fn any(&self, name: &str) -> Result<&AnyTensor<D>> {
        self.tensors.get(name).ok_or_else(|| match self.unreadable.get(name) {
            Some(why) => why.error(name),
            None => Error::MissingTensor { name: name.into(), available: self.tensors.keys().cloned().collect() },
        })
    }

    /// The names of the file's members that no tensor can hold, such as text or 8-bit floats, in order.
    ///
    /// Asking for one is an error that says why, and [`iter`](Self::iter) and [`len`](Self::len) leave them out. A
    /// save would lose them, so it is refused until each is [removed](Self::remove) or replaced.
    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = &str> {
        self.unreadable.keys().map(String::as_str)
    }

    /// Every name and tensor, in order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor<D>)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The text that a safetensors file keeps beside its tensors. An npz file has none.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// [`metadata`](Self::metadata), to change.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Adds what reading one member of a file gave. Only an error that concerns the whole file is returned.
    pub(super) fn insert_read(&mut self, name: String, read: Result<Array>) -> Result<()> {
        match read {
            Ok(array) => drop(self.tensors.insert(name, AnyTensor::new(array))),
            Err(error) => drop(self.unreadable.insert(name, Unreadable::of(&error).ok_or(error)?)),
        }
        Ok(())
    }

    pub(super) fn require_nothing_lost(&self) -> Result<()> {
        if self.unreadable.is_empty() {
            return Ok(());
        }
        let lost = Vec::from_iter(self.unreadable());
        Err(Error::argument("save", format!("{lost:?} could not be loaded and would be lost; `remove` them first")))
    }
}

impl<D> FromIterator<(String, AnyTensor<D>)> for NamedTensors<D> {
    fn from_iter<I: IntoIterator<Item = (String, AnyTensor<D>)>>(tensors: I) -> Self {
        let mut all = Self { tensors: BTreeMap::new(), metadata: BTreeMap::new(), unreadable: BTreeMap::new() };
        all.tensors.extend(tensors);
        all
    }
}
