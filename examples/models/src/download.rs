//! The hub's client, set up as Python's is, and with the time limits and the check of a file's size that it lacks.
use crate::Result;
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, fs, thread};

pub(crate) type Repository = HFRepositorySync<RepoTypeModel>;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn is_offline() -> bool {
    let value = variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE"));
    value.is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

/// Where Python's client has its cache and its token. hf-hub knows only `HOME`, and without it would use `/tmp`.
fn locations(variable: impl Fn(&str) -> Option<String>, home: Option<&Path>) -> Option<[PathBuf; 2]> {
    let path = |name| {
        let path = PathBuf::from(variable(name)?);
        Some(path.strip_prefix("~").ok().zip(home).map_or_else(|| path.clone(), |(rest, home)| home.join(rest)))
    };
    let caches = path("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    let own = path("HF_HOME").or(caches.map(|caches| caches.join("huggingface")))?;
    let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(own.join("hub"));
    Some([cache, path("HF_TOKEN_PATH").unwrap_or(own.join("token"))])
}

pub(crate) fn repository(model: &str) -> Result<Repository> {
    let [cache, token] = locations(variable, env::home_dir().as_deref())
        .ok_or("this user has no home folder for the hub's cache; set HF_HOME")?;
    let mut client = HFClient::builder().cache_dir(cache);
    let token =
        variable("HF_TOKEN").or_else(|| fs::read_to_string(token).ok()).filter(|token| !token.trim().is_empty());
    if let (Some(token), None) = (token, variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        client = client.token(token.trim());
    }
    let (owner, name) = hf_hub::split_id(model);
    Ok(client.build_sync()?.model(owner, name))
}

enum News {
    /// The hub has the file, of this many bytes, or of 0 if it does not say.
    Size(u64),
    /// So many bytes have come.
    Received(u64),
    Done(Box<hf_hub::HFResult<PathBuf>>),
}

struct Reporter(Sender<News>);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        _ = self.0.send(match event {
            DownloadEvent::Start { total_bytes, .. } => News::Size(*total_bytes),
            DownloadEvent::Progress { files } => News::Received(files.iter().map(|file| file.bytes_completed).sum()),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => News::Received(*bytes_completed),
            _ => return,
        });
    }
}

/// The newest version of a file, in the cache. `None` if the model has no such file.
pub(crate) fn download(repository: &Repository, name: &str) -> Result<Option<PathBuf>> {
    let (sender, news) = mpsc::channel();
    let (repository, filename) = (repository.clone(), name.to_owned());
    // The client waits for ever, so it gets a thread that can be left behind.
    thread::spawn(move || {
        let progress = Progress::new(Reporter(sender.clone()));
        _ = sender.send(News::Done(repository.download_file().filename(filename).progress(progress).send().into()));
    });
    let (mut limit, mut size, mut shown) = (("HF_HUB_ETAG_TIMEOUT", 10), 0, 0);
    let outcome = loop {
        let (setting, default) = limit;
        let seconds = variable(setting).and_then(|seconds| seconds.parse().ok()).unwrap_or(default);
        match news.recv_timeout(Duration::from_secs(seconds)) {
            Ok(News::Size(bytes)) => (limit, size) = (("HF_HUB_DOWNLOAD_TIMEOUT", 60), bytes),
            Ok(News::Received(bytes)) => show_progress(name, bytes, size, &mut shown),
            Ok(News::Done(outcome)) => break *outcome,
            Err(_) => return Err(format!("it was silent for {seconds} s; {setting} sets that limit").into()),
        }
    };
    let path = match outcome {
        Err(HFError::EntryNotFound { .. }) => return Ok(None),
        outcome => outcome?,
    };
    // The client stores whatever the hub sends, the text of an error too.
    let received = fs::metadata(&path)?.len();
    if size != 0 && received != size {
        for file in [fs::canonicalize(&path)?, path] {
            _ = fs::remove_file(file);
        }
        return Err(format!("it sent {received} bytes in place of {size}; try again").into());
    }
    Ok(Some(path))
}

/// Shows the download of a large file on standard error.
fn show_progress(name: &str, received: u64, size: u64, shown: &mut u64) {
    // A terminal has one line that changes, and a log gets a few.
    let (step, end) = if stderr().is_terminal() { (1, '\r') } else { (25, '\n') };
    let percent = received * 100 / size.max(1) / step * step;
    if size >= 1 << 20 && percent > *shown {
        *shown = percent;
        eprint!("{name}: {percent}% of {} MiB{}", size >> 20, if percent >= 100 { '\n' } else { end });
    }
}

#[test]
fn the_cache_is_where_python_has_it() {
    let cases: [(&[_], _); 5] = [
        (&[], ["/me/.cache/huggingface/hub", "/me/.cache/huggingface/token"]),
        (&[("XDG_CACHE_HOME", "/x")], ["/x/huggingface/hub", "/x/huggingface/token"]),
        (&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "~/hf")], ["/me/hf/hub", "/me/hf/token"]),
        (&[("HF_HOME", "/hf"), ("HUGGINGFACE_HUB_CACHE", "/old")], ["/old", "/hf/token"]),
        (&[("HUGGINGFACE_HUB_CACHE", "/old"), ("HF_HUB_CACHE", "/new"), ("HF_TOKEN_PATH", "/t")], ["/new", "/t"]),
    ];
    for (variables, want) in cases {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        assert_eq!(locations(variable, Some("/me".as_ref())), Some(want.map(PathBuf::from)), "{variables:?}");
    }
    assert_eq!(locations(|_| None, None), None);
}
