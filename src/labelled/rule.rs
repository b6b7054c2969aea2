//! The formulas of gradient blocks, derived from the derivatives that a kernel op states.
//!
//! A block of order `k` is a derivative in `k` directions. Its formula has two inputs for each subset of them: input
//! `2 * subset + side` is that operand differentiated in the directions whose bits are set in `subset`.
use super::block::Block;
use super::chain::{self, MAX_ORDER, View};
use crate::autodiff::{Arg, Elementwise, Value};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::{Expr, SharedExpr, Var};
use std::sync::OnceLock;

/// A kernel op of two arguments, with the formulas derived from it so far.
pub struct Rule {
    pub(super) op: &'static str,
    formula: for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>,
    /// By which side is a number, if either is, and then by order.
    derived: [[OnceLock<Expr>; MAX_ORDER + 1]; 3],
}

impl Rule {
    pub(super) const fn new(op: &'static str, formula: for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>) -> Self {
        Self { op, formula, derived: [const { [const { OnceLock::new() }; MAX_ORDER + 1] }; 3] }
    }

    pub(super) fn on_blocks(&'static self, kind: Kind, lhs: &Block, rhs: &Block) -> Result<Block> {
        lhs.require_same_labels(self.op, rhs)?;
        Call { rule: self, kind, number: None }.run([lhs, rhs])
    }

    /// `side` is 0 for a number on the left, and 1 for one on the right.
    pub(super) fn with_number(&'static self, block: &Block, side: usize, number: Number) -> Result<Block> {
        Call { rule: self, kind: block.values.kind(), number: Some((side, number)) }.run([block, block])
    }
}

struct Call {
    rule: &'static Rule,
    kind: Kind,
    number: Option<(usize, Number)>,
}

impl Call {
    fn varies(&self, input: usize) -> bool {
        self.number.is_none_or(|(side, _)| input % 2 != side)
    }

    fn expr(&self, order: usize) -> &'static Expr {
        let build = || {
            Expr::new(2 << order, |inputs| {
                (0..order).fold((self.rule.formula)(inputs[0], inputs[1]), |y, direction| {
                    let known = 2 << direction;
                    y.tangent((0..known).filter(|&i| self.varies(i)).map(|i| (inputs[i], inputs[known + i])))
                })
            })
        };
        self.rule.derived[self.number.map_or(2, |(side, _)| side)][order].get_or_init(build)
    }

    /// Runs the formula of `order`. `operand` is asked only for the inputs that it reads.
    fn evaluate(&self, order: usize, operand: impl Fn(usize) -> Result<Value>) -> Result<Value> {
        let expr = self.expr(order);
        let read = |i| (self.varies(i) && expr.program.reads_input(i)).then(|| operand(i)).transpose();
        let values = (0..2 << order).map(read).collect::<Result<Vec<_>>>()?;
        let number = self.number.map_or(Number::Int(0), |(_, number)| number);
        let mut args =
            Vec::from_iter(values.iter().map(|value| value.as_ref().map_or(Arg::Number(number), Arg::Shared)));
        Elementwise::new(self.rule.op, SharedExpr::Static(expr), self.kind).run(&mut args)
    }

    /// The operands have the same labels. The one on the side of a number is not read.
    fn run(&self, operands: [&Block; 2]) -> Result<Block> {
        let is_linear = !(0..2).any(|i| self.varies(i) && self.expr(1).program.reads_input(i));
        if is_linear {
            return self.linear(operands, 0);
        }
        let op = self.rule.op;
        chain::walk(op, operands, &|views: &[View]| {
            self.evaluate(views.len().ilog2() as usize, |input| views[input / 2].values(op, input % 2))
        })
    }

    /// The slopes are constants, so a gradient of any depth needs no other block, and follows the first-order rule.
    fn linear(&self, operands: [&Block; 2], order: usize) -> Result<Block> {
        let mut block = operands[0].with_values(self.evaluate(order, |input| Ok(operands[input % 2].values.clone()))?);
        for parameter in operands[0].gradients.keys() {
            block.gradients.insert(parameter.clone(), self.linear(operands.map(|x| &x.gradients[parameter]), 1)?);
        }
        Ok(block)
    }
}
