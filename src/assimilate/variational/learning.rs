//! Learns the parameters from a history, by the same fit to some of its trajectories, read densely.
//!
//! What all runs share is then settled. Its standard error comes from how much the trajectories
//! disagree when each goes on alone, so it includes what the equation gets wrong. A parameter that
//! each run has to itself takes the mean and the spread of the history's as its background.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use rand::RngExt;

use super::descent::Descent;
use super::setup::Setup;
use super::ties::Ties;
use crate::assimilate::covariance::upload;
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::{normal, root_mean_square};
use crate::assimilate::{Belief, Blend, Effort, Estimator, Input, Method, Model, Run};
use crate::data::Reading;
use crate::pde::Per;

/// The most frames of a trajectory, the fewest and most trajectories, and their values.
const FRAMES: usize = 10;
const COUNT: [usize; 2] = [4, 16];
const VALUES: usize = 100_000;
/// The most readings of each, and the share of them that is held out to show the history's noise.
const READINGS: usize = 30_000;
const HELD_OUT: f64 = 0.05;
/// The least standardised noise that is assumed. Under less, the fit would be slow for no gain.
const LEAST_NOISE: f64 = 2e-3;
/// The evaluations in which each trajectory goes on alone.
const ALONE: usize = 40;
/// No estimate is surer than this share of itself, which is about the solver's accuracy.
const LEAST_ERROR: f64 = 1e-3;
/// A background keeps this share of its width, for a run that is outside the history's range.
const LEAST_WIDTH: f64 = 0.15;

/// The first `frames` of some of the history's trajectories, as runs of states.
fn runs(knowledge: &Knowledge, model: &Model, frames: usize, effort: &Effort) -> Vec<Run> {
    let (history, space) = (knowledge.history(), &knowledge.space);
    let (all, values) =
        (history.with_gaps.as_ref().unwrap_or(&history.trajectories), frames * space.size());
    let count = (VALUES / values).clamp(COUNT[0], COUNT[1]).min(all.nrows());
    let (mut random, share) = (effort.random(0), (READINGS as f64 / values as f64).min(1.0));
    let is_input = |field: &usize| model.variable(*field) >= model.space.fields;
    let run = |index: usize| {
        let row = index * all.nrows() / count;
        let (times, filled) = (
            history.times[row][..frames].to_vec(),
            history.trajectories.slice(s![row, ..values]).to_vec(),
        );
        let inputs = (0..space.fields)
            .filter(is_input)
            .map(|own| Input::of_trajectory(own, &filled, [frames, space.fields]));
        let mut run = Run { inputs: inputs.collect(), times, ..Default::default() };
        for (at, &value) in all.slice(s![row, ..values]).iter().enumerate() {
            let [x, y, z, field] = space.place(at % space.size());
            if value.is_finite()
                && !space.mask[at % space.size()]
                && !is_input(&field)
                && random.random_bool(share)
            {
                let (time, place) = (run.times[at / space.size()], [x, y, z].map(|own| own as f64));
                let side = if random.random_bool(HELD_OUT) {
                    &mut run.held_out
                } else {
                    &mut run.readings
                };
                side.push(Reading { time, place, field, value, row: 0 });
            }
        }
        model.of_states(&run)
    };
    (0..count).map(run).collect()
}

impl Descent<'_> {
    /// Each run's own controls, under its share of a background that is perturbed so that their
    /// variance is as many times the fit's as there are runs.
    fn alone(&self) -> Result<Array2<f64>> {
        let (parts, (runs, size)) = (self.cost.control.parts(), self.controls.dim());
        let mut centres = normal(&mut self.effort.random(1), runs, size) * (runs as f64).sqrt();
        centres.slice_mut(s![.., ..parts[1]]).fill(0.0);
        let mut done = 0..ALONE;
        let goes_on = || done.next().is_some_and(|done| done < ALONE / 4 || !self.effort.is_late());
        let start = (&self.controls, Ties::new(parts, 1, 1));
        Ok(self.minimise(start, &self.targets(&centres, None), 0.5, goes_on)?.0)
    }
}

/// The background for a new run, from the `values` that some others had under `belief`.
fn population(belief: &Belief, values: Array1<f64>) -> Belief {
    let count = values.len() as f64;
    let varying = if belief.is_logarithmic { (values / belief.centre[0]).ln() } else { values };
    let mean = varying.sum() / count;
    // That of Student's prediction.
    let spread = root_mean_square(&(varying - mean)) * ((count + 1.0) / (count - 3.0)).sqrt();
    Belief {
        centre: vec![if belief.is_logarithmic { belief.centre[0] * mean.exp() } else { mean }],
        width: belief.width.map(|own| spread.max(LEAST_WIDTH * own)),
        ..belief.clone()
    }
}

/// The belief in each parameter of `model`, after the history. The ones that differ between runs
/// learn from it only if the readings are `like_history`.
pub(in crate::assimilate) fn learn(
    knowledge: &Knowledge,
    model: &Model,
    (blend, like_history): (&Blend, bool),
    effort: &Effort,
) -> Result<Vec<Belief>> {
    let mut estimator = Estimator {
        noise: vec![LEAST_NOISE; blend.noise.len()],
        gains: if like_history { Vec::new() } else { vec![1.0] },
        // Whole frames leave the state no room to make up for a poor guess.
        beliefs: Belief::all(&model.law)
            .into_iter()
            .map(|own| Belief { is_guess: false, ..own })
            .collect(),
        ..Estimator::new(Method::Variational { model_error: 0.0 }, blend)
    };
    let first = runs(knowledge, model, knowledge.history().frames().min(FRAMES), effort);
    let setup = Setup::new(knowledge, model, (&mut estimator, 0.0), &first[0], effort)?;
    let runs = runs(knowledge, model, setup.frames, effort);
    let ties = Ties::new(setup.control.parts(), 1, runs.len());
    let descent = Descent::fit(&setup, (&runs, ties), &mut estimator, effort)?;
    let solved = descent.cost.trajectories(&upload(&model.gpu, &descent.controls))?;
    anyhow::ensure!(!solved.finished.contains(&false), "the equation blows up on the history");

    let mut beliefs = estimator.beliefs;
    if runs.len() < COUNT[0] {
        // So few cannot show how sure they are, so they only improve the guesses.
        for (unknown, values) in
            izip!(&setup.control.unknowns, descent.parameters(&descent.controls)?)
        {
            beliefs[unknown.index].centre =
                values.mean_axis(Axis(0)).expect("there are runs").to_vec();
        }
        return Ok(beliefs);
    }
    let alone = if ties.group() > 1 { descent.alone()? } else { descent.controls.clone() };
    // The spread is taken at the size that it has for the mean, where the transform is about linear.
    let scale = ((runs.len() - 1) as f64).sqrt();
    let near = &descent.controls + (alone - &descent.controls) / scale;
    let values = izip!(descent.parameters(&descent.controls)?, descent.parameters(&near)?);
    for (unknown, (together, near)) in izip!(&setup.control.unknowns, values) {
        let belief = &mut beliefs[unknown.index];
        if unknown.per != Per::Sample {
            belief.centre = together.row(0).to_vec();
            let errors = izip!(near.std_axis(Axis(0), 0.0), &belief.centre);
            belief.std = errors.map(|(own, value)| own.hypot(LEAST_ERROR * value)).collect_vec();
        } else if like_history {
            *belief = population(belief, together.column(0).to_owned());
        } else {
            belief.is_guess = true;
        }
    }
    Ok(beliefs)
}
