//! Generated machine code against the interpreter, bit for bit, at every SIMD level that has a generator.
use crate::draw::{Draw, cases};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use shapewise::device::SimdLevel;
use shapewise::prelude::*;

type Dyn<E> = Tensor<DynShape, E>;
/// From a seed and operands to results.
type Program<E> = fn(u64, Vec<Dyn<E>>) -> Vec<Dyn<E>>;

/// For each level that generates code, a device that does and one that interprets.
fn generating_and_interpreting() -> Vec<[Cpu; 2]> {
    let on = |level| [true, false].map(|codegen| Cpu::builder().simd(level).codegen(codegen).build().unwrap());
    let pairs: Vec<_> = SimdLevel::available().map(on).filter(|[generating, _]| generating.codegen()).collect();
    let has_generator = cfg!(target_arch = "aarch64") || SimdLevel::available().any(|level| level == SimdLevel::Avx2);
    assert_eq!(!pairs.is_empty(), has_generator);
    assert!(pairs.iter().all(|[_, interpreting]| !interpreting.codegen()));
    pairs
}

/// NaNs are all alike, since their signs and payloads follow the order of operands that a compiler may swap.
#[track_caller]
fn assert_same_bits<E: Float>(got: &[Dyn<E>], want: &[Dyn<E>], case: &dyn Fn() -> String) {
    assert_eq!(got.len(), want.len());
    for (result, (got, want)) in got.iter().zip(want).enumerate() {
        assert_eq!(got.dims(), want.dims());
        let (level, [got, want]) = (got.device().simd(), [got, want].map(|x| x.to_dtype::<f64>().to_vec()));
        for (at, (got, want)) in got.into_iter().zip(want).enumerate() {
            let is_same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
            assert!(is_same, "element {at} of result {result} is {got:e} at {level}, not {want:e}:\n{}", case());
        }
    }
}

const FUNCTIONS: usize = 38;

/// Between them, these use every primitive.
fn function<E: Float>(index: usize, x: &Dyn<E>, y: &Dyn<E>) -> Dyn<E> {
    match index {
        0 => x + y,
        1 => x - y,
        2 => x * y,
        3 => x / y,
        4 => x.abs().sqrt(),
        5 => x.floor(),
        6 => x.ceil(),
        7 => x.round(),
        8 => x.exp(),
        9 => x.exp2(),
        10 => x.expm1(),
        11 => x.ln(),
        12 => x.log2(),
        13 => x.log10(),
        14 => x.ln_1p(),
        15 => x.sin(),
        16 => x.cos(),
        17 => x.tanh(),
        18 => x.sigmoid(),
        19 => x.erf(),
        20 => x.erfc(),
        21 => x.gelu(),
        22 => grad(x, |x| x.gelu().sum()),
        23 => x.atan2(y),
        24 => x.hypot(y),
        25 => x.maximum(y),
        26 => x.minimum(y),
        27 => x.relu(),
        28 => x.less(y).choose(x, &(y * 2.0)),
        29 => x.less_equal(y).choose(y, &x.square()),
        30 => x.equal(y).choose(&-x, y),
        31 => x.not_equal(y).choose(x, &(y + 1.0)),
        32 => x.pow(2) + y.pow(3) + x.pow(1),
        33 => x.pow(1.7),
        34 => x.pow(y),
        35 => x % y,
        36 => x.sign(),
        37 => x.softplus(),
        _ => unreachable!("there are no more"),
    }
}

/// Special values, the edges of the functions' ranges, and numbers of every size.
fn hard_numbers(draw: &mut Draw, len: usize) -> Vec<f64> {
    const EDGES: [f64; 24] = [
        0.0,
        0.5,
        1.0,
        2.0,
        2.5,
        7.87,
        9.0,
        14.5,
        38.7,
        40.0,
        86.0,
        88.7,
        103.9,
        707.0,
        709.7,
        745.1,
        12e3,
        16e5,
        1e-18,
        1.2e-38,
        1e-44,
        1e-310,
        f64::INFINITY,
        f64::NAN,
    ];
    let number = |_| {
        let size = match draw.0.random_range(0..8) {
            0 => draw.one_of(&EDGES),
            1 => draw.one_of(&EDGES) * draw.0.random_range(0.98..1.02),
            2 => draw.0.random_range(-150.0..130f64).exp2(),
            3 => draw.0.random_range(-1075.0..1024f64).exp2(),
            _ => draw.0.random_range(-8.0..5f64).exp2(),
        };
        size * draw.one_of(&[1.0, -1.0])
    };
    (0..len).map(number).collect()
}

fn functions_have_the_bits_of_their_kernels<E: Float>(draw: &mut Draw) {
    // One pass with a tail, and sequences whose vectors have each width.
    for len in [4099, 61, 7, 2, 1] {
        let numbers = [(); 2].map(|()| hard_numbers(draw, len));
        for devices in generating_and_interpreting() {
            let on = |dev: &Cpu| numbers.clone().map(|x| dev.tensor_from_vec(x, DynShape::new(&[len])).to_dtype::<E>());
            let [[x, y], [eager_x, eager_y]] = devices.each_ref().map(on);
            for index in 0..FUNCTIONS {
                // A single instruction would run its built kernel.
                let negated = move |(x, y): (Dyn<E>, Dyn<E>)| -function(index, &x, &y);
                let (got, want) = (compile(negated).call((&x, &y)), negated((eager_x.clone(), eager_y.clone())));
                assert_same_bits(&[got], &[want], &|| format!("function {index} on {len} elements"));
            }
        }
    }
}

#[test]
fn every_function_has_the_bits_of_its_kernel() {
    cases(2, |draw| {
        functions_have_the_bits_of_their_kernels::<f32>(draw);
        functions_have_the_bits_of_their_kernels::<f64>(draw);
    });
}

/// Matrices of one size, a row, a column and a number, as a program takes them.
fn operand_sizes(rows: usize, cols: usize) -> Vec<Vec<usize>> {
    [vec![vec![rows, cols]; 12], vec![vec![cols], vec![rows, 1], vec![1, 1], vec![cols, cols]]].concat()
}

/// A random program on [`operand_sizes`]. Many values stay alive, so that registers run out.
fn program<E: Float>(seed: u64, mut values: Vec<Dyn<E>>) -> Vec<Dyn<E>> {
    let (draw, square) = (&mut Draw(Pcg64::seed_from_u64(seed)), values.pop().unwrap());
    let (dims, only_formulas) = (DynShape::new(values[0].dims()), draw.one_in(3));
    let (rows, cols) = (values[0].dims()[0], values[0].dims()[1]);
    for _ in 0..draw.one_of(&[3, 10, 40]) {
        let newest = values.len() - 1;
        let [a, b] = [(); 2].map(|()| {
            let any = draw.0.random_range(0..values.len());
            values[draw.one_of(&[newest, any, any])].clone()
        });
        let (full, axis) = (a.broadcast_to(dims), draw.one_of(&[0isize, 1]));
        values.push(match draw.0.random_range(0..if only_formulas { 8 } else { 17 }) {
            0..4 => function(draw.0.random_range(0..3), &a, &b),
            4 => a / (b.square() + 0.5),
            // These are finite for all arguments, so that NaN does not hide a difference.
            5 | 6 => function(draw.one_of(&[4, 5, 15, 16, 17, 18, 19, 21, 23, 24, 25, 27, 28, 29, 37]), &a, &b),
            7 => full.flip::<-1>() * b.tanh(),
            8 => (full * b).sum_over(Keep(axis)).tanh(),
            9 => full.max_over(Keep(axis)) - b.min(),
            10 => full.mean() + b,
            11 => full.matmul(&square).tanh(),
            12 => full.matmul(&square.t()).relu() * 0.25 + b,
            13 => full.matmul(&square.narrow(At::<1>, cols / 2, 1)).sin(),
            14 => full.t().matmul(&b.broadcast_to(dims)).narrow(At::<0>, 0, 1) / rows as f64,
            15 if cols > 1 => {
                Tensor::concat_all_over(1isize, &[full.narrow(At::<1>, 1, cols - 1), full.narrow(At::<1>, 0, 1).cos()])
            }
            #[cfg(feature = "linalg")]
            16 if cols <= 20 => square.solve(&full.t()).t().tanh(),
            _ => full.narrow(At::<0>, rows - 1, 1).narrow(At::<1>, cols - 1, 1) * b,
        });
    }
    let (made, weights) = (&values[15..], values.iter().rev().map(|value| value.tanh()));
    let total = weights.zip(&values).map(|(weight, value)| weight * value).reduce(|sum, term| sum + term);
    vec![total.unwrap(), made[made.len() - 1].clone(), made[draw.0.random_range(0..made.len())].clone()]
}

fn programs_have_the_interpreted_bits<E: Float>(draw: &mut Draw, rows: usize, cols: usize, program: Program<E>) {
    let operands: Vec<_> = operand_sizes(rows, cols).iter().map(|dims| draw.operand::<E>(dims)).collect();
    let seed = draw.0.random();
    let compiled = compile(move |inputs| program(seed, inputs));
    for devices in generating_and_interpreting() {
        let inputs = devices.map(|dev| operands.iter().map(|x| x.on::<E, _>(&dev).detach()).collect::<Vec<_>>());
        let [got, want] = inputs.each_ref().map(|inputs| compiled.call(&inputs[..]));
        assert_same_bits(&got, &want, &|| compiled.plan(&inputs[0][..]).to_string());
    }
}

#[test]
fn sequences_of_small_ops_have_the_interpreted_bits() {
    cases(30, |draw| {
        let (rows, cols) = (draw.near(&[1, 3, 7, 13]), draw.near(&[1, 3, 6, 9, 15]));
        programs_have_the_interpreted_bits::<f32>(draw, rows, cols, program);
        programs_have_the_interpreted_bits::<f64>(draw, rows, cols, program);
    });
}

#[test]
fn formulas_and_epilogues_have_the_interpreted_bits() {
    cases(16, |draw| {
        let (rows, cols) = (draw.near(&[9, 40, 100]), draw.near(&[3, 8, 17, 32, 64, 150]));
        programs_have_the_interpreted_bits::<f32>(draw, rows, cols, program);
        programs_have_the_interpreted_bits::<f64>(draw, rows, cols, program);
    });
}

/// Loops around a [`program`], whose states trade places: one over stacked inputs with its gradient, and one that ends early.
fn loops<E: Float>(seed: u64, values: Vec<Dyn<E>>) -> Vec<Dyn<E>> {
    let dims = DynShape::new(values[0].dims());
    let body = |a: &Dyn<E>, b: &Dyn<E>, x: &Dyn<E>| {
        let mut results = program(seed, [&[a.clone(), b.clone(), x.clone()], &values[3..]].concat());
        (results[0].tanh().broadcast_to(dims), results.remove(1))
    };
    let stacked = Tensor::concat_all_over(0isize, &[2, 3, 4].map(|i| values[i].unsqueeze::<0>())).flip::<0>();
    let ((a, b), outputs): (_, Dyn<E>) = scan((&values[0], &values[1]), &stacked, |(a, b), x| {
        let (next, output) = body(&a, &b, &x);
        ((b.flip::<-1>(), next), output)
    });
    let goes_on = |(a, _): &(Dyn<E>, Dyn<E>)| a.sum().sin().less(0.5);
    let (c, d) = while_loop(5, (&values[0], &values[1]), goes_on, |(a, b)| (body(&a, &b, &values[2]).0, a));
    let (by_weights, by_inputs) = grad((&values[15], &stacked), |(weights, stacked)| {
        let step = |state: Tensor<DynShape, E, Cpu, Traced>, x| ((state.matmul(&weights) + x).sin(), state.sum());
        scan(&values[0].with_tape::<Traced>(), &stacked, step).1.square().sum()
    });
    vec![a, b, outputs, c, d, by_weights, by_inputs]
}

#[test]
fn loops_have_the_interpreted_bits() {
    cases(12, |draw| {
        let (rows, cols) = (draw.near(&[1, 3]), draw.near(&[1, 3, 6, 9, 24]));
        programs_have_the_interpreted_bits::<f32>(draw, rows, cols, loops);
        programs_have_the_interpreted_bits::<f64>(draw, rows, cols, loops);
    });
}

/// A weighted sum of overlapping windows of a matrix. The last window ends where the matrix does.
fn stencil<E: Float>(seed: u64, values: Vec<Dyn<E>>) -> Vec<Dyn<E>> {
    let (draw, grid) = (&mut Draw(Pcg64::seed_from_u64(seed)), &values[0]);
    let (reach, [rows, cols]) = (draw.one_of(&[1, 2, 3, 7, 9]), [0, 1].map(|axis| grid.dims()[axis]));
    let window = |row, col| grid.narrow(At::<0>, row, rows - 2).narrow(At::<1>, col, cols - reach);
    let terms = (0..draw.one_of(&[1, 4, 14]))
        .map(|term| window(draw.0.random_range(0..3), draw.0.random_range(0..=reach)) * (term as f64 - 2.5));
    vec![terms.fold(window(2, 0) - window(2, reach), |sum, term| sum + term)]
}

#[test]
fn stencils_have_the_interpreted_bits() {
    cases(24, |draw| {
        let (rows, cols) = (draw.near(&[16]), draw.near(&[18, 34, 66, 71, 130, 200]));
        programs_have_the_interpreted_bits::<f32>(draw, rows, cols, stencil);
        programs_have_the_interpreted_bits::<f64>(draw, rows, cols, stencil);
    });
}

#[test]
fn eager_formulas_that_differ_only_in_constants_have_their_own_results() {
    for [generating, interpreting] in generating_and_interpreting() {
        let x = generating.normal_of::<_, f32>(DynShape::new(&[5001])).abs();
        let same_x = interpreting.tensor_from_vec(x.to_vec(), DynShape::new(&[5001]));
        for (factor, exponent) in [(4.0, 2.0), (5.0, 2.0), (5.0, 3.0), (5.0, 2.5), (4.0, 2.0)] {
            let [got, want] = [&x, &same_x].map(|x| fuse(x, |x| (x * factor + 0.5).pow(exponent) - x));
            assert_same_bits(&[got], &[want], &|| format!("{factor} and {exponent}"));
        }
    }
}

/// Each of these tests runs again as a process of its own, since it looks at or changes all of that process's memory.
#[cfg(all(target_os = "linux", not(emulated)))]
mod pages {
    use super::*;

    /// Returns whether this is the process of `test` alone. If not, that process has run and passed.
    fn is_alone(test: &str) -> bool {
        if std::env::var_os("ALONE").is_some() {
            return true;
        }
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            command.args(["--exact", &format!("generated::pages::{test}")]).env("ALONE", "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        false
    }

    /// The bytes of executable memory that is no file's. None of it may be writable.
    fn generated_bytes() -> usize {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let bytes = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            assert!(!fields[1].contains("wx"), "{line}");
            let [start, end] = [0, 1].map(|i| usize::from_str_radix(fields[0].split('-').nth(i).unwrap(), 16).unwrap());
            if fields[1].contains('x') && fields.len() == 5 { end - start } else { 0 }
        };
        maps.lines().map(bytes).sum()
    }

    fn polynomial(x: Dyn<f32>) -> Dyn<f32> {
        (&x * 3.0 + 1.0) * &x
    }

    #[test]
    fn are_freed_with_their_plan() {
        if !is_alone("are_freed_with_their_plan") {
            return;
        }
        for devices in generating_and_interpreting() {
            for (dev, len) in devices.iter().flat_map(|dev| [(dev, 5), (dev, 5000)]) {
                let (compiled, x) = (compile(polynomial), dev.ones_of(DynShape::new(&[len])));
                assert_eq!(compiled.call(&x).to_vec(), vec![4.0; len]);
                assert_eq!(generated_bytes() > 0, dev.codegen(), "{len} elements");
                drop(compiled);
                assert_eq!(generated_bytes(), 0);
            }
        }
    }

    #[test]
    #[allow(unsafe_code, reason = "the standard library has no `prctl`")]
    fn that_are_refused_leave_the_interpreter() {
        if !is_alone("that_are_refused_leave_the_interpreter") {
            return;
        }
        let gain = libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN);
        // SAFETY: it takes only numbers. It forbids this process to make pages executable, as systemd can for a service.
        let is_refused = unsafe { libc::prctl(libc::PR_SET_MDWE, gain, 0usize, 0usize, 0usize) } == 0;
        let dev = Cpu::builder().codegen(true).build().unwrap();
        for len in [5, 5000] {
            assert_eq!(compile(polynomial).call(&dev.ones_of(DynShape::new(&[len]))).to_vec(), vec![4.0; len]);
        }
        // Linux has had this setting since 6.3.
        assert!(!is_refused || !dev.codegen());
    }
}
