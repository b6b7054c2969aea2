//! The Kronecker product of two sparse tensors.
use super::entries::Entries;
use super::pattern::{Pattern, all_sums, scaled};
use super::{Coo, CooRef};
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Kind, Promote, Promoted};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::kron_dims;
use crate::shape::{Kron, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::twins;

impl Entries {
    fn kron(&self, rhs: &Self, kind: Kind) -> Result<Self> {
        let (op, dims) = ("kron", kron_dims(self.dims(), rhs.dims())?);
        let (a, b, batch) = (self.summed(op)?, rhs.summed(op)?, dims.len() - 2);
        // An entry on the left gives the corner of a block; one on the right gives the batch and the place within.
        let block = (0..dims.len()).map(|axis| if axis < batch { 0 } else { b.dims()[axis] as i64 });
        let (corners, places) = (scaled(op, &a.pattern.indices, block)?, Value::from(b.pattern.indices.clone()));
        let product = Elementwise::new(op, expr!(|a, b| a * b), kind);
        let (indices, values) = if dims[..batch].iter().all(|&size| size == 1) {
            let indices = all_sums(op, &corners, &places)?;
            let values = product.of([&a.values.unsqueeze(op, 1)?, &b.values])?;
            (indices, values.reshape(op, &[values.len()])?)
        } else {
            let [left, right] = a.pattern.pairs(op, &b.pattern, batch)?;
            let paired = |formula: Elementwise, a: &Value, b: &Value, axis| {
                let (mut a, mut b) = (a.gathered(op, axis, &left)?, b.gathered(op, axis, &right)?);
                formula.run(&mut [Arg::Spare(&mut a), Arg::Spare(&mut b)])
            };
            let indices = paired(Elementwise::new(op, expr!(|a, b| a + b), Kind::I64), &corners, &places, 1)?;
            (indices.into_array(Because::Discrete), paired(product, &a.values, &b.values, 0)?)
        };
        Ok(Self::new(Pattern::new(dims, indices), values))
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Coo<S, E, D, T> {
    twins! {
        /// The Kronecker product: `[.., m, n]` with `[.., p, q]` gives `[.., m * p, n * q]`, for equal batch axes.
        /// It stores one entry per pair of positions in a batch, block by block and so not in row-major order.
        #[doc = example!(
            "let (a, b) = (dev.tensor([[0.0, 10.0]]).to_sparse().traced(), dev.tensor([[2.0, 3.0]]).to_sparse());"
            "let k: Coo<Rank2<1, 4>, f64, Cpu, Traced> = a.kron(&b);"
            "assert_eq!((k.nnz(), k.to_dense().array()), (2, [[0.0, 0.0, 20.0, 30.0]]));"
            "assert_eq!(k.sum().backward().get(&a.values()).to_vec(), [5.0]);"
        )]
        fn kron | try_kron[O: CooRef<D>](&self, rhs: O)
            -> Coo<<S as Kron<O::Shape>>::Output, Promoted<E, O::Elem>, D, Merged<T, O::Tape>>
        where [S: Kron<O::Shape>, E: Promote<O::Elem>, T: Merge<O::Tape>] {
            self.entries.kron(rhs.entries(), Promoted::<E, O::Elem>::KIND)
        }
    }
}
