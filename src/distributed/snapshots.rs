//! Checkpoints. Only rank 0 touches the file, so the ranks need no shared file system.
use super::Group;
use super::collectives::zeroed;
use crate::device::Cpu;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::optim::Snapshot;
use crate::tensor::example;
use std::io::{Cursor, ErrorKind};
use std::path::Path;

impl Group {
    /// Rank 0 writes its snapshot, and every rank learns whether that worked. If the job dies meanwhile, the old file
    /// stays whole.
    #[doc = example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"run.safetensors\");"
        "use shapewise::optim::{Sgd, Snapshot};"
        ""
        "let group = shapewise::distributed::Group::init().unwrap();"
        "assert!(group.resume(&path).unwrap().is_none());"
        "let snapshot = Snapshot::of(&dev, &shapewise::nn::Linear::new(&dev, 3, 2), &Sgd::new(0.1)).unwrap();"
        "group.save(&snapshot.with_note(\"epoch\", 4), &path).unwrap();"
        "assert_eq!(group.resume(&path).unwrap().unwrap().note::<usize>(\"epoch\").unwrap(), 4);"
    )]
    pub fn save(&self, snapshot: &Snapshot, path: impl AsRef<Path>) -> Result<()> {
        self.agree("save", "", if self.rank() == 0 { snapshot.save(path) } else { Ok(()) })
    }

    /// The snapshot that rank 0 finds at `path`, or none if there is no such file. Any number of ranks may have
    /// written it.
    pub fn resume(&self, path: impl AsRef<Path>) -> Result<Option<Snapshot>> {
        let op = "resume";
        let found = if self.rank() == 0 { load_if_present(path.as_ref()) } else { Ok(None) };
        let Some(wire) = self.wire() else { return found };
        let mut bytes = Vec::new();
        let written = found.and_then(|found| found.map_or(Ok(()), |snapshot| snapshot.0.write_safetensors(&mut bytes)));
        self.agree(op, "", written)?;
        let [len] = wire.exchange([bytes.len() as u64])[0];
        if len == 0 {
            return Ok(None);
        }
        let mut bytes =
            self.agree(op, "", if self.rank() == 0 { Ok(bytes) } else { zeroed(op, &[len as usize], Kind::U8) })?;
        wire.broadcast(&mut bytes, 0);
        Ok(Some(Snapshot(NamedTensors::read_safetensors(Cpu::implicit()?, Cursor::new(bytes))?)))
    }
}

fn load_if_present(path: &Path) -> Result<Option<Snapshot>> {
    match Snapshot::load(path) {
        Err(error) if matches!(error.cause(), Error::Io(io) if io.kind() == ErrorKind::NotFound) => Ok(None),
        loaded => loaded.map(Some),
    }
}
