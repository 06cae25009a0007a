//! The one training loop. A step is: accumulate over micro-batches, check, clip, commit.

use std::time::Instant;

use anyhow::{Result, ensure};
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use super::schedule::Pace;
use super::{Adam, AdamSettings, Budget, Schedule};
use crate::ops::Random;
use crate::progress::Progress;
use crate::tensor::{Recorded, Tape, Tensor};

/// Validation draws its noise at a step that training never reaches, the same each time.
pub(crate) const VALIDATION_STEP: usize = u32::MAX as usize;
/// At least this many draws make a validation loss, with held-out samples repeated if need be.
const VALIDATION_DRAWS: usize = 64;
/// Training sees at least this many times as many samples between validations.
const TRAINING_PER_VALIDATION: usize = 10;

/// What is trained for.
pub trait Objective {
    /// How many samples there are to train on, and how many held-out ones follow them.
    fn samples(&self) -> [usize; 2];

    /// The most samples that [`loss`](Self::loss) can take at once.
    fn micro_batch(&self) -> usize;

    /// Uploads what the loss needs of `samples`.
    fn inputs(&self, samples: &[usize], random: &Random) -> Vec<Tensor>;

    /// The sum of the samples' losses. Steps are replayed from a recording, so it must depend on
    /// nothing that changes but its arguments.
    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor;
}

/// The hyperparameters of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainingRecipe {
    /// The samples in each step.
    pub batch: usize,
    /// The learning rate.
    pub schedule: Schedule,
    /// The optimiser.
    #[serde(default)]
    pub adam: AdamSettings,
    /// The length of a run that is given no other.
    pub epochs: Option<usize>,
    /// Training stops after this many epochs in which the validation loss has not fallen.
    pub patience: Option<usize>,
    /// The least fall that counts.
    #[serde(default)]
    pub tolerance: f64,
}

impl TrainingRecipe {
    /// The length of a run over `samples` that is given none: its epochs, or else `seconds`.
    pub fn usual_budget(&self, samples: usize, seconds: f64) -> Budget {
        let steps = |epochs: usize| (epochs * samples).div_ceil(self.batch.max(1));
        self.epochs.map(steps).map_or(Budget::Seconds(seconds), Budget::Steps)
    }
}

/// How training went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrainingReport {
    /// The steps taken.
    pub steps: usize,
    /// How many of them were skipped because a gradient was not finite.
    pub skipped: usize,
    /// The loss of the returned weights: on held-out samples, if there are any.
    pub loss: f64,
    /// Wall time.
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

/// Each micro-batch of `batch`, with the random numbers of its samples.
fn micro_batches<'a>(
    objective: &dyn Objective,
    like: &'a Tensor,
    batch: &'a [usize],
    seed: u64,
    step: usize,
) -> impl Iterator<Item = (&'a [usize], Random)> + use<'a> {
    let size = batch.len().div_ceil(batch.len().div_ceil(objective.micro_batch()));
    let parts = batch.chunks(size).enumerate();
    parts.map(move |(part, samples)| (samples, Random::new(like.gpu(), seed, step, part * size)))
}

/// The optimiser, and the recording of its step.
pub(crate) struct Stepper {
    pub adam: Adam,
    recorded: Recorded,
}

impl Stepper {
    pub fn new(weights: &[Tensor], settings: AdamSettings) -> Self {
        Self { adam: Adam::new(weights, settings), recorded: Recorded::default() }
    }

    /// Takes step number `step`, on the samples of `batch`.
    pub fn step(
        &mut self,
        objective: &dyn Objective,
        batch: &[usize],
        seed: u64,
        step: usize,
        rate: f64,
    ) {
        let Self { adam, recorded } = self;
        let rate = Tensor::new(adam.weights()[0].gpu(), &[], &[rate as f32]);
        let gradients = |inputs: &[Tensor], random: &Random| {
            let tape = Tape::new();
            let weights = tape.watch_all(adam.weights());
            let loss = objective.loss(&weights, inputs, random) / batch.len() as f64;
            tape.gradients(&loss, &weights)
        };
        let parts = Vec::from_iter(micro_batches(objective, &rate, batch, seed, step));
        if let [(samples, random)] = &parts[..] {
            let mut inputs = vec![rate.clone(), random.device_key().clone()];
            inputs.extend(objective.inputs(samples, random));
            return recorded.run(&inputs, |inputs| {
                adam.commit(
                    &gradients(&inputs[2..], &random.with_device_key(&inputs[1])),
                    &inputs[0],
                );
            });
        }
        // A batch that fills the device's memory also hides the host's time.
        let parts = parts
            .iter()
            .map(|(samples, random)| gradients(&objective.inputs(samples, random), random));
        let add = |sum: Vec<Tensor>, part| {
            sum.into_iter().zip(part).map(|(a, b): (_, Tensor)| a + b).collect()
        };
        adam.commit(&parts.reduce(add).expect("a batch is not empty"), &rate);
    }
}

/// The loss on the held-out samples, or on the training ones if there are none.
pub(crate) fn validation_loss(
    objective: &dyn Objective,
    weights: &[Tensor],
    batch: &[usize],
    seed: u64,
) -> Result<f64> {
    let parts = micro_batches(objective, &weights[0], batch, seed, VALIDATION_STEP);
    let losses = parts.map(|(samples, random)| {
        objective.loss(weights, &objective.inputs(samples, &random), &random).item()
    });
    Ok(losses.sum::<Result<f64>>()? / batch.len() as f64)
}

/// Trains a copy of `weights` for `objective`. Weights that are given away are freed at once.
pub fn train(
    objective: &dyn Objective,
    weights: impl AsRef<[Tensor]>,
    recipe: &TrainingRecipe,
    budget: Budget,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Trained> {
    let began = Instant::now();
    let [samples, held_out] = objective.samples();
    ensure!(recipe.batch > 0 && budget != Budget::Steps(0), "training needs a batch and a step");
    let judged = if held_out > 0 { samples..samples + held_out } else { 0..samples };
    let mut draws = held_out.max(VALIDATION_DRAWS.min(8 * samples));
    if let Budget::Steps(steps) = budget {
        draws = draws.min(steps.saturating_mul(recipe.batch).div_ceil(TRAINING_PER_VALIDATION));
    }
    let validation: Vec<usize> = judged.cycle().take(draws).collect();
    let interval = samples.max(TRAINING_PER_VALIDATION * draws).div_ceil(recipe.batch);

    let mut stepper = Stepper::new(weights.as_ref(), recipe.adam);
    drop(weights);
    let mut pace = Pace::new(recipe.schedule, budget);
    let mut order = sample_order(samples, seed);
    let (mut best, mut best_loss, mut best_step) = (Vec::new(), f64::INFINITY, 0);
    let mut step = 0;
    while pace.steps != Some(step) {
        let batch: Vec<usize> = order.by_ref().take(recipe.batch).collect();
        let rate = recipe.schedule.rate(step, pace.steps);
        stepper.step(objective, &batch, seed, step, rate);
        step += 1;
        progress.update("training", pace.advance(step));

        if step % interval == 0 || pace.steps == Some(step) {
            let loss = validation_loss(objective, stepper.adam.averages(), &validation, seed)?;
            if loss < best_loss - recipe.tolerance {
                best = stepper.adam.averages().iter().map(Tensor::duplicate).collect();
                (best_loss, best_step) = (loss, step);
            }
            let epochs_since = (step - best_step) * recipe.batch / samples;
            if recipe.patience.is_some_and(|patience| epochs_since >= patience) {
                break;
            }
        }
    }
    let skipped = stepper.adam.skipped()?;
    ensure!(
        best_loss.is_finite() && skipped <= step / 2,
        "training diverged; lower the learning rate with --recipe"
    );
    let seconds = began.elapsed().as_secs_f64();
    Ok(Trained {
        weights: best,
        report: TrainingReport { steps: step, skipped, loss: best_loss, seconds },
    })
}
