//! Convolution and its two gradients: choosing a kernel for the sizes.
mod depthwise;
mod direct;
mod transposed;
mod winograd;

use super::planes::Geometry;
use crate::device::Array;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::epilogue::Finisher;
use crate::device::cpu::map::reduce::{Sum, reduce_columns};
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::simd::vector::with_real;
use crate::device::cpu::{Kernels, team};
use crate::device::layers::{Convolved, Epilogue};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::sliding::{Role, Sliding};

/// The three dense arrays of a convolution, all of the type of `micro`.
#[derive(Clone, Copy)]
struct Convolution {
    micro: Micro,
    threads: usize,
    geometry: Geometry,
    batch: usize,
    groups: usize,
    /// The input channels of a group.
    inputs: usize,
    /// The output channels of a group.
    outputs: usize,
    /// A row per plane.
    images: Tile,
    /// A row per output channel.
    filters: Tile,
    /// A row per plane.
    results: Tile,
    /// A row per output channel, with a column stride of 0.
    bias: Option<Tile>,
}

/// # Safety
/// As for [`LayerKernels::convolve`](crate::device::layers::LayerKernels::convolve).
pub(crate) unsafe fn run(
    cpu: &Kernels,
    sliding: Sliding,
    [images, filters, results]: [&Array; 3],
    bias: Option<&Array>,
    wanted: Role,
) -> Result<bool> {
    let job = Convolution::new(cpu, sliding, [images, filters, results], bias);
    // SAFETY: the caller upholds the contract.
    unsafe {
        match wanted {
            Role::Outputs => job.write_results().map(|()| true),
            Role::Filters => job.write_filters().map(|()| true),
            Role::Images => transposed::write_images(&job),
        }
    }
}

/// The options of a forward convolution that only `compile` uses.
#[derive(Clone, Copy, Default)]
struct Planned<'a> {
    epilogue: Option<&'a Finisher<'a>>,
    /// Whether the images have a row per pixel, in place of one per plane.
    reads_channels_last: bool,
    /// The same for the results.
    writes_channels_last: bool,
}

pub(crate) fn reads_channels_last(cpu: &Kernels, sliding: Sliding, dims: &[Dims; 3], kind: Kind) -> bool {
    let job = Convolution::of_sizes(cpu, sliding, dims.each_ref(), kind);
    winograd::suits(&job) && job.inputs.is_multiple_of(winograd::WHOLE_VECTORS)
}

/// # Safety
/// As for [`LayerKernels::convolve_then`](crate::device::layers::LayerKernels::convolve_then).
pub(crate) unsafe fn run_then(cpu: &Kernels, arrays: Convolved, epilogue: Option<Epilogue>) -> Result<bool> {
    let Convolved { sliding, images, filters, bias, results } = arrays;
    let job = Convolution::new(cpu, sliding, [images, filters, results], bias);
    let finisher = epilogue.and_then(|epilogue| Finisher::new(cpu, epilogue, job.micro.kind));
    let planned = Planned {
        epilogue: finisher.as_ref(),
        reads_channels_last: !images.is_dense(),
        writes_channels_last: !results.is_dense(),
    };
    // SAFETY: the caller upholds the contract, by which only Winograd's kernel gets images with channels last.
    unsafe {
        match () {
            _ if finisher.is_some() != epilogue.is_some() || job.is_depthwise() => Ok(false),
            _ if planned.writes_channels_last
                && (job.groups > 1 || !job.outputs.is_multiple_of(winograd::WHOLE_VECTORS)) =>
            {
                Ok(false)
            }
            _ if winograd::suits(&job) => winograd::write_results(&job, planned),
            _ => direct::write_results(&job, planned).map(|()| true),
        }
    }
}

impl Convolution {
    /// A convolution of these sizes with null addresses, for choosing an algorithm.
    fn of_sizes(cpu: &Kernels, sliding: Sliding, [images, filters, results]: [&Dims; 3], kind: Kind) -> Self {
        let (geometry, inputs, groups) = (Geometry::new(sliding, images, results), filters[1], images[1] / filters[1]);
        let rows_of = |len| Tile::dense(std::ptr::null_mut(), kind, len);
        Self {
            micro: Micro::new(cpu, kind),
            threads: cpu.threads(),
            geometry,
            batch: images[0],
            groups,
            inputs,
            outputs: filters[0] / groups,
            images: rows_of(geometry.input_len()),
            filters: rows_of(inputs * geometry.taps()),
            results: rows_of(geometry.output_len()),
            bias: None,
        }
    }

    fn new(cpu: &Kernels, sliding: Sliding, arrays: [&Array; 3], bias: Option<&Array>) -> Self {
        let kind = arrays[0].kind();
        let mut job = Self::of_sizes(cpu, sliding, arrays.map(Array::dims), kind);
        [job.images.address, job.filters.address, job.results.address] = arrays.map(Array::address);
        Self { bias: bias.map(|bias| Tile { address: bias.address(), kind, row: 1, col: 0 }), ..job }
    }

    /// The number of products that are summed for each output element.
    fn terms(&self) -> usize {
        self.inputs * self.geometry.taps()
    }

    /// Whether a product of matrices would be too thin to pay for its patches.
    fn is_depthwise(&self) -> bool {
        self.inputs == 1 && self.outputs <= 4
    }

    /// # Safety
    /// The arrays have these sizes, none 0. The results are ours to write, and apart from the others.
    unsafe fn write_results(&self) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe {
            match () {
                _ if self.is_depthwise() => depthwise::write_results(self),
                _ if winograd::suits(self) && winograd::write_results(self, Planned::default())? => Ok(()),
                _ => direct::write_results(self, Planned::default()),
            }
        }
    }

    /// # Safety
    /// The arrays have these sizes, none 0. The filters are ours to write, and apart from the others.
    unsafe fn write_filters(&self) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe {
            match () {
                _ if self.is_depthwise() => depthwise::write_filters(self),
                _ if winograd::suits(self) && winograd::write_filters(self)? => Ok(()),
                _ => direct::write_filters(self),
            }
        }
    }
}

/// Partial sums of the filters' gradient. Each part has, for each group, a matrix of terms by output channels.
struct Partials {
    scratch: Scratch,
    parts: usize,
}

impl Partials {
    /// The parts share `positions` between them, and each has `least` or more. Their number follows the sizes alone.
    fn new(job: &Convolution, positions: usize, least: usize) -> Result<Self> {
        let weights = job.groups * job.terms() * job.outputs;
        // Many weights are work enough for every thread, and many copies of them would cost more than the products.
        let parts = (positions / least).min((1 << 17) / weights).min(32).max(positions >> 16).max(1);
        Ok(Self { scratch: Scratch::new((parts * weights).saturating_mul(job.micro.kind.size()))?, parts })
    }

    fn of(&self, job: &Convolution, part: usize, group: usize) -> Tile {
        Tile::dense(self.scratch.address(), job.micro.kind, job.outputs)
            .from((part * job.groups + group) * job.terms(), 0)
    }

    /// Adds them up, and writes the filters.
    /// # Safety
    /// As for [`Convolution::write_filters`], and every part is written.
    unsafe fn finish(&self, job: &Convolution) {
        const BAND: usize = 64;
        let (Micro { level, kind, .. }, terms) = (job.micro, job.terms());
        let bands = terms.div_ceil(BAND);
        // SAFETY: tasks have different rows of the sums, and so different columns of the filters.
        let shared = unsafe { Shared::new((self, job)) };
        team::split(job.threads, job.groups * bands, (self.parts + 2) * BAND.min(terms) * job.outputs, &|units| {
            let (partials, job) = *shared.get();
            for (group, term) in units.map(|unit| (unit / bands, unit % bands * BAND)) {
                let sums = partials.of(job, 0, group).from(term, 0);
                let band = Extent { rows: BAND.min(terms - term), cols: job.outputs };
                let each_part = Tile::dense(sums.address, kind, job.groups * terms * job.outputs);
                // SAFETY: a column is read before its total is written, and the band lies within the group.
                unsafe {
                    if partials.parts > 1 {
                        with_real!(kind, C => reduce_columns::<C, Sum>(each_part, Extent { rows: partials.parts, cols: band.len() }, sums.at(0, 0)));
                    }
                    copy(level, sums.transposed(), job.filters.from(group * job.outputs, term), band.transposed());
                }
            }
        });
    }
}
