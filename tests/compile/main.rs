//! What the compiler accepts, and what it says when it refuses.
//!
//! A program in `tests/rejected` starts with `// error: TEXT`, which the heading of an error must contain. Further
//! `// says: TEXT` lines ask for text anywhere in the first error. Its mistake is the one line that ends in
//! `// rejected`.
//!
//! `SHAPEWISE_RENEW=1` writes the `.stderr` files anew. `SHAPEWISE_PROGRAMS=a,b` takes only the programs whose names
//! contain `a` or `b`.
mod rustc;
mod stable;

use rayon::prelude::*;
use rustc::{Stage, compile};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const MARK: &str = "// rejected";
const MAX_LINES: usize = 24;
/// Their first errors pass `MAX_LINES`, because the compiler quotes the macro that holds the bound.
const LONG: [&str; 3] = ["backward_not_scalar", "backward_untraced", "traced_integers"];

type Outcome = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($complaint:tt)*) => {
        if !$holds {
            return Err(format!($($complaint)*));
        }
    };
}

fn name_of(program: &Path) -> &str {
    program.file_stem().unwrap().to_str().unwrap()
}

/// Runs `check` on each program in `folder`, with a scratch folder, and reports every failure.
fn for_each_program(folder: &str, check: fn(&Path, &Path) -> Outcome) {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut programs: Vec<PathBuf> =
        files.filter(|file| file.extension().is_some_and(|ending| ending == "rs")).collect();
    assert!(!programs.is_empty());
    if let Ok(wanted) = env::var("SHAPEWISE_PROGRAMS") {
        programs.retain(|program| wanted.split(',').any(|part| name_of(program).contains(part)));
    }
    let failure = |program: &PathBuf| {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        check(program, scratch.path()).err().map(|complaint| format!("{}: {complaint}", program.display()))
    };
    let failures: Vec<_> = programs.par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} programs fail\n\n{}", failures.len(), programs.len(), failures.join("\n\n"));
}

#[test]
fn the_api_programs_run() {
    for_each_program("tests/api", |program, scratch| {
        let executable = scratch.join("program").with_extension(env::consts::EXE_EXTENSION);
        compile(program, Stage::Link, &executable).map_err(|errors| errors.concat())?;
        let run = Command::new(executable).output().unwrap();
        require!(run.status.success(), "it fails:\n{}", String::from_utf8_lossy(&run.stderr));
        Ok(())
    });
}

#[test]
fn each_mistake_is_refused_in_plain_words() {
    for_each_program("tests/rejected", |program, scratch| {
        let (name, source) = (name_of(program), fs::read_to_string(program).unwrap());
        let marked: Vec<_> = source.lines().zip(1..).filter(|(line, _)| line.ends_with(MARK)).collect();
        require!(marked.len() == 1, "exactly one line must end in `{MARK}`");
        let place = format!("--> tests/rejected/{name}.rs:{}:", marked[0].1);

        // With slashes on every system, since the compiler repeats the path as it is given.
        let Err(errors) = compile(format!("tests/rejected/{name}.rs").as_ref(), Stage::Check, &scratch.join("whole"))
        else {
            return Err("it passes `cargo check`, and must not".into());
        };
        let said: String = errors.iter().map(|error| stable::text(error)).collect();
        let quoted = |complaint| format!("{complaint}, in:\n{said}");
        says_what_is_asked(&source, &errors).map_err(quoted)?;
        is_plain(errors[0].trim_end(), &place, LONG.contains(&name)).map_err(quoted)?;

        let mended = scratch.join("mended.rs");
        let lines: Vec<_> = source.lines().map(|line| if line.ends_with(MARK) { "" } else { line }).collect();
        fs::write(&mended, lines.join("\n")).unwrap();
        compile(&mended, Stage::Build, &scratch.join("mended"))
            .map_err(|errors| format!("it must compile without the marked line:\n{}", errors.concat()))?;

        equals_the_record(&program.with_extension("stderr"), &format!("{}\n", said.trim_end()))
    });
}

/// So that renewing a `.stderr` file cannot accept a worse message unnoticed.
fn says_what_is_asked(source: &str, errors: &[String]) -> Outcome {
    let errors: Vec<_> = errors.iter().map(|error| error.replace("shapewise::", "")).collect();
    let asked = source.lines().next().and_then(|line| line.strip_prefix("// error: "));
    let asked = asked.ok_or("the first line must be `// error: TEXT`")?;
    let mut headings = errors.iter().filter_map(|error| error.lines().next());
    require!(headings.any(|line| line.starts_with("error") && line.contains(asked)), "no error says {asked:?}");
    for asked in source.lines().filter_map(|line| line.strip_prefix("// says: ")) {
        require!(errors[0].contains(asked), "the first error does not say {asked:?}");
    }
    Ok(())
}

fn is_plain(first_error: &str, place: &str, may_be_long: bool) -> Outcome {
    let at_the_mistake = first_error.lines().find(|line| line.contains("--> ")).is_some_and(|at| at.contains(place));
    require!(at_the_mistake, "the first error is not at the marked line");
    let lines = first_error.lines().count();
    require!(may_be_long || lines <= MAX_LINES, "the first error has {lines} lines, and may have {MAX_LINES}");
    // The compiler leaves out the crate's name where a type's own name is unique.
    let leaked = ["typenum", "UInt<", "UTerm"].into_iter().find(|name| first_error.contains(name));
    leaked.map_or(Ok(()), |name| Err(format!("the first error shows `{name}`")))
}

fn equals_the_record(record: &Path, said: &str) -> Outcome {
    if env::var_os("SHAPEWISE_RENEW").is_some() {
        fs::write(record, said).unwrap();
    }
    let recorded = fs::read_to_string(record).unwrap_or_default();
    require!(
        recorded.lines().eq(said.lines()),
        "the message differs from its record; if it is as good, run with SHAPEWISE_RENEW=1\n\
         --- recorded\n{recorded}--- said\n{said}"
    );
    Ok(())
}
