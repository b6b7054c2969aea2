//! Sorting, reducing and merging, on cases small enough to check by eye.
use crate::build::*;
use shapewise::labelled::{Along, Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;

#[test]
fn sorting_keeps_gradient_rows_with_their_samples() {
    let unsorted = block(column("s", &[5, 1]), &[], &[50.0, 10.0]).with_gradient("p", rows(&[0], &[7.0]));
    let sorted = block(column("s", &[1, 5]), &[], &[10.0, 50.0]).with_gradient("p", rows(&[1], &[7.0]));
    assert_eq!(unsorted.sort(), sorted);
    assert_eq!(TensorMap::from(unsorted).sort().block(0), sorted);
}

#[test]
fn sorting_reaches_keys_components_and_properties() {
    let values = Cpu::default().tensor([[[1.0, 2.0], [3.0, 4.0]]]);
    let one = TensorBlock::new(values, Labels::single(), [column("m", &[1, -1])], column("n", &[1, 0]));
    let sorted = keyed([6, -1], [&one, &(&one * 2)]).sort();
    assert_eq!(sorted.keys().values(), [-1, 6]);
    let values = Cpu::default().tensor([[[4.0, 3.0], [2.0, 1.0]]]);
    assert_eq!(
        sorted.block(1),
        TensorBlock::new(values, Labels::single(), [column("m", &[-1, 1])], column("n", &[0, 1]))
    );
}

#[test]
fn the_mean_of_a_block_is_that_of_its_map() {
    let one = block(Labels::new(["system", "atom"], [[0, 0], [0, 1], [1, 0]]), &[], &[2.0, 4.0, 9.0]);
    let one = one.with_gradient("p", rows(&[1], &[6.0]));
    let cases = [
        // The one gradient row is divided by the number of samples, not of rows.
        (&["atom"][..], block(column("system", &[0, 1]), &[], &[3.0, 9.0]).with_gradient("p", rows(&[0], &[3.0]))),
        (&["system", "atom"], block(Labels::single(), &[], &[5.0]).with_gradient("p", rows(&[0], &[2.0]))),
    ];
    for (names, mean) in cases {
        assert_eq!(one.mean_over_samples(names), mean);
        assert_eq!(TensorMap::from(one.clone()).mean_over_samples(names).block(0), mean);
    }
}

#[test]
fn long_sums_keep_their_digits() {
    let tenths = plain(&vec![0.1; 100_000]);
    let sum = tenths.to_dtype::<f32>().sum_over_samples(&["s"]).values().item();
    assert!((sum - 10_000.0).abs() < 0.02, "{sum}");
    // The sum is past the largest f16, and the mean is not.
    let mean = plain(&[100.0; 4096]).to_dtype::<f16>().mean_over_samples(&["s"]);
    assert_eq!(mean.values().item(), f16::from_f32(100.0));
}

#[test]
fn a_component_moves_past_any_number_of_others() {
    let axes = [Labels::range("a", 2), Labels::range("b", 3), Labels::range("c", 4)];
    let digits = |i: usize| (1000 * (i / 24) + 100 * (i / 8 % 3) + 10 * (i / 2 % 4) + i % 2) as f64;
    let one = block(Labels::single(), &axes, &Vec::from_iter((0..48).map(digits)));
    let moved = one.components_to_properties(&["a"]);
    assert_eq!(moved.components(), &axes[1..]);
    for (i, value) in moved.values().to_vec().into_iter().enumerate() {
        let (b, c, a_and_n) = (i as i32 / 16, i as i32 / 4 % 4, &moved.properties()[i % 4]);
        assert_eq!(value, f64::from(1000 * a_and_n[0] + 100 * b + 10 * c + a_and_n[1]));
    }
    assert_eq!(one.components_to_properties(&["c", "b", "a"]).values().to_vec(), one.values().to_vec());
    assert_eq!(one.components_to_properties(&["a", "c"]).properties().names(), ["c", "a", "n"]);
}

#[test]
fn keys_to_samples_pads_differing_properties() {
    let one = |n, values| TensorBlock::new(Cpu::default().tensor([values]), Labels::single(), [], column("n", n));
    let merged = keyed([1, 0], [&one(&[3, 1], [1.0, 2.0]), &one(&[2, 1], [3.0, 4.0])]).keys_to_samples(&["z"], true);
    assert_eq!((merged.keys(), merged.block(0).properties().values()), (&Labels::single(), &[3, 1, 2][..]));
    assert_eq!(merged.block(0).values().to_vec(), [0.0, 4.0, 3.0, 1.0, 2.0, 0.0]);
}

#[test]
fn what_cannot_be_merged_is_refused() {
    let one = |m| block(Labels::range("s", 1), &[column("m", &[m])], &[1.0]);
    let (map, join) = (keyed([1, 6], [&one(0), &one(5)]), |maps: &[&TensorMap], column| {
        TensorMap::try_join(maps.iter().copied(), Along::Samples, column)
    });
    let differ = "the components differ: entry 0 is (m=0) against (m=5)";
    assert_refused(map.try_keys_to_samples(&["z"], true), differ);
    assert_refused(map.try_keys_to_properties(&["z"], true), differ);
    assert_refused(map.try_keys_to_properties(&["z", "z"], true), "\"z\" is given twice");
    assert_refused(map.try_components_to_properties(&["n"]), "in block (z=1), there is no component \"n\"");
    assert_refused(map.try_sum_over_samples(&["atom"]), "the samples have no column \"atom\", only [\"s\"]");
    assert_refused(join(&[], None), "at least one");
    assert_refused(
        join(&[&map, &map], None),
        "join: in block (z=1), among the samples, entries 0 and 1 are both (s=0)",
    );
    assert_refused(join(&[&map, &map], Some("s")), "\"s\" appears twice");
    assert_refused(join(&[&map, &map], Some("it's")), "does not match");

    let clash = TensorMap::new(column("n", &[0]), [plain(&[1.0])]);
    assert_refused(clash.try_keys_to_properties(&["n"], true), "\"n\" appears twice");
    let with_gradient = plain(&[1.0]).with_gradient("p", rows(&[0], &[1.0]));
    let parts = [&plain(&[1.0]), &with_gradient];
    assert_refused(TensorBlock::try_join(parts, Along::Properties, Some("t")), "the gradients differ");
}

#[test]
fn labels_too_many_to_hold_are_an_error() {
    let values = Cpu::default().zeros_of::<_, f32>((0, 70_000, 70_000));
    let empty =
        TensorBlock::new(values, Labels::empty(["s"]), [Labels::range("m", 70_000)], Labels::range("n", 70_000));
    assert_refused(empty.try_components_to_properties(&["m"]), "at most 2147483647 entries");
}
