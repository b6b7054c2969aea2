//! How many threads a rank gets.

/// Divides `cores` among the ranks that compete for them. A launcher may have bound each rank to some cores, so only
/// ranks whose hexadecimal affinity masks overlap compete. Where the system gives no masks, all do.
pub(super) fn threads(cores: usize, masks: &[String], rank: usize) -> usize {
    let digits = |rank: usize| masks[rank].chars().rev().filter_map(|digit| digit.to_digit(16));
    let is_rival = |&other: &usize| masks[rank].is_empty() || digits(rank).zip(digits(other)).any(|(a, b)| a & b != 0);
    let (rivals, earlier) = ((0..masks.len()).filter(is_rival).count().max(1), (0..rank).filter(is_rival).count());
    (cores / rivals + usize::from(earlier < cores % rivals)).max(1)
}

#[test]
fn ranks_divide_the_cores_that_they_have_in_common() {
    let cases: [(&str, usize, &[&str], &[usize]); 5] = [
        // (case, cores that each rank sees, masks, threads)
        ("unbound", 8, &["ff", "ff", "ff"], &[3, 3, 2]),
        ("bound apart", 4, &["0f", "f0"], &[4, 4]),
        ("bound to sockets", 32, &["00000000,ffffffff", "ffffffff,00000000", "00000000,ffffffff"], &[16, 32, 16]),
        ("more ranks than cores", 2, &["3", "3", "3"], &[1, 1, 1]),
        ("no masks", 4, &["", ""], &[2, 2]),
    ];
    for (case, cores, masks, expected) in cases {
        let masks: Vec<String> = masks.iter().map(ToString::to_string).collect();
        assert_eq!((0..masks.len()).map(|rank| threads(cores, &masks, rank)).collect::<Vec<_>>(), expected, "{case}");
    }
}
