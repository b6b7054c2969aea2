//! Writing. What metatensor could not read back is refused.
use crate::autodiff::Because;
use crate::error::{Error, Result};
use crate::io::zip_writer::ArchiveWriter;
use crate::io::{descr, header};
use crate::labelled::Labels;
use crate::labelled::block::Block;
use crate::labelled::map::Blocks;
use std::io::{self, Seek, Write};

pub(super) fn labels_file(labels: &Labels, writer: &mut dyn Write) -> Result<()> {
    let descr = descr::of(crate::dtype::Kind::I32)?;
    // Names are identifiers, so they need no escaping.
    let fields: Vec<_> = labels.names().iter().map(|name| format!("('{name}', '{descr}')")).collect();
    header::write(writer, &format!("[{}]", fields.join(", ")), &[labels.len()])?;
    Ok(writer.write_all(bytemuck::cast_slice(labels.values()))?)
}

pub(super) fn block_file(block: &Block, writer: impl Write + Seek, compressed: bool) -> Result<()> {
    let mut archive = ArchiveWriter::new(writer, compressed);
    archive.add_block("", block, true)?;
    archive.finish()
}

pub(super) fn map_file(map: &Blocks, writer: impl Write + Seek, compressed: bool) -> Result<()> {
    if let Some((name, _)) = map.info.iter().find(|(name, text)| name.contains('\0') || text.contains('\0')) {
        return Err(Error::argument("save", format!("the info {name:?} holds a NUL, which an mts file cannot")));
    }
    let mut archive = ArchiveWriter::new(writer, compressed);
    archive.add_labels("keys", &map.keys)?;
    map.blocks.iter().enumerate().try_for_each(|(i, block)| archive.add_block(&format!("blocks/{i}/"), block, true))?;
    if !map.info.is_empty() {
        let text = serde_json::to_vec_pretty(&map.info).map_err(io::Error::from)?;
        archive.add_member("info.json", &|member| Ok(member.write_all(&text)?))?;
    }
    archive.finish()
}

impl<W: Write + Seek> ArchiveWriter<W> {
    fn add_labels(&mut self, name: &str, labels: &Labels) -> Result<()> {
        self.add_npy(name, &|member| labels_file(labels, member))
    }

    fn add_block(&mut self, prefix: &str, block: &Block, with_properties: bool) -> Result<()> {
        self.add_array(&format!("{prefix}values"), block.values.array(Because::ReadOut))?;
        self.add_labels(&format!("{prefix}samples"), &block.samples)?;
        for (i, component) in block.components.iter().enumerate() {
            self.add_labels(&format!("{prefix}components/{i}"), component)?;
        }
        if with_properties {
            self.add_labels(&format!("{prefix}properties"), &block.properties)?;
        }
        for (parameter, gradient) in &block.gradients {
            if ["", ".", ".."].contains(&parameter.as_str()) || parameter.contains(['/', '\\', '\0']) {
                let reason = format!("the gradient {parameter:?} cannot be a folder in an mts file; rename it");
                return Err(Error::argument("save", reason));
            }
            self.add_block(&format!("{prefix}gradients/{parameter}/"), gradient, false)?;
        }
        Ok(())
    }
}
