//! Reading. Every invariant is checked, and an error names the member at fault.
use crate::device::Backend;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::element::{Stored, StoredType};
use crate::io::header::{self, Descr, Header};
use crate::io::identify::{self, Container};
use crate::io::zip_reader::ArchiveReader;
use crate::io::{descr, file, npy};
use crate::labelled::Labels;
use crate::labelled::block::Block;
use crate::labelled::index::reserve;
use crate::labelled::invariants::{Fault, MAX_DEPTH};
use crate::labelled::labels::check_names;
use crate::labelled::map::Blocks;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek};

const OP: &str = "load";

fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: "mts", reason: reason.into() }
}

/// What the zip reader and the checks of labels report is, here, damage to an mts file.
fn as_damage(error: Error) -> Error {
    match error {
        Error::InFile { path, error } => as_damage(*error).in_file(path),
        Error::Format { reason, .. } | Error::InvalidLabels { reason, .. } => damaged(reason),
        other => other,
    }
}

fn blame(prefix: &str, fault: Fault) -> Error {
    damaged(fault.reason).in_file(format!("{prefix}{}.npy", fault.part))
}

fn require_end(reader: &mut dyn Read) -> Result<()> {
    match reader.read(&mut [0]).map_err(header::read_error)? {
        0 => Ok(()),
        _ => Err(damaged("there are bytes left over after the data")),
    }
}

fn labels(reader: &mut dyn Read, len: u64) -> Result<Labels> {
    let header = Header::read(reader, len)?;
    let (Descr::Record(fields), &[rows]) = (&header.descr, &header.shape[..]) else {
        return Err(damaged("labels are a one-dimensional array with named fields"));
    };
    let names: Vec<_> = fields.iter().map(|(name, _)| name.clone()).collect();
    check_names(OP, &names)?;
    let is_i32 = |own: &str, swapped| descr::parse(own).ok() == Some((StoredType::Same(Kind::I32), swapped));
    let swapped = is_i32(&fields[0].1, true);
    if let Some((name, own)) = fields.iter().find(|(_, own)| !is_i32(own, swapped)) {
        return Err(damaged(format!("the column {name:?} is {own:?}; labels are all \"<i4\" or all \">i4\"")));
    }
    header.data_len(size_of::<i32>() * names.len())?;
    let mut values = Vec::new();
    reserve(OP, &mut values, rows, names.len())?;
    values.resize(rows * names.len(), 0);
    reader.read_exact(bytemuck::cast_slice_mut(&mut values)).map_err(header::read_error)?;
    require_end(reader)?;
    if swapped {
        file::swap_bytes(bytemuck::cast_slice_mut(&mut values), size_of::<i32>());
    }
    Labels::checked(OP, names, values)
}

pub(super) fn labels_file(mut reader: impl Read + Seek) -> Result<Labels> {
    if let Some(what) = identify::other_than(Container::Npy, &mut reader)? {
        return Err(damaged(format!("it is not Labels, but {what}")));
    }
    let len = file::remaining(&mut reader)?;
    labels(&mut reader, len).map_err(as_damage)
}

pub(super) fn block_file(backend: &Backend, reader: impl Read + Seek) -> Result<Block> {
    let mut file = Reader::open(backend, reader).map_err(as_damage)?;
    if !file.names.contains("values") && file.names.contains("keys") {
        return Err(damaged("it holds a TensorMap, not a TensorBlock"));
    }
    file.block("", None, 0).map_err(as_damage)
}

pub(super) fn map_file(backend: &Backend, reader: impl Read + Seek) -> Result<Blocks> {
    Reader::open(backend, reader).and_then(Reader::map).map_err(as_damage)
}

struct Reader<'a, R> {
    backend: &'a Backend,
    archive: ArchiveReader<R>,
    /// Without `.npy`. Sorted, so that those of one block are found without a look at the rest.
    names: BTreeSet<String>,
}

impl<'a, R: Read + Seek> Reader<'a, R> {
    fn open(backend: &'a Backend, mut reader: R) -> Result<Self> {
        if identify::peek(&mut reader, header::MAGIC.len() as u64)? == header::MAGIC {
            return Err(damaged("it is an npy file, a bare array such as Labels, not a TensorMap or a TensorBlock"));
        }
        let archive = ArchiveReader::open("mts", reader)?;
        let is_of_mts = |name: &String| ["keys", "values", "samples"].contains(&&**name) || name.starts_with("blocks/");
        if !archive.arrays().iter().any(is_of_mts) {
            return Err(damaged(format!("it is {}", archive.identify())));
        }
        Ok(Self { backend, names: crate::order::set_of(archive.arrays().iter().cloned()), archive })
    }

    fn member<X>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Result<X>) -> Result<X> {
        let path = format!("{name}.npy");
        self.archive.read_member(&path, read)?.ok_or_else(|| damaged("this member is missing").in_file(path))
    }

    fn map(mut self) -> Result<Blocks> {
        if !self.names.contains("keys") && self.names.contains("values") {
            return Err(damaged("it holds a TensorBlock, not a TensorMap: it has values.npy and no keys.npy"));
        }
        if self.names.contains("blocks/0/values/data") && !self.names.contains("blocks/0/values") {
            return Err(damaged("it has blocks/0/values/data.npy, the layout that metatensor gave up in April 2023"));
        }
        let (keys, mut blocks) = (self.member("keys", labels)?, Vec::<Block>::new());
        for prefix in (0..keys.len()).map(|i| format!("blocks/{i}/")) {
            let block = self.block(&prefix, None, 0)?;
            blocks
                .first()
                .map_or(Ok(()), |first| first.check_sibling(&block))
                .map_err(|fault| blame(&prefix, fault))?;
            blocks.push(block);
        }
        let info = self.archive.read_member("info.json", |member, _| info(member))?;
        Ok(Blocks { keys, blocks, info: info.unwrap_or_default() })
    }

    /// A gradient takes the properties of its parent.
    fn block(&mut self, prefix: &str, inherited: Option<&Labels>, depth: usize) -> Result<Block> {
        let backend = self.backend;
        let values = self.member(&format!("{prefix}values"), |member, len| {
            if depth > MAX_DEPTH {
                return Err(damaged(format!("gradients nest at most {MAX_DEPTH} deep")));
            }
            match npy::read(backend, member, len)? {
                Stored::Real(array) => require_end(member).map(|()| array),
                Stored::Complex(_) => Err(Error::UnsupportedDtype { found: "complex".into() }),
            }
        })?;
        let mut axis = |part: &str| self.member(&format!("{prefix}{part}"), labels);
        let samples = axis("samples")?;
        let components = (2..values.dims().len()).map(|i| axis(&format!("components/{}", i - 2)));
        let components = components.collect::<Result<_>>()?;
        let properties = inherited.map_or_else(|| axis("properties"), |properties| Ok(properties.clone()))?;
        let mut block = Block { values: values.into(), samples, components, properties, gradients: BTreeMap::new() };
        block.check().map_err(|mut fault| {
            if inherited.is_some() && fault.part == "properties" {
                fault.part = "values".into();
            }
            blame(prefix, fault)
        })?;
        for parameter in self.parameters(prefix) {
            let prefix = format!("{prefix}gradients/{parameter}/");
            let gradient = self.block(&prefix, Some(&block.properties), depth + 1)?;
            block.check_gradient(&gradient).map_err(|fault| blame(&prefix, fault))?;
            block.gradients.insert(parameter, gradient);
        }
        Ok(block)
    }

    /// Values without samples count too: that gradient is damaged, and must not vanish in silence.
    fn parameters(&self, prefix: &str) -> BTreeSet<String> {
        let folder = format!("{prefix}gradients/");
        let inside = self.names.range(folder.clone()..).map_while(|name| name.strip_prefix(&folder));
        let arrays = inside.filter(|name| name.ends_with("/samples") || name.ends_with("/values"));
        crate::order::set_of(arrays.filter_map(|name| Some(name.split_once('/')?.0.into())))
    }
}

fn info(member: &mut dyn Read) -> Result<BTreeMap<String, String>> {
    let mut text = Vec::new();
    member.read_to_end(&mut text).map_err(header::read_error)?;
    serde_json::from_slice(&text).map_err(|error| damaged(format!("the info must be an object of strings: {error}")))
}
