//! `#[derive(Tensors)]`.
use crate::mentions_a_parameter;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, parse_quote};

pub fn expand(input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can derive `Tensors`"));
    };
    let (mut generics, mut flattened, mut rebuilt, mut lent) =
        (input.generics.clone(), Vec::new(), Vec::new(), Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let ty = &field.ty;
        if mentions_a_parameter(ty.to_token_stream(), &input.generics) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::shapewise::tensor::Tensors));
        }
        // The field's span puts an error at the field.
        let as_tensors = quote_spanned!(ty.span()=> <#ty as ::shapewise::tensor::Tensors>);
        flattened.push(quote!(#as_tensors::flatten(&self.#member, _flat);));
        lent.push(quote!(#as_tensors::lend(&self.#member, _values)));
        rebuilt.push(quote!(#member: #as_tensors::rebuild(_reader)));
    }
    let (ident, (params, args, bounds)) = (&input.ident, generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #params ::shapewise::tensor::Tensors for #ident #args #bounds {
            fn flatten(&self, _flat: &mut ::shapewise::tensor::Flat) {
                #(#flattened)*
            }

            fn rebuild(_reader: &mut ::shapewise::tensor::Reader) -> Self {
                Self { #(#rebuilt),* }
            }

            fn lend<'lent>(&'lent self, _values: &mut ::shapewise::tensor::Lent<'lent>) -> bool {
                true #(&& #lent)*
            }
        }

        #[automatically_derived]
        impl #params ::shapewise::transform::Stackable for #ident #args #bounds {
            type Stacked<__N: ::shapewise::shape::Dim> = ::shapewise::transform::Stack<__N, Self>;
        }
    })
}
