//! The memory behind the keys, or the values, of a cache.
use crate::autodiff::{Backward, Batch, Because, Call, Elementwise, Op, Spec, Value, apply_in};
use crate::device::{AppendBuffer, Array};
use crate::error::{Error, Result};
use crate::sync::lock;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

pub(super) const OP: &str = "KvCache";

/// A buffer `[.., capacity, width]`. The cache keeps count of how many positions are in use.
///
/// Decoding drops its views after each step, so new positions are written in place. Each head is then contiguous, which
/// attention reads fastest. A backward pass keeps the views of every step, so they share one [`AppendBuffer`].
pub(super) struct KvStorage {
    positions: Value,
    append: Append,
    /// Whether the last step had to copy because a view or a clone was in use.
    was_in_use: bool,
}

impl From<Value> for KvStorage {
    fn from(positions: Value) -> Self {
        Self { positions, append: Append::default(), was_in_use: false }
    }
}

/// A clone has its own handle to the buffer, so that reallocating one of the two does not affect the other.
impl Clone for KvStorage {
    fn clone(&self) -> Self {
        let append = Append(Arc::new(Mutex::new(self.append.buffer().clone())));
        Self { positions: self.positions.clone(), append, was_in_use: self.was_in_use }
    }
}

impl KvStorage {
    /// All of its positions, in use or not.
    pub(super) fn whole(&self) -> &Value {
        &self.positions
    }

    /// A view of the first `len` positions.
    pub(super) fn first(&self, len: usize) -> Value {
        let axis = self.positions.rank() - 2;
        if len == self.positions.dims()[axis] {
            self.positions.clone()
        } else {
            self.positions.narrowed(OP, axis, 0, len)
        }
    }

    /// Appends `new` after the first `len` positions, in place if the buffer has capacity. Those `len` do not change.
    pub(super) fn appended(&mut self, len: usize, new: &Value) -> Result<Self> {
        let (stored, axis) = (self.positions.spec(), self.positions.rank() - 2);
        if stored.kind != new.kind() {
            return Err(Error::DtypeMismatch { op: OP, found: new.kind().name(), expected: stored.kind.name() });
        }
        if new.rank() != axis + 2 || stored.dims.with(axis, new.dims()[axis]) != *new.dims() {
            let rule = "new positions must have the other sizes of the earlier ones";
            return Err(Error::incompatible(OP, &stored.dims.with(axis, len), new.dims(), rule));
        }
        let (is_traced, count) = (self.positions.is_traced() || new.is_traced(), new.dims()[axis]);
        if is_traced && len == 0 {
            // A cache that is emptied for each sequence must not keep the histories of them all.
            return Ok(new.clone().into());
        }
        if !is_traced
            && self.positions.array_mut(Because::NoHistory).overwrite(OP, axis, len, new.array(Because::ReadOut))?
        {
            return Ok(self.positions.clone().into());
        }

        let old = self.first(len);
        let is_recorded = old.is_placeholder() || new.is_placeholder();
        let in_use = !is_recorded && len + count <= stored.dims[axis];
        let continues =
            self.append.buffer().as_ref().is_some_and(|buffer| buffer.can_extend(old.array(Because::ReadOut), count));
        // If views were in use two steps in a row, something keeps them, such as a graph that traces only the queries.
        if is_traced || continues || in_use && self.was_in_use {
            let positions = apply_in(OP, self.append.clone(), [&old, new])?;
            return Ok(Self { positions, append: self.append.clone(), was_in_use: false });
        }
        let capacity = stored.dims.with(axis, if is_recorded { 0 } else { len / 8 + 8 });
        let unused = old.full_of(OP, &stored.dims.with(axis, 1), 0)?.stretched(OP, &capacity);
        Ok(Self { was_in_use: in_use, ..Value::concat(OP, &[&old, new, &unused], -2)?.into() })
    }
}

/// Concatenates two operands along axis -2. If the first operand is this op's previous result, the second is written
/// after it in the same buffer, and the first is not copied.
#[derive(Clone, Default)]
struct Append(Arc<Mutex<Option<AppendBuffer>>>);

impl Append {
    fn buffer(&self) -> MutexGuard<'_, Option<AppendBuffer>> {
        lock(&self.0)
    }
}

impl fmt::Debug for Append {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Append")
    }
}

impl Op for Append {
    fn name(&self) -> &'static str {
        "append"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (old, new, axis) = (call.operand(0), call.operand(1), call.operand(0).rank() - 2);
        Ok([old.spec().with_dims(old.dims().with(axis, old.dims()[axis] + new.dims()[axis]))])
    }

    fn kernel(&self, call: &mut Call, [all]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (old, new, mut last) = (call.array(0), call.array(1), self.buffer());
        if let Some(joined) = last.as_ref().map(|buffer| buffer.extended(OP, old, new)).transpose()?.flatten() {
            return Ok(Some([joined]));
        }
        let len = all.dims[all.dims.len() - 2];
        let (buffer, copy) = AppendBuffer::new(OP, old, len.saturating_add(len / 2 + 8))?;
        Ok(Some([last.insert(buffer).extended(OP, &copy, new)?.expect("a new buffer has the capacity")]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, axis, kind) = (pass.name, gradient.rank() - 2, gradient.kind());
        let (wants_old, all) = (pass.wants(0), gradient.dims()[axis]);
        // Either operand may be a constant, such as a prompt that was cached before tracing began.
        let len = if wants_old { pass.gradient_spec(0).dims[axis] } else { all - pass.gradient_spec(1).dims[axis] };
        if pass.wants(1) {
            // Copy, since a view would keep the gradient of all earlier positions alive, once for every step.
            let grad_input = gradient.narrowed(op, axis, len, all - len);
            pass.give(1, Elementwise::copy(op, kind.compute(), kind).of([&grad_input])?)?;
        }
        if wants_old { pass.give(0, gradient.narrowed(op, axis, 0, len)) } else { Ok(()) }
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(self.clone())
    }
}
