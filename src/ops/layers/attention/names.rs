//! Run-time checks of attention's named axes: a named axis never broadcasts, and a batch axis is not used as the heads.
use super::attend::OP;
use crate::error::{Error, Result};
use crate::shape::{DynShape, NamedDims, Shape, check_names};

/// Checks that broadcasting an operand of shape `S` and sizes `own` to `whole` stretches no named axis. The last `core`
/// axes of both are ignored.
pub(crate) fn check_stretch<S: Shape>(op: &'static str, own: &[usize], whole: &[usize], core: usize) -> Result<()> {
    check_names(op, &[NamedDims::of::<S>(own).batch(core), NamedDims::of::<DynShape>(whole).batch(core)])
}

/// Checks keys or values of shape `K` against queries of shape `Q`, whose result has the sizes `output`. The types let
/// the heads of the keys have any name.
pub(super) fn check_keys<Q: Shape, K: Shape>(keys: &[usize], output: &[usize], grouped_heads: bool) -> Result<()> {
    let heads = |names: &[Option<&'static str>]| names.iter().nth_back(2).copied().flatten();
    let Some(name) = heads(K::NAMES) else { return check_stretch::<K>(OP, keys, output, 3) };
    if heads(Q::NAMES) == Some(name) {
        return check_stretch::<K>(OP, keys, output, if grouped_heads { 3 } else { 2 });
    }
    if Q::NAMES.iter().rev().skip(3).any(|&batch| batch == Some(name)) {
        let rule = format!(
            "`{name}` is a batch axis of the queries, and stands where the keys or values have their heads; \
             give them an axis for the heads with `unsqueeze`"
        );
        return Err(Error::incompatible(OP, output, keys, rule));
    }
    check_stretch::<K>(OP, keys, output, 3)
}
