//! NumPy's names for element types, which an npy header holds under the key `descr`.
use super::element::StoredType::{self, Same, U64};
use super::float8::Float8;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use std::ffi::c_long;

/// Each type with the code that NumPy writes, and then the other spellings that it reads.
const SPELLINGS: [(StoredType, &[&str]); 12] = [
    (Same(Kind::Bool), &["b1", "?", "bool", "bool_"]),
    (Same(Kind::U8), &["u1", "B", "uint8", "ubyte"]),
    (Same(Kind::I32), &["i4", "i", "int32", "intc"]),
    (Same(Kind::I64), &["i8", "q", "int64", "longlong"]),
    (Same(Kind::F16), &["f2", "e", "float16", "half"]),
    (Same(Kind::F32), &["f4", "f", "float32", "single"]),
    (Same(Kind::F64), &["f8", "d", "float64", "double", "float"]),
    (Same(Kind::I8), &["i1", "b", "int8", "byte"]),
    (Same(Kind::I16), &["i2", "h", "int16", "short"]),
    (Same(Kind::U16), &["u2", "H", "uint16", "ushort"]),
    (Same(Kind::U32), &["u4", "I", "uint32", "uintc"]),
    (U64, &["u8", "Q", "uint64", "ulonglong"]),
];
const NATIVE_ORDER: char = if cfg!(target_endian = "big") { '>' } else { '<' };

/// The type that `descr` names, and whether its byte order is not this machine's.
pub(crate) fn parse(descr: &str) -> Result<(StoredType, bool)> {
    let spelling = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    match descr {
        // The types of ml_dtypes, which JAX uses. NumPy's own raw bytes have no byte order, and are `|V2`.
        "<V2" | ">V2" => return Ok((Same(Kind::BF16), is_swapped(descr))),
        "<f1" | ">f1" => return Ok((StoredType::Float8(Float8::E5M2), false)),
        _ => {}
    }
    // As in NumPy, these have the size that they have on the machine that reads them.
    let sized = match spelling {
        "l" | "long" => &format!("i{}", size_of::<c_long>()),
        "L" | "ulong" => &format!("u{}", size_of::<c_long>()),
        "p" | "n" | "int" | "int_" | "intp" => &format!("i{}", size_of::<isize>()),
        "P" | "N" | "uint" | "uintp" => &format!("u{}", size_of::<isize>()),
        other => other,
    };
    let Some(&(stored, _)) = SPELLINGS.iter().find(|(_, spellings)| spellings.contains(&sized)) else {
        return Err(Error::UnsupportedDtype { found: format!("{descr:?}{}", meaning(spelling)) });
    };
    Ok((stored, is_swapped(descr)))
}

fn is_swapped(descr: &str) -> bool {
    descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER)
}

/// As [`parse`], for the parts of a complex type. `None` for any other type.
pub(super) fn parse_complex(descr: &str) -> Option<(StoredType, bool)> {
    match descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr) {
        "c8" | "F" | "complex64" | "csingle" => Some((Same(Kind::F32), is_swapped(descr))),
        "c16" | "D" | "complex128" | "cdouble" | "complex" => Some((Same(Kind::F64), is_swapped(descr))),
        _ => None,
    }
}

/// As [`of`], for complex numbers with parts of `kind`.
pub(crate) fn of_complex(kind: Kind) -> Result<String> {
    match kind {
        Kind::F32 | Kind::F64 => Ok(format!("{NATIVE_ORDER}c{}", 2 * kind.size())),
        _ => Err(Error::argument("save", format!("NumPy has no complex {kind}; convert the parts to `f32`"))),
    }
}

/// What the code of an unsupported type stands for, since few users know the codes.
fn meaning(code: &str) -> &'static str {
    match code.as_bytes() {
        [b'U' | b'S', ..] => " (text)",
        [b'O', ..] => " (pickled Python objects)",
        [b'c', b'0'..=b'9', ..] => " (complex numbers)",
        [b'M' | b'm', ..] => " (dates or durations)",
        b"V1" => " (raw bytes, as NumPy stores most 8-bit floats without saying which; safetensors keeps their type)",
        b"V2" => " (raw bytes; if they are bfloat16, save `array.view(ml_dtypes.bfloat16)`)",
        [b'V', ..] => " (raw bytes)",
        _ => "",
    }
}

/// The code that NumPy writes for `kind`, in this machine's byte order.
pub(crate) fn of(kind: Kind) -> Result<String> {
    let unknown = || Error::argument("save", "NumPy has no bf16; `to_dtype::<f32>()` keeps every value");
    let (_, spellings) = SPELLINGS.iter().find(|(stored, _)| *stored == Same(kind)).ok_or_else(unknown)?;
    Ok(format!("{}{}", if kind.size() == 1 { '|' } else { NATIVE_ORDER }, spellings[0]))
}
