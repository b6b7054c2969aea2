//! A module's values by name.
use super::settings;
use crate::autodiff::{Because, Value};
use crate::device::{Array, Cpu, Device};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::{AnyTensor, Checkpoint, NamedTensors};
use crate::nn::param::state::{ParamState, Persistence};
use crate::nn::{Parts, Tied};
use foldhash::{HashMap, HashSet};
use std::fmt;

/// What a state holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    All,
    /// A tied weight under each of its names.
    AllNames,
    Trainable,
}

/// The parts that a state holds as tensors, and those that it holds as text.
fn tensors_and_settings<'m>(op: &'static str, parts: Parts<'m>) -> Result<(Vec<Tied<'m>>, Vec<Tied<'m>>)> {
    Ok(parts
        .checked(op)?
        .uniquely_named(op)?
        .distinct()
        .into_iter()
        .partition(|tied| tied.param().persistence != Persistence::AsText))
}

pub(super) fn collect(parts: Parts, wanted: Wanted) -> Result<NamedTensors> {
    let (host, mut all) = (Cpu::implicit()?, NamedTensors::new());
    let (mut tensors, settings) = tensors_and_settings("state", parts)?;
    if wanted == Wanted::Trainable {
        tensors.retain(|tied| {
            tied.param().persistence != Persistence::Constant && !(tied.param().is_parameter && tied.is_frozen())
        });
    }
    let names_each = if wanted == Wanted::AllNames { usize::MAX } else { 1 };
    for tied in &tensors {
        let unrounded = tied.is_average.then(|| tied.param().lock().unrounded.clone()).flatten();
        let value = unrounded.map_or_else(|| tied.param().read(), |unrounded| Ok(unrounded.into()))?;
        let tensor = AnyTensor::new(value.on("state", host.backend())?);
        tied.names().take(names_each).for_each(|name| drop(all.insert(name, tensor.clone())));
    }
    settings::write(&settings, &tensors, all.metadata_mut())?;
    // transformers refuses a file that does not say whose layout its weights have.
    all.metadata_mut().insert("format".into(), "pt".into());
    Ok(all)
}

/// Which differences between a file and a module a load accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tolerated {
    Nothing,
    /// Tensors for which the module has no part.
    Extra,
    Anything,
}

/// Reads only the tensors that the module has. Each is converted to its parameter's type as it is read, to save memory.
/// A moving average is the exception, since it also keeps the wider values.
pub(super) fn load(parts: Parts, checkpoint: &Checkpoint, tolerated: Tolerated) -> Result<LoadReport> {
    let checkpoint = &*parts.renamed_checkpoint(checkpoint)?;
    let converted_to = |(position, (name, param)): (usize, &(String, &ParamState))| {
        let is_average = parts.is_in_average(position);
        (name.clone(), (param.kind.is_float() && !is_average).then_some(param.kind))
    };
    let kinds: HashMap<_, _> = parts.params.iter().enumerate().map(converted_to).collect();
    let floats_as = |name: &str| *kinds.get(name)?;
    let tensors = checkpoint.read_some(Cpu::implicit()?, &|name| kinds.contains_key(name), &floats_as)?;
    let unread = checkpoint.names().filter(|&name| !kinds.contains_key(name));
    let loading = Loading::tolerating(parts, &tensors, unread, tolerated);
    loading.map(Loading::commit).map_err(|error| error.in_file(checkpoint.path()))
}

/// The values before rounding that the module's state lacks.
pub(crate) fn unrounded_values(parts: Parts) -> Result<NamedTensors> {
    let host = Cpu::implicit()?;
    let unrounded = |tied: Tied| {
        let array = tied.param().lock().unrounded.clone().filter(|_| !tied.is_average)?;
        Some(array.on("state", host.backend()).map(|array| (tied.name().into(), AnyTensor::new(array))))
    };
    parts.distinct().into_iter().filter_map(unrounded).collect()
}

/// Describes how `given` differs from these sizes and this type, if it does. Any float type matches another.
pub(crate) fn mismatch(name: &str, given: &Array, dims: &[usize], kind: Kind) -> Option<String> {
    let convertible = given.kind() == kind || (given.kind().is_float() && kind.is_float());
    (given.dims()[..] != *dims || !convertible)
        .then(|| format!("{name} is {} {:?}, not {kind} {dims:?}", given.kind(), given.dims()))
}

/// What a [partial load](crate::nn::Module::load_state_partial) left out, by name. It prints with the reasons.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "it says which parameters kept their old values"]
pub struct LoadReport {
    /// Parts of the module for which there was no tensor.
    pub missing: Vec<String>,
    /// Tensors for which the module has no part.
    pub extra: Vec<String>,
    /// Tensors whose shape or element type is not that of their part, or that differ from one they are tied to.
    pub misshapen: Vec<String>,
    /// One for each of `misshapen`.
    reasons: Vec<String>,
}

impl LoadReport {
    /// Whether nothing was left out, on either side.
    pub fn is_complete(&self) -> bool {
        self.missing.is_empty() && self.extra.is_empty() && self.misshapen.is_empty()
    }

    fn reject(&mut self, name: &str, reason: String) {
        self.misshapen.push(name.into());
        self.reasons.push(reason);
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_complete() { "everything was loaded" } else { "left out" })?;
        let lists = [("missing", &self.missing), ("extra", &self.extra), ("wrong", &self.reasons)];
        let mut lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        lists.try_for_each(|(label, items)| write!(f, "\n  {label}: {}", items.join("; ")))
    }
}

/// New values that are checked and converted, so that putting them in cannot fail.
pub(crate) struct Loading<'m> {
    values: Vec<NewValues<'m>>,
    report: LoadReport,
}

struct NewValues<'m> {
    part: Tied<'m>,
    value: Value,
    unrounded: Option<Array>,
}

impl<'m> Loading<'m> {
    /// If `strict`, anything that would be left out is an error.
    pub(crate) fn prepare<D: Device>(parts: Parts<'m>, given: &NamedTensors<D>, strict: bool) -> Result<Self> {
        let tolerated = if strict { Tolerated::Nothing } else { Tolerated::Anything };
        let given = parts.renamed_state(given);
        Self::tolerating(parts, &given, std::iter::empty(), tolerated)
    }

    /// `unread` are the names of further tensors, for which there is no part.
    fn tolerating<'g, D: Device>(
        parts: Parts<'m>,
        given: &'g NamedTensors<D>,
        unread: impl Iterator<Item = &'g str>,
        tolerated: Tolerated,
    ) -> Result<Self> {
        let mut unclaimed = HashSet::default();
        unclaimed.extend(given.all_names().chain(unread));
        let (mut report, mut found) = (LoadReport::default(), Vec::new());
        let (tensors, settings) = tensors_and_settings("load", parts)?;
        for tied in tensors {
            let names: Vec<_> = tied.names().filter_map(|name| unclaimed.take(name)).collect();
            if names.is_empty() && tied.param().persistence != Persistence::Optional {
                report.missing.push(tied.name().into());
            }
            found.extend(fitting(&tied, &names, given, &mut report)?.map(|value| (tied, value.clone())));
        }
        report.extra = crate::order::sorted_names(unclaimed);
        let is_refused = match tolerated {
            Tolerated::Nothing => !report.is_complete(),
            Tolerated::Extra => !(report.missing.is_empty() && report.misshapen.is_empty()),
            Tolerated::Anything => false,
        };
        if is_refused {
            let LoadReport { missing, extra, reasons, .. } = report;
            return Err(Error::StateMismatch { missing, extra, misshapen: reasons });
        }
        let loaded = found.iter().flat_map(|(part, _)| part.names()).collect();
        let settings = settings::read(settings, &loaded, given.metadata())?;
        drop(loaded);
        let convert = |(part, value): (Tied<'m>, Value)| {
            let (param, given) = (part.param(), value.on("load", &part.param().backend)?);
            let value = crate::io::converted(&given, param.kind).map_err(|error| error.in_file(part.name()))?;
            let is_wider = part.is_average && given.kind().size() > param.kind.size();
            Ok(NewValues { part, value, unrounded: is_wider.then(|| given.into_array(Because::TrainingState)) })
        };
        let settings = settings.into_iter().map(|(part, array)| (part, array.into()));
        Ok(Self { values: found.into_iter().chain(settings).map(convert).collect::<Result<_>>()?, report })
    }

    /// Adds what [`unrounded_values`] gave.
    pub(crate) fn with_unrounded(mut self, given: &NamedTensors) -> Result<Self> {
        for NewValues { part, unrounded, .. } in &mut self.values {
            let (param, Ok(tensor)) = (part.param(), given.any(part.name())) else { continue };
            if let Some(reason) = mismatch(part.name(), tensor.value.array(Because::ReadOut), &param.dims, param.kind) {
                return Err(Error::StateMismatch { missing: vec![], extra: vec![], misshapen: vec![reason] });
            }
            if tensor.kind().size() > param.kind.size() {
                *unrounded = Some(tensor.value.array(Because::TrainingState).on("load", &param.backend)?);
            }
        }
        Ok(self)
    }

    pub(crate) fn commit(self) -> LoadReport {
        for NewValues { part, value, unrounded } in self.values {
            part.param().replace(value, unrounded);
        }
        self.report
    }
}

/// The values for `tied`, if there are some under `names` that all match its shape and equal each other.
fn fitting<'g, D: Device>(
    tied: &Tied,
    names: &[&str],
    given: &'g NamedTensors<D>,
    report: &mut LoadReport,
) -> Result<Option<&'g Value>> {
    let (param, rejected_before) = (tied.param(), report.misshapen.len());
    let mut first: Option<(&str, &Value)> = None;
    for &name in names {
        let value = match given.any(name) {
            Ok(tensor) => &tensor.value,
            Err(unreadable) => {
                report.reject(name, unreadable.to_string());
                continue;
            }
        };
        if let Some(reason) = mismatch(name, value.array(Because::ReadOut), &param.dims, param.kind) {
            report.reject(name, reason);
            continue;
        }
        let (first_name, first_value) = *first.get_or_insert((name, value));
        if first_value.differs_from("load", value)? {
            report.reject(name, format!("{name} differs from {first_name}, to which it is tied"));
        }
    }
    Ok(first.map(|(_, value)| value).filter(|_| report.misshapen.len() == rejected_before))
}
