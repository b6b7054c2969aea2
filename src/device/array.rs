//! A view of a buffer on some device, with its shape and element type as run-time values.
use super::Backend;
use super::primitives::Primitives;
use crate::dtype::{Dtype, Kind, with_kind};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use std::ptr::NonNull;
use std::sync::Arc;

struct Buffer {
    address: NonNull<u8>,
    bytes: usize,
    backend: Backend,
}

// SAFETY: a buffer owns its memory, which any thread may free.
unsafe impl Send for Buffer {}
// SAFETY: the memory is written only while it is new, or through a `Spare`, which shows that nobody else holds it.
unsafe impl Sync for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this backend allocated these bytes, and their last holder is gone.
        unsafe { self.backend.primitives().release(self.address, self.bytes) }
    }
}

/// Its layout lies within its buffer. Outside this module, its elements are initialized.
#[derive(Clone)]
pub struct Array {
    buffer: Arc<Buffer>,
    layout: Layout,
    kind: Kind,
}

/// An array that a result may overwrite, because its one holder is giving it up.
pub struct Spare(pub(super) Array);

impl Array {
    /// A dense array, which must be written in full before it leaves this module.
    #[inline]
    pub(super) fn uninit(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Self> {
        let bytes = Self::bytes_for(op, dims, kind)?;
        let Some(address) = backend.primitives().allocate(bytes) else {
            return Err(Error::OutOfMemory { op, shape: dims.to_vec(), bytes });
        };
        let buffer = Arc::new(Buffer { address, bytes, backend: backend.clone() });
        Ok(Self { buffer, layout: Layout::dense(dims), kind })
    }

    /// Whether an array of these sizes could be allocated now.
    pub(crate) fn reserve(op: &'static str, backend: &Backend, sizes: &[usize], kind: Kind) -> Result<()> {
        Self::uninit(op, backend, &dims::checked(op, sizes)?, kind).map(drop)
    }

    #[inline]
    pub(crate) fn bytes_for(op: &'static str, dims: &[usize], kind: Kind) -> Result<usize> {
        let bytes = dims::count(op, dims)?.checked_mul(kind.size()).filter(|&bytes| bytes <= isize::MAX as usize);
        bytes.ok_or_else(|| Error::SizeOverflow { op, shape: dims.into() })
    }

    /// `fill` supplies the row-major bytes in order, in one or more pieces of whole elements.
    pub(crate) fn from_bytes(
        op: &'static str,
        backend: &Backend,
        dims: &Dims,
        kind: Kind,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let out = Self::uninit(op, backend, dims, kind)?;
        let mut fill_valid = |bytes: &mut [u8]| {
            fill(bytes)?;
            if kind == Kind::Bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            Ok(())
        };
        if !out.is_empty() {
            // SAFETY: `out` is new, dense and not empty.
            unsafe { out.primitives().write(&out, &mut fill_valid)? };
        }
        Ok(out)
    }

    pub(crate) fn from_fn<E: Dtype>(
        op: &'static str,
        backend: &Backend,
        dims: &Dims,
        mut next: impl FnMut() -> E,
    ) -> Result<Self> {
        Self::from_bytes(op, backend, dims, E::KIND, &mut |bytes| {
            bytes.chunks_exact_mut(size_of::<E>()).for_each(|slot| slot.copy_from_slice(bytemuck::bytes_of(&next())));
            Ok(())
        })
    }

    pub(crate) fn from_slice<E: Dtype>(op: &'static str, backend: &Backend, dims: &Dims, data: &[E]) -> Result<Self> {
        if dims::count(op, dims)? != data.len() {
            let rule = format!("it has {} elements, and the data has {}", dims.elements(), data.len());
            return Err(Error::invalid_shape(op, dims, rule));
        }
        let mut rest: &[u8] = bytemuck::cast_slice(data);
        Self::from_bytes(op, backend, dims, E::KIND, &mut |bytes| Ok(std::io::Read::read_exact(&mut rest, bytes)?))
    }

    /// Shows `take` the row-major bytes in order, in aligned pieces of whole elements.
    pub(crate) fn read(&self, op: &'static str, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        // SAFETY: the array is dense and not empty.
        unsafe { self.primitives().read(&self.dense_as(op, self.kind)?, take) }
    }

    /// The elements in row-major order, converted to `E`.
    pub(crate) fn to_vec<E: Dtype>(&self, op: &'static str) -> Result<Vec<E>> {
        let bytes = Self::bytes_for(op, self.dims(), E::KIND)?;
        let mut all = Vec::new();
        all.try_reserve_exact(self.len()).map_err(|_| Error::OutOfMemory { op, shape: self.dims().to_vec(), bytes })?;
        self.dense_as(op, E::KIND)?.read(op, &mut |piece| {
            all.extend_from_slice(bytemuck::checked::cast_slice(piece));
            Ok(())
        })?;
        Ok(all)
    }

    /// A dense copy on `backend`.
    pub(crate) fn sent_to(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        with_kind!(self.kind, E => Self::from_slice(op, backend, self.dims(), &self.to_vec::<E>(op)?))
    }

    /// Another view of the same buffer.
    pub(crate) fn view(&self, layout: Layout) -> Self {
        assert!(layout.fits(self.buffer.bytes / self.kind.size()), "a view must lie within its buffer");
        Self { buffer: self.buffer.clone(), layout, kind: self.kind }
    }

    /// This array's memory, if nobody else holds it and it is exactly that of a result. The holder may still pass
    /// the array as an input of the op that overwrites it, and must then drop it.
    #[inline]
    pub(crate) fn spare(&mut self, dims: &Dims, kind: Kind) -> Option<Spare> {
        let fits = self.kind == kind && self.layout.dims == *dims && self.layout.is_dense();
        let whole = fits && self.len() * kind.size() == self.buffer.bytes;
        (whole && Arc::get_mut(&mut self.buffer).is_some()).then(|| Spare(self.clone()))
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub(crate) fn dims(&self) -> &Dims {
        &self.layout.dims
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.layout.dims.elements()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        &self.buffer.backend
    }

    pub(super) fn primitives(&self) -> &dyn Primitives {
        self.backend().primitives()
    }

    /// The device address of the first element.
    #[inline]
    pub(super) fn address(&self) -> *mut u8 {
        self.buffer.address.as_ptr().wrapping_add(self.layout.offset * self.kind.size())
    }
}
