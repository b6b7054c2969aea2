//! The safetensors format. Each tensor is read straight into its buffer, so a load needs no more than their size.
use super::element::Stored;
use super::element::StoredType::{self, Same};
use super::safetensors_header::{C64, CODES, Code, Header, MAX_HEADER, METADATA, TensorInfo};
use super::{NamedTensors, converted, file};
use crate::autodiff::Because;
use crate::device::{Array, Backend, Device};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use serde_json::json;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

/// Reads the tensor that starts at the reader's position. Real floats take the type `floats_as`, if there is one.
fn read_tensor(backend: &Backend, info: &TensorInfo, floats_as: Option<Kind>, reader: &mut dyn Read) -> Result<Stored> {
    let mut read = |element: StoredType, dims: &Dims| {
        element.read(backend, dims, cfg!(target_endian = "big"), &mut |bytes| Ok(reader.read_exact(bytes)?))
    };
    if info.code == C64 {
        return read(Same(Kind::F32), &dims::checked("load", &[&info.shape[..], &[2]].concat())?).map(Stored::Complex);
    }
    let element = info.code.element.ok_or_else(|| Error::UnsupportedDtype { found: info.code.name.into() })?;
    let dims = dims::checked("load", &info.shape)?;
    let array = match floats_as {
        // A piece at a time, so that the tensor is never held in both types.
        Some(kind) if element.loaded_as().is_float() && element.loaded_as() != kind => {
            Array::from_bytes("load", backend, &dims, kind, &mut |mut piece| {
                let values = converted(&read(element, &Dims::filled(1, piece.len() / kind.size()))?.into(), kind)?;
                values.array(Because::NoHistory).read("load", &mut |bytes| Ok(piece.write_all(bytes)?))
            })
        }
        _ => read(element, &dims),
    };
    array.map(Stored::Real)
}

/// The format's name for the elements, if it has one.
fn code(stored: &Stored) -> Option<Code> {
    match stored {
        Stored::Real(array) => CODES.iter().find(|code| code.element == Some(Same(array.kind()))).copied(),
        Stored::Complex(pairs) => (pairs.kind() == Kind::F32).then_some(C64),
    }
}

impl<D: Device> NamedTensors<D> {
    /// Loads a `.safetensors` file, with its metadata. A member that no tensor can hold is listed by
    /// [`unreadable`](Self::unreadable), and does not block the others.
    pub fn load_safetensors(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_safetensors(dev, reader))
    }

    /// Reads the bytes of a `.safetensors` file.
    pub fn read_safetensors(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let mut all = Self::new();
        all.read_members(dev, reader, &mut |name| Some((name.into(), None)))?;
        Ok(all)
    }

    /// Adds the metadata of a file, and each member for which `wanted` gives a name, and perhaps a type for its floats.
    /// Returns the stored names of those that were 8-bit floats.
    pub(super) fn read_members(
        &mut self,
        dev: &D,
        mut reader: impl Read + Seek,
        wanted: &mut dyn FnMut(&str) -> Option<(String, Option<Kind>)>,
    ) -> Result<Vec<String>> {
        let header = Header::read(&mut reader)?;
        let (data_start, mut is_at_next, mut float8) = (reader.stream_position()?, true, Vec::new());
        self.metadata_mut().extend(header.metadata);
        for info in header.tensors {
            let Some((name, floats_as)) = wanted(&info.name) else {
                is_at_next = false;
                continue;
            };
            if !is_at_next {
                reader.seek(SeekFrom::Start(data_start + info.offsets[0] as u64))?;
            }
            let array =
                read_tensor(dev.backend(), &info, floats_as, &mut reader).map_err(|error| error.in_file(&info.name));
            is_at_next = array.is_ok();
            self.insert_read(name, array)?;
            if matches!(info.code.element, Some(StoredType::Float8(_))) {
                float8.push(info.name);
            }
        }
        Ok(float8)
    }

    /// Saves a `.safetensors` file, with the metadata.
    pub fn save_safetensors(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_safetensors(writer))
    }

    /// Writes the bytes of a `.safetensors` file.
    pub fn write_safetensors(&self, mut writer: impl Write) -> Result<()> {
        // Widest first, so that every tensor is aligned for a reader that maps the file.
        let mut tensors = self.to_save()?;
        let bits = |stored: &Stored| code(stored).map(|code| code.bits);
        crate::order::sort_by(&mut tensors, |a, b| bits(&b.1).cmp(&bits(&a.1)));
        let (mut header, mut end) = (serde_json::Map::new(), 0usize);
        for (name, stored) in &tensors {
            let (start, array) = (end, stored.array());
            let code = code(stored).ok_or_else(|| {
                let reason =
                    format!("safetensors has no complex {}; convert the parts to `f32`, or save npz", array.kind());
                Error::argument("save", reason).in_file(name)
            })?;
            end = end.saturating_add(Array::bytes_for("save", array.dims(), array.kind())?);
            header.insert(
                (*name).into(),
                json!({ "dtype": code.name, "shape": stored.shape(), "data_offsets": [start, end] }),
            );
        }
        if header.contains_key(METADATA) {
            return Err(Error::argument("save", format!("safetensors keeps the name {METADATA:?} for itself")));
        }
        if !self.metadata().is_empty() {
            header.insert(METADATA.into(), json!(self.metadata()));
        }
        let mut text = serde_json::Value::Object(header).to_string().into_bytes();
        text.resize(text.len().next_multiple_of(8), b' ');
        if text.len() as u64 > MAX_HEADER {
            return Err(Error::argument(
                "save",
                format!("the names and metadata pass the format's {MAX_HEADER} bytes"),
            ));
        }
        writer.write_all(&(text.len() as u64).to_le_bytes())?;
        writer.write_all(&text)?;
        for (_, tensor) in tensors {
            tensor.array().read("save", &mut |bytes| {
                let mut bytes = std::borrow::Cow::Borrowed(bytes);
                if cfg!(target_endian = "big") {
                    file::swap_bytes(bytes.to_mut(), tensor.array().kind().size());
                }
                Ok(writer.write_all(&bytes)?)
            })?;
        }
        Ok(writer.flush()?)
    }
}
