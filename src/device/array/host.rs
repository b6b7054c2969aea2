//! An array in the host's memory as a Rust slice, or a `Vec`.
use super::{Array, Memory, require_len};
use crate::device::Backend;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use std::slice;
use std::sync::Arc;

impl Array {
    /// On the host, it takes over the memory of `data`.
    pub(crate) fn from_vec<E: Dtype>(
        op: &'static str,
        backend: &Backend,
        dims: &Dims,
        mut data: Vec<E>,
    ) -> Result<Self> {
        if !backend.is_host() {
            return Self::from_slice(op, backend, dims, &data);
        }
        require_len(op, dims, data.len())?;
        let address = data.as_mut_ptr().cast();
        let memory = Memory::Vec { backend: backend.clone(), vec: Box::new(data) };
        Ok(Self::at(address, Layout::dense(dims), E::KIND, memory))
    }

    /// The elements in row-major order. It is the `Vec` that the array was made from, if nobody else holds that.
    pub(crate) fn into_vec<E: Dtype>(mut self, op: &'static str) -> Result<Vec<E>> {
        let is_whole = self.is_dense() && self.len() == self.owner().len();
        match self.own_vec::<E>().filter(|_| is_whole) {
            Some(vec) => Ok(std::mem::take(vec)),
            None => self.to_vec(op),
        }
    }

    /// The array must be dropped once this is changed.
    fn own_vec<E: Dtype>(&mut self) -> Option<&mut Vec<E>> {
        match &mut Arc::get_mut(&mut self.0)?.memory {
            Memory::Vec { vec, .. } => vec.downcast_mut(),
            Memory::Of(owner, _) => owner.own_vec(),
            Memory::Own { .. } | Memory::Unread(_) | Memory::Carrying(..) | Memory::Placeholder { .. } => None,
        }
    }

    /// The whole buffer that this array's layout lies within. It must be on the host, and of type `E`.
    #[inline]
    pub(crate) fn buffer<E: Dtype>(&self) -> &[E] {
        let owner = self.owner();
        assert!(owner.backend().is_host() && owner.kind() == E::KIND && !owner.is_placeholder());
        // SAFETY: an owner is dense and initialized, and nobody writes to the memory of an array that is borrowed.
        unsafe { slice::from_raw_parts(owner.address().cast(), owner.len()) }
    }

    /// [`as_slice`](Self::as_slice) for a kernel, with no checks.
    /// # Safety
    /// The array is dense, initialized, on the host and not empty, and its elements are as wide as `E`.
    #[inline(always)]
    pub(in crate::device) unsafe fn elements<E>(&self) -> &[E] {
        // SAFETY: the caller upholds the contract.
        unsafe { slice::from_raw_parts(self.address().cast(), self.len()) }
    }

    /// The elements, if they are dense. They must be on the host, and of type `E`.
    #[inline]
    pub(crate) fn as_slice<E: Dtype>(&self) -> Option<&[E]> {
        let start = if self.is_empty() { 0 } else { self.layout().offset };
        (!self.is_placeholder() && (self.is_dense() || self.is_empty())).then(|| &self.buffer()[start..][..self.len()])
    }

    /// The elements, after a copy if they are not dense or are shared. They must be on the host, and of type `E`.
    #[inline]
    pub(crate) fn as_mut_slice<E: Dtype>(&mut self, op: &'static str) -> Result<&mut [E]> {
        self.write_with(|array| array.make_overwritable(op))?;
        assert!(self.backend().is_host() && self.kind() == E::KIND);
        let address = if self.is_empty() { std::ptr::dangling_mut() } else { self.address().cast() };
        // SAFETY: the array is dense and initialized, and nobody else can get its memory while it is borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(address, self.len()) })
    }
}
