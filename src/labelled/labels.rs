//! The table that names the positions along one axis.
use super::index::{Index, reserve};
use crate::error::{Error, Result};
use crate::fallible::{collect, listed};
use crate::tensor::twins;
use std::collections::HashSet;
use std::ops;
use std::slice::ChunksExact;
use std::sync::{Arc, OnceLock};

/// A table of `i32` with named columns and distinct rows, called entries. Clones share it.
///
/// Two are equal when their names and their entries agree in order. `labels[i]` is entry `i`.
#[derive(Clone)]
pub struct Labels(Arc<Table>);

struct Table {
    names: Vec<String>,
    values: Vec<i32>,
    /// It is built on first use, since most labels are never searched.
    index: OnceLock<Index>,
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}

/// Names go into the Python literal of a file header, where an identifier can be nothing but text.
pub(super) fn check_names(op: &'static str, names: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
        if !starts_well || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::labels(op, format!("the name {name:?} does not match [A-Za-z_][A-Za-z0-9_]*")));
        }
        if !seen.insert(name) {
            return Err(Error::labels(op, format!("the name {name:?} appears twice in {names:?}")));
        }
    }
    if names.is_empty() { Err(Error::labels(op, "labels need at least one name")) } else { Ok(()) }
}

impl Labels {
    twins! {
        typed:
        /// Labels of these column names and entries. The names are distinct ASCII identifiers.
        #[doc = example!(
            "let pairs = Labels::new([\"i\", \"j\"], [[0, 1], [0, -2]]);"
            "assert_eq!((pairs.len(), &pairs[1]), (2, &[0, -2][..]));"
            "assert!(Labels::try_new([\"i\"], [[3], [3]]).is_err());"
        )]
        fn new | try_new(
            names: impl IntoIterator<Item = impl AsRef<str>>,
            entries: impl IntoIterator<Item = impl AsRef<[i32]>>
        ) -> Self {
            let (op, names, mut values) = ("Labels::new", owned(names), Vec::new());
            check_names(op, &names)?;
            for (position, entry) in entries.into_iter().enumerate() {
                let entry = entry.as_ref();
                if entry.len() != names.len() {
                    let reason = format!("entry {position} is {entry:?}, and needs one value for each of {names:?}");
                    return Err(Error::labels(op, reason));
                }
                reserve(op, &mut values, 1, names.len())?;
                values.extend(entry);
            }
            Self::checked(op, names, values)
        }

        /// Labels with no entries.
        #[doc = example!("assert!(Labels::empty([\"system\", \"atom\"]).is_empty());")]
        fn empty | try_empty(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
            Self::checked("Labels::empty", owned(names), Vec::new())
        }

        /// One column that counts from 0.
        #[doc = example!("assert_eq!(Labels::range(\"xyz\", 3).values(), [0, 1, 2]);")]
        fn range | try_range(name: &str, len: usize) -> Self {
            let (op, mut values) = ("Labels::range", Vec::new());
            reserve(op, &mut values, len, 1)?;
            values.extend(0..len as i32);
            Self::checked(op, vec![name.into()], values)
        }

        /// The positions, in order, of the entries that match an entry of `selection` on its columns.
        #[doc = example!("assert_eq!(block.samples().select(&Labels::new([\"system\"], [[0]])), [1, 2]);")]
        fn select | try_select(&self, selection: &Self) -> Vec<usize> {
            self.matching("select", "labels", selection)
        }
    }

    /// The one entry `_ = 0`, for an axis of size 1 that needs no label.
    #[doc = example!("assert_eq!(Labels::single(), Labels::new([\"_\"], [[0]]));")]
    pub fn single() -> Self {
        Self::trusted(vec!["_".into()], vec![0])
    }

    /// The names of the columns.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// The entries, end to end.
    pub fn values(&self) -> &[i32] {
        &self.0.values
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.values().len() / self.width()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.values().is_empty()
    }

    /// The entries in order.
    pub fn iter(&self) -> ChunksExact<'_, i32> {
        self.values().chunks_exact(self.width())
    }

    /// The values of the column `name`, if there is one.
    #[doc = example!("assert_eq!(block.samples().column(\"atom\"), Some(vec![0, 0, 1]));")]
    pub fn column(&self, name: &str) -> Option<Vec<i32>> {
        self.column_of(name).map(|column| self.iter().map(|entry| entry[column]).collect())
    }

    /// Where `entry` is, in constant time. The first call may build the hash table.
    #[doc = example!(
        "assert_eq!(block.samples().position(&[0, 1]), Some(2));"
        "assert_eq!(block.samples().position(&[1, 1]), None);"
    )]
    pub fn position(&self, entry: &[i32]) -> Option<usize> {
        match self.index("position") {
            Ok(index) => (entry.len() == self.width()).then(|| index.find(self.values(), entry))?,
            Err(_out_of_memory) => self.iter().position(|own| own == entry),
        }
    }

    /// These labels, with the hash table built, so that [`position`](Self::position) takes constant time.
    pub(super) fn indexed(&self, op: &'static str) -> Result<&Self> {
        self.index(op).map(|_| self)
    }

    /// Builds the hash table once. It is an error if two entries are equal.
    fn index(&self, op: &'static str) -> Result<&Index> {
        if let Some(index) = self.0.index.get() {
            return Ok(index);
        }
        let index = Index::of(op, self.values(), self.width(), |[first, second]| {
            Error::labels(op, format!("entries {first} and {second} are both {}", self.describe(first)))
        })?;
        Ok(self.0.index.get_or_init(|| index))
    }

    /// The caller must make sure that the names are valid, and that the entries are whole and distinct.
    pub(super) fn trusted(names: Vec<String>, values: Vec<i32>) -> Self {
        Self(Arc::new(Table { names, values, index: OnceLock::new() }))
    }

    /// `values` holds whole entries.
    pub(super) fn checked(op: &'static str, names: Vec<String>, values: Vec<i32>) -> Result<Self> {
        check_names(op, &names)?;
        let labels = Self::trusted(names, values);
        if !labels.iter().is_sorted_by(|a, b| a < b) {
            labels.index(op)?;
        }
        Ok(labels)
    }

    pub(super) fn width(&self) -> usize {
        self.names().len()
    }

    pub(super) fn column_of(&self, name: &str) -> Option<usize> {
        self.names().iter().position(|own| own == name)
    }

    /// The column of each of `names`. `axis` says what these labels are.
    pub(super) fn columns(&self, op: &'static str, axis: &str, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let unknown = || Error::labels(op, format!("the {axis} have no column {name:?}, only {:?}", self.names()));
            let column = self.column_of(name).ok_or_else(unknown)?;
            if columns.contains(&column) {
                return Err(Error::labels(op, format!("the name {name:?} is given twice")));
            }
            columns.push(column);
        }
        Ok(columns)
    }

    pub(super) fn columns_but(&self, columns: &[usize]) -> Vec<usize> {
        (0..self.width()).filter(|column| !columns.contains(column)).collect()
    }

    pub(super) fn names_at(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.names()[column].clone()).collect()
    }

    pub(super) fn matching(&self, op: &'static str, axis: &str, selection: &Self) -> Result<Vec<usize>> {
        let (columns, mut part) = (self.columns(op, axis, selection.names())?, Vec::new());
        let selection = selection.indexed(op)?;
        let mut matches = |entry: &[i32]| {
            part.clear();
            part.extend(columns.iter().map(|&column| entry[column]));
            selection.position(&part).is_some()
        };
        collect(op, self.len(), (0..self.len()).filter(|&position| matches(&self[position])))
    }

    /// The entries at `positions`, which are distinct.
    pub(super) fn picked(&self, op: &'static str, positions: &[usize]) -> Result<Self> {
        let values = positions.iter().flat_map(|&position| &self[position]).copied();
        Ok(Self::trusted(self.names().into(), collect(op, positions.len() * self.width(), values)?))
    }

    /// The positions of the entries, in their lexicographic order.
    pub(super) fn sorting(&self, op: &'static str, descending: bool) -> Result<Vec<usize>> {
        // Inlined, its loop would be compiled at each of a sort's dozens of comparisons.
        #[inline(never)]
        fn compare(labels: &Labels, a: usize, b: usize) -> std::cmp::Ordering {
            labels[a].cmp(&labels[b])
        }
        let mut positions = listed(op, 0..self.len())?;
        positions.sort_unstable_by(|&a, &b| compare(self, a, b));
        if descending {
            positions.reverse();
        }
        Ok(positions)
    }

    /// For the samples of a gradient, the row of its parent that each belongs to.
    pub(super) fn parent_rows(&self) -> impl ExactSizeIterator<Item = usize> {
        self.iter().map(|entry| entry[0] as usize)
    }

    /// An entry as `(system=0, atom=1)`.
    pub(super) fn describe(&self, position: usize) -> String {
        let pairs = self.names().iter().zip(&self[position]).map(|(name, value)| format!("{name}={value}"));
        format!("({})", pairs.collect::<Vec<_>>().join(", "))
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.names() == other.names() && self.values() == other.values())
    }
}

impl Eq for Labels {}

impl ops::Index<usize> for Labels {
    type Output = [i32];
    #[track_caller]
    fn index(&self, position: usize) -> &[i32] {
        let Some(entry) = self.iter().nth(position) else {
            panic!("there is no entry {position} in labels of {} entries", self.len())
        };
        entry
    }
}

impl<'a> IntoIterator for &'a Labels {
    type Item = &'a [i32];
    type IntoIter = ChunksExact<'a, i32>;
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
