//! `#[derive(ToDevice)]`.
use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Data, DeriveInput, Error, Generics, Type, TypeParamBound, WherePredicate, parse_quote};

pub fn expand(input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can derive `ToDevice`; implement `moved` by hand"));
    };
    let (device, to): (_, Ident) = (device_parameter(&input.generics), parse_quote!(__To));
    let on_new_device = |tokens: TokenStream| renamed(tokens, device, &to);
    let mut generics = input.generics.clone();
    generics.params.push(parse_quote!(#to: ::shapewise::Device));
    let (bounds, mut values) = (&mut generics.make_where_clause().predicates, Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let (ty, moved) = (&field.ty, on_new_device(field.ty.to_token_stream()));
        let name = if let Type::Path(path) = ty { path.path.segments.last().map(|last| &last.ident) } else { None };
        values.push(if moved.to_string() == ty.to_token_stream().to_string() {
            bounds.push(parse_quote!(#ty: ::core::clone::Clone));
            quote!(::core::clone::Clone::clone(&self.#member))
        } else if name.is_some() && name == device {
            quote!(::core::clone::Clone::clone(_mover.device()))
        } else if name.is_some_and(|name| name == "PhantomData") {
            quote!(::core::marker::PhantomData)
        } else {
            bounds.push(parse_quote!(#ty: ::shapewise::nn::ToDevice<#to, Output = #moved>));
            quote!(::shapewise::nn::ToDevice::moved(&self.#member, _mover)?)
        });
    }
    let (ident, (params, _, bounds), args) =
        (&input.ident, generics.split_for_impl(), input.generics.split_for_impl().1);
    let (moved_args, members) = (on_new_device(args.to_token_stream()), data.fields.members());
    Ok(quote! {
        #[automatically_derived]
        impl #params ::shapewise::nn::ToDevice<#to> for #ident #args #bounds {
            type Output = #ident #moved_args;
            fn moved(&self, _mover: &mut ::shapewise::nn::Mover<#to>) -> ::shapewise::Result<Self::Output> {
                ::core::result::Result::Ok(#ident { #(#members: #values),* })
            }
        }
    })
}

/// The type parameter that is bound by `Device`, or else the one named `D`.
fn device_parameter(generics: &Generics) -> Option<&Ident> {
    let is_device = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == "Device"));
    let bound_later = |name: &Ident| {
        generics.where_clause.iter().flat_map(|clause| &clause.predicates).any(|predicate| {
            matches!(predicate, WherePredicate::Type(of) if *name == of.bounded_ty.to_token_stream().to_string() && of.bounds.iter().any(is_device))
        })
    };
    let bound = generics.type_params().find(|each| each.bounds.iter().any(is_device) || bound_later(&each.ident));
    bound.or_else(|| generics.type_params().find(|each| each.ident == "D")).map(|each| &each.ident)
}

fn renamed(tokens: TokenStream, from: Option<&Ident>, to: &Ident) -> TokenStream {
    let rename = |token| match token {
        TokenTree::Ident(ident) if Some(&ident) == from => to.clone().into(),
        TokenTree::Group(group) => Group::new(group.delimiter(), renamed(group.stream(), from, to)).into(),
        other => other,
    };
    tokens.into_iter().map(rename).collect()
}
