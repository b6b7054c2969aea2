//! One definition for a function's two forms, and for its example.

/// A typed wrapper, such as `Tensor`, around data whose shape and element type are run-time values.
pub(crate) trait Typed {
    type Erased;
    /// Wraps `erased`. The caller must make sure that it has these types, which are not checked.
    fn typed(erased: Self::Erased) -> Self;
}

/// Defines `name`, which panics at the caller's line, and `try_name`, which returns the error.
///
/// ```text
/// twins! {
///     /// The docs.
///     fn name | try_name[GENERICS](&self, ..) -> Output where [BOUNDS] { BODY }
/// }
/// ```
///
/// By default these are methods, and the body gives a `Result` of the output's [`Typed::Erased`] form: a `Value` for
/// a tensor. Such a body cannot use `?`, because it is pasted into both forms, so that a `const` assertion in it is
/// reported at the user's line. A first line chooses something else:
///
/// | First line | Defines | The body gives |
/// |---|---|---|
/// | `in_trait:` | Provided methods of a trait | A `Result` of the erased form, or of what converts into it |
/// | `views:` | Methods whose result is a [view](super::origin) of `&self` | A `Result<Value>` |
/// | `typed:` | Methods | `Result<Output>`, and may use `?` |
/// | `typed_in_trait:` | Provided methods of a trait | The same |
/// | `effects:` | Methods whose output may be ignored | The same |
/// | `functions:` | Free functions | The same |
macro_rules! twins {
    (in_trait: $($items:tt)*) => { $crate::tensor::twins!(@each [] [#[must_use]] "Self::" erased $($items)*); };
    (typed_in_trait: $($items:tt)*) => { $crate::tensor::twins!(@each [] [#[must_use]] "Self::" typed $($items)*); };
    (views: $($items:tt)*) => { $crate::tensor::twins!(@each [pub] [#[must_use]] "Self::" view $($items)*); };
    (typed: $($items:tt)*) => { $crate::tensor::twins!(@each [pub] [#[must_use]] "Self::" typed $($items)*); };
    (effects: $($items:tt)*) => { $crate::tensor::twins!(@each [pub] [] "Self::" typed $($items)*); };
    (functions: $($items:tt)*) => { $crate::tensor::twins!(@each [pub] [] "self::" typed $($items)*); };

    (@each $visibility:tt $attributes:tt $scope:literal $mode:ident $(
        $(#[$doc:meta])*
        fn $name:ident | $try:ident $([$($generics:tt)*])? ($($params:tt)*) -> $out:ty $(where [$($bounds:tt)*])? $body:block
    )*) => {$(
        $crate::tensor::twins! {
            @pair $visibility $attributes $scope $mode ($($params)*) [$(#[$doc])*] $name $try
            [$(<$($generics)*>)? ($($params)*)] $out [$(where $($bounds)*)?] $body
        }
    )*};
    (
        @pair [$($visibility:tt)*] [$($attributes:tt)*] $scope:literal $mode:ident $params:tt [$($docs:tt)*]
        $name:ident $try:ident [$($signature:tt)*] $out:ty [$($bounds:tt)*] $body:block
    ) => {
        $($docs)*
        $($attributes)*
        #[track_caller]
        $($visibility)* fn $name $($signature)* -> $out $($bounds)* {
            $crate::tensor::twins!(@panicking $mode $params $out, $body)
        }

        #[doc = concat!("[`", stringify!($name), "`](", $scope, stringify!($name), "()), with an error in place of the panic.")]
        $($visibility)* fn $try $($signature)* -> $crate::Result<$out> $($bounds)* {
            $crate::tensor::twins!(@fallible $mode $params $body)
        }
    };
    (@panicking view (&$this:ident $($rest:tt)*) $out:ty, $body:block) => { $this.viewed($crate::error::or_panic($body)) };
    (@panicking erased $params:tt $out:ty, $body:block) => { $crate::tensor::Typed::typed($crate::error::or_panic($body).into()) };
    (@panicking typed $params:tt $out:ty, $body:block) => {{
        #[allow(unused_mut, reason = "only some bodies change their arguments")]
        let mut attempt = || -> $crate::Result<$out> { $body };
        $crate::error::or_panic(attempt())
    }};
    (@fallible view (&$this:ident $($rest:tt)*) $body:block) => { ($body).map(|value| $this.viewed(value)) };
    (@fallible erased $params:tt $body:block) => { ($body).map(|erased| $crate::tensor::Typed::typed(erased.into())) };
    (@fallible typed $params:tt $body:block) => { $body };

    ($($items:tt)*) => { $crate::tensor::twins!(@each [pub] [#[must_use]] "Self::" erased $($items)*); };
}
pub(crate) use twins;

/// A doc example of these lines, run with the prelude and a device `dev`.
macro_rules! example {
    ($($line:expr)*) => {
        concat!("```\n# use shapewise::prelude::*;\n# let dev = Cpu::default();\n", $($line, "\n",)* "```")
    };
}
pub(crate) use example;
