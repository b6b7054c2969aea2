//! Random sparse gradients, nested ones included, against the dense mathematics.
use crate::build::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shapewise::labelled::{Along, Labels, Sort, TensorBlock, TensorMap};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

/// A parameter, the atom that moves, and the entry of the gradient's own component along which it does.
type Direction = (&'static str, i32, i32);

/// Draws labels from `layout`, and numbers from `numbers`, so that two maps can share the first.
struct Random {
    layout: Cpu,
    numbers: Cpu,
}

impl Random {
    fn map(layout: u64, numbers: u64) -> TensorMap {
        let random = Self { layout: Cpu::default(), numbers: Cpu::default() };
        random.layout.seed(layout);
        random.numbers.seed(numbers);
        let components = [column("l", &[2, 0]), column("m", &[1, -1]), column("k", &[0, 4, 2])];
        let block = |_| {
            let values = random.filled(random.some(["system", "center"], 3), &components);
            let p = random.gradient(&values, "p_xy");
            let p = p.with_gradient("q", random.gradient(&p, "q_xy_2"));
            values.with_gradient("q", random.gradient(&values, "q_xy")).with_gradient("p", p)
        };
        TensorMap::new(Labels::new(["z", "spin"], [[6, 0], [1, 0], [1, 1]]), (0..3).map(block))
    }

    /// Any number of the pairs below `(len, 2)`, in any order.
    fn some(&self, names: [&str; 2], len: usize) -> Labels {
        let kept = self.layout.permutation(2 * len + 1).to_vec()[0] as usize;
        let all = self.layout.permutation(2 * len).to_vec();
        Labels::new(names, all[..kept].iter().map(|&i| [i as i32 / 2, i as i32 % 2]))
    }

    fn filled(&self, samples: Labels, components: &[Labels]) -> TensorBlock {
        let sizes = Vec::from_iter([&samples].into_iter().chain(components).map(Labels::len).chain([2]));
        let values = self.numbers.uniform_of::<_, f64>(DynShape::new(&sizes)) + 0.5;
        TensorBlock::new(values, samples, components.to_vec(), column("n", &[3, 1]))
    }

    fn gradient(&self, parent: &TensorBlock, own: &str) -> TensorBlock {
        let samples = self.some(["sample", "atom"], parent.samples().len());
        self.filled(samples, &[&[column(own, &[1, 0])], parent.components()].concat())
    }
}

/// The derivative of the values along each of `directions` in turn, with zeros for missing rows.
fn derivative(block: &TensorBlock, directions: &[Direction]) -> TensorBlock {
    let Some((&(parameter, atom, xy), deeper)) = directions.split_first() else { return block.without_gradients() };
    let (gradient, values) = (derivative(&at(block, parameter), deeper), block.values());
    let own = gradient.values().select_over(1, gradient.components()[0].position(&[xy]).unwrap()).to_vec();
    let (mut data, width) = (vec![0.0; values.len()], values.dims()[1..].iter().product());
    for (row, entry) in gradient.samples().iter().enumerate().filter(|(_, entry)| entry[1] == atom) {
        data[entry[0] as usize * width..][..width].copy_from_slice(&own[row * width..][..width]);
    }
    let values = values.device().tensor_from_vec(data, values.shape());
    TensorBlock::new(values, block.samples().clone(), block.components().to_vec(), block.properties().clone())
}

fn along(map: &TensorMap, directions: &[Direction]) -> TensorMap {
    TensorMap::new(map.keys().clone(), map.blocks().map(|block| derivative(&block, directions)))
}

fn direction(parameter: &'static str) -> impl Strategy<Value = Direction> {
    (Just(parameter), 0..2, 0..2)
}

type Op = fn(&TensorMap) -> TensorMap;

const LINEAR: [(&str, Op); 13] = [
    ("keys_to_samples", |x| x.keys_to_samples(&["z"], true)),
    ("keys_to_samples, unsorted", |x| x.keys_to_samples(&["spin", "z"], false)),
    ("keys_to_properties", |x| x.keys_to_properties(&["spin"], true)),
    ("keys_to_properties, unsorted", |x| x.keys_to_properties(&["z", "spin"], false)),
    ("components_to_properties", |x| x.components_to_properties(&["l", "k"])),
    ("sum", |x| x.sum_over_samples(&["system"])),
    ("mean", |x| x.mean_over_samples(&["center"])),
    ("slice samples", |x| x.slice(Along::Samples, &column("system", &[2, 0]))),
    ("slice properties", |x| x.slice(Along::Properties, &column("n", &[1]))),
    ("join samples", |x| TensorMap::join([x, &x.sort_with(BY_ROWS)], Along::Samples, Some("copy"))),
    ("join properties", |x| TensorMap::join([x, &(x * 2)], Along::Properties, Some("copy"))),
    ("sort", TensorMap::sort),
    ("sort, descending", |x| x.sort_with(Sort { descending: true, ..Sort::ALL })),
];
const BY_ROWS: Sort = Sort { components: false, properties: false, ..Sort::ALL };

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_linear_op_maps_derivatives_as_it_maps_values(seed: u64, p in direction("p"), q in direction("q")) {
        let x = Random::map(seed, seed);
        for (case, op) in LINEAR {
            let y = op(&x);
            for path in [&[p][..], &[q], &[p, q]] {
                let say = |why: &_| format!("{case} along {path:?}: {why}");
                assert_close!(along(&y, path), op(&along(&x, path)), rtol = 1e-14, atol = 0.0, message_with = say);
            }
        }
    }

    #[test]
    fn products_and_quotients_follow_the_dense_rules(seed: u64, p in direction("p"), q in direction("q")) {
        let (a, b) = (Random::map(seed, 1), Random::map(seed, 2).sort_with(Sort { keys: true, ..Sort::default() }));
        let parts = |x: &TensorMap| [&[][..], &[p], &[q], &[p, q]].map(|path| along(x, path));
        let product = |[a, ap, aq, apq]: [TensorMap; 4], [b, bp, bq, bpq]: [TensorMap; 4]| {
            [&a * &b, &ap * &b + &a * &bp, &aq * &b + &a * &bq, apq * b + ap * bq + aq * bp + a * bpq]
        };
        // A quotient is what gives `a` when multiplied by `b`.
        let pairs = [(parts(&(&a * &b)), product(parts(&a), parts(&b))), (product(parts(&(&a / &b)), parts(&b)), parts(&a))];
        for (got, want) in pairs.iter().flat_map(|(got, want)| got.iter().zip(want)) {
            assert_close!(got, want, rtol = 1e-13, atol = 1e-13);
        }
    }

    #[test]
    fn a_file_gives_back_what_was_written(seed: u64, compressed: bool) {
        let x = Random::map(seed, seed);
        let mut file = std::io::Cursor::new(Vec::new());
        x.write_mts(&mut file, compressed).unwrap();
        file.set_position(0);
        assert_eq!(TensorMap::<f64>::read_mts(&Cpu::default(), file).unwrap(), x);
    }
}
