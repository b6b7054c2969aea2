//! The Python literals that an npy header is written in.

#[derive(Debug, PartialEq)]
pub(super) enum Literal<'a> {
    Text(&'a str),
    /// A number, `True`, `False` or `None`.
    Word(&'a str),
    /// A tuple or a list.
    Sequence(Vec<Self>),
    Dict(Vec<(Self, Self)>),
}

/// Deeper than any element type needs, and shallow enough for any stack.
const MAX_DEPTH: usize = 32;

pub(super) fn parse(mut text: &str) -> Option<Literal<'_>> {
    value(&mut text, 0).filter(|_| text.trim().is_empty())
}

/// Skips `sign` and the space before it, if it comes next.
fn eat(text: &mut &str, sign: char) -> bool {
    text.trim_start().strip_prefix(sign).map(|rest| *text = rest).is_some()
}

fn value<'a>(text: &mut &'a str, depth: usize) -> Option<Literal<'a>> {
    if depth > MAX_DEPTH {
        return None;
    }
    if eat(text, '{') {
        let entry =
            |text: &mut &'a str| Some((value(text, depth + 1).filter(|_| eat(text, ':'))?, value(text, depth + 1)?));
        return items(text, '}', entry).map(Literal::Dict);
    }
    if let Some((_, close)) = [('(', ')'), ('[', ']')].into_iter().find(|&(open, _)| eat(text, open)) {
        return items(text, close, |text| value(text, depth + 1)).map(Literal::Sequence);
    }
    // Python 2 wrote `u'text'`.
    *text = text.trim_start().strip_prefix('u').filter(|rest| rest.starts_with(['\'', '"'])).unwrap_or(text);
    if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| eat(text, quote)) {
        let mut escaped = false;
        let closes = |sign: char| {
            let plain = !escaped;
            escaped = plain && sign == '\\';
            plain && sign == quote
        };
        let (inside, rest) = text.split_once(closes)?;
        *text = rest;
        return Some(Literal::Text(inside));
    }
    let start = text.trim_start();
    let (word, rest) = start.split_at(
        start.find(|sign: char| !(sign.is_ascii_alphanumeric() || "+-.".contains(sign))).unwrap_or(start.len()),
    );
    *text = rest;
    (!word.is_empty()).then_some(Literal::Word(word))
}

fn items<'a, X>(text: &mut &'a str, close: char, item: impl Fn(&mut &'a str) -> Option<X>) -> Option<Vec<X>> {
    let mut all = Vec::new();
    while !eat(text, close) {
        all.push(item(text)?);
        if !eat(text, ',') {
            return eat(text, close).then_some(all);
        }
    }
    Some(all)
}
