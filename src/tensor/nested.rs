//! Rust arrays as tensor data.
use crate::dtype::Dtype;
use crate::sealed::Sealed;
use crate::shape::{Const, ConstShape};

/// An element, or arrays of elements nested up to six deep.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element or a nested array of elements",
    note = "elements are bool, u8 to u32, i8 to i64, f16, bf16, f32 or f64; for a `Vec`, use `tensor_from_vec`"
)]
pub trait Nested: Sealed {
    /// The lengths of the arrays, outermost first.
    type Shape: ConstShape;
    /// The type of the innermost elements.
    type Elem: Dtype;
    #[doc(hidden)]
    fn elements(&self) -> &[Self::Elem];
}

macro_rules! nested {
    ($($array:ty: $($n:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<E: Dtype, $(const $n: usize),*> Nested for $array {
            type Shape = ($(Const<$n>,)*);
            type Elem = E;
            fn elements(&self) -> &[E] {
                let elements = std::slice::from_ref(self);
                $(let elements = <[[_; $n]]>::as_flattened(elements);)*
                elements
            }
        }
    )*};
}
nested! {
    E: ;
    [E; I]: I;
    [[E; J]; I]: I J;
    [[[E; K]; J]; I]: I J K;
    [[[[E; L]; K]; J]; I]: I J K L;
    [[[[[E; M]; L]; K]; J]; I]: I J K L M;
    [[[[[[E; N]; M]; L]; K]; J]; I]: I J K L M N;
}

impl<X, const N: usize> Sealed for [X; N] {}
