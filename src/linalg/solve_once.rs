//! A solve that keeps no factors. `compile` records it as one op, so that it can merge a small solve with the small ops
//! around it.
use super::lu::Factored;
use crate::autodiff::{Call, Form, Op, Spec, Value};
use crate::error::Result;

/// The `x` with `a x = b`. With no `b`, it is the inverse.
pub(super) fn solve_once(op: &'static str, a: &Value, b: Option<&Value>) -> Result<Value> {
    let args = &mut [a.into(), b.into()];
    let call = Call::new(op, args);
    let fits = |size| b.is_none_or(|b| b.rank() <= 2 && b.dims().first() == Some(&size));
    let [x] = match a.dims()[..] {
        [rows, cols] if rows == cols && fits(rows) && call.operands().any(|x| x.is_placeholder()) => {
            call.run(SolveOnce)?
        }
        _ => SolveOnce.definition(&call)?.expect("it has one"),
    };
    Ok(x)
}

/// Its operands are one square matrix, and an optional vector or matrix that fits it.
#[derive(Debug, PartialEq)]
struct SolveOnce;

impl Op for SolveOnce {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        "solve"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.optional(1).unwrap_or(call.operand(0)).spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, a) = (call.name, call.operand(0));
        let factored = Factored::new(op, a)?;
        Ok(Some([match call.optional(1) {
            Some(b) => factored.solve_for_user(b)?,
            None => factored.inverse(op)?.cast(op, a.kind())?,
        }]))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Solve(self.equality())
    }
}
