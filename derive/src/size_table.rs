//! Writes out the tables of `shapewise::shape`, which need one impl per size.
//!
//! The sizes must be literals. As `Const<{ a + b }>`, which is all that `macro_rules!` can write, they make the
//! library ten times slower to check.
use proc_macro::TokenStream;
use std::collections::BTreeSet;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Ident, LitInt, Token};

/// A page holds the numbers that differ only in this many low bits.
const PAGE_BITS: u32 = 10;
/// The last page. It must hold no size, since it stands for all larger numbers too.
const LAST_PAGE: usize = 256;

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
            "InTable" => self.sizes.iter().map(entry).chain((0..=LAST_PAGE).map(|index| self.page(index))).collect(),
            marker => self.sizes.iter().map(|n| format!("impl {marker} for Const<{n}> {{}}")).collect(),
        };
        source.parse().expect("the table is valid Rust")
    }

    fn page(&self, index: usize) -> String {
        let sizes: Vec<_> = self.sizes.range(index << PAGE_BITS..(index + 1) << PAGE_BITS).copied().collect();
        assert!(index < LAST_PAGE || sizes.is_empty(), "the table is too long for its pages");
        format!("impl Page for typenum::U{index} {{ type Tree = {}; }}", tree(&sizes, 0))
    }
}

fn entry(size: &usize) -> String {
    let (high, low) = (size >> PAGE_BITS, size % (1 << PAGE_BITS));
    format!("impl InTable for Const<{size}> {{ type Digits = (typenum::U{high}, typenum::U{low}); }}")
}

/// The tree of `sizes`, which are on one page and agree in their bits below `bit`.
fn tree(sizes: &[usize], bit: u32) -> String {
    match sizes {
        [] => "usize".into(),
        [size] if bit == PAGE_BITS => format!("Const<{size}>"),
        _ => {
            let (even, odd): (Vec<_>, Vec<_>) = sizes.iter().partition(|&size| size >> bit & 1 == 0);
            format!("Fork<{}, {}>", tree(&even, bit + 1), tree(&odd, bit + 1))
        }
    }
}
