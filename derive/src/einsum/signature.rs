//! The local function of an expansion, built a parameter and a bound at a time.
use super::Call;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;

/// The most axes of a tuple shape. A result with more has a `DynShape`.
const MAX_TUPLE: usize = 6;

pub struct Signature<'a> {
    call: &'a Call,
    /// The path of `shapewise::shape`.
    pub shape: TokenStream,
    traits: TokenStream,
    generics: Vec<TokenStream>,
    parameters: Vec<TokenStream>,
    arguments: Vec<TokenStream>,
    bounds: Vec<TokenStream>,
}

/// A tensor parameter, and its types.
pub struct Operand {
    pub name: Ident,
    pub elem: Ident,
    pub tape: Ident,
    /// The shape that `...` stands for, or `()`.
    pub leading: TokenStream,
    /// The dimension of each other axis.
    pub axes: Vec<TokenStream>,
}

impl<'a> Signature<'a> {
    pub fn new(call: &'a Call) -> Self {
        let library = &call.library;
        let (shape, generics) = (quote!(#library::shape), vec![quote!(D: #library::Device)]);
        Self { call, shape, generics, traits: quote!(), parameters: vec![], arguments: vec![], bounds: vec![] }
    }

    pub fn generic(&mut self, declaration: TokenStream) {
        self.generics.push(declaration);
    }

    pub fn bound(&mut self, bound: TokenStream) {
        self.bounds.push(bound);
    }

    /// Returns the parameter's name.
    pub fn parameter(&mut self, ty: TokenStream, argument: TokenStream) -> Ident {
        let name = format_ident!("__argument{}", self.parameters.len());
        self.parameters.push(quote!(#name: #ty));
        self.arguments.push(argument);
        name
    }

    /// Adds a tensor of `rank` axes, or of at least so many if an `ellipsis` follows some of them. `requirement` says
    /// so in words.
    pub fn operand(&mut self, argument: &Expr, rank: usize, ellipsis: Option<usize>, requirement: &str) -> Operand {
        let (library, shape, number) = (&self.call.library, self.shape.clone(), self.parameters.len() + 1);
        let [own_shape, elem, tape, term] = ["S", "E", "T", "__Term"].map(|prefix| format_ident!("{prefix}{number}"));
        let axes: Vec<_> = (0..rank).map(|axis| format_ident!("Axis{axis}")).collect();
        let impls = match ellipsis {
            None => self.exact_axes(&term, &axes),
            Some(0) => self.trailing_axes(&term, &axes),
            Some(before) => self.axes_around(&term, &axes, before),
        };
        let message = format!("{}: {requirement}, but the shape is `{{Self}}`", self.call.op);
        self.traits.extend(quote! {
            #[diagnostic::on_unimplemented(message = #message, label = "this has another number of axes")]
            trait #term {
                type Leading: #shape::Shape;
                #(type #axes: #shape::Dim;)*
            }
            #impls
        });
        self.generic(quote!(#own_shape: #shape::Shape + #term));
        self.generic(quote!(#elem: #library::dtype::Dtype));
        self.generic(quote!(#tape: #library::tape::Tape));
        // Deref coercion takes off this `&` where the caller wrote one too.
        let place = Span::call_site().located_at(syn::spanned::Spanned::span(argument));
        let borrowed = quote_spanned!(place=> &(#argument));
        Operand {
            name: self.parameter(quote!(&#library::Tensor<#own_shape, #elem, D, #tape>), borrowed),
            elem,
            tape,
            leading: quote!(<#own_shape as #term>::Leading),
            axes: axes.iter().map(|axis| quote!(<#own_shape as #term>::#axis)).collect(),
        }
    }

    fn exact_axes(&self, term: &Ident, axes: &[Ident]) -> TokenStream {
        let shape = &self.shape;
        quote! {
            #[diagnostic::do_not_recommend]
            impl<#(#axes: #shape::Dim),*> #term for (#(#axes,)*) {
                type Leading = ();
                #(type #axes = #axes;)*
            }
            #[diagnostic::do_not_recommend]
            impl #term for #shape::DynShape {
                type Leading = ();
                #(type #axes = usize;)*
            }
        }
    }

    /// For an ellipsis that follows `before` of the axes: one implementation for each rank that it may have.
    fn axes_around(&self, term: &Ident, axes: &[Ident], before: usize) -> TokenStream {
        let (shape, (first, last)) = (&self.shape, axes.split_at(before));
        let tuples = (axes.len()..=MAX_TUPLE).map(|rank| {
            let middle: Vec<_> = (axes.len()..rank).map(|axis| format_ident!("Axis{axis}")).collect();
            quote! {
                #[diagnostic::do_not_recommend]
                impl<#(#axes: #shape::Dim,)* #(#middle: #shape::Dim),*> #term for (#(#first,)* #(#middle,)* #(#last,)*) {
                    type Leading = (#(#middle,)*);
                    #(type #axes = #axes;)*
                }
            }
        });
        quote! {
            #(#tuples)*
            #[diagnostic::do_not_recommend]
            impl #term for #shape::DynShape {
                type Leading = Self;
                #(type #axes = usize;)*
            }
        }
    }

    /// Takes axes off the end with `Matrices` and `Axis<-1>`, the bounds that code generic over a shape already has.
    fn trailing_axes(&self, term: &Ident, axes: &[Ident]) -> TokenStream {
        let shape = &self.shape;
        let (mut rest, mut bounds, mut types) = (quote!(S), Vec::new(), Vec::new());
        for last in axes.rchunks(2) {
            let bound = if last.len() == 2 { quote!(#shape::Matrices) } else { quote!(#shape::Axis<-1>) };
            let parts = quote!(<#rest as #bound>);
            bounds.push(quote!(#rest: #bound));
            if let [rows, cols] = last {
                types.push(quote!(type #rows = #parts::Rows; type #cols = #parts::Cols;));
                rest = quote!(#parts::Batch);
            } else {
                types.push(quote!(#(type #last = #parts::Dim;)*));
                rest = quote!(#parts::Removed);
            }
        }
        quote! {
            #[diagnostic::do_not_recommend]
            impl<S: #shape::Shape> #term for S where #(#bounds),* {
                type Leading = #rest;
                #(#types)*
            }
        }
    }

    /// Declares the trait `name<Other, const ..>`, which holds where `condition` does of `This` and `Other`.
    pub fn check(&mut self, name: &Ident, constants: &[Ident], condition: TokenStream, message: &str, label: &str) {
        let message = format!("{}: {message}", self.call.op);
        self.traits.extend(quote! {
            #[diagnostic::on_unimplemented(message = #message, label = #label)]
            trait #name<Other, #(const #constants: usize),*> {}
            #[diagnostic::do_not_recommend]
            impl<This, Other, #(const #constants: usize),*> #name<Other, #(#constants),*> for This where #condition {}
        });
    }

    /// The shape of `axes`, after those of the shape `leading`.
    pub fn shape_of(&self, leading: Option<&TokenStream>, axes: &[TokenStream]) -> TokenStream {
        let shape = &self.shape;
        match leading {
            Some(leading) => {
                axes.iter().fold(leading.clone(), |rest, axis| quote!(<#rest as #shape::Shape>::Push<#axis>))
            }
            None if axes.len() <= MAX_TUPLE => quote!((#(#axes,)*)),
            None => quote!(#shape::DynShape),
        }
    }

    /// The function, and its call. It parses a `parsed` from these `inputs` once, and then calls its method `run`.
    pub fn finish(
        self,
        (shape, elem, tape): (TokenStream, Ident, Ident),
        parsed: TokenStream,
        inputs: TokenStream,
        run: TokenStream,
    ) -> TokenStream {
        let Self { call: Call { library, op, .. }, traits, generics, parameters, arguments, bounds, .. } = self;
        let (function, hidden) = (format_ident!("__{op}"), quote!(#library::ops::__einsum));
        quote!({
            #traits
            #[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::multiple_bound_locations)]
            fn #function<#(#generics),*>(#(#parameters),*) -> #library::Result<#library::Tensor<#shape, #elem, D, #tape>>
            where
                #(#bounds),*
            {
                static PATTERN: ::std::sync::LazyLock<#hidden::#parsed> =
                    ::std::sync::LazyLock::new(|| #hidden::or_panic(#hidden::#parsed::parse(#inputs)));
                PATTERN.#run
            }
            #function(#(#arguments),*)
        })
    }
}
