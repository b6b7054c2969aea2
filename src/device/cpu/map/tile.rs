//! Rectangles of elements, which are what the inner loops work on.
use crate::device::Array;
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};

/// The elements in one iteration of an inner loop: a cache line of `f32`, and at least one vector at every SIMD level.
pub(crate) const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

impl Extent {
    pub(crate) fn row(cols: usize) -> Self {
        Self { rows: 1, cols }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows }
    }

    pub(crate) fn len(self) -> usize {
        self.rows * self.cols
    }
}

/// A strided 2-D view of raw memory: the address of its first element, and its row and column strides in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub(crate) address: *mut u8,
    pub(crate) kind: Kind,
    pub(crate) row: isize,
    pub(crate) col: isize,
}

impl Tile {
    pub(crate) fn dense(address: *mut u8, kind: Kind, cols: usize) -> Self {
        Self { address, kind, row: cols as isize, col: 1 }
    }

    /// The last two axes of `array`, at a row-major position along the others.
    #[inline]
    pub(crate) fn matrix(array: &Array, mut batch: usize) -> Self {
        let (layout, rank) = (array.layout(), array.dims().len());
        let mut elements = 0;
        for axis in (0..rank - 2).rev() {
            if batch < layout.dims[axis] {
                elements += batch as isize * layout.strides[axis];
                break;
            }
            elements += (batch % layout.dims[axis]) as isize * layout.strides[axis];
            batch /= layout.dims[axis];
        }
        let address = array.address().wrapping_offset(elements * array.kind().size() as isize);
        Self { address, kind: array.kind(), row: layout.strides[rank - 2], col: layout.strides[rank - 1] }
    }

    /// # Safety
    /// The tile is writable over `extent`, and its rows are contiguous.
    #[inline(always)]
    pub(crate) unsafe fn zero(&self, extent: Extent) {
        for row in 0..if extent.cols == 0 { 0 } else { extent.rows } {
            // SAFETY: the caller upholds the contract.
            unsafe { self.from(row, 0).address.write_bytes(0, extent.cols * self.kind.size()) };
        }
    }

    /// A view that broadcasts one value to every position.
    pub(super) fn uniform(address: *mut u8, kind: Kind) -> Self {
        Self { address, kind, row: 0, col: 0 }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row: self.col, col: self.row, ..self }
    }

    pub(crate) fn is_dense(&self, extent: Extent) -> bool {
        self.col == 1 && (extent.rows == 1 || self.row == extent.cols as isize)
    }

    /// The element at a position, which `X` must be as wide as.
    #[inline(always)]
    pub(crate) fn at<X>(&self, row: usize, col: usize) -> *mut X {
        self.address.cast::<X>().wrapping_offset(row as isize * self.row + col as isize * self.col)
    }

    /// The view that starts at `[row, col]` of this one.
    #[inline(always)]
    pub(crate) fn from(&self, row: usize, col: usize) -> Self {
        let elements = row as isize * self.row + col as isize * self.col;
        Self { address: self.address.wrapping_offset(elements * self.kind.size() as isize), ..*self }
    }
}

/// Space for [`LANES`] elements of any type.
#[derive(Clone, Copy, Default)]
pub(super) struct Block(pub(super) [u64; LANES]);

impl Block {
    pub(super) fn splat(number: Number, kind: Kind) -> Self {
        let mut block = Self::default();
        // SAFETY: a block has space for this, and is aligned for any element.
        unsafe { fill_block(block.address(), number, kind) };
        block
    }

    pub(super) fn address(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// # Safety
/// `address` is aligned, and has space for [`LANES`] elements.
#[inline]
pub(super) unsafe fn fill_block(address: *mut u8, number: Number, kind: Kind) {
    // SAFETY: the caller upholds the contract.
    with_kind!(kind, E => unsafe { address.cast::<[E; LANES]>().write([E::from_number(number); LANES]) })
}

/// Lets the tasks of one call share raw pointers.
#[derive(Clone, Copy)]
pub(crate) struct Shared<T>(T);

// SAFETY: only `new` makes one, and its caller rules out races.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    /// No task may write, through `value`, memory that another task reads or writes.
    pub(crate) unsafe fn new(value: T) -> Self {
        Self(value)
    }

    pub(crate) fn get(&self) -> &T {
        &self.0
    }
}
