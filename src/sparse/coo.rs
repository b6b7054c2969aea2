//! The typed sparse tensor: creation, reading, conversion, transposes and sums.
use super::entries::Entries;
use crate::autodiff::Because;
use crate::device::{Array, Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Result, or_panic};
use crate::fallible;
use crate::shape::dims::{self, Dims};
use crate::shape::{
    Axis, Dim, DynShape, HasAxes, Matrices, MaybeVector, Rank0, ReduceAxes, Reduced, Shape, Stacked, picked,
};
use crate::tape::{Carries, NoTape, Tape, Traced};
use crate::tensor::{Flat, Origin, Reader, Tensor, Tensors, Typed, twins};
use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// A sparse tensor of shape `S` and elements `E`, on device `D`, with tape `T`: a list of indices and values.
///
/// Entries may be in any order and may repeat a position, where they sum. Like a [`Tensor`] it is a value, and its
/// clones share storage. The [module](super) says what each op stores.
pub struct Coo<S, E = f32, D = Cpu, T = NoTape> {
    pub(super) entries: Entries,
    origin: Origin,
    types: PhantomData<(S, E, D, T)>,
}

impl<S, E, D, T> Typed for Coo<S, E, D, T> {
    type Erased = Entries;
    fn typed(entries: Entries) -> Self {
        Self { entries, origin: Origin::default(), types: PhantomData }
    }
}

/// A plan reads the values on each call. It is for one pattern, which `with_values` and most elementwise ops keep.
impl<S, E, D, T> Tensors for Coo<S, E, D, T> {
    fn flatten(&self, flat: &mut Flat) {
        flat.values.push(self.entries.values.clone());
        flat.push_outline(SamePattern(self.entries.pattern.clone()));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        Self::typed(Entries::new(reader.outline::<SamePattern>().0, reader.value()))
    }
}

/// Equal to another if both show the same indices in memory, which takes no look at them.
#[derive(Clone)]
struct SamePattern(std::sync::Arc<super::pattern::Pattern>);

impl PartialEq for SamePattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.dims == other.0.dims && self.0.indices.is_same_view(&other.0.indices)
    }
}

impl<S, E, D, T> Clone for Coo<S, E, D, T> {
    fn clone(&self) -> Self {
        Self::typed(self.entries.clone())
    }
}

#[doc(hidden)]
impl<S, E, D, T> AsRef<Entries> for Coo<S, E, D, T> {
    fn as_ref(&self) -> &Entries {
        &self.entries
    }
}

// A failed op leaves its operands as they were.
impl<S, E, D, T> UnwindSafe for Coo<S, E, D, T> {}
impl<S, E, D, T> RefUnwindSafe for Coo<S, E, D, T> {}

impl<S: Shape, E: Dtype, D: Device, T: Tape> fmt::Debug for Coo<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tape = if T::TRACED { ", traced" } else { "" };
        write!(f, "Coo<{:?}, {}{tape}>, nnz {}\n{self}", self.dims(), E::KIND, self.nnz())
    }
}

/// The indices and the values, each printed as a [`Tensor`] is.
impl<S: Shape, E: Dtype, D: Device, T: Tape> fmt::Display for Coo<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("indices:\n")?;
        fmt::Display::fmt(&self.indices(), f)?;
        f.write_str("\nvalues:\n")?;
        fmt::Display::fmt(&self.values(), f)
    }
}

impl Entries {
    pub(super) fn having_sizes(self, op: &'static str, sizes: Option<&[Option<usize>]>) -> Result<Self> {
        dims::require_sizes(op, self.dims(), sizes).map(|()| self)
    }

    fn listed<E: Dtype, const N: usize>(dev: &impl Device, dims: Dims, list: &[([usize; N], E)]) -> Result<Self> {
        let (op, nnz) = ("from_entries", list.len());
        // An index above `i64::MAX` is out of range on any axis, and stays so.
        let along = |axis| list.iter().map(move |(index, _)| i64::try_from(index[axis]).unwrap_or(i64::MAX));
        let indices: Vec<i64> = fallible::collect(op, N * nnz, (0..N).flat_map(along))?;
        let indices = Array::from_slice(op, dev.backend(), &[N, nnz][..].into(), &indices)?;
        let values = fallible::collect(op, nnz, list.iter().map(|&(_, value)| value))?;
        Self::checked(op, dims, &indices, &Array::from_slice(op, dev.backend(), &Dims::filled(1, nnz), &values)?.into())
    }
}

impl<S: Shape, E: Dtype, D: Device> Coo<S, E, D> {
    twins! {
        /// The tensor of these pairs of an index and a value, stored as they are given.
        #[doc = example!(
            "let a = Coo::from_entries(&dev, &[([0, 1], 2), ([1, 0], 4), ([0, 1], 3)], (2, 2));"
            "assert_eq!((a.nnz(), a.to_dense().to_vec()), (3, vec![0, 5, 4, 0]));"
        )]
        fn from_entries | try_from_entries[const N: usize](dev: &D, entries: &[([usize; N], E)], shape: S) -> Self {
            Entries::listed(dev, shape.to_dyn().0, entries)
        }

        /// A tensor with no entries.
        #[doc = example!("assert_eq!(Coo::<_, f32>::zeros(&dev, (1 << 40, 1 << 40)).nnz(), 0);")]
        fn zeros | try_zeros(dev: &D, shape: S) -> Self {
            Entries::zeros("zeros", dev.backend(), shape.to_dyn().0, E::KIND)
        }
    }

    /// A constant with the type of a tensor on tape `T`. It is not a leaf and has no gradient.
    #[doc = example!(
        "let mut total = Coo::<_, f64>::zeros(&dev, (2,)).with_tape::<Traced>();"
        "total += dev.tensor([0.0, 2.0]).to_sparse().traced();"
        "assert_eq!(total.sum().item(), 2.0);"
    )]
    pub fn with_tape<T: Tape>(&self) -> Coo<S, E, D, T>
    where
        E: Float,
    {
        Coo::typed(self.entries.clone())
    }
}

impl<N: Dim, E: Dtype, D: Device> Coo<(N, N), E, D> {
    twins! {
        /// The identity matrix.
        #[doc = example!("assert_eq!(Coo::<_, i32>::eye(&dev, Const::<2>).to_dense().array(), [[1, 0], [0, 1]]);")]
        fn eye | try_eye(dev: &D, size: N) -> Self {
            Entries::eye(dev.backend(), size.size(), E::KIND)
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// [`Coo::from_dense`], as a method.
        #[doc = example!("assert_eq!(dev.tensor([0, 7, 0]).to_sparse().indices().to_vec(), [1]);")]
        fn to_sparse | try_to_sparse(&self) -> Coo<S, E, D, T> {
            Entries::from_dense(&self.value)
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Coo<S, E, D, T> {
    /// The device that holds the indices and the values.
    pub fn device(&self) -> &D {
        D::of(self.entries.values.backend())
    }

    /// The shape, as a value of its type.
    pub fn shape(&self) -> S {
        S::from_sizes(self.dims()).expect("a tensor has the sizes of its type")
    }

    /// The size of each axis. Their product may overflow.
    pub fn dims(&self) -> &[usize] {
        self.entries.dims()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// The number of stored entries, duplicates and explicit zeros included.
    #[doc = example!("assert_eq!(dev.tensor([[0, 7], [8, 0]]).to_sparse().nnz(), 2);")]
    pub fn nnz(&self) -> usize {
        self.entries.pattern.nnz()
    }

    /// The stored indices, `[rank, nnz]`.
    #[doc = example!("assert_eq!(dev.tensor([[0, 7], [8, 0]]).to_sparse().indices().to_vec(), [0, 1, 1, 0]);")]
    pub fn indices(&self) -> Tensor<(usize, usize), i64, D> {
        self.origin.viewed(self.entries.pattern.indices.clone().into())
    }

    /// The stored values, with their history. Those of a tensor made by [`traced`](Self::traced) are the leaf.
    #[doc = example!("assert_eq!(dev.tensor([[0, 7], [8, 0]]).to_sparse().values().to_vec(), [7, 8]);")]
    pub fn values(&self) -> Tensor<(usize,), E, D, T> {
        self.origin.viewed(self.entries.values.clone())
    }

    /// Whether the entries are in row-major order, with no position twice.
    #[doc = example!("assert!(!Coo::from_entries(&dev, &[([1], 2), ([0], 3)], (2,)).is_coalesced());")]
    #[track_caller]
    pub fn is_coalesced(&self) -> bool {
        or_panic(self.try_is_coalesced())
    }

    /// [`is_coalesced`](Self::is_coalesced), with an error in place of the panic.
    pub fn try_is_coalesced(&self) -> Result<bool> {
        self.entries.pattern.merge("is_coalesced").map(|merge| merge.is_none())
    }

    /// The same tensor with a [`DynShape`].
    #[doc = example!("assert_eq!(dev.tensor([[1, 2]]).to_sparse().to_dyn().shape(), DynShape::new(&[1, 2]));")]
    pub fn to_dyn(&self) -> Coo<DynShape, E, D, T> {
        Coo::typed(self.entries.clone())
    }

    /// The same entries, whose [`values`](Self::values) are a new leaf.
    #[doc = example!(
        "let a = dev.tensor([0.0, 3.0]).to_sparse().traced();"
        "assert_eq!((&a * &a).sum().backward().get(&a.values()).to_vec(), [6.0]);"
    )]
    pub fn traced(&self) -> Coo<S, E, D, Traced>
    where
        E: Float,
    {
        Coo::typed(self.entries.relinked(self.entries.values.leaf()))
    }

    /// These entries as a constant.
    #[doc = example!(
        "let a = dev.tensor([0.0, 3.0]).to_sparse().traced();"
        "assert_eq!((&a * a.detach()).sum().backward().get(&a.values()).to_vec(), [3.0]);"
    )]
    pub fn detach(&self) -> Coo<S, E, D> {
        Coo::typed(self.entries.relinked(self.entries.values.detached(Because::UserAsked)))
    }

    twins! {
        /// The tensor of `[rank, nnz]` indices and `[nnz]` values, stored as they are given.
        #[doc = example!(
            "let a = Coo::new(&dev.tensor([[0i64, 1], [2, 0]]), &dev.tensor([7, 8]), (Const::<2>, Const::<3>));"
            "assert_eq!(a.to_dense().array(), [[0, 0, 7], [8, 0, 0]]);"
        )]
        /// # Errors
        /// [`Error::EntryOutOfRange`](crate::Error::EntryOutOfRange) for an index outside `shape`, and
        /// [`Error::IncompatibleShapes`](crate::Error::IncompatibleShapes) for unequal numbers of indices and values.
        fn new | try_new(indices: &Tensor<impl Matrices, i64, D>, values: &Tensor<impl MaybeVector, E, D, T>, shape: S) -> Self {
            Entries::checked("Coo::new", shape.to_dyn().0, indices.value.array(Because::Discrete), &values.value)
        }

        /// The elements that are not zero, coalesced. NaN is stored. Gradients reach `dense` at those positions.
        #[doc = example!("assert_eq!(Coo::from_dense(&dev.tensor([0.0, 7.0, -0.0])).values().to_vec(), [7.0]);")]
        fn from_dense | try_from_dense(dense: &Tensor<S, E, D, T>) -> Self {
            Entries::from_dense(&dense.value)
        }

        /// Other values at the same indices. The result shares the cached sort order of the indices.
        #[doc = example!(
            "let a = dev.tensor([0.0, 4.0, 9.0]).to_sparse();"
            "assert_eq!(a.with_values(&a.values().sqrt()).to_dense().array(), [0.0, 2.0, 3.0]);"
        )]
        fn with_values | try_with_values[F: Dtype, U: Tape](&self, values: &Tensor<impl MaybeVector, F, D, U>) -> Coo<S, F, D, U> {
            Entries::on("with_values", self.entries.pattern.clone(), &values.value)
        }

        /// The dense form.
        #[doc = example!("assert_eq!(Coo::from_entries(&dev, &[([1], 7)], (3,)).to_dense().to_vec(), [0, 7, 0]);")]
        fn to_dense | try_to_dense(&self) -> Tensor<S, E, D, T> {
            self.entries.to_dense("to_dense", E::KIND)
        }

        /// The entries in row-major order, with duplicates summed. Zeros stay.
        #[doc = example!(
            "let a = Coo::from_entries(&dev, &[([2], 1), ([0], 5), ([2], -1)], (3,)).coalesce();"
            "assert_eq!((a.indices().to_vec(), a.values().to_vec()), (vec![0, 2], vec![5, 0]));"
        )]
        fn coalesce | try_coalesce(&self) -> Self {
            self.entries.coalesced_as("coalesce", E::KIND)
        }

        /// Coalesces, and converts the values as [`Tensor::to_dtype`] does.
        #[doc = example!("assert_eq!(dev.tensor([0.0, 2.9]).to_sparse().to_dtype::<i32>().values().to_vec(), [2]);")]
        fn to_dtype | try_to_dtype[F: Dtype + Carries<T>](&self) -> Coo<S, F, D, <F as Carries<T>>::Carried> {
            self.entries.coalesced_as("to_dtype", F::KIND)
        }

        /// The same sizes under another shape type, checked at run time.
        #[doc = example!("assert!(Coo::<_, f32>::eye(&dev, 2).try_with_shape::<Rank2<2, 3>>().is_err());")]
        fn with_shape | try_with_shape[R: Shape](&self) -> Coo<R, E, D, T> {
            self.entries.clone().having_sizes("with_shape", R::SIZES)
        }

        /// A copy on another device. Gradients flow back through it.
        #[doc = example!(
            "let serial = Cpu::builder().threads(1).build().unwrap();"
            "assert_eq!(Coo::<_, f32>::eye(&dev, 2).to_device(&serial).device().threads(), 1);"
        )]
        fn to_device | try_to_device[To: Device](&self, device: &To) -> Coo<S, E, To, T> {
            self.entries.sent_to("to_device", device.backend())
        }

        /// Swaps the last two axes. The entries keep their order.
        #[doc = example!("assert_eq!(dev.tensor([[0, 7]]).to_sparse().t().to_dense().array(), [[0], [7]]);")]
        fn t | try_t(&self) -> Coo<Stacked<S::Batch, S::Cols, S::Rows>, E, D, T> where [S: Matrices] {
            self.entries.transpose("t", -2, -1)
        }

        /// Swaps two axes chosen at run time. The entries keep their order.
        #[doc = example!("assert_eq!(Coo::<_, f32>::zeros(&dev, (2, 3, 4)).transpose(0, -1).dims(), [4, 3, 2]);")]
        fn transpose | try_transpose(&self, a: isize, b: isize) -> Coo<S::Loose, E, D, T> {
            self.entries.transpose("transpose", a, b)
        }

        /// The sum. Its rounding error does not grow with the length. Integers and `bool` sum in `i64`, which wraps.
        #[doc = example!("assert_eq!(dev.tensor([[1i32, 2], [0, 4]]).to_sparse().sum().item(), 7);")]
        fn sum | try_sum(&self) -> Tensor<Rank0, E::Sum, D, T> {
            self.entries.sum(None, false)
        }

        /// The dense [`sum`](Self::sum) along axis `A`, which is removed.
        #[doc = example!("assert_eq!(dev.tensor([[1i32, 2], [0, 4]]).to_sparse().sum_axis::<1>().array(), [3, 4]);")]
        fn sum_axis | try_sum_axis[const A: isize](&self) -> Tensor<S::Removed, E::Sum, D, T> where [S: Axis<A>] {
            self.entries.sum(Some(&[A]), false)
        }

        /// The dense [`sum`](Self::sum) along axis `A`, which stays with size 1.
        #[doc = example!("assert_eq!(dev.tensor([[1i32, 2], [0, 4]]).to_sparse().sum_keep::<1>().array(), [[3], [4]]);")]
        fn sum_keep | try_sum_keep[const A: isize](&self) -> Tensor<S::Kept, E::Sum, D, T> where [S: Axis<A>] {
            self.entries.sum(Some(&[A]), true)
        }

        /// The dense [`sum`](Self::sum) over [axes](ReduceAxes) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([[1i32, 2], [0, 4]]).to_sparse().sum_over(0).to_vec(), [1, 6]);")]
        fn sum_over | try_sum_over[A: ReduceAxes, Places](&self, axes: A) -> Tensor<Reduced<S, A, Places>, E::Sum, D, T>
        where [S: HasAxes<A::Key, Places>] {
            self.entries.sum(Some(&picked::<S, A, Places>(&axes, self.dims().len())), A::KEEP)
        }
    }
}
