//! The order in which to contract several operands, two at a time.
use super::labels::{LabelSet, Sizes};

/// Contract the operands at these two positions, and put the result at the first, which is the lower.
pub(super) type Pair = (usize, usize);

/// Up to this many operands, the search for the best order is quicker than a guess.
const ALWAYS_SEARCHED: usize = 4;
/// The search takes `3^n` steps for `n` operands, and memory for `2^n`.
const MOST_SEARCHED: usize = 12;
/// The search runs only if the contraction has this many multiply-adds per search step, so that it adds little time.
const WORK_PER_STEP: f64 = 2000.0;
/// Storing an element costs about as much as this many multiply-adds. It also keeps intermediates small.
const WORK_PER_ELEMENT: f64 = 16.0;

/// The labels of the operands and of the result. Each label is in at least two of them.
pub(super) struct Network<'a> {
    pub(super) operands: &'a [LabelSet],
    pub(super) result: LabelSet,
    pub(super) sizes: &'a Sizes,
}

impl Network<'_> {
    pub(super) fn order(&self) -> Vec<Pair> {
        let count = self.operands.len();
        if count == 2 {
            return vec![(0, 1)];
        }
        if count <= ALWAYS_SEARCHED {
            return self.optimal();
        }
        // The cheapest step first suits chains of matrices, and the step that frees the most suits other networks.
        let cheapest = self.greedy(|a, b, kept| self.work(a | b, kept));
        let smallest = self.greedy(|a, b, kept| self.elements(kept) - self.elements(a) - self.elements(b));
        let (work, order) = if cheapest.0 <= smallest.0 { cheapest } else { smallest };
        if count <= MOST_SEARCHED && work > WORK_PER_STEP * 3f64.powi(count as i32) { self.optimal() } else { order }
    }

    fn elements(&self, labels: LabelSet) -> f64 {
        // Clamp the product, since infinity times a size of 0 would be NaN.
        labels.iter().fold(1.0, |product, label| (product * self.sizes[label] as f64).min(f64::MAX))
    }

    fn work(&self, labels: LabelSet, kept: LabelSet) -> f64 {
        self.elements(labels) + WORK_PER_ELEMENT * self.elements(kept)
    }

    /// The order of least work, by dynamic programming over the subsets of the operands, as bits.
    fn optimal(&self) -> Vec<Pair> {
        let all = (1usize << self.operands.len()) - 1;
        let mut labels = vec![LabelSet::default(); all + 1];
        for subset in 1..=all {
            labels[subset] = labels[subset & (subset - 1)] | self.operands[subset.trailing_zeros() as usize];
        }
        let kept = |subset: usize| labels[subset] & (labels[all ^ subset] | self.result);
        // For each subset, the least work that contracts it, and the part of it that the last step brings in.
        let mut best = vec![(0.0, 0); all + 1];
        for subset in (1..=all).filter(|subset| !subset.is_power_of_two()) {
            let but_lowest = subset & (subset - 1);
            let parts =
                std::iter::successors(Some(but_lowest), |part| Some((part - 1) & but_lowest).filter(|&p| p > 0));
            let split = |part: usize| {
                let last_step = self.work(kept(part) | kept(subset ^ part), kept(subset));
                (best[part].0 + best[subset ^ part].0 + last_step, part)
            };
            best[subset] = parts.map(split).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a subset of two can be split");
        }
        let (mut order, mut pending) = (Vec::new(), vec![all]);
        while let Some(subset) = pending.pop() {
            if let part @ 1.. = best[subset].1 {
                order.push((subset.trailing_zeros() as usize, part.trailing_zeros() as usize));
                pending.extend([subset ^ part, part]);
            }
        }
        order.reverse();
        order
    }

    /// Always contracts the pair with the lowest `score(a, b, product)`, and returns the work and the order. Operands
    /// that share no label go last.
    fn greedy(&self, score: impl Fn(LabelSet, LabelSet, LabelSet) -> f64) -> (f64, Vec<Pair>) {
        let mut left: Vec<_> = self.operands.iter().copied().enumerate().collect();
        let (mut work, mut order) = (0.0, Vec::new());
        while left.len() > 1 {
            let [mut once, mut twice, mut thrice] = [LabelSet::default(); 3];
            for &(_, labels) in &left {
                (once, twice, thrice) = (once | labels, twice | (once & labels), thrice | (twice & labels));
            }
            let kept = |a: LabelSet, b: LabelSet| (a | b) - ((a & b) - thrice - self.result);
            let rated = |(i, j): Pair| {
                let (a, b) = (left[i].1, left[j].1);
                ((a & b).is_empty(), score(a, b, kept(a, b)), (i, j))
            };
            let pairs = (0..left.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
            let lowest = pairs.map(rated).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let (.., (i, j)) = lowest.expect("two operands are left");
            let ((first, a), (second, b)) = (left[i], left.remove(j));
            left[i].1 = kept(a, b);
            work += self.work(a | b, kept(a, b));
            order.push((first, second));
        }
        (work, order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order for a chain of matrices of these sizes.
    fn chain(lengths: &[usize]) -> Vec<Pair> {
        let mut sizes = Sizes::new("einsum");
        (0..).zip(lengths).for_each(|(label, &length)| sizes[label] = length);
        let last = lengths.len() as u8 - 1;
        let operands: Vec<_> = (0..last).map(|label| LabelSet::of(&[label, label + 1])).collect();
        Network { operands: &operands, result: LabelSet::of(&[0, last]), sizes: &sizes }.order()
    }

    #[test]
    fn chains_are_multiplied_in_their_best_order() {
        assert_eq!(chain(&[1, 100, 100, 100]), [(0, 1), (0, 2)]);
        assert_eq!(chain(&[100, 100, 100, 1]), [(1, 2), (0, 1)]);
        assert_eq!(chain(&[100, 100, 1, 100, 100]), [(0, 1), (2, 3), (0, 2)]);
        // The textbook case, (A (B C)) ((D E) F), which no greedy rule finds.
        assert_eq!(chain(&[3000, 3500, 1500, 500, 1000, 2000, 2500]), [(1, 2), (0, 1), (3, 4), (3, 5), (0, 3)]);
    }

    #[test]
    fn a_long_chain_starts_from_its_vector() {
        let lengths: Vec<_> = (0..30).map(|i| 100 + 37 * i % 50).chain([1]).collect();
        assert_eq!(chain(&lengths), (0..29).rev().map(|i| (i, i + 1)).collect::<Vec<_>>());
    }
}
