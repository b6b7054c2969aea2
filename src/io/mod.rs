//! Files: NumPy's `.npy` and `.npz`, and safetensors.
//!
//! A load checks what a header claims against the size of the file before it allocates. A save writes a temporary
//! file and renames it, so a failed save leaves the old file whole.
mod any;
mod checkpoint;
mod convert;
pub(crate) mod descr;
pub(crate) mod element;
pub(crate) mod file;
mod float8;
pub(crate) mod header;
pub(crate) mod identify;
mod literal;
mod named;
pub(crate) mod npy;
mod npz;
mod safetensors;
mod safetensors_header;
mod zip_directory;
pub(crate) mod zip_reader;
pub(crate) mod zip_writer;

pub use any::AnyTensor;
pub use checkpoint::Checkpoint;
pub(crate) use convert::converted;
pub use named::NamedTensors;
pub(crate) use named::Outline;
