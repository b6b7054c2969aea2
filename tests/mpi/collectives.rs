use crate::{as_rank, assert_says, launch, on_ranks};
use shapewise::distributed::{Group, Reduce};
use shapewise::prelude::*;

fn check_type<E: Dtype>(group: &Group) {
    let dev = Cpu::default();
    // A transposed view, with zeros so that `bool` has both values.
    let of = |rank: usize| {
        let values: Vec<i64> = (0..600).map(|i| (i * (rank as i64 + 2) + i / 7) % 5).collect();
        dev.tensor_from_vec(values, (20, 30)).to_dtype::<E>().t()
    };
    let numbers = |x: Tensor<(usize, usize), E>| x.to_dtype::<i64>().to_vec();
    let (own, all) = (of(group.rank()), (0..group.size()).map(|rank| numbers(of(rank))).collect::<Vec<_>>());
    type Combine = fn(i64, i64) -> i64;
    let cases: [(Reduce, Combine); 4] = [
        (Reduce::Sum, |a, b| a + b),
        (Reduce::Product, |a, b| a * b),
        (Reduce::Min, i64::min),
        (Reduce::Max, i64::max),
    ];
    for (how, combine) in cases {
        let expected = (0..600).map(|i| all.iter().map(|x| x[i]).reduce(combine).unwrap()).collect();
        let expected = dev.tensor_from_vec(expected, (30, 20)).to_dtype::<E>();
        assert_eq!(group.all_reduce(&own, how), expected, "{how:?} of {}", E::KIND);
    }
    for root in 0..group.size() {
        assert_eq!(group.broadcast(&own, root), of(root), "{}", E::KIND);
    }
    assert_eq!(numbers(group.all_gather(&own)), all.concat(), "{}", E::KIND);
}

#[test]
fn every_element_type_and_view() {
    on_ranks(&[1, 2, 3], |group, _| {
        let checks = [check_type::<bool>, check_type::<u8>, check_type::<i32>, check_type::<i64>];
        let floats = [check_type::<f16>, check_type::<bf16>, check_type::<f32>, check_type::<f64>];
        checks.iter().chain(&floats).for_each(|check| check(group));
        group.barrier();
    });
}

#[test]
fn edges() {
    on_ranks(&[3], |group, _| {
        let (dev, rank) = (Cpu::default(), group.rank());
        let bytes = group.all_reduce(&dev.full_of((1000,), 200u8), Reduce::Sum);
        assert_eq!(bytes.to_vec(), [88; 1000], "bytes wrap");
        assert_eq!(group.all_reduce(&dev.tensor(f16::MAX), Reduce::Mean).item(), f16::MAX, "the sum is in f32");
        assert_eq!(group.all_reduce(&dev.tensor(rank as f64), Reduce::Mean).item(), 1.0);
        assert!(group.all_reduce(&dev.zeros_of::<_, f32>((0, 3)), Reduce::Sum).is_empty());

        let mut floats = [1.0, 1.0, 1.0, -1.5 - rank as f32];
        floats[rank] = f32::NAN;
        for (how, last) in [(Reduce::Min, -3.5), (Reduce::Max, -1.5)] {
            let [a, b, c, d] = group.all_reduce(&dev.tensor(floats), how).array();
            assert!(a.is_nan() && b.is_nan() && c.is_nan() && d == last, "{how:?} gives {:?}", [a, b, c, d]);
        }

        // Several pieces each, which end inside a rank's rows; rank 1 has none.
        let starts = [0, 1_500_001, 1_500_001, 2_700_000];
        let rows = |from: i32, to: i32| dev.tensor_from_vec((from..to).collect(), ((to - from) as usize,));
        let all = group.all_gather(&rows(starts[rank], starts[rank + 1]));
        assert!(all.to_vec().into_iter().eq(0..starts[3]));
        assert!(group.all_reduce(&all, Reduce::Sum).to_vec().into_iter().eq((0..starts[3]).map(|i| 3 * i)));
    });
}

#[test]
fn more_elements_than_mpi_can_count() {
    const LEN: usize = (1 << 31) + 5;
    /// Its length is prime, so a piece in the wrong place shows.
    fn pattern(first: u8) -> Vec<u8> {
        let mut all = (first..first + 251).collect::<Vec<_>>().repeat(LEN.div_ceil(251));
        all.truncate(LEN);
        all
    }
    on_ranks(&[2], |group, _| {
        let (dev, rank) = (Cpu::default(), group.rank());
        Cpu::set_pool_limit(0);
        let of = |first: u8| dev.tensor_from_vec(pattern(first), (LEN,));
        let check = |x: Tensor<(usize,), u8>, case: &str| {
            let (found, period) = (x.to_vec(), (1..252).collect::<Vec<u8>>().repeat(4096));
            assert!(found.len() == LEN && found.chunks(period.len()).all(|piece| period.starts_with(piece)), "{case}");
        };
        let greatest = group.all_reduce(&of(rank as u8), Reduce::Max);
        check(greatest, "all_reduce");
        let copy = group.broadcast(&of(rank as u8), 1);
        check(copy, "broadcast");
        let rows = if rank == 0 { 0..3 } else { 3..LEN };
        let joined = group.all_gather(&dev.tensor_from_slice(&pattern(1)[rows.clone()], (rows.len(),)));
        check(joined, "all_gather");
    });
}

#[test]
fn calls_that_disagree_fail_on_every_rank() {
    on_ranks(&[3], |group, _| {
        let (dev, odd) = (Cpu::default(), group.rank() == 2);
        let (x, wide) = (dev.tensor([1.0f32]), dev.zeros_of::<_, f32>((2, 3 + usize::from(odd))));
        assert_says(group.try_all_reduce(&wide, Reduce::Sum), "Sum of f32 [2, 3], but rank 2 has Sum of f32 [2, 4]");
        assert_says(group.try_all_gather(&wide), "rank 2 has rows of f32 [4]");
        assert_says(group.try_broadcast(&x, usize::from(odd)), "rank 2 has f32 [1] from rank 1");
        assert_says(group.try_broadcast(&x, if odd { 3 } else { 0 }), "there is no rank 3 in a group of 3");
        assert_says(group.try_all_reduce(&dev.tensor(1), Reduce::Mean), "a mean needs floats");
        assert_says(group.try_all_gather(&dev.tensor(1).to_dyn()), "axis 0 is out of range");
        let either = if odd { group.try_barrier() } else { group.try_broadcast(&x, 0).map(drop) };
        assert_says(either, "rank 0 is in broadcast, but rank 2 is in barrier");
        assert_says(Group::init(), "only once");
        assert_eq!(group.all_reduce(&x, Reduce::Sum).array(), [3.0], "the group still works");
    });
}

#[test]
fn ranks_share_the_cores() {
    let early = Cpu::default();
    let is_rank = as_rank(|group, _, _| {
        let cores = std::thread::available_parallelism().unwrap().get();
        for dev in [early, Cpu::default()] {
            let total = group.all_reduce(&dev.tensor(dev.threads() as i64), Reduce::Sum).item();
            assert_eq!(total as usize, cores.max(group.size()));
        }
        assert_eq!(Cpu::builder().threads(5).build().unwrap().threads(), 5);
    });
    for ranks in (1..=3).filter(|_| !is_rank) {
        launch(ranks, "unused".as_ref(), "").unwrap();
    }
}
