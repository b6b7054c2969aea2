//! The entry point of every op: check the devices, compute the sizes, run the kernel, and record the node.
use super::graph::node::Edges;
use super::graph::record::{record, record_erased};
use super::recording::erased::exactly;
use super::{Because, Edge, Op, PerResult, Purpose, Recording, Saves, SharedOp, Spec, Trace, Value, erase};
use crate::device::{Array, Backend, Cpu, Device, Input, Source};
use crate::dtype::Number;
use crate::error::Result;

/// Runs `op` on `operands`, and records it if one of them is traced.
pub(crate) fn apply<const K: usize>(op: impl Op, operands: [&Value; K]) -> Result<Value> {
    apply_in(op.name(), op, operands)
}

/// [`apply`] for a step of the larger op `name`, which is the one that an error then blames.
pub(crate) fn apply_in<const K: usize>(name: &'static str, op: impl Op, operands: [&Value; K]) -> Result<Value> {
    Call::new(name, &mut operands.map(Arg::Shared)).run_one(op)
}

/// An operand of a call.
pub enum Arg<'a> {
    Shared(&'a Value),
    /// A donated value: the caller drops or replaces it after the op, so the result may reuse its memory.
    Spare(&'a mut Value),
    /// A scalar. An optional operand that is absent is passed as the number 0.
    Number(Number),
}

impl<'a> From<&'a Value> for Arg<'a> {
    fn from(value: &'a Value) -> Self {
        Self::Shared(value)
    }
}

impl<'a> From<Option<&'a Value>> for Arg<'a> {
    fn from(value: Option<&'a Value>) -> Self {
        value.map_or(Self::Number(Number::Int(0)), Self::Shared)
    }
}

impl From<f64> for Arg<'_> {
    fn from(number: f64) -> Self {
        Self::Number(Number::Float(number))
    }
}

impl Arg<'_> {
    #[inline]
    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::Shared(value) => Some(value),
            Self::Spare(value) => Some(value),
            Self::Number(_) => None,
        }
    }

    #[inline]
    pub(crate) fn source(&self) -> Source<'_> {
        match self {
            Self::Shared(value) => Source::Array(&value.array),
            Self::Spare(value) => Source::Array(&value.array),
            Self::Number(number) => Source::Number(*number),
        }
    }

    #[inline]
    pub(crate) fn input(&mut self) -> Input<'_> {
        match self {
            Self::Shared(value) => Input::Shared(&value.array),
            Self::Spare(value) => Input::Spare(&mut value.array),
            Self::Number(number) => Input::Number(*number),
        }
    }

    #[inline(always)]
    fn edge(&self, save: bool) -> Edge {
        match self {
            Self::Shared(value) => Edge::to(value, save),
            Self::Spare(value) => Edge::to(value, save),
            Self::Number(number) => Edge::number(*number),
        }
    }

    /// The same operand, borrowed for a further call.
    pub(crate) fn shared(&self) -> Arg<'_> {
        match self {
            Self::Shared(value) => Arg::Shared(value),
            Self::Spare(value) => Arg::Shared(value),
            Self::Number(number) => Arg::Number(*number),
        }
    }
}

/// The operands of one use of an op. At least one of them is a value.
pub(crate) struct Call<'a, 'v> {
    /// The op that the user called, for errors. Pass it on to the steps of a definition.
    pub(crate) name: &'static str,
    pub(crate) args: &'a mut [Arg<'v>],
    /// An array that the caller replaces with the result, so a kernel may write there.
    pub(super) out: Option<&'a mut Array>,
}

impl<'a, 'v> Call<'a, 'v> {
    #[inline]
    pub(crate) fn new(name: &'static str, args: &'a mut [Arg<'v>]) -> Self {
        Self { name, args, out: None }
    }

    /// Operand `i`, which is a value.
    #[inline]
    pub(crate) fn operand(&self, i: usize) -> &Value {
        self.optional(i).expect("this operand is a value")
    }

    /// Operand `i`, unless it is absent.
    #[inline]
    pub(crate) fn optional(&self, i: usize) -> Option<&Value> {
        self.args[i].value()
    }

    /// The elements of operand `i`, for a kernel. The op's own rule gives the gradient.
    #[inline]
    pub(crate) fn array(&self, i: usize) -> &Array {
        &self.operand(i).array
    }

    /// The operands that are values.
    #[inline]
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Value> {
        self.args.iter().filter_map(Arg::value)
    }

    /// The array of operand `i` after `change`. The operand itself changes only if it is [spare](Arg::Spare).
    pub(crate) fn changed(&mut self, i: usize, change: impl FnOnce(&mut Array) -> Result<()>) -> Result<Array> {
        if let Arg::Spare(value) = &mut self.args[i] {
            return value.array.write_with(change).map(|()| value.array.clone());
        }
        let mut array = self.operand(i).array.clone();
        array.write_with(change).map(|()| array)
    }

    #[inline]
    pub(super) fn backend(&self) -> &Backend {
        self.operands().next().expect("one operand is a value").backend()
    }

    /// Runs `op`. Every op passes through here.
    #[inline(always)]
    pub(crate) fn run<O: Op<N>, const N: usize>(self, op: O) -> Result<[Value; N]> {
        self.run_then(op, |results| results)
    }

    /// [`run`](Self::run) for an op with one result.
    #[inline(always)]
    pub(super) fn run_one(self, op: impl Op) -> Result<Value> {
        self.run_then(op, |[result]| result)
    }

    /// Each branch calls `finish` itself. A single `map` after the branches would copy the results through memory,
    /// which costs a tenth of a small op's time.
    #[inline(always)]
    fn run_then<O: Op<N>, const N: usize, R>(mut self, op: O, finish: impl FnOnce([Value; N]) -> R) -> Result<R> {
        if self.has_placeholder() || O::RANDOM && Recording::is_open() {
            return self.run_as_erased(op).map(finish);
        }
        if !O::SPANS_DEVICES {
            self.require_one_memory()?;
        }
        let specs = op.sizes(&self)?;
        if !self.is_recorded(&specs) {
            return Ok(finish(self.launch(&op, &specs)?.map(Value::from)));
        }
        if Recording::is_in_conditional() {
            return self.run_as_erased(op).map(finish);
        }
        if op.is_composite(&self) {
            return Ok(finish(op.definition(&self)?.expect("a composite op has a definition")));
        }
        // Before the launch, so that an operand which the gradient reads is shared by then, and not overwritten.
        let saves = op.saves(&self);
        let (edges, wide) = (self.edges(saves), op.takes_wide_gradient(&self));
        let arrays = self.launch(&op, &specs)?;
        Ok(finish(record(self.name, op, edges, saves, wide, arrays)))
    }

    #[cold]
    #[inline(never)]
    fn run_as_erased<const N: usize>(self, op: impl Op<N>) -> Result<[Value; N]> {
        self.run_erased(&erase(op)).map(exactly)
    }

    /// [`run`](Self::run) for an op without its type. If an operand is a placeholder, the op joins its trace in place
    /// of being launched.
    pub(crate) fn run_erased(mut self, op: &SharedOp) -> Result<PerResult<Value>> {
        self.require_one_memory()?;
        let specs = op.sizes(&self)?;
        let traced = self.is_recorded(&specs);
        let trace = Trace::innermost(&self, op.rules().is_some_and(|rules| rules.joins_open_trace()), traced)?;
        let mut history = None;
        if let Some(rules) = op.rules() {
            // A composite op has no batching rule, and its steps may fuse with their neighbours.
            let is_taken_apart = |trace: &Trace| trace.purpose == Purpose::Vmap || !rules.form(&self).is_pure();
            if rules.is_composite(&self) && (traced || trace.as_deref().is_some_and(is_taken_apart)) {
                return Ok(rules.definition(&self)?.expect("a composite op has a definition"));
            }
            history = traced
                .then(|| rules.saves(&self))
                .map(|saves| (self.edges(saves), saves, rules.takes_wide_gradient(&self)));
        }
        let arrays = match trace {
            Some(trace) => trace.push(&self, op, &specs)?,
            None => op.launch(&mut self, &specs)?,
        };
        Ok(match history {
            Some((edges, saves, wide)) => record_erased(self.name, op.clone(), &edges, saves, wide, arrays),
            None => arrays.into_iter().map(Value::from).collect(),
        })
    }

    // These are separate methods because a closure inside `run` would be compiled again for each op.
    #[inline]
    fn has_placeholder(&self) -> bool {
        self.operands().any(|operand| operand.array.is_placeholder())
    }

    #[inline]
    fn require_one_memory(&self) -> Result<()> {
        Backend::require_one_memory(self.name, self.operands().map(|operand| &operand.array))
    }

    #[inline]
    fn is_recorded(&self, results: &[Spec]) -> bool {
        self.operands().any(Value::is_traced) && results.iter().any(|spec| spec.kind.is_float())
    }

    #[inline]
    fn edges(&self, saves: Saves) -> Edges {
        if let [a, b] = &self.args[..] {
            return Edges::from_buf([a.edge(saves.has_operand(0)), b.edge(saves.has_operand(1))]);
        }
        let mut edges = Edges::new();
        for (i, arg) in self.args.iter().enumerate() {
            edges.push(arg.edge(saves.has_operand(i)));
        }
        edges
    }

    #[inline(always)]
    pub(super) fn launch<O: Op<N>, const N: usize>(&mut self, op: &O, specs: &[Spec; N]) -> Result<[Array; N]> {
        let from_kernel = if O::HOST_ONLY && !self.backend().is_host() { None } else { op.kernel(self, specs)? };
        let arrays = match from_kernel {
            Some(arrays) => arrays,
            None => exactly(self.without_kernel(&|call| Ok(op.definition(call)?.map(arrays_of)), &|call| {
                Ok(op.kernel(call, specs)?.map(PerResult::from_iter))
            })?),
        };
        debug_assert_eq!(arrays.each_ref().map(Spec::of), *specs, "the results of {op:?} differ from its `sizes`");
        Ok(arrays)
    }

    /// Requires that this device has a kernel for `op`, and that it gives what the definition does.
    #[cfg(test)]
    #[track_caller]
    pub(crate) fn assert_kernel_meets_definition<O: Op<N>, const N: usize>(mut self, op: O) {
        let specs = op.sizes(&self).unwrap();
        let defined = op.definition(&self).unwrap().expect("it has a definition");
        for (kernel, defined) in
            op.kernel(&mut self, &specs).unwrap().expect("it has a kernel").into_iter().zip(defined)
        {
            assert_eq!(Spec::of(&kernel), defined.spec(), "{op:?}");
            assert!(!defined.differs_from(self.name, &kernel.into()).unwrap(), "{op:?}");
        }
    }

    /// Runs the definition, or else the kernel on the CPU. It takes closures in place of the op, so that it is compiled
    /// once.
    fn without_kernel(
        &self,
        definition: &dyn Fn(&mut Call) -> Result<Option<PerResult<Array>>>,
        kernel: &dyn Fn(&mut Call) -> Result<Option<PerResult<Array>>>,
    ) -> Result<PerResult<Array>> {
        // The op's own rule gives the gradient, so the steps of its definition need no record.
        if let Some(results) = self.with_operands(&|operand| Ok(operand.detached(Because::OpHasRule)), definition)? {
            return Ok(results);
        }
        let (name, host) = (self.name, Cpu::builder().build()?);
        let results = self.with_operands(&|operand| operand.array.on(name, host.backend()).map(Value::from), kernel)?;
        let mut results = results.expect("an op has a definition, or a kernel on the host");
        for result in &mut results {
            *result = result.on(name, self.backend())?;
        }
        Ok(results)
    }

    /// Gives `run` this call with each value replaced.
    fn with_operands<R>(
        &self,
        replace: &dyn Fn(&Value) -> Result<Value>,
        run: &dyn Fn(&mut Call) -> Result<R>,
    ) -> Result<R> {
        let values: Vec<_> = self.args.iter().map(|arg| arg.value().map(replace).transpose()).collect::<Result<_>>()?;
        let args = self.args.iter().zip(&values).map(|(old, new)| new.as_ref().map_or(old.shared(), Arg::Shared));
        run(&mut Call::new(self.name, &mut args.collect::<Vec<_>>()))
    }
}

fn arrays_of<const N: usize>(values: [Value; N]) -> PerResult<Array> {
    values.into_iter().map(|value| value.array).collect()
}
