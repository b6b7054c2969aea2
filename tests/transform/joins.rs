//! Formulas that are fused with `concat`, `roll`, `pad` and writes.
use crate::programs::Choices;
use crate::{Dyn, normal, steps};
use shapewise::prelude::*;

type Grid = Tensor<(usize, usize)>;

#[test]
fn a_stencil_is_one_step_however_its_edges_are_written() {
    fn neighbours(u: &Grid) -> Grid {
        let (rows, cols) = u.shape();
        let at = |i: usize, j: usize| u.slice((i..rows - 2 + i, j..cols - 2 + j));
        (at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2)) * 0.25
    }
    type Stencil = fn(Grid) -> Grid;
    let cases: [(&str, Stencil); 5] = [
        ("padded after", |u| neighbours(&u).pad(&[[1, 1], [1, 1]], 7.0)),
        ("padded before", |u| neighbours(&u.pad(&[[1, 1], [1, 1]], 7.0))),
        ("periodic", |u| u.roll::<0>(1) + u.roll::<0>(-1) + u.roll::<1>(1) + u.roll::<1>(-1).roll::<0>(1) - u * 4.0),
        ("assigned", |mut u| {
            let inner = neighbours(&u);
            u.assign((1..199, 1..229), inner);
            u
        }),
        ("added", |mut u| {
            let inner = neighbours(&u);
            u.add_at((1..199, 1..229), inner);
            u
        }),
    ];
    let u: Grid = Cpu::default().normal_of((200, 230));
    for (case, function) in cases {
        let compiled = compile(function);
        assert_eq!(steps(&compiled.plan(&u)).len(), 1, "{case}:\n{}", compiled.plan(&u));
        assert_eq!(compiled.call(&u), function(u.clone()), "{case}");
    }
}

/// Each value keeps the sizes of `x`.
fn program(seed: u64, x: Dyn) -> Vec<Dyn> {
    let (choices, dims, mut values) = (&mut Choices(seed), x.dims().to_vec(), vec![x.cos(), x]);
    for _ in 0..3 + choices.below(6) {
        let [a, b] = [2, values.len()].map(|among| values[values.len() - 1 - choices.below(among)].clone());
        let (axis, by) = (choices.below(dims.len()), 1 + choices.below(2));
        let pads: Vec<_> = (0..dims.len()).map(|own| if own == axis { [by, 1] } else { [0, 0] }).collect();
        let ranges = |start, end| -> Vec<_> {
            (0..dims.len()).map(|own| if own == axis { start..end } else { 0..dims[own] }).collect()
        };
        let (len, part) = (dims[axis], |x: &Dyn, start, end| x.slice(&ranges(start, end)[..]));
        values.push(match choices.below(8) {
            0 => a.roll_over(axis as isize, by as isize) - b,
            1 => part(&a.pad(&pads, 0.5), 1, len + 1) * b,
            2 => (part(&a, by + 1, len) + part(&b, 1, len - by)).pad(&pads, -1.0),
            3 => Tensor::concat_all_over(axis as isize, &[part(&a, by, len).sin(), part(&b, 0, by)]),
            4 => a.flip::<-1>() + b.select::<0>(0),
            kind @ (5 | 6) => {
                let (mut target, new) = (a.copy(), part(&b, by, len) * part(&a, 0, len - by));
                if kind == 5 {
                    target.assign(&ranges(by, len)[..], new)
                } else {
                    target.add_at(&ranges(by, len)[..], new)
                }
                target
            }
            _ => (a * b).tanh(),
        });
    }
    vec![values[values.len() - 1].clone(), values[choices.below(values.len())].clone()]
}

#[test]
fn random_joins_give_the_same_bits() {
    let (dev, shapes): (_, [&[usize]; 3]) = (Cpu::default(), [&[40_000], &[190, 210], &[12, 20, 170]]);
    let mut fused = 0;
    for seed in 0..60 {
        let (compiled, x) = (compile(move |x| program(seed, x)), normal(&dev, shapes[seed as usize % 3]));
        let plan = compiled.plan(&x).to_string();
        fused += usize::from(plan.contains("boxes"));
        assert!(compiled.call(&x) == program(seed, x), "program {seed}:\n{plan}");
    }
    assert!(fused >= 30, "only {fused} programs had boxes");
}
