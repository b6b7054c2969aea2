//! Draws random programs and sizes, and times each compiled and eager: `random_programs [COUNT [FIRST_SEED]]`.
//!
//! It prints the programs that `compile` helps least, and fails if the worst ratio is above [`LIMIT`].
use shapewise::prelude::*;
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

/// The most that a compiled program may take of its eager time.
const LIMIT: f64 = 1.15;
const MAX_STEPS: usize = 12;
const MAX_ELEMENTS: usize = 1 << 20;
const WIDTHS: [usize; 12] = [1, 2, 3, 4, 10, 16, 25, 64, 100, 128, 256, 1000];

type Matrix<E> = Tensor<(usize, usize), E>;

/// One step on the current matrix. A `usize` is the position of another input.
#[derive(Clone, Copy, Debug)]
enum Step {
    AddNumber,
    Scale,
    Tanh,
    Exp,
    Relu,
    Square,
    Residual,
    Add(usize),
    Mul(usize),
    ChooseLarger(usize),
    MatMul(usize),
    /// A product with a weight that is stored as `Linear` stores it.
    MatMulTransposed(usize),
    Transpose,
    Differences(isize),
    Center(isize),
    Sum(isize),
    Max(isize),
    Softmax,
    Cumsum,
    Cat(usize),
}

#[derive(Clone, Copy)]
struct Program {
    steps: [Option<Step>; MAX_STEPS],
    /// Whether it gives the gradient of its sum by the first input.
    differentiates: bool,
}

impl Program {
    fn run<E: Float>(&self, inputs: &[Matrix<E>]) -> Matrix<E> {
        if self.differentiates {
            grad(&inputs[0], |x| self.forward(x, inputs).sum())
        } else {
            self.forward(inputs[0].clone(), inputs)
        }
    }

    /// Values are passed on by value wherever they can be, so that the eager run reuses their memory.
    fn forward<E: Float, T: Tape>(
        &self,
        first: Tensor<(usize, usize), E, Cpu, T>,
        inputs: &[Matrix<E>],
    ) -> Tensor<(usize, usize), E, Cpu, T> {
        self.steps.iter().flatten().fold(first, |x, &step| match step {
            Step::AddNumber => x + 1.0,
            Step::Scale => x * 0.5,
            Step::Tanh => x.tanh(),
            Step::Exp => (-x.abs()).exp(),
            Step::Relu => x.relu(),
            Step::Square => x.square() / (x.abs() + 1.0),
            Step::Residual => x.sigmoid() + x,
            Step::Add(other) => x + &inputs[other],
            Step::Mul(other) => x * &inputs[other],
            Step::ChooseLarger(other) => x.greater(&inputs[other]).choose(&x, &inputs[other]),
            Step::MatMul(weight) => x.matmul(&inputs[weight]),
            Step::MatMulTransposed(weight) => x.matmul(&inputs[weight].t()),
            Step::Transpose => x.t(),
            Step::Differences(axis) => x.slice_over(axis, 1..) - x.slice_over(axis, ..x.dim(axis) - 1),
            Step::Center(axis) => &x - x.mean_over(Keep(axis)).with_shape::<(usize, usize)>(),
            Step::Sum(axis) => x.sum_over(Keep(axis)).with_shape(),
            Step::Max(axis) => x.max_over(Keep(axis)).with_shape(),
            Step::Softmax => x.softmax::<1>(),
            Step::Cumsum => x.cumsum::<1>(),
            Step::Cat(other) => x.cat(At::<1>, &inputs[other]),
        })
    }
}

/// SplitMix64.
struct Draw(u64);

impl Draw {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % end
    }

    /// A width whose product with `other` is within the limit.
    fn width(&mut self, other: usize) -> usize {
        WIDTHS[self.below(WIDTHS.iter().filter(|&&width| width * other <= MAX_ELEMENTS).count().max(1))]
    }

    /// A program, and the sizes of its inputs.
    fn program(&mut self) -> (Program, Vec<[usize; 2]>) {
        let magnitude = 1 << self.below(13);
        let rows = magnitude + self.below(magnitude);
        let mut dims = [rows, self.width(rows)];
        let (mut inputs, mut steps) = (vec![dims], [None; MAX_STEPS]);
        for step in steps.iter_mut().take(1 + self.below(MAX_STEPS)) {
            *step = Some(self.step(&mut dims, &mut inputs));
        }
        (Program { steps, differentiates: self.below(3) == 0 }, inputs)
    }

    /// A step on a matrix of sizes `dims`, which become those of its result.
    fn step(&mut self, dims: &mut [usize; 2], inputs: &mut Vec<[usize; 2]>) -> Step {
        let ([rows, cols], axis) = (*dims, self.below(2));
        let broadcast = [[rows, cols], [1, cols], [rows, 1]][self.below(3)];
        let width = self.width(rows.max(cols));
        let mut input = |dims| {
            inputs.push(dims);
            inputs.len() - 1
        };
        match self.below(24) {
            0 => Step::Scale,
            1 => Step::Tanh,
            2 => Step::Exp,
            3 => Step::Relu,
            4 => Step::Square,
            5 => Step::Residual,
            6 | 7 => Step::Add(input(broadcast)),
            8 | 9 => Step::Mul(input(broadcast)),
            10 => Step::ChooseLarger(input(broadcast)),
            11 | 12 => {
                dims[1] = width;
                Step::MatMul(input([cols, width]))
            }
            13 => {
                dims[1] = width;
                Step::MatMulTransposed(input([width, cols]))
            }
            14 => {
                dims.reverse();
                Step::Transpose
            }
            15 if dims[axis] > 1 => {
                dims[axis] -= 1;
                Step::Differences(axis as isize)
            }
            16 => Step::Center(axis as isize),
            17 => {
                dims[axis] = 1;
                if self.below(2) == 0 { Step::Sum(axis as isize) } else { Step::Max(axis as isize) }
            }
            18 => Step::Softmax,
            19 => Step::Cumsum,
            20 => {
                dims[1] += width;
                Step::Cat(input([rows, width]))
            }
            _ => Step::AddNumber,
        }
    }
}

/// The seconds that one of `count` calls takes.
fn seconds<R>(count: usize, run: &impl Fn() -> R) -> f64 {
    let start = Instant::now();
    (0..count).for_each(|_| drop(black_box(run())));
    start.elapsed().as_secs_f64() / count as f64
}

/// The best eager and compiled times, from samples of about a millisecond that take turns.
fn times<E: Float>(program: Program, sizes: &[[usize; 2]]) -> [f64; 2] {
    let dev = Cpu::seeded(0);
    let inputs: Vec<Matrix<E>> = sizes.iter().map(|&[rows, cols]| dev.normal_of((rows, cols))).collect();
    let function = compile(move |inputs: Vec<Matrix<E>>| program.run(&inputs));
    let (eager, compiled) = (|| program.run(&inputs), || function.call(&inputs[..]));
    assert_eq!(eager().dims(), compiled().dims());

    let count = (1e-3 / seconds(2, &eager)) as usize + 1;
    let mut best = [f64::INFINITY; 2];
    // A program that looks slow gets more samples of both, since one disturbed sample would decide the worst ratio.
    for sample in 0..60 {
        if sample >= 7 && best[1] <= best[0] {
            break;
        }
        best = [best[0].min(seconds(count, &eager)), best[1].min(seconds(count, &compiled))];
    }
    best
}

fn main() -> Result<ExitCode, std::num::ParseIntError> {
    let numbers = std::env::args().skip(1).map(|text| text.parse()).collect::<Result<Vec<u64>, _>>()?;
    let (count, first) = (numbers.first().map_or(500, |&count| count.max(1)), numbers.get(1).copied().unwrap_or(0));
    let mut results = Vec::new();
    for seed in first..first + count {
        let (program, sizes) = Draw(seed).program();
        let (element, [eager, compiled]) =
            if seed % 3 == 2 { ("f64", times::<f64>(program, &sizes)) } else { ("f32", times::<f32>(program, &sizes)) };
        let steps: Vec<_> = program.steps.iter().flatten().collect();
        let what = if program.differentiates { "the gradient of " } else { "" };
        let line =
            format!("{:9.2} {:9.2}  {seed:5}  {what}{steps:?} on {element} {sizes:?}", eager * 1e6, compiled * 1e6);
        results.push((compiled / eager, line));
    }
    results.sort_by(|a, b| b.0.total_cmp(&a.0));
    let over = results.iter().filter(|(ratio, _)| *ratio > LIMIT).count();
    println!("ratio  eager µs  compiled   seed  program");
    results.iter().take(over + 5).for_each(|(ratio, line)| println!("{ratio:5.2} {line}"));
    println!("{count} programs, of which {over} are above {LIMIT}; median ratio {:.2}", results[results.len() / 2].0);
    println!("worst ratio of compiled to eager: {:.2}", results[0].0);
    Ok(if over == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
