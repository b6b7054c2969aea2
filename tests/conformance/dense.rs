//! Each op of the reference, as a call of the public API.
use crate::any::{Any, Input, each, map, with_dtype};
use crate::parse::{self, axes, axis, float, list, size, sizes, text};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::ops::{try_einsum, try_rearrange};
use shapewise::prelude::*;
use shapewise::shape::Stepped;

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Result<Any> {
    let families = [
        binary,
        unary,
        reduce,
        movement,
        linalg,
        patterns,
        crate::layers::apply,
        layers,
        crate::nn::stateless,
        crate::spatial::apply,
        crate::everyday::apply,
        #[cfg(feature = "linalg")]
        crate::algebra::apply,
        #[cfg(feature = "fft")]
        crate::spectral::apply,
    ];
    families.iter().find_map(|family| family(op, inputs, attrs)).unwrap_or_else(|| panic!("there is no op {op}"))
}

/// `$class $x, { "name" => call, ... }` for an `Option` of the result.
macro_rules! ops {
    ($op:expr, $class:tt $input:expr, $x:ident, { $($name:pat => $call:expr,)* }) => {
        match $op {
            $($name => Some(map!($class $input.tensor(), $x => $call)),)*
            _ => None,
        }
    };
}

pub(crate) use ops;

/// The ops with a tensor on the left and any operand on the right.
macro_rules! zip {
    ($op:expr, $a:expr, $b:expr) => {
        match $op {
            "add" => $a.try_add($b).map(Any::from),
            "sub" => $a.try_sub($b).map(Any::from),
            "mul" => $a.try_mul($b).map(Any::from),
            "div" => $a.try_div($b).map(Any::from),
            "pow" => $a.try_pow($b).map(Any::from),
            "maximum" => $a.try_maximum($b).map(Any::from),
            "minimum" => $a.try_minimum($b).map(Any::from),
            "eq" => $a.try_equal($b).map(Any::from),
            "ne" => $a.try_not_equal($b).map(Any::from),
            "lt" => $a.try_less($b).map(Any::from),
            "le" => $a.try_less_equal($b).map(Any::from),
            "gt" => $a.try_greater($b).map(Any::from),
            _ => $a.try_greater_equal($b).map(Any::from),
        }
    };
}

macro_rules! scalar_left {
    ($op:expr, $a:expr, $b:expr) => {
        match $op {
            "add" => map!(number $b, b => $a.try_add(b)),
            "sub" => map!(number $b, b => $a.try_sub(b)),
            "mul" => map!(number $b, b => $a.try_mul(b)),
            "div" => map!(number $b, b => $a.try_div(b)),
            _ => map!(number $b, b => try_pow($a, b)),
        }
    };
}

fn binary(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let mask = |i: usize| inputs[i].tensor().of::<bool>();
    Some(match op {
        "add" | "sub" | "mul" | "div" | "pow" | "maximum" | "minimum" | "eq" | "ne" | "lt" | "le" | "gt" | "ge" => {
            zipped(op, &inputs[0], &inputs[1])
        }
        "logical_and" => mask(0).try_logical_and(mask(1)).map(Any::from),
        "logical_or" => mask(0).try_logical_or(mask(1)).map(Any::from),
        "logical_not" => mask(0).try_logical_not().map(Any::from),
        "choose" => map!(any inputs[1].tensor(), yes => mask(0).try_choose(yes, inputs[2].tensor().like(yes))),
        "to_dtype" => with_dtype!(text(&attrs["dtype"]), E => map!(any inputs[0].tensor(), x => x.try_to_dtype::<E>())),
        _ => return None,
    })
}

fn zipped(op: &str, a: &Input, b: &Input) -> Result<Any> {
    let mirrors = [
        ("maximum", "maximum"),
        ("minimum", "minimum"),
        ("eq", "eq"),
        ("ne", "ne"),
        ("lt", "gt"),
        ("le", "ge"),
        ("gt", "lt"),
        ("ge", "le"),
    ];
    match (a, b) {
        (Input::Tensor(a), Input::Tensor(b)) => each!(number a, a => each!(number b, b => zip!(op, a, b))),
        (Input::Tensor(a), &Input::Float(b)) => each!(number a, a => zip!(op, a, b)),
        (Input::Tensor(Any::U8(a)), &Input::Int(b)) => zip!(op, a, u8::try_from(b).unwrap()),
        (Input::Tensor(Any::I32(a)), &Input::Int(b)) => zip!(op, a, i32::try_from(b).unwrap()),
        (Input::Tensor(a), &Input::Int(b)) => each!([I64 F16 BF16 F32 F64] a, a => zip!(op, a, b)),
        (_, Input::Tensor(_)) if let Some((_, mirror)) = mirrors.iter().find(|(name, _)| *name == op) => {
            zipped(mirror, b, a)
        }
        (&Input::Float(a), Input::Tensor(b)) => scalar_left!(op, a, b),
        (&Input::Int(a), Input::Tensor(b)) => scalar_left!(op, a, b),
        _ => panic!("{op} needs a tensor"),
    }
}

fn unary(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let on_numbers = ops!(op, number inputs[0], x, {
        "neg" => x.try_neg(),
        "abs" => x.try_abs(),
        "sign" => x.try_sign(),
        "square" => x.try_square(),
        "relu" => x.try_relu(),
    });
    on_numbers.or_else(|| {
        ops!(op, float inputs[0], x, {
            "sqrt" => x.try_sqrt(),
            "rsqrt" => x.try_rsqrt(),
            "recip" => x.try_recip(),
            "exp" => x.try_exp(),
            "expm1" => x.try_expm1(),
            "ln" => x.try_ln(),
            "ln_1p" => x.try_ln_1p(),
            "sin" => x.try_sin(),
            "cos" => x.try_cos(),
            "tanh" => x.try_tanh(),
            "sigmoid" => x.try_sigmoid(),
            "erf" => x.try_erf(),
            "gelu" => x.try_gelu(),
            "gelu_tanh" => x.try_gelu_tanh(),
            "silu" => x.try_silu(),
            "softplus" => x.try_softplus(),
            "floor" => x.try_floor(),
            "ceil" => x.try_ceil(),
            "round" => x.try_round(),
            "leaky_relu" => x.try_leaky_relu(float(&attrs["slope"])),
            "clamp" => match (&attrs["min"], &attrs["max"]) {
                (min, Json::Null) => x.try_clamp_min(float(min)),
                (Json::Null, max) => x.try_clamp_max(float(max)),
                (min, max) => x.try_clamp(float(min), float(max)),
            },
        })
    })
}

fn reduce(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let keep = attrs["keepdims"] == true;
    let over = |rank: usize| if attrs["axes"].is_null() { (0..rank as isize).collect() } else { axes(&attrs["axes"]) };
    macro_rules! forms {
        ($class:tt $all:ident $axes:ident $($ddof:expr)?) => {
            each!($class inputs[0].tensor(), x => match keep {
                true => x.$axes(Keep(&over(x.rank())) $(, $ddof)?).map(Any::from),
                false if attrs["axes"].is_null() => x.$all($($ddof)?).map(Any::from),
                false => x.$axes(&over(x.rank()) $(, $ddof)?).map(Any::from),
            })
        };
    }
    macro_rules! position {
        ($all:ident $along:ident) => {
            each!(number inputs[0].tensor(), x => match (&attrs["axis"], keep) {
                (Json::Null, _) => x.$all().and_then(|at| at.try_reshape_to(DynShape::new(&vec![1; x.rank() * usize::from(keep)]))),
                (along, true) => x.$along(Keep(axis(along))),
                (along, false) => x.$along(axis(along)),
            })
            .map(Any::from)
        };
    }
    Some(match op {
        "sum" => forms!(any try_sum try_sum_over),
        "mean" => forms!(number try_mean try_mean_over),
        "prod" => forms!(number try_prod try_prod_over),
        "max" => forms!(number try_max try_max_over),
        "min" => forms!(number try_min try_min_over),
        "logsumexp" => forms!(float try_logsumexp try_logsumexp_over),
        "norm" => forms!(float try_norm try_norm_over),
        "var" => forms!(float try_var try_var_over size(&attrs["ddof"])),
        "std" => forms!(float try_std try_std_over size(&attrs["ddof"])),
        "any" => forms!([Bool] try_any try_any_over),
        "all" => forms!([Bool] try_all try_all_over),
        "argmax" => position!(try_argmax try_argmax_over),
        "argmin" => position!(try_argmin try_argmin_over),
        "cumsum" => map!(any inputs[0].tensor(), x => x.try_cumsum_over(axis(&attrs["axis"]))),
        _ => return None,
    })
}

fn movement(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (along, index) = (|| axis(&attrs["axis"]), || inputs[1].tensor().of::<i64>());
    let shape = || DynShape::new(&sizes(&attrs["shape"]));
    let pads = || list(&attrs["pads"]).iter().map(|pair| [size(&pair[0]), size(&pair[1])]).collect::<Vec<_>>();
    let moved = ops!(op, any inputs[0], x, {
        "reshape" => x.try_reshape_to(shape()),
        "broadcast_to" => x.try_broadcast_to(shape()),
        "permute" => x.try_permute_axes(&axes(&attrs["axes"])),
        "transpose" => x.try_transpose(axis(&attrs["axes"][0]), axis(&attrs["axes"][1])),
        "flip" => x.try_flip_over(&axes(&attrs["axes"])),
        "slice" => x.try_slice_over(along(), Stepped::new(size(&attrs["start"])..size(&attrs["stop"]), size(&attrs["step"]))),
        "concat" => Tensor::try_concat_all_over(along(), inputs.iter().map(|part| part.tensor().like(x))),
        "stack" => Tensor::try_stack_over(along(), inputs.iter().map(|part| part.tensor().like(x))),
        "squeeze" => x.try_squeeze_over(along()),
        "unsqueeze" => x.try_unsqueeze_over(along()),
        "pad" => x.try_pad(&pads(), parse::element_like(inputs[0].tensor(), &attrs["value"]).like(x).item()),
        "index_select" => x.try_index_select_over(along(), index()),
        "gather" => x.try_gather_over(along(), index()),
        "tril" => x.try_tril(axis(&attrs["diagonal"])),
        "triu" => x.try_triu(axis(&attrs["diagonal"])),
    });
    moved.or_else(|| {
        ops!(op, number inputs[0], x, {
            "scatter_add" => x.try_scatter_add(along(), index(), inputs[2].tensor().like(x)),
        })
    })
}

fn linalg(op: &str, inputs: &[Input], _: &Json) -> Option<Result<Any>> {
    let rhs = || inputs[1].tensor();
    ops!(op, number inputs[0], a, {
        "matmul" => a.try_matmul(rhs().like(a)),
        "dot" => a.try_dot(rhs().like(a)),
        "outer" => a.try_outer(rhs().like(a)),
        "kron" => a.try_kron(rhs().like(a)),
    })
}

fn patterns(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let given = || attrs["sizes"].as_object().unwrap().iter().map(|(name, given)| (name.as_str(), size(given)));
    ops!(op, any inputs[0], x, {
        "einsum" => try_einsum(text(&attrs["equation"]), inputs.iter().map(|each| each.tensor().like(x)).collect::<Vec<_>>()),
        "rearrange" => try_rearrange(text(&attrs["pattern"]), x, &given().collect::<Vec<_>>()),
    })
}

fn layers(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (rank, eps) = (|| size(&attrs["normalized_rank"]), || float(&attrs["eps"]));
    ops!(op, float inputs[0], x, {
        "softmax" => x.try_softmax_over(axis(&attrs["axis"])),
        "log_softmax" => x.try_log_softmax_over(axis(&attrs["axis"])),
        "cross_entropy" => x.try_cross_entropy(inputs[1].tensor().of::<i64>()),
        "mse" => x.try_mse(inputs[1].tensor().like(x)),
        "bce_with_logits" => x.try_bce_with_logits(inputs[1].tensor().like(x)),
        "layer_norm" => match [1, 2].map(|i| inputs[i].optional().map(|parameter| parameter.like(x))) {
            [None, None] => x.try_layer_norm(rank(), eps()),
            [Some(weight), None] => x.try_layer_norm_affine(weight, &weight.zeros_like().with_tape(), eps()),
            [None, Some(bias)] => x.try_layer_norm_affine(&bias.ones_like().with_tape(), bias, eps()),
            [Some(weight), Some(bias)] => x.try_layer_norm_affine(weight, bias, eps()),
        },
        "rms_norm" => match inputs[1].optional() {
            None => x.try_rms_norm(rank(), eps()),
            Some(weight) => x.try_rms_norm_affine(weight.like(x), eps()),
        },
    })
}
