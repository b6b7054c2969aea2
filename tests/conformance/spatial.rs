//! Convolution and pooling over one to three axes, with a window whose rank is known at run time.
use crate::any::{Any, Input, map};
use crate::dense::ops;
use crate::parse::{size, sizes};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::prelude::*;

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let each_axis = |name: &str| DynShape::new(&sizes(&attrs[name]));
    let window = |kernel: DynShape| {
        let dilation =
            if attrs["dilation"].is_null() { DynShape::new(&vec![1; kernel.len()]) } else { each_axis("dilation") };
        Window::new(kernel, each_axis("stride")).padding(each_axis("padding")).dilation(dilation)
    };
    let of_weight = |sizes: &[usize]| window(DynShape::new(sizes.get(2..).unwrap_or_default()));
    let (pool, groups) = (|| window(each_axis("kernel")), || size(&attrs["groups"]));
    let (ceil, count_padding) = (attrs["ceil_mode"] == true, attrs["count_padding"] == true);
    ops!(op, float inputs[0], x, {
        "conv" | "conv_transpose" => inputs[2].optional().map(|bias| bias.like(x).try_with_shape()).transpose().and_then(|bias| {
            let weight = inputs[1].tensor().like(x);
            let window = of_weight(weight.dims());
            match op {
                "conv" => x.try_conv(weight, bias.as_ref(), window.groups(groups())),
                _ => x.try_conv_transpose(weight, bias.as_ref(), window.output_padding(each_axis("output_padding")).groups(groups())),
            }
        }),
        "max_pool" => if ceil { x.try_max_pool(pool().ceil()) } else { x.try_max_pool(pool()) },
        "avg_pool" => if ceil { x.try_avg_pool(pool().ceil(), count_padding) } else { x.try_avg_pool(pool(), count_padding) },
    })
}
