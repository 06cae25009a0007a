//! The test functions: products of cosines, tapered to nothing at the edges of space.
//!
//! Each gives one row of the regression. In time the equation is used in its integral form, where
//! the noise of a frame stays white, and the cosines leave out the constant of integration.

use std::f64::consts::PI;

use itertools::{Itertools, iproduct};
use ndarray::{Array2, ArrayView2, Axis, s};

/// The frames whose polynomial is integrated over each interval.
const QUADRATURE_FRAMES: usize = 8;
/// The share of an axis over which the taper rises.
const RAMP: f64 = 0.15;

/// `[mode, point]`, each of unit length and zero within `margin` of the ends.
pub(super) fn space_modes(points: usize, margin: usize, count: usize) -> Array2<f64> {
    let inner = (points - 2 * margin) as f64;
    let ramp = (6.0 / inner).clamp(RAMP, 0.5);
    let mut modes = Array2::from_shape_fn((count, points), |(mode, point)| {
        let place = (point as f64 - margin as f64 + 0.5) / inner;
        let rise = (place.min(1.0 - place) / ramp).clamp(0.0, 1.0);
        // Its first three derivatives vanish at both ends.
        let taper = rise.powi(4) * (35.0 - rise * (84.0 - rise * (70.0 - 20.0 * rise)));
        taper * (PI * mode as f64 * place).cos()
    });
    for mut mode in modes.rows_mut() {
        mode /= mode.dot(&mode).sqrt();
    }
    modes
}

/// `[frame, frame]`: the weights of the rates in the integral from the first frame to each.
fn running_integral(times: &[f64]) -> Array2<f64> {
    let (frames, width) = (times.len(), QUADRATURE_FRAMES.min(times.len()));
    let mut weights = Array2::zeros((frames, frames));
    for end in 1..frames {
        let first = end.saturating_sub(width / 2).min(frames - width);
        let duration = times[end] - times[end - 1];
        for ((node, weight), own) in iproduct!(super::super::integral::GAUSS, first..first + width)
        {
            let time = times[end - 1] + node * duration;
            let others = (first..first + width).filter(|&other| other != own);
            let lagrange: f64 =
                others.map(|i| (time - times[i]) / (times[own] - times[i])).product();
            weights[[end, own]] += weight * duration * lagrange;
        }
    }
    weights.accumulate_axis_inplace(Axis(0), |before, row| *row += before);
    weights
}

/// Projects values `[frame, space...]` onto every test function.
pub(super) struct Projection {
    space: Vec<Array2<f64>>,
    /// `[mode, frame]`, for a field and for its rate.
    time: [Array2<f64>; 2],
    /// The rows of each band: those of about the same frequency, in space and in time.
    pub bands: Vec<((usize, usize), Vec<usize>)>,
}

impl Projection {
    pub fn new(space: Vec<Array2<f64>>, times: &[f64]) -> Self {
        let frames = times.len() as f64;
        let cosines = Array2::from_shape_fn((times.len() - 1, times.len()), |(mode, frame)| {
            (2.0 / frames).sqrt() * (PI * (mode + 1) as f64 * (frame as f64 + 0.5) / frames).cos()
        });
        let waves = space.iter().map(|modes| 0..modes.nrows()).multi_cartesian_product();
        let waves = waves.map(|wave| wave.iter().map(|n| n * n).sum::<usize>()).collect_vec();
        // Octaves in time, and half octaves in space.
        let band = |(mode, square): (usize, &usize)| {
            ((mode / 2).max(1).ilog2() as usize, (square / 16).max(1).ilog2() as usize)
        };
        let rows = iproduct!(1..times.len(), &waves).map(band).zip(0..).into_group_map();
        Self {
            time: [cosines.clone(), cosines.dot(&running_integral(times))],
            bands: rows.into_iter().sorted().collect(),
            space,
        }
    }

    /// `[frame, wave]`
    pub fn in_space(&self, values: &[f64]) -> Array2<f64> {
        let (last, frames) = (&self.space[self.space.len() - 1], self.time[0].ncols());
        let lines = ArrayView2::from_shape((values.len() / last.ncols(), last.ncols()), values);
        let lines = lines.expect("values fill whole frames").dot(&last.t());
        let [first, _] = &self.space[..] else { return lines };
        let of_frame = |frame: usize| {
            first.dot(&lines.slice(s![frame * first.ncols()..(frame + 1) * first.ncols(), ..]))
        };
        let waves = (0..frames).flat_map(of_frame).collect_vec();
        Array2::from_shape_vec((frames, waves.len() / frames), waves)
            .expect("each frame has every wave")
    }

    /// The rows of a field, or of a term of its rate.
    pub fn rows(&self, values: &[f64], is_rate: bool) -> Vec<f64> {
        self.time[usize::from(is_rate)].dot(&self.in_space(values)).into_iter().collect()
    }
}
