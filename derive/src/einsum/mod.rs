//! The expansion of `einsum!`, `rearrange!`, `reduce!` and `repeat!`.
//!
//! Each becomes the call of a local function whose signature states the pattern, so the compiler checks the sizes and
//! blames the operand. Its bounds are local traits, whose messages can quote the pattern.
mod equation;
mod pattern;
mod regroup;
mod signature;

use pattern::{Form, Malformed};
use proc_macro2::{Ident, TokenStream, TokenTree};
use signature::Signature;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, LitStr, Result, Token};

/// The source of the parser, for shapewise to compile too.
pub const PARSER: &str = include_str!("pattern.rs");

/// `$crate NAME "pattern", ARGUMENT, ..`
pub struct Call {
    library: TokenTree,
    op: Ident,
    pattern: LitStr,
    arguments: Vec<Expr>,
}

impl Parse for Call {
    fn parse(input: ParseStream) -> Result<Self> {
        let (library, op) = (input.parse()?, input.parse()?);
        let pattern = input.parse().map_err(|error| {
            let way_out = format!("for a pattern made at run time, there is the function `shapewise::ops::{op}`");
            Error::new(error.span(), format!("{op}: the first argument must be a string literal; {way_out}"))
        })?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let arguments = input.parse_terminated(Expr::parse, Token![,])?.into_iter().collect();
        Ok(Self { library, op, pattern, arguments })
    }
}

impl Call {
    pub fn expand(&self) -> Result<TokenStream> {
        let forms = [Form::Rearrange, Form::Reduce, Form::Repeat];
        match forms.into_iter().find(|form| self.op == form.name()) {
            Some(form) => regroup::expand(self, form),
            None => equation::expand(self),
        }
    }

    /// Stable Rust has no span for a part of a literal, so the message has a line of carets.
    fn malformed(&self, fault: Malformed) -> Error {
        self.error_at(&self.pattern, fault.shown_in(&self.pattern.value()))
    }

    fn error_at(&self, place: impl quote::ToTokens, message: impl std::fmt::Display) -> Error {
        Error::new_spanned(place, format!("{}: {message}", self.op))
    }
}
