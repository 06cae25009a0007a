//! Tuning's checkpoint. The search is a function of its seed and of its trials, so those are all of it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Trial;
use crate::data::write_atomically;
use crate::progress::Progress;
use crate::ranks::Ranks;

pub(super) struct Trials<'a> {
    path: Option<&'a Path>,
    /// Everything that the trials depend on.
    request: Value,
    done: Vec<Trial>,
}

impl<'a> Trials<'a> {
    pub fn open(request: Value, ranks: Ranks, progress: &'a dyn Progress) -> Result<Self> {
        let (checkpoints, mut done) = (progress.checkpoints(), Vec::new());
        if let Some(path) =
            checkpoints.filter(|own| own.resume && own.tuning.exists()).map(|own| &own.tuning)
        {
            let saved = serde_json::from_slice::<(Value, Vec<Trial>)>(&std::fs::read(path)?);
            let (theirs, trials) =
                saved.with_context(|| format!("cannot read {}", path.display()))?;
            if theirs == request {
                progress.note(&format!("resuming after {} trials", trials.len()));
                done = trials;
            } else {
                progress.note(&format!(
                    "{} is for other inputs, so tuning starts anew",
                    path.display()
                ));
            }
        }
        let path = checkpoints.filter(|_| ranks.is_lead()).map(|own| &*own.tuning);
        Ok(Self { path, request, done: ranks.agreed(done)? })
    }

    /// The trial of this `number`, which `run` makes unless it has been made.
    pub fn trial(&mut self, number: usize, run: impl FnOnce() -> Result<Trial>) -> Result<Trial> {
        if number == self.done.len() {
            self.done.push(run()?);
            if let Some(path) = self.path {
                write_atomically(path, |file| {
                    Ok(serde_json::to_writer(file, &(&self.request, &self.done))?)
                })?;
            }
        }
        Ok(self.done[number])
    }
}
