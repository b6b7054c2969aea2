//! The procedural macros of shapewise. Use them through that crate.
mod attributes;
mod einsum;
mod plain;
mod retyped;
mod size_table;
mod tensors;

use attributes::{Attributes, Role};
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Generics, parse_macro_input, parse_quote};

/// Implements `Module` for a struct, naming each part after its field.
///
/// | Attribute of a field | Effect |
/// |---|---|
/// | `#[module(rename = "name")]` | Its parts get this prefix in place of the field's name. The name may contain dots |
/// | `#[module(flatten)]` | Its parts get no prefix, as if they were fields of this struct. `rename = ""` does the same |
/// | `#[module(skip)]` | It is no module, and is neither trained nor saved. It must be `Copy` or `Plain` |
/// | `#[module(skip, mutable)]` | As `skip`, for any type, such as a `Mutex`. `compile_module` then runs the module op by op |
/// | `#[module(keep_dtype)]` | A derived `ToDtype` clones it, with the element type that it has |
/// | `#[module(keep_device)]` | A derived `ToDevice` clones it, on the device where it is |
///
/// If two parameters or buffers end up with one name, saving or loading the module is an error.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Implements `Plain` for a struct or an enum whose fields are each `Copy` or `Plain`.
#[proc_macro_derive(Plain)]
pub fn derive_plain(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    plain::expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Implements `Tensors` for a struct whose fields all do, so that it can go into and out of `compile`, `vmap` and `scan`.
#[proc_macro_derive(Tensors)]
pub fn derive_tensors(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    tensors::expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Implements `ToDevice` for a struct: a field whose type mentions the device is moved, and any other is cloned.
///
/// In a struct with no device parameter, a field that holds weights must be marked `#[module(keep_device)]`.
#[proc_macro_derive(ToDevice, attributes(module))]
pub fn derive_to_device(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    retyped::expand(parse_macro_input!(input), &retyped::TO_DEVICE).unwrap_or_else(Error::into_compile_error).into()
}

/// Implements `ToDtype` for a struct: a field whose type mentions the element type is converted, and any other is cloned.
///
/// In a struct with no element type parameter, a field that holds weights must be marked `#[module(keep_dtype)]`.
#[proc_macro_derive(ToDtype, attributes(module))]
pub fn derive_to_dtype(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    retyped::expand(parse_macro_input!(input), &retyped::TO_DTYPE).unwrap_or_else(Error::into_compile_error).into()
}

/// Implements a trait of `shapewise::shape` for each of a list of sizes. It is of no use outside that module.
#[doc(hidden)]
#[proc_macro]
pub fn size_table(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    parse_macro_input!(input as size_table::Table).expand()
}

/// What `shapewise::einsum!` and the other pattern macros expand to.
#[doc(hidden)]
#[proc_macro]
pub fn expand_pattern(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    parse_macro_input!(input as einsum::Call).expand().unwrap_or_else(Error::into_compile_error).into()
}

/// The source of the parser of patterns, so that the macros and the run-time forms read them alike.
#[doc(hidden)]
#[proc_macro]
pub fn pattern_module(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    // A macro cannot expand to the inner docs of a module.
    let items: Vec<_> = einsum::PARSER.lines().filter(|line| !line.starts_with("//!")).collect();
    items.join("\n").parse().expect("it is a module of this crate")
}

fn expand(input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can derive `Module`; implement `visit` by hand"));
    };
    let (mut generics, mut visits) = (input.generics.clone(), Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let ty = &field.ty;
        visits.push(match Attributes::of(field, &member)?.role {
            Role::Plain => plain::require(ty, &input.generics, &mut generics),
            Role::Mutable => quote!(_parts.mutable_field();),
            Role::Child(name) => {
                if mentions_a_parameter(ty.to_token_stream(), &input.generics) {
                    generics.make_where_clause().predicates.push(parse_quote!(#ty: ::shapewise::nn::Module));
                }
                // The field's span puts an error at the field; `self` must keep that of the method.
                let this = quote!(self);
                let child = quote_spanned!(ty.span()=> &#this.#member);
                quote!(_parts.child(#name, #child);)
            }
        });
    }
    let (ident, (params, args, bounds)) = (&input.ident, generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #params ::shapewise::nn::Module for #ident #args #bounds {
            fn visit<'module>(&'module self, _parts: &mut ::shapewise::nn::Parts<'module>) {
                #(#visits)*
            }
        }
    })
}

fn mentions_a_parameter(tokens: TokenStream, generics: &Generics) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => generics.type_params().any(|parameter| parameter.ident == ident),
        TokenTree::Group(group) => mentions_a_parameter(group.stream(), generics),
        _ => false,
    })
}
