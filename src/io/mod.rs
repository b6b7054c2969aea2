//! Files: NumPy's `.npy` and `.npz`, and safetensors.
//!
//! A load checks what a header claims against the size of the file before it allocates. A save writes a temporary
//! file and renames it, so a failed save leaves the old file whole.
mod any;
pub(crate) mod file;
pub(crate) mod header;
mod literal;
mod named;
pub(crate) mod npy;
pub(crate) mod npz;
mod safetensors;

pub use any::AnyTensor;
pub use named::NamedTensors;
