//! A window over one to three axes as a run-time value, and the sizes that it gives.
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::sliding::Sliding;

/// A [`Window`](crate::shape::Window) without its types. Each list has an entry per spatial axis.
#[derive(Clone, Copy, Debug)]
pub struct WindowSpec {
    pub(crate) kernel_size: Dims,
    pub(crate) stride: Dims,
    pub(crate) padding: Dims,
    pub(crate) dilation: Dims,
    pub(crate) output_padding: Dims,
    pub(crate) ceil: bool,
    pub(crate) groups: usize,
}

impl WindowSpec {
    pub(crate) fn rank(&self) -> usize {
        self.kernel_size.len()
    }

    /// How many elements the kernel covers along `axis`, gaps included.
    pub(crate) fn span(&self, axis: usize) -> usize {
        (self.kernel_size[axis] - 1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// The window on the last two axes. A single axis is the width of images of height 1.
    pub(crate) fn plane(&self) -> Sliding {
        self.as_sliding(|sizes, neutral| match sizes[..] {
            [.., height, width] => [height, width],
            _ => [neutral, sizes[0]],
        })
    }

    /// The window on the first of three axes, for images whose rows are whole planes.
    pub(crate) fn depth(&self) -> Sliding {
        self.as_sliding(|sizes, neutral| [sizes[0], neutral])
    }

    fn as_sliding(&self, pair: impl Fn(&Dims, usize) -> [usize; 2]) -> Sliding {
        Sliding {
            kernel_size: pair(&self.kernel_size, 1),
            stride: pair(&self.stride, 1),
            padding: pair(&self.padding, 0),
            dilation: pair(&self.dilation, 1),
        }
    }

    /// The number of windows along each spatial axis of `input`.
    pub(crate) fn outputs(&self, op: &'static str, input: &[usize]) -> Result<Dims> {
        self.each_axis(op, input, |axis, size| {
            let (span, stride, padding) = (self.span(axis), self.stride[axis], self.padding[axis]);
            let padded = size.saturating_add(padding.saturating_mul(2));
            let misfit = || format!("with padding {padding}, axis {} must hold a kernel that spans {span}", axis + 2);
            let slack = padded.checked_sub(span).ok_or_else(misfit)?;
            let starts = size.saturating_add(padding).div_ceil(stride);
            Ok(if self.ceil { (slack.div_ceil(stride) + 1).min(starts) } else { slack / stride + 1 })
        })
    }

    /// The spatial sizes that a transposed convolution makes of `input`.
    pub(crate) fn transposed_outputs(&self, op: &'static str, input: &[usize]) -> Result<Dims> {
        self.each_axis(op, input, |axis, size| {
            let (extra, padding) = (self.output_padding[axis], self.padding[axis]);
            if extra >= self.stride[axis].max(self.dilation[axis]) {
                return Err(format!("the output padding {extra} must be less than the stride or the dilation"));
            }
            let covered = if size == 0 { 0 } else { self.covered(axis, size).saturating_add(extra) };
            let left = covered.checked_sub(padding.saturating_mul(2)).filter(|&left| left > 0);
            left.ok_or_else(|| format!("with padding {padding}, nothing is left of axis {}", axis + 2))
        })
    }

    /// How many elements one or more `windows` cover along `axis`.
    pub(crate) fn covered(&self, axis: usize, windows: usize) -> usize {
        (windows - 1).saturating_mul(self.stride[axis]).saturating_add(self.span(axis))
    }

    /// How many taps of window `i` along `axis` fall in `range` of the padded input.
    pub(crate) fn taps_in(&self, axis: usize, i: usize, range: std::ops::Range<usize>) -> usize {
        let before = |edge: usize| edge.saturating_sub(i * self.stride[axis]).div_ceil(self.dilation[axis]);
        before(range.end).min(self.kernel_size[axis]).saturating_sub(before(range.start))
    }

    /// Rejects a window that is invalid whatever the input.
    pub(crate) fn check(&self, op: &'static str) -> Result<()> {
        let Self { kernel_size, stride, padding, dilation, output_padding, .. } = self;
        let lists = [stride, padding, dilation, output_padding];
        if let Some(odd) = lists.into_iter().find(|list| list.len() != self.rank()) {
            return Err(Error::incompatible(op, kernel_size, odd, "a window has one size of each kind per axis"));
        }
        if !(1..=3).contains(&self.rank()) {
            return Err(Error::invalid_shape(op, kernel_size, "a window has one, two or three axes"));
        }
        if [kernel_size, stride, dilation].iter().any(|list| list.contains(&0)) {
            let reason =
                format!("the kernel {kernel_size:?}, stride {stride:?} and dilation {dilation:?} must have no 0");
            return Err(Error::argument(op, reason));
        }
        Ok(())
    }

    /// `output(axis, size)` for each spatial axis of `input`. It gives a size, or the rule that is broken.
    fn each_axis(
        &self,
        op: &'static str,
        input: &[usize],
        output: impl Fn(usize, usize) -> Result<usize, String>,
    ) -> Result<Dims> {
        self.check(op)?;
        if input.len() != self.rank() + 2 {
            let rule = format!("it needs a batch axis, a channel axis, and {} more for the window", self.rank());
            return Err(Error::invalid_shape(op, input, rule));
        }
        let sizes = input[2..].iter().enumerate().map(|(axis, &size)| output(axis, size));
        let sizes: Dims = sizes.collect::<Result<_, _>>().map_err(|rule| Error::invalid_shape(op, input, rule))?;
        dims::count(op, &sizes).map(|_| sizes)
    }
}
