//! Quality control: readings that no state could explain, and runs that the history does not.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use super::covariance::Sites;
use super::knowledge::Knowledge;
use super::linear::{quantile, root_mean_square};
use super::method::free_length;
use super::vecchia::Vecchia;
use super::windows::Windows;
use super::{Blend, Effort, Run};
use crate::data::{Reading, STANDARD_DEVIATION};

/// Values are absurd beyond a gap of this factor in their distances from the median.
const GAP: f64 = 20.0;
/// Up to this many readings of a window are checked against all the others. Of more, so many are
/// used besides each one's neighbours.
const EXACT: [usize; 2] = [600, 128];
/// A gross error is at least this share of the innovations' size, however sure its neighbours are.
const GROSS: f64 = 0.3;
/// Surprises that are this many times smaller than they should be show a widened blend.
const WIDENED: f64 = 1.6;
/// At most this share of a window's readings are gross errors, and this many.
const MOST_GROSS: (f64, usize) = (0.15, 400);
/// Readings this many times further from the history than any of its own are unlike it.
const UNLIKE: f64 = 2.0;
/// Common changes of unit: what a reading would be multiplied by, what would be added, and its name.
const UNITS: [(f64, f64, &str); 12] = [
    (1.0, -273.15, "in kelvin, and the history in degrees Celsius"),
    (1.0, 273.15, "in degrees Celsius, and the history in kelvin"),
    (1.0 / 1.8, -32.0 / 1.8, "in degrees Fahrenheit, and the history in Celsius"),
    (1.8, 32.0, "in degrees Celsius, and the history in Fahrenheit"),
    (1.0 / 1.8, 459.67 / 1.8, "in degrees Fahrenheit, and the history in kelvin"),
    (1.8, -459.67, "in kelvin, and the history in degrees Fahrenheit"),
    (1e-2, 0.0, "in a unit 100 times smaller than the history's"),
    (1e2, 0.0, "in a unit 100 times larger than the history's"),
    (1e-3, 0.0, "in a unit 1000 times smaller than the history's"),
    (1e3, 0.0, "in a unit 1000 times larger than the history's"),
    (1e-6, 0.0, "in a unit a million times smaller than the history's"),
    (1e6, 0.0, "in a unit a million times larger than the history's"),
];

/// Sets aside the few readings of each field that are beyond a wide gap from the rest, as -999 is.
/// The gap is at least `GAP` times `scale`, which is zero if there is no history to give one.
pub(crate) fn take_absurd(readings: &mut Vec<Reading>, fields: usize, scale: f64) -> Vec<Reading> {
    let bounds = |field: usize| {
        let values =
            readings.iter().filter(|own| own.field == field).map(|own| own.value).collect_vec();
        let median = quantile(values.clone(), 0.5)?;
        let distances =
            values.iter().map(|own| (own - median).abs()).sorted_by(f64::total_cmp).collect_vec();
        // Without a scale, a plume's values are as far apart, but they are not all one code.
        let is_gap = |&i: &usize| {
            let is_code = distances[i..].iter().dedup().nth(2).is_none()
                && distances[..i].iter().dedup().nth(8).is_some();
            distances[i] > GAP * distances[i - 1].max(scale) && (scale > 0.0 || is_code)
        };
        ((2 * distances.len()).div_ceil(3).max(1)..distances.len())
            .find(is_gap)
            .map(|i| (median, distances[i]))
    };
    let bounds = (0..fields).map(bounds).collect_vec();
    let is_absurd = |own: &mut Reading| {
        bounds[own.field].is_some_and(|(median, far)| (own.value - median).abs() >= far)
    };
    readings.extract_if(.., is_absurd).collect()
}

/// How readings are checked against their neighbours (a buddy check).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Screen {
    /// The covariance that predicts each from the others.
    pub blend: Blend,
    /// The standard deviations from that prediction beyond which one is a gross error.
    pub limit: f64,
    /// The least that a window's usual surprise counts as. Under one, it allows for a blend that
    /// gross errors have widened.
    pub least_scale: f64,
}

/// A reading that its neighbours disagree with.
#[derive(Clone, Copy)]
pub(super) struct Suspect {
    pub reading: Reading,
    /// How far it is from what they predict, and the same in standard deviations.
    error: f64,
    pub score: f64,
}

impl Suspect {
    /// Whether an analysis that did not see it bears it out after all, as one that knows of fronts may.
    pub fn is_borne_out(&self, residual: f64, deviation: f64) -> bool {
        residual.abs() < (4.0 * deviation).max(0.4 * self.error.abs())
    }
}

impl Screen {
    /// The gross errors of a `window`, the worst first.
    pub(super) fn gross_errors(&self, knowledge: &Knowledge, window: &Run) -> Vec<Suspect> {
        let (count, mut found) = (window.readings.len(), Vec::new());
        if count == 0 {
            return found;
        }
        let blend = self.blend.pruned(&knowledge.statistics);
        let sites = Sites::new(&knowledge.statistics, &blend, window);
        let precision =
            Vecchia::new(&sites, &blend, &window.shuffled(&mut Effort::new(0, 0).random(0)), EXACT);
        let solve = |vector: Array1<f64>| {
            precision.solve(&vector.insert_axis(Axis(1))).remove_axis(Axis(1))
        };
        let (mut solved, mut diagonal) = (solve(sites.innovations.clone()), precision.precisions());
        let of_field = |values: &Array1<f64>, field: usize| {
            izip!(values, &window.readings)
                .filter(|(_, own)| own.field == field)
                .map(|(value, _)| value.abs())
                .collect_vec()
        };
        let fields = 0..knowledge.space.fields;
        let sizes = fields
            .map(|field| quantile(of_field(&sites.innovations, field), 0.7).unwrap_or(0.0))
            .collect_vec();

        let scores = izip!(&solved, &diagonal).map(|(solved, own)| solved.abs() / own.sqrt());
        let scale = (quantile(scores.collect(), 0.5).unwrap_or(0.0) / 0.674 * WIDENED)
            .clamp(self.least_scale, 1.0);
        // Leaving a reading out takes its column from the precision, so the others are judged
        // without it.
        let mut columns = Vec::<Array1<f64>>::new();
        while found.len() < ((MOST_GROSS.0 * count as f64) as usize).min(MOST_GROSS.1) {
            let is_gross = |&i: &usize| {
                diagonal[i] > 0.0
                    && (solved[i] / diagonal[i]).abs() > GROSS * sizes[window.readings[i].field]
            };
            let scores =
                (0..count).filter(is_gross).map(|i| (i, solved[i].abs() / diagonal[i].sqrt()));
            let Some((worst, score)) =
                scores.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|own| own.1 > self.limit * scale)
            else {
                break;
            };
            found.push(Suspect {
                reading: window.readings[worst],
                error: solved[worst] / diagonal[worst],
                score,
            });
            let mut column = solve(Array1::from_shape_fn(count, |i| f64::from(i == worst)));
            columns.iter().for_each(|earlier| column.scaled_add(-earlier[worst], earlier));
            column /= diagonal[worst].sqrt();
            solved -= &(&column * (solved[worst] / column[worst]));
            diagonal -= &column.pow2();
            diagonal[worst] = 0.0;
            columns.push(column);
        }
        // A run that is surprising throughout has no one reading to blame.
        let rest = izip!(&solved, &diagonal)
            .filter(|(_, own)| **own > 0.0)
            .map(|(solved, own)| solved.abs() / own.sqrt());
        let usual = (quantile(rest.collect(), 0.9).unwrap_or(0.0) / 1.645).max(scale);
        found
            .into_iter()
            .map(|own| Suspect { score: own.score / usual, ..own })
            .filter(|own| own.score > self.limit)
            .collect()
    }

    /// Takes the gross errors out of `run`.
    pub(super) fn take_gross(&self, knowledge: &Knowledge, run: &mut Run) -> Vec<Suspect> {
        let length = if self.blend.is_windowed() {
            knowledge.history().frames()
        } else {
            free_length(&knowledge.space)
        };
        let windows = Windows::new(run.times.len(), length).cut(run);
        let suspects = windows.iter().flat_map(|window| self.gross_errors(knowledge, window));
        let suspects = suspects.unique_by(|own| own.reading.key()).collect_vec();
        let keys: HashSet<_> = suspects.iter().map(|own| own.reading.key()).collect();
        run.readings.retain(|own| !keys.contains(&own.key()));
        suspects
    }
}

impl Knowledge {
    /// Whether a run's readings are far from every trajectory of the history, judged by how far the
    /// last quarter of it is from the rest.
    pub(super) fn is_unlike(&self, run: &Run, noise: f64) -> bool {
        let Some(history) = self.history.as_ref().filter(|own| own.times.len() > 1) else {
            return false;
        };
        let (values, seen) = self.compare(run, &history.trajectories);
        let gap = |values: ArrayView1<'_, f64>, known: ArrayView2<'_, f64>| {
            known
                .rows()
                .into_iter()
                .map(|row| root_mean_square(&(&row - &values)))
                .fold(f64::INFINITY, f64::min)
        };
        // Windows of a record that overlap are no test of one another.
        let (split, overlap) = (
            seen.nrows() - (seen.nrows() / 4).clamp(1, 64),
            usize::from(history.is_record) * history.frames(),
        );
        let (known, others) = (
            seen.slice(ndarray::s![..split.saturating_sub(overlap).max(1), ..]),
            seen.slice(ndarray::s![split.., ..]),
        );
        let usual = others.rows().into_iter().map(|own| gap(own, known)).fold(0.0, f64::max);
        gap(values.view(), seen.view()) > UNLIKE * usual.hypot(noise)
    }

    /// Fails if a field's readings are far from the history, and would be near it in another unit.
    pub(super) fn check_units(&self, run: &Run, names: &[String]) -> Result<()> {
        let Some(history) = &self.history else { return Ok(()) };
        for (field, (scale, shift)) in self.scaling.factors().enumerate() {
            let readings = run.readings.iter().filter(|own| own.field == field).copied().collect();
            let (values, seen): (_, Array2<f64>) =
                self.compare(&Run { readings, ..run.clone() }, &history.trajectories);
            let mean = seen.mean_axis(Axis(0)).expect("there is a trajectory");
            let variation = root_mean_square(&(&seen - &mean));
            let converted = |factor: f64, offset: f64| {
                values.mapv(|own| ((own * scale + shift) * factor + offset - shift) / scale)
            };
            let distance = |values: &Array1<f64>| root_mean_square(&(values - &mean));
            if variation == 0.0 || distance(&values) < 4.0 * STANDARD_DEVIATION {
                continue;
            }
            // Shrinking anything brings it near a mean of zero, so it must keep a fair size too.
            let fits = UNITS
                .into_iter()
                .map(|(factor, offset, name)| (converted(factor, offset), name))
                .filter(|(own, _)| {
                    let size = |values: &Array1<f64>| root_mean_square(&(values + shift / scale));
                    distance(own) < (3.0 * STANDARD_DEVIATION).min(distance(&values) / 4.0)
                        && size(own) > 0.25 * size(&mean).hypot(variation)
                });
            if let Some((_, name)) = fits.min_by(|a, b| distance(&a.0).total_cmp(&distance(&b.0))) {
                bail!(
                    "the readings of {} seem to be {name}; convert them to the history's unit",
                    names[field]
                );
            }
        }
        Ok(())
    }

    /// For each field, the standardised value of zero if the history rests on it and never goes below.
    pub(super) fn floors(&self) -> Vec<Option<f64>> {
        let floor = |field: usize| {
            let (all, zero) =
                (&self.history.as_ref()?.trajectories, self.scaling.standardised(field, 0.0));
            let values = || {
                izip!(all, self.space.mask.iter().cycle())
                    .skip(field)
                    .step_by(self.space.fields)
                    .filter(|(_, masked)| !**masked)
            };
            let near = values().filter(|(own, _)| **own < zero + 0.02 * STANDARD_DEVIATION).count();
            let below =
                values().filter(|(own, _)| **own < zero - 1e-3 * STANDARD_DEVIATION).count();
            // Filling a history's gaps may have overshot.
            (1000 * near > values().count()
                && 20 * below <= near * usize::from(self.history().with_gaps.is_some()))
            .then_some(zero)
        };
        (0..self.space.fields).map(floor).collect()
    }
}
