//! The file from which a run goes on to the very weights that it would have reached unbroken.
//!
//! Random numbers and the order of samples are functions of the seed and the step, so the step is
//! all of their state.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::Budget;
use super::schedule::Pace;
use crate::data::{ModelFile, ModelSummary, NamedWeights, remove_drafts};
use crate::progress::{Checkpoints, Progress, with_suffix};
use crate::tensor::Tensor;

const KIND: &str = "checkpoint";
/// The key of an identity that a resumed run takes over, and may also change.
const RECIPE: &str = "recipe";
/// Checkpoints come a tenth of the time so far apart, within these bounds.
const BETWEEN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// Whatever the bounds, training takes this many times as long as saving does.
const TRAINING_PER_SAVING: u32 = 50;

/// All of a run that is not in tensors.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Standing {
    pub identity: Map<String, Value>,
    pub step: usize,
    pub pace: Pace,
    /// The loss of the starting weights.
    pub first_loss: f64,
    /// The step of the latest validation.
    pub judged: usize,
    /// The least validation loss, and its step.
    pub best: Option<(f64, usize)>,
    pub micro_batch: Option<usize>,
}

fn to_resume(progress: &dyn Progress) -> Option<&Path> {
    let checkpoints = progress.checkpoints().filter(|own| own.resume && own.training.exists());
    checkpoints.map(|own| &*own.training)
}

/// The recipe and the length of the run that `progress` asks to resume, if there is one.
pub(crate) fn unfinished<Recipe: DeserializeOwned>(
    progress: &dyn Progress,
) -> Result<Option<(Recipe, Budget)>> {
    let Some(path) = to_resume(progress) else { return Ok(None) };
    let standing = Standing::deserialize(ModelSummary::open(path)?.description).ok();
    let plan = |own: Standing| {
        Some((Recipe::deserialize(own.identity.get(RECIPE)?).ok()?, own.pace.budget))
    };
    let plan = standing.and_then(plan).with_context(|| another(path, "kind of model"))?;
    Ok(Some(plan))
}

fn another(path: &Path, what: &str) -> String {
    format!(
        "{} is of a run with another {what}; repeat that run's command, or leave out --resume",
        path.display()
    )
}

/// Saves one run's checkpoints, and knows when the next is due.
pub(super) struct Keeper {
    path: PathBuf,
    /// The step that the file holds, once it is this run's.
    pub saved: Option<usize>,
    began: Instant,
    due: Instant,
}

impl Keeper {
    pub fn new(progress: &dyn Progress) -> Option<Self> {
        let Checkpoints { training: path, resume, .. } = progress.checkpoints()?;
        match (resume, path.exists()) {
            (true, false) => progress.note("there is no checkpoint to resume, so training starts anew"),
            (false, true) => progress.note(&format!(
                "{} is of an unfinished run, which --resume would continue; it gains the ending .old",
                path.display()
            )),
            _ => {}
        }
        Some(Self { path: path.clone(), saved: None, began: Instant::now(), due: Instant::now() })
    }

    /// Overwrites `tensors` with those of the run that `progress` asks to resume, if there is one.
    pub fn resume(
        &mut self,
        identity: &Map<String, Value>,
        tensors: &[&Tensor],
        progress: &dyn Progress,
    ) -> Result<Option<Standing>> {
        let Some(path) = to_resume(progress) else { return Ok(None) };
        let ModelFile { description: standing, weights } = ModelFile::<Standing>::open(path, KIND)?;
        for (key, value) in identity.iter().filter(|(key, _)| *key != RECIPE) {
            ensure!(standing.identity.get(key) == Some(value), another(path, key));
        }
        ensure!(weights.len() == tensors.len(), another(path, "network"));
        for (number, tensor) in tensors.iter().enumerate() {
            let saved =
                weights.get(&number.to_string()).filter(|(shape, _)| shape == tensor.shape());
            let (_, values) = saved.with_context(|| another(path, "network"))?;
            tensor.gpu().write(tensor.as_ref(), bytemuck::cast_slice(values));
        }
        progress.note(&format!("resuming from step {} of {}", standing.step, path.display()));
        (self.saved, self.due) = (Some(standing.step), Instant::now() + BETWEEN[0]);
        Ok(Some(Standing { identity: identity.clone(), ..standing }))
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    pub fn save(&mut self, standing: &Standing, tensors: &[&Tensor]) -> Result<()> {
        let (clock, ranks) = (Instant::now(), tensors[0].gpu().ranks());
        // One share goes to the lead. The others wait, since a rank that exits ends the job.
        ranks.share_out(1, |_| self.write(standing, tensors).map(|()| Vec::<u8>::new()))?;
        let wait = (self.began.elapsed() / 10).clamp(BETWEEN[0], BETWEEN[1]);
        self.due = Instant::now() + wait.max(clock.elapsed() * TRAINING_PER_SAVING);
        self.saved = Some(standing.step);
        Ok(())
    }

    fn write(&self, standing: &Standing, tensors: &[&Tensor]) -> Result<()> {
        let mut weights = NamedWeights::new();
        for (number, tensor) in tensors.iter().enumerate() {
            weights.insert(number.to_string(), (tensor.shape().to_vec(), tensor.read()?));
        }
        if self.saved.is_none() && self.path.exists() {
            std::fs::rename(&self.path, with_suffix(&self.path, ".old"))?;
        }
        ModelFile { description: standing.clone(), weights }.save(&self.path, KIND)
    }

    /// `error` with what is left to go on from.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(step) = self.saved else { return error };
        anyhow::anyhow!(
            "{error:#}. {} holds step {step}; repeat the command with --resume to go on from it",
            self.path.display()
        )
    }
}

impl Checkpoints {
    /// Removes the files, once the result that they led to is saved.
    pub fn remove(&self) -> Result<()> {
        for path in [&self.training, &with_suffix(&self.training, ".old"), &self.tuning] {
            if path.exists() {
                std::fs::remove_file(path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
            remove_drafts(path)?;
        }
        Ok(())
    }
}
