//! The JSON header of a safetensors file: the type, shape and place of each tensor.
use super::element::StoredType::{self, Same};
use super::file;
use super::float8::Float8;
use super::identify::{self, Container};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use serde_json::Value as Json;
use std::io::{Read, Seek};

/// The format's own limit.
pub(super) const MAX_HEADER: u64 = 100_000_000;
pub(super) const METADATA: &str = "__metadata__";

/// An element type of the format.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code {
    pub(super) name: &'static str,
    pub(super) bits: usize,
    /// How it loads, if it is real and a tensor can hold it.
    pub(super) element: Option<StoredType>,
}

const fn code(name: &'static str, bits: usize, element: Option<StoredType>) -> Code {
    Code { name, bits, element }
}

/// A pair of `f32`.
pub(super) const C64: Code = code("C64", 64, None);
pub(super) const CODES: [Code; 22] = [
    code("BOOL", 8, Some(Same(Kind::Bool))),
    code("U8", 8, Some(Same(Kind::U8))),
    code("U16", 16, Some(Same(Kind::U16))),
    code("U32", 32, Some(Same(Kind::U32))),
    code("U64", 64, Some(StoredType::U64)),
    code("I8", 8, Some(Same(Kind::I8))),
    code("I16", 16, Some(Same(Kind::I16))),
    code("I32", 32, Some(Same(Kind::I32))),
    code("I64", 64, Some(Same(Kind::I64))),
    code("F16", 16, Some(Same(Kind::F16))),
    code("BF16", 16, Some(Same(Kind::BF16))),
    code("F32", 32, Some(Same(Kind::F32))),
    code("F64", 64, Some(Same(Kind::F64))),
    code("F8_E4M3", 8, Some(StoredType::Float8(Float8::E4M3))),
    code("F8_E5M2", 8, Some(StoredType::Float8(Float8::E5M2))),
    code("F8_E4M3FNUZ", 8, Some(StoredType::Float8(Float8::E4M3Fnuz))),
    code("F8_E5M2FNUZ", 8, Some(StoredType::Float8(Float8::E5M2Fnuz))),
    code("F8_E8M0", 8, Some(StoredType::Float8(Float8::E8M0))),
    code("F4", 4, None),
    code("F6_E2M3", 6, None),
    code("F6_E3M2", 6, None),
    C64,
];

pub(super) struct TensorInfo {
    pub(super) name: String,
    pub(super) code: Code,
    pub(super) shape: Vec<usize>,
    /// Where its bytes start and end, counted from the end of the header.
    pub(super) offsets: [usize; 2],
}

#[derive(Default)]
pub(super) struct Header {
    pub(super) metadata: Vec<(String, String)>,
    /// They lie end to end in this order, each as long as its shape needs, and fill the rest of the file.
    pub(super) tensors: Vec<TensorInfo>,
}

fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: "safetensors", reason: reason.into() }
}

impl Header {
    /// Leaves `reader` at the first tensor.
    pub(super) fn read(reader: &mut (impl Read + Seek)) -> Result<Self> {
        identify::require(Container::Safetensors, "safetensors", reader)?;
        let rest = file::remaining(reader)?.checked_sub(8).ok_or_else(|| damaged("it ends early"))?;
        let mut len = [0; 8];
        reader.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        if len > rest.min(MAX_HEADER) {
            if identify::peek(reader, 1)?.iter().any(|&first| first != b'{') {
                return Err(damaged("it does not start with a length and a JSON header"));
            }
            let reason = format!("its header claims {len} bytes, of {rest} in the file and {MAX_HEADER} allowed");
            return Err(damaged(reason));
        }
        let mut text = vec![0; len as usize];
        reader.read_exact(&mut text)?;
        let header = Self::parse(&text).map_err(|reason| damaged(format!("in its header, {reason}")))?;
        let (needed, found) = (header.tensors.last().map_or(0, |last| last.offsets[1]), rest - len);
        if needed as u64 != found {
            return Err(damaged(format!("its header needs {needed} bytes of data, and there are {found}")));
        }
        Ok(header)
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let Json::Object(fields) = serde_json::from_slice(text).map_err(|error| error.to_string())? else {
            return Err("the JSON is not an object".into());
        };
        let mut header = Self::default();
        for (name, field) in fields {
            if name != METADATA {
                let info = TensorInfo::parse(&name, &field).map_err(|reason| format!("the tensor {name:?} {reason}"));
                header.tensors.push(info?);
            } else if !field.is_null() {
                for (key, value) in field.as_object().ok_or("the metadata is not an object")? {
                    let value = value.as_str().ok_or_else(|| format!("the metadata {key:?} is not a string"))?;
                    header.metadata.push((key.clone(), value.into()));
                }
            }
        }
        crate::order::sort_by(&mut header.tensors, |a, b| a.offsets.cmp(&b.offsets));
        let mut next = 0;
        for TensorInfo { name, offsets: [start, end], .. } in &header.tensors {
            if *start != next {
                return Err(format!(
                    "the tensor {name:?} has the offset {start}, and the data before it ends at {next}"
                ));
            }
            next = *end;
        }
        Ok(header)
    }
}

impl TensorInfo {
    fn parse(name: &str, field: &Json) -> Result<Self, String> {
        let sizes = |key: &str| -> Option<Vec<usize>> {
            field[key].as_array()?.iter().map(|size| size.as_u64()?.try_into().ok()).collect()
        };
        let dtype = field["dtype"].as_str().ok_or("has no `dtype` that is a string")?;
        let code =
            *CODES.iter().find(|code| code.name == dtype).ok_or_else(|| format!("has the unknown type {dtype}"))?;
        let shape = sizes("shape").ok_or("has no `shape` that is a list of sizes")?;
        let Some(&[start, end]) = sizes("data_offsets").as_deref() else {
            return Err("has no `data_offsets` that are two offsets".into());
        };
        let elements = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size));
        match elements.and_then(|elements| elements.checked_mul(code.bits)) {
            None => Err(format!("has the shape {shape:?}, whose size overflows")),
            Some(bits) if bits % 8 != 0 => Err(format!("has {bits} bits, which are not whole bytes")),
            Some(bits) if end.checked_sub(start) != Some(bits / 8) => Err(format!(
                "has the offsets {start} and {end}, and {dtype} of shape {shape:?} takes {} bytes",
                bits / 8
            )),
            Some(_) => Ok(Self { name: name.into(), code, shape, offsets: [start, end] }),
        }
    }
}
