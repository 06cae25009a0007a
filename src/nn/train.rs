//! The one training loop: steps, validation, and checkpoints between them.

use anyhow::{Result, ensure};
use itertools::izip;
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use super::checkpoint::{Keeper, Standing};
use super::schedule::Pace;
use super::{Batch, Budget, Objective, Stepper, TrainingRecipe, VALIDATION_STEP};

use crate::progress::Progress;
use crate::tensor::Tensor;

/// The task that [`Progress::update`] hears of. Its fraction is below one until nothing can be lost.
pub const TRAINING: &str = "training";
/// A loss this many times that of the starting weights has diverged.
const DIVERGED: f64 = 1e3;
/// Among fewer steps than this, half may be skipped by chance.
const FEW_STEPS: usize = 20;
/// At least this many draws make a validation loss, with held-out samples repeated if need be.
const VALIDATION_DRAWS: usize = 64;
/// Training sees at least this many times as many samples between validations.
const TRAINING_PER_VALIDATION: usize = 10;

/// How training went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrainingReport {
    /// The steps taken.
    pub steps: usize,
    /// How many of them were skipped because a gradient was not finite.
    pub skipped: usize,
    /// The loss of the returned weights: on held-out samples, if there are any.
    pub loss: f64,
    /// Wall time, over all sittings of a run that was resumed.
    pub seconds: f64,
}

/// What [`train`] returns.
pub struct Trained {
    /// The averaged weights, from when they did best on the held-out samples.
    pub weights: Vec<Tensor>,
    /// How it went.
    pub report: TrainingReport,
}

/// The samples in the order that training sees them: shuffled anew for each epoch.
fn sample_order(samples: usize, seed: u64) -> impl Iterator<Item = usize> {
    (0..).flat_map(move |epoch| {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(epoch);
        let mut order: Vec<usize> = (0..samples).collect();
        order.shuffle(&mut random);
        order
    })
}

/// A run that is under way.
struct Run<'a> {
    objective: &'a dyn Objective,
    recipe: &'a TrainingRecipe,
    seed: u64,
    stepper: Stepper,
    /// The averaged weights from when they did best.
    best: Vec<Tensor>,
    standing: Standing,
    /// The samples that judge it: held-out ones, or else those that it trains on.
    validation: Vec<usize>,
}

impl Run<'_> {
    fn tensors(&self) -> Vec<&Tensor> {
        self.stepper.adam.state().chain(&self.best).collect()
    }

    /// The loss on the first `count` samples of the validation.
    fn loss(&self, weights: &[Tensor], count: usize) -> Result<f64> {
        let samples = &self.validation[..count.min(self.validation.len())];
        Batch { samples, seed: self.seed, step: VALIDATION_STEP }.loss(self.objective, weights)
    }

    fn diverged(&self) -> String {
        format!(
            "training diverged by step {}; lower the learning rate with --recipe",
            self.standing.step
        )
    }

    /// Fails if the weights have gone wrong, so that they replace nothing.
    fn check_sound(&self, is_over: bool) -> Result<()> {
        let Standing { step, first_loss, .. } = self.standing;
        let loss = self.loss(self.stepper.adam.weights(), self.recipe.batch)?;
        let is_moving = self.stepper.adam.skipped()? <= step / 2 || (step < FEW_STEPS && !is_over);
        ensure!(loss - first_loss <= DIVERGED * first_loss.abs() && is_moving, self.diverged());
        Ok(())
    }

    fn validate(&mut self) -> Result<()> {
        let (averages, step) = (self.stepper.adam.averages(), self.standing.step);
        let loss = self.loss(averages, usize::MAX)?;
        ensure!(loss.is_finite(), self.diverged());
        if self.standing.best.is_none_or(|(best, _)| loss < best - self.recipe.tolerance) {
            averages[0]
                .gpu()
                .copy(izip!(averages, &self.best).map(|(from, to)| [from.as_ref(), to.as_ref()]));
            self.standing.best = Some((loss, step));
        }
        self.standing.judged = step;
        Ok(())
    }

    fn is_out_of_patience(&self) -> bool {
        let Standing { judged, best, .. } = self.standing;
        let epochs_since = |step| (judged - step) * self.recipe.batch / self.objective.samples()[0];
        best.zip(self.recipe.patience).is_some_and(|((_, step), most)| epochs_since(step) >= most)
    }

    fn go_on(&mut self, mut keeper: Option<&mut Keeper>, progress: &dyn Progress) -> Result<()> {
        let (samples, batch) = (self.objective.samples()[0], self.recipe.batch);
        let interval = samples.max(TRAINING_PER_VALIDATION * self.validation.len()).div_ceil(batch);
        let ranks = self.best[0].gpu().ranks();
        let mut order = sample_order(samples, self.seed).skip(self.standing.step * batch);
        loop {
            let step = self.standing.step;
            // The lead's clock counts, and any rank may be asked to stop.
            let clock = (self.standing.pace.steps, keeper.as_ref().is_some_and(|own| own.is_due()));
            let ((steps, is_due), stops) =
                (ranks.agreed(clock)?, ranks.any(progress.should_stop()));
            self.standing.pace.steps = steps;
            let is_last = self.standing.pace.steps == Some(step);
            if step > self.standing.judged && (step.is_multiple_of(interval) || is_last) {
                self.validate()?;
            }
            let is_over = is_last || self.is_out_of_patience();
            let wants =
                |keeper: &&mut Keeper| keeper.saved != Some(step) && (is_over || stops || is_due);
            let keeper = keeper.as_deref_mut().filter(wants);
            if is_over || keeper.is_some() {
                self.check_sound(is_over)?;
            }
            keeper.map_or(Ok(()), |keeper| keeper.save(&self.standing, &self.tensors()))?;
            if is_over {
                return Ok(());
            }
            ensure!(!stops, "training was interrupted");

            let samples = Vec::from_iter(order.by_ref().take(batch));
            let rate = self.recipe.schedule.rate(step, self.standing.pace.steps);
            self.stepper.step(
                self.objective,
                Batch { samples: &samples, seed: self.seed, step },
                rate,
            )?;
            self.standing.step += 1;
            let done = self.standing.pace.advance(&self.recipe.schedule, step + 1);
            progress.update(TRAINING, done.min(0.999));
            let limit = self.best[0].gpu().micro_batch_limit();
            if let Some(most) = limit.filter(|_| limit != self.standing.micro_batch) {
                progress
                    .note(&format!("device memory ran out, so batches now go in parts of {most}"));
                self.standing.micro_batch = limit;
            }
        }
    }
}

/// Trains a copy of `weights` for `objective`. Weights that are given away are freed at once.
///
/// It keeps checkpoints, and resumes from one, as [`Progress::checkpoints`] says.
pub fn train(
    objective: &dyn Objective,
    weights: impl AsRef<[Tensor]>,
    recipe: &TrainingRecipe,
    budget: Budget,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Trained> {
    let [samples, held_out] = objective.samples();
    ensure!(
        samples > 0 && recipe.batch > 0 && budget != Budget::Steps(0),
        "training needs a sample, a batch and a step"
    );
    let judged = if held_out > 0 { samples..samples + held_out } else { 0..samples };
    let mut draws = held_out.max(VALIDATION_DRAWS.min(8 * samples));
    if let Budget::Steps(steps) = budget {
        draws = draws.min(steps.saturating_mul(recipe.batch).div_ceil(TRAINING_PER_VALIDATION));
    }
    let (gpu, mut identity) = (weights.as_ref()[0].gpu().clone(), objective.identity());
    identity.extend([("seed".into(), seed.into()), ("number of samples".into(), samples.into())]);
    let (pace, micro_batch) = (Pace::new(budget), gpu.micro_batch_limit());
    let mut run = Run {
        objective,
        recipe,
        seed,
        stepper: Stepper::new(weights.as_ref(), recipe.adam),
        best: weights.as_ref().iter().map(Tensor::duplicate).collect(),
        standing: Standing {
            identity,
            step: 0,
            pace,
            first_loss: 0.0,
            judged: 0,
            best: None,
            micro_batch,
        },
        validation: judged.cycle().take(draws).collect(),
    };
    drop(weights);

    let mut keeper = Keeper::new(progress);
    let resumed =
        keeper.as_mut().map(|own| own.resume(&run.standing.identity, &run.tensors(), progress));
    let resumed = resumed.transpose()?.flatten();
    let own = (run.standing.identity.clone(), resumed.as_ref().map(|saved| saved.step));
    ensure!(
        gpu.ranks().agreed(own.clone())? == own,
        "the ranks differ in their data, their kind of device or their checkpoint; they must share files"
    );
    if let Some(saved) = resumed {
        // Other micro-batches would round differently.
        saved.micro_batch.inspect(|&most| gpu.limit_micro_batch(most));
        let (pace, micro_batch) =
            (saved.pace.resumed(budget, saved.step)?, gpu.micro_batch_limit());
        run.standing = Standing { pace, micro_batch, ..saved };
    } else {
        run.standing.first_loss = run.loss(&run.best, recipe.batch)?;
        ensure!(run.standing.first_loss.is_finite(), "the loss is not finite even before training");
    }
    if let Err(error) = run.go_on(keeper.as_mut(), progress) {
        return Err(match keeper {
            Some(keeper) => keeper.explain(error),
            None => error,
        });
    }
    progress.update(TRAINING, 1.0);
    let Standing { step: steps, best, pace, .. } = run.standing;
    let (loss, _) = best.expect("a run ends after a validation");
    let report =
        TrainingReport { steps, skipped: run.stepper.adam.skipped()?, loss, seconds: pace.spent };
    Ok(Trained { weights: run.best, report })
}
