//! Lining up the rows of a gradient with those of the lower-order blocks that the chain rule needs.
//!
//! A row of the gradient `q` of the gradient `p` needs a row of the values, of `p`, and of the first-order `q`. The
//! first two follow from the `sample` columns. The third is the row of `q` with the same sample and the same further
//! columns. In general there is one block for each subset of the parameters.
use super::Labels;
use super::block::Block;
use super::distinct::Distinct;
use super::rows::Positions;
use crate::autodiff::Value;
use crate::error::{Error, Result};
use crate::fallible::listed;
use std::iter::{once, repeat_n};

/// The highest order of gradient that the chain rule follows. Order 5 would need a formula of 64 inputs.
pub(super) const MAX_ORDER: usize = 4;

/// One block of each operand, as seen from the rows of a block of the result.
pub(super) struct View<'a> {
    blocks: [&'a Block; 2],
    /// The parameters that lead to these blocks.
    path: Vec<&'a str>,
    rows: Positions,
    /// The sizes of a row, with 1 for each axis that only the result has.
    row_sizes: Vec<usize>,
}

impl View<'_> {
    /// The values of one operand, ready to broadcast against the result.
    pub(super) fn values(&self, op: &'static str, side: usize) -> Result<Value> {
        let sizes = [&[self.rows.len()], &self.row_sizes[..]].concat();
        super::rows::picked(op, &self.blocks[side].values, 0, &self.rows)?.reshape(op, &sizes)
    }

    fn own_components<'b>(&self, gradient: &'b Block) -> &'b [Labels] {
        &gradient.components[..gradient.components.len() - self.blocks[0].components.len()]
    }
}

/// Computes the values of a block of the result, from one view per subset of its parameters. The full set is last.
type Evaluate<'f> = &'f dyn Fn(&[View]) -> Result<Value>;

/// The result of an op on two blocks of the same labels, with its gradients at every depth.
pub(super) fn walk(op: &'static str, blocks: [&Block; 2], evaluate: Evaluate) -> Result<Block> {
    let Block { samples, values, .. } = blocks[0];
    let rows = listed(op, (0..samples.len()).map(Some))?;
    let root = View { blocks, path: Vec::new(), rows, row_sizes: values.dims()[1..].into() };
    descend(op, &[root], samples.clone(), evaluate)
}

fn descend(op: &'static str, views: &[View], samples: Labels, evaluate: Evaluate) -> Result<Block> {
    let whole = &views[views.len() - 1];
    let mut block = Block { samples, ..whole.blocks[0].with_values(evaluate(views)?) };
    for parameter in whole.blocks[0].gradients.keys() {
        if whole.path.len() == MAX_ORDER {
            return Err(Error::NoDerivative { op, reason: "the chain rule follows gradient blocks at most 4 deep" });
        }
        let steps = views.iter().map(|view| Step::new(op, view, whole, parameter)).collect::<Result<Vec<_>>>()?;
        let samples = completed_samples(op, &steps)?;
        let extra = whole.own_components(&whole.blocks[0].gradients[parameter]).len();
        let without = views.iter().map(|view| {
            Ok(View {
                blocks: view.blocks,
                path: view.path.clone(),
                rows: listed(op, samples.parent_rows().map(|row| view.rows[row]))?,
                row_sizes: repeat_n(1, extra).chain(view.row_sizes.iter().copied()).collect(),
            })
        });
        let deeper: Vec<_> = without.chain(steps.iter().map(|step| step.view(op, &samples))).collect::<Result<_>>()?;
        block.gradients.insert(parameter.clone(), descend(op, &deeper, samples, evaluate)?);
    }
    Ok(block)
}

/// From the blocks of a view to their gradients by one more parameter.
struct Step<'v, 'a> {
    from: &'v View<'a>,
    parameter: &'a str,
    blocks: [&'a Block; 2],
    /// The result's column for each sample column of these gradients, or `None` if they have the result's parameters.
    columns: Option<Vec<usize>>,
}

impl<'v, 'a> Step<'v, 'a> {
    fn new(op: &'static str, from: &'v View<'a>, whole: &View<'a>, parameter: &'a str) -> Result<Self> {
        let refuse = |why: String| {
            let [target, needed] = [whole, from].map(|view| [&view.path[..], &[parameter]].concat().join("/"));
            Error::labels(op, format!("the gradient {target:?} needs the gradient {needed:?}, {why}"))
        };
        let [Some(lhs), Some(rhs)] = from.blocks.map(|block| block.gradients.get(parameter)) else {
            return Err(refuse("which is missing".into()));
        };
        let mut step = Self { from, parameter, blocks: [lhs, rhs], columns: None };
        if from.path.len() == whole.path.len() {
            return Ok(step);
        }
        // A second derivative by one parameter must name its components anew, so only their entries can be compared.
        let target = &whole.blocks[0].gradients[parameter];
        let [own, wanted] = [from.own_components(lhs), whole.own_components(target)]
            .map(|components| Vec::from_iter(components.iter().map(Labels::values)));
        if own != wanted {
            return Err(refuse(format!("whose own components have the entries {own:?}, not {wanted:?}")));
        }
        let (own, wanted) = (lhs.samples.names(), target.samples.names());
        if own.len() != wanted.len() {
            return Err(refuse(format!("whose sample columns {own:?} do not pair with {wanted:?}")));
        }
        let by_name: Option<_> = own.iter().map(|name| target.samples.column_of(name)).collect();
        step.columns = by_name.or_else(|| Some((0..own.len()).collect()));
        Ok(step)
    }

    fn view(&self, op: &'static str, samples: &Labels) -> Result<View<'a>> {
        let (own, mut key) = (&self.blocks[0].samples, Vec::new());
        if self.columns.is_some() {
            own.indexed(op)?;
        }
        let row = |(position, entry): (usize, &[i32])| {
            let Some(columns) = &self.columns else { return (position < own.len()).then_some(position) };
            key.clear();
            key.push(self.from.rows[entry[0] as usize]? as i32);
            key.extend(columns[1..].iter().map(|&column| entry[column]));
            own.position(&key)
        };
        let own_sizes = self.from.own_components(self.blocks[0]).iter().map(Labels::len);
        Ok(View {
            blocks: self.blocks,
            path: self.from.path.iter().copied().chain(once(self.parameter)).collect(),
            rows: listed(op, samples.iter().enumerate().map(row))?,
            row_sizes: own_sizes.chain(self.from.row_sizes.iter().copied()).collect(),
        })
    }
}

/// The rows of the operands' gradient, and after them those at which it is zero and a lower-order block is not. A
/// product of first derivatives is not zero there, and a missing row would mean zero.
fn completed_samples(op: &'static str, steps: &[Step]) -> Result<Labels> {
    let stated = &steps[steps.len() - 1].blocks[0].samples;
    if steps.len() == 1 {
        return Ok(stated.clone());
    }
    let (mut all, mut entry) = (Distinct::new(op, stated.names().into())?, vec![0; stated.width()]);
    stated.iter().try_for_each(|entry| all.insert(entry.iter().copied()).map(drop))?;
    for Step { from, blocks: [lower, _], columns, .. } in steps {
        let Some(columns) = columns else { continue };
        let mut by_parent = listed(op, lower.samples.parent_rows().zip(0..lower.samples.len()))?;
        by_parent.sort_unstable();
        for (row, parent) in from.rows.iter().enumerate() {
            let Some(parent) = *parent else { continue };
            let from_first = &by_parent[by_parent.partition_point(|&(its_parent, _)| its_parent < parent)..];
            for &(_, found) in from_first.iter().take_while(|&&(its_parent, _)| its_parent == parent) {
                columns.iter().zip(&lower.samples[found]).for_each(|(&column, &value)| entry[column] = value);
                entry[0] = row as i32;
                all.insert(entry.iter().copied())?;
            }
        }
    }
    Ok(if all.len() == stated.len() { stated.clone() } else { all.finish() })
}

blockwise! {
    /// Gives each gradient of a gradient, as zeros, the rows that a product would add to it. With `a` and `b` completed,
    /// `a * b` has their labels, so that `a * b + a` can follow.
    example("", "assert_eq!(result, block);")
    fn complete_gradients | try_complete_gradients(block) {
        walk("complete_gradients", [block; 2], &|views| views[views.len() - 1].values("complete_gradients", 0))
    }
}
