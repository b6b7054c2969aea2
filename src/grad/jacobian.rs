//! A whole Jacobian, from one backward pass per row.
use crate::autodiff::{Elementwise, PerSample, Value, Variables};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;

impl Variables {
    /// For each variable, the derivative of every element of `y` by every element of it.
    pub(crate) fn jacobian(&self, y: &Value, traced: bool) -> Result<Vec<Value>> {
        let op = self.op;
        let shapes: Vec<_> = self.values.iter().map(|x| [&y.dims()[..], x.dims()].concat()).collect();
        // A result that cannot be held is refused before any of the work.
        for shape in &shapes {
            Array::reserve(op, y.backend(), shape, y.kind())?;
        }
        let bands = self.bands_of_rows(y, traced)?;
        let block = |(variable, shape): (usize, &Vec<usize>)| {
            if bands.is_empty() {
                return y.full_of(op, &shape[..].into(), 0);
            }
            let bands: Vec<_> = bands.iter().map(|band| &band[variable]).collect();
            let all = if let [only] = bands[..] { only.contiguous(op)? } else { Value::concat(op, &bands, 0)? };
            all.reshape(op, shape)?.cast(op, y.kind())
        };
        shapes.iter().enumerate().map(block).collect()
    }

    /// Computes the rows of the Jacobians in bands, with one batched backward pass per band to bound the memory.
    fn bands_of_rows(&self, y: &Value, traced: bool) -> Result<Vec<Vec<Value>>> {
        /// The most elements of a value in the pass of one band, unless a single row has more.
        const BAND: usize = 1 << 20;
        let (op, len) = (self.op, y.len());
        let positions = Value::from(Array::positions(op, y.backend(), len)?);
        // These rows of the identity matrix, each shaped like `y`.
        let units = |first: usize, count: usize| {
            let rows = positions.narrowed(op, 0, first, count).unsqueeze(op, 1)?;
            let units = Elementwise::mask(op, expr!(|row, col| row.equal(col).0), Kind::I64).of([&rows, &positions])?;
            units.cast(op, y.kind())
        };
        let row = |unit: &Value| {
            let row = self.gradient(y, Some(&unit.reshape(op, y.dims())?), traced)?;
            row.iter().map(|part| part.reshape(op, &[part.len()])).collect::<Result<Vec<_>>>()
        };
        if len > 1 && !y.link().calls_user_code(self.scope.pass(traced)) {
            let batched = PerSample::record(op, &[units(0, 1)?], |unit| row(&unit[0])).and_then(|pass| {
                let count = (BAND / pass.largest_value().max(1)).max(1);
                (0..len).step_by(count).map(|first| pass.run(&[units(first, count.min(len - first))?])).collect()
            });
            // Fall back on one pass per row if a rule reads values, or a value already has the highest rank.
            if !matches!(batched, Err(Error::NeedsValues { .. } | Error::InvalidShape { .. })) {
                return batched;
            }
        }
        (0..len).map(|at| row(&units(at, 1)?)?.iter().map(|part| part.unsqueeze(op, 0)).collect()).collect()
    }
}
