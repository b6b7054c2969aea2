//! The signature that the pattern of an `einsum!` stands for.
use super::pattern::{Equation, counted};
use super::signature::Operand;
use super::{Call, Signature};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::Result;

/// A place where a label or the ellipsis appears: the operand's number, and the type that it has there.
type Appearance = (usize, TokenStream);

pub fn expand(call: &Call) -> Result<TokenStream> {
    let Call { library, pattern, arguments, .. } = call;
    let equation = Equation::parse(&pattern.value()).map_err(|fault| call.malformed(fault))?;
    let Equation { names, operands: terms, result } = &equation;
    if arguments.len() != terms.len() {
        let message = format!("the pattern takes {}, not {}", counted(terms.len(), "operand"), arguments.len());
        return Err(call.error_at(pattern, message));
    }

    let mut signature = Signature::new(call);
    let (mut operands, mut ellipses, mut labels) = (Vec::new(), Vec::new(), vec![Vec::new(); names.len()]);
    for ((term, argument), number) in terms.iter().zip(arguments).zip(1..) {
        let operand = signature.operand(argument, term.labels.len(), term.ellipsis, &term.requirement(number, names));
        ellipses.extend(term.ellipsis.map(|_| (number, operand.leading.clone())));
        for (&label, axis) in term.labels.iter().zip(&operand.axes) {
            labels[usize::from(label)].push((number, axis.clone()));
        }
        operands.push(operand);
    }

    let shape = signature.shape.clone();
    for (name, appearances) in names.iter().zip(&labels) {
        let (check, subject) = (format_ident!("__SameSize_{}", name.text), format!("`{}` has size", name.text));
        require_equal(&mut signature, &check, quote!(Other: #shape::SameDim<This>), &subject, appearances);
    }
    let ellipsis = broadcast(&mut signature, &ellipses);

    let axes: Vec<_> = result.labels.iter().map(|&label| labels[usize::from(label)][0].1.clone()).collect();
    let result_shape = match (ellipsis, result.ellipsis) {
        (Some(ellipsis), Some(before @ 1..)) => {
            let first = signature.shape_of(None, &axes[..before]);
            signature.shape_of(Some(&quote!(#shape::Joined<#first, #ellipsis>)), &axes[before..])
        }
        (ellipsis, _) => signature.shape_of(ellipsis.as_ref(), &axes),
    };
    let Operand { elem, tape, .. } = &operands[0];
    if !equation.only_moves_elements() {
        signature.bound(quote!(#elem: #library::dtype::Num));
    }
    let (mut elem, mut tape) = (elem.clone(), tape.clone());
    for Operand { elem: next_elem, tape: next_tape, .. } in &operands[1..] {
        // A parameter for each partial result, or the bounds would grow with the square of the operands.
        let (promoted, merged) = (format_ident!("Promoted{next_elem}"), format_ident!("Merged{next_tape}"));
        signature.generic(quote!(#promoted: #library::dtype::Num));
        signature.generic(quote!(#merged: #library::tape::Tape));
        signature.bound(quote!(#elem: #library::dtype::Promote<#next_elem, Output = #promoted>));
        signature.bound(quote!(#tape: #library::tape::Merge<#next_tape, Output = #merged>));
        (elem, tape) = (promoted, merged);
    }
    let tensors = operands.iter().map(|operand| &operand.name);
    let run = quote!(run(&[#(#library::ops::__einsum::Input::of(#tensors)),*]));
    Ok(signature.finish((result_shape, elem, tape), quote!(Einsum), quote!(#pattern), run))
}

/// The shape that the ellipses broadcast to, if there are any.
fn broadcast(signature: &mut Signature, ellipses: &[Appearance]) -> Option<TokenStream> {
    let (shape, ((_, first), rest)) = (signature.shape.clone(), ellipses.split_first()?);
    Some(rest.iter().fold(first.clone(), |so_far, (number, next)| {
        let both = format_ident!("Ellipsis{number}");
        signature.generic(quote!(#both: #shape::Shape));
        signature.bound(quote!(#so_far: #shape::Broadcast<#next, Output = #both>));
        quote!(#both)
    }))
}

/// Compares every two appearances, not each with the first: a `usize` there fits two constants that differ.
fn require_equal(signature: &mut Signature, check: &Ident, condition: TokenStream, subject: &str, all: &[Appearance]) {
    if all.len() < 2 {
        return;
    }
    let message = format!("{subject} `{{Other}}` in operand {{I}}, but `{{Self}}` in operand {{J}}");
    let numbers = [format_ident!("I"), format_ident!("J")];
    signature.check(check, &numbers, condition, &message, "they must be equal; a size of 1 does not stretch");
    for (position, (number, this)) in all.iter().enumerate() {
        for (earlier_number, earlier) in &all[..position] {
            let numbers = [earlier_number, number].map(|&number| proc_macro2::Literal::usize_unsuffixed(number));
            signature.bound(quote!(#this: #check<#earlier, #(#numbers),*>));
        }
    }
}
