//! Cases on sparse tensors. The operands of a case have one element type.
use crate::any::{Any, Held, Input, each};
use crate::compare::{self, Failure, Outcome};
use crate::device::Dev;
use crate::parse::{self, axes, float, list, sizes, text};
use serde_json::{Value as Json, json};
use shapewise::Result;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::{CloseCheck, Difference};

type Sparse<E> = Coo<DynShape, E, Dev, <E as Held>::Tape>;

/// The indices of a sparse tensor of a case, in the form of a dense one.
fn indices(coo: &Json) -> Json {
    let rows = list(&coo["indices"]);
    let data: Vec<_> = rows.iter().flat_map(list).collect();
    json!({"dtype": "i64", "shape": [rows.len(), list(&rows[0]).len()], "data": data})
}

fn values(coo: &Json) -> Json {
    json!({"dtype": coo["dtype"], "shape": [list(&coo["values"]).len()], "data": coo["values"]})
}

pub fn run(dev: &Dev, op: &str, case: &Json) -> Outcome {
    let stored = |input: &Json| match input.get("values") {
        Some(_) => Some(parse::tensor(dev, &values(input))),
        None => input.get("data").map(|_| parse::tensor(dev, input)),
    };
    let stored: Vec<_> = list(&case["inputs"]).iter().map(stored).collect();
    let operands = parse::operands(case, &stored)?;
    each!(number operands[0].tensor(), first => match (op, operands.get(1)) {
        ("from_dense", _) => judge(&Coo::try_from_dense(first)?, case),
        ("mul", Some(&Input::Float(x))) => judge(&operand(dev, case, 0, first)?.try_mul(x)?, case),
        ("div", Some(&Input::Float(x))) => judge(&operand(dev, case, 0, first)?.try_div(x)?, case),
        _ => apply(dev, op, case, operand(dev, case, 0, first)?, &operands, &stored),
    })
}

fn operand<E: Held>(dev: &Dev, case: &Json, i: usize, values: &Tensor<DynShape, E, Dev, E::Tape>) -> Result<Sparse<E>> {
    let input = &case["inputs"][i];
    Coo::try_new(parse::tensor(dev, &indices(input)).of::<i64>(), values, DynShape::new(&sizes(&input["shape"])))
}

fn apply<E: Held + Num>(
    dev: &Dev,
    op: &str,
    case: &Json,
    a: Sparse<E>,
    operands: &[Input],
    stored: &[Option<Any>],
) -> Outcome
where
    Any: From<Tensor<DynShape, E, Dev, E::Tape>> + From<Tensor<DynShape, E::Sum, Dev, E::Tape>>,
{
    let attrs = &case["attrs"];
    let dense = || operands[1].tensor().of::<E>();
    let sparse = || operand::<E>(dev, case, 1, dense());
    let with_gradients = |result: Any| compare::result_and_gradients(dev, case, &result, stored);
    match op {
        "new" | "coalesce" => judge(&a, case),
        "transpose" => judge(&a.try_transpose(axes(&attrs["axes"])[0], axes(&attrs["axes"])[1])?, case),
        "add" => judge(&a.try_add(sparse()?)?, case),
        "sub" => judge(&a.try_sub(sparse()?)?, case),
        "mul" if let Input::Int(x) = operands[1] => judge(&x.try_mul(&a)?, case),
        "mul" if case["inputs"][1].get("data").is_some() => judge(&a.try_mul(dense())?, case),
        "mul" => judge(&a.try_mul(sparse()?)?, case),
        "kron" => judge(&a.try_kron(sparse()?)?, case),
        "to_dense" => with_gradients(a.try_to_dense()?.into()),
        "sum" if attrs["axes"].is_null() => with_gradients(a.try_sum()?.to_dyn().into()),
        "sum" => with_gradients(a.try_sum_over(&axes(&attrs["axes"]))?.into()),
        "matmul" => with_gradients(a.try_matmul(dense())?.into()),
        "assert_close" => {
            let check = CloseCheck::default().rtol(float(&attrs["rtol"])).atol(float(&attrs["atol"]));
            let fails = match check.run(&a, &sparse()?).as_ref().map_err(|failure| failure.difference()) {
                Ok(()) => "none",
                Err(Difference::Shape { .. }) => "shape",
                Err(Difference::Nnz { .. }) => "nnz",
                Err(Difference::Indices { .. }) => "indices",
                Err(Difference::Values(_)) => "values",
                Err(other) => return Err(Failure::Wrong(other.to_string())),
            };
            compare::equal("the check that fails", fails, text(&case["expected"]["fails"]))
        }
        _ => panic!("there is no op sparse_{op}"),
    }
}

fn judge<E: Dtype, T: Tape>(result: &Coo<DynShape, E, Dev, T>, case: &Json) -> Outcome {
    let Some(want) = case.get("expected") else { return Ok(()) };
    let got = result.try_coalesce()?;
    compare::equal("the shape", got.dims(), &sizes(&want["shape"]))?;
    compare::tensor("the indices", &(&got.indices()).into(), &indices(want), case)?;
    compare::tensor("the values", &(&got.values()).into(), &values(want), case)
}
