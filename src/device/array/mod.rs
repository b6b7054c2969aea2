//! A view of a buffer on some device, with its shape and element type as run-time values.
mod host;
mod parts;
mod placeholder;
pub(super) mod recent;
mod unread;

use super::Backend;
use super::primitives::Primitives;
use crate::dtype::{Dtype, Kind, with_kind};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use std::any::Any;
use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

/// Elements on a device: a layout, and the buffer that it lies within. Outside `device`, they are initialized.
///
/// It is one pointer, since at a few elements the cost of an op is mostly that of moving its operands about.
#[derive(Clone)]
pub struct Array(ManuallyDrop<Arc<View>>);

pub(super) struct View {
    layout: Layout,
    kind: Kind,
    len: usize,
    dense: bool,
    /// Whether it owns few enough bytes on the host to be [kept](recent) once it is dropped.
    small: bool,
    /// Whether it has no memory, being a [placeholder](placeholder) or a view of one.
    is_placeholder: bool,
    /// The address of the first element.
    address: *mut u8,
    memory: Memory,
    parts: parts::Parts,
    /// Inline storage, which saves a tiny host array an allocation.
    inline: UnsafeCell<MaybeUninit<[u64; 8]>>,
}

const INLINE_BYTES: usize = size_of::<[u64; 8]>();

enum Memory {
    /// The view owns its buffer. With no address, the buffer is the view's `inline` field.
    Own { backend: Backend, address: Option<NonNull<u8>>, bytes: usize },
    /// The view shares the buffer of this array, which owns it. If the view was moved to another device that uses the
    /// same memory, such as a `Cpu` with other settings, the second field is that device.
    Of(Array, Option<Backend>),
    /// The view owns the buffer of a user's `Vec` of its elements.
    Vec { backend: Backend, vec: Box<dyn Any + Send + Sync> },
    /// As `Of`, and it warns if it is dropped before its first use.
    Unread(Box<unread::Unread>),
    /// As `Of`, and it [carries](Array::carrying) any value along.
    Carrying(Array, Box<dyn Any + Send + Sync>),
    /// There is no buffer. The view is value number `index` of a recording.
    Placeholder { backend: Backend, recording: Arc<dyn Any + Send + Sync>, index: usize },
}

// SAFETY: a view owns or shares its memory, which any thread may free.
unsafe impl Send for View {}
// SAFETY: the memory is written only while it is new, or after `is_overwritable` has shown that nobody else holds it.
unsafe impl Sync for View {}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        if let Self::Own { backend, address: Some(address), bytes } = self {
            // SAFETY: this backend allocated these bytes, and their last holder is gone.
            unsafe { backend.primitives().release(*address, *bytes) }
        }
    }
}

impl View {
    /// The owner of a buffer of `bytes`. Its type and length are yet to be set.
    #[inline(never)]
    fn new(op: &'static str, backend: &Backend, dense: &Layout, bytes: usize) -> Result<Arc<Self>> {
        let out_of_memory = || Error::OutOfMemory { op, shape: dense.dims.to_vec(), bytes };
        let refused = || backend.primitives().health().err().unwrap_or_else(out_of_memory);
        let allocate = || backend.primitives().allocate(bytes).ok_or_else(refused);
        let address = (bytes > INLINE_BYTES || !backend.is_host()).then(allocate).transpose()?;
        let view = Arc::new(Self {
            layout: Layout { offset: 0, ..*dense },
            kind: Kind::U8,
            len: 0,
            dense: true,
            small: bytes <= recent::MAX_BYTES && backend.is_host(),
            is_placeholder: false,
            address: std::ptr::null_mut(),
            memory: Memory::Own { backend: backend.clone(), address, bytes },
            parts: Default::default(),
            inline: UnsafeCell::new(MaybeUninit::uninit()),
        });
        let at = Arc::as_ptr(&view).cast_mut();
        // SAFETY: nobody else has `view`.
        unsafe { (*at).address = address.map_or((&raw mut (*at).inline).cast(), NonNull::as_ptr) };
        Ok(view)
    }
}

impl Drop for Array {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let view = unsafe { ManuallyDrop::take(&mut self.0) };
        if view.small && Arc::strong_count(&view) == 1 {
            // What the last other holder read, it read before the next array writes.
            fence(Ordering::Acquire);
            recent::keep(view);
        }
    }
}

impl Array {
    /// A dense array, which must be written in full before it leaves this module.
    pub(super) fn uninit(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Self> {
        let len = Self::bytes_for(op, dims, kind)? >> kind.size().ilog2();
        Self::allocated(op, backend, &Layout::dense(dims), len, kind)
    }

    /// As [`uninit`](Self::uninit), with the sizes and type of this dense array.
    #[inline(always)]
    pub(super) fn uninit_like(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        Self::allocated(op, backend, self.layout(), self.len(), self.kind())
    }

    #[inline(always)]
    fn allocated(op: &'static str, backend: &Backend, dense: &Layout, len: usize, kind: Kind) -> Result<Self> {
        let bytes = (len * kind.size()).max(if backend.is_host() { INLINE_BYTES } else { 0 });
        let fits = |view: &View| matches!(&view.memory, Memory::Own { backend: own, bytes: held, .. } if *held == bytes && own.is(backend));
        let kept = if bytes <= recent::MAX_BYTES { recent::take(fits) } else { None };
        let view = match kept {
            Some(view) => view,
            None => View::new(op, backend, dense, bytes)?,
        };
        let at = Arc::as_ptr(&view).cast_mut();
        // SAFETY: nobody else has `view`, which owns a buffer of these bytes.
        unsafe {
            (*at).layout.dims = dense.dims;
            (*at).layout.strides = dense.strides;
            ((*at).kind, (*at).len, (*at).parts) = (kind, len, Default::default());
        }
        Ok(Self(ManuallyDrop::new(view)))
    }

    /// Fails unless an array of these sizes could be allocated now.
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
            bytes
                .chunks_exact_mut(size_of::<E>())
                .for_each(|element| element.copy_from_slice(bytemuck::bytes_of(&next())));
            Ok(())
        })
    }

    pub(crate) fn from_slice<E: Dtype>(op: &'static str, backend: &Backend, dims: &Dims, data: &[E]) -> Result<Self> {
        require_len(op, dims, data.len())?;
        let mut rest: &[u8] = bytemuck::cast_slice(data);
        Self::from_bytes(op, backend, dims, E::KIND, &mut |bytes| Ok(std::io::Read::read_exact(&mut rest, bytes)?))
    }

    /// Passes `take` the row-major bytes in order, in aligned pieces of whole elements.
    pub(crate) fn read(&self, op: &'static str, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.require_values(op)?.is_empty() {
            return Ok(());
        }
        // SAFETY: the array is dense, not empty, and on this device.
        unsafe { self.primitives().read(&self.dense_as(op, self.kind())?, take) }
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
        with_kind!(self.kind(), E => Self::from_slice(op, backend, self.dims(), &self.to_vec::<E>(op)?))
    }

    /// Another view of the same buffer.
    pub(crate) fn view(&self, layout: Layout) -> Self {
        self.view_on(layout, if let Memory::Of(_, lent_to) = &self.0.memory { lent_to.clone() } else { None })
    }

    /// As [`view`](Self::view), with an offset that counts from this array's own, and may have wrapped below 0.
    pub(crate) fn relative_view(&self, layout: &Layout) -> Self {
        self.view(Layout { offset: self.layout().offset.wrapping_add(layout.offset), ..*layout })
    }

    /// A view with the last two axes swapped.
    pub(super) fn t(&self) -> Self {
        let rank = self.dims().len();
        self.view(self.layout().permuted(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Dims>()))
    }

    /// These elements on `backend`. They are copied only if it cannot use them where they are.
    pub(crate) fn on(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        match self.backend() {
            own if own.is(backend) => Ok(self.clone()),
            own if own.shares_memory_with(backend) => Ok(self.view_on(*self.layout(), Some(backend.clone()))),
            _ => self.sent_to(op, backend),
        }
    }

    fn view_on(&self, layout: Layout, lent_to: Option<Backend>) -> Self {
        let owner = self.owner();
        owner.sharing(layout, Memory::Of(owner.clone(), lent_to))
    }

    /// A view of the buffer that this array owns, and that `memory` holds on to.
    #[inline]
    fn sharing(&self, layout: Layout, memory: Memory) -> Self {
        assert!(self.is_placeholder() || layout.fits(self.len()), "a view must lie within its buffer");
        let address = self.address().wrapping_add(layout.offset.wrapping_mul(self.kind().size()));
        Self::at(address, layout, self.kind(), memory)
    }

    #[inline]
    fn at(address: *mut u8, layout: Layout, kind: Kind, memory: Memory) -> Self {
        let (len, dense, inline) = (layout.dims.elements(), layout.is_dense(), UnsafeCell::new(MaybeUninit::uninit()));
        let is_placeholder = match &memory {
            Memory::Of(owner, _) => owner.is_placeholder(),
            memory => matches!(memory, Memory::Placeholder { .. }),
        };
        let parts = Default::default();
        let view = View { layout, kind, len, dense, small: false, is_placeholder, address, memory, parts, inline };
        Self(ManuallyDrop::new(Arc::new(view)))
    }

    /// An id that is equal for clones, and differs from that of every other live array.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// These elements, with a `cargo` that its clones keep. No view or copy of it does.
    pub(crate) fn carrying(&self, cargo: impl Any + Send + Sync) -> Self {
        self.owner().sharing(*self.layout(), Memory::Carrying(self.owner().clone(), Box::new(cargo)))
    }

    pub(crate) fn cargo<X: Any>(&self) -> Option<&X> {
        if let Memory::Carrying(_, cargo) = &self.0.memory { cargo.downcast_ref() } else { None }
    }

    pub(crate) fn shares_buffer_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner().0, &other.owner().0)
    }

    /// The array that owns the buffer, and shows all of it.
    #[inline]
    pub(super) fn owner(&self) -> &Self {
        match &self.0.memory {
            Memory::Own { .. } | Memory::Vec { .. } | Memory::Placeholder { .. } => self,
            Memory::Of(owner, _) | Memory::Carrying(owner, _) => owner,
            Memory::Unread(unread) => unread.owner(),
        }
    }

    /// Whether the two show the same memory in the same way, and so are equal without a look at the elements.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.shares_buffer_with(other) && self.layout() == other.layout() && self.kind() == other.kind()
    }

    /// Whether a result of these sizes and this type may be written over this array: it is exactly such an array,
    /// and nobody else holds its memory. That stays true for as long as the exclusive borrow lasts.
    #[inline]
    pub(super) fn is_overwritable(&mut self, dims: &Dims, kind: Kind) -> bool {
        let alone =
            !self.is_placeholder() && Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.owner().0) == 1;
        // What the last other holder read, it read before we write.
        fence(Ordering::Acquire);
        alone && self.kind() == kind && self.is_dense() && self.len() == self.owner().len() && self.dims() == dims
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    #[inline]
    pub(crate) fn dims(&self) -> &Dims {
        &self.0.layout.dims
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        self.0.dense
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        let mut array = self;
        loop {
            match &array.0.memory {
                Memory::Own { backend, .. }
                | Memory::Vec { backend, .. }
                | Memory::Placeholder { backend, .. }
                | Memory::Of(_, Some(backend)) => {
                    return backend;
                }
                Memory::Of(owner, None) | Memory::Carrying(owner, _) => array = owner,
                Memory::Unread(unread) => array = unread.owner(),
            }
        }
    }

    fn primitives(&self) -> &dyn Primitives {
        self.backend().primitives()
    }

    /// The device address of the first element.
    #[inline]
    pub(super) fn address(&self) -> *mut u8 {
        self.0.address
    }
}

fn require_len(op: &'static str, dims: &Dims, len: usize) -> Result<()> {
    match dims::count(op, dims)? {
        count if count == len => Ok(()),
        count => Err(Error::invalid_shape(op, dims, format!("it has {count} elements, and the data has {len}"))),
    }
}
