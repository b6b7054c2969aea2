//! Tracking in which lane of which vector each element of a sequence's values is. Views and concatenations then cost
//! nothing, and elements are moved only when an op needs them side by side.
use crate::device::cpu::codegen::MAX_INSTRUCTIONS;
use crate::device::cpu::codegen::ir::{Access, Base, Builder, Memory, Op, Value, Vector};
use crate::device::cpu::map::sequence::each_offset;
use crate::device::{SmallView, Term};
use crate::dtype::Number;
use crate::dtype::cast::Cast;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use foldhash::HashMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Element {
    value: Value,
    /// `None` if every lane holds it. Scalars are kept so, and need no broadcast.
    lane: Option<u8>,
}

impl Element {
    /// The first `count` lanes of a vector that [`Lowering::vector`] made, or that was computed from such vectors.
    pub(super) fn lanes_of(vector: Vector, count: usize) -> impl Iterator<Item = Self> + use<> {
        let is_splat = count == 1 || matches!(vector.op(), Op::Load(Memory { access: Access::Splat, .. }));
        let value = vector.value;
        (0..count as u8).map(move |lane| Self { value, lane: (!is_splat).then_some(lane) })
    }
}

/// How a list of elements is cut into vectors. No vector spans two rows.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) len: usize,
    pub(super) row: usize,
    pub(super) lanes: usize,
}

impl Rows {
    /// With so few rows, each gets a vector of its own however short it is, as in a product.
    const FEW: usize = 8;

    fn last_axis(dims: &Dims) -> usize {
        dims.iter().copied().rfind(|&size| size > 1).unwrap_or(1)
    }

    /// Many short rows are packed end to end.
    pub(super) fn of(dims: &Dims, lanes: usize) -> Self {
        let (len, row) = (dims.elements(), Self::last_axis(dims));
        Self { len, row: if len / row <= Self::FEW || 2 * row >= lanes { row } else { len }, lanes }
    }

    /// The most lanes that an op of these sizes can use.
    pub(super) fn wanted_lanes(dims: &Dims) -> usize {
        Self::of(dims, usize::MAX).row
    }

    pub(super) fn vectors(self) -> impl Iterator<Item = Range<usize>> + Clone {
        let Self { len, row, lanes } = self;
        let in_row =
            move |first: usize| (first..first + row).step_by(lanes).map(move |at| at..(at + lanes).min(first + row));
        (0..len).step_by(row).flat_map(in_row)
    }
}

pub(super) struct Lowering<'b> {
    pub(super) builder: &'b Builder<'b>,
    /// The elements of each of the sequence's values so far.
    pub(super) values: Vec<Vec<Element>>,
    /// The bytes of one step of each input.
    input_bytes: Vec<usize>,
    /// The vectors that have been stored so that their lanes can be loaded.
    stored: HashMap<Value, Memory>,
}

impl<'b> Lowering<'b> {
    pub(super) fn new(builder: &'b Builder<'b>) -> Self {
        Self { builder, values: Vec::new(), input_bytes: Vec::new(), stored: HashMap::default() }
    }

    pub(super) fn lanes(&self) -> usize {
        self.builder.target.lanes()
    }

    fn size(&self) -> usize {
        self.builder.target.kind.size()
    }

    /// `None` if the function would be too large with `more` instructions.
    pub(super) fn has_room(&self, more: usize) -> Option<()> {
        (self.builder.len() + more <= MAX_INSTRUCTIONS).then_some(())
    }

    fn source(&self, element: Element) -> Vector<'b> {
        Vector { builder: self.builder, value: element.value }
    }

    /// The `len` elements of the next input, which is the operand `operand`.
    pub(super) fn input(&mut self, operand: usize, len: usize, varies: bool) -> Vec<Element> {
        self.input_bytes.push(len * self.size());
        let load = |run: Range<usize>| {
            Element::lanes_of(self.load_run(operand, run.start * self.size(), run.len(), varies), run.len())
        };
        Rows { len, row: len, lanes: self.lanes() }.vectors().flat_map(load).collect()
    }

    /// Loads `count` elements of an input. The load is masked only if a whole vector would pass the input's end.
    fn load_run(&self, operand: usize, offset: usize, count: usize, varies: bool) -> Vector<'b> {
        let access = match count {
            1 => Access::Splat,
            _ if offset + self.builder.target.bytes <= self.input_bytes[operand] => Access::Whole,
            _ => Access::First(count as u8),
        };
        self.builder.load(Memory::new(Base::Row(operand), offset, access), varies)
    }

    pub(super) fn number(&self, number: Number) -> Element {
        let is_double = self.builder.target.is_double();
        let rounded = if is_double { f64::from_number(number) } else { f32::from_number(number).into() };
        Element { value: self.builder.constant(rounded).value, lane: None }
    }

    /// The elements that `layout` picks from `elements`, in row-major order.
    pub(super) fn picked(elements: &[Element], layout: &Layout) -> Vec<Element> {
        let mut picked = Vec::with_capacity(layout.dims.elements());
        each_offset(layout, &mut |at| picked.push(elements[at]));
        picked
    }

    pub(super) fn view(&self, view: &SmallView) -> Vec<Element> {
        Self::picked(&self.values[view.value], &view.layout)
    }

    /// The elements of `term`, broadcast to `dims`.
    pub(super) fn term(&self, term: &Term, dims: &Dims) -> Vec<Element> {
        match term {
            Term::View(view) => Self::picked(&self.values[view.value], &view.layout.broadcast(dims)),
            Term::Number(number) => vec![self.number(*number); dims.elements()],
        }
    }

    /// Where `element` lies, if its vector is a load.
    fn address(&self, element: Element) -> Option<Memory> {
        let Op::Load(memory) = self.source(element).op() else { return None };
        let offset = memory.offset + u32::from(element.lane.unwrap_or(0)) * self.size() as u32;
        Some(Memory { offset, access: Access::Splat, ..memory })
    }

    /// `element` in every lane. Going `through_memory` takes longer than a shuffle, but leaves the vector units free.
    pub(super) fn splat(&mut self, element: Element, through_memory: bool) -> Vector<'b> {
        let (source, builder) = (self.source(element), self.builder);
        let Some(lane) = element.lane.map(usize::from) else { return source };
        let memory = match self.address(element) {
            Some(memory) => memory,
            None if through_memory => {
                let slot = self.stored.entry(source.value).or_insert_with(|| {
                    let slot = builder.new_slot();
                    builder.store(slot, source, source.varies());
                    slot
                });
                Memory::new(Base::Frame, slot.offset as usize + lane * builder.target.kind.size(), Access::Splat)
            }
            None => return source.permute(|_| lane),
        };
        builder.load(memory, source.varies())
    }

    /// A vector whose first lanes are `elements`. With one element, all of its lanes are.
    pub(super) fn vector(&mut self, elements: &[Element]) -> Vector<'b> {
        if elements.iter().all(|element| *element == elements[0]) {
            return self.splat(elements[0], false);
        }
        if let Some(run) = self.consecutive(elements) {
            return run;
        }
        // Each vector that has some of the elements brings them to their lanes, and the parts are blended.
        let mut sources: Vec<_> = elements.iter().map(|element| element.value).collect();
        sources.sort_unstable();
        sources.dedup();
        let mut whole = None;
        for &source in &sources {
            let own = |lane: usize| elements.get(lane).copied().filter(|element| element.value == source);
            let lanes = (0..elements.len()).filter(|&lane| own(lane).is_some());
            let first = lanes.clone().find_map(own).expect("it has one");
            let from = |lane: usize| usize::from(own(lane).unwrap_or(first).lane.unwrap_or(0));
            let part = match () {
                _ if lanes.clone().all(|lane| from(lane) == lane) => self.source(first),
                _ if lanes.clone().all(|lane| own(lane) == Some(first)) => self.splat(first, sources.len() > 4),
                _ => self.source(first).permute(from),
            };
            let mask = lanes.map(|lane| 1 << lane).sum();
            whole = Some(whole.map_or(part, |whole| self.builder.apply(Op::Blend(mask), &[whole, part])));
        }
        whole.expect("there are elements")
    }

    /// One load for `elements`, if they follow one another in an input.
    fn consecutive(&self, elements: &[Element]) -> Option<Vector<'b>> {
        let first = self.address(elements[0])?;
        let Base::Row(operand) = first.base else { return None };
        let follows = |(i, &element): (usize, &Element)| {
            self.address(element) == Some(Memory { offset: first.offset + (i * self.size()) as u32, ..first })
        };
        let load = || self.load_run(operand, first.offset as usize, elements.len(), self.source(elements[0]).varies());
        elements.iter().enumerate().all(follows).then(load)
    }
}
