//! A convolution and its two gradients, each described as the gathered product of `convolution.cu`.
use super::context::words;
use crate::device::Array;
use crate::shape::sliding::{Role, Sliding};

/// A move in each of the three arrays, and within a plane of the gathered one.
#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    gathered: isize,
    y: isize,
    x: isize,
    dense: isize,
    out: isize,
}

impl Step {
    pub(super) fn words(self) -> [u64; 5] {
        words![self.gathered, self.y, self.x, self.dense, self.out]
    }
}

/// Three axes, fastest first, each a size and its step.
pub(super) type Space = [(isize, Step); 3];

pub(super) fn count(space: &Space) -> usize {
    space.iter().map(|&(size, _)| size as usize).product()
}

pub(super) struct Product {
    pub(super) rows: Space,
    pub(super) cols: (isize, Step),
    pub(super) terms: Space,
    pub(super) origin: Step,
    pub(super) group: Step,
}

/// The sizes of a convolution. `inputs` and `outputs` are the channels of one group.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    batch: isize,
    pub(super) groups: isize,
    inputs: isize,
    outputs: isize,
    image: [isize; 2],
    places: [isize; 2],
    kernel_size: [isize; 2],
    stride: [isize; 2],
    padding: [isize; 2],
    dilation: [isize; 2],
}

/// Along one side, the pixels whose positions agree modulo the stride. The same taps reach all of them.
#[derive(Clone, Copy)]
struct Phase {
    first_pixel: isize,
    pixels: isize,
    first_tap: isize,
    taps: isize,
    tap_step: isize,
    /// The place from which the first tap reaches the first pixel, and how far back that of each further tap lies.
    first_place: isize,
    place_step: isize,
}

impl Sizes {
    pub(super) fn new(sliding: Sliding, arrays: [&Array; 3]) -> Self {
        let [images, filters, outputs] = arrays.map(|x| [0, 1, 2, 3].map(|axis| x.dims()[axis] as isize));
        let [kernel_size, stride, padding, dilation] =
            [sliding.kernel_size, sliding.stride, sliding.padding, sliding.dilation]
                .map(|pair| pair.map(|x| x as isize));
        let (groups, image, places) = (images[1] / filters[1], [images[2], images[3]], [outputs[2], outputs[3]]);
        let (batch, inputs, outputs) = (images[0], filters[1], filters[0] / groups);
        Self { batch, groups, inputs, outputs, image, places, kernel_size, stride, padding, dilation }
    }

    /// The number of products that make the gradient of the images.
    pub(super) fn phase_count(&self) -> usize {
        (0..2).map(|side| self.stride[side].min(self.image[side]) as usize).product()
    }

    /// The size of the slowest axis of the terms, along which the factors may be packed.
    pub(super) fn depth(&self, wanted: Role) -> usize {
        (match wanted {
            Role::Outputs => self.inputs,
            Role::Images => self.outputs,
            Role::Filters => self.batch,
        }) as usize
    }

    /// For the gathered and the dense factor, the elements from one position of that axis to the next.
    pub(super) fn depth_strides(&self, wanted: Role) -> [usize; 2] {
        let [pixels, places, taps] = [self.image, self.places, self.kernel_size].map(|[down, across]| down * across);
        let strides = match wanted {
            Role::Outputs => [pixels, taps],
            Role::Images => [places, self.inputs * taps],
            Role::Filters => [self.groups * self.inputs * pixels, self.groups * self.outputs * places],
        };
        strides.map(|stride| stride as usize)
    }

    /// The products whose results make up the `wanted` array, if `lanes` positions of that axis are one term.
    pub(super) fn products(self, wanted: Role, lanes: usize) -> Vec<Product> {
        let depth = self.depth(wanted).div_ceil(lanes) as isize;
        match wanted {
            Role::Outputs => vec![Self { inputs: depth, ..self }.over_images(wanted)],
            Role::Filters => vec![Self { batch: depth, ..self }.over_images(wanted)],
            Role::Images => {
                let pairs = self.phases(0).flat_map(|down| self.phases(1).map(move |across| (down, across)));
                pairs.map(|(down, across)| Self { outputs: depth, ..self }.over_outputs(down, across)).collect()
            }
        }
    }

    /// The outputs, or else the gradient of the filters. Both gather from the images, and swap their rows and terms.
    fn over_images(&self, wanted: Role) -> Product {
        let Self { batch, groups, inputs, outputs, image: [h, w], places, kernel_size, stride, padding, dilation } =
            *self;
        let (plane, taps) = (places[0] * places[1], kernel_size[0] * kernel_size[1]);
        let in_images = |planes: isize, y, x| Step { gathered: (planes * h + y) * w + x, y, x, ..Step::default() };
        let step = |images: Step, in_filters, in_outputs| match wanted {
            Role::Outputs => Step { dense: in_filters, out: in_outputs, ..images },
            _ => Step { dense: in_outputs, out: in_filters, ..images },
        };
        let windows = [
            (places[1], step(in_images(0, 0, stride[1]), 0, 1)),
            (places[0], step(in_images(0, stride[0], 0), 0, places[1])),
            (batch, step(in_images(groups * inputs, 0, 0), 0, groups * outputs * plane)),
        ];
        let patch = [
            (kernel_size[1], step(in_images(0, 0, dilation[1]), 1, 0)),
            (kernel_size[0], step(in_images(0, dilation[0], 0), kernel_size[1], 0)),
            (inputs, step(in_images(1, 0, 0), taps, 0)),
        ];
        let (rows, terms) = if wanted == Role::Outputs { (windows, patch) } else { (patch, windows) };
        Product {
            rows,
            cols: (outputs, step(Step::default(), inputs * taps, plane)),
            terms,
            origin: in_images(0, -padding[0], -padding[1]),
            group: step(in_images(inputs, 0, 0), outputs * inputs * taps, outputs * plane),
        }
    }

    fn phases(&self, side: usize) -> impl Iterator<Item = Phase> {
        let [size, kernel_size, stride, padding, dilation] =
            [self.image, self.kernel_size, self.stride, self.padding, self.dilation].map(|pair| pair[side]);
        (0..stride.min(size)).map(move |first_pixel| {
            let taps: Vec<_> =
                (0..kernel_size).filter(|tap| (first_pixel + padding - tap * dilation) % stride == 0).collect();
            let (first_tap, tap_step) = match taps[..] {
                [first, second, ..] => (first, second - first),
                _ => (taps.first().copied().unwrap_or(0), 0),
            };
            Phase {
                first_pixel,
                pixels: (size - first_pixel + stride - 1) / stride,
                first_tap,
                taps: taps.len() as isize,
                tap_step,
                first_place: (first_pixel + padding - first_tap * dilation) / stride,
                place_step: tap_step * dilation / stride,
            }
        })
    }

    /// The gradient of the pixels of one phase, which gathers from that of the outputs.
    fn over_outputs(&self, down: Phase, across: Phase) -> Product {
        let Self { batch, groups, inputs, outputs, image: [h, w], places, kernel_size, stride, .. } = *self;
        let taps = kernel_size[0] * kernel_size[1];
        let step = |planes: isize, y, x, dense, out| Step {
            gathered: (planes * places[0] + y) * places[1] + x,
            y,
            x,
            dense,
            out,
        };
        let first_tap = down.first_tap * kernel_size[1] + across.first_tap;
        let first_pixel = down.first_pixel * w + across.first_pixel;
        Product {
            rows: [
                (across.pixels, step(0, 0, 1, 0, stride[1])),
                (down.pixels, step(0, 1, 0, 0, stride[0] * w)),
                (batch, step(groups * outputs, 0, 0, 0, groups * inputs * h * w)),
            ],
            cols: (inputs, step(0, 0, 0, taps, h * w)),
            terms: [
                (across.taps, step(0, 0, -across.place_step, across.tap_step, 0)),
                (down.taps, step(0, -down.place_step, 0, down.tap_step * kernel_size[1], 0)),
                (outputs, step(1, 0, 0, inputs * taps, 0)),
            ],
            origin: step(0, down.first_place, across.first_place, first_tap, first_pixel),
            group: step(outputs, 0, 0, outputs * inputs * taps, inputs * h * w),
        }
    }
}
