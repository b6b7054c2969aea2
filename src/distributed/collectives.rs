//! Collectives on tensors. The elements pass through host memory, so any view and any device will do.
use super::Group;
use crate::autodiff::{Because, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Kind};
use crate::error::{Error, Result};
use crate::shape::{Axis, Shape, dims};
use crate::tensor::{Tensor, example, twins};
use mpi::collective::SystemOperation;

/// How [`Group::all_reduce`] combines the ranks' elements. Integers wrap, and a NaN on any rank gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// For `bool`, whether any is true.
    Sum,
    /// For `bool`, whether all are true.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// For floats only.
    Mean,
}

/// The result of a collective on `x`. Its gradient would need the other ranks' passes, so asking for one is an error.
fn without_derivative(
    op: &'static str,
    x: &Value,
    collective: impl FnOnce(&'static str, &Array) -> Result<Array>,
) -> Result<Value> {
    let result = Value::from(collective(op, x.array(Because::Reattached))?);
    Ok(result.computed_outside(op, "no gradient passes between ranks; `detach` its operand", x))
}

impl Group {
    twins! {
        /// Combines the ranks' tensors element by element. Half-precision floats are combined in `f32`.
        #[doc = example!(
            "use shapewise::distributed::{Group, Reduce};"
            ""
            "let group = Group::init().unwrap();"
            "assert_eq!(group.all_reduce(&dev.tensor(2), Reduce::Sum).item(), 2 * group.size() as i32);"
        )]
        fn all_reduce | try_all_reduce[S: Shape, E: Dtype, D: Device, T](&self, x: &Tensor<S, E, D, T>, how: Reduce) -> Tensor<S, E, D> {
            without_derivative("all_reduce", &x.value, |op, x| self.reduced(op, x, how))
        }

        /// The tensor of rank `root`. The other ranks pass one of the same sizes, whose elements are not used.
        #[doc = example!(
            "let group = shapewise::distributed::Group::init().unwrap();"
            "assert_eq!(group.broadcast(&dev.tensor(group.rank() as i64 + 7), 0).item(), 7);"
        )]
        fn broadcast | try_broadcast[S: Shape, E: Dtype, D: Device, T](&self, x: &Tensor<S, E, D, T>, root: usize) -> Tensor<S, E, D> {
            without_derivative("broadcast", &x.value, |op, x| self.copied(op, x, root))
        }

        /// The ranks' tensors joined along axis 0, in rank order. They may differ in size on that axis.
        #[doc = example!(
            "let group = shapewise::distributed::Group::init().unwrap();"
            "assert_eq!(group.all_gather(&dev.tensor([[1, 2]])).dims(), [group.size(), 2]);"
        )]
        fn all_gather | try_all_gather[S: Axis<0>, E: Dtype, D: Device, T](&self, x: &Tensor<S, E, D, T>) -> Tensor<S::Resized<usize>, E, D> {
            without_derivative("all_gather", &x.value, |op, x| self.joined(op, x))
        }
    }

    pub(super) fn reduced(&self, op: &'static str, x: &Array, how: Reduce) -> Result<Array> {
        let (kind, terms) = (x.kind(), format!("{how:?} of {} {:?}", x.kind(), x.dims()));
        if how == Reduce::Mean && !kind.is_float() {
            let reason = format!("a mean needs floats, not {kind}; convert with `to_dtype`");
            return self.agree(op, &terms, Err(Error::argument(op, reason)));
        }
        let Some(wire) = self.wire() else { return Ok(x.clone()) };
        let operation = match (how, kind) {
            (Reduce::Max, _) | (Reduce::Sum, Kind::Bool) => SystemOperation::max(),
            (Reduce::Min, _) | (Reduce::Product, Kind::Bool) => SystemOperation::min(),
            (Reduce::Product, _) => SystemOperation::product(),
            (Reduce::Sum | Reduce::Mean, _) => SystemOperation::sum(),
        };
        let extreme = matches!(how, Reduce::Min | Reduce::Max);
        macro_rules! staged {
            ($E:ty, |$data:ident| $reduce:expr) => {{
                let $data = &mut self.agree(op, &terms, x.to_vec::<$E>(op))?[..];
                $reduce;
                Array::from_slice(op, x.backend(), x.dims(), $data)?.dense_as(op, kind)
            }};
        }
        // MPI leaves the minimum of a NaN undefined, so floats are compared as integers, with NaN as the winner.
        macro_rules! floats {
            ($F:ty, $I:ty) => {
                staged!($F, |data| if extreme {
                    let flip = |bits: $I| if bits < 0 { bits ^ <$I>::MAX } else { bits };
                    let winner = if how == Reduce::Min { <$I>::MIN } else { <$I>::MAX };
                    let key = |x: $F| if x.is_nan() { winner } else { flip(x.to_bits() as $I) };
                    wire.reduce_as(data, operation, key, |key| <$F>::from_bits(flip(key) as _));
                } else {
                    wire.reduce(data, operation);
                    if how == Reduce::Mean {
                        let ranks = wire.size() as $F;
                        data.iter_mut().for_each(|sum| *sum /= ranks);
                    }
                })
            };
        }
        match kind {
            // Open MPI's vectorized sum of bytes saturates, where its scalar one wraps.
            Kind::U8 if !extreme => staged!(u8, |data| wire.reduce_as(data, operation, u32::from, |x| x as u8)),
            Kind::Bool | Kind::U8 => staged!(u8, |data| wire.reduce(data, operation)),
            Kind::I8 | Kind::I16 | Kind::U16 | Kind::I32 => staged!(i32, |data| wire.reduce(data, operation)),
            Kind::U32 | Kind::I64 => staged!(i64, |data| wire.reduce(data, operation)),
            Kind::F16 | Kind::BF16 | Kind::F32 => floats!(f32, i32),
            Kind::F64 => floats!(f64, i64),
        }
    }

    pub(super) fn copied(&self, op: &'static str, x: &Array, root: usize) -> Result<Array> {
        let terms = format!("{} {:?} from rank {root}", x.kind(), x.dims());
        if root >= self.size() {
            let reason = format!("there is no rank {root} in a group of {}", self.size());
            return self.agree(op, &terms, Err(Error::argument(op, reason)));
        }
        let Some(wire) = self.wire() else { return Ok(x.clone()) };
        let is_root = wire.rank() == root;
        let mut bytes =
            self.agree(op, &terms, if is_root { bytes_of(op, x) } else { zeroed(op, x.dims(), x.kind()) })?;
        wire.broadcast(&mut bytes, root);
        if is_root { Ok(x.clone()) } else { array_like(op, x, x.dims(), &bytes) }
    }

    fn joined(&self, op: &'static str, x: &Array) -> Result<Array> {
        let has_rows = dims::axis(op, x.dims(), 0);
        let Some(wire) = self.wire() else { return has_rows.map(|_| x.clone()) };
        let terms = format!("rows of {} {:?}", x.kind(), x.dims().get(1..).unwrap_or_default());
        let own = self.agree(op, &terms, has_rows.and_then(|_| bytes_of(op, x)))?;
        let sizes = wire.exchange([x.dims()[0] as u64, own.len() as u64]);
        let dims = x.dims().with(0, sizes.iter().fold(0usize, |all, &[rows, _]| all.saturating_add(rows as usize)));
        let mut all = self.agree(op, "", zeroed(op, &dims, x.kind()))?;
        wire.gather(&own, &sizes.iter().map(|&[_, len]| len as usize).collect::<Vec<_>>(), &mut all);
        drop(own);
        array_like(op, x, &dims, &all)
    }
}

fn reserved(op: &'static str, dims: &[usize], kind: Kind) -> Result<Vec<u8>> {
    let (bytes, mut all) = (Array::bytes_for(op, dims, kind)?, Vec::new());
    all.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { op, shape: dims.into(), bytes })?;
    Ok(all)
}

/// Zeroed bytes for an array of these sizes.
pub(super) fn zeroed(op: &'static str, dims: &[usize], kind: Kind) -> Result<Vec<u8>> {
    let bytes = Array::bytes_for(op, dims, kind)?;
    // `vec!` gets zeroed pages for nothing, but aborts if it is refused.
    drop(reserved(op, dims, kind)?);
    Ok(vec![0; bytes])
}

fn bytes_of(op: &'static str, x: &Array) -> Result<Vec<u8>> {
    let mut all = reserved(op, x.dims(), x.kind())?;
    x.read(op, &mut |piece| Ok(std::io::Write::write_all(&mut all, piece)?))?;
    Ok(all)
}

/// An array with the device and element type of `x`.
fn array_like(op: &'static str, x: &Array, dims: &dims::Dims, mut bytes: &[u8]) -> Result<Array> {
    Array::from_bytes(op, x.backend(), dims, x.kind(), &mut |piece| Ok(std::io::Read::read_exact(&mut bytes, piece)?))
}
