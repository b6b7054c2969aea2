//! A [`KvCache`](super::KvCache) inside a recording.
//!
//! The sizes in a plan are fixed, and a cache grows. So a plan does not see its tensors. It passes a *handle* from step
//! to step: a scalar that carries the whole cache. A step that uses one runs the eager code on what it carries.
use super::kv_cache::Cache;
use super::kv_storage::OP;
use crate::autodiff::{Arg, Because, Call, DelayedError, Dependence, Op, Spec, Value};
use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use std::fmt;

/// It is a float, so that a gradient which needs the cache's history meets an error. It is of a half type, which a plan
/// never fuses or copies.
fn handle_spec() -> Spec {
    Spec { dims: Dims::default(), kind: Kind::F16 }
}

/// The handle of a cache that has values, which are `stored`.
pub(super) fn handle_of(cache: &Cache, stored: [&Value; 2]) -> Result<Value> {
    let reason = "a compiled function has no gradient through a cache that was passed to it";
    let handle = Value::from(carrying(cache.clone(), stored[0].backend())?);
    Ok(handle.with_delayed_error(Dependence::of(stored), DelayedError::NoDerivative { op: OP, reason }))
}

fn carrying(cache: Cache, backend: &Backend) -> Result<Array> {
    Ok(Array::full(OP, backend, &Dims::default(), handle_spec().kind, Number::Int(0))?.carrying(cache))
}

/// The cache that `handle` carries, unless it is a placeholder.
pub(super) fn carried_by(handle: &Value) -> Option<&Cache> {
    handle.array(Because::Reattached).cargo()
}

/// From a cache and further operands, to the new cache and a result.
pub(super) type Change = dyn Fn(Cache, &[&Value]) -> Result<(Cache, Option<Value>)> + Send + Sync;

/// Records `change` of the cache behind `handle`, or of an empty one. It gives the new handle, and a result of the sizes
/// `result`, if there are any.
pub(super) fn record(
    handle: Option<&Value>,
    operands: &[&Value],
    result: Option<Spec>,
    change: Box<Change>,
) -> Result<[Value; 2]> {
    let mut args = Vec::from_iter([handle.into()].into_iter().chain(operands.iter().copied().map(Arg::Shared)));
    Call::new(OP, &mut args).run(UseCache { change, result: result.unwrap_or(handle_spec()) })
}

struct UseCache {
    change: Box<Change>,
    result: Spec,
}

impl fmt::Debug for UseCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("UseCache")
    }
}

impl Op<2> for UseCache {
    fn name(&self) -> &'static str {
        "kv_cache"
    }

    fn sizes(&self, _: &Call) -> Result<[Spec; 2]> {
        Ok([handle_spec(), self.result])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let lost = || Error::argument(OP, "a cache cannot differ between the samples of `vmap`");
        let cache = call.optional(0).map(|handle| carried_by(handle).cloned().ok_or_else(lost)).transpose()?;
        let operands = Vec::from_iter((1..call.args.len()).map(|i| call.operand(i).detached(Because::OpHasRule)));
        let (cache, result) = (self.change)(cache.unwrap_or_default(), &Vec::from_iter(&operands))?;
        let handle = carrying(cache, call.operands().next().expect("one operand is a value").backend())?;
        match result {
            Some(result) if result.spec() != self.result => {
                Err(Error::incompatible(OP, &self.result.dims, result.dims(), "the keys must broadcast to the queries"))
            }
            _ => Ok(Some([handle.clone(), result.map_or(handle, |result| result.into_array(Because::OpHasRule))])),
        }
    }
}
