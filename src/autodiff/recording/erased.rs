//! An op without its type, so that a recording can hold it and run it again.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Backend};
use crate::error::Result;
use crate::shape::layout::Layout;
use smallvec::SmallVec;
use std::any::Any;
use std::fmt::{self, Debug};
use std::sync::Arc;

/// One item for each result of an op.
pub(crate) type PerResult<X> = SmallVec<[X; 2]>;

pub(crate) type SharedOp = Arc<dyn AnyOp>;

/// The methods of [`Op`], for any number of results.
pub(crate) trait AnyOp: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    fn sizes(&self, _call: &Call) -> Result<PerResult<Spec>> {
        unreachable!("an op that a plan made is only launched, with the sizes that the plan knows")
    }

    /// The kernel, or else the definition.
    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>>;

    /// For an op that a plan made, the devices whose generators it draws from.
    fn draws_on(&self) -> &[Backend] {
        &[]
    }

    /// The other methods. An op that a plan made is only launched, and has none.
    fn rules(&self) -> Option<&dyn Rules> {
        None
    }
}

/// The defaults are those of [`Op`].
pub(crate) trait Rules {
    /// The op itself.
    fn as_any(&self) -> &dyn Any;
    fn is_random(&self) -> bool;
    fn vjp_calls_user_code(&self) -> bool;
    fn is_composite(&self, call: &Call) -> bool;
    fn definition(&self, call: &Call) -> Result<Option<PerResult<Value>>>;
    fn saves(&self, call: &Call) -> Saves;
    fn vjp(&self, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()>;
    fn batch(&self, batch: &Batch) -> Result<Option<PerResult<Value>>>;

    /// Whether it joins the innermost open trace even if none of its operands is a placeholder of that.
    fn joins_open_trace(&self) -> bool {
        self.is_random()
    }

    fn vjp_needs_values(&self) -> bool {
        false
    }

    fn takes_wide_gradient(&self, _call: &Call) -> bool {
        false
    }

    fn form(&self, _call: &Call) -> Form {
        Form::Opaque
    }

    fn view(&self, _operand: &Layout) -> Option<Layout> {
        None
    }

    fn destination(&self) -> Option<&Backend> {
        None
    }
}

pub(crate) fn erase<const N: usize>(op: impl Op<N>) -> SharedOp {
    Arc::new(Erased(op))
}

#[inline(never)]
pub(crate) fn exactly<X, const N: usize>(items: PerResult<X>) -> [X; N] {
    let mut items = items.into_iter();
    std::array::from_fn(|_| items.next().expect("there is an item for each result"))
}

struct Erased<O, const N: usize>(O);

impl<O: Debug, const N: usize> Debug for Erased<O, N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<O: Op<N>, const N: usize> AnyOp for Erased<O, N> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn sizes(&self, call: &Call) -> Result<PerResult<Spec>> {
        self.0.sizes(call).map(|specs| PerResult::from_slice(&specs))
    }

    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>> {
        call.launch(&self.0, results.try_into().expect("`sizes` gave them")).map(PerResult::from_iter)
    }

    fn rules(&self) -> Option<&dyn Rules> {
        Some(self)
    }
}

impl<O: Op<N>, const N: usize> Rules for Erased<O, N> {
    fn as_any(&self) -> &dyn Any {
        &self.0
    }

    fn is_random(&self) -> bool {
        O::RANDOM
    }

    fn vjp_needs_values(&self) -> bool {
        O::VJP_NEEDS_VALUES
    }

    fn vjp_calls_user_code(&self) -> bool {
        O::VJP_CALLS_USER_CODE
    }

    fn is_composite(&self, call: &Call) -> bool {
        self.0.is_composite(call)
    }

    fn definition(&self, call: &Call) -> Result<Option<PerResult<Value>>> {
        Ok(self.0.definition(call)?.map(PerResult::from_iter))
    }

    fn saves(&self, call: &Call) -> Saves {
        self.0.saves(call)
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        self.0.takes_wide_gradient(call)
    }

    fn vjp(&self, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()> {
        self.0.vjp(pass, exactly(gradients))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<PerResult<Value>>> {
        Ok(self.0.batch(batch)?.map(PerResult::from_iter))
    }

    fn form(&self, call: &Call) -> Form {
        self.0.form(call)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        self.0.view(operand)
    }

    fn destination(&self) -> Option<&Backend> {
        self.0.destination()
    }
}
