//! Parsing `#[module(..)]` on a field.
use syn::ext::IdentExt;
use syn::{Error, Field, LitStr, Member};

pub struct Attributes {
    pub role: Role,
    pub keep_dtype: bool,
    pub keep_device: bool,
}

/// What a field is to its module.
pub enum Role {
    /// A module whose parts get this prefix, which is empty for `flatten`.
    Child(String),
    /// `skip`.
    Plain,
    /// `skip, mutable`.
    Mutable,
}

const EXPECTED: &str =
    "expected `rename = \"name\"`, `flatten`, `skip`, `skip, mutable`, `keep_dtype` or `keep_device`";

impl Attributes {
    pub fn of(field: &Field, member: &Member) -> syn::Result<Self> {
        let [mut skip, mut mutable, mut flatten, mut keep_dtype, mut keep_device] = [false; 5];
        let mut rename = None;
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
            attribute.parse_nested_meta(|meta| {
                match meta.path.get_ident().map(ToString::to_string).as_deref() {
                    Some("skip") => skip = true,
                    Some("mutable") => mutable = true,
                    Some("flatten") => flatten = true,
                    Some("keep_dtype") => keep_dtype = true,
                    Some("keep_device") => keep_device = true,
                    Some("rename") => rename = Some(meta.value()?.parse::<LitStr>()?.value()),
                    _ => return Err(meta.error(EXPECTED)),
                }
                Ok(())
            })?;
        }
        let refuse = |message| Err(Error::new_spanned(field, message));
        let role = match (skip, mutable) {
            _ if flatten && (skip || rename.is_some()) => {
                return refuse("`flatten` cannot be combined with `rename` or `skip`");
            }
            (false, true) => return refuse("only a skipped field can be `mutable`; write `skip, mutable`"),
            (true, true) => Role::Mutable,
            (true, false) => Role::Plain,
            (false, false) if flatten => Role::Child(String::new()),
            (false, false) => Role::Child(rename.unwrap_or_else(|| match member {
                Member::Named(ident) => ident.unraw().to_string(),
                Member::Unnamed(position) => position.index.to_string(),
            })),
        };
        Ok(Self { role, keep_dtype, keep_device })
    }
}
