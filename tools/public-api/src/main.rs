//! Prints each public item of a crate, from its rustdoc JSON.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("expected the path of a rustdoc JSON file")?;
    let items = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Compilers differ in the unstable traits that they list.
    let is_stable = |line: &String| !["::Freeze for", "::UnsafeUnpin for"].iter().any(|name| line.contains(name));
    // An item's members and impls are listed again at each path that exports it.
    let lines: std::collections::BTreeSet<_> = items.items().map(ToString::to_string).filter(is_stable).collect();
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}
