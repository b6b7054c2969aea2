//! What attention remembers between calls.
use crate::error::{Error, Result};
use crate::ops::Value;
use crate::shape::{Matrices, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "KvCache";

type Longer<S> = Stacked<<S as Matrices>::Batch, usize, <S as Matrices>::Cols>;

/// The keys and values of the positions that one attention layer has seen.
#[derive(Clone, Default)]
pub struct KvCache {
    /// Each is `[.., heads, capacity, width]`. The positions past `len` let inference add more without a copy.
    rooms: Option<[Value; 2]>,
    len: usize,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets every position from `len` on, and keeps the memory for others.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    twins! {
        typed:

        /// Adds `keys` and `values`, each `[.., positions, width]`, and gives views of all that it then has. Untraced,
        /// it writes in place once those views are dropped. A failure leaves the cache as it was.
        #[doc = example!(
            "let (mut cache, new) = (shapewise::nn::KvCache::new(), dev.ones::<Rank3<2, 3, 8>, f32>());"
            "let _ = cache.append(&new, &new);"
            "let (keys, _) = cache.append(&new, &new);"
            "assert_eq!(keys.shape(), (Const::<2>, 6, Const::<8>));"
        )]
        fn append | try_append[K: Matrices, V: Matrices, E, D, T: Tape](&mut self, keys: &Tensor<K, E, D, T>, values: &Tensor<V, E, D, T>)
            -> (Tensor<Longer<K>, E, D, T>, Tensor<Longer<V>, E, D, T>) {
            let [keys, values] = [keys.value.require_matrices(OP)?, values.value.require_matrices(OP)?];
            if keys.dims()[keys.rank() - 2] != values.dims()[values.rank() - 2] {
                return Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key"));
            }
            let longer = self.extended([keys.clone(), values.clone()], T::TRACED)?;
            let [keys, values] = longer.contents().expect("it has been extended");
            let all = (keys.having_sizes(OP, <Longer<K>>::SIZES)?, values.having_sizes(OP, <Longer<V>>::SIZES)?);
            *self = longer;
            Ok((Tensor::new(all.0), Tensor::new(all.1)))
        }
    }

    pub(super) fn contents(&self) -> Option<[Value; 2]> {
        Some(self.rooms.as_ref()?.each_ref().map(|room| room.narrowed(OP, room.rank() - 2, 0, self.len)))
    }

    /// A cache that also has the `new` keys and values. This one keeps its contents, and may share its memory.
    pub(super) fn extended(&mut self, new: [Value; 2], traced: bool) -> Result<Self> {
        let len = self.len + new[0].dims()[new[0].rank() - 2];
        let rooms = match &mut self.rooms {
            Some([keys, values]) => {
                [append(keys, self.len, &new[0], traced)?, append(values, self.len, &new[1], traced)?]
            }
            None => new,
        };
        Ok(Self { rooms: Some(rooms), len })
    }
}

/// A room with the first `len` positions of `room`, and then `new`.
fn append(room: &mut Value, len: usize, new: &Value, traced: bool) -> Result<Value> {
    if room.kind() != new.kind() {
        return Err(Error::DtypeMismatch { op: OP, found: new.kind().name(), expected: room.kind().name() });
    }
    let axis = room.rank() - 2;
    if new.rank() != room.rank() {
        return Err(Error::incompatible(
            OP,
            room.dims(),
            new.dims(),
            "new positions must have the axes of the earlier ones",
        ));
    }
    if traced || new.is_traced() || room.is_traced() {
        return Value::concat(OP, &[&room.narrowed(OP, axis, 0, len), new], -2);
    }
    if !room.is_traced() && room.array.overwrite(OP, axis, len, &new.array)? {
        return Ok(room.clone());
    }
    let old = room.detached().narrowed(OP, axis, 0, len);
    let spare = old.full_of(OP, &old.dims().with(axis, 1), 0)?.stretched(OP, &old.dims().with(axis, len / 8 + 8));
    Value::concat(OP, &[&old, &new.detached(), &spare], -2)
}

impl std::fmt::Debug for KvCache {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("KvCache").field("len", &self.len).finish()
    }
}
