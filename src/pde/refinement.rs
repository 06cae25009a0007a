//! A finer grid inside the data's own, with the interpolations to it and back.

use std::cell::OnceCell;
use std::f64::consts::PI;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::space::has_transform;
use super::stencil::weights;
use super::{Boundary, Law, Scheme};
use crate::data::Grid;
use crate::ops::{SparseMatrix, fast_length};
use crate::tensor::Tensor;

/// The points of a smooth interpolation between ends.
const WIDTH: usize = 6;

/// A rise from one point to the next is a jump if it is this many times those beside it.
const JUMP: f64 = 4.0;

type Rows = Vec<Vec<(usize, f64)>>;

/// An interpolation from one grid to another, an axis at a time.
struct Interpolation {
    /// For each axis, the points that it reads and the weights of each new one.
    axes: Vec<(usize, Rows)>,
    /// After how many points each axis closes, if it is periodic.
    periods: Vec<Option<usize>>,
    on_device: OnceCell<Vec<SparseMatrix>>,
}

/// The weights of an axis's `points` at a `place`, which is counted in steps. A periodic axis
/// closes after its `period`.
fn row(points: usize, period: Option<usize>, place: f64, is_smooth: bool) -> Vec<(usize, f64)> {
    let wrapped =
        |index: isize| period.map_or(index, |own| index.rem_euclid(own as isize)) as usize;
    if (place - place.round()).abs() < 1e-9 {
        return vec![(wrapped(place.round() as isize), 1.0)];
    }
    if let Some(period) = period.filter(|_| is_smooth) {
        let sinc = |apart: f64| {
            let angle = PI * apart / period as f64;
            (PI * apart).sin()
                / (period as f64 * if period % 2 == 0 { angle.tan() } else { angle.sin() })
        };
        return (0..period).map(|own| (own, sinc(place - own as f64))).collect();
    }
    let width = if is_smooth { WIDTH } else { 2 }.min(points) as isize;
    let first = place.floor() as isize + 1 - width / 2;
    let (first, place) = match period {
        Some(_) => (first, place),
        None => (
            first.clamp(0, points as isize - width),
            if is_smooth { place } else { place.clamp(0.0, points as f64 - 1.0) },
        ),
    };
    let nodes = (first..first + width).map(|own| own as f64).collect_vec();
    (first..).map(wrapped).zip(weights(&nodes, place, 0)).collect()
}

impl Interpolation {
    fn new(law: &Law, from: &Grid, to: &Grid, is_smooth: bool) -> Self {
        let period = |axis: usize| {
            (law.boundary.along(axis) == Boundary::Periodic)
                .then(|| from.space[axis].len() - usize::from(law.repeats_end(axis)))
        };
        let axis = |(axis, step): (usize, f64)| {
            let (points, period) = (from.space[axis].len(), period(axis));
            let (start, new_step) = (to.space[axis][0] - from.space[axis][0], to.spacing()[axis]);
            let places =
                (0..to.space[axis].len()).map(|own| (start + own as f64 * new_step) / step);
            (points, places.map(|own| row(points, period, own, is_smooth)).collect())
        };
        Self {
            axes: from.spacing().into_iter().enumerate().map(axis).collect(),
            periods: (0..from.space.len()).map(period).collect(),
            on_device: OnceCell::new(),
        }
    }

    /// The numbers between neighbours along `axis`, while the later axes are still as they were.
    fn inner(&self, axis: usize, channels: usize) -> usize {
        channels * self.axes[axis + 1..].iter().map(|own| own.0).product::<usize>()
    }

    fn of_values(&self, values: &[f64], channels: usize, keeps_jumps: bool) -> Vec<f64> {
        self.axes.iter().enumerate().fold(values.to_vec(), |values, (axis, (points, rows))| {
            let (inner, period) = (self.inner(axis, channels), self.periods[axis]);
            let mut out = vec![0.0; values.len() / points * rows.len()];
            out.par_chunks_mut(inner).enumerate().for_each(|(at, out)| {
                let row = &rows[at % rows.len()];
                let read = |column: usize| &values[(at / rows.len() * points + column) * inner..];
                for &(column, weight) in row {
                    out.iter_mut().zip(read(column)).for_each(|(sum, own)| *sum += weight * own);
                }
                let (&[(low, share), (high, _)], true) = (&row[..], keeps_jumps) else { return };
                let [before, after] = match period {
                    Some(period) => [(low + period - 1) % period, (high + 1) % period],
                    None => [low.saturating_sub(1), (high + 1).min(points - 1)],
                };
                for (out, a, b, c, d) in
                    izip!(out, read(before), read(low), read(high), read(after))
                {
                    let is_jump = (c - b).abs() > JUMP * (b - a).abs().max((d - c).abs());
                    if is_jump && (share - 0.5).abs() > 1e-9 {
                        *out = if share > 0.5 { *b } else { *c };
                    }
                }
            });
            out
        })
    }

    fn of_tensor(&self, values: &Tensor) -> Tensor {
        let upload = || {
            self.axes
                .iter()
                .map(|(points, rows)| SparseMatrix::new(values.gpu(), *points, rows))
                .collect()
        };
        let along = |own: Tensor, (axis, matrix): (usize, &SparseMatrix)| {
            let (points, inner) = (self.axes[axis].0, self.inner(axis, values.channels()));
            matrix.times(&own.reshape(&[own.size() / (points * inner), points, inner]))
        };
        let shape = [
            vec![values.shape()[0]],
            self.axes.iter().map(|own| own.1.len()).collect(),
            vec![values.channels()],
        ];
        self.on_device
            .get_or_init(upload)
            .iter()
            .enumerate()
            .fold(values.clone(), along)
            .reshape(&shape.concat())
    }
}

/// A grid that covers the same domain as another, with more points.
pub struct Refinement {
    /// The finer grid.
    pub grid: Grid,
    up: Interpolation,
    down: Interpolation,
    is_smooth: bool,
}

impl Refinement {
    /// Whether `grid` is periodic, but has a length that keeps `law` from Fourier transforms.
    pub fn is_needed(law: &Law, grid: &Grid) -> bool {
        let axes = 0..grid.space.len();
        matches!(law.scheme, Scheme::Best | Scheme::Spectral)
            && axes.clone().all(|own| law.boundary.along(own) == Boundary::Periodic)
            && grid.points().iter().all(|&own| own > 2)
            && axes.into_iter().any(|own| {
                !has_transform(grid.space[own].len() - usize::from(law.repeats_end(own)))
            })
    }

    /// At least `factor` times as many steps along each axis. Values are interpolated as `smooth`
    /// functions, or else by straight lines, which do not overshoot.
    pub fn new(law: &Law, grid: &Grid, factor: f64, smooth: bool) -> Self {
        let axis = |(axis, step): (usize, f64)| {
            let is_periodic = law.boundary.along(axis) == Boundary::Periodic;
            let is_centred = law.centred[axis] && !is_periodic;
            let closing =
                usize::from(if is_periodic { law.repeats_end(axis) } else { !is_centred });
            let steps = grid.space[axis].len() - closing;
            let wanted = (steps as f64 * factor).ceil() as usize;
            let count = if is_periodic && smooth && !has_transform(wanted) {
                fast_length(wanted)
            } else {
                wanted
            };
            let fine = step * steps as f64 / count as f64;
            let start = grid.space[axis][0] + if is_centred { (fine - step) / 2.0 } else { 0.0 };
            (0..count + closing).map(|own| start + own as f64 * fine).collect()
        };
        let fine = Grid {
            times: grid.times.clone(),
            space: grid.spacing().into_iter().enumerate().map(axis).collect(),
        };
        Self {
            up: Interpolation::new(law, grid, &fine, smooth),
            down: Interpolation::new(law, &fine, grid, smooth),
            grid: fine,
            is_smooth: smooth,
        }
    }

    /// Takes `[n, space..., channel]` to the finer grid.
    pub fn up(&self, values: &Tensor) -> Tensor {
        self.up.of_tensor(values)
    }

    /// Takes it back.
    pub fn down(&self, values: &Tensor) -> Tensor {
        self.down.of_tensor(values)
    }

    /// As [`up`](Self::up), on the host. Unless the values are smooth, a jump stays one, midway
    /// between its points.
    pub fn values_up(&self, values: &[f64], channels: usize) -> Vec<f64> {
        self.up.of_values(values, channels, !self.is_smooth)
    }

    /// As [`down`](Self::down), on the host.
    pub fn values_down(&self, values: &[f64], channels: usize) -> Vec<f64> {
        self.down.of_values(values, channels, false)
    }

    /// Whether the nearest of the data's points is `masked`, for each of the finer grid's. An odd
    /// factor leaves the walls where they were.
    pub fn masked(&self, masked: &[bool]) -> Vec<bool> {
        let nearest = |row: &Vec<(usize, f64)>| {
            row.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |own| own.0)
        };
        let along = self
            .up
            .axes
            .iter()
            .map(|(points, rows)| rows.iter().map(|own| (*points, nearest(own))).collect_vec());
        let offsets = along
            .multi_cartesian_product()
            .map(|own| own.iter().fold(0, |at, (points, index)| at * points + index));
        offsets.take_while(|_| !masked.is_empty()).map(|at| masked[at]).collect()
    }
}
