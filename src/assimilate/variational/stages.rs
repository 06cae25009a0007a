//! The stages of a fit. The cost has many minima, so the window grows and the assumed noise falls,
//! and each stage starts where the last ended.

use std::ops::Range;

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis};

use super::descent::{Descent, EVALUATIONS};
use super::setup::Setup;
use super::starts;
use super::ties::Ties;
use crate::assimilate::covariance::upload;
use crate::assimilate::linear::quantile;
use crate::assimilate::{Effort, Estimator, Run};

/// The noise that the first stages assume. Where errors grow it takes more to smooth false minima away.
const FIRST_NOISE: [f64; 2] = [0.08, 0.2];
/// The most that it falls by in one stage, and the least noise.
const FALL: f64 = 5.0;
const LEAST_NOISE: f64 = 2e-5;
/// The evaluations of a stage.
pub(super) const STAGE: usize = 40;
/// The most updates of the bands' variances: once their common level has settled, and in all.
const ADAPTATIONS: [usize; 2] = [3, 12];
const SMALL_CHANGE: Range<f64> = 0.6..1.7;
/// The degrees of freedom that hold each band back from the others.
const GAIN_PRIOR: f64 = 4.0;

impl<'a> Descent<'a> {
    /// Fits some `runs` of states, after which `estimator` is settled.
    pub fn fit(
        setup: &'a Setup,
        (runs, ties): (&'a [Run], Ties),
        estimator: &mut Estimator,
        effort: &'a Effort,
    ) -> Result<Self> {
        let Estimator { blend, noise, is_noise_known, gains, starts, .. } = estimator;
        let (model, is_known) = (&setup.model, std::mem::replace(is_noise_known, true));
        if !gains.is_empty() {
            gains.resize(setup.control.band_count(), 1.0);
        }
        let mut descent = Self::new(setup, (runs, ties), gains, effort)?;
        let given = (0..model.space.fields)
            .map(|own| noise[model.source(own)].max(LEAST_NOISE))
            .collect_vec();
        let found = runs.iter().map(|run| starts::find(starts, run, setup.control.size()));
        let levels = match found.collect::<Option<Vec<_>>>() {
            Some(starts) => {
                izip!(descent.controls.rows_mut(), starts)
                    .for_each(|(mut row, own)| row.assign(&own));
                descent.controls = ties.mean(descent.controls);
                given.clone()
            }
            None => {
                let levels = given
                    .iter()
                    .map(|own| own.max(FIRST_NOISE[usize::from(setup.horizon.is_some())]))
                    .collect_vec();
                ensure!(descent.grow_window(&levels)?, "4D-Var needs more --minutes");
                let likely = given
                    .iter()
                    .enumerate()
                    .map(|(own, given)| blend.noise[model.source(own)].max(*given));
                descent.restart([&levels, &likely.collect_vec()], gains)?;
                levels
            }
        };
        let levels = descent.lower_noise(levels, (&given, is_known), gains)?;
        for (field, level) in levels.into_iter().enumerate() {
            model.column(field).into_iter().for_each(|own| noise[own] = level);
        }
        Ok(descent)
    }

    /// Under these `levels` of noise. It says whether there was time to reach the last reading.
    pub fn grow_window(&mut self, levels: &[f64]) -> Result<bool> {
        let (frames, horizon) = (self.frames_read(), self.setup.horizon);
        let (first, step) = horizon.map_or((frames.div_ceil(2), frames), |own| {
            (self.setup.spin_up + (own / 4).max(2), own.div_ceil(5))
        });
        let windows = (first.max(2)..frames).step_by(step).chain([frames]).collect_vec();
        // With little patience, half of it is kept for the whole window.
        let each = (self.effort.limit(EVALUATIONS) / (2 * windows.len())).clamp(2, STAGE);
        // A state that is still the mean says nothing true of the parameters.
        if !self.cost.control.unknowns.is_empty() {
            self.weigh(windows[0], levels)?;
            self.hold_parameters();
            self.descend(each / 2, 100.0)?;
        }
        for window in windows {
            if self.effort.is_late() {
                return Ok(false);
            }
            self.weigh(window, levels)?;
            self.descend(each, if horizon.is_some() { 10.0 } else { 100.0 })?;
        }
        Ok(true)
    }

    /// From `levels` down to the `given` noise if that is known, and otherwise to what the readings
    /// show above it, while any `gains` are fitted. It returns the last levels.
    fn lower_noise(
        &mut self,
        mut levels: Vec<f64>,
        (given, is_known): (&[f64], bool),
        gains: &mut [f64],
    ) -> Result<Vec<f64>> {
        let (mut adaptations, mut is_adapted) = (0, is_known || gains.is_empty());
        let is_read = |field: usize| {
            self.runs.iter().flat_map(|run| &run.readings).any(|own| own.field == field)
        };
        let are_read = (0..given.len()).map(is_read).collect_vec();
        loop {
            let found = if is_known { vec![None; given.len()] } else { self.estimated_noise()? };
            let goals = izip!(found, given)
                .map(|(found, given)| found.unwrap_or(0.0).max(*given))
                .collect_vec();
            for (level, goal, _) in izip!(&mut levels, &goals, &are_read).filter(|own| !own.2) {
                *level = *goal;
            }
            let next =
                izip!(&goals, &levels).map(|(goal, level)| goal.max(level / FALL)).collect_vec();
            let is_steady =
                izip!(&next, &levels).all(|(next, level)| (next / level).ln().abs() < 0.15);
            let is_last = next == goals && (is_known || is_steady) && is_adapted;
            // Under more noise than there is, every band would seem too strong.
            if !is_adapted
                && !self.effort.is_late()
                && izip!(&goals, &levels).all(|(goal, level)| *level < 2.0 * goal)
            {
                adaptations += 1;
                is_adapted = match self.adapt(gains, adaptations)? {
                    [true, _] => true,
                    [_, true] => adaptations >= ADAPTATIONS[0],
                    _ => adaptations >= ADAPTATIONS[1],
                };
            }
            levels = next;
            self.weigh(self.frames_read(), &levels)?;
            let has_settled = match (is_last, is_known) {
                (true, true) => self.descend(EVALUATIONS, 2.0)?,
                (true, false) => self.descend(3 * STAGE, 8.0)?,
                (false, _) => self.descend(STAGE, 20.0)?,
            };
            if (is_last && has_settled) || !self.effort.allows(self.evaluations, EVALUATIONS) {
                return Ok(levels);
            }
        }
    }

    /// Each field's noise, where the held-out readings show it. A fit with p degrees of freedom in m
    /// readings shrinks its own residuals by 1 - p / m, and swells others' by as much.
    fn estimated_noise(&self) -> Result<Vec<Option<f64>>> {
        let model = &self.setup.model;
        let seen = self.cost.readings(&upload(&model.gpu, &self.controls))?.values;
        let residuals = Array2::from_shape_vec(self.values.dim(), seen.read_f64()?)? - &self.values;
        let mut sizes = vec![[Vec::new(), Vec::new()]; model.space.fields];
        for (run, residuals) in izip!(self.runs, residuals.rows()) {
            for (index, (reading, residual)) in
                izip!(run.readings.iter().chain(&run.held_out), residuals).enumerate()
            {
                sizes[reading.field][usize::from(index >= run.readings.len())].push(residual.abs());
            }
        }
        // Four in five normal numbers are within 1.28 deviations.
        let level = |[fitted, held_out]: [Vec<f64>; 2]| {
            Some((quantile(fitted, 0.8)? * quantile(held_out, 0.8)?).sqrt() / 1.28)
        };
        Ok(sizes.into_iter().map(level).collect())
    }

    /// MacKay's update of each band's variance: by the square of the analysis in it, over what that
    /// should be.
    ///
    /// A band that the readings say little of follows the others of its field. It says whether all
    /// changes are small, and whether those common ones are.
    fn adapt(&mut self, gains: &mut [f64], stream: usize) -> Result<[bool; 2]> {
        let (analyses, bands) = (self.analyses_of_draws(stream)?, self.cost.control.bands());
        // A member that was cut short shows nothing.
        if self.effort.is_late() {
            return Ok([true; 2]);
        }
        let squares = [&self.controls, &analyses].map(|own| {
            own.pow2().sum_axis(Axis(0)) * (self.runs.len() as f64 / own.nrows() as f64)
        });
        let mut sums = vec![[0.0; 2]; gains.len()];
        for (&band, found, due) in izip!(&bands, &squares[0], &squares[1]) {
            sums[band] = [sums[band][0] + found, sums[band][1] + due];
        }
        let change = |[found, due]: [f64; 2], usual: f64| {
            ((found + GAIN_PRIOR * usual) / (due + GAIN_PRIOR)).clamp(0.1, 10.0)
        };
        let (mut changes, mut has_settled) =
            (sums.iter().map(|&own| change(own, 1.0)).collect_vec(), true);
        for family in self.cost.control.background.families() {
            let [found, due] =
                [0, 1].map(|part| family.iter().map(|&own| sums[own][part]).sum::<f64>());
            let common = ((found + 1.0) / (due + 1.0)).clamp(0.1, 10.0);
            family.into_iter().for_each(|own| changes[own] = change(sums[own], common));
            has_settled &= SMALL_CHANGE.contains(&common);
        }
        izip!(&mut *gains, &changes).for_each(|(gain, change)| *gain *= change);
        izip!(self.controls.columns_mut(), bands)
            .for_each(|(mut own, band)| own /= changes[band].sqrt());
        self.cost.control = self.setup.control.with_gains(gains);
        Ok([changes.iter().all(|own| SMALL_CHANGE.contains(own)), has_settled])
    }
}
