//! Sorting, searching, writing and the further elementwise functions.
use crate::any::{Any, Input, each, map};
use crate::dense::ops;
use crate::parse::{axis, float, list, size, sizes, text};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::ops::{Order, PadMode, Side};
use shapewise::prelude::*;
use shapewise::shape::Stepped;

fn order(descending: &Json) -> Order {
    if descending == true { Order::Descending } else { Order::Ascending }
}

/// The ops with several results.
pub fn several(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Vec<Any>>> {
    Some(match op {
        "topk" => each!(any inputs[0].tensor(), x => {
            let found = x.try_topk(axis(&attrs["axis"]), size(&attrs["k"]), order(&attrs["largest"]));
            found.map(|(values, positions)| vec![values.into(), positions.into()])
        }),
        "unique" => each!(any inputs[0].tensor(), x => {
            x.try_unique().map(|found| vec![found.values.into(), found.inverse.into(), found.counts.into()])
        }),
        "split" => each!(any inputs[0].tensor(), x => {
            let parts = x.try_split(axis(&attrs["axis"]), &sizes(&attrs["sizes"]));
            parts.map(|parts| parts.into_iter().map(Any::from).collect())
        }),
        _ => return None,
    })
}

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    [ordering, moving, functions].iter().find_map(|family| family(op, inputs, attrs))
}

fn ordering(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (along, indices) = (|| axis(&attrs["axis"]), || inputs[0].tensor().of::<i64>());
    let q = || if op == "median" { 0.5 } else { float(&attrs["q"]) };
    match op {
        "bincount" => Some(indices().try_bincount(size(&attrs["min_length"])).map(Any::from)),
        "one_hot" => Some(indices().try_one_hot(size(&attrs["classes"])).map(Any::from)),
        "median" if attrs["axis"].is_null() => Some(map!(float inputs[0].tensor(), x => x.try_median())),
        "quantile" if attrs["axis"].is_null() => Some(map!(float inputs[0].tensor(), x => x.try_quantile(q()))),
        "median" | "quantile" => Some(map!(float inputs[0].tensor(), x => x.try_quantile_over(&[along()], q()))),
        _ => ops!(op, any inputs[0], x, {
            "sort" => x.try_sort(along(), order(&attrs["descending"])),
            "argsort" => x.try_argsort(along(), order(&attrs["descending"])),
            "searchsorted" => x.try_searchsorted(inputs[1].tensor().like(x), if attrs["side"] == "left" { Side::Left } else { Side::Right }),
            "nonzero" => x.try_nonzero(),
        }),
    }
}

fn moving(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (along, index, source) = (|| axis(&attrs["axis"]), || inputs[1].tensor().of::<i64>(), || inputs[2].tensor());
    let pads = || list(&attrs["pads"]).iter().map(|pair| [size(&pair[0]), size(&pair[1])]).collect::<Vec<_>>();
    let mode = || match text(&attrs["mode"]) {
        "reflect" => PadMode::Reflect,
        "edge" => PadMode::Edge,
        _ => PadMode::Wrap,
    };
    let stepped = |range: &Json| Stepped::new(size(&range[0])..size(&range[1]), size(&range[2]));
    let moved = ops!(op, any inputs[0], x, {
        "mask_select" => x.try_mask_select(inputs[1].tensor().of::<bool>()),
        "assign_slice" => {
            let (mut written, ranges) = (x.clone(), list(&attrs["ranges"]).iter().map(stepped).collect::<Vec<_>>());
            written.try_assign(&ranges[..], inputs[1].tensor().like(x)).map(|()| written)
        },
        "scatter" => x.try_scatter(along(), index(), source().like(x)),
        "roll" => x.try_roll_over(along(), axis(&attrs["shift"])),
        "tile" => x.try_tile(&sizes(&attrs["reps"])),
        "repeat" => x.try_repeat_interleave(along(), size(&attrs["repeats"])),
        "diagonal" => x.try_diagonal(axis(&attrs["offset"])),
        "diag_embed" => x.try_diag_embed(),
        "trace" => x.try_trace(),
        "pad_mode" => x.try_pad_with(&pads(), mode()),
        "cumprod" => x.try_cumprod_over(along()),
    });
    moved.or_else(|| {
        ops!(op, number inputs[0], x, {
            "scatter_max" => x.try_scatter_max(along(), index(), source().like(x)),
            "index_add" => x.try_index_add(along(), index(), source().like(x)),
            "cross" => x.try_cross(inputs[1].tensor().like(x)),
            "rem" => x.try_rem(inputs[1].tensor().like(x)),
            "floor_div" => x.try_floor_div(inputs[1].tensor().like(x)),
        })
    })
}

fn functions(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    fn given_or<E: Float + shapewise::num_traits::Bounded>(
        given: &Json,
        _: &Tensor<DynShape, E, impl Device, Traced>,
        sign: f64,
    ) -> f64 {
        if given.is_null() { sign * E::max_value().cast::<f64>() } else { float(given) }
    }
    let rhs = || inputs[1].tensor();
    let on_bits = ops!(op, [U8 I32 I64] inputs[0], x, {
        "bit_and" => x.try_bit_and(rhs().like(x)),
        "bit_or" => x.try_bit_or(rhs().like(x)),
        "bit_xor" => x.try_bit_xor(rhs().like(x)),
    });
    on_bits.or_else(|| {
        ops!(op, float inputs[0], x, {
            "tan" => x.try_tan(),
            "asin" => x.try_asin(),
            "acos" => x.try_acos(),
            "atan" => x.try_atan(),
            "sinh" => x.try_sinh(),
            "cosh" => x.try_cosh(),
            "asinh" => x.try_asinh(),
            "acosh" => x.try_acosh(),
            "atanh" => x.try_atanh(),
            "exp2" => x.try_exp2(),
            "log2" => x.try_log2(),
            "log10" => x.try_log10(),
            "trunc" => x.try_trunc(),
            "erfc" => x.try_erfc(),
            "lgamma" => x.try_lgamma(),
            "is_inf" => x.try_is_inf(),
            "atan2" => x.try_atan2(rhs().like(x)),
            "hypot" => x.try_hypot(rhs().like(x)),
            "logaddexp" => x.try_logaddexp(rhs().like(x)),
            "nan_to_num" => x.try_nan_to_num(float(&attrs["nan"]), given_or(&attrs["posinf"], x, 1.0), given_or(&attrs["neginf"], x, -1.0)),
        })
    })
}
