use rayon::prelude::*;
use shapewise::prelude::*;

fn results(threads: usize) -> Vec<Vec<u32>> {
    let dev = Cpu::builder().threads(threads).seed(1).build().unwrap();
    let (x, row) = (dev.normal_of::<_, f32>((300, 701)).traced(), dev.normal_of::<_, f32>((701,)).traced());
    let fused = fuse((&x, &row), |(x, row)| (x * row).tanh());
    let gradients = (fused.softmax::<1>() * fused.layer_norm(1, 1e-5)).sum().backward();
    let picks = dev.sample_of((2000,), shapewise::rand_distr::Uniform::new(0i64, 300).unwrap());
    let picked = x.index_select::<0, _>(&picks).square().sum().backward().get(&x);
    let (images, filters) = (dev.normal_of::<_, f32>((9, 4, 20, 20)), dev.normal_of::<_, f32>((16, 4, 3, 3)).traced());
    let convolved = images.conv(&filters, None, Window2::<3, 1>::default()).square().sum().backward().get(&filters);
    let (x, narrow) = (x.detach(), x.detach().slice((.., ..130)));
    let all = [
        x.sum().to_vec(),
        x.sum_axis::<0>().to_vec(),
        x.var_axis::<1>(1).to_vec(),
        x.cumsum::<0>().to_vec(),
        narrow.matmul(&narrow.t()).to_vec(),
        x.matmul(&row).to_vec(),
        gradients.get(&row).to_vec(),
        picked.to_vec(),
        convolved.to_vec(),
    ];
    all.iter().map(|values| values.iter().map(|value| value.to_bits()).collect()).collect()
}

#[test]
fn results_are_bit_identical_on_any_number_of_threads() {
    let serial = results(1);
    assert!(results(2) == serial && results(7) == serial);
}

#[test]
fn many_callers_share_the_workers() {
    let dev = Cpu::builder().threads(3).build().unwrap();
    let x = dev.ones_of::<_, i64>((100_000,));
    std::thread::scope(|scope| {
        for k in 0..4 {
            let x = &x;
            scope.spawn(move || (0..20).for_each(|_| assert_eq!((x * k).sum().item(), 100_000 * k)));
        }
    });
}

#[test]
fn ops_nest_inside_rayons_tasks() {
    let x = Cpu::builder().threads(3).build().unwrap().ones_of::<_, f64>((70_000,)).traced();
    let slope = |k: i32| (&x * k).square().sum().backward().get(&x).mean().item();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    let slopes: Vec<_> =
        pool.install(|| (0..8).into_par_iter().map(|k| rayon::join(|| slope(k), || slope(-k))).collect());
    assert_eq!(slopes, (0..8).map(|k| (f64::from(2 * k * k), f64::from(2 * k * k))).collect::<Vec<_>>());
}

/// Whichever holder comes last may overwrite the buffer, and none may see that.
#[test]
fn holders_on_many_threads_give_up_one_buffer() {
    let dev = Cpu::default();
    for len in [4, 100, 5000].repeat(60) {
        let x = dev.ones_of::<_, f32>((len,));
        let (start, holders) = (&std::sync::Barrier::new(3), [x.flip::<0>(), x.clone(), x]);
        let results = std::thread::scope(|scope| {
            let triple = |mut own: Tensor<(usize,)>| {
                start.wait();
                own *= 3;
                own
            };
            holders.map(|own| scope.spawn(move || triple(own))).map(|thread| thread.join().unwrap())
        });
        assert!(results.iter().all(|result| result.to_vec() == vec![3.0; len]));
    }
}
