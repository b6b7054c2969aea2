//! Finding a model's files: in a folder, or on the Hugging Face hub.
use crate::download::{self, Repository, download};
use crate::settings::Settings;
use crate::{Result, in_file};
use hf_hub::HFError;
use shapewise::io::Checkpoint;
use std::cell::OnceCell;
use std::path::{Component, Path, PathBuf};

/// The weights in one file, and the index of weights in shards.
const WEIGHTS: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// The folder of a model. If the model is on the hub, that is in the cache which Python's client uses too, and each file
/// is downloaded when it is first asked for. When the hub fails, a model that is in the cache is used as it is there.
pub struct ModelFiles {
    folder: PathBuf,
    repository: Option<Repository>,
    /// Why the hub is not asked any more.
    offline: OnceCell<String>,
}

fn cached(repository: &Repository, name: &str) -> hf_hub::HFResult<PathBuf> {
    repository.download_file().filename(name).local_files_only(true).send()
}

impl ModelFiles {
    /// `model` is a folder, or else a name on the hub.
    pub fn open(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self { folder: path.into(), repository: None, offline: OnceCell::new() });
        }
        let parts: Vec<_> = path.components().collect();
        if path.exists() || !matches!(parts[..], [Component::Normal(_)] | [Component::Normal(_), Component::Normal(_)])
        {
            return Err(format!("{model:?} is neither a folder nor a name on the hub, such as owner/model").into());
        }
        let (repository, name) = (download::repository(model)?, "config.json");
        let newest =
            if download::is_offline() { Err("HF_HUB_OFFLINE is set".into()) } else { download(&repository, name) };
        let (config, offline) = match newest.and_then(|config| Ok(config.ok_or("it has no such file")?)) {
            Ok(config) => (config, OnceCell::new()),
            Err(why) => {
                let error = |_| format!("{model} is not a folder, and the hub did not give its {name}: {why}");
                (cached(&repository, name).map_err(error)?, why.to_string().into())
            }
        };
        let folder = config.parent().ok_or("the cache has no folder for the model")?.into();
        Ok(Self { folder, repository: Some(repository), offline })
    }

    /// It has `config.json`, and the files that have been asked for.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A file that the model must have.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let model = self.repository.as_ref().map_or_else(|| self.folder.display().to_string(), Repository::repo_path);
        self.find(name)?.ok_or_else(|| format!("{model} has no {name}").into())
    }

    /// A file that the model may have. As in transformers, a cached model that the hub is silent on has no other files.
    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        self.find(name).or_else(|error| {
            if self.offline.get().is_none() || !WEIGHTS.iter().any(|weights| self.folder.join(weights).exists()) {
                return Err(error);
            }
            eprintln!("going on without {name}, which the cache lacks and the hub may have");
            Ok(None)
        })
    }

    /// The settings in an [`optional`](Self::optional) file.
    pub fn settings(&self, name: &str) -> Result<Settings> {
        self.optional(name)?.map_or_else(|| Ok(Settings::default()), |path| Settings::read(&path))
    }

    /// The [`folder`](Self::folder), once it has the weights: one file, or an index and its shards.
    pub fn with_weights(&self) -> Result<&Path> {
        let [whole, index] = WEIGHTS;
        if !self.folder.join(index).exists() && self.find(whole)?.is_none() && self.find(index)?.is_none() {
            self.file(whole)?;
        }
        for shard in Checkpoint::open(&self.folder)?.files() {
            self.file(&shard.strip_prefix(&self.folder).map_err(in_file(shard))?.to_string_lossy())?;
        }
        Ok(&self.folder)
    }

    /// `None` if the model is known to have no such file.
    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        // Names come from the model's own files too.
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(format!("{name} is not a file within the model's folder").into());
        }
        let path = self.folder.join(name);
        let Some(repository) = self.repository.as_ref().filter(|_| !path.exists()) else {
            return Ok(path.exists().then_some(path));
        };
        // The cache remembers what the hub did not have.
        if let Err(HFError::EntryNotFound { .. }) = cached(repository, name) {
            return Ok(None);
        }
        let model = repository.repo_path();
        let failure = |why: &String| format!("the hub did not give {name} of {model}: {why}");
        if let Some(why) = self.offline.get() {
            return Err(failure(why).into());
        }
        let found = download(repository, name).map_err(|why| failure(self.offline.get_or_init(|| why.to_string())))?;
        if found.is_some() && !path.exists() {
            return Err(format!("{model} changed on the hub during the download; try again").into());
        }
        Ok(found)
    }
}
