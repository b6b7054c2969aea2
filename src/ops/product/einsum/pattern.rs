//! The parser of patterns. Its source is in `shapewise-derive`, whose macros parse with it too.
shapewise_derive::pattern_module!();

pub(super) fn invalid_pattern(op: &'static str, pattern: &str, fault: &Malformed) -> crate::Error {
    crate::Error::InvalidPattern { op, reason: fault.shown_in(pattern) }
}
