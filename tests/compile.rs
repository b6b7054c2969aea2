//! What the compiler accepts and what it says when it refuses. `TRYBUILD=overwrite` renews the `.stderr` files.
use std::fs;

#[test]
fn the_api_programs_run_and_the_mistakes_are_refused() {
    let cases = trybuild::TestCases::new();
    // With a passing case trybuild builds rather than checks, and only a build evaluates `const` assertions.
    cases.pass("tests/api/*.rs");
    cases.compile_fail("tests/rejected/*.rs");
}

/// So that renewing a `.stderr` file cannot accept a worse message unnoticed.
#[test]
fn each_refusal_says_what_the_first_line_of_its_program_asks_for() {
    let files = fs::read_dir("tests/rejected").unwrap().map(|entry| entry.unwrap().path());
    for program in files.filter(|file| file.extension().is_some_and(|ending| ending == "rs")) {
        let source = fs::read_to_string(&program).unwrap();
        let asked = source.lines().next().and_then(|line| line.strip_prefix("// error: ")).unwrap();
        let said = fs::read_to_string(program.with_extension("stderr")).unwrap().replace("shapewise::", "");
        assert!(said.lines().any(|line| line.starts_with("error") && line.contains(asked)), "{}", program.display());
    }
}
