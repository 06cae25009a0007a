//! Kriging, for histories with too few trajectories to span what may happen.
//!
//! The frames of such a history show its large patterns well. The rest of their covariance is right
//! only between nearby points, so a copy of it that fades with distance is added.

use itertools::Itertools;
use ndarray::{Array1, Array2, Axis, s};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use rayon::prelude::*;

use super::linear::{Cholesky, Components, normal};
use super::probe::Space;
use crate::impute::windows::Window;

const MOST_PATTERNS: usize = 64;
/// Each frame is kriged from this many readings, the nearest in time.
const MOST_READINGS: usize = 900;
/// The values whose covariances are held at once.
const BLOCK: usize = 1024;
/// In frames, the time over which the large patterns and the local ones are forgotten.
const MEMORY: [f64; 2] = [2.0, 1.0];
/// The share of the local covariance that has no pattern, and the least noise's share of it.
const PLAIN: f64 = 0.5;
const NUGGET: f64 = 1e-3;

/// A value of a frame, and a time in frames.
type Site = (usize, f64);

pub(super) struct Kriging<'a> {
    space: &'a Space,
    trajectories: &'a Array2<f64>,
    mean: Array1<f64>,
    /// `[value, pattern]`: the history's patterns, and the same with the large ones cut down.
    patterns: [Array2<f64>; 2],
    local_deviations: Array1<f64>,
}

impl<'a> Kriging<'a> {
    pub fn new(space: &'a Space, trajectories: &'a Array2<f64>) -> Self {
        let frames = trajectories
            .to_shape((trajectories.len() / space.size(), space.size()))
            .expect("frames are whole");
        let Components { mean, basis, variances, .. } =
            Components::new(frames.to_owned(), MOST_PATTERNS, 1e-5);
        let cap = variances.get(variances.len() / 6).copied().unwrap_or(1.0);
        let patterns = [variances.clone(), &variances / (&variances / cap + 1.0)]
            .map(|own| &basis.t() * &own.sqrt());
        let local_deviations = patterns[1].pow2().sum_axis(Axis(1)).sqrt();
        Self { space, trajectories, mean, patterns, local_deviations }
    }

    /// The estimate of a window, followed by `draws` draws. `noise` is each field's.
    pub fn fill(
        &self,
        window: &Window,
        [range, weight]: [f64; 2],
        noise: &[f64],
        draws: usize,
        seed: u64,
    ) -> Vec<Vec<f64>> {
        let (Window { times, readings }, size) = (window, self.space.size());
        let spacing = (times[times.len() - 1] - times[0]) / (times.len() - 1) as f64;
        let [width, height] = self.space.points;
        let fading = Array2::from_shape_fn((width, height), |(x, y)| {
            let gap = |axis: usize, gap: usize| {
                if self.space.periodic[axis] { gap.min(self.space.points[axis] - gap) } else { gap }
            };
            weight * (-(gap(0, x) as f64).hypot(gap(1, y) as f64) / range).exp()
        });

        // A draw is the estimate, plus the error of kriging one of the history's own trajectories.
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let lenders =
            (0..draws).map(|_| random.random_range(0..self.trajectories.nrows())).collect_vec();
        let lent = |draw: usize, frame: usize, at: usize| {
            self.trajectories[[lenders[draw], frame * size + at]] - self.mean[at]
        };
        let errors = normal(&mut random, draws, readings.len());
        let mut order = (0..readings.len()).collect_vec();
        order.shuffle(&mut random);

        let frames = (0..times.len()).into_par_iter().map(|frame| {
            let lag = |reading: usize| (readings[reading].time - times[frame]) / spacing;
            let used = order
                .iter()
                .copied()
                .sorted_by(|&a, &b| lag(a).abs().total_cmp(&lag(b).abs()))
                .take(MOST_READINGS)
                .collect_vec();
            let nearest = |reading: usize| {
                let weights = self.space.weights(&readings[reading]).into_iter();
                weights.max_by(|a, b| a.1.total_cmp(&b.1)).expect("the readings were checked").0
            };
            let sites = used.iter().map(|&reading| (nearest(reading), lag(reading))).collect_vec();
            let mut covariance = self.covariance(&sites, &sites, &fading);
            for (variance, &(at, _)) in covariance.diag_mut().iter_mut().zip(&sites) {
                *variance += noise[at % noise.len()].powi(2)
                    + NUGGET * weight * self.local_deviations[at].powi(2);
            }
            let anomalies = Array2::from_shape_fn((1 + draws, used.len()), |(row, i)| {
                let (reading, at) = (&readings[used[i]], sites[i].0);
                let drawn = |draw| {
                    lent(draw, reading.frame(times), at)
                        + noise[reading.field] * errors[[draw, used[i]]]
                };
                reading.value - self.mean[at] - row.checked_sub(1).map_or(0.0, drawn)
            });
            let solved = Cholesky::new(&covariance).solve(&anomalies);
            let mut values = Array2::from_shape_fn((1 + draws, size), |(row, at)| {
                self.mean[at] + row.checked_sub(1).map_or(0.0, |draw| lent(draw, frame, at))
            });
            for first in (0..size).step_by(BLOCK) {
                let block = first..size.min(first + BLOCK);
                let across = self.covariance(
                    &block.clone().map(|at| (at, 0.0)).collect_vec(),
                    &sites,
                    &fading,
                );
                values.slice_mut(s![.., block]).scaled_add(1.0, &solved.dot(&across.t()));
            }
            values
        });
        let frames: Vec<Array2<f64>> = frames.collect();
        (0..=draws)
            .map(|row| frames.iter().flat_map(|frame| frame.row(row)).copied().collect())
            .collect()
    }

    fn covariance(&self, rows: &[Site], columns: &[Site], fading: &Array2<f64>) -> Array2<f64> {
        let [mut large, local] = self.patterns.each_ref().map(|patterns| {
            let [rows, columns] = [rows, columns].map(|sites| {
                patterns.select(Axis(0), &sites.iter().map(|site| site.0).collect_vec())
            });
            rows.dot(&columns.t())
        });
        let places = columns
            .iter()
            .map(|&(at, _)| (self.space.place(at), self.local_deviations[at]))
            .collect_vec();
        let mut kept = (f64::NAN, Vec::new());
        for (i, &(at, time)) in rows.iter().enumerate() {
            if kept.0 != time {
                kept = (
                    time,
                    columns
                        .iter()
                        .map(|site| MEMORY.map(|span| (-(time - site.1).abs() / span).exp()))
                        .collect(),
                );
            }
            let [x, y, field] = self.space.place(at);
            for (j, (([other_x, other_y, other_field], deviation), kept)) in
                places.iter().zip(&kept.1).enumerate()
            {
                let plain = PLAIN
                    * self.local_deviations[at]
                    * deviation
                    * f64::from(field == *other_field);
                let faded =
                    fading[[x.abs_diff(*other_x), y.abs_diff(*other_y)]] * (local[[i, j]] + plain);
                large[[i, j]] = kept[0] * large[[i, j]] + kept[1] * faded;
            }
        }
        large
    }
}
