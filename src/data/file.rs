//! The one way into a data file, whatever its format and whichever command reads it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bytes::Bytes;
use super::formats::Contents;
use super::{Layout, LazyDataset, LazyPairs, is_table, table};
use crate::progress::Progress;

/// A NumPy, MAT, HDF5, netCDF or CSV file. Its values are read only as they are needed.
pub struct DataFile {
    path: PathBuf,
    pub(super) contents: Contents,
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

impl DataFile {
    /// Reads what arrays the file has. Its first bytes say its format, but a table goes by its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::of(path, Bytes::open(path).with_context(|| cannot_read(path))?)
    }

    /// The same for a file that is already in memory. Messages call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: Vec<u8>) -> Result<Self> {
        Self::of(name.as_ref(), Bytes::new(bytes))
    }

    fn of(path: &Path, bytes: Bytes) -> Result<Self> {
        let contents = if is_table(path) { table::contents(&bytes) } else { Contents::read(bytes) };
        let mut contents = contents.with_context(|| cannot_read(path))?;
        for variable in contents.variables.values_mut() {
            *variable = variable.clone().map(|array| array.explained(cannot_read(path)));
        }
        Ok(Self { path: path.to_owned(), contents })
    }

    /// The name of its format.
    pub fn format(&self) -> &str {
        self.contents.format
    }

    /// The name and shape of each array of numbers, and the names of its axes if it has any.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &[usize], &[String])> {
        self.contents
            .variables
            .iter()
            .map(|(name, own)| (&**name, own.real.shape(), &*own.dimensions))
    }

    /// The names of what holds no plain numbers, and is passed over.
    pub fn skipped(&self) -> &[String] {
        &self.contents.skipped
    }

    /// Whether one of the [`skipped`](Self::skipped) is text that may name the samples.
    pub fn may_name_samples(&self, name: &str) -> bool {
        self.contents.texts.contains_key(name)
    }

    /// Whether it holds pairs, and so not a dataset in time, by its names or as `layout` says.
    pub fn holds_pairs(&self, layout: &Layout) -> bool {
        layout.finds_pairs(&self.contents)
    }

    /// Its trajectories as `layout` says, with a note of whatever had to be assumed.
    pub fn dataset(
        &self,
        layout: &Layout,
        progress: &dyn Progress,
    ) -> Result<LazyDataset<'static>> {
        self.explained(layout.dataset(&self.contents, progress))
    }

    /// Its pairs, with the renamings, axes and selections of `layout`.
    pub fn pairs(&self, layout: &Layout) -> Result<LazyPairs<'static>> {
        self.explained(layout.pairs(&self.contents))
    }

    /// A failure to read values names the file already.
    pub(super) fn explained<T>(&self, outcome: Result<T>) -> Result<T> {
        let cause = cannot_read(&self.path);
        outcome
            .map_err(|error| if error.to_string() == cause { error } else { error.context(cause) })
    }
}
