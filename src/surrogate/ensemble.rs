//! Merging several draws of one solution into an estimate and its spread.

use itertools::izip;
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

/// The alignment has settled after this many rounds.
const ROUNDS: usize = 8;

/// How an estimate is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Merge {
    /// The median of the draws.
    Median,
    /// Their mean.
    Mean,
    /// The network's estimate from pure noise, which is the mean without the error of sampling.
    /// The draws give only the spread.
    Direct,
}

/// How a prediction is drawn and merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ensemble {
    /// The draws of each solution.
    pub draws: usize,
    /// The sampler's steps.
    pub steps: usize,
    /// Whether the draws are [aligned](align) before they are merged.
    pub align: bool,
    /// How the estimate is made.
    pub merge: Merge,
    /// Whether the spread is scaled to cover the errors on held-out pairs.
    pub calibrate: bool,
}

fn median(draws: ArrayView2<'_, f64>) -> Array1<f64> {
    draws.map_axis(Axis(0), |values| {
        let mut values = values.to_vec();
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    })
}

fn mean(draws: ArrayView2<'_, f64>) -> Array1<f64> {
    draws.sum_axis(Axis(0)) / draws.nrows() as f64
}

fn range(values: Array1<f64>) -> [f64; 2] {
    values.fold([f64::MAX, f64::MIN], |[low, high], &x| [low.min(x), high.max(x)])
}

fn centred(values: ArrayView1<'_, f64>) -> (Array1<f64>, f64) {
    let mean = values.sum() / values.len() as f64;
    (&values - mean, mean)
}

/// Scales and shifts each of the draws `[draw, point]` to bring them close to one another, while
/// their median keeps its least and greatest value.
///
/// This is the paper's equation 3 with its penalty made a constraint. The distances between all
/// pairs add up to those from the mean, so each round fits every draw to the mean.
pub fn align(draws: ArrayView2<'_, f64>) -> Array2<f64> {
    let [low, high] = range(median(draws));
    let mut aligned = draws.to_owned();
    for _ in 0..ROUNDS {
        let (target, level) = centred(mean(aligned.view()).view());
        for mut draw in aligned.rows_mut() {
            let (shape, _) = centred(draw.view());
            let scale = shape.dot(&target) / shape.dot(&shape).max(f64::MIN_POSITIVE);
            draw.assign(&(shape * scale + level));
        }
        let [from, to] = range(median(aligned.view()));
        let stretch = if to > from { (high - low) / (to - from) } else { 1.0 };
        aligned.mapv_inplace(|value| low + (value - from) * stretch);
    }
    aligned
}

impl Ensemble {
    /// The estimate and the draws' variance, each `[point, channel]`, from `[draw, point, channel]`.
    pub(super) fn merge(&self, draws: &Array3<f64>) -> [Array2<f64>; 2] {
        let variance = draws.var_axis(Axis(0), f64::from(self.draws > 1));
        let mut estimate = Array2::zeros(variance.dim());
        let merge = if self.merge == Merge::Median { median } else { mean };
        for (mut merged, draws) in izip!(estimate.columns_mut(), draws.axis_iter(Axis(2))) {
            merged.assign(&if self.align { merge(align(draws).view()) } else { merge(draws) });
        }
        [estimate, variance]
    }
}

/// From the variance of a few draws to a standard deviation that covers the truth.
///
/// Draws that happen to agree prove little, so each channel's typical variance is added first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Calibration {
    typical: Vec<f64>,
    gains: Vec<f64>,
}

impl Calibration {
    /// Makes 1.645 standard deviations cover 90% of the `errors`. Both arrays are `[point, channel]`.
    pub fn fit(errors: ArrayView2<'_, f64>, variances: ArrayView2<'_, f64>) -> Self {
        let floor = mean(errors.pow2().view()) * 1e-12 + f64::MIN_POSITIVE;
        let typical = mean(variances) + floor;
        let ratios = errors.abs() / (&variances + &typical).sqrt();
        let gain = |ratios: ArrayView1<'_, f64>| {
            let mut ratios = ratios.to_vec();
            *ratios.select_nth_unstable_by(errors.nrows() * 9 / 10, f64::total_cmp).1 / 1.645
        };
        Self { gains: ratios.columns().into_iter().map(gain).collect(), typical: typical.to_vec() }
    }

    /// Turns variances `[..., channel]` into standard deviations.
    pub fn apply<'a>(&self, variances: impl Iterator<Item = &'a mut f64>) {
        for (value, (gain, typical)) in variances.zip(izip!(&self.gains, &self.typical).cycle()) {
            *value = gain * (*value + typical).sqrt();
        }
    }
}
