//! Sending many small arrays as a few large ones, since each collective has a fixed cost.
use crate::autodiff::{Because, Value};
use crate::device::Array;
use crate::error::Result;

/// Large enough that latency is a small share of the cost, and small enough to copy without doubling the model.
const BUCKET_BYTES: usize = 16 << 20;

/// Replaces each array by its part of what `collective` gives for its bucket: a vector of one element type.
pub(super) fn apply(op: &'static str, arrays: &mut [Array], collective: impl Fn(Array) -> Result<Array>) -> Result<()> {
    for bucket in plan(arrays) {
        let backend = arrays[bucket[0]].backend().clone();
        let flat = |&at: &usize| Value::from(arrays[at].on(op, &backend)?).reshape(op, &[arrays[at].len()]);
        let parts = bucket.iter().map(flat).collect::<Result<Vec<_>>>()?;
        let joined = match &parts[..] {
            [only] => only.clone(),
            _ => Value::concat(op, &parts.iter().collect::<Vec<_>>(), 0)?,
        };
        let (result, mut start) = (Value::from(collective(joined.into_array(Because::TrainingState))?), 0);
        for at in bucket {
            let old = &arrays[at];
            let new = result
                .narrowed(op, 0, start, old.len())
                .reshape(op, old.dims())?
                .array(Because::TrainingState)
                .on(op, old.backend())?;
            start += old.len();
            arrays[at] = new;
        }
    }
    Ok(())
}

/// The positions of the arrays in each bucket. It follows from types and sizes alone, so all ranks get the same.
fn plan(arrays: &[Array]) -> Vec<Vec<usize>> {
    let mut buckets: Vec<(usize, Vec<usize>)> = Vec::new();
    for (at, array) in arrays.iter().enumerate() {
        let bytes = array.len().saturating_mul(array.kind().size());
        let fits = |(filled, members): &&mut (usize, Vec<usize>)| {
            arrays[members[0]].kind() == array.kind() && filled.saturating_add(bytes) <= BUCKET_BYTES
        };
        match buckets.iter_mut().find(fits) {
            Some((filled, members)) => {
                *filled += bytes;
                members.push(at);
            }
            None => buckets.push((bytes, vec![at])),
        }
    }
    buckets.into_iter().map(|(_, members)| members).collect()
}
