//! Downloads, from a server of the test's own on the loopback address.
use crate::chat::llama;
use crate::folder::{Folder, assert_refused, output};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ARGUMENTS: [&str; 5] = ["--prompt", "a b", "--greedy", "--tokens", "4"];

/// What the hub does with each request that has this text in its first line.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Status(u16, &'static str),
    Stall(&'static str),
}

struct Hub {
    model: Arc<Folder>,
    address: String,
    fault: Arc<Mutex<Option<Fault>>>,
    home: tempfile::TempDir,
}

fn answer(mut stream: &TcpStream, model: &Folder, fault: Option<Fault>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let request = lines.next().unwrap_or_default();
    lines.find(String::is_empty);
    let name = request.split(' ').nth(1).unwrap_or_default().trim_start_matches("/owner/tiny/resolve/main/");
    let (status, body) = match (fault, fs::read(model.path().join(name.trim_start_matches('/')))) {
        // Until the client has gone.
        (Some(Fault::Stall(text)), _) if request.contains(text) => {
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        }
        (Some(Fault::Status(status, text)), _) if request.contains(text) => (status, b"go away".to_vec()),
        (_, Ok(bytes)) => (200, bytes),
        (_, Err(_)) => (404, Vec::new()),
    };
    let headers = format!("ETag: \"{name}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {}", body.len());
    write!(stream, "HTTP/1.1 {status} Status\r\n{headers}\r\nConnection: close\r\n\r\n")?;
    stream.write_all(if request.starts_with("GET") { &body } else { &[] })
}

impl Hub {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self { model: Arc::new(llama()), address, fault: Arc::default(), home: tempfile::tempdir().unwrap() };
        let (model, fault) = (hub.model.clone(), hub.fault.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (model, fault) = (model.clone(), *fault.lock().unwrap());
                thread::spawn(move || answer(&stream, &model, fault));
            }
        });
        hub
    }

    fn chat(&self, fault: Option<Fault>, variables: &[(&str, &str)]) -> Result<String, String> {
        *self.fault.lock().unwrap() = fault;
        let mut chat = Command::new(env!("CARGO_BIN_EXE_chat"));
        chat.env_clear().env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path());
        if let Some(Fault::Stall(_)) = fault {
            chat.env("HF_HUB_ETAG_TIMEOUT", "3").env("HF_HUB_DOWNLOAD_TIMEOUT", "3");
        }
        output(chat.envs(variables.iter().copied()).args(["--model", "owner/tiny"]).args(ARGUMENTS))
    }

    fn right_reply(&self) -> Result<String, String> {
        Ok(self.model.run(env!("CARGO_BIN_EXE_chat"), &ARGUMENTS).unwrap())
    }
}

#[test]
fn a_cached_model_runs_whatever_the_hub_does() {
    let hub = Hub::new();
    assert_eq!(hub.chat(None, &[]), hub.right_reply());
    // As after Python's `snapshot_download`, the cache does not say which files the model lacks.
    fs::remove_dir_all(hub.home.path().join("hub/models--owner--tiny/.no_exist")).unwrap();
    assert_eq!(hub.chat(None, &[("HF_HUB_OFFLINE", "1")]), hub.right_reply());
    for fault in [Fault::Stall(""), Fault::Status(429, ""), Fault::Status(403, "generation_config.json")] {
        assert_eq!(hub.chat(Some(fault), &[]), hub.right_reply(), "{fault:?}");
    }
}

#[test]
fn a_download_that_fails_says_why_and_can_be_repeated() {
    let hub = Hub::new();
    assert_refused(hub.chat(None, &[("HF_HUB_OFFLINE", "1")]), "HF_HUB_OFFLINE is set");
    let cases = [
        (Fault::Stall(""), "silent for 3 s; HF_HUB_ETAG_TIMEOUT"),
        (Fault::Status(403, "GET /owner/tiny/resolve/main/tokenizer.json"), "sent 7 bytes in place of"),
        // To go on without it could give another reply.
        (Fault::Status(403, "generation_config.json"), "did not give generation_config.json"),
        (Fault::Stall("GET /owner/tiny/resolve/main/model.safetensors"), "silent for 3 s; HF_HUB_DOWNLOAD_TIMEOUT"),
    ];
    for (fault, cause) in cases {
        assert_refused(hub.chat(Some(fault), &[]), cause);
    }
    assert_eq!(hub.chat(None, &[]), hub.right_reply());
}
