//! `#[derive(Plain)]`, and the check of one field that it shares with `#[module(skip)]`.
use crate::{mentions_a_parameter, retyped};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Generics, Type, TypeParamBound, WherePredicate, parse_quote};

pub fn expand(input: DeriveInput) -> syn::Result<TokenStream> {
    let fields: Vec<_> = match &input.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "only a struct or an enum can derive `Plain`")),
    };
    let mut generics = input.generics.clone();
    let checks: Vec<_> = fields.iter().map(|field| require(&field.ty, &input.generics, &mut generics)).collect();
    let (ident, (params, args, bounds)) = (&input.ident, generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #params ::shapewise::nn::Plain for #ident #args #bounds {}

        const _: () = {
            #[allow(dead_code)]
            trait Checked {
                fn check();
            }

            #[automatically_derived]
            impl #params Checked for #ident #args #bounds {
                fn check() {
                    #(#checks)*
                }
            }
        };
    })
}

/// A statement that compiles only if `ty` is plain. Where that depends on the `declared` parameters, it is a bound that
/// joins `generics` instead.
pub fn require(ty: &Type, declared: &Generics, generics: &mut Generics) -> TokenStream {
    match ty {
        Type::Reference(reference) => return require(&reference.elem, declared, generics),
        Type::Group(group) => return require(&group.elem, declared, generics),
        Type::BareFn(_) => return TokenStream::new(),
        _ => {}
    }
    let tokens = ty.to_token_stream();
    let is_device =
        retyped::replaced_parameter(declared, &retyped::TO_DEVICE).is_some_and(|name| *name == tokens.to_string());
    let bound: WherePredicate = if is_device {
        parse_quote!(#ty: ::shapewise::Device)
    } else if mentions_a_parameter(tokens.clone(), declared) && !is_bounded_parameter(ty, declared) {
        parse_quote!(#ty: ::shapewise::nn::Plain)
    } else {
        return quote_spanned! {ty.span()=>
            {
                #[allow(unused_imports)]
                use ::shapewise::nn::__plain::NotCopy as _;
                ::shapewise::nn::__plain::Field::<#ty>(::core::marker::PhantomData).require_plain();
            }
        };
    };
    generics.make_where_clause().predicates.push(bound);
    TokenStream::new()
}

/// Whether `ty` is a parameter with a bound of its own. That must then show it to be plain, as `Dim` and `Shape` do, so
/// that code which is generic over it needs no further bound.
fn is_bounded_parameter(ty: &Type, generics: &Generics) -> bool {
    let name = ty.to_token_stream().to_string();
    let is_trait = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(_));
    let bound_later = generics.where_clause.iter().flat_map(|clause| &clause.predicates).any(
        |predicate| matches!(predicate, WherePredicate::Type(of) if of.bounded_ty.to_token_stream().to_string() == name),
    );
    generics.type_params().any(|each| each.ident == name && (bound_later || each.bounds.iter().any(is_trait)))
}
