//! Accumulating and scaling the gradient of a leaf or a parameter across backward passes.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::expr;

/// The sum of the gradients that one or more passes gave to a leaf or a parameter.
#[derive(Clone)]
pub(crate) struct GradientSum {
    /// After sums or scaling it may be of a wider element type than `kind`.
    pub(crate) value: Value,
    /// The element type of the leaf or parameter.
    kind: Kind,
    passes: u32,
}

impl GradientSum {
    #[inline]
    pub(crate) fn new(value: Value, kind: Kind) -> Self {
        Self { value, kind, passes: 1 }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// The sum, rounded to the element type of the leaf or parameter.
    #[inline]
    pub(crate) fn rounded(&self, op: &'static str) -> Result<Value> {
        self.value.cast(op, self.kind)
    }

    /// Adds each gradient of `more` to the one in `total` with the same `id`, or inserts it. `total` is sorted by `id`.
    pub(crate) fn add_all<K, Id: Ord>(
        total: &mut Vec<(K, Self)>,
        more: Vec<(K, Self)>,
        id: fn(&K) -> Id,
    ) -> Result<()> {
        let mut new = Vec::new();
        for (key, gradient) in more {
            match total.binary_search_by_key(&id(&key), |(other, _)| id(other)) {
                Ok(at) => total[at].1.add(gradient).map(|()| total[at].0 = key)?,
                Err(_) => new.push((key, gradient)),
            }
        }
        total.extend(new);
        crate::order::sort_by(total, |a, b| id(&a.0).cmp(&id(&b.0)));
        Ok(())
    }

    fn add(&mut self, mut more: Self) -> Result<()> {
        // A total far larger than its terms would round them away in their own type.
        const MANY: u32 = 256;
        let passes = self.passes.saturating_add(more.passes);
        let kind = if passes > MANY { Kind::F64 } else { self.value.kind().compute() };
        Elementwise::new("accumulate", expr!(|a, b| a + b), kind)
            .assign(&mut self.value, Arg::Spare(&mut more.value))?;
        self.passes = passes;
        Ok(())
    }

    /// Multiplies by `factor`. A half type becomes `f32`, so that undoing a loss scale does not flush small gradients
    /// to 0.
    pub(crate) fn scale<'a>(&mut self, factor: impl Into<Arg<'a>>) -> Result<()> {
        let kind = self.value.kind().compute();
        Elementwise::new("scale", expr!(|x, factor| x * factor), kind).assign(&mut self.value, factor.into())
    }
}
