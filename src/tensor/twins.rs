//! One definition for an op's two forms, and for its example.

/// A typed face over data whose types are run-time values.
pub(crate) trait Typed {
    type Erased;
    /// The caller's signature vouches that `erased` has these types.
    fn typed(erased: Self::Erased) -> Self;
}

/// Defines `name`, which panics at the caller's line, and `try_name`, which returns the error. The body gives a
/// `Result` of the [`Typed::Erased`] form, and has no `?`. Generics and bounds go in square brackets.
///
/// The body is repeated rather than called, so that a `const` assertion in it is reported at the user's line.
macro_rules! twins {
    ($(
        $(#[$doc:meta])*
        fn $name:ident | $try:ident $([$($generics:tt)*])? ($($params:tt)*) -> $out:ty $(where [$($bounds:tt)*])? $body:block
    )*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[must_use]
        pub fn $name $(<$($generics)*>)? ($($params)*) -> $out $(where $($bounds)*)? {
            $crate::tensor::Typed::typed($crate::error::or_panic($body))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), with an error in place of the panic.")]
        pub fn $try $(<$($generics)*>)? ($($params)*) -> $crate::Result<$out> $(where $($bounds)*)? {
            ($body).map($crate::tensor::Typed::typed)
        }
    )*};
}
pub(crate) use twins;

/// A doc example of these lines, run with the prelude and a device `dev`.
macro_rules! example {
    ($($line:expr)*) => {
        concat!("```\n# use shapewise::prelude::*;\n# let dev = Cpu::default();\n", $($line, "\n",)* "```")
    };
}
pub(crate) use example;
