//! What the compiler accepts and what it says when it refuses. `TRYBUILD=overwrite` renews the `.stderr` files.
#[test]
fn the_api_programs_run_and_the_mistakes_are_refused() {
    let cases = trybuild::TestCases::new();
    // With a passing case trybuild builds rather than checks, and only a build evaluates `const` assertions.
    cases.pass("tests/api/*.rs");
    cases.compile_fail("tests/rejected/*.rs");
}
