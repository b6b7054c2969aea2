//! The patches that a window covers as it slides over images. Taking them (im2col) and summing them back (col2im) are
//! each other's gradient, so convolution and pooling have derivatives of any order.
use crate::autodiff::{Backward, Call, Op, Spec, Value, apply_in};
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::{Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::sliding::Sliding;

/// A view `[n, c, window height, window width, rows, columns]` of the patches of `images`, padded with `fill`.
pub(crate) fn im2col(op: &'static str, images: &Value, sliding: Sliding, fill: f64) -> Result<Value> {
    sliding.checked(op, images.dims())?;
    let padded = pad_edges(op, images, Number::Float(fill), |axis| [sliding.padding[axis]; 2])?;
    apply_in(op, Im2Col { sliding: Sliding { padding: [0; 2], ..sliding } }, [&padded])
}

/// Sums `patches` back into images of the sizes `images`. `sliding` must have no padding.
pub(crate) fn col2im(op: &'static str, patches: &Value, sliding: Sliding, images: &Dims) -> Result<Value> {
    apply_in(op, Col2Im { sliding, images: *images }, [patches])
}

/// Pads each spatial axis of `[n, c, ..]` by `by(axis)`, which counts them from 0. It copies nothing if all are 0.
pub(super) fn pad_edges(op: &'static str, x: &Value, with: Number, by: impl Fn(usize) -> [usize; 2]) -> Result<Value> {
    let pads: PerAxis<_> = (0..x.rank()).map(|axis| axis.checked_sub(2).map_or([0, 0], &by)).collect();
    if pads.iter().all(|&pad| pad == [0, 0]) { Ok(x.clone()) } else { x.pad(op, &pads, with) }
}

#[derive(Debug)]
struct Im2Col {
    sliding: Sliding,
}

impl Op for Im2Col {
    fn name(&self) -> &'static str {
        "im2col"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let images = call.operand(0);
        Ok([images.spec().with_dims(self.sliding.checked(call.name, images.dims())?)])
    }

    fn kernel(&self, call: &mut Call, [patches]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let images = call.array(0);
        Ok(Some([images.view(self.sliding.over(images.layout(), &patches.dims))]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, col2im(pass.name, &gradient, self.sliding, &pass.gradient_spec(0).dims)?)
    }
}

#[derive(Debug)]
struct Col2Im {
    sliding: Sliding,
    images: Dims,
}

impl Op for Col2Im {
    fn name(&self) -> &'static str {
        "col2im"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(self.images)])
    }

    /// One addition per position in the window, since the patches at one position do not overlap.
    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, patches, Self { sliding, images }) = (call.name, call.array(0), self);
        let (dims, kind) = (patches.dims(), patches.kind());
        let places = sliding.over(&Layout::dense(images), dims);
        let mut sum = Array::full(op, patches.backend(), images, kind.compute(), Number::Int(0))?;
        for position in 0..if patches.is_empty() { 0 } else { dims[2] * dims[3] } {
            let at = |layout: Layout| layout.sliced(2, position / dims[3], 1, 1).sliced(3, position % dims[3], 1, 1);
            sum.add_at(op, at(places), &patches.view(at(*patches.layout())))?;
        }
        Ok(Some([sum.dense_as(op, kind)?.into()]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(call.array(0).col2im(call.name, self.sliding, &self.images)?.map(|images| [images]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, apply_in(pass.name, Im2Col { sliding: self.sliding }, [&gradient])?)
    }
}

/// Windows of every kind, for tests that hold a kernel to its definition.
#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::prelude::*;

    pub(in crate::ops) const IMAGES: [usize; 4] = [2, 4, 7, 8];

    pub(in crate::ops) fn windows(padding: [usize; 2]) -> impl Iterator<Item = Sliding> {
        let cases =
            [([2, 2], [2, 2], [1, 1]), ([3, 3], [1, 1], [1, 1]), ([3, 2], [2, 3], [1, 1]), ([2, 3], [1, 2], [3, 2])];
        cases.into_iter().map(move |(kernel_size, stride, dilation)| Sliding { kernel_size, stride, padding, dilation })
    }

    /// Small whole numbers, so that sums are exact in any order, and maxima tie.
    pub(in crate::ops) fn whole(dims: &[usize]) -> Value {
        (Cpu::seeded(dims.len() as u64).normal_of::<_, f32>(DynShape::new(dims)) * 2.0).round().value
    }

    #[test]
    fn the_kernel_of_col2im_meets_its_definition() {
        for sliding in windows([0, 0]) {
            let patches = whole(&sliding.checked("test", &IMAGES).unwrap());
            Call::new("test", &mut [(&patches).into()])
                .assert_kernel_meets_definition(Col2Im { sliding, images: IMAGES[..].into() });
        }
    }
}
