//! How far predicted solutions are from the true ones, at all scales and at each end of them.

use anyhow::{Context, Result, ensure};
use itertools::izip;
use ndarray::{ArrayD, ArrayViewD, Axis, Slice};
use serde::Serialize;

use super::score::{mean, relative_l2};
use super::{Pairs, Score};

/// The low-pass filter averages over this many points along each axis.
const WINDOW: usize = 8;

/// The errors of a prediction.
#[derive(Clone, Debug, Serialize)]
pub struct PairScore {
    /// The figures that datasets have too, with the channels as fields.
    #[serde(flatten)]
    pub score: Score,
    /// The relative L2 error after the discrete Laplacian. A cloud has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_frequency: Option<f64>,
    /// The relative L2 error after a moving average. A cloud has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_frequency: Option<f64>,
}

/// Both filters take `[space..., channel]`, and keep the points at which they fit inside it.
fn high_pass(x: ArrayViewD<'_, f64>) -> ArrayD<f64> {
    let axes = Vec::from_iter((0..x.ndim() - 1).filter(|&axis| x.shape()[axis] > 2));
    let moved = |along: Option<usize>, by: isize| {
        x.slice_each_axis(|axis| {
            let (number, end) = (axis.axis.index(), axis.len as isize - 1);
            let by = if along == Some(number) { by } else { 0 };
            Slice::from(if axes.contains(&number) { 1 + by..end + by } else { 0..end + 1 })
        })
    };
    let centre = &moved(None, 0) * (2 * axes.len()) as f64;
    axes.iter().fold(centre, |sum, &axis| sum - moved(Some(axis), -1) - moved(Some(axis), 1))
}

fn low_pass(x: ArrayViewD<'_, f64>) -> ArrayD<f64> {
    (0..x.ndim() - 1).map(Axis).fold(x.to_owned(), |x, axis| {
        let width = WINDOW.min(x.len_of(axis));
        let part =
            |first| x.slice_axis(axis, Slice::from(first..first + x.len_of(axis) + 1 - width));
        (1..width).fold(part(0).to_owned(), |sum, first| sum + part(first)) / width as f64
    })
}

impl Pairs {
    /// The solutions of `truth`, if they are for the same samples and points as this output.
    pub fn counterpart<'a>(&self, truth: &'a Pairs) -> Result<&'a ArrayD<f64>> {
        let own = self.solutions().context("in the result")?;
        let solutions = truth.solutions().context("in the truth")?;
        ensure!(
            own.shape() == solutions.shape(),
            "the result has {self}, and the truth {truth}; cut both to the same part with --select"
        );
        Ok(solutions)
    }
}

/// Scores the output of `prediction` against that of `truth`.
pub fn score_pairs(prediction: &Pairs, truth: &Pairs) -> Result<PairScore> {
    let (solutions, output) = (prediction.counterpart(truth)?, prediction.solutions()?);
    let names = match Pairs::channels(output) {
        1 => vec!["output".to_owned()],
        channels => (0..channels).map(|channel| format!("output[{channel}]")).collect(),
    };
    let filtered = |filter: fn(ArrayViewD<'_, f64>) -> ArrayD<f64>| {
        let samples = izip!(output.outer_iter(), solutions.outer_iter());
        let has_neighbours = prediction.cloud().or(truth.cloud()).is_none();
        has_neighbours.then(|| mean(samples.map(|(a, b)| relative_l2(&filter(a), &filter(b)))))
    };
    Ok(PairScore {
        score: Score::of([output, solutions], prediction.spread.as_ref(), &names, |_| true)?,
        high_frequency: filtered(high_pass),
        low_frequency: filtered(low_pass),
    })
}
