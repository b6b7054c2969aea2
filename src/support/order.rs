//! Ordering lists of names, ids and the like with little code. Each use of `slice::sort_by`, and each `collect` into a
//! `BTreeMap`, compiles a whole sort again.
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

/// `collect`, by inserting each entry.
pub(crate) fn map_of<K: Ord, V>(entries: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(entries);
    map
}

/// `collect`, by inserting each item.
pub(crate) fn set_of<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

/// A stable sort, as `slice::sort_by` is. Only this thin part is compiled for each type and comparison.
pub(crate) fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.is_sorted_by(|a, b| compare(a, b).is_le()) {
        return;
    }
    for (a, b) in swaps_that_sort(items.len(), &|a, b| compare(&items[a], &items[b])) {
        items.swap(a, b);
    }
}

/// `names` in order, as an error or a report lists them.
pub(crate) fn sorted_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut names = Vec::from_iter(names.into_iter().map(String::from));
    sort_by(&mut names, Ord::cmp);
    names
}

fn swaps_that_sort(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources = Vec::from_iter(0..len);
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = Vec::with_capacity(len);
    for start in 0..len {
        // Each swap along a cycle of the permutation settles one position.
        let mut at = start;
        while sources[at] != start {
            let source = std::mem::replace(&mut sources[at], at);
            swaps.push((at, source));
            at = source;
        }
        sources[at] = at;
    }
    swaps
}

#[cfg(test)]
#[test]
fn it_agrees_with_the_standard_sort() {
    for (len, step) in (0..40).flat_map(|len| [1, 3, 7, 10].map(|step| (len, step))) {
        let mut items = Vec::from_iter((0..len).map(|i| (i * step % 11, i)));
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        sort_by(&mut items, |a, b| a.0.cmp(&b.0));
        assert_eq!(items, expected);
    }
}
