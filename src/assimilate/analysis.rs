//! Carries out a plan, part by part.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use serde::Serialize;

use super::framing::Framed;
use super::parameters::reported;
use super::quality::Suspect;
use super::{Assimilation, Choice, Effort, Ensemble, Estimate, Estimator, Observation, Plan, Run};
use crate::data::{Dataset, LazyDataset, Reading};
use crate::pde::Parameter;
use crate::progress::Progress;

/// The most runs that are analysed together, and the most values in their ensembles.
const BATCH: [usize; 2] = [32, 1 << 25];
/// Beside a floor, readings may have this much more standardised noise than was estimated.
const NOISE_DOUBT: f64 = 0.025;

/// A reading that was set aside as a gross error.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rejected {
    /// The number of its trajectory.
    pub sample: usize,
    /// Its line, if it is from a table.
    pub line: Option<u64>,
    /// Its time.
    pub t: f64,
    /// Its coordinates in space.
    pub place: Vec<f64>,
    /// Its field.
    pub field: String,
    /// What was read.
    pub value: f64,
}

/// What carrying out a plan gives.
pub struct Analysis {
    /// The estimate, with any spread and draws.
    pub estimate: LazyDataset<'static>,
    /// The standard deviation of each field's noise, with what the model misses, in the data's units.
    pub noise: Vec<f64>,
    /// The mean relative L2 error to expect.
    pub expected: f64,
    /// The trajectories whose readings are unlike anything in the history.
    pub unlike: Vec<usize>,
    /// The readings that were not used.
    pub rejected: Vec<Rejected>,
    /// How many members the solver failed on, which the spread does without.
    pub failed_members: usize,
    /// The equation's parameters that were estimated, by name.
    pub parameters: Vec<(String, Parameter)>,
}

/// What a result holds besides the estimate.
#[derive(Clone, Copy, Debug)]
pub struct Outputs {
    /// Whether it has the spread, if the plan allows for one.
    pub has_spread: bool,
    /// The members that it keeps.
    pub draws: usize,
    /// Seeds them.
    pub seed: u64,
}

/// A run that is ready, without its suspects.
struct Screened {
    sample: usize,
    run: Run,
    suspects: Vec<Suspect>,
}

/// An analysis that is under way.
struct Analyst<'a> {
    job: &'a Assimilation<'a>,
    plan: &'a Plan,
    outputs: Outputs,
    /// See [`Knowledge::floors`](super::knowledge::Knowledge::floors).
    floors: Vec<Option<f64>>,
    progress: &'a dyn Progress,
    /// What the parts so far add up to.
    samples: usize,
    errors: f64,
    unlike: Vec<usize>,
    rejected: Vec<Rejected>,
    failed_members: usize,
    /// For each sample.
    estimates: Vec<Vec<Estimate>>,
}

impl Assimilation<'_> {
    /// Carries out `plan`.
    pub fn analyse(
        &self,
        plan: &Plan,
        outputs: Outputs,
        progress: &dyn Progress,
    ) -> Result<Analysis> {
        let outputs =
            Outputs { has_spread: outputs.has_spread && plan.choice.members > 0, ..outputs };
        let (floors, (samples, errors, unlike, rejected, failed_members)) =
            (self.knowledge().floors(), Default::default());
        let mut analyst = Analyst {
            job: self,
            plan,
            outputs,
            floors,
            progress,
            samples,
            errors,
            unlike,
            rejected,
            failed_members,
            estimates: Vec::new(),
        };
        let estimate = LazyDataset::join(
            self.readings.parts().map(|part| analyst.part(self.setting.framed(part?)?)),
        )?;
        let masked = estimate.labels.masked.clone();
        let estimate = estimate.with_mask(&masked);
        let Analyst { samples, errors, unlike, mut rejected, failed_members, estimates, .. } =
            analyst;
        rejected.sort_by_key(|own| (own.line, own.sample));
        let Estimator { noise, beliefs, .. } = &plan.choice.estimator;
        let found =
            izip!(noise, self.setting.scaling.factors()).map(|(own, (scale, _))| own * scale);
        let mut noise = plan.given_noise.clone().unwrap_or(found.collect());
        self.setting.inputs.iter().for_each(|&field| noise[field] = 0.0);
        let law = self.knowledge().model.as_ref().map(|own| &own.law);
        let parameters = law.map_or(Vec::new(), |law| reported(law, beliefs, &estimates));
        if parameters.len() < law.map_or(0, |law| law.parameters().count()) {
            progress.note("the readings are better predicted without the equation, so not all of its parameters were estimated");
        }
        Ok(Analysis {
            expected: errors / samples as f64,
            estimate,
            noise,
            parameters,
            unlike,
            rejected,
            failed_members,
        })
    }

    fn rejected(&self, framed: &Framed, sample: usize, reading: &Reading) -> Rejected {
        let (grid, (mean, _)) = (&framed.outline.grid, self.setting.scaling.0[reading.field]);
        let rounded = |value: f64| format!("{value:.9e}").parse().unwrap_or(value);
        Rejected {
            sample,
            line: (reading.row > 0).then_some(reading.row),
            t: reading.time,
            place: izip!(&grid.space, grid.spacing(), reading.place)
                .map(|(axis, step, own)| rounded(axis[0] + step * own))
                .collect(),
            field: self.setting.fields[reading.field].clone(),
            value: rounded(mean + reading.value * self.setting.scaling.scale(reading.field)),
        }
    }
}

impl Analyst<'_> {
    fn part(&mut self, mut framed: Framed) -> Result<Dataset> {
        let (job, plan, count) = (self.job, self.plan, framed.runs.len());
        let (knowledge, ranks) = (job.knowledge(), job.knowledge().gpu.ranks());
        let mut groups = [&plan.choice, plan.for_unlike.as_ref().unwrap_or(&plan.choice)]
            .map(|own| (own, Vec::new()));
        for (index, sample) in (self.samples..).take(count).enumerate() {
            let mut run = Run {
                readings: std::mem::take(&mut framed.runs[index].readings),
                ..framed.runs[index].clone()
            };
            self.rejected
                .extend(job.check(&mut run)?.iter().map(|own| job.rejected(&framed, sample, own)));
            let is_unlike = job.is_unlike(&run);
            let (choice, group) = &mut groups[usize::from(is_unlike && plan.for_unlike.is_some())];
            self.unlike.extend((is_unlike || choice.is_unlike).then_some(sample));
            let suspects =
                choice.screen.iter().flat_map(|own| own.take_gross(knowledge, &mut run)).collect();
            group.push(Screened { sample, run, suspects });
        }

        // Batches do not depend on the ranks, so neither does the result.
        let size = framed.runs[0].times.len() * knowledge.space.size();
        let batches = groups.iter().flat_map(|(choice, group)| {
            let count =
                group.len().div_ceil((BATCH[1] / (size * (choice.members + 2))).clamp(1, BATCH[0]));
            group.chunks(group.len().div_ceil(count.max(1)).max(1)).map(move |own| (*choice, own))
        });
        let (batches, mut verdicts, mut failed) = (batches.collect_vec(), Vec::new(), 0);
        let mut estimates = Vec::new();
        let values = ranks.share_out(batches.len(), |own| {
            let mut values = Vec::new();
            for (done, (choice, batch)) in batches[own.clone()].iter().enumerate() {
                let finished = self.samples + done * count / own.len();
                self.progress.update("analysing", finished as f64 / job.readings.samples() as f64);
                let analyse = |most: usize| {
                    batch.chunks(most).map(|own| self.batch(choice, own)).flatten_ok().try_collect()
                };
                let analysed: Vec<_> = knowledge.gpu.within_memory(batch.len(), analyse)?;
                for (Screened { run, sample, .. }, (ensemble, borne_out)) in izip!(*batch, analysed)
                {
                    values.extend(self.values(choice, run, &ensemble)?);
                    verdicts.extend(borne_out.into_iter().map(u8::from));
                    failed += self.effort(choice, 0).members - ensemble.deviations.len();
                    estimates.extend(serde_json::to_vec(&(sample, ensemble.parameters))?);
                }
            }
            Ok(values)
        })?;

        let all = batches.iter().flat_map(|own| own.1);
        let suspects = all
            .clone()
            .flat_map(|own| own.suspects.iter().map(|suspect| (own.sample, suspect.reading)));
        let guilty = izip!(suspects, ranks.gather(verdicts)).filter(|own| own.1 == 0);
        self.rejected
            .extend(guilty.map(|((sample, reading), _)| job.rejected(&framed, sample, &reading)));
        self.failed_members += ranks.total(failed as f64) as usize;
        self.samples += count;
        self.estimates.resize(self.samples, Vec::new());
        for own in serde_json::Deserializer::from_slice(&ranks.gather(estimates)).into_iter() {
            let (sample, own): (usize, _) = own?;
            self.estimates[sample] = own;
        }
        let choices = batches.iter().flat_map(|(choice, batch)| batch.iter().map(move |_| choice));
        for (choice, own) in izip!(choices, values.chunks(values.len() / count)) {
            let of_spread =
                self.outputs.has_spread.then(|| knowledge.relative_l2(&own[..size], &own[size..]));
            // The truth is the estimate plus an error that is independent of it.
            let own = of_spread.unwrap_or(choice.on_readings);
            self.errors += choice.on_history.unwrap_or(own / own.hypot(1.0));
        }
        let in_order =
            izip!(all, values.chunks(values.len() / count)).sorted_by_key(|own| own.0.sample);
        let values = in_order.flat_map(|own| own.1).copied().collect_vec();
        Ok(framed.dataset(
            &job.setting.scaling,
            &knowledge.space.mask,
            &values,
            (self.outputs.has_spread, self.outputs.draws),
        ))
    }

    fn effort(&self, choice: &Choice, sample: usize) -> Effort {
        let Outputs { has_spread, seed, .. } = self.outputs;
        Effort::new(choice.members * usize::from(has_spread), seed)
            .limited(choice.patience, None)
            .part(sample)
    }

    /// Each run's ensemble, and whether each of its suspects was borne out. Those that were are in it.
    fn batch(&self, choice: &Choice, batch: &[Screened]) -> Result<Vec<(Ensemble, Vec<bool>)>> {
        let (knowledge, effort) = (self.job.knowledge(), self.effort(choice, batch[0].sample));
        let (ensembles, fitted) = choice.estimator.analyse(
            knowledge,
            &batch.iter().map(|own| own.run.clone()).collect_vec(),
            &effort,
        )?;
        let (mut analysed, mut again) = (Vec::new(), Vec::new());
        for (Screened { run, suspects, .. }, ensemble) in izip!(batch, ensembles) {
            let readings = suspects.iter().map(|own| own.reading).collect_vec();
            let [seen, spread] =
                ensemble.read(&Observation::new(&knowledge.space, &run.times, &readings));
            let is_borne_out = |(suspect, seen, spread): (&Suspect, f64, f64)| {
                let Reading { field, value, .. } = suspect.reading;
                suspect.is_borne_out(
                    seen - value,
                    fitted.noise[field]
                        .hypot(spread * choice.calibration.get(field).unwrap_or(&0.0)),
                )
            };
            let borne_out = izip!(suspects, seen, spread).map(is_borne_out).collect_vec();
            if borne_out.contains(&true) {
                let more = izip!(readings, &borne_out).filter(|own| *own.1).map(|own| own.0);
                again.push((
                    analysed.len(),
                    Run {
                        readings: run.readings.iter().copied().chain(more).collect(),
                        ..run.clone()
                    },
                ));
            }
            analysed.push((ensemble, borne_out));
        }
        let (places, runs): (Vec<_>, Vec<_>) = again.into_iter().unzip();
        if !runs.is_empty() {
            let known = Estimator { is_noise_known: true, ..fitted };
            izip!(places, known.analyse(knowledge, &runs, &effort)?.0)
                .for_each(|(place, own)| analysed[place].0 = own);
        }
        Ok(analysed)
    }

    /// The estimate of a `run`, any spread, and any draws, one after another.
    fn values(&self, choice: &Choice, run: &Run, ensemble: &Ensemble) -> Result<Vec<f64>> {
        let (Ensemble { estimate, deviations, .. }, noise) = (ensemble, &choice.estimator.noise);
        ensure!(
            estimate.iter().all(|own| own.is_finite()),
            "the estimate is not finite; try --equation none"
        );
        // Readings well below a floor show that it no longer holds.
        let doubt = if self.plan.given_noise.is_some() { 1e-3 } else { NOISE_DOUBT };
        let holds = |field: usize, floor: f64| {
            run.readings
                .iter()
                .all(|own| own.field != field || own.value > floor - 4.0 * noise[field] - doubt)
        };
        let floor = |(field, floor): (usize, &Option<f64>)| {
            floor.filter(|&own| holds(field, own)).unwrap_or(f64::NEG_INFINITY)
        };
        let floors = self.floors.iter().enumerate().map(floor).collect_vec();
        let member = |deviation: Option<&Vec<f32>>| {
            let deviation = |at: usize| {
                deviation
                    .map_or(0.0, |own| f64::from(own[at]) * choice.calibration[at % floors.len()])
            };
            estimate
                .iter()
                .enumerate()
                .map(|(at, own)| (own + deviation(at)).max(floors[at % floors.len()]))
                .collect_vec()
        };
        let mut values = member(None);
        if self.outputs.has_spread {
            values.extend(
                izip!(ensemble.spread(), choice.calibration.iter().cycle())
                    .map(|(own, factor)| own * factor),
            );
        }
        values.extend((0..self.outputs.draws).flat_map(|draw| member(deviations.get(draw))));
        Ok(values)
    }
}
