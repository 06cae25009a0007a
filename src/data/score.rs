//! How far an estimate is from the truth.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::izip;
use ndarray::{ArrayD, Axis};
use serde::Serialize;

use super::Dataset;

/// The errors of an estimate. Cells that are NaN in the truth are skipped.
#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// The mean over samples of norm(error) / norm(truth), over all fields.
    pub relative_l2: f64,
    /// Their median.
    pub median_relative_l2: f64,
    /// Each field's root mean square error: at the hidden points, if the readings were given.
    pub rmse: IndexMap<String, f64>,
    /// The mean relative L2 error of a single draw, if the draws were saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relative_l2_per_draw: Option<f64>,
    /// The mean standard deviation among the draws, if there were several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<f64>,
    /// The share of those points at which the truth is within 1.645 spreads, which should be 0.9.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
}

impl Dataset {
    /// `other` in this dataset's field order, if it holds the same trajectories on the same grid.
    /// Where both have the same names for their samples, it also takes this one's order of those.
    pub fn counterpart(&self, other: &Dataset) -> Result<Dataset> {
        self.grid.check_same_space(&other.grid)?;
        let other = other.in_field_order(&self.fields)?;
        ensure!(
            self.values.shape() == other.values.shape(),
            "one is {self} and the other {other}; cut both to the same part with --select"
        );
        let slack = 0.01 * self.grid.frame_spacing();
        let same_times =
            izip!(&self.grid.times, &other.grid.times).all(|(a, b)| (a - b).abs() <= slack);
        ensure!(same_times, "their frames are at different times");
        let Some(order) = self.places_in(&other) else { return Ok(other) };
        let values = other.values.select(Axis(0), &order).iter().copied().collect();
        let mut paired = other.like(other.grid.clone(), values);
        paired.labels.samples.clone_from(&self.labels.samples);
        Ok(paired)
    }

    /// Where each sample lies among as many of `other`, if their names say so.
    fn places_in(&self, other: &Dataset) -> Option<Vec<usize>> {
        let [ours, theirs] = [self, other].map(|data| data.labels.sample_names(self.samples()));
        let mut places: HashMap<_, _> = izip!(theirs?, 0..).collect();
        ours?.iter().map(|name| places.remove(name)).collect()
    }
}

pub(super) fn relative_l2<'a>(
    estimate: impl IntoIterator<Item = &'a f64>,
    truth: impl IntoIterator<Item = &'a f64>,
) -> f64 {
    let pairs = izip!(estimate, truth).filter(|(_, truth)| !truth.is_nan());
    let (error, size) =
        pairs.fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b).powi(2), size + b * b));
    if error == 0.0 { 0.0 } else { (error / size).sqrt() }
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
    sum / count
}

impl Score {
    /// The figures that need no draws, from arrays `[sample, ..., field]` of one shape. `is_hidden`
    /// says which of their elements count towards the RMSE and the coverage.
    pub(super) fn of(
        [estimate, truth]: [&ArrayD<f64>; 2],
        spread: Option<&ArrayD<f64>>,
        fields: &[String],
        is_hidden: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let known = || izip!(estimate, truth, 0..).filter(|(_, truth, _)| !truth.is_nan());
        let missing = known().filter(|(value, ..)| !value.is_finite()).count();
        ensure!(
            missing == 0,
            "the result has no value at {missing} points where the truth has one"
        );
        ensure!(truth.iter().any(|value| value.is_finite()), "the truth holds no values");

        let samples = izip!(estimate.outer_iter(), truth.outer_iter());
        let mut errors: Vec<f64> = samples.map(|(a, b)| relative_l2(&a, &b)).collect();
        errors.sort_by(f64::total_cmp);
        let mut squares = vec![(0.0, 0.0); fields.len()];
        for (value, truth, at) in known().filter(|&(.., at)| is_hidden(at)) {
            let (sum, count) = &mut squares[at % fields.len()];
            (*sum, *count) = (*sum + (value - truth).powi(2), *count + 1.0);
        }
        let rmse = squares.into_iter().map(|(sum, count)| f64::sqrt(sum / count));
        let coverage = |spread: &ArrayD<f64>| {
            let points = izip!(estimate, truth, spread, 0..)
                .filter(|own| !own.1.is_nan() && is_hidden(own.3));
            mean(points.map(|(a, b, spread, _)| f64::from((a - b).abs() <= 1.645 * spread)))
        };
        Ok(Self {
            relative_l2: mean(errors.iter().copied()),
            median_relative_l2: (errors[(errors.len() - 1) / 2] + errors[errors.len() / 2]) / 2.0,
            rmse: fields.iter().cloned().zip(rmse).collect(),
            relative_l2_per_draw: None,
            spread: spread.map(|spread| mean(spread.iter().copied().filter(|v| !v.is_nan()))),
            coverage: spread.map(coverage),
        })
    }
}

/// Scores `estimate` against `truth`, given perhaps the readings that it was made from.
pub fn score(estimate: &Dataset, truth: &Dataset, observed: Option<&Dataset>) -> Result<Score> {
    let truth = estimate.counterpart(truth).context("the result and the truth do not match")?;
    let observed = observed.map(|observed| estimate.counterpart(observed)).transpose();
    let observed = observed.context("the result and the readings do not match")?;
    let per_draw = |draws: &ArrayD<f64>| {
        mean(draws.outer_iter().enumerate().map(|(sample, draws)| {
            mean(draws.outer_iter().map(|draw| relative_l2(&draw, truth.trajectory(sample))))
        }))
    };
    let is_hidden = |at: usize| observed.as_ref().is_none_or(|seen| seen.flat()[at].is_nan());
    let values = [&estimate.values, &truth.values];
    let score = Score::of(values, estimate.spread.as_ref(), &truth.fields, is_hidden)?;
    Ok(Score { relative_l2_per_draw: estimate.draws.as_ref().map(per_draw), ..score })
}
