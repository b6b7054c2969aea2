//! What constructors refuse, look-up, and printing.
use crate::build::*;
use shapewise::labelled::{Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;

#[test]
fn labels_check_their_names_and_entries() {
    for name in ["", "2x", "a b", "é", "a', '<i4'), ('b", "a\n"] {
        assert_refused(Labels::try_range(name, 1), "does not match");
    }
    assert_refused(Labels::try_empty(["a", "a"]), "\"a\" appears twice");
    assert_refused(Labels::try_empty([""; 0]), "at least one name");
    assert_refused(Labels::try_new(["a", "b"], [&[1, 2][..], &[3]]), "entry 1 is [3]");
    assert_refused(Labels::try_new(["a"], [[4], [2], [4]]), "entries 0 and 2 are both (a=4)");
    assert_refused(Labels::try_new(["a"], [[1], [1]]), "entries 0 and 1");
    assert_refused(Labels::try_range("a", usize::MAX), "at most 2147483647 entries");
}

#[test]
fn every_entry_is_found_in_sorted_and_unsorted_labels() {
    for step in [1, 7919] {
        let entry = |i: i32| [i * step % 50_000, -i];
        let labels = Labels::new(["a", "b"], (0..50_000).map(entry));
        assert!((0..50_000).all(|i| labels.position(&entry(i)) == Some(i as usize)));
        assert_eq!([&[0, 1][..], &[0], &[], &[0, 0, 0]].map(|entry| labels.position(entry)), [None; 4]);
    }
}

#[test]
fn a_block_checks_its_labels_against_its_values() {
    let range = Labels::range;
    let cases = [
        // (shape, components, message)
        (&[2][..], vec![], "values: shape [2] needs an axis"),
        (&[2, 3, 1], vec![], "each of 0 components"),
        (&[3, 1], vec![], "samples: 2 entries cannot label axis 0"),
        (&[2, 4], vec![], "properties: 1 entries cannot label axis 1"),
        (&[2, 3, 1], vec![range("m", 2)], "components/0: 2 entries"),
        (&[2, 0, 1], vec![range("m", 0)], "at least one entry"),
        (&[2, 1, 1], vec![Labels::new(["l", "m"], [[0, 0]])], "exactly one column"),
        (&[2, 1, 1, 1], vec![range("m", 1), range("m", 1)], "components/1: two components are named \"m\""),
    ];
    for (shape, components, message) in cases {
        let values = Cpu::default().zeros_of::<_, f32>(DynShape::new(shape));
        assert_refused(TensorBlock::try_new(values, range("s", 2), components, range("n", 1)), message);
    }
}

#[test]
fn a_gradient_is_checked_against_its_parent() {
    let (m, xyz, first) = (Labels::range("m", 1), Labels::range("xyz", 1), column("sample", &[0]));
    let own = std::slice::from_ref(&m);
    let parent = block(Labels::range("s", 2), own, &[1.0, 2.0]);
    let cases = [
        (block(column("row", &[0]), own, &[1.0]), "is \"sample\", not \"row\""),
        (block(column("sample", &[2]), own, &[1.0]), "entry 0 is (sample=2)"),
        (block(column("sample", &[-1]), own, &[1.0]), "entry 0 is (sample=-1)"),
        (block(first.clone(), &[], &[1.0]), "end with its parent's [\"m\"]"),
        (block(first.clone(), &[m.clone(), xyz], &[1.0]), "gradients/p/components/1"),
        (block(first.clone(), &[column("m", &[5])], &[1.0]), "entry 0 is (m=5) against (m=0)"),
        (block(first.clone(), own, &[1.0, 2.0]), "gradients/p/properties"),
    ];
    for (gradient, message) in cases {
        assert_refused(parent.try_with_gradient("p", gradient), message);
    }
    let good = block(first, own, &[1.0]);
    assert_refused(parent.with_gradient("p", good.clone()).try_with_gradient("p", good.clone()), "already has");
    assert_refused((0..40).try_fold(good.clone(), |inner, _| good.try_with_gradient("p", inner)), "at most 32 deep");
}

#[test]
fn the_blocks_of_a_map_have_the_same_names_at_every_depth() {
    let row = rows(&[0], &[1.0]);
    let nested = |inner| plain(&[1.0]).with_gradient("p", row.with_gradient("q", inner));
    let cases = [
        (block(column("t", &[0]), &[], &[1.0]), "in block (z=1), samples: the names are [\"t\"]"),
        (block(column("s", &[0]), &[Labels::range("m", 1)], &[1.0]), "the components are [\"m\"]"),
        (plain(&[1.0]), "gradients/p/values: this block lacks"),
        (nested(row.clone()).with_gradient("r", row.clone()), "gradients/r/values: the first block has no"),
        (nested(block(Labels::new(["sample", "atom"], [[0, 0]]), &[], &[1.0])), "gradients/p/gradients/q/samples"),
    ];
    for (second, message) in cases {
        assert_refused(TensorMap::try_new(Labels::range("z", 2), [nested(row.clone()), second]), message);
    }
}

#[test]
fn blocks_are_selected_by_part_of_a_key() {
    let keys = Labels::new(["l", "z"], [[0, 1], [0, 6], [1, 6]]);
    let map = TensorMap::new(keys, [1.0, 2.0, 3.0].map(|value| plain(&[value])));
    let carbon = map.select(&column("z", &[6]));
    assert_eq!((carbon.keys().values(), carbon.block(1)), (&[0, 6, 1, 6][..], plain(&[3.0])));
    assert_eq!(map.block_where(&[("z", 6), ("l", 0)]), plain(&[2.0]));
    assert_refused(map.try_block_where(&[("z", 6)]), "2 keys match");
    assert_refused(map.try_block_where(&[("z", 7)]), "0 keys match");
    assert_refused(map.try_select(&column("q", &[0])), "the keys have no column \"q\"");
    assert_refused(map.try_block(3), "index 3 is out of range");
}

#[test]
fn a_map_prints_its_axes_and_a_row_per_key() {
    let one = plain(&[1.0, 2.0]).with_gradient("p", rows(&[0], &[1.0]).with_gradient("q", rows(&[], &[])));
    let mut map = keyed([1, -26], [&one, &one]);
    map.info_mut().insert("unit".into(), "eV".into());
    let lines = [
        "TensorMap<f64>, 2 blocks",
        "  values: (s) x (n)",
        "  gradient p: (sample) x (n)",
        "  gradient p/q: (sample) x (n)",
        "  info unit: \"eV\"",
        "    z",
        "    1  [2, 1], p [1, 1], p/q [0, 1]",
        "  -26  [2, 1], p [1, 1], p/q [0, 1]",
    ];
    assert_eq!(map.to_string(), lines.join("\n"));
    let long = Labels::range("i", 1000);
    assert_eq!((long.to_string().lines().count(), format!("{long:#}").lines().count()), (13, 1002));
}
