//! Which types a module may hold in a `#[module(skip)]` field.
use crate::complex::ComplexTensor;
use crate::dtype::{bf16, f16};
use crate::labelled::{Labels, TensorBlock, TensorMap};
use crate::ops::{AttentionOptions, CrossEntropyOptions, ResizeOptions, Rotary};
use crate::shape::{Dim, DynShape, Grouped, Shape, Window};
use crate::sparse::Coo;
use crate::tensor::{Tensor, example};
use crate::{Cpu, Device};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};

/// Settings and constants: a value that holds no layer, and cannot change while it is only borrowed. A field with
/// `#[module(skip)]` must be `Plain` or `Copy`, since nothing trains or saves it, and a
/// [compiled module](crate::transform::compile_module) reads it only once.
///
/// Derive it for a struct or an enum of such fields. For a plain type of another crate, implement it on a wrapper.
#[doc = example!(
    "#[derive(Plain)]"
    "struct Config {"
    "    name: String,"
    "    widths: Vec<usize>,"
    "}"
    ""
    "#[derive(Module)]"
    "struct Model {"
    "    head: shapewise::nn::Linear<usize, usize>,"
    "    #[module(skip)]"
    "    config: Config,"
    "    #[module(skip, mutable)]"
    "    calls: std::sync::Mutex<usize>,"
    "}"
)]
///
/// `#[module(skip, mutable)]` takes a field of any type. A module that has one gets no plan, and runs op by op.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not plain data, so `#[module(skip)]` cannot hide it",
    label = "this may hold a layer, or change behind a shared reference",
    note = "for settings of your own, write `#[derive(Plain)]`; do not skip a layer, a `Param` or a `Buffer`",
    note = "for anything else write `#[module(skip, mutable)]`, and `compile_module` runs the module op by op"
)]
pub trait Plain {}

#[diagnostic::do_not_recommend]
impl<N: Dim> Plain for N {}

macro_rules! plain {
    ($([$($generics:tt)*] $($type:ty),+;)*) => { $(plain!(@each [$($generics)*] $($type),+);)* };
    (@each $generics:tt $($type:ty),+) => { $(plain!(@one $generics $type);)+ };
    (@one [$($generics:tt)*] $type:ty) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Plain for $type {}
    };
}

plain! {
    [] (), bool, char, u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, isize, f16, bf16, f32, f64;
    [] str, &str, Box<str>, String, std::path::Path, std::path::PathBuf, std::time::Duration, serde_json::Value;
    [X: Plain] Option<X>, [X], &[X], Box<[X]>, Vec<X>, VecDeque<X>, BTreeSet<X>, Range<X>, RangeInclusive<X>;
    [X: Plain + ?Sized] std::sync::Arc<X>, std::rc::Rc<X>;
    [X: Plain, const N: usize] [X; N];
    [X: Plain, Hasher] HashSet<X, Hasher>;
    [K: Plain, V: Plain] BTreeMap<K, V>;
    [K: Plain, V: Plain, Hasher] HashMap<K, V, Hasher>;
    [X: ?Sized] PhantomData<X>;
    [A: Plain] (A,);
    [A: Plain, B: Plain] (A, B);
    [A: Plain, B: Plain, C: Plain] (A, B, C);
    [A: Plain, B: Plain, C: Plain, D: Plain] (A, B, C, D);
    [A: Plain, B: Plain, C: Plain, D: Plain, E: Plain] (A, B, C, D, E);
    [A: Plain, B: Plain, C: Plain, D: Plain, E: Plain, F: Plain] (A, B, C, D, E, F);

    [] Cpu, DynShape, Labels, ResizeOptions, crate::nn::Activation, crate::nn::Init;
    [S, E, D, T] Tensor<S, E, D, T>, ComplexTensor<S, E, D, T>, Coo<S, E, D, T>;
    [E, D, T] TensorBlock<E, D, T>, TensorMap<E, D, T>;
    [D] crate::io::NamedTensors<D>;
    [D, W, B] Rotary<D, W, B>;
    [D, L] CrossEntropyOptions<D, L>;
    [D: Device, M: Shape] AttentionOptions<D, M>;
    [Kernel, Stride, Padding, Dilation, End] Window<Kernel, Stride, Padding, Dilation, End>;
    [W, G] Grouped<W, G>;
}

#[cfg(feature = "cuda")]
plain!([] crate::Cuda;);

/// What the derives expand to. It is no part of the API.
///
/// No bound can say "`Copy` or `Plain`". Method lookup can: it tries the inherent `require_plain` first.
#[doc(hidden)]
pub mod __plain {
    use super::Plain;
    use std::marker::PhantomData;

    pub struct Field<X: ?Sized>(pub PhantomData<X>);

    impl<X: Copy + 'static> Field<X> {
        pub fn require_plain(self) {}
    }

    pub trait NotCopy: Sized {
        type Type: ?Sized;

        fn require_plain(self)
        where
            Self::Type: Plain,
        {
        }
    }

    impl<X: ?Sized> NotCopy for Field<X> {
        type Type = X;
    }
}
