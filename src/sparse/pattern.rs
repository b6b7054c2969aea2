//! Which positions are stored. Tensors share a pattern, and with it the work of sorting it.
use super::host::{self, HostIndices};
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::{Array, Backend, CompressedRows};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::fallible;
use crate::kernel::expr;
use crate::shape::dims::{AxisSet, Dims};
use crate::sync::get_or_try_init;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

pub(super) struct Pattern {
    /// Each fits an `i64`. Their product may overflow.
    pub(super) dims: Dims,
    /// `[rank, nnz]` of `i64`, each within its axis.
    pub(super) indices: Array,
    merge: OnceLock<Option<Merge>>,
    /// Cached views as a matrix, keyed by the batch axes that the pattern shares with the dense side of a product.
    pub(super) matrices: Mutex<Vec<(AxisSet, Arc<Matrix>)>>,
}

/// How entries that are out of order or repeated become coalesced ones.
pub(super) struct Merge {
    pub(super) pattern: Arc<Pattern>,
    /// The coalesced entry that each stored entry goes to.
    pub(super) targets: Array,
    pub(super) sources: Sources,
}

pub(super) enum Sources {
    /// There are no duplicates. This has the stored entry for each coalesced entry.
    Single(Array),
    /// There are duplicates. Each row lists the stored entries that sum to one coalesced entry.
    Several(CompressedRows),
}

/// A pattern seen as one matrix, with a block for each batch. In each pair, 0 is for the rows and 1 for the columns.
pub(super) struct Matrix {
    pub(super) sizes: [usize; 2],
    /// The row and the column of each entry.
    pub(super) lines: [Array; 2],
    /// The CSR structure of the matrix and of its transpose. Each has the order of its entries, unless that is as
    /// stored.
    pub(super) compressed: [OnceLock<(CompressedRows, Option<Array>)>; 2],
}

impl Matrix {
    pub(super) fn compressed(&self, op: &'static str, side: usize) -> Result<&(CompressedRows, Option<Array>)> {
        get_or_try_init(&self.compressed[side], || {
            let (rows, columns) = (self.lines[side].to_vec::<i64>(op)?, self.lines[1 - side].to_vec::<i64>(op)?);
            let (backend, starts) =
                (self.lines[0].backend(), host::starts(op, rows.iter().copied(), self.sizes[side])?);
            let compress = |columns: &[i64]| CompressedRows::new(op, backend, &starts, columns, self.sizes[1 - side]);
            if rows.is_sorted() {
                return Ok((compress(&columns)?, None));
            }
            let order: Vec<i64> = host::counting_sort(op, rows.into_iter().zip(0..), &starts)?;
            let columns = fallible::collect(op, order.len(), order.iter().map(|&entry| columns[entry as usize]))?;
            Ok((compress(&columns)?, Some(host::vector(op, backend, &order)?)))
        })
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} entries of {:?}", self.lines[0].len(), self.sizes)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} entries of {:?}", self.nnz(), self.dims)
    }
}

/// Returns the flat offset of each of `[rank, nnz]` indices: `start` plus the sum of index times stride.
pub(super) fn offsets(op: &'static str, indices: &Array, strides: &[isize], start: i64) -> Result<Array> {
    let strides = per_axis(op, indices.backend(), strides.iter().map(|&stride| stride as i64))?;
    let terms = [Arg::Shared(&indices.clone().into()), Arg::Shared(&strides)];
    let mut sums = Elementwise::new(op, expr!(|at, stride| at * stride), Kind::I64).summed(&terms, AxisSet::one(0))?;
    if start != 0 {
        let start = Arg::Number(Number::Int(start));
        Elementwise::new(op, expr!(|sum, start| sum + start), Kind::I64).assign(&mut sums, start)?;
    }
    Ok(sums.without(op, AxisSet::one(0))?.into_array(Because::Discrete))
}

/// A `[rank, 1]` column of numbers, which broadcasts against indices.
pub(super) fn per_axis(op: &'static str, backend: &Backend, numbers: impl Iterator<Item = i64>) -> Result<Value> {
    Value::from(host::vector(op, backend, &numbers.collect::<Vec<_>>())?).unsqueeze(op, 1)
}

/// Indices times a factor per axis.
pub(super) fn scaled(op: &'static str, indices: &Array, factors: impl Iterator<Item = i64>) -> Result<Value> {
    let factors = per_axis(op, indices.backend(), factors)?;
    Elementwise::new(op, expr!(|at, factor| at * factor), Kind::I64).of([&indices.clone().into(), &factors])
}

/// Each of `[rank, m]` indices plus each of `[rank, n]`, as `[rank, m * n]`.
pub(super) fn all_sums(op: &'static str, left: &Value, right: &Value) -> Result<Array> {
    let add = Elementwise::new(op, expr!(|a, b| a + b), Kind::I64);
    let sums = add.of([&left.unsqueeze(op, 2)?, &right.unsqueeze(op, 1)?])?;
    Ok(sums.reshape(op, &[left.dims()[0], left.dims()[1] * right.dims()[1]])?.into_array(Because::Discrete))
}

impl Pattern {
    /// Makes a pattern without checks. The indices must be in range.
    pub(super) fn new(dims: Dims, indices: Array) -> Arc<Self> {
        Arc::new(Self { dims, indices, merge: OnceLock::new(), matrices: Mutex::default() })
    }

    /// As [`new`](Self::new), for indices that are also in row-major order, with no repeats.
    pub(super) fn coalesced(dims: Dims, indices: Array) -> Arc<Self> {
        Arc::new(Self { dims, indices, merge: None.into(), matrices: Mutex::default() })
    }

    pub(super) fn checked(op: &'static str, dims: Dims, indices: &Array) -> Result<Arc<Self>> {
        if dims.iter().any(|&size| size > isize::MAX as usize) {
            return Err(Error::SizeOverflow { op, shape: dims.to_vec() });
        }
        if indices.dims().len() != 2 || indices.dims()[0] != dims.len() {
            let rule = format!("the indices must be [{}, nnz]: a row per axis, and a column per entry", dims.len());
            return Err(Error::incompatible(op, &dims, indices.dims(), rule));
        }
        let indices = indices.dense_as(op, Kind::I64)?;
        for (axis, &size) in dims.iter().enumerate() {
            if indices.view(indices.layout().sliced(0, axis, 1, 1)).find_outside(op, size)?.is_some() {
                let host = HostIndices::new(op, &indices)?;
                let outside = |&entry: &usize| host.index(entry).nth(axis).is_some_and(|at| at as u64 >= size as u64);
                let entry = (0..host.len).find(outside).expect("the device found one");
                let index = host.index(entry).collect();
                return Err(Error::EntryOutOfRange { op, entry, index, axis, shape: dims.to_vec() });
            }
        }
        Ok(Self::new(dims, indices))
    }

    pub(super) fn nnz(&self) -> usize {
        self.indices.dims()[1]
    }

    pub(super) fn backend(&self) -> &Backend {
        self.indices.backend()
    }

    pub(super) fn host(&self, op: &'static str) -> Result<HostIndices> {
        HostIndices::new(op, &self.indices)
    }

    /// The same entries, with axis `i` being axis `axes[i]`. Other axes are dropped.
    pub(super) fn along(&self, op: &'static str, axes: impl Iterator<Item = usize> + Clone) -> Result<Arc<Self>> {
        let rows = host::vector(op, self.backend(), &axes.clone().map(|axis| axis as i64).collect::<Vec<_>>())?;
        Ok(Self::new(axes.map(|axis| self.dims[axis]).collect(), self.indices.gather(op, 0, &rows)?))
    }

    /// Returns the cached plan for coalescing the entries, or `None` if they are coalesced already.
    pub(super) fn merge(&self, op: &'static str) -> Result<Option<&Merge>> {
        get_or_try_init(&self.merge, || self.plan_merge(op)).map(Option::as_ref)
    }

    fn plan_merge(&self, op: &'static str) -> Result<Option<Merge>> {
        let (host, nnz) = (self.host(op)?, self.nnz());
        if host.is_coalesced() {
            return Ok(None);
        }
        let (order, starts) = host.sorted(op, &self.dims)?;
        let (mut firsts, mut targets) = (fallible::with_capacity(op, starts.len() - 1)?, fallible::filled(op, nnz, 0)?);
        for same in starts.windows(2).map(|ends| &order[ends[0] as usize..ends[1] as usize]) {
            same.iter().for_each(|&entry| targets[entry as usize] = firsts.len() as i64);
            firsts.push(same[0]);
        }
        let firsts = host::vector(op, self.backend(), &firsts)?;
        Ok(Some(Merge {
            pattern: Self::coalesced(self.dims, self.indices.gather(op, 1, &firsts)?),
            targets: host::vector(op, self.backend(), &targets)?,
            sources: match firsts.len() == nnz {
                true => Sources::Single(firsts),
                false => Sources::Several(CompressedRows::new(op, self.backend(), &starts, &order, nnz)?),
            },
        }))
    }
}
