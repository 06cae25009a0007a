//! The paper's method: Adam on the look-ahead loss plus an L1 penalty, with thresholding.
//!
//! Its hyperparameters refer to the data's own units, so unlike the default it depends on them.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Discovery;
use super::assess::{bare_report, report};
use super::deadline::{Deadline, in_time};
use super::evidence::Evidence;
use super::fit::support;
use super::integral::regressions;
use super::intervals::{Intervals, shuffled};
use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::nn::{Adam, AdamSettings};
use crate::ops::Random;
use crate::pde::{Law, Solver, SolverSettings};
use crate::progress::Progress;
use crate::tensor::{DType, Tape, Tensor};

/// The values that the least-squares start and the validation each use.
const SAMPLE_VALUES: usize = 200_000;

/// Where the coefficients start.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Start {
    /// At a sequentially thresholded least-squares fit to the changes between frames.
    LeastSquares {
        /// Smaller coefficients are dropped.
        threshold: f64,
    },
    /// At a random point on a sphere.
    Shell {
        /// Its radius.
        radius: f64,
    },
}

/// One piece of a learning-rate schedule.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ramp {
    /// Its length.
    pub steps: usize,
    /// The rate at its start.
    pub from: f64,
    /// The rate at its end.
    pub to: f64,
    /// Whether it follows half a cosine instead of a line.
    #[serde(default)]
    pub cosine: bool,
}

/// The hyperparameters of the paper's Tables 3 to 5.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PaperRecipe {
    /// The library, unless the options name terms.
    #[serde(default)]
    pub terms: Vec<String>,
    /// Where the coefficients start.
    pub start: Start,
    /// The weight of the L1 penalty.
    pub l1: f64,
    /// The intervals in each step.
    pub batch: usize,
    /// The most epochs. An epoch has as many intervals as the data has trajectories.
    pub epochs: usize,
    /// A step is skipped if a smaller share of its intervals could be solved.
    pub min_success: f64,
    /// After each epoch the smallest coefficient, if below this, is set to zero for good.
    pub threshold: f64,
    /// The first epoch with thresholding.
    pub threshold_from_epoch: usize,
    /// The most that the gradient's norm may be, relative to the coefficients'.
    pub clip: f64,
    /// The solver's settings.
    pub solver: SolverSettings,
    /// The learning rate, which keeps its last value after the last piece.
    pub schedule: Vec<Ramp>,
}

impl PaperRecipe {
    fn rate(&self, mut step: usize) -> f64 {
        for ramp in &self.schedule {
            if step < ramp.steps {
                let share = step as f64 / ramp.steps as f64;
                let eased = (1.0 - (std::f64::consts::PI * share).cos()) / 2.0;
                return ramp.from + (ramp.to - ramp.from) * if ramp.cosine { eased } else { share };
            }
            step -= ramp.steps;
        }
        self.schedule.last().map_or(0.0, |ramp| ramp.to)
    }

    fn start(&self, library: &Law, sample: &Intervals, seed: u64) -> Result<Law> {
        let mut coefficients = vec![0.0; library.terms.len()];
        match self.start {
            Start::LeastSquares { threshold } => {
                for Evidence { terms, regression, .. } in regressions(library, sample, None)? {
                    let fit = regression.thresholded(|value| value.abs() >= threshold);
                    terms
                        .iter()
                        .zip(fit.coefficients)
                        .for_each(|(&term, v)| coefficients[term] = v);
                }
            }
            Start::Shell { radius } => {
                let random = Random::new(sample.states.gpu(), seed, 0, 0);
                let direction = random.normal("coefficients", &[1, coefficients.len()]);
                coefficients =
                    (&direction / direction.square().sum().sqrt() * radius).read_f64()?;
            }
        }
        Ok(Law { coefficients, ..library.clone() }.pruned())
    }
}

/// Returns the equation that did best on held-out intervals.
pub(super) fn discover(
    gpu: &Gpu,
    data: &Dataset,
    library: &Law,
    recipe: &PaperRecipe,
    seed: u64,
    deadline: Deadline,
    progress: &dyn Progress,
) -> Result<Discovery> {
    ensure!(recipe.batch > 0, "a batch needs at least one interval");

    let all = shuffled(data, seed);
    let sample = (SAMPLE_VALUES / data.frame(0, 0).len()).max(1);
    let (held_out, training) = all.split_at((all.len() / 10).min(sample).min(recipe.batch));
    let intervals = |chosen: &[(usize, usize)]| Intervals::new(gpu, data, chosen, deadline);
    let held_out = intervals(if held_out.is_empty() { training } else { held_out });
    let sample = intervals(&training[..sample.min(training.len())]);
    let Some(law) = in_time(recipe.start(library, &sample, seed))? else {
        return Ok(Discovery::too_late(library));
    };
    let settings = SolverSettings { deadline: deadline.0, ..recipe.solver.clone() };
    let solver = Solver::new(gpu, &law, &data.grid, &settings)?;

    let settings = AdamSettings { clip: recipe.clip, average_decay: 0.0, ..Default::default() };
    let mut adam = Adam::new(std::slice::from_ref(solver.coefficients()), settings);
    let mut kept = vec![1.0; law.terms.len()];
    let mut batches = training.chunks(recipe.batch).cycle().enumerate();
    let (mut best, mut best_error) = (vec![0.0; kept.len()], f64::INFINITY);
    let finished = in_time((0..recipe.epochs).try_for_each(|epoch| {
        let mask = Tensor::new(gpu, &[kept.len()], &kept);
        for (step, batch) in batches.by_ref().take(data.samples().div_ceil(recipe.batch)) {
            let batch = intervals(batch);
            if let Some(gradient) = gradient(&solver, &adam.weights()[0], &mask, &batch, recipe)? {
                adam.step(&[gradient], recipe.rate(step));
            }
        }
        let mut coefficients = adam.weights()[0].masked(&mask).read_f64()?;
        let size = |term: &usize| coefficients[*term].abs();
        let smallest =
            support(&coefficients).into_iter().min_by(|a, b| size(a).total_cmp(&size(b)));
        if let Some(term) = smallest
            .filter(|term| size(term) < recipe.threshold && epoch >= recipe.threshold_from_epoch)
        {
            (kept[term], coefficients[term]) = (0.0, 0.0);
        }
        let current = Tensor::from_f64(gpu, &[kept.len()], DType::F32, &coefficients);
        let error = held_out.error(&solver.with_coefficients(&current))?;
        // An equation from before the last term was dropped would bring that term back.
        if error < best_error || support(&coefficients) != support(&best) {
            (best, best_error) = (coefficients, error);
        }
        progress.update("discovering", (epoch + 1) as f64 / recipe.epochs as f64);
        Ok(())
    }))?;
    let law = Law { coefficients: best, ..law }.pruned();
    match finished {
        Some(()) => report(library, law, best_error, &sample, &held_out),
        None => Ok(bare_report(law, best_error, &held_out).cut_short()),
    }
}

/// The gradient of the mean squared norm of a forecast's error plus the penalty, unless too few
/// intervals could be solved.
fn gradient(
    solver: &Solver,
    coefficients: &Tensor,
    mask: &Tensor,
    batch: &Intervals,
    recipe: &PaperRecipe,
) -> Result<Option<Tensor>> {
    let tape = Tape::new();
    let watched = tape.watch(coefficients);
    let in_use = watched.masked(mask);
    let solution = solver.with_coefficients(&in_use).solve(&batch.states, &batch.times)?;
    batch.deadline.check()?;
    let solved = batch.times.len() - solution.failures();
    if solved == 0 || (solved as f64) < recipe.min_success * batch.times.len() as f64 {
        return Ok(None);
    }
    let ends = Tensor::from_f64(mask.gpu(), solution.states.shape(), DType::F32, &batch.ends);
    let misfit = solution.without_failures(&(&solution.states - ends)).square().sum();
    let loss = misfit / solved as f64 + in_use.abs().sum() * recipe.l1;
    Ok(Some(tape.gradient(&loss, &watched)))
}
