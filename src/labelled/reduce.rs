//! Sums and means over columns of the samples.
use super::block::Block;
use super::distinct::{Distinct, Order};
use crate::autodiff::{Elementwise, Value};
use crate::error::Result;
use crate::fallible::{filled, listed, try_listed};
use crate::kernel::expr;

impl Block {
    fn reduced(&self, op: &'static str, names: &[&str], mean: bool) -> Result<Self> {
        let kept = self.samples.columns_but(&self.samples.columns(op, "samples", names)?);
        let mut groups = Distinct::new(op, self.samples.names_at(&kept))?;
        if kept.is_empty() {
            // A total has its row even when there is nothing to add.
            groups.insert([])?;
        }
        let group_of = |entry: &[i32]| groups.insert(kept.iter().map(|&column| entry[column]));
        let mut to = try_listed(op, self.samples.iter().map(group_of))?;
        let samples = groups.finish_in(Order::Ascending, to.iter_mut())?;
        let mut counts = filled(op, samples.len(), 0)?;
        to.iter().for_each(|&group| counts[group] += 1);

        let wide = self.map_values(|values| values.widened(op))?;
        let mut result = wide.moved(op, listed(op, to.into_iter().map(Some))?, samples, Order::Ascending)?;
        if mean {
            result.divide_rows(op, &counts)?;
        }
        result.map_values(|values| values.cast(op, self.values.kind()))
    }

    /// A gradient row takes the count of its sample, however many rows went into it: those it lacked were zeros.
    fn divide_rows(&mut self, op: &'static str, counts: &[usize]) -> Result<()> {
        let column = self.values.dims().reduced((1..self.values.rank()).collect());
        let divisors =
            Value::from(super::rows::integers(op, &self.values, counts.iter().copied())?).reshape(op, &column)?;
        self.values =
            Elementwise::new(op, expr!(|sum, count| sum / count), self.values.kind()).of([&self.values, &divisors])?;
        self.gradients.values_mut().try_for_each(|gradient| {
            gradient.divide_rows(op, &listed(op, gradient.samples.parent_rows().map(|row| counts[row]))?)
        })
    }
}

blockwise! {
    /// Removes the sample columns `names`, and adds up the rows that become equal. The result is sorted. With no column
    /// left, its one sample is `_ = 0`.
    example("&[\"atom\"]", "assert_eq!(result.values().to_vec(), [6.0, 9.0]);")
    fn sum_over_samples | try_sum_over_samples(block, names: &[&str]) {
        block.reduced("sum_over_samples", names, false)
    }

    /// [`sum_over_samples`](Self::sum_over_samples), with each row and its gradients divided by its number of samples.
    example(
        "&[\"atom\"]",
        "assert_eq!(result.values().to_vec(), [3.0, 9.0]);",
        "assert_eq!(result.gradient(\"field\").unwrap().values().to_vec(), [1.5, 1.0]);"
    )
    fn mean_over_samples | try_mean_over_samples(block, names: &[&str]) {
        block.reduced("mean_over_samples", names, true)
    }
}
