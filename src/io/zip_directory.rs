//! The directory of a zip archive: the names of its members, and where their bytes lie.
use crate::error::{Error, Result};
use crate::fallible;
use rawzip::extra_fields::ExtraFieldId;
use rawzip::{CompressionMethod, ErrorKind, ZipArchive, ZipFileHeaderRecord, ZipVerification};
use std::collections::HashMap;
use std::io::{self, Read, Seek};
use std::ops::Range;

/// The characters from 128 up of code page 437, the encoding of names in old archives.
const CP437: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
                     └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";

pub(super) fn damaged(reason: String) -> Error {
    Error::Format { format: "npz", reason }
}

fn zip_error(error: rawzip::Error) -> Error {
    match error.into_kind() {
        ErrorKind::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        ErrorKind::MissingEndOfCentralDirectory => damaged("it has no zip directory, so it may be cut short".into()),
        other => damaged(format!("invalid zip archive: {other}")),
    }
}

pub(super) struct Member {
    /// Where its compressed bytes lie in the file.
    pub(super) data: Range<u64>,
    pub(super) method: CompressionMethod,
    pub(super) is_encrypted: bool,
    /// The checksum and the length of its contents.
    pub(super) claimed: ZipVerification,
}

#[derive(Default)]
pub(super) struct Directory {
    /// Each name once, in the archive's order.
    pub(super) names: Vec<String>,
    /// Of two members with one name the later counts, as in NumPy.
    pub(super) members: HashMap<String, Member>,
    pub(super) comment: Vec<u8>,
    /// Whether a member shares bytes with another, or reaches into the directory.
    pub(super) has_overlap: bool,
}

impl Directory {
    pub(super) fn read(reader: impl Read + Seek) -> Result<Self> {
        let mut all = Self::default();
        let mut buffer = fallible::filled("load", rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE, 0)?;
        let zip = ZipArchive::from_seekable(reader, &mut buffer).map_err(zip_error)?;
        zip.comment().read_to_end(&mut all.comment)?;
        let (mut entries, mut spans) = (zip.entries(&mut buffer), vec![(zip.directory_offset(), u64::MAX)]);
        while let Some(entry) = entries.next_entry().map_err(zip_error)? {
            let (start, end) = zip.get_entry(entry.wayfinder()).map_err(zip_error)?.compressed_data_range();
            spans.push((entry.local_header_offset(), end));
            let claimed = ZipVerification { crc: entry.crc32(), uncompressed_size: entry.uncompressed_size_hint() };
            let (name, method, is_encrypted) =
                (name_of(&entry), entry.compression_method(), entry.flags().is_encrypted());
            if all.members.insert(name.clone(), Member { data: start..end, method, is_encrypted, claimed }).is_none() {
                all.names.push(name);
            }
        }
        let (found, listed) = (spans.len() as u64 - 1, zip.entries_hint());
        // Some writers let the count wrap at 16 bits, so it may be too low.
        if found < listed {
            return Err(damaged(format!("its zip directory has {found} of its {listed} members")));
        }
        crate::order::sort_by(&mut spans, Ord::cmp);
        all.has_overlap = spans.windows(2).any(|pair| pair[1].0 < pair[0].1);
        Ok(all)
    }
}

fn name_of(entry: &ZipFileHeaderRecord) -> String {
    let stored = entry.file_path().as_bytes();
    let field = entry.extra_fields().find(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH);
    // That field holds its version, the checksum of the stored name, and the name in UTF-8.
    let unicode =
        field.and_then(|(_, field)| field.strip_prefix(&[1])?.strip_prefix(&rawzip::crc32(stored).to_le_bytes()));
    let decode = |&byte: &u8| byte.checked_sub(128).and_then(|i| CP437.chars().nth(i.into())).unwrap_or(byte.into());
    str::from_utf8(unicode.unwrap_or(stored)).map_or_else(|_| stored.iter().map(decode).collect(), String::from)
}
