//! What the programs share: reading text, and ending with one line that names the cause.
use crate::{Result, in_file};
use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", error.to_string().lines().map(str::trim).collect::<Vec<_>>().join(" "));
            ExitCode::FAILURE
        }
    }
}

/// UTF-8, or what a byte-order mark says. Each line ends in `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(in_file(path))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(in_file(path)("this is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Refuses, before the work, an output that cannot be saved or that would replace the input.
pub fn check_output(output: &Path, input: &Path) -> Result<()> {
    let problem = match fs::canonicalize(output) {
        Ok(existing) if existing.is_dir() => "this is a folder; name a file in it",
        Ok(existing) if fs::canonicalize(input).is_ok_and(|input| input == existing) => "this is the input file",
        Err(_) if !std::path::absolute(output)?.parent().is_some_and(Path::is_dir) => "its folder does not exist",
        _ => return Ok(()),
    };
    Err(in_file(output)(problem))
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        read_text(file.path()).ok()
    };
    for saved in [&b"\xc3\xa9\nb"[..], b"\xef\xbb\xbf\xc3\xa9\r\nb", b"\xc3\xa9\rb", b"\xff\xfe\xe9\0\r\0\n\0b\0"] {
        assert_eq!(read(saved).as_deref(), Some("é\nb"), "{saved:?}");
    }
    assert_eq!(read(b"\xe9\nb"), None);
}
