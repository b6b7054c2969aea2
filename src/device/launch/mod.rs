//! Safe methods that launch a device's [`Primitives`](super::primitives::Primitives).
//!
//! Each allocates the output, deals with empty operands, and checks all that its primitive relies on. A broken
//! assertion here is a bug in an op, never bad input.
mod append;
mod attention;
mod copy;
mod epilogue;
mod images;
mod index;
mod map;
mod matmul;
mod normalize;
mod rows;
mod sparse;
mod update;

pub(crate) use append::AppendBuffer;
pub(crate) use map::{Input, MapKernel};
pub(crate) use sparse::CompressedRows;

use super::Array;
use super::primitives::{Around, Primitives};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;

/// A new array on the device of the first operand, which `kernel` writes in full unless the array is empty.
fn launch<const N: usize>(
    op: &'static str,
    operands: [&Array; N],
    dims: &Dims,
    kind: Kind,
    kernel: impl FnOnce(&dyn Primitives, &Array) -> Result<()>,
) -> Result<Array> {
    let backend = operands[0].backend();
    let kernels = backend.kernels(op, operands)?;
    let out = Array::uninit(op, backend, dims, kind)?;
    if !out.is_empty() {
        kernel(kernels, &out)?;
    }
    Ok(out)
}

fn around(dims: &[usize], axis: usize) -> Around {
    Around { outer: dims[..axis].iter().product(), len: dims[axis], inner: dims[axis + 1..].iter().product() }
}

impl Array {
    /// The type that this array and `others` must be converted to for an image or layer kernel. They share a compute
    /// type.
    fn storage_with<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Kind {
        let agree = others.into_iter().all(|other| other.kind() == self.kind());
        if agree { self.backend().primitives().storage(self.kind()) } else { self.kind().compute() }
    }
}
