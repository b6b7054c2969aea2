//! Group normalization, which is layer normalization of each group of channels.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::layer_norm;
use crate::shape::Axis;
use crate::shape::dims::Dims;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "group_norm";

pub(crate) fn group_norm(x: &Value, groups: usize, parameters: [Option<&Value>; 2], eps: f64) -> Result<Value> {
    Error::require_not_negative(OP, "eps", eps)?;
    let &[samples, channels, ref spatial @ ..] = &x.dims()[..] else {
        return Err(Error::invalid_shape(OP, x.dims(), "it needs [n, c, ..]"));
    };
    if channels.checked_rem(groups) != Some(0) {
        return Err(Error::invalid_shape(OP, x.dims(), format!("{groups} groups must divide the {channels} channels")));
    }
    let per_channel = |parameter: &Value| {
        if parameter.dims()[..] != [channels] {
            let rule = "a weight or bias needs one element per channel";
            return Err(Error::incompatible(OP, x.dims(), parameter.dims(), rule));
        }
        parameter.reshape(OP, &Dims::filled(x.rank(), 1).with(1, channels))
    };
    let [weight, bias] = parameters.map(|parameter| parameter.map(per_channel).transpose());
    let (weight, bias) = (weight?, bias?);

    let group_len = channels / groups * spatial.iter().product::<usize>();
    let rows = x.widened(OP)?.reshape(OP, &[samples, groups, group_len])?;
    let mut normalized = layer_norm(&rows, 1, None, None, eps)?.reshape(OP, x.dims())?;
    if weight.is_none() && bias.is_none() {
        return normalized.cast(OP, x.kind());
    }
    let args =
        &mut [Arg::Spare(&mut normalized), weight.as_ref().map_or(1.0.into(), Arg::Shared), bias.as_ref().into()];
    Elementwise::new(OP, expr!(|x, weight, bias| x * weight + bias), x.kind()).run(args)
}

impl<S: Axis<1>, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Normalizes each of `groups` groups of consecutive channels within each sample of `[n, c, ..]`, and then
        /// applies a weight and a bias per channel. With as many groups as channels, it is instance normalization.
        #[doc(alias = "instance_norm")]
        #[doc = example!(
            "let x = dev.tensor([[1.0, 5.0, 30.0, 10.0]]);"
            "assert_eq!(x.group_norm(2, None, None, 0.0).array(), [[-1.0, 1.0, 1.0, -1.0]]);"
        )]
        fn group_norm | try_group_norm(
            &self, groups: usize, weight: Option<&Tensor<(S::Dim,), E, D, T>>, bias: Option<&Tensor<(S::Dim,), E, D, T>>, eps: f64,
        ) -> Self {
            group_norm(&self.value, groups, [weight, bias].map(|parameter| parameter.map(|given| &given.value)), eps)
        }
    }
}
