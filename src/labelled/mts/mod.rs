//! metatensor's `.mts` files. Labels are a bare npy array with named fields; a block or a map is a zip of npy arrays.
mod read;
mod write;

use super::map::Blocks;
use super::{Labels, TensorBlock, TensorMap};
use crate::device::{Cpu, Device};
use crate::dtype::{Float, Kind};
use crate::error::Result;
use crate::io::{converted, file};
use crate::tape::Tape;
use std::fmt;
use std::io::{Read, Seek, Write};
use std::marker::PhantomData;
use std::path::Path;

/// An example that saves `$name` to `path`, and then runs the lines.
macro_rules! saved {
    ($name:expr, $($line:expr)*) => {
        example!(
            "# let folder = tempfile::tempdir().unwrap();"
            "# let path = folder.path().join(\"x.mts\");"
            concat!($name, ".save_mts(&path).unwrap();")
            $($line)*
        )
    };
}

/// A map from a file, whose element type is known only at run time. Give it a type to compute with it.
#[doc = saved!(
    "map.to_dtype::<f32>()",
    "let any = AnyMap::load_mts(&dev, &path).unwrap();"
    "assert_eq!(any.kind(), Some(shapewise::dtype::Kind::F32));"
    "assert!(any.downcast::<f64>().is_err());"
    "assert_eq!(any.converted::<f64>().unwrap(), map);"
)]
#[derive(Clone)]
pub struct AnyMap<D = Cpu> {
    raw: Blocks,
    device: PhantomData<D>,
}

impl<D: Device> AnyMap<D> {
    /// Loads a map of any element type that a tensor can hold.
    pub fn load_mts(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_mts(dev, reader))
    }

    /// Reads the bytes of a `.mts` file.
    pub fn read_mts(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        read::map_file(dev.backend(), reader).map(|raw| Self { raw, device: PhantomData })
    }

    /// The element type, unless there are no blocks.
    pub fn kind(&self) -> Option<Kind> {
        self.raw.blocks.first().map(|block| block.values.kind())
    }

    /// The map, if it has this element type.
    pub fn downcast<E: Float>(&self) -> Result<TensorMap<E, D>> {
        self.kind().map_or(Ok(()), |kind| kind.require("load", E::KIND))?;
        self.converted()
    }

    /// The map, with its elements converted. A finite value that would become infinite is an error.
    pub fn converted<E: Float>(&self) -> Result<TensorMap<E, D>> {
        self.raw.each(|block| block.map_values(|values| converted(values, E::KIND))).map(TensorMap::of)
    }
}

impl<D> fmt::Debug for AnyMap<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AnyMap of {} blocks", self.raw.blocks.len())
    }
}

impl<E: Float, D: Device> TensorMap<E, D> {
    /// Reads the bytes of a `.mts` file. [`AnyMap`] takes whichever element type the file has.
    pub fn read_mts(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        AnyMap::read_mts(dev, reader)?.downcast()
    }
}

impl<E: Float, D: Device> TensorBlock<E, D> {
    /// Reads the bytes of a `.mts` file that holds one block.
    pub fn read_mts(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let block = read::block_file(dev.backend(), reader)?;
        block.values.kind().require("load", E::KIND).map(|()| Self::of(block))
    }
}

macro_rules! archives {
    ($($Type:ident $name:literal $write:ident),*) => {$(
        impl<E: Float, D: Device> $Type<E, D> {
            /// Loads a `.mts` file, stored or deflated. It fails if the file has another element type.
            #[doc = saved!(
                $name, concat!("assert_eq!(", stringify!($Type), "::load_mts(&dev, &path).ok(), Some(", $name, "));")
            )]
            pub fn load_mts(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
                file::load(path.as_ref(), |reader| Self::read_mts(dev, reader))
            }
        }

        impl<E: Float, D: Device, T: Tape> $Type<E, D, T> {
            /// Saves a `.mts` file, as metatensor does. The format has no `bf16`. A failure leaves the old file whole.
            pub fn save_mts(&self, path: impl AsRef<Path>) -> Result<()> {
                file::save(path.as_ref(), |writer| self.write_mts(writer, false))
            }

            /// [`save_mts`](Self::save_mts) with deflated members, which metatensor reads too.
            pub fn save_mts_compressed(&self, path: impl AsRef<Path>) -> Result<()> {
                file::save(path.as_ref(), |writer| self.write_mts(writer, true))
            }

            /// Writes the bytes of a `.mts` file.
            pub fn write_mts(&self, writer: impl Write + Seek, compressed: bool) -> Result<()> {
                write::$write(&self.raw, writer, compressed)
            }
        }
    )*};
}
archives!(TensorBlock "block" block_file, TensorMap "map" map_file);

impl Labels {
    /// Loads a `.mts` file that holds labels.
    #[doc = saved!("map.keys()", "assert_eq!(Labels::load_mts(&path).unwrap(), *map.keys());")]
    pub fn load_mts(path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_mts(reader))
    }

    /// Reads the bytes of a `.mts` file that holds labels.
    pub fn read_mts(reader: impl Read + Seek) -> Result<Self> {
        read::labels_file(reader)
    }

    /// Saves a `.mts` file. A failure leaves the old file whole.
    pub fn save_mts(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_mts(writer))
    }

    /// Writes the bytes of a `.mts` file.
    pub fn write_mts(&self, mut writer: impl Write) -> Result<()> {
        write::labels_file(self, &mut writer)?;
        Ok(writer.flush()?)
    }
}
