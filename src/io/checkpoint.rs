//! A model's weights as they are published: one safetensors file, or several with an index.
use super::safetensors_header::Header;
use super::{NamedTensors, file};
use crate::device::Device;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::order;
use crate::tensor::example;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::path::{Component, Path, PathBuf};

/// What transformers and timm call the weights in a folder.
const FILE_NAMES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// The names of the tensors in a safetensors file, or in the shards of one. No tensor is read until it is needed, and
/// a shard that has none of those is never opened.
#[doc = example!(
    "# let folder = tempfile::tempdir().unwrap();"
    "# let folder = folder.path();"
    "use shapewise::{io::Checkpoint, nn::Linear};"
    ""
    "let published = (Linear::new(&dev, 4, 8), Linear::new(&dev, 8, 1000));"
    "published.save(folder.join(\"model.safetensors\")).unwrap();"
    ""
    "let first_layer = Checkpoint::open(folder).unwrap().renamed(|name| name.strip_prefix(\"0.\").map(String::from)).unwrap();"
    "let mut layer = Linear::new(&dev, 4, 8);"
    "layer.load_checkpoint(&first_layer).unwrap();"
    "assert_eq!(layer.weight.tensor(), published.0.weight.tensor());"
)]
#[derive(Clone, Debug)]
pub struct Checkpoint {
    path: PathBuf,
    /// By the name that the program sees.
    members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug)]
struct Member {
    file: PathBuf,
    stored_name: String,
}

fn bad_index(reason: impl Into<String>) -> Error {
    Error::Format { format: "safetensors index", reason: reason.into() }
}

/// Each name in an index, with its file in `folder`.
fn read_index(reader: impl BufRead, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut index: serde_json::Value = serde_json::from_reader(reader).map_err(|error| bad_index(error.to_string()))?;
    let Some(serde_json::Value::Object(weight_map)) = index.get_mut("weight_map").map(serde_json::Value::take) else {
        return Err(bad_index("it has no \"weight_map\""));
    };
    // An index comes from the network, so it must not lead to files elsewhere.
    let stays_inside = |shard: &&str| {
        Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let located = |(name, shard): (String, serde_json::Value)| match shard.as_str().filter(stays_inside) {
        Some(shard) => Ok((name, folder.join(shard))),
        None => Err(bad_index(format!("the shard of {name:?} is {shard}, which is not a file within its folder"))),
    };
    weight_map.into_iter().map(located).collect()
}

/// Refuses 8-bit floats whose scale, under one of the names that quantizers give it, is among the `unread` tensors.
fn require_no_scale(name: &str, unread: &HashSet<&str>) -> Result<()> {
    let layer = name.strip_suffix("weight").unwrap_or(name);
    let names =
        [[name, "_scale"], [name, "_scale_inv"], [layer, "scale_weight"], [layer, "scale"]].map(|parts| parts.concat());
    let Some(scale) = names.iter().find(|&scale| unread.contains(scale.as_str())) else { return Ok(()) };
    let cure = "`read` the checkpoint, multiply the two, and give the result to `load_state`";
    Err(Error::argument("load", format!("{name} is of 8-bit floats, and its scale {scale} would be left out; {cure}")))
}

impl Checkpoint {
    /// Opens a `.safetensors` file, the `.json` index of a sharded one, or a folder that has `model.safetensors` or
    /// `model.safetensors.index.json`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_path_buf();
        if path.is_dir() {
            let [whole, index] = FILE_NAMES;
            let neither =
                || io::Error::new(io::ErrorKind::NotFound, format!("this folder has neither {whole} nor {index}"));
            let found = FILE_NAMES.iter().map(|name| path.join(name)).find(|file| file.exists());
            path = found.ok_or_else(|| Error::from(neither()).in_file(&path))?;
        }
        let located = file::load(&path, |reader| {
            // A safetensors file starts with a length, whose upper bytes are 0. JSON has no such byte.
            let is_text = !reader.fill_buf()?.iter().take(8).any(|&byte| byte == 0);
            if is_text && path.extension().is_some_and(|extension| extension == "json") {
                return read_index(reader, path.parent().unwrap_or(&path));
            }
            Ok(Header::read(reader)?.tensors.into_iter().map(|info| (info.name, path.clone())).collect())
        })?;
        let members =
            order::map_of(located.into_iter().map(|(name, file)| (name.clone(), Member { file, stored_name: name })));
        Ok(Self { path, members })
    }

    /// The file or the index.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its tensors, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    /// The files that hold its tensors, each once. After an index, these are what is left to download.
    pub fn files(&self) -> Vec<&Path> {
        let mut files: Vec<_> = self.members.values().map(|member| member.file.as_path()).collect();
        order::sort_by(&mut files, Ord::cmp);
        files.dedup();
        files
    }

    /// The same tensors under the names that `rename` gives, without those for which it gives `None`.
    /// # Errors
    /// If two get the same name.
    pub fn renamed(self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let mut members = BTreeMap::<String, Member>::new();
        for (old, member) in self.members {
            let Some(new) = rename(&old) else { continue };
            if let Some(other) = members.get(&new) {
                let reason =
                    format!("both {:?} and {:?} would be named {new:?}", other.stored_name, member.stored_name);
                return Err(Error::argument("renamed", reason).in_file(self.path));
            }
            members.insert(new, member);
        }
        Ok(Self { members, ..self })
    }

    /// Reads all of its tensors, for a program that changes them or wants a partial load.
    /// [`Module::load_checkpoint`](crate::nn::Module::load_checkpoint) reads only those that a model has.
    pub fn read<D: Device>(&self, dev: &D) -> Result<NamedTensors<D>> {
        self.read_some(dev, &|_| true, &|_| None)
    }

    /// Reads the `wanted` tensors, each file once and in order. `floats_as` may name a type to convert floats to.
    pub(crate) fn read_some<D: Device>(
        &self,
        dev: &D,
        wanted: &dyn Fn(&str) -> bool,
        floats_as: &dyn Fn(&str) -> Option<Kind>,
    ) -> Result<NamedTensors<D>> {
        let (mut chosen, mut unread) = (Vec::new(), HashSet::default());
        for (name, member) in &self.members {
            if wanted(name) {
                chosen.push((name.as_str(), member));
            } else {
                unread.insert(member.stored_name.as_str());
            }
        }
        order::sort_by(&mut chosen, |a, b| a.1.file.cmp(&b.1.file));
        let mut all = NamedTensors::new();
        for in_file in chosen.chunk_by(|a, b| a.1.file == b.1.file) {
            let mut unseen: HashMap<_, _> =
                in_file.iter().map(|&(name, member)| (&*member.stored_name, name)).collect();
            file::load(&in_file[0].1.file, |reader| {
                let float8 = all.read_members(dev, reader, &mut |stored| {
                    unseen.remove(stored).map(|name| (name.into(), floats_as(name)))
                })?;
                float8.iter().try_for_each(|name| require_no_scale(name, &unread))?;
                match unseen.keys().min() {
                    Some(absent) => {
                        let reason = format!("it lacks {absent:?}, which {} lists", self.path.display());
                        Err(Error::Format { format: "safetensors", reason })
                    }
                    None => Ok(()),
                }
            })?;
        }
        // Text about one tensor, such as an adapter's alpha, has the key `TENSOR:key`, and follows a renaming.
        let new_names: HashMap<_, _> =
            self.members.iter().map(|(name, member)| (&*member.stored_name, &**name)).collect();
        let is_of_tensor = |key: &str| key.rsplit_once(':').is_some_and(|(tensor, _)| new_names.contains_key(tensor));
        let of_tensors = Vec::from_iter(all.metadata_mut().extract_if(.., |key, _| is_of_tensor(key)));
        for (key, text) in of_tensors {
            let (tensor, key) = key.rsplit_once(':').expect("it was chosen for that");
            all.metadata_mut().insert(format!("{}:{key}", new_names[tensor]), text);
        }
        Ok(all)
    }
}
