//! `scan`, `while_loop` and `cond`: the typed face of `ops/control`.
use super::arguments::{Arguments, Outcome};
use super::vmap::{Batched, Stack, Stackable, with_first_axes, without_caches};
use crate::autodiff::{Value, first_size};
use crate::complex::ComplexTensor;
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::nn::CacheHandle;
use crate::ops::control::{Loop, as_predicate, branch};
use crate::shape::{Dim, MaybeScalar};
use crate::tensor::{Flat, Mark, Tensor, Tensors, example, twins};
use std::cell::OnceCell;

/// What a [`scan`](scan()) runs over: tensors with the steps on their first axis, as [`vmap`](super::vmap()) takes them,
/// or else the number of steps, such as `100`, `Const::<100>` or `Time(100)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number of steps, or borrowed tensors with the steps on their first axis",
    note = "what all steps share is no input; let the closure capture it"
)]
pub trait ScanInputs {
    /// The number of steps.
    type Size: Dim;
    /// What one step gets: the same tensors without their first axis, or `()`.
    type Step: Tensors;

    #[doc(hidden)]
    fn flatten(&self) -> Result<(Flat, usize)>;
}

impl<N: Dim> ScanInputs for N {
    type Size = N;
    type Step = ();

    fn flatten(&self) -> Result<(Flat, usize)> {
        Ok((Flat::default(), self.size()))
    }
}

macro_rules! batched {
    ($([$($generics:tt)*] $inputs:ty;)*) => {$(
        impl<$($generics)*> ScanInputs for $inputs where Self: Batched {
            type Size = <Self as Batched>::Size;
            type Step = <Self as Batched>::Sample;

            fn flatten(&self) -> Result<(Flat, usize)> {
                let flat = with_first_axes("scan", self.flat(), "steps")?;
                first_size("scan", &flat.values, "steps").map(|steps| (flat, steps))
            }
        }
    )*};
    (tuples: $($($X:ident)*;)*) => { batched! { $([$($X),*] ($($X,)*); [$($X),*] &($($X,)*);)* } };
}

batched! {
    [S, E, D, T] &Tensor<S, E, D, T>;
    [S, E, D, T] &ComplexTensor<S, E, D, T>;
    [D] &NamedTensors<D>;
    [N, X] &Stack<N, X>;
    [X] &[X];
    [X] &Vec<X>;
    [X, const N: usize] &[X; N];
}
batched!(tuples: A; A B; A B C; A B C D; A B C D E; A B C D E F; A B C D E F G; A B C D E F G H;);

/// The lengths, options and names that every result of a closure must share with the first.
struct Structure(OnceCell<Vec<Mark>>);

impl Structure {
    fn of(marks: Vec<Mark>) -> Self {
        Self(marks.into())
    }

    /// The values of `flat`, if it has this structure. `what` names the results in the error.
    fn values(&self, op: &'static str, what: &str, flat: Flat) -> Result<Vec<Value>> {
        let marks = self.0.get_or_init(|| flat.marks.clone());
        if *marks == flat.marks {
            return Ok(flat.values.into_vec());
        }
        let caches = |flat: &Flat| flat.outlines::<CacheHandle>().count();
        let rule = match caches(&Flat { marks: marks.clone(), ..Flat::default() }) == caches(&flat) {
            true => "must have the same lengths of lists, options and names",
            false => "must have as many `KvCache`s that are not new; give a new cache its first token beforehand",
        };
        Err(Error::argument(op, format!("{what} {rule}")))
    }

    fn rebuilt<X: Tensors>(&self, values: Vec<Value>) -> X {
        Flat { values: values.into(), marks: self.0.get().cloned().unwrap_or_default() }.rebuilt()
    }
}

fn predicate<S, D, T>(op: &'static str, outcome: impl Outcome<Output = Tensor<S, bool, D, T>>) -> Result<Value> {
    as_predicate(op, &outcome.into_result()?.value)
}

twins! {
    functions:
    /// Runs `step(state, input)` for each position along the first axis of `inputs`, or for a number of steps. It
    /// returns `(next_state, output)`, and the result is the last state with the outputs stacked.
    ///
    /// Inside [`compile`](super::compile) or [`vmap`](super::vmap()) the closure is recorded, and not unrolled. It may
    /// capture tensors and layers, draw random numbers, and take gradients. See [Loops](super#loops-and-branches).
    #[doc = example!(
        "let (last, sums) = scan(&dev.tensor(0.0), &dev.tensor([1.0, 2.0, 3.0]), |sum, x| (&sum + &x, sum));"
        "assert_eq!((last.item(), sums.array()), (6.0, [0.0, 1.0, 3.0]));"
        ""
        "let (power, ()) = scan(&dev.tensor(1.0), 10, |x, ()| (x * 2.0, ()));"
        "assert_eq!(power.item(), 1024.0);"
    )]
    /// The state keeps its type, and so its shape:
    /// ```compile_fail
    /// # use shapewise::prelude::*;
    /// let start = Cpu::default().tensor([1.0f32, 2.0]);
    /// let _ = scan(&start, 10, |x, ()| (x.sum(), ()));
    /// ```
    /// # Errors
    /// If a size that is known only at run time changes. The error names the step and both shapes.
    fn scan | try_scan[A: Arguments, X: ScanInputs, Y: Stackable, R: Outcome<Output = (A::Owned, Y)>](
        start: A, inputs: X, step: impl Fn(A::Owned, X::Step) -> R,
    ) -> (A::Owned, Y::Stacked<X::Size>) {
        let step = |state: Flat, input: Flat| {
            let (state, output) = step(state.rebuilt(), input.rebuilt()).into_result()?;
            Ok([Flat::of(&state), Flat::of(&output)])
        };
        let (start, inputs) = (start.flat(), inputs.flatten()?);
        // With no steps and no tensors to stack, nothing needs the closure.
        let is_idle = inputs.1 == 0 && size_of::<Y>() == 0;
        let [last, outputs] = if is_idle { [start, Flat::default()] } else { scanned(start, inputs, &step)? };
        Ok((last.rebuilt(), outputs.rebuilt()))
    }

    /// Replaces the state with `step(state)` for as long as `condition(&state)`, a mask of one element, is true, and at
    /// most `limit` times. To learn whether the limit ended it, test the condition on the result.
    ///
    /// Under [`vmap`](super::vmap()) each sample stops by itself. A recorded loop's gradient takes the time and the
    /// memory of `limit` steps.
    #[doc = example!(
        "let two = dev.tensor(2.0);"
        "let is_rough = |x: &Tensor<Rank0, f64>| (x.square() - &two).abs().greater(1e-12);"
        "let root = while_loop(100, &two, is_rough, |x| (&two / &x + x) / 2.0);"
        "assert!((root.item() - 2f64.sqrt()).abs() < 1e-12);"
    )]
    fn while_loop | try_while_loop[A: Arguments, S: MaybeScalar, D, T, C: Outcome<Output = Tensor<S, bool, D, T>>, R: Outcome<Output = A::Owned>](
        limit: usize, start: A, condition: impl Fn(&A::Owned) -> C, step: impl Fn(A::Owned) -> R,
    ) -> A::Owned {
        let (op, start) = ("while_loop", start.flat());
        let structure = Structure::of(start.marks.clone());
        let with_condition = |state: A::Owned| {
            let goes_on = predicate(op, condition(&state))?;
            Ok([vec![goes_on], structure.values(op, "each state", Flat::of(&state))?].concat())
        };
        let step = |mut state: Vec<Value>, _| with_condition(step(structure.rebuilt(state.split_off(1))).into_result()?);
        let mut last = Loop { is_while: true, ..Loop::scan(op, limit) }.run(with_condition(start.rebuilt())?, &[], &step)?;
        Ok(structure.rebuilt(last.split_off(1)))
    }

    /// `if_true()` or `if_false()`, as `condition`, a mask of one element, says. Unlike an `if`, it can be recorded by
    /// [`compile`](super::compile) and [`vmap`](super::vmap()). The other branch gives no error, and no gradient.
    #[doc = example!(
        "let safe_root = compile(|x: Tensor<Rank0>| cond(&x.greater(0), || x.sqrt(), || x.zeros_like()));"
        "assert_eq!([4.0, -4.0].map(|x| safe_root.call(&dev.tensor(x)).item()), [2.0, 0.0]);"
    )]
    fn cond | try_cond[S: MaybeScalar, D, T, Y: Outcome, N: Outcome<Output = Y::Output>](
        condition: &Tensor<S, bool, D, T>, if_true: impl Fn() -> Y, if_false: impl Fn() -> N,
    ) -> Y::Output {
        let structure = Structure(OnceCell::new());
        let values = |results: Result<Flat>| structure.values("cond", "both branches", results?);
        let (yes, no) = (|| values(if_true().into_flat()), || values(if_false().into_flat()));
        Ok(structure.rebuilt(branch("cond", &condition.value, [&yes, &no])?))
    }
}

/// The last state and the stacked outputs.
fn scanned(
    start: Flat,
    (inputs, steps): (Flat, usize),
    step: &dyn Fn(Flat, Flat) -> Result<[Flat; 2]>,
) -> Result<[Flat; 2]> {
    let (op, count) = ("scan", start.values.len());
    let (of_state, of_outputs) = (Structure::of(start.marks.clone()), Structure(OnceCell::new()));
    let flat = |values: Vec<Value>, marks: &[Mark]| Flat { values: values.into(), marks: marks.into() };
    let mut last = Loop::scan(op, steps).run(start.values.into_vec(), &inputs.values, &|state, input| {
        let [state, output] = step(flat(state, &start.marks), flat(input, &inputs.marks))?;
        let mut results = of_state.values(op, "each state", state)?;
        results.extend(of_outputs.values(op, "the output of each step", without_caches(op, output)?)?);
        Ok(results)
    })?;
    let outputs = Flat { values: last.split_off(count).into(), marks: of_outputs.0.into_inner().unwrap_or_default() };
    Ok([flat(last, &start.marks), outputs])
}
