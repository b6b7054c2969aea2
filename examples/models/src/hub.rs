//! Finding a model's files: in a folder, or on the Hugging Face hub.
use crate::{Result, in_file};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use shapewise::io::Checkpoint;
use std::io::{IsTerminal, stderr};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The folder of a model. If the model is on the hub, that is in the cache which Python's client uses too, and each file
/// is downloaded when it is first asked for.
pub struct ModelFiles {
    folder: PathBuf,
    repository: Option<HFRepositorySync<RepoTypeModel>>,
}

impl ModelFiles {
    /// `model` is a folder, or else a name on the hub.
    pub fn open(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self { folder: path.into(), repository: None });
        }
        let parts: Vec<_> = path.components().collect();
        if path.exists() || !matches!(parts[..], [Component::Normal(_)] | [Component::Normal(_), Component::Normal(_)])
        {
            return Err(format!("{model:?} is neither a folder nor a name on the hub, such as owner/model").into());
        }
        let (owner, name) = hf_hub::split_id(model);
        let repository = HFClientSync::new()?.model(owner, name);
        let config = download(&repository, "config.json")
            .map_err(|error| format!("{model} is not a folder, and the hub did not give its config.json: {error}"))?;
        let folder = config.parent().ok_or("the cache has no folder for the model")?.into();
        Ok(Self { folder, repository: Some(repository) })
    }

    /// It has `config.json`, and the files that have been asked for.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A file that the model must have.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.optional(name)?.ok_or_else(|| self.lacks(name))
    }

    /// A file that the model may have.
    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(name);
        let Some(repository) = self.repository.as_ref().filter(|_| !path.exists()) else {
            return Ok(path.exists().then_some(path));
        };
        match download(repository, name) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(format!("the hub did not give {name} of {}: {error}", repository.repo_path()).into()),
        }
    }

    /// The [`folder`](Self::folder), once it has the weights: one file, or an index and its shards.
    pub fn with_weights(&self) -> Result<&Path> {
        let (whole, index) = ("model.safetensors", "model.safetensors.index.json");
        if !self.folder.join(index).exists() && self.optional(whole)?.is_none() && self.optional(index)?.is_none() {
            return Err(self.lacks(whole));
        }
        for shard in Checkpoint::open(&self.folder)?.files() {
            self.file(&shard.strip_prefix(&self.folder).map_err(in_file(shard))?.to_string_lossy())?;
        }
        Ok(&self.folder)
    }

    fn lacks(&self, name: &str) -> crate::Error {
        let model =
            self.repository.as_ref().map_or_else(|| self.folder.display().to_string(), HFRepositorySync::repo_path);
        format!("{model} has no {name}").into()
    }
}

fn download(repository: &HFRepositorySync<RepoTypeModel>, name: &str) -> hf_hub::HFResult<PathBuf> {
    let is_offline =
        std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()));
    let progress = Progress::new(Percentages { name: name.into(), shown: AtomicU64::new(0) });
    repository.download_file().filename(name).local_files_only(is_offline).progress(progress).send()
}

/// Shows the download of a large file on standard error.
struct Percentages {
    name: String,
    shown: AtomicU64,
}

impl ProgressHandler for Percentages {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if let [file] = &files[..] => {
                (file.bytes_completed, file.total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (*bytes_completed, *total_bytes)
            }
            _ => return,
        };
        // A terminal has one line that changes, and a log gets a few.
        let (step, end) = if stderr().is_terminal() { (1, '\r') } else { (25, '\n') };
        let percent = done * 100 / total.max(1) / step * step;
        if total >= 1 << 20 && self.shown.fetch_max(percent, Relaxed) < percent {
            eprint!("{}: {percent}% of {} MiB{}", self.name, total >> 20, if percent >= 100 { '\n' } else { end });
        }
    }
}
