//! `#[derive(ToDevice)]` and `#[derive(ToDtype)]`, which copy a struct with one of its type parameters replaced.
use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Data, DeriveInput, Error, Generics, Type, TypeParamBound, WherePredicate, parse_quote};

/// The names that differ between the two traits.
pub struct Retyping {
    name: &'static str,
    method: &'static str,
    /// The type of the method's argument.
    context: &'static str,
    /// The parameter to replace has this bound, or else this name.
    bound: &'static str,
    parameter: &'static str,
}

pub const TO_DEVICE: Retyping =
    Retyping { name: "ToDevice", method: "moved", context: "Mover", bound: "Device", parameter: "D" };
pub const TO_DTYPE: Retyping =
    Retyping { name: "ToDtype", method: "converted", context: "Converter", bound: "Float", parameter: "E" };

pub fn expand(input: DeriveInput, how: &Retyping) -> syn::Result<TokenStream> {
    let [derived, method, context, bound] =
        [how.name, how.method, how.context, how.bound].map(|name| format_ident!("{name}"));
    let Data::Struct(data) = &input.data else {
        let message = format!("only a struct can derive `{derived}`; implement `{method}` by hand");
        return Err(Error::new_spanned(&input.ident, message));
    };
    let (replaced, to): (_, Ident) = (replaced_parameter(&input.generics, how), parse_quote!(__To));
    let retyped = |tokens: TokenStream| renamed(tokens, replaced, &to);
    let mut generics = input.generics.clone();
    generics.params.push(parse_quote!(#to: ::shapewise::prelude::#bound));
    let (bounds, mut values) = (&mut generics.make_where_clause().predicates, Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let (ty, new_ty) = (&field.ty, retyped(field.ty.to_token_stream()));
        let name = if let Type::Path(path) = ty { path.path.segments.last().map(|last| &last.ident) } else { None };
        values.push(if new_ty.to_string() == ty.to_token_stream().to_string() {
            bounds.push(parse_quote!(#ty: ::core::clone::Clone));
            quote!(::core::clone::Clone::clone(&self.#member))
        } else if name.is_some() && name == replaced && how.bound == TO_DEVICE.bound {
            quote!(::core::clone::Clone::clone(_context.device()))
        } else if name.is_some_and(|name| name == "PhantomData") {
            quote!(::core::marker::PhantomData)
        } else {
            bounds.push(parse_quote!(#ty: ::shapewise::nn::#derived<#to, Output = #new_ty>));
            quote!(::shapewise::nn::#derived::#method(&self.#member, _context)?)
        });
    }
    let (ident, (params, _, bounds), args) =
        (&input.ident, generics.split_for_impl(), input.generics.split_for_impl().1);
    let (new_args, members) = (retyped(args.to_token_stream()), data.fields.members());
    Ok(quote! {
        #[automatically_derived]
        impl #params ::shapewise::nn::#derived<#to> for #ident #args #bounds {
            type Output = #ident #new_args;
            fn #method(&self, _context: &mut ::shapewise::nn::#context<#to>) -> ::shapewise::Result<Self::Output> {
                ::core::result::Result::Ok(#ident { #(#members: #values),* })
            }
        }
    })
}

pub fn replaced_parameter<'g>(generics: &'g Generics, how: &Retyping) -> Option<&'g Ident> {
    let is_the_bound = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == how.bound));
    let bound_later = |name: &Ident| {
        generics.where_clause.iter().flat_map(|clause| &clause.predicates).any(|predicate| {
            matches!(predicate, WherePredicate::Type(of) if *name == of.bounded_ty.to_token_stream().to_string() && of.bounds.iter().any(is_the_bound))
        })
    };
    let bound = generics.type_params().find(|each| each.bounds.iter().any(is_the_bound) || bound_later(&each.ident));
    bound.or_else(|| generics.type_params().find(|each| each.ident == how.parameter)).map(|each| &each.ident)
}

fn renamed(tokens: TokenStream, from: Option<&Ident>, to: &Ident) -> TokenStream {
    let rename = |token| match token {
        TokenTree::Ident(ident) if Some(&ident) == from => to.clone().into(),
        TokenTree::Group(group) => Group::new(group.delimiter(), renamed(group.stream(), from, to)).into(),
        other => other,
    };
    tokens.into_iter().map(rename).collect()
}
