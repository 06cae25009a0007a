//! The folder in which an experiment keeps each finished stage.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};

use crate::data::write_atomically;
use crate::progress::{Checkpoints, Progress};

pub(super) struct Folder<'a>(pub &'a Path);

impl<'a> Folder<'a> {
    /// Opens `path`, which must be new or have been begun with the same `plan`.
    pub fn begin<T: PartialEq + Serialize + DeserializeOwned>(
        path: &'a Path,
        plan: &T,
    ) -> Result<Self> {
        std::fs::create_dir_all(path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        let folder = Self(path);
        let begun: serde_json::Value =
            folder.record("experiment", || Ok(serde_json::to_value(plan)?))?;
        ensure!(
            T::deserialize(begun).is_ok_and(|begun| begun == *plan),
            "{} holds a different experiment; choose another folder",
            path.display()
        );
        Ok(folder)
    }

    /// The path of the file `name`, which `make` writes first if it is not there.
    pub fn file(&self, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.0.join(name);
        if !path.exists() {
            make(&path)?;
        }
        Ok(path)
    }

    /// Runs the stage `name`, which goes on from its checkpoints if it was cut short.
    pub fn resuming<T>(
        &self,
        name: &str,
        progress: &dyn Progress,
        stage: impl FnOnce(&dyn Progress) -> Result<T>,
    ) -> Result<T> {
        let mut checkpoints = Checkpoints::beside(self.0.join(name), true);
        checkpoints.resume = checkpoints.training.exists() || checkpoints.tuning.exists();
        let outcome = stage(&checkpoints.around(progress))?;
        checkpoints.remove().map(|()| outcome)
    }

    /// The value that is kept as `name`, which `make` gives first if there is none.
    pub fn record<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let path = self.file(&format!("{name}.json"), |path| {
            let value = make()?;
            write_atomically(path, |file| Ok(serde_json::to_writer_pretty(file, &value)?))
        })?;
        serde_json::from_slice(&std::fs::read(&path)?)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write_table(&self, table: &impl std::fmt::Display) -> Result<()> {
        write_atomically(&self.0.join("table.md"), |file| Ok(writeln!(file, "{table}")?))
    }
}
