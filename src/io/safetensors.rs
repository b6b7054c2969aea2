//! The safetensors format. Each tensor is read straight into its buffer, so a load needs no more than their size.
use super::element::Stored;
use super::element::StoredType::{self, Same};
use super::float8::Float8;
use super::identify::{self, Container};
use super::{NamedTensors, converted, file};
use crate::autodiff::Because;
use crate::device::{Array, Backend, Device};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use safetensors::Dtype as Code;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";
const CODES: [(StoredType, Code); 18] = [
    (Same(Kind::Bool), Code::BOOL),
    (Same(Kind::U8), Code::U8),
    (Same(Kind::I32), Code::I32),
    (Same(Kind::I64), Code::I64),
    (Same(Kind::F16), Code::F16),
    (Same(Kind::BF16), Code::BF16),
    (Same(Kind::F32), Code::F32),
    (Same(Kind::F64), Code::F64),
    (Same(Kind::I8), Code::I8),
    (Same(Kind::I16), Code::I16),
    (Same(Kind::U16), Code::U16),
    (Same(Kind::U32), Code::U32),
    (StoredType::U64, Code::U64),
    (StoredType::Float8(Float8::E4M3), Code::F8_E4M3),
    (StoredType::Float8(Float8::E5M2), Code::F8_E5M2),
    (StoredType::Float8(Float8::E4M3Fnuz), Code::F8_E4M3FNUZ),
    (StoredType::Float8(Float8::E5M2Fnuz), Code::F8_E5M2FNUZ),
    (StoredType::Float8(Float8::E8M0), Code::F8_E8M0),
];

fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: "safetensors", reason: reason.into() }
}

/// Deserializing it checks that the tensors lie end to end, each as long as its shape needs.
pub(super) fn read_header(reader: &mut (impl Read + Seek)) -> Result<Metadata> {
    identify::require(Container::Safetensors, "safetensors", reader)?;
    let rest = file::remaining(reader)?.checked_sub(8).ok_or_else(|| damaged("it ends early"))?;
    let mut len = [0; 8];
    reader.read_exact(&mut len)?;
    let len = u64::from_le_bytes(len);
    if len > rest.min(MAX_HEADER) {
        if identify::peek(reader, 1)?.iter().any(|&first| first != b'{') {
            return Err(damaged("it does not start with a length and a JSON header"));
        }
        return Err(damaged(format!("its header claims {len} bytes, of {rest} in the file and {MAX_HEADER} allowed")));
    }
    let mut text = vec![0; len as usize];
    reader.read_exact(&mut text)?;
    let header: Metadata = serde_json::from_slice(&text).map_err(|error| damaged(format!("in its header, {error}")))?;
    if header.data_len() as u64 != rest - len {
        return Err(damaged(format!(
            "its header needs {} bytes of data, and there are {}",
            header.data_len(),
            rest - len
        )));
    }
    Ok(header)
}

/// Reads the tensor that starts at the reader's position. Real floats take the type `floats_as`, if there is one.
fn read_tensor(backend: &Backend, info: &TensorInfo, floats_as: Option<Kind>, reader: &mut dyn Read) -> Result<Stored> {
    let mut read = |element: StoredType, dims: &Dims| {
        element.read(backend, dims, cfg!(target_endian = "big"), &mut |bytes| Ok(reader.read_exact(bytes)?))
    };
    if info.dtype == Code::C64 {
        return read(Same(Kind::F32), &dims::checked("load", &[&info.shape[..], &[2]].concat())?).map(Stored::Complex);
    }
    let known = CODES.iter().find(|(_, code)| *code == info.dtype);
    let &(element, _) = known.ok_or_else(|| Error::UnsupportedDtype { found: info.dtype.to_string() })?;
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
        Stored::Real(array) => CODES.iter().find(|(element, _)| *element == Same(array.kind())).map(|&(_, code)| code),
        Stored::Complex(pairs) => (pairs.kind() == Kind::F32).then_some(Code::C64),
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
        let header = read_header(&mut reader)?;
        let (data_start, mut is_at_next, mut float8) = (reader.stream_position()?, true, Vec::new());
        self.metadata_mut().extend(header.metadata().clone().unwrap_or_default());
        for stored in header.offset_keys() {
            let Some((name, floats_as)) = wanted(&stored) else {
                is_at_next = false;
                continue;
            };
            let info = header.info(&stored).expect("the header listed this name");
            if !is_at_next {
                reader.seek(SeekFrom::Start(data_start + info.data_offsets.0 as u64))?;
            }
            let array =
                read_tensor(dev.backend(), info, floats_as, &mut reader).map_err(|error| error.in_file(&stored));
            is_at_next = array.is_ok();
            self.insert_read(name, array)?;
            if CODES.iter().any(|&(element, code)| code == info.dtype && matches!(element, StoredType::Float8(_))) {
                float8.push(stored);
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
        let mut tensors = Vec::from_iter(self.to_save()?);
        tensors.sort_by_key(|(_, stored)| std::cmp::Reverse(code(stored).map(|code| code.bitsize())));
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
                json!({ "dtype": code, "shape": stored.shape(), "data_offsets": [start, end] }),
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
