//! Gauss-Newton fits of many windows at once, each from several starts.
//!
//! Each step goes to the mean of the linearised posterior. Whatever the last linearisation got wrong
//! counts as more noise, which keeps the steps short while the solver is far from linear.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::Array1;
use rayon::prelude::*;

use super::Neighbourhood;
use super::posterior::{LEVELS, Posterior, level};
use super::states::{Linearised, Sight, States};
use super::surface::Gaussian;
use crate::assimilate::Effort;
use crate::assimilate::linear::root_mean_square;

const MOST_ITERATIONS: usize = 24;
/// Derivatives are used again until the normalised state has moved this far.
const REACH: f64 = 5e-3;
/// A window keeps its own level of noise if that is this much more probable than the common one.
const OUTLYING: f64 = 8.0;

/// One window's readings.
pub(super) struct Target {
    pub sight: Sight,
    pub values: Array1<f64>,
    /// One over each reading's noise, relative to the noisiest field's.
    pub weights: Array1<f64>,
    pub starts: Vec<Array1<f64>>,
}

/// The descent from one start.
pub(super) struct Descent {
    window: usize,
    pub point: Array1<f64>,
    /// At the last point that could be solved: the posterior, and its evidence at each level of noise.
    pub posterior: Option<Posterior>,
    evidence: Vec<f64>,
    solved: Array1<f64>,
    /// Where the derivatives were taken.
    anchor: Array1<f64>,
    slopes_and_misfit: Option<Linearised>,
    /// The noise that it assumed last, with the error of linearisation.
    pub noise: f64,
    nonlinearity: f64,
    score: f64,
    is_done: bool,
}

fn most_probable(evidence: &[f64]) -> usize {
    evidence.iter().position_max_by(|a, b| a.total_cmp(b)).expect("there are levels")
}

impl Descent {
    fn new(window: usize, point: &Array1<f64>) -> Self {
        let (posterior, evidence, slopes_and_misfit, noise, nonlinearity, is_done) =
            Default::default();
        let (point, solved, score) = (point.clone(), point.clone(), f64::NEG_INFINITY);
        Self {
            window,
            point,
            posterior,
            evidence,
            anchor: solved.clone(),
            solved,
            slopes_and_misfit,
            noise,
            nonlinearity,
            score,
            is_done,
        }
    }

    /// Whether it has left the place where its derivatives hold, among states of `size` values.
    fn has_strayed(&self, size: usize) -> bool {
        self.posterior.is_none()
            || (&self.point - &self.anchor).pow2().sum() > REACH * REACH * size as f64
    }

    fn observe(
        &mut self,
        (seen, slopes): Linearised,
        is_fresh: bool,
        target: &Target,
        prior: Gaussian,
    ) {
        let misfit = (&target.values - seen) * &target.weights;
        let slopes = match &self.slopes_and_misfit {
            Some((_, slopes)) if !is_fresh => slopes.clone(),
            _ => {
                self.anchor = self.point.clone();
                slopes * &target.weights
            }
        };
        self.nonlinearity = match &self.slopes_and_misfit {
            Some((before, slopes)) => {
                root_mean_square(&(before - (&self.point - &self.solved).dot(slopes) - &misfit))
            }
            None => 0.3 * root_mean_square(&misfit),
        };
        // With few readings, the noise falls slowly so that the neighbourhood can follow.
        if misfit.len() < 2 * self.point.len() {
            self.nonlinearity = self.nonlinearity.max(0.3 * self.noise);
        }
        let posterior = Posterior::new(prior, &self.point, &misfit, &slopes);
        self.evidence = (0..LEVELS).map(|index| posterior.evidence(level(index))).collect();
        self.solved = self.point.clone();
        (self.posterior, self.slopes_and_misfit) = (Some(posterior), Some((misfit, slopes)));
    }

    fn step(&mut self, common: f64, iteration: usize) {
        let (Some(posterior), Some((misfit, slopes))) = (&self.posterior, &self.slopes_and_misfit)
        else {
            return;
        };
        let own = level(most_probable(&self.evidence));
        let is_outlying =
            own > common && posterior.evidence(own) > posterior.evidence(common) + OUTLYING;
        let noise = if is_outlying { own } else { common };
        self.noise = noise.hypot(self.nonlinearity);
        self.score =
            posterior.evidence(self.noise) - OUTLYING * f64::from(self.noise > 2.0 * common);

        let step = posterior.mean(self.noise) - &self.solved;
        let is_settled =
            root_mean_square(&step.dot(slopes)) <= 0.1 * self.noise && self.nonlinearity <= noise;
        self.is_done = (is_settled && iteration > 0) || iteration + 1 == MOST_ITERATIONS;
        // A descent that lasts is circling, and shorter steps end that.
        let share = if iteration < MOST_ITERATIONS / 2 || misfit.is_empty() { 1.0 } else { 0.5 };
        self.point = &self.solved + step * share;
    }
}

/// Ends each of a window's descents that has come close to a better one.
fn drop_twins(descents: &mut [Descent], size: usize) {
    for [i, j] in (0..descents.len()).array_combinations() {
        let (a, b) = (&descents[i], &descents[j]);
        let is_close = (&a.point - &b.point).pow2().sum() < REACH * REACH * size as f64;
        if is_close && !a.is_done && !b.is_done {
            let worse = &mut descents[if a.score < b.score { i } else { j }];
            (worse.is_done, worse.score, worse.posterior) = (true, f64::NEG_INFINITY, None);
        }
    }
}

/// The level of noise that the best descents make most probable together. No window has a say
/// against levels at which it would be outlying anyway.
fn common_noise(descents: &[Descent]) -> f64 {
    let mut total = vec![0.0; LEVELS];
    for own in descents.chunk_by(|a, b| a.window == b.window) {
        let peak = |descent: &&Descent| descent.evidence[most_probable(&descent.evidence)];
        let solved = own.iter().filter(|descent| descent.posterior.is_some());
        let Some(best) = solved.max_by(|a, b| peak(a).total_cmp(&peak(b))) else { continue };
        let (top, peak) = (most_probable(&best.evidence), peak(&best));
        for (index, (sum, &evidence)) in izip!(&mut total, &best.evidence).enumerate() {
            *sum += if index < top { evidence.max(peak - OUTLYING) } else { evidence };
        }
    }
    level(most_probable(&total))
}

/// The best descent for each of `targets`, if any start could be solved, and the level of noise,
/// which is at least `least_noise`.
pub(super) fn fit(
    states: &States,
    local: Option<Neighbourhood>,
    targets: &[Target],
    least_noise: f64,
    effort: &Effort,
) -> Result<(Vec<Option<Descent>>, f64)> {
    let starts = targets.iter().enumerate().flat_map(|(window, target)| {
        target.starts.iter().map(move |start| Descent::new(window, start))
    });
    let (mut descents, mut noise, history) = (starts.collect_vec(), least_noise, &states.eofs);
    for iteration in 0..MOST_ITERATIONS {
        let mut active = descents.iter_mut().filter(|descent| !descent.is_done).collect_vec();
        if active.is_empty() || !effort.allows(iteration, MOST_ITERATIONS) {
            break;
        }
        let mut linearised = vec![None; active.len()];
        let strayed =
            active.iter().map(|descent| descent.has_strayed(history.mean.len())).collect_vec();
        for fresh in [true, false] {
            let these = strayed.iter().positions(|&strayed| strayed == fresh).collect_vec();
            let jobs = these.iter().map(|&i| (&active[i].point, &targets[active[i].window].sight));
            izip!(&these, states.linearise(&jobs.collect_vec(), fresh)?)
                .for_each(|(&i, own)| linearised[i] = own);
        }
        let failed = linearised.iter().map(Option::is_none).collect_vec();
        active.par_iter_mut().zip(linearised).zip(strayed).for_each(
            |((descent, linearised), is_fresh)| match linearised {
                Some(linearised) => {
                    let prior = Gaussian::near(history, &descent.point, local);
                    descent.observe(linearised, is_fresh, &targets[descent.window], prior);
                }
                None => descent.nonlinearity = 4.0 * descent.noise,
            },
        );
        noise = common_noise(&descents).max(least_noise);
        for (descent, failed) in
            izip!(descents.iter_mut().filter(|descent| !descent.is_done), failed)
        {
            descent.step(noise, iteration);
            if descent.posterior.is_none() || (failed && descent.is_done) {
                (descent.point, descent.is_done) = (descent.solved.clone(), true);
            }
        }
        descents
            .chunk_by_mut(|a, b| a.window == b.window)
            .for_each(|own| drop_twins(own, history.mean.len()));
    }
    let by_window = descents.into_iter().chunk_by(|descent| descent.window);
    let best = |(_, own): (_, itertools::Group<'_, _, _, _>)| {
        Iterator::max_by(own, |a: &Descent, b: &Descent| a.score.total_cmp(&b.score))
            .filter(|best| best.posterior.is_some())
    };
    Ok((by_window.into_iter().map(best).collect(), noise))
}
