//! The whole job for some readings: checks them, and makes the plan for them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};

use super::choice::Chooser;
use super::knowledge::Knowledge;
use super::observation::check_place;
use super::parameters::with_parameters;
use super::quality::take_absurd;
use super::recall::Recalled;
use super::{Method, Plan, Run, Setting};
use crate::data::{LazyReadings, Reading, Readings, STANDARD_DEVIATION};
use crate::gpu::Gpu;
use crate::pde::{Law, Parameter, Per};
use crate::progress::Progress;

/// What is asked of a plan.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    /// The standard deviation of each field's noise, in the data's units. By default it is estimated.
    pub noise: Option<Vec<f64>>,
    /// The fewest members of an ensemble. One means no spread.
    pub draws: Option<usize>,
    /// When the plan should have been carried out.
    pub deadline: Option<Instant>,
    /// Whether a network may be trained.
    pub may_train: bool,
    /// Seeds the cross-validation.
    pub seed: u64,
}

/// Readings that have been checked against a setting and an equation.
pub struct Assimilation<'a> {
    pub(super) setting: Setting<'a>,
    pub(super) readings: &'a LazyReadings<'a>,
    recalled: Recalled,
    /// The runs of the first part that has readings, which stand for all.
    first: Vec<Run>,
    digest: u32,
}

/// The first part of `readings` that has any.
pub(crate) fn first_part(readings: &LazyReadings<'_>) -> Result<Readings> {
    let has_some = |part: &Readings| part.samples.iter().any(|own| !own.is_empty());
    let part = readings.parts().process_results(|mut parts| parts.find(has_some))?;
    anyhow::Context::context(part, "there are no readings at all")
}

/// The mean and standard deviation of each field's `readings`, but for absurd ones.
pub(crate) fn moments(readings: &Readings) -> Vec<(f64, f64)> {
    let mut all = readings.samples.concat();
    take_absurd(&mut all, readings.fields.len(), 0.0);
    let of_field = |field: usize| {
        let values = ndarray::Array1::from_iter(
            all.iter().filter(|own| own.field == field).map(|own| own.value),
        );
        let Some(&origin) = values.first() else { return (0.0, 1.0) };
        let (mean, deviation) =
            (origin + (&values - origin).mean().unwrap_or(0.0), (&values - origin).std(0.0));
        (
            mean,
            [deviation, 1e-2 * mean.abs(), 1.0].into_iter().find(|&own| own > 0.0).unwrap_or(1.0),
        )
    };
    (0..readings.fields.len()).map(of_field).collect()
}

/// The fields that are inputs of `law`, among which must be those that `setting` has.
fn inputs_of(law: &Law, setting: &Setting<'_>) -> Result<Vec<usize>> {
    let columns = law.columns(setting.fields).split_off(law.fields.len());
    let inputs = columns.into_iter().flatten().sorted().collect_vec();
    for &field in &setting.inputs {
        let name = &setting.fields[field];
        ensure!(
            inputs.contains(&field),
            "the equation evolves {name}, so it cannot be among the --inputs"
        );
    }
    Ok(inputs)
}

impl<'a> Assimilation<'a> {
    /// Checks `readings`, and takes from the history what the methods need.
    pub fn new(
        gpu: &Gpu,
        mut setting: Setting<'a>,
        law: Option<&Law>,
        readings: &'a LazyReadings<'a>,
    ) -> Result<Self> {
        let part = setting.aligned(first_part(readings)?)?;
        // The history says nothing of a field that never varied in it, unless that is not read either.
        for (field, (own, seen)) in izip!(&mut setting.scaling.0, moments(&part)).enumerate() {
            let is_read = part.samples.iter().flatten().any(|own| own.field == field);
            if own.1 == 0.0 {
                *own = if is_read { seen } else { (own.0, 1e-6 * own.0.abs().max(1e-6)) };
            }
        }
        let maps = part.labels.maps.clone();
        let law = law.map(|law| setting.suited(law, &maps)).transpose()?;
        if let Some(law) = &law {
            setting.inputs = inputs_of(law, &setting)?;
        }
        let mut first = setting.framed(part)?.runs;
        let mut digest = crc32fast::Hasher::new();
        digest.update(&(readings.samples() as u64).to_le_bytes());
        for Run { times, readings, .. } in &first {
            digest.update(bytemuck::cast_slice(times));
            readings
                .iter()
                .for_each(|own| digest.update(bytemuck::cast_slice(&own.key().map(|part| part.0))));
        }
        // A plan also holds for the equation that its estimates have been written into.
        let blank = Parameter { per: Per::All, values: vec![1.0], std: Vec::new(), is_guess: true };
        let form = law
            .clone()
            .map(|law| with_parameters(law, |_, own| Parameter { per: own.per, ..blank.clone() }));
        digest.update(form.as_ref().map(Law::to_toml).unwrap_or_default().as_bytes());

        let space = setting.space(law.as_ref(), &first);
        let recalled = setting.recall(gpu, &space, law, &maps)?;
        let this =
            Self { setting, readings, recalled, first: Vec::new(), digest: digest.finalize() };
        first.iter_mut().try_for_each(|run| this.check(run).map(drop))?;
        ensure!(
            first.iter().any(|run| !run.readings.is_empty()),
            "there are no readings but of the inputs"
        );
        Ok(Self { first, ..this })
    }

    pub(super) fn knowledge(&self) -> &Knowledge {
        &self.recalled.knowledge
    }

    /// The equation's parameters, as its file gives them.
    fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.knowledge().model.iter().flat_map(|own| own.law.parameters()).map(|own| own.1)
    }

    /// Refuses readings that are misplaced or in another unit, and takes out absurd ones.
    pub(super) fn check(&self, run: &mut Run) -> Result<Vec<Reading>> {
        let knowledge = self.knowledge();
        // With no equation, it is as readings that inputs say something of the other fields.
        if knowledge.model.is_some() {
            run.readings.retain(|own| !self.setting.inputs.contains(&own.field));
        }
        run.readings.iter().try_for_each(|own| check_place(&knowledge.space, own))?;
        let scale = STANDARD_DEVIATION * f64::from(knowledge.history.is_some());
        let absurd = take_absurd(&mut run.readings, knowledge.space.fields, scale);
        knowledge.check_units(run, self.setting.fields).map(|()| absurd)
    }

    /// Whether `plan` was made for these readings and this equation, and answers `options`.
    pub fn is_planned_by(&self, plan: &Plan, options: &PlanOptions) -> bool {
        plan.digest == self.digest
            && izip!(self.parameters(), &plan.guesses)
                .all(|(own, guess)| !own.is_guess || own.typical() == *guess)
            && options.noise.as_ref().is_none_or(|noise| plan.given_noise.as_ref() == Some(noise))
            && options.draws.is_none_or(|draws| draws == 1 || draws <= plan.choice.members)
    }

    pub(super) fn is_unlike(&self, run: &Run) -> bool {
        let knowledge = self.knowledge();
        knowledge.past_model.is_some() || knowledge.is_unlike(run, 0.2 * STANDARD_DEVIATION)
    }

    /// Chooses the method. It may take the network of an `earlier` plan.
    pub fn plan(
        &self,
        options: &PlanOptions,
        earlier: Option<&Plan>,
        progress: &dyn Progress,
    ) -> Result<Plan> {
        let (Recalled { knowledge, held_out, apart }, scaling) =
            (&self.recalled, &self.setting.scaling);
        let is_valid = |noise: &Vec<f64>| {
            noise.len() == scaling.0.len() && noise.iter().all(|n| (0.0..f64::INFINITY).contains(n))
        };
        ensure!(
            options.noise.as_ref().is_none_or(is_valid),
            "the noise must be zero or more in each field"
        );
        let noise = options.noise.as_ref().map(|own| {
            own.iter().enumerate().map(|(field, n)| n / scaling.scale(field)).collect_vec()
        });
        let read = self.first.iter().filter(|run| !run.readings.is_empty()).cloned();
        let (unlike, usual): (Vec<_>, Vec<_>) = read.partition(|run| self.is_unlike(run));
        let count = self.readings.samples();
        let mut chooser = Chooser {
            knowledge,
            held_out: held_out.as_ref().map(|own| (own, apart.as_ref().unwrap_or(knowledge))),
            noise: noise.as_deref(),
            draws: options.draws,
            network: (
                earlier
                    .map(|own| &own.choice.estimator)
                    .filter(|own| own.method == Method::Network),
                options.may_train,
            ),
            count,
            deadline: options.deadline,
            seed: options.seed,
            progress,
        };
        let (choice, mut for_unlike) = if unlike.is_empty() || unlike.len() > usual.len() {
            (chooser.choose(&[&usual[..], &unlike].concat(), !unlike.is_empty())?, None)
        } else {
            let (now, network) = (Instant::now(), std::mem::take(&mut chooser.network));
            let left = |deadline: Instant| deadline.saturating_duration_since(now);
            (chooser.count, chooser.deadline) = (
                count * unlike.len() / self.first.len(),
                options.deadline.map(|own| now + left(own) / 3),
            );
            let for_unlike = chooser.choose(&unlike, true)?;
            let reserve: Duration = now.elapsed();
            (chooser.count, chooser.network, chooser.deadline) =
                (count, network, options.deadline.map(|own| own - reserve.min(left(own))));
            (chooser.choose(&usual, false)?, Some(for_unlike))
        };
        // A model's file has no place for these.
        for_unlike.iter_mut().for_each(|own| own.estimator.starts.clear());
        let mut own = Plan {
            choice,
            for_unlike,
            given_noise: options.noise.clone(),
            digest: self.digest,
            guesses: self.parameters().map(Parameter::typical).collect(),
        };
        // Each rank has chosen alone, by its own clock, but they trained any network together.
        let (ranks, arrays) = (knowledge.gpu.ranks(), own.arrays().map(std::mem::take));
        let mut plan = ranks.agreed(own)?;
        izip!(plan.arrays(), ranks.agreed(arrays)?).for_each(|(place, own)| *place = own);
        Ok(plan)
    }
}
