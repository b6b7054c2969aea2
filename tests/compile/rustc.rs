//! Compiling one file against the library that cargo has built for these tests, so that no crate is built twice.
use serde_json::Value as Json;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// How far the compiler goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// As `cargo check`, and so the editor.
    Check,
    /// Machine code, for which `const` assertions are evaluated.
    Build,
    /// A program that runs.
    Link,
}

fn json_lines(output: &[u8]) -> impl Iterator<Item = Json> {
    output.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// The target folder may hold the library with several sets of features, and only cargo knows which is which.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let arguments = ["test", "--test", "compile", "--no-run", "--offline", "--message-format=json"];
    let cargo = Command::new(env!("CARGO"))
        .args(arguments)
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .arg("--target-dir")
        .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap())
        .output()
        .unwrap();
    assert!(cargo.status.success(), "{}", String::from_utf8_lossy(&cargo.stderr));
    let is_library = |line: &Json| line["reason"] == "compiler-artifact" && line["target"]["name"] == "shapewise";
    json_lines(&cargo.stdout).find(is_library).unwrap()["filenames"][0].as_str().unwrap().into()
});

/// Compiles `program` to `output`, or gives each error as the compiler prints it.
pub fn compile(program: &Path, stage: Stage, output: &Path) -> Result<(), Vec<String>> {
    let emit = match stage {
        Stage::Check => "--emit=metadata",
        Stage::Build => "--emit=obj",
        Stage::Link => "--emit=link",
    };
    let rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--error-format=json", "--diagnostic-width=140", "--allow=warnings", emit])
        .arg(format!("--extern=shapewise={}", LIBRARY.display()))
        .arg(format!("-Ldependency={}", LIBRARY.parent().unwrap().display()))
        .args([Path::new("-o"), output, program])
        .output()
        .unwrap();
    if rustc.status.success() {
        return Ok(());
    }
    // The closing summary has no place in the source.
    let has_place = |diagnostic: &Json| diagnostic["spans"].as_array().is_some_and(|spans| !spans.is_empty());
    let rendered = |diagnostic: Json| diagnostic["rendered"].as_str().unwrap().to_string();
    let errors: Vec<_> = json_lines(&rustc.stderr).filter(has_place).map(rendered).collect();
    Err(if errors.is_empty() { vec![String::from_utf8_lossy(&rustc.stderr).into()] } else { errors })
}
