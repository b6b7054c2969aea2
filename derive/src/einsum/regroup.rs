//! The signature that the pattern of a `rearrange!`, `reduce!` or `repeat!` stands for.
use super::pattern::{Form, Group, Label, Rearrangement};
use super::signature::Operand;
use super::{Call, Signature};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use std::collections::HashMap;
use syn::ext::IdentExt;
use syn::{Expr, Result};

/// Each `name` has a method `try_name_over`.
const REDUCTIONS: [&str; 9] = ["sum", "mean", "prod", "max", "min", "norm", "logsumexp", "any", "all"];

/// The dimension of each label that is known so far.
type Dimensions = HashMap<Label, TokenStream>;

pub fn expand(call: &Call, form: Form) -> Result<TokenStream> {
    let (Call { library, pattern: literal, .. }, text) = (call, call.pattern.value());
    let pattern = Rearrangement::parse(&text, form).map_err(|fault| call.malformed(fault))?;
    let mut arguments = call.arguments.iter();
    let tensor = arguments.next().ok_or_else(|| call.error_at(literal, "a tensor must follow the pattern"))?;
    let reduction = (form == Form::Reduce).then(|| reduction(call, arguments.next())).transpose()?;
    let (names, sizes): (Vec<_>, Vec<_>) = arguments.map(|size| given_size(call, size)).collect::<Result<_>>()?;
    let given = pattern.labels_of(names.iter().map(String::as_str)).map_err(|fault| call.malformed(fault))?;
    pattern.require_sizes(&given).map_err(|fault| call.malformed(fault))?;

    let mut signature = Signature::new(call);
    let shape = signature.shape.clone();
    let Operand { name: tensor, elem, tape, axes, .. } =
        signature.operand(tensor, pattern.left.len(), None, &pattern.requirement(&text));
    let reduction = reduction.map(|reduction| {
        signature.generic(quote!(F: #library::dtype::Dtype));
        signature.generic(quote!(U: #library::tape::Tape));
        let [from, to] =
            [quote!(#elem, D, #tape), quote!(F, D, U)].map(|rest| quote!(#library::Tensor<#shape::DynShape, #rest>));
        signature.parameter(quote!(impl ::core::ops::FnOnce(&#from, &[isize]) -> #library::Result<#to>), reduction)
    });

    let mut dimensions = Dimensions::new();
    for &(label, size) in &pattern.numbers {
        let size = Literal::usize_unsuffixed(size);
        dimensions.insert(label, quote!(#shape::Const<#size>));
    }
    let mut size_values = Vec::new();
    for (label, size) in given.into_iter().zip(sizes) {
        let dimension = format_ident!("Size{label}");
        signature.generic(quote!(#dimension: #shape::Dim));
        let parameter = signature.parameter(quote!(#dimension), size.to_token_stream());
        size_values.push(quote!(#shape::Dim::size(#parameter)));
        dimensions.insert(label, quote!(#dimension));
    }
    for (position, (group, axis)) in pattern.left.iter().zip(axes).enumerate() {
        split(&mut signature, &mut dimensions, group, axis, position, &text);
    }
    let merged = |group: &Group| product(&mut signature, &dimensions, &group.labels).unwrap_or(quote!(#shape::One));
    let merged: Vec<_> = pattern.right.iter().map(merged).collect();
    let result_shape = signature.shape_of(None, &merged);

    let (types, run) = match reduction {
        Some(reduction) => (
            (result_shape, format_ident!("F"), format_ident!("U")),
            quote!(run_reducing(#tensor, #reduction, &[#(#size_values),*])),
        ),
        None => ((result_shape, elem, tape), quote!(run(#tensor, &[#(#size_values),*]))),
    };
    let form = format_ident!("{}", format!("{form:?}"));
    let inputs = quote!(#library::ops::__einsum::Form::#form, #literal, &[#(#names),*]);
    Ok(signature.finish(types, quote!(Regrouping), inputs, run))
}

/// Infers the one unknown label of `group` from its `axis`, or else checks that the known ones fill it.
fn split(
    signature: &mut Signature,
    known: &mut Dimensions,
    group: &Group,
    axis: TokenStream,
    position: usize,
    text: &str,
) {
    let (shape, part) = (signature.shape.clone(), product(signature, known, &group.labels));
    match (group.labels.iter().find(|label| !known.contains_key(label)), part) {
        (Some(&unknown), None) => drop(known.insert(unknown, axis)),
        (Some(&unknown), Some(part)) => {
            signature.bound(quote!(#axis: #shape::DividedBy<#part>));
            known.insert(unknown, quote!(#shape::Quotient<#axis, #part>));
        }
        (None, part) => {
            // A product has no name, so it is compared with the axis's size alone.
            let condition = match group.labels.len() {
                1 => quote!(This: #shape::SameDim<Other>),
                _ => quote!(This: #shape::Dim<PlainSize: #shape::SameDim<Other::PlainSize>>, Other: #shape::Dim),
            };
            let (check, entry) = (format_ident!("__FillsAxis{position}"), &text[group.at.clone()]);
            let message = format!("axis {position} has size `{{Self}}`, but `{entry}` has size `{{Other}}`");
            signature.check(&check, &[], condition, &message, "they must be equal");
            let part = part.unwrap_or(quote!(#shape::One));
            signature.bound(quote!(#axis: #check<#part>));
        }
    }
}

/// The product of those `labels` that are `known`, if any is.
fn product(signature: &mut Signature, known: &Dimensions, labels: &[Label]) -> Option<TokenStream> {
    let shape = signature.shape.clone();
    labels.iter().filter_map(|label| known.get(label).cloned()).reduce(|product, factor| {
        signature.bound(quote!(#product: #shape::Times<#factor>));
        quote!(#shape::Product<#product, #factor>)
    })
}

fn identifier(expression: &Expr) -> Option<&Ident> {
    match expression {
        Expr::Path(path) => path.path.get_ident(),
        // What another macro has passed on as an `expr`.
        Expr::Group(group) => identifier(&group.expr),
        _ => None,
    }
}

/// The name and the value of `name = size`.
fn given_size<'a>(call: &Call, argument: &'a Expr) -> Result<(String, &'a Expr)> {
    match argument {
        Expr::Assign(size) if let Some(name) = identifier(&size.left) => Ok((name.unraw().to_string(), &size.right)),
        _ => Err(call.error_at(argument, "expected a size, as in `h = Const::<12>`")),
    }
}

/// A function of a tensor and the axes to remove.
fn reduction(call: &Call, argument: Option<&Expr>) -> Result<TokenStream> {
    let expected = format!("expected a reduction after the tensor: {}, or a closure", REDUCTIONS.join(", "));
    let argument = argument.ok_or_else(|| call.error_at(&call.pattern, &expected))?;
    match identifier(argument) {
        Some(name) if REDUCTIONS.iter().any(|known| name == known) => {
            let method = format_ident!("try_{name}_over");
            Ok(quote_spanned!(name.span()=> |split, axes| split.#method(axes)))
        }
        None if !matches!(argument, Expr::Assign(_) | Expr::Lit(_)) => Ok(argument.to_token_stream()),
        _ => Err(call.error_at(argument, expected)),
    }
}
