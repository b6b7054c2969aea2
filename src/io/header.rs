//! The header of an npy file, format versions 1 to 3.
use super::literal::{self, Literal};
use crate::error::{Error, Result};
use std::io::{self, Read, Write};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses more than 10,000 bytes by default.
const MAX_LEN: u64 = 1 << 20;

/// NumPy's description of an element, such as `<f4`.
pub(crate) enum Descr {
    Plain(String),
    /// The name and description of each field of a flat record.
    Record(Vec<(String, String)>),
}

pub(crate) struct Header {
    pub(crate) descr: Descr,
    pub(crate) fortran_order: bool,
    pub(crate) shape: Vec<usize>,
    /// The bytes that follow the header.
    pub(crate) available: u64,
}

pub(crate) fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: "npy", reason: reason.into() }
}

/// Tells damage, which a decompressor or a checksum may find, from a failure of the disk.
pub(crate) fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it ends early"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => damaged(error.to_string()),
        _ => error.into(),
    }
}

impl Header {
    /// `len` bounds the bytes that `reader` has.
    pub(crate) fn read(reader: &mut dyn Read, len: u64) -> Result<Self> {
        let mut start = [0; 8];
        reader.read_exact(&mut start).map_err(read_error)?;
        let width = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some(version) => {
                return Err(damaged(format!("its format version is {}.{}, not 1.0 to 3.0", version[0], version[1])));
            }
            None => return Err(damaged("it does not start with NumPy's mark")),
        };
        let mut header_len = [0; 8];
        reader.read_exact(&mut header_len[..width]).map_err(read_error)?;
        let header_len = u64::from_le_bytes(header_len);
        let Some(available) = len.checked_sub(8 + width as u64 + header_len).filter(|_| header_len <= MAX_LEN) else {
            return Err(damaged(format!(
                "its header claims {header_len} bytes, of {len} in the file and {MAX_LEN} allowed"
            )));
        };
        let mut text = vec![0; header_len as usize];
        reader.read_exact(&mut text).map_err(read_error)?;
        Self::parse(&String::from_utf8_lossy(&text), available)
    }

    fn parse(text: &str, available: u64) -> Result<Self> {
        let Some(Literal::Dict(entries)) = literal::parse(text) else {
            return Err(damaged("its header is not a Python dict"));
        };
        let entry = |key| entries.iter().find(|(name, _)| *name == Literal::Text(key)).map(|(_, value)| value);
        let invalid = |key| damaged(format!("its header has no valid '{key}'"));
        let fortran_order = match entry("fortran_order") {
            Some(Literal::Word(word @ ("True" | "False"))) => *word == "True",
            _ => return Err(invalid("fortran_order")),
        };
        // Python 2 wrote long integers as `3L`.
        let size = |size: &Literal| {
            if let Literal::Word(word) = size { word.trim_end_matches('L').parse().ok() } else { None }
        };
        let shape = match entry("shape") {
            Some(Literal::Sequence(sizes)) => sizes.iter().map(size).collect::<Option<_>>(),
            _ => None,
        };
        let field = |field: &Literal| match field {
            Literal::Sequence(parts) if let [Literal::Text(name), Literal::Text(descr)] = parts[..] => {
                Ok((name.into(), descr.into()))
            }
            _ => Err(Error::UnsupportedDtype { found: "of records with nested fields".into() }),
        };
        let descr = match entry("descr") {
            Some(&Literal::Text(descr)) => Descr::Plain(descr.into()),
            Some(Literal::Sequence(fields)) => Descr::Record(fields.iter().map(field).collect::<Result<_>>()?),
            _ => return Err(invalid("descr")),
        };
        Ok(Self { descr, fortran_order, shape: shape.ok_or_else(|| invalid("shape"))?, available })
    }

    /// The bytes of data, for elements of `size` bytes, if the file has them.
    pub(crate) fn data_len(&self, size: usize) -> Result<usize> {
        let (shape, available) = (&self.shape, self.available);
        match crate::shape::dims::count("load", shape).ok().and_then(|count| count.checked_mul(size)) {
            Some(bytes) if bytes as u64 <= available => Ok(bytes),
            Some(bytes) => {
                Err(damaged(format!("shape {shape:?} needs {bytes} bytes of data, and there are {available}")))
            }
            None => Err(damaged(format!("the size of shape {shape:?} overflows"))),
        }
    }
}

/// `descr` is a Python literal, in ASCII.
pub(crate) fn write(writer: &mut dyn Write, descr: &str, shape: &[usize]) -> Result<()> {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    let comma = if shape.len() == 1 { "," } else { "" };
    let dict = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({}{comma}), }}", sizes.join(", "));
    // The data starts on a multiple of 64 bytes.
    let padded = |width: usize| (8 + width + dict.len() + 1).next_multiple_of(64) - 8 - width;
    let (version, width) = if padded(2) <= u16::MAX.into() { (1, 2) } else { (2, 4) };
    writer.write_all(&[MAGIC, &[version, 0], &(padded(width) as u64).to_le_bytes()[..width]].concat())?;
    Ok(writeln!(writer, "{dict}{}", " ".repeat(padded(width) - dict.len() - 1))?)
}
