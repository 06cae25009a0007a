//! Carries an analysis on past its last window, by a linear inverse model: the history's best
//! linear map from the EOFs of two frames to the next one's. Members also gain that map's errors in
//! the history.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use rand::RngExt;

use super::knowledge::Knowledge;
use super::linear::{Eofs, regression};
use super::windows::in_windows;
use super::{Effort, Ensemble, Run};

/// A second frame shows the rate of change, which one alone may not.
const LAGS: usize = 2;
const MOST_EOFS: usize = 64;
const MOST_VALUES: usize = 1 << 22;
/// What the EOFs leave out of a frame fades by this factor in each step.
const FADING: f64 = 0.8;

struct InverseModel {
    eofs: Eofs,
    /// The frames that a step looks back on.
    lags: usize,
    /// From their coordinates, and one, to the next frame's.
    step: Array2<f64>,
    /// Its errors, in the order of the history's `intervals` in each trajectory.
    errors: Array2<f64>,
    intervals: usize,
    /// Nothing goes further along an EOF than this, should the map be unstable.
    limit: f64,
}

/// The coordinates of some frames side by side, and a one.
fn predictors(frames: &[Array2<f64>]) -> Array2<f64> {
    let ones = Array2::ones((frames[0].nrows(), 1));
    let parts = frames.iter().chain([&ones]).map(|own| own.view()).collect_vec();
    ndarray::concatenate(Axis(1), &parts).expect("the frames are alike")
}

impl InverseModel {
    fn new(knowledge: &Knowledge) -> Self {
        let (history, frames) = (knowledge.history(), knowledge.history().frames());
        let some =
            history.trajectories.slice(s![..;history.trajectories.len().div_ceil(MOST_VALUES), ..]);
        let (count, lags) = (some.nrows() * frames, LAGS.min(frames - 1));
        let rows =
            some.to_shape((count, knowledge.space.size())).expect("frames are whole").into_owned();
        let distinct = if history.is_record { some.nrows() + frames } else { count };
        let eofs = Eofs::new(rows, (distinct / (8 * lags)).clamp(1, MOST_EOFS), 1e-5);
        let lagged = |lag: usize| {
            let rows = (0..count).filter(|row| row % frames >= lags).map(|row| row - lag);
            eofs.points.select(Axis(0), &rows.collect_vec())
        };
        let (before, after) = (predictors(&(1..=lags).rev().map(lagged).collect_vec()), lagged(0));
        let step = regression(&before, &after, 1e-7);
        let limit = 3.0 * eofs.points.fold(0.0, |most: f64, own| most.max(own.abs()));
        Self {
            errors: after - before.dot(&step),
            lags,
            step,
            intervals: frames - lags,
            limit,
            eofs,
        }
    }

    fn extend(&self, ensemble: &mut Ensemble, frames: usize, effort: &Effort) {
        let Ensemble { estimate, deviations, .. } = ensemble;
        let (Eofs { mean, basis, .. }, size) = (&self.eofs, self.eofs.mean.len());
        // The first row is the estimate's, and the others are the members'.
        let anomalies = |lag: usize| {
            let first = estimate.len() - lag * size;
            Array2::from_shape_fn((1 + deviations.len(), size), |(row, at)| {
                let deviation =
                    row.checked_sub(1).map_or(0.0, |member| deviations[member][first + at]);
                estimate[first + at] - mean[at] + f64::from(deviation)
            })
        };
        let mut recent =
            (1..=self.lags).rev().map(|lag| anomalies(lag).dot(&basis.t())).collect_vec();
        let limit = recent.iter().flatten().fold(self.limit, |most, own| most.max(own.abs()));
        let (mut rest, mut random) =
            (anomalies(1) - recent[self.lags - 1].dot(basis), effort.random(0));
        // A member keeps to one trajectory's later errors, since they tend to persist.
        let lenders = deviations
            .iter()
            .map(|_| random.random_range(0..self.errors.nrows() / self.intervals))
            .collect_vec();
        for step in 0..frames - estimate.len() / size {
            let mut points = predictors(&recent).dot(&self.step).clamp(-limit, limit);
            let interval = self.intervals - 1 - step % self.intervals.div_ceil(2);
            for (mut point, lender) in izip!(points.rows_mut().into_iter().skip(1), &lenders) {
                point += &self.errors.row(lender * self.intervals + interval);
            }
            rest *= FADING;
            let values = points.dot(basis) + &rest;
            let centre: Array1<f64> = values.row(0).to_owned();
            estimate.extend(&centre + mean);
            for (member, own) in izip!(&mut *deviations, values.rows().into_iter().skip(1)) {
                member.extend((&own - &centre).iter().map(|&own| own as f32));
            }
            recent.remove(0);
            recent.push(points);
        }
    }
}

/// Has `analyse` work as far as the readings go and for at least the history's length, in windows of
/// up to `length` frames, and forecasts the rest.
pub(super) fn in_windows_then_forecast(
    knowledge: &Knowledge,
    (runs, length): (&[Run], usize),
    effort: &Effort,
    analyse: impl FnOnce(&[Run]) -> Result<Vec<Ensemble>>,
) -> Result<Vec<Ensemble>> {
    let shortened = |run: &Run| {
        let frames = run.frames_read().clamp(knowledge.history().frames(), run.times.len());
        Run { times: run.times[..frames].to_vec(), ..run.clone() }
    };
    let shorter = runs.iter().map(shortened).collect_vec();
    let (mut ensembles, mut model) = (in_windows(&shorter, length, analyse)?, None);
    for (index, (ensemble, run, shorter)) in izip!(&mut ensembles, runs, shorter).enumerate() {
        if shorter.times.len() < run.times.len() {
            model.get_or_insert_with(|| InverseModel::new(knowledge)).extend(
                ensemble,
                run.times.len(),
                &effort.part(index),
            );
        }
    }
    Ok(ensembles)
}
