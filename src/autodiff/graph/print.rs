//! The graph behind a value, as text and for Graphviz.
use super::node::{Edge, Node, Saved};
use crate::autodiff::{Spec, Value};
use crate::dtype::Number;
use std::collections::HashSet;
use std::fmt::{self, Write};

/// The ops that made a tensor, from [`Tensor::graph`](crate::Tensor::graph).
///
/// It prints a line for each traced value, oldest first: its number, element type and sizes, then the op with its
/// operands and attributes. A step of a larger op ends with the name of that op. An untraced operand is `constant`.
/// The text is for people to read, and may change between releases.
#[derive(Clone)]
pub struct Graph {
    lines: Vec<Line>,
}

#[derive(Clone)]
struct Line {
    spec: Spec,
    /// `mul(%0, 2.0)`.
    op: String,
    /// The lines of its traced operands.
    operands: Vec<usize>,
}

impl Graph {
    pub(crate) fn of(value: &Value) -> Self {
        let link = value.link();
        let Some(root) = link.node() else {
            return Self { lines: vec![Line { spec: value.spec(), op: "constant".into(), operands: Vec::new() }] };
        };
        let (mut nodes, mut seen, mut unvisited) = (Vec::new(), HashSet::new(), vec![root]);
        while let Some(node) = unvisited.pop() {
            if seen.insert(node.id) {
                nodes.push(node);
                unvisited.extend(node.edges.iter().filter_map(|edge| edge.link.node()));
            }
        }
        crate::order::sort_by(&mut nodes, |a, b| a.id.cmp(&b.id));
        let line_of = |edge: &Edge| nodes.binary_search_by_key(&edge.link.id()?, |node| node.id).ok();
        let line = |node: &Node| Line {
            spec: node.spec,
            op: describe(node, line_of),
            operands: node.edges.iter().filter_map(line_of).collect(),
        };
        Self { lines: nodes.iter().copied().map(line).collect() }
    }

    /// The graph in Graphviz's DOT language. `dot -Tsvg` draws it.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n  node [shape=box, fontname=monospace];\n");
        for (number, Line { spec, op, operands }) in self.lines.iter().enumerate() {
            // Users name their own ops. In a label, Graphviz reads backslashes, quotes and HTML entities.
            let op = op.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            let _ = writeln!(dot, "  n{number} [label=\"%{number}: {spec:?}\\n{op}\"];");
            operands.iter().for_each(|operand| _ = writeln!(dot, "  n{operand} -> n{number};"));
        }
        dot + "}\n"
    }
}

fn describe(node: &Node, line_of: impl Fn(&Edge) -> Option<usize>) -> String {
    // A line break in a user's name for an op must not look like another node.
    let one_line = |name: &str| name.replace(char::is_control, " ");
    let mut text = one_line(node.rule.name());
    if node.edges.is_empty() {
        return text;
    }
    let operand = |edge: &Edge| match (line_of(edge), &edge.saved) {
        (Some(line), _) => format!("%{line}"),
        (None, Saved::Number(Number::Int(number))) => number.to_string(),
        (None, Saved::Number(Number::Float(number))) => format!("{number:?}"),
        (None, _) => "constant".into(),
    };
    let _ = write!(text, "({})", node.edges.iter().map(operand).collect::<Vec<_>>().join(", "));
    if let Some((_type_name, attributes)) = node.rule.debug_text().split_once(' ') {
        let _ = write!(text, " {attributes}");
    }
    if node.name != node.rule.name() {
        let _ = write!(text, " in {}", one_line(node.name));
    }
    text
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (number, Line { spec, op, .. }) in self.lines.iter().enumerate() {
            write!(f, "{}%{number}: {spec:?} = {op}", if number == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
