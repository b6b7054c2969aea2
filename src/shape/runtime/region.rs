//! A box within an array: a range of positions along each axis.
use super::dims::Dims;
use super::layout::Layout;

#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) start: Dims,
    pub(crate) dims: Dims,
}

impl Region {
    pub(crate) fn whole(dims: &Dims) -> Self {
        Self { start: Dims::filled(dims.len(), 0), dims: *dims }
    }

    /// The box that `view` shows of a dense array of sizes `whole`, if it is one.
    pub(crate) fn of(view: &Layout, whole: &Dims) -> Option<Self> {
        if view.dims.len() != whole.len() || view.offset >= whole.elements() {
            return None;
        }
        let (dense, start) = (Layout::dense(whole), Dims::from(&whole.unravel(view.offset)[..]));
        let is_range = |axis: usize| {
            (view.dims[axis] == 1 || view.strides[axis] == dense.strides[axis])
                && start[axis] + view.dims[axis] <= whole[axis]
        };
        (0..whole.len()).all(is_range).then_some(Self { start, dims: view.dims })
    }

    fn end(&self, axis: usize) -> usize {
        self.start[axis] + self.dims[axis]
    }

    /// This part of an array with the layout `whole`.
    pub(crate) fn layout_in(&self, whole: &Layout) -> Layout {
        (0..self.dims.len()).fold(*whole, |layout, axis| layout.sliced(axis, self.start[axis], self.dims[axis], 1))
    }

    /// `None` if they have no position in common.
    pub(crate) fn overlap(&self, other: &Self) -> Option<Self> {
        let start: Dims = self.start.iter().zip(other.start.iter()).map(|(&a, &b)| a.max(b)).collect();
        let dims: Dims =
            (0..start.len()).map(|axis| self.end(axis).min(other.end(axis)).saturating_sub(start[axis])).collect();
        (!dims.contains(&0)).then_some(Self { start, dims })
    }

    /// With positions that count from the start of `outer`, which holds it.
    pub(crate) fn relative_to(&self, outer: &Self) -> Self {
        Self { start: self.start.iter().zip(outer.start.iter()).map(|(own, outer)| own - outer).collect(), ..*self }
    }

    /// The reverse of [`relative_to`](Self::relative_to).
    pub(crate) fn within(&self, outer: &Self) -> Self {
        Self { start: self.start.iter().zip(outer.start.iter()).map(|(own, outer)| own + outer).collect(), ..*self }
    }

    /// Boxes that cover the rest of an array of sizes `whole`. Some may be empty.
    pub(crate) fn around(self, whole: &Dims) -> impl Iterator<Item = Self> {
        let sides = move |rest: &mut Self, axis: usize| {
            let range = |start, len| Self { start: rest.start.with(axis, start), dims: rest.dims.with(axis, len) };
            let sides = [range(0, self.start[axis]), range(self.end(axis), whole[axis] - self.end(axis))];
            *rest = range(self.start[axis], self.dims[axis]);
            Some(sides)
        };
        (0..whole.len()).scan(Self::whole(whole), sides).flatten()
    }

    /// Whether `boxes` hold each position of an array of sizes `whole` exactly once.
    pub(crate) fn tile<'a>(boxes: impl Iterator<Item = &'a Self> + Clone, whole: &Dims) -> bool {
        let is_inside =
            |own: &Self| own.dims.len() == whole.len() && (0..whole.len()).all(|axis| own.end(axis) <= whole[axis]);
        let is_apart = |(i, own): (usize, &Self)| boxes.clone().take(i).all(|other| own.overlap(other).is_none());
        boxes.clone().all(is_inside)
            && boxes.clone().enumerate().all(is_apart)
            && boxes.clone().map(|own| own.dims.elements()).sum::<usize>() == whole.elements()
    }
}
