//! The plan for some readings: the one that a prior holds for them, or a new one from a rehearsal.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};

use super::refine::{Refiner, Rehearsal, check_places};
use super::windows::{Window, Windows};
use crate::data::{Dataset, LazyReadings, Readings};
use crate::diffusion::{Plan, Prior};
use crate::pde::Law;
use crate::progress::Progress;

/// What a rehearsal found, and what it was on.
pub(crate) struct Rehearsed {
    pub plan: Plan,
    /// The time that refining a window took.
    pub seconds: f64,
    /// The held-out trajectories as they were read, and whole.
    pub hidden: Dataset,
    pub truth: Dataset,
}

/// Readings that have been checked against a prior and an equation.
pub(crate) struct Checked {
    pub(super) windows: Windows,
    pub(super) all: Vec<Window>,
}

/// Each field's `noise` in normalised units.
pub(super) fn normalised_noise(prior: &Prior, noise: &[f64]) -> Vec<f64> {
    let pairs = izip!(noise, prior.description.normalisation());
    pairs.map(|(noise, (scale, _))| if scale > 0.0 { noise / scale } else { 0.0 }).collect()
}

pub(super) fn restored_noise(prior: &Prior, noise: &[f64]) -> Vec<f64> {
    izip!(noise, prior.description.normalisation())
        .map(|(noise, (scale, _))| noise * scale)
        .collect()
}

fn first_part(readings: &LazyReadings<'_>) -> Result<Readings> {
    let has_some = |part: Readings| part.samples.iter().any(|own| !own.is_empty());
    let has_some = readings.parts().process_results(|mut parts| parts.any(has_some))?;
    ensure!(has_some, "there are no readings at all");
    readings.first_part()
}

impl Checked {
    pub fn new(prior: &Prior, law: Option<&Law>, readings: Readings) -> Result<Self> {
        let is_masked = prior.memory.past.mask().contains(&true);
        ensure!(
            law.is_none() || !is_masked,
            "an equation cannot be solved around masked cells; leave it out"
        );
        let windows = Windows::new(readings, prior)?;
        let all = windows.all();
        check_places(prior, law, &all)?;
        Ok(Self { windows, all })
    }

    /// The first part of `readings`, which the plan is made for.
    pub fn first(prior: &Prior, law: Option<&Law>, readings: &LazyReadings<'_>) -> Result<Self> {
        Self::new(prior, law, first_part(readings)?)
    }

    /// The checks that need no equation, which can be made before one is sought.
    pub fn match_history(prior: &Prior, readings: &LazyReadings<'_>) -> Result<()> {
        Windows::new(first_part(readings)?, prior).map(drop)
    }

    /// How many trajectories they are of.
    pub fn samples(&self) -> usize {
        self.windows.readings.samples.len()
    }

    /// How many trajectories of the prior's length cover the readings.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    fn digest(&self) -> u32 {
        let readings = self.all.iter().flat_map(|window| &window.readings);
        let numbers =
            readings.flat_map(|r| [r.time, r.place[0], r.place[1], r.field as f64, r.value]);
        crc32fast::hash(bytemuck::cast_slice(&numbers.collect_vec()))
    }

    /// The prior's plan, if it was made for these readings and this equation.
    pub(super) fn stored_plan(
        &self,
        prior: &Prior,
        law: Option<&Law>,
        noise: Option<&[f64]>,
    ) -> Option<Plan> {
        prior.description.plan.clone().filter(|plan| {
            (plan.readings, &plan.law) == (self.digest(), &law.map(Law::to_string))
                && noise.is_none_or(|noise| plan.given_noise.as_deref() == Some(noise))
        })
    }

    /// Rehearses for about `seconds` at most. Gives nothing if the history had nothing to hold out.
    pub fn rehearse(
        &self,
        prior: &Prior,
        law: Option<&Law>,
        noise: Option<&[f64]>,
        (seconds, seed): (f64, u64),
        progress: &dyn Progress,
    ) -> Result<Option<Rehearsed>> {
        let description = &prior.description;
        let is_valid = |noise: &[f64]| {
            noise.len() == description.fields.len()
                && noise.iter().all(|n| (0.0..f64::INFINITY).contains(n))
        };
        ensure!(noise.is_none_or(is_valid), "the noise must be zero or more in each field");
        let refiner = Refiner::new(prior, law, description.grid.times.len(), true)?;
        let is_long = self.count() > self.samples() && description.jitter.is_none();
        let Some(mut rehearsal) = Rehearsal::new(refiner, &self.all, is_long, seed) else {
            return Ok(None);
        };
        let given = noise.map(|noise| normalised_noise(prior, noise));
        // Each rank rehearses alone, by its own clock.
        let own = rehearsal.plan(given, &self.all, seconds, progress)?;
        let (plan, seconds) = prior.gpu().ranks().agreed(own)?;
        let plan = Plan {
            noise: restored_noise(prior, &plan.noise),
            given_noise: noise.map(<[f64]>::to_vec),
            law: law.map(Law::to_string),
            readings: self.digest(),
            ..plan
        };
        let mask = prior.memory.past.mask();
        let dataset = |values: Vec<f64>| {
            let values = izip!(description.restore(&values), mask.iter().cycle());
            let values = values.map(|(value, &masked)| if masked { f64::NAN } else { value });
            prior.memory.past.like(description.grid.clone(), values.collect())
        };
        let hidden = rehearsal.windows.iter().flat_map(|window| window.snapped(description));
        Ok(Some(Rehearsed {
            plan,
            seconds,
            hidden: dataset(hidden.collect()),
            truth: dataset(rehearsal.truths.concat()),
        }))
    }
}
