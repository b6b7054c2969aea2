//! Writes out the tables of `shapewise::shape`, which need one impl per size.
//!
//! The sizes must be literals. As `Const<{ a + b }>`, which is all that `macro_rules!` can write, they make the
//! library ten times slower to check.
use proc_macro::TokenStream;
use std::collections::BTreeSet;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Ident, LitInt, Token};

const BASE: usize = 64;

/// `Trait for first..=last step n, ..`.
pub struct Table {
    of: Ident,
    sizes: BTreeSet<usize>,
}

impl Parse for Table {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let of = input.parse()?;
        input.parse::<Token![for]>()?;
        let runs = Punctuated::<_, Token![,]>::parse_terminated_with(input, run)?;
        Ok(Self { of, sizes: runs.into_iter().flatten().collect() })
    }
}

fn run(input: ParseStream) -> syn::Result<Vec<usize>> {
    let number = || input.parse::<LitInt>()?.base10_parse::<usize>();
    let first = number()?;
    input.parse::<Token![..=]>()?;
    let last = number()?;
    let step = if input.parse::<Option<Ident>>()?.is_some() { number()? } else { 1 };
    Ok((first..=last).step_by(step).collect())
}

impl Table {
    pub fn expand(&self) -> TokenStream {
        let source: String = match self.of.to_string().as_str() {
            "Digit" => self.sizes.iter().map(|n| format!("digit!(D{n}, U{n});")).collect(),
            "InTable" => self.sizes.iter().map(both_ways).collect(),
            marker => self.sizes.iter().map(|n| format!("impl {marker} for Const<{n}> {{}}")).collect(),
        };
        source.parse().expect("the table is valid Rust")
    }
}

fn both_ways(size: &usize) -> String {
    let (high, middle, low) = (size / BASE / BASE, size / BASE % BASE, size % BASE);
    format!(
        "#[diagnostic::do_not_recommend] impl InTable for Const<{size}> {{ type Digits = (D{high}, D{middle}, D{low}); }}
         #[diagnostic::do_not_recommend] impl Entry<D{high}, D{low}> for D{middle} {{ type Size = Const<{size}>; }}"
    )
}
