//! An error of the compiler, without what changes from one checkout, or one edit of the library, to the next.

/// Drops quotations from all files but the program, and the counts and paths that the compiler adds.
pub fn text(error: &str) -> String {
    // The margin holds the line numbers, and is as wide as the longest of them, in any file.
    let margin = error.lines().find_map(|line| line.find("--> ")).unwrap_or(0);
    let is_number = |left: &str| left.bytes().all(|byte| byte == b' ' || byte.is_ascii_digit());
    let (mut quotes_program, mut kept) = (true, String::new());
    for line in error.lines().filter(|line| !line.contains(".long-type-") && !line.contains("`--verbose`")) {
        let Some((number, rest)) = line.split_at_checked(margin).filter(|(left, _)| is_number(left)) else {
            if !line.starts_with("...") {
                // A heading. What it quotes is the program, unless the next line names another file.
                quotes_program = true;
                kept += &format!("{line}\n");
            }
            continue;
        };
        if let Some(("-->" | ":::", place)) = rest.split_once(' ') {
            quotes_program = place.starts_with("tests/rejected/");
        }
        let is_quotation = ["-->", ":::", " |"].iter().any(|start| rest.starts_with(start));
        if quotes_program || !is_quotation {
            let others = rest.trim().strip_prefix("and ").and_then(|tail| tail.strip_suffix(" others"));
            let rest = others.map_or(rest.into(), |count| rest.replace(count, "$N"));
            kept += &format!("{:>2}{rest}\n", number.trim());
        }
    }
    kept
}
