//! The op behind every convolution: one over the height and width of images.
use super::im2col::{col2im, im2col};
use crate::autodiff::{Backward, Batch, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::{self, Dims};
use crate::shape::sliding::{Role, Sliding};

/// The convolution of `images` with `filters` that fit their channels, plus a bias, rounded once.
pub(super) fn convolve(
    op: &'static str,
    images: &Value,
    filters: &Value,
    bias: Option<&Value>,
    sliding: Sliding,
    groups: usize,
) -> Result<Value> {
    let patches = sliding.checked(op, images.dims())?;
    let dims =
        [*images.dims(), *filters.dims(), Dims::from(&[patches[0], filters.dims()[0], patches[4], patches[5]][..])];
    let convolution = Convolution { wanted: Role::Outputs, sliding, groups, dims, kind: images.kind() };
    convolution.of(op, [images, &in_compute_type_of(op, filters, images)?], bias)
}

/// The transpose of [`convolve`]: maps `outputs` back to images of the sizes `images`. The result is in the compute
/// type.
pub(super) fn convolve_transposed(
    op: &'static str,
    outputs: &Value,
    filters: &Value,
    sliding: Sliding,
    images: Dims,
) -> Result<Value> {
    sliding.checked(op, &images)?;
    let (groups, dims) =
        (images[1].checked_div(filters.dims()[1]).unwrap_or(1).max(1), [images, *filters.dims(), *outputs.dims()]);
    let convolution = Convolution { wanted: Role::Images, sliding, groups, dims, kind: outputs.kind().compute() };
    convolution.of(op, [&in_compute_type_of(op, filters, outputs)?, outputs], None)
}

/// Casts `x` to the compute type of `other`. A half type that computes in it is kept, so the graph holds no wider copy.
fn in_compute_type_of(op: &'static str, x: &Value, other: &Value) -> Result<Value> {
    let wide = other.kind().compute();
    if x.kind().compute() == wide { Ok(x.clone()) } else { x.cast(op, wide) }
}

/// A convolution relates three tensors: images, filters and outputs. This op computes the `wanted` one from the other
/// two. Its gradients are the same op with another `wanted`, so derivatives of any order need no other rule.
///
/// The operands are the [others](Role::others) of `wanted`, of one compute type, and for the outputs an optional bias.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Convolution {
    wanted: Role,
    sliding: Sliding,
    groups: usize,
    /// The sizes of the images, the filters and the outputs, indexed by [`Role`].
    dims: [Dims; 3],
    kind: Kind,
}

impl Convolution {
    fn of(self, op: &'static str, [a, b]: [&Value; 2], bias: Option<&Value>) -> Result<Value> {
        Call::new(op, &mut [a.into(), b.into(), bias.into()]).run(self).map(|[result]| result)
    }
}

impl Op for Convolution {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let dims = self.dims[self.wanted as usize];
        dims::count(call.name, &dims)?;
        Ok([Spec { dims, kind: self.kind }])
    }

    /// In each group, the outputs are the matrix product of the filters and the images' patches.
    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, kind, Self { sliding, groups, dims: [images, filters, outputs], .. }) =
            (call.name, self.kind.compute(), *self);
        let (n, per_group) = (images[0], filters[0] / groups);
        let (inner, places) = (filters[1] * filters[2] * filters[3], outputs[2] * outputs[3]);
        let patch_matrices = |x: &Value| im2col(op, x, sliding, 0.0)?.reshape(op, &[n, groups, inner, places]);
        let filter_matrices = |x: &Value| x.reshape(op, &[groups, per_group, inner]);
        let output_matrices = |x: &Value| x.reshape(op, &[n, groups, per_group, places]);
        let (a, b) = (call.operand(0), call.operand(1));
        let sums = match self.wanted {
            Role::Outputs => filter_matrices(b)?.matmul(op, &patch_matrices(a)?, kind)?.reshape(op, &outputs)?,
            Role::Images => {
                let patches = filter_matrices(a)?.t().matmul(op, &output_matrices(b)?, kind)?;
                let ([above, beside], sizes) = (sliding.padding, sliding.checked(op, &images)?);
                let with_padding = images.with(2, images[2] + 2 * above).with(3, images[3] + 2 * beside);
                let sums =
                    col2im(op, &patches.reshape(op, &sizes)?, Sliding { padding: [0; 2], ..sliding }, &with_padding)?;
                sums.narrowed(op, 2, above, images[2]).narrowed(op, 3, beside, images[3])
            }
            Role::Filters => {
                let per_image = output_matrices(b)?.matmul(op, &patch_matrices(a)?.t(), kind)?;
                per_image.sum_to(op, &per_image.dims().with(0, 1), kind)?.reshape(op, &filters)?
            }
        };
        let bias = call.optional(2).map(|bias| bias.reshape(op, &[filters[0], 1, 1])).transpose()?;
        Ok(Some([sums.plus_bias(op, bias.as_ref(), self.kind)?]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, given, bias) =
            (call.name, [0, 1].map(|i| call.array(i)), call.optional(2).map(|bias| bias.array(Because::OpHasRule)));
        let result = Array::convolved(op, self.sliding, &self.dims, self.wanted, given, bias, self.kind)?;
        result.map(|result| Ok([result.dense_as(op, self.kind)?])).transpose()
    }

    fn saves(&self, call: &Call) -> Saves {
        Saves::other_factor(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        for (own, role) in self.wanted.others().into_iter().enumerate() {
            if pass.wants(own) {
                let other = pass.operand(1 - own);
                let given = role.others().map(|each| if each == self.wanted { &gradient } else { &other });
                let product = Self { wanted: role, kind: pass.gradient_spec(own).kind, ..*self };
                pass.give(own, product.of(pass.name, given, None)?)?;
            }
        }
        if pass.wants(2) {
            let Spec { dims, kind } = pass.gradient_spec(2);
            let per_channel = gradient.sum_to(pass.name, &Dims::filled(3, 1).with(0, dims[0]), kind)?;
            pass.give(2, per_channel.reshape(pass.name, &dims)?)?;
        }
        Ok(())
    }

    /// With shared filters, the samples are simply more images.
    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let filters = self.wanted.others().iter().position(|&role| role == Role::Filters);
        let Some(filters) = filters.filter(|&filters| !batch.is_per_sample(filters) && !batch.is_per_sample(2)) else {
            return Ok(None);
        };
        let [images, weight, outputs] = self.dims;
        let count = images[0] * batch.size;
        let all = Self { dims: [images.with(0, count), weight, outputs.with(0, count)], ..*self };
        batch.run(all, |i| if i == 1 - filters { batch.merged(i) } else { Ok(batch.operand(i).clone()) })
    }

    fn form(&self, _: &Call) -> Form {
        if self.wanted == Role::Outputs {
            Form::Convolution(self.equality(), self.sliding)
        } else {
            Form::Pure(self.equality())
        }
    }
}
