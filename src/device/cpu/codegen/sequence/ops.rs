//! The ops of a sequence as vector instructions. Each rounds in the order that the interpreter does.
use super::elements::{Element, Lowering, Rows};
use crate::device::cpu::codegen::ir::{Binary, Op, Vector};
use crate::device::cpu::codegen::math;
use crate::device::cpu::map::sequence::{each_offset, is_one_number, reduced_axes_last};
use crate::device::{ReduceOp, SmallView, Term};
use crate::dtype::Number;
use crate::kernel::{Instruction, Prim, Program};
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

/// One row of a system of equations, in vectors: the matrix's, and then those of the right sides.
type Equation<'b> = Vec<Vector<'b>>;

impl<'b> Lowering<'b> {
    /// The program's one output at every position of `over`.
    pub(super) fn formula(&mut self, program: &Program, inputs: &[Term], over: &Dims) -> Option<Vec<Element>> {
        let constants = program.constants.iter().map(|&constant| Term::Number(Number::Float(constant)));
        let terms: Vec<_> = inputs.iter().copied().chain(constants).collect();
        let is_read = |register: usize| register >= program.inputs || program.reads_input(register);
        let given: Vec<_> =
            (0..terms.len()).map(|register| is_read(register).then(|| self.term(&terms[register], over))).collect();
        if program.outputs[0] < terms.len() {
            return given[program.outputs[0]].clone();
        }
        let is_uniform = |register: usize| match terms.get(register) {
            Some(Term::View(view)) => is_one_number(&view.layout.broadcast(over)),
            term => term.is_some(),
        };
        let (builder, mut results) = (self.builder, Vec::new());
        let mut registers = vec![builder.constant(0.0); terms.len() + program.temporaries];
        for run in Rows::of(over, self.lanes()).vectors() {
            for (register, elements) in
                given.iter().enumerate().filter_map(|(register, given)| Some((register, given.as_ref()?)))
            {
                registers[register] = self.vector(&elements[run.clone()]);
            }
            for &Instruction { prim, args, result, .. } in &program.instructions {
                let ([a, b, c], uniform) = (args.map(|arg| registers[arg]), u32::from(is_uniform(args[1])) << 1);
                // Only an exponent that is one number for all positions is multiplied out.
                let inlined = (prim != Prim::Pow || uniform != 0).then(|| math::inline(prim, [a, b, c], run.len()));
                let call = || builder.apply(Op::Call { callee: builder.callee(prim, uniform) }, &[a, b]);
                registers[result] = inlined.flatten().unwrap_or_else(call);
            }
            results.extend(Element::lanes_of(registers[program.outputs[0]], run.len()));
            self.has_room(0)?;
        }
        Some(results)
    }

    /// Reduces `all`, which has the sizes `over`, to `dims`, by folding the second half of the terms onto the first.
    pub(super) fn reduce(&mut self, all: &[Element], over: &Dims, dims: &Dims, reduce_op: ReduceOp) -> Vec<Element> {
        let (count, lanes) = (dims.elements(), self.lanes());
        let by_result = reduced_axes_last(&Layout::dense(over), dims);
        let mut terms: Vec<_> = Self::picked(all, &by_result).chunks(all.len() / count).map(<[_]>::to_vec).collect();
        // The vectors run along the axis that those of `all` do.
        let runs_along_terms = by_result.is_dense();
        while terms[0].len() > 1 {
            let (pairs, half) = (terms[0].len() / 2, terms[0].len().div_ceil(2));
            let position = |i: usize| if runs_along_terms { (i / pairs, i % pairs) } else { (i % count, i / count) };
            let side = |start: usize| -> Vec<_> {
                (0..count * pairs).map(position).map(|(result, term)| terms[result][start + term]).collect()
            };
            let (first, second) = (side(0), side(half));
            let shape = if runs_along_terms { [1, count * pairs] } else { [pairs, count] };
            for run in Rows::of(&shape[..].into(), lanes).vectors() {
                let (a, b) = (self.vector(&first[run.clone()]), self.vector(&second[run.clone()]));
                for (i, element) in run.clone().zip(Element::lanes_of(combine(reduce_op, a, b), run.len())) {
                    terms[position(i).0][position(i).1] = element;
                }
            }
            terms.iter_mut().for_each(|terms| terms.truncate(half));
        }
        let results: Vec<_> = terms.iter().map(|terms| terms[0]).collect();
        if reduce_op != ReduceOp::Sum {
            return results;
        }
        // A sum of only -0 is +0, as it is elsewhere.
        let from_zero = |run: std::ops::Range<usize>| {
            Element::lanes_of(self.builder.constant(0.0) + self.vector(&results[run.clone()]), run.len())
        };
        Rows::of(dims, lanes).vectors().flat_map(from_zero).collect()
    }

    /// Each row of the result is a sum of rows of `b`, unless summing columns of `a` takes far fewer vectors.
    pub(super) fn product(&mut self, a: &SmallView, b: &SmallView, bias: Option<&SmallView>) -> Option<Vec<Element>> {
        let dims = a.layout.dims.with(1, b.layout.dims[1]);
        let (rows, cols, terms, lanes) = (dims[0], dims[1], a.layout.dims[1], self.lanes());
        let is_turned = 2 * cols * rows.div_ceil(lanes) <= rows * cols.div_ceil(lanes);
        let turned = |layout: &Layout| if is_turned { layout.permuted(&[1, 0]) } else { *layout };
        let matrix = |view: &SmallView, layout: &Layout| Self::picked(&self.values[view.value], &turned(layout));
        let (a, b) = (matrix(a, &a.layout), matrix(b, &b.layout));
        let bias = bias.map(|bias| matrix(bias, &bias.layout.broadcast(&dims)));
        let (factors, summed, row) = if is_turned { (b, a, rows) } else { (a, b, cols) };
        let vectors = Rows { len: rows * cols, row, lanes }.vectors();
        self.has_room(2 * terms * vectors.clone().count())?;

        let (mut sums, through_memory) = (Vec::new(), factors.len() > 8);
        for run in vectors {
            let (at, col, mut sum) = (run.start / row, run.start % row, self.builder.constant(0.0));
            for term in 0..terms {
                let vector = self.vector(&summed[term * row + col..][..run.len()]);
                sum = sum + vector * self.splat(factors[at * terms + term], through_memory);
            }
            if let Some(bias) = &bias {
                sum = sum + self.vector(&bias[run.clone()]);
            }
            sums.extend(Element::lanes_of(sum, run.len()));
        }
        Some(Self::picked(&sums, &turned(&Layout::dense(&turned(&Layout::dense(&dims)).dims))))
    }

    /// Gaussian elimination with partial pivoting. It has no branches: rows trade places by selections.
    pub(super) fn solve(&mut self, a: &SmallView, b: Option<&SmallView>) -> Option<Vec<Element>> {
        let (size, lanes, builder) = (a.layout.dims[0], self.lanes(), self.builder);
        let identity = || (0..size * size).map(|at| self.number(Number::Int((at % (size + 1) == 0).into()))).collect();
        let (a, b): (_, Vec<_>) = (self.view(a), b.map_or_else(identity, |b| self.view(b)));
        let (cols, first_right) = (b.len() / size, size.div_ceil(lanes));
        self.has_room(2 * size * size * (first_right + cols.div_ceil(lanes)))?;
        let equation = |(a, b): (&[Element], &[Element])| -> Equation<'b> {
            a.chunks(lanes).chain(b.chunks(lanes)).map(|run| self.vector(run)).collect()
        };
        let mut rows: Vec<_> = a.chunks(size).zip(b.chunks(cols)).map(equation).collect();
        let coefficient = |row: &Equation<'b>, col: usize| row[col / lanes].permute(|_| col % lanes);
        let [least, most] = match builder.target.is_double() {
            true => [f64::MIN_POSITIVE, f64::MAX],
            false => [f32::MIN_POSITIVE.into(), f32::MAX.into()],
        }
        .map(|limit| builder.constant(limit));

        let mut pivots = Vec::new();
        for k in 0..size {
            // Each row's coefficient in this column goes at its end, and moves with it.
            let (pivot_row, below) = rows[k..].split_first_mut().expect("the row exists");
            for row in below.iter_mut().chain([&mut *pivot_row]) {
                row.push(coefficient(row, k));
            }
            for row in below.iter_mut() {
                let is_larger = pivot_row.last()?.abs().less(row.last()?.abs());
                for (upper, lower) in pivot_row.iter_mut().zip(row) {
                    (*upper, *lower) = (is_larger.select(*lower, *upper), is_larger.select(*upper, *lower));
                }
            }
            let pivot = *pivots.push_mut(pivot_row.pop()?);
            builder.apply(Op::Require { lanes: 1 }, &[least, pivot * pivot]);
            builder.apply(Op::Require { lanes: 1 }, &[pivot * pivot, most]);
            for row in below {
                let factor = row.pop()? / pivot;
                row.iter_mut().zip(&*pivot_row).for_each(|(lower, &upper)| *lower = *lower - factor * upper);
            }
        }
        for k in (0..size).rev() {
            for at in first_right..rows[k].len() {
                let known = (k + 1..size).rev().map(|col| coefficient(&rows[k], col) * rows[col][at]);
                rows[k][at] = known.fold(rows[k][at], |rest, known| rest - known) / pivots[k];
            }
        }
        let (solutions, mut elements) = (rows.iter().flat_map(|row| &row[first_right..]), Vec::new());
        for (&solution, run) in solutions.zip(Rows { len: b.len(), row: cols, lanes }.vectors()) {
            builder.apply(Op::Require { lanes: run.len() as u8 }, &[solution.abs(), most]);
            elements.extend(Element::lanes_of(solution, run.len()));
        }
        Some(elements)
    }

    pub(super) fn assemble(&self, parts: &[(Term, Layout)], dims: &Dims) -> Vec<Element> {
        let mut whole = vec![self.number(Number::Int(0)); dims.elements()];
        for (term, place) in parts {
            let mut elements = self.term(term, &place.dims).into_iter();
            each_offset(place, &mut |at| whole[at] = elements.next().expect("both have the same sizes"));
        }
        whole
    }
}

/// As [`Arith::smaller`](crate::device::cpu::simd::arith::Arith::smaller) and its like.
fn combine<'b>(reduce_op: ReduceOp, a: Vector<'b>, b: Vector<'b>) -> Vector<'b> {
    match reduce_op {
        ReduceOp::Sum => a + b,
        ReduceOp::Min => a.binary(Binary::Min, b) | b.binary(Binary::Min, a),
        ReduceOp::Max => -combine(ReduceOp::Min, -a, -b),
    }
}
