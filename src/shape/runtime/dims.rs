//! Sizes and axes as run-time values, and the rules that they follow.
use crate::error::{Error, Result};
use std::fmt::{self, Debug};
use std::ops::{Deref, DerefMut};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// One value per axis. Unlike a `Vec` or an `ArrayVec` it is `Copy`.
#[derive(Clone, Copy, Default)]
pub struct PerAxis<T> {
    rank: usize,
    values: [T; MAX_RANK],
}

pub type Dims = PerAxis<usize>;

impl<T: Copy + Default> PerAxis<T> {
    #[inline]
    pub(crate) fn filled(rank: usize, value: T) -> Self {
        assert!(rank <= MAX_RANK);
        Self { rank, values: [value; MAX_RANK] }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) {
        self.values[self.rank] = value;
        self.rank += 1;
    }

    pub(crate) fn with(mut self, axis: usize, value: T) -> Self {
        self[axis] = value;
        self
    }

    pub(crate) fn inserted(mut self, axis: usize, value: T) -> Self {
        self.push(value);
        self[axis..].rotate_right(1);
        self
    }

    pub(crate) fn without(&self, axes: AxisSet) -> Self {
        (0..self.rank).filter(|&axis| !axes.contains(axis)).map(|axis| self[axis]).collect()
    }
}

/// A stable sort for one item per axis. `sort_by_key` would compile a sort for millions at each use.
pub(crate) fn sort_axes<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for unsorted in 1..items.len() {
        let mut at = unsorted;
        while at > 0 && key(&items[at]) < key(&items[at - 1]) {
            items.swap(at - 1, at);
            at -= 1;
        }
    }
}

impl<T> Deref for PerAxis<T> {
    type Target = [T];
    #[inline]
    fn deref(&self) -> &[T] {
        &self.values[..self.rank]
    }
}

impl<T> DerefMut for PerAxis<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[..self.rank]
    }
}

impl<T: PartialEq> PartialEq for PerAxis<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // For a handful of values a loop beats the call to `memcmp` that `==` on slices makes.
        self.rank == other.rank && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl<T: Eq> Eq for PerAxis<T> {}

impl<T: Debug> Debug for PerAxis<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: Copy + Default> FromIterator<T> for PerAxis<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut all = Self::default();
        values.into_iter().for_each(|value| all.push(value));
        all
    }
}

impl<T: Copy + Default> From<&[T]> for PerAxis<T> {
    #[inline]
    fn from(values: &[T]) -> Self {
        values.iter().copied().collect()
    }
}

impl Dims {
    /// The number of elements. Only for sizes that [`count`] has accepted.
    #[inline]
    pub(crate) fn elements(&self) -> usize {
        self.iter().product()
    }

    /// These sizes with each of `axes` reduced to 1.
    pub(crate) fn reduced(&self, axes: AxisSet) -> Self {
        (0..self.len()).map(|axis| if axes.contains(axis) { 1 } else { self[axis] }).collect()
    }

    /// The order of axes that undoes this one.
    pub(crate) fn inverse(&self) -> Self {
        let mut inverse = *self;
        self.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        inverse
    }

    /// The index of the element at a row-major position.
    pub(crate) fn unravel(&self, mut position: usize) -> Vec<usize> {
        let mut index = vec![0; self.len()];
        for (at, &size) in index.iter_mut().zip(self.iter()).rev() {
            (*at, position) = (position % size, position / size);
        }
        index
    }

    /// How many elements a reduction over `axes` combines into one.
    pub(crate) fn elements_along(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self[axis]).product()
    }
}

/// Sizes from a user or a file, whose rank may be too high.
pub(crate) fn checked(op: &'static str, sizes: &[usize]) -> Result<Dims> {
    if sizes.len() > MAX_RANK {
        return Err(Error::invalid_shape(op, sizes, format!("a tensor has at most {MAX_RANK} axes")));
    }
    Ok(sizes.into())
}

/// The number of elements. The sizes of an empty tensor must not overflow either, since strides multiply them.
#[inline]
pub(crate) fn count(op: &'static str, sizes: &[usize]) -> Result<usize> {
    match sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1))) {
        Some(product) if product <= isize::MAX as usize => Ok(if sizes.contains(&0) { 0 } else { product }),
        _ => Err(Error::SizeOverflow { op, shape: sizes.into() }),
    }
}

/// Checks `sizes` against those that a shape type fixes.
pub(crate) fn require_sizes(op: &'static str, sizes: &[usize], fixed: Option<&[Option<usize>]>) -> Result<()> {
    let Some(fixed) = fixed else { return Ok(()) };
    let fits = |(fixed, &size): (&Option<usize>, &usize)| fixed.is_none_or(|fixed| fixed == size);
    if fixed.len() == sizes.len() && fixed.iter().zip(sizes).all(fits) {
        return Ok(());
    }
    let expected: Vec<_> = fixed.iter().map(|size| size.map_or("_".into(), |size| size.to_string())).collect();
    Err(Error::invalid_shape(op, sizes, format!("the type asks for [{}]", expected.join(", "))))
}

pub(crate) fn broadcast(op: &'static str, lhs: &[usize], rhs: &[usize]) -> Result<Dims> {
    let rank = lhs.len().max(rhs.len());
    let size = |sizes: &[usize], axis: usize| (axis + sizes.len()).checked_sub(rank).map_or(1, |axis| sizes[axis]);
    (0..rank)
        .map(|axis| match (size(lhs, axis), size(rhs, axis)) {
            (a, b) if a == b || b == 1 => Ok(a),
            (1, b) => Ok(b),
            _ => Err(Error::ShapeMismatch { op, lhs: lhs.into(), rhs: rhs.into(), axis }),
        })
        .collect()
}

/// The position of `axis`, which counts from the end if negative.
pub(crate) fn axis(op: &'static str, sizes: &[usize], axis: isize) -> Result<usize> {
    position(axis, sizes.len()).ok_or_else(|| Error::AxisOutOfRange { op, axis, shape: sizes.into() })
}

/// The position of a new axis, counted in the result.
pub(crate) fn new_axis(op: &'static str, sizes: &[usize], axis: isize) -> Result<usize> {
    if sizes.len() == MAX_RANK {
        return Err(Error::invalid_shape(op, sizes, format!("a tensor has at most {MAX_RANK} axes")));
    }
    position(axis, sizes.len() + 1).ok_or_else(|| Error::AxisOutOfRange { op, axis, shape: sizes.into() })
}

fn position(axis: isize, rank: usize) -> Option<usize> {
    let position = if axis < 0 { rank.checked_add_signed(axis)? } else { axis.unsigned_abs() };
    (position < rank).then_some(position)
}

/// A set of axis positions.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct AxisSet(u16);

impl Debug for AxisSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl AxisSet {
    pub(crate) fn one(axis: usize) -> Self {
        Self(1 << axis)
    }

    /// The set of a user's `axes`, or of every axis.
    pub(crate) fn of(op: &'static str, sizes: &[usize], axes: Option<&[isize]>) -> Result<Self> {
        let Some(axes) = axes else { return Ok((0..sizes.len()).collect()) };
        let set: Self = axes.iter().map(|&each| axis(op, sizes, each)).collect::<Result<_>>()?;
        if set.0.count_ones() as usize != axes.len() {
            let rule = "no axis may appear twice";
            return Err(Error::InvalidAxes { op, axes: axes.into(), shape: sizes.into(), rule });
        }
        Ok(set)
    }

    pub(crate) fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_RANK).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        Self(axes.into_iter().fold(0, |set, axis| set | 1 << axis))
    }
}
