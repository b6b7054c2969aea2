use shapewise::prelude::*;

fn results(threads: usize) -> Vec<Vec<u32>> {
    let dev = Cpu::builder().threads(threads).seed(1).build().unwrap();
    let (x, row) = (dev.normal_of::<_, f32>((300, 701)).traced(), dev.normal_of::<_, f32>((701,)).traced());
    let fused = fuse((&x, &row), |(x, row)| (x * row).tanh());
    let gradients = (fused.softmax::<1>() * fused.layer_norm(1, 1e-5)).sum().backward();
    let picks = dev.sample_of((2000,), shapewise::rand_distr::Uniform::new(0i64, 300).unwrap());
    let picked = x.index_select::<0, _>(&picks).square().sum().backward().get(&x);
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
