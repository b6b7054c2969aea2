//! The parser of the patterns of `einsum`, `rearrange`, `reduce` and `repeat`.
//!
//! The macros and the run-time forms both use it. A macro crate can export only macros, so shapewise gets this file
//! from `pattern_module!`, and it may use nothing but `std`.
use std::ops::Range;

/// The most bytes in a pattern.
pub const MAX_LEN: usize = 1024;
/// The most axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The most labels in a pattern. With the axes of an ellipsis, a set of them is the bits of a `u64`.
pub const MAX_LABELS: usize = 64 - MAX_RANK;
/// The most operands of an `einsum`.
pub const MAX_OPERANDS: usize = 64;

/// A label, as its position in the pattern's list of [`Name`]s.
pub type Label = u8;

/// How a label is spelled, and the bytes of the pattern where it first appears.
pub struct Name {
    pub text: String,
    pub at: Range<usize>,
}

/// What is wrong with a pattern, and at which bytes.
#[derive(Debug)]
pub struct Malformed {
    pub at: Range<usize>,
    pub reason: String,
}

/// The place of a fault that no one part of the pattern is to blame for.
const WHOLE: Range<usize> = 0..usize::MAX;

type Parsed<T> = Result<T, Malformed>;

fn malformed<T>(at: &Range<usize>, reason: impl Into<String>) -> Parsed<T> {
    Err(Malformed { at: at.clone(), reason: reason.into() })
}

impl Malformed {
    /// The reason, then the part of `pattern` around the fault, with carets under it.
    pub fn shown_in(&self, pattern: &str) -> String {
        const CONTEXT: usize = 48;
        let start = pattern.floor_char_boundary(self.at.start.saturating_sub(CONTEXT));
        let end = pattern.floor_char_boundary(self.at.start + CONTEXT);
        let width = |bytes: Range<usize>| pattern.get(bytes).map_or(0, |text| text.chars().count());
        let before = if start > 0 { "[..] " } else { "" };
        let after = if end < pattern.len() { " [..]" } else { "" };
        let line = pattern[start..end].replace(char::is_control, " ");
        let indent = " ".repeat(before.len() + width(start..self.at.start));
        let carets = "^".repeat(width(self.at.start..self.at.end.min(end)).max(1));
        format!("{}\n  {before}{line}{after}\n  {indent}{carets}", self.reason)
    }
}

/// A count with its noun, as in "1 axis" and "2 axes".
pub fn counted(count: usize, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "axis") => format!("{count} axes"),
        _ => format!("{count} {noun}s"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Number(&'a str),
    Ellipsis,
    Comma,
    Open,
    Close,
    Arrow,
}

type Located<'a> = (Token<'a>, Range<usize>);

/// The tokens before the arrow, and those after it.
fn sides(pattern: &str) -> Parsed<[Vec<Located<'_>>; 2]> {
    let end = pattern.len()..pattern.len();
    one_or_two_sides(pattern)?.try_into().or_else(|_| malformed(&end, "expected `->`, and then the axes of the result"))
}

fn one_or_two_sides(pattern: &str) -> Parsed<Vec<Vec<Located<'_>>>> {
    if pattern.len() > MAX_LEN {
        return malformed(&WHOLE, format!("a pattern has at most {MAX_LEN} bytes, and this has {}", pattern.len()));
    }
    let mut sides = vec![Vec::new()];
    let mut rest = pattern.trim_ascii_start();
    while let Some(first) = rest.chars().next() {
        let start = pattern.len() - rest.len();
        let word = &rest[..rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len())];
        let (token, len) = match first {
            ',' => (Token::Comma, 1),
            '(' => (Token::Open, 1),
            ')' => (Token::Close, 1),
            '.' if rest.starts_with("...") => (Token::Ellipsis, 3),
            '-' if rest.starts_with("->") => (Token::Arrow, 2),
            'a'..='z' | 'A'..='Z' => (Token::Word(word), word.len()),
            '0'..='9' if word.bytes().all(|byte| byte.is_ascii_digit()) => (Token::Number(word), word.len()),
            '0'..='9' | '_' => return malformed(&(start..start + word.len()), "a name begins with a letter"),
            '.' => return malformed(&(start..start), "an ellipsis is three dots"),
            '-' | '>' => return malformed(&(start..start), "the arrow is written `->`"),
            _ => return malformed(&(start..start), format!("{first:?} has no meaning in a pattern")),
        };
        match (token, &mut sides[..]) {
            (Token::Arrow, [_]) => sides.push(Vec::new()),
            (Token::Arrow, _) => return malformed(&(start..start + len), "a pattern has only one `->`"),
            (_, sides) => sides[sides.len() - 1].push((token, start..start + len)),
        }
        rest = rest[len..].trim_ascii_start();
    }
    Ok(sides)
}

fn find(names: &[Name], text: &str) -> Option<Label> {
    names.iter().position(|name| name.text == text).map(|label| label as Label)
}

fn add(names: &mut Vec<Name>, text: &str, at: &Range<usize>) -> Parsed<Label> {
    if names.len() == MAX_LABELS {
        return malformed(at, format!("a pattern has at most {MAX_LABELS} different labels"));
    }
    names.push(Name { text: text.into(), at: at.clone() });
    Ok(names.len() as Label - 1)
}

fn require_room(axes: usize, at: &Range<usize>) -> Parsed<()> {
    if axes < MAX_RANK { Ok(()) } else { malformed(at, format!("a tensor has at most {MAX_RANK} axes")) }
}

/// The labels of one tensor's axes, apart from those that an ellipsis stands for.
#[derive(Default)]
pub struct Term {
    /// If the term has an ellipsis, the number of labels before it.
    pub ellipsis: Option<usize>,
    pub labels: Vec<Label>,
}

/// The pattern of an `einsum`.
pub struct Equation {
    pub names: Vec<Name>,
    pub operands: Vec<Term>,
    pub result: Term,
}

impl Equation {
    pub fn parse(pattern: &str) -> Parsed<Self> {
        let mut sides = one_or_two_sides(pattern)?;
        if !sides.iter().any(|side| spells_words(side)) {
            sides = sides.into_iter().map(|side| side.into_iter().flat_map(letters).collect()).collect();
        }
        let mut equation = Self { names: Vec::new(), operands: vec![Term::default()], result: Term::default() };
        for (token, at) in &sides[0] {
            equation.read_operands(*token, at)?;
        }
        let has_ellipsis = equation.operands.iter().any(|term| term.ellipsis.is_some());
        let Some(right) = sides.get(1) else { return equation.with_implicit_result(has_ellipsis) };
        for (token, at) in right {
            match *token {
                Token::Comma => return malformed(at, "there is only one result"),
                Token::Word(text) => match find(&equation.names, text) {
                    None => return malformed(at, format!("the result has `{text}`, but no operand does")),
                    Some(label) if equation.result.labels.contains(&label) => {
                        return malformed(at, format!("the result has `{text}` twice"));
                    }
                    Some(_) => {}
                },
                _ => {}
            }
            equation.result.read(*token, at, &mut equation.names)?;
        }
        if has_ellipsis && equation.result.ellipsis.is_none() {
            let start = right.first().map_or(pattern.len(), |(_, at)| at.start);
            return malformed(&(start..start), "an operand has `...`, so the result must have it too");
        }
        Ok(equation)
    }

    /// As in NumPy, a pattern with no arrow keeps the ellipsis, and then the labels that appear once, sorted.
    fn with_implicit_result(mut self, has_ellipsis: bool) -> Parsed<Self> {
        let all: Vec<Label> = self.operands.iter().flat_map(|term| term.labels.iter().copied()).collect();
        let is_single = |label: &Label| all.iter().filter(|other| *other == label).count() == 1;
        let mut labels: Vec<Label> = all.iter().copied().filter(is_single).collect();
        labels.sort_by_key(|&label| &self.names[usize::from(label)].text);
        require_room(labels.len().saturating_sub(1), &WHOLE)?;
        self.result = Term { ellipsis: has_ellipsis.then_some(0), labels };
        Ok(self)
    }

    /// Whether there is nothing to multiply or sum, so that any element type will do.
    pub fn only_moves_elements(&self) -> bool {
        self.operands.len() == 1 && self.result.labels.len() == self.names.len()
    }

    fn read_operands(&mut self, token: Token, at: &Range<usize>) -> Parsed<()> {
        let count = self.operands.len();
        match token {
            Token::Comma if count == MAX_OPERANDS => malformed(at, format!("there are at most {count} operands")),
            Token::Comma => {
                self.operands.push(Term::default());
                Ok(())
            }
            _ => self.operands[count - 1].read(token, at, &mut self.names),
        }
    }
}

impl Term {
    fn read(&mut self, token: Token, at: &Range<usize>, names: &mut Vec<Name>) -> Parsed<()> {
        match token {
            Token::Ellipsis if self.ellipsis.is_none() => self.ellipsis = Some(self.labels.len()),
            Token::Ellipsis => return malformed(at, "a term has at most one `...`"),
            Token::Word(text) => {
                require_room(self.labels.len(), at)?;
                self.labels.push(find(names, text).map_or_else(|| add(names, text, at), Ok)?);
            }
            Token::Number(_) => return malformed(at, "a label begins with a letter"),
            _ => return malformed(at, "einsum has no groups; split or merge axes with `rearrange`"),
        }
        Ok(())
    }

    /// The rank that operand `number` must have, in words. The spaces show how its term was read.
    pub fn requirement(&self, number: usize, names: &[Name]) -> String {
        let mut words: Vec<&str> = self.labels.iter().map(|&label| &*names[usize::from(label)].text).collect();
        self.ellipsis.into_iter().for_each(|before| words.insert(before, "..."));
        let (term, at_least) = (words.join(" "), if self.ellipsis.is_some() { "at least " } else { "" });
        format!("operand {number} needs {at_least}{} for `{term}`", counted(self.labels.len(), "axis"))
    }
}

/// Whether labels are words, as in einops, and not letters, as in NumPy: a term has a space within it, or a label has
/// a digit or an underscore.
fn spells_words(side: &[Located]) -> bool {
    let spaced = |pair: &[Located]| match pair {
        [(Token::Word(_) | Token::Ellipsis, first), (Token::Word(_), second)]
        | [(Token::Word(_), first), (Token::Ellipsis, second)] => first.end < second.start,
        _ => false,
    };
    let more_than_letters =
        |(token, _): &Located| matches!(token, Token::Word(word) if word.contains(|c: char| !c.is_alphabetic()));
    side.windows(2).any(spaced) || side.iter().any(more_than_letters)
}

fn letters((token, at): Located) -> Vec<Located> {
    let Token::Word(word) = token else { return vec![(token, at)] };
    (0..word.len()).map(|i| (Token::Word(&word[i..=i]), at.start + i..at.start + i + 1)).collect()
}

/// Which of the three ops of einops a pattern is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Both sides have the same labels.
    Rearrange,
    /// The left may have more.
    Reduce,
    /// The right may have more.
    Repeat,
}

impl Form {
    /// The name of the op.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rearrange => "rearrange",
            Self::Reduce => "reduce",
            Self::Repeat => "repeat",
        }
    }
}

/// The labels that make up one axis, slowest first. An axis of size 1 has none.
pub struct Group {
    pub labels: Vec<Label>,
    pub at: Range<usize>,
}

/// The pattern of a `rearrange`, `reduce` or `repeat`. Each number in it is a label of its own.
pub struct Rearrangement {
    pub names: Vec<Name>,
    /// The labels that are numbers, with their sizes.
    pub numbers: Vec<(Label, usize)>,
    pub left: Vec<Group>,
    pub right: Vec<Group>,
}

impl Rearrangement {
    pub fn parse(pattern: &str, form: Form) -> Parsed<Self> {
        let [left, right] = sides(pattern)?;
        let mut parsed = Self { names: Vec::new(), numbers: Vec::new(), left: Vec::new(), right: Vec::new() };
        parsed.left = parsed.read_side(&left)?;
        parsed.right = parsed.read_side(&right)?;
        for (label, Name { text, at }) in (0..).zip(&parsed.names) {
            let is_in = |side: &[Group]| side.iter().any(|group| group.labels.contains(&label));
            let (side, allowed, verb) = match (is_in(&parsed.left), is_in(&parsed.right)) {
                (true, true) => continue,
                (true, false) => ("left", Form::Reduce, "remove"),
                (false, _) => ("right", Form::Repeat, "add"),
            };
            if form != allowed {
                let way_out = format!("to {verb} an axis, use `{}`", allowed.name());
                return malformed(at, format!("`{text}` is only on the {side}; {way_out}"));
            }
        }
        Ok(parsed)
    }

    fn read_side(&mut self, tokens: &[Located]) -> Parsed<Vec<Group>> {
        let (mut groups, mut is_open) = (Vec::<Group>::new(), false);
        for (token, at) in tokens {
            match token {
                Token::Comma => return malformed(at, "there is only one tensor; spaces part its axes"),
                Token::Ellipsis => return malformed(at, "only `einsum` takes `...`; name every axis"),
                Token::Open if is_open => return malformed(at, "a group cannot hold another group"),
                Token::Close if !is_open => return malformed(at, "this `)` closes no group"),
                _ if !is_open => {
                    require_room(groups.len(), at)?;
                    groups.push(Group { labels: Vec::new(), at: at.clone() });
                }
                _ => {}
            }
            is_open = *token == Token::Open || (is_open && *token != Token::Close);
            let label = self.label_of(*token, at)?;
            if let Some(label) = label.filter(|label| groups.iter().any(|group| group.labels.contains(label))) {
                return malformed(at, format!("`{}` is twice on one side", self.names[usize::from(label)].text));
            }
            let group = groups.last_mut().expect("a token begins a group, or is in one");
            group.labels.extend(label);
            group.at.end = at.end;
        }
        match groups.last() {
            Some(group) if is_open => malformed(&(group.at.start..group.at.start), "this `(` is never closed"),
            _ => Ok(groups),
        }
    }

    fn label_of(&mut self, token: Token, at: &Range<usize>) -> Parsed<Option<Label>> {
        Ok(match token {
            Token::Word(text) => Some(find(&self.names, text).map_or_else(|| add(&mut self.names, text, at), Ok)?),
            Token::Number(digits) => match digits.parse() {
                Ok(1) => None,
                Ok(size) => {
                    let label = add(&mut self.names, digits, at)?;
                    self.numbers.push((label, size));
                    Some(label)
                }
                Err(_) => return malformed(at, "this size is too large"),
            },
            _ => None,
        })
    }

    /// The rank that the operand must have, in words. `pattern` is the text that was parsed.
    pub fn requirement(&self, pattern: &str) -> String {
        let left = pattern.split_once("->").map_or(pattern, |(left, _)| left.trim_ascii());
        format!("the tensor needs {} for `{left}`", counted(self.left.len(), "axis"))
    }

    /// The labels of the names whose sizes the caller gives.
    pub fn labels_of<'a>(&self, given: impl IntoIterator<Item = &'a str>) -> Parsed<Vec<Label>> {
        let mut labels = Vec::new();
        for text in given {
            let Some(label) = find(&self.names, text).filter(|_| text.starts_with(char::is_alphabetic)) else {
                return malformed(&WHOLE, format!("a size is given for `{text:.64}`, which is no name in the pattern"));
            };
            if labels.contains(&label) {
                return malformed(&self.names[usize::from(label)].at, format!("the size of `{text}` is given twice"));
            }
            labels.push(label);
        }
        Ok(labels)
    }

    /// Checks that the sizes of the operand and of the `given` labels settle all the others.
    pub fn require_sizes(&self, given: &[Label]) -> Parsed<()> {
        let is_unknown = |label: &&Label| !given.contains(label) && self.numbers.iter().all(|(own, _)| own != *label);
        let name = |label: &Label| &self.names[usize::from(*label)];
        for group in &self.left {
            let mut unknown = group.labels.iter().filter(is_unknown).map(|label| &name(label).text);
            if let (Some(a), Some(b)) = (unknown.next(), unknown.next()) {
                return malformed(
                    &group.at,
                    format!("the sizes of `{a}` and `{b}` are both unknown; give one of them"),
                );
            }
        }
        let is_new = |label: &&Label| !self.left.iter().any(|group| group.labels.contains(label));
        match self.right.iter().flat_map(|group| &group.labels).filter(is_new).find(is_unknown).map(name) {
            Some(Name { text, at }) => malformed(at, format!("`{text}` is a new axis; give its size")),
            None => Ok(()),
        }
    }
}
