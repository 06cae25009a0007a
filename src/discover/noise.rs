//! The level of white noise in a history.

use itertools::Itertools;
use ndarray::Axis;

use super::intervals::root_mean_square;
use crate::data::Dataset;

/// Differences of this order remove nearly all of a smooth field, and keep its noise.
const ORDER: usize = 8;
/// Enough values to tell.
const VALUES: usize = 1 << 20;

/// The standard deviation of each field's noise, from the axis along which it is smoothest.
pub(super) fn noise_levels(data: &Dataset) -> Vec<f64> {
    let data = data.subset(0..(VALUES / data.trajectory(0).len()).clamp(1, data.samples()));
    let level = |field: usize, axis: usize| {
        let order = ORDER.min(data.values.shape()[axis] / 2);
        let mut sizes =
            data.field(field).diff(order, Axis(axis)).iter().map(|v| v.abs()).collect_vec();
        let middle = sizes.len() / 2;
        // Eight times the median is five deviations of noise. What is beyond it is fronts.
        let limit = 8.0 * *sizes.select_nth_unstable_by(middle, f64::total_cmp).1;
        let gain: f64 = (1..=order).map(|i| (order + i) as f64 / i as f64).product();
        root_mean_square(sizes.into_iter().filter(|&size| size <= limit)) / gain.sqrt()
    };
    let axes = 1..data.values.ndim() - 1;
    let least = |field| axes.clone().map(|axis| level(field, axis)).fold(f64::INFINITY, f64::min);
    (0..data.fields.len()).map(least).collect()
}
