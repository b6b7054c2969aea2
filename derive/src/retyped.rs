//! `#[derive(ToDevice)]` and `#[derive(ToDtype)]`, which copy a struct with one of its type parameters replaced.
use crate::attributes::{Attributes, Role};
use crate::mentions_a_parameter;
use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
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
    /// The trait of a field that the method leaves with the same type, which holds no weights.
    unchanged: &'static str,
    /// Whether a field has the attribute that exempts it.
    is_kept: fn(&Attributes) -> bool,
}

pub const TO_DEVICE: Retyping = Retyping {
    name: "ToDevice",
    method: "moved",
    context: "Mover",
    bound: "Device",
    parameter: "D",
    unchanged: "OnNoDevice",
    is_kept: |field| field.keep_device,
};
pub const TO_DTYPE: Retyping = Retyping {
    name: "ToDtype",
    method: "converted",
    context: "Converter",
    bound: "Float",
    parameter: "E",
    unchanged: "OfNoDtype",
    is_kept: |field| field.keep_dtype,
};

pub fn expand(input: DeriveInput, how: &Retyping) -> syn::Result<TokenStream> {
    let [derived, method, context, bound, unchanged] =
        [how.name, how.method, how.context, how.bound, how.unchanged].map(|name| format_ident!("{name}"));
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
        let attributes = Attributes::of(field, &member)?;
        let (is_kept, has_same_type) =
            ((how.is_kept)(&attributes), new_ty.to_string() == ty.to_token_stream().to_string());
        if let Some(replaced) = replaced.filter(|_| is_kept && !has_same_type) {
            let message = format!("`{derived}` cannot keep this field as it is, since its type mentions `{replaced}`");
            return Err(Error::new_spanned(field, message));
        }
        values.push(if replaced.is_none() && !is_kept && matches!(attributes.role, Role::Child(_)) {
            // The struct's type cannot change, so a field with weights would stay as it is without the user's knowledge.
            if mentions_a_parameter(ty.to_token_stream(), &input.generics) {
                bounds.push(parse_quote!(#ty: ::shapewise::nn::__derive::#unchanged<#to>));
            }
            let arguments = quote!(&self.#member, _context);
            let copy =
                quote_spanned!(ty.span()=> <#ty as ::shapewise::nn::__derive::#unchanged<#to>>::copied(#arguments));
            quote!(#copy?)
        } else if has_same_type {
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
