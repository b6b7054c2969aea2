//! Checks on sizes that stable Rust cannot state as bounds. `const` assertions run them at `cargo build`.
//! Whatever a type leaves open passes here, and is checked at run time.

type Sizes = Option<&'static [Option<usize>]>;

pub(crate) const fn product(sizes: Sizes) -> Option<usize> {
    match sizes {
        Some([]) => Some(1),
        Some([Some(first), rest @ ..]) if let Some(rest) = product(Some(rest)) => first.checked_mul(rest),
        _ => None,
    }
}

pub(crate) const fn may_equal(a: Option<usize>, b: Option<usize>) -> bool {
    !matches!((a, b), (Some(a), Some(b)) if a != b)
}

const fn position(axis: isize, rank: usize) -> usize {
    (if axis < 0 { axis + rank as isize } else { axis }) as usize
}

/// Whether `a` and `b` may have the same sizes, on every axis but `except`.
const fn may_agree(a: Sizes, b: Sizes, except: Option<isize>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return true };
    let mut i = 0;
    while i < a.len() && i < b.len() {
        let exempt = matches!(except, Some(axis) if position(axis, a.len()) == i);
        if !exempt && !may_equal(a[i], b[i]) {
            return false;
        }
        i += 1;
    }
    a.len() == b.len()
}

pub(crate) const fn may_concat(a: Sizes, b: Sizes, out: Sizes, axis: isize) -> bool {
    if !(may_agree(a, b, Some(axis)) && may_agree(a, out, Some(axis)) && may_agree(b, out, Some(axis))) {
        return false;
    }
    let (Some(a), Some(b), Some(out)) = (a, b, out) else { return true };
    let at = position(axis, a.len());
    match (a[at], b[at]) {
        (Some(a), Some(b)) => may_equal(Some(a + b), out[at]),
        _ => true,
    }
}

pub(crate) const fn may_kron(a: Sizes, b: Sizes, out: Sizes) -> bool {
    let (Some(a), Some(b), Some(out)) = (a, b, out) else { return true };
    let mut i = 0;
    while i < a.len() && i < b.len() && i < out.len() {
        let fits = match (a[i], b[i]) {
            _ if i + 2 < a.len() => may_equal(a[i], b[i]) && may_equal(a[i], out[i]) && may_equal(b[i], out[i]),
            (Some(a), Some(b)) => may_equal(Some(a * b), out[i]),
            _ => true,
        };
        if !fits {
            return false;
        }
        i += 1;
    }
    a.len() == b.len() && a.len() == out.len()
}
