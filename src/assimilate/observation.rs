//! The observation operator H: each reading interpolates the state at its own place and time.

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use ndarray::{Array1, Array2, ArrayView2};

use super::Space;
use crate::data::{AXIS_NAMES, Reading};
use crate::gpu::Gpu;
use crate::ops::SparseMatrix;

/// The points and frames of an interpolating polynomial.
const SPACE_WIDTH: usize = 6;
const TIME_WIDTH: usize = 4;
/// A reading this near to a node, in steps, is on it.
const ON_NODE: f64 = 1e-4;

/// The weights of consecutive nodes of one axis.
pub(super) struct Stencil {
    pub first: isize,
    pub weights: Vec<f64>,
}

impl Stencil {
    /// Lagrange's weights at `at`, for `nodes` that are numbered from `first`.
    fn lagrange(first: isize, nodes: &[f64], at: f64) -> Self {
        let step = (nodes[nodes.len() - 1] - nodes[0]) / nodes.len() as f64;
        let is_on = |node: &f64| (node - at).abs() <= ON_NODE * step;
        if let Some(index) = nodes.iter().position(is_on) {
            return Self { first: first + index as isize, weights: vec![1.0] };
        }
        let weight = |own: &f64| {
            let others = nodes.iter().filter(|&other| other != own);
            others.map(|other| (at - other) / (own - other)).product()
        };
        Self { first, weights: nodes.iter().map(weight).collect() }
    }

    pub fn in_time(times: &[f64], time: f64) -> Self {
        let width = TIME_WIDTH.min(times.len());
        let after = times.partition_point(|&own| own < time);
        let first = after.saturating_sub(width / 2).min(times.len() - width);
        Self::lagrange(first as isize, &times[first..first + width], time)
    }

    fn in_space(space: &Space, axis: usize, place: f64, width: usize) -> Self {
        let points = space.points[axis] as isize;
        if points == 1 {
            return Self { first: 0, weights: vec![1.0] };
        }
        let width = (width as isize).min(points);
        let first = place.floor() as isize + 1 - width / 2;
        let first = if space.periodic[axis] { first } else { first.clamp(0, points - width) };
        Self::lagrange(first, &(first..first + width).map(|i| i as f64).collect_vec(), place)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (isize, f64)> + Clone {
        (self.first..).zip(self.weights.iter().copied())
    }
}

/// What one reading sees of a trajectory.
pub(super) struct Footprint {
    pub field: usize,
    pub time: Stencil,
    pub space: [Stencil; 3],
    /// Whether that is one value.
    pub is_on_node: bool,
}

impl Footprint {
    fn of_width(space: &Space, times: &[f64], reading: &Reading, width: usize) -> Self {
        let time = Stencil::in_time(times, reading.time);
        let space =
            [0, 1, 2].map(|axis| Stencil::in_space(space, axis, reading.place[axis], width));
        let is_on_node = space.iter().chain([&time]).all(|own| own.weights.len() == 1);
        Self { field: reading.field, time, space, is_on_node }
    }

    /// Beside the mask it is linear, so that it leans little on values that do not exist.
    pub fn new(space: &Space, times: &[f64], reading: &Reading) -> Self {
        let wide = Self::of_width(space, times, reading, SPACE_WIDTH);
        let is_open = wide.in_frame(space).all(|(at, _)| !space.mask[at]);
        if is_open { wide } else { Self::of_width(space, times, reading, 2) }
    }

    /// The weights of a frame's values.
    pub fn in_frame(&self, space: &Space) -> impl Iterator<Item = (usize, f64)> + Clone {
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let points = space.points[axis] as isize;
            self.space[axis].nodes().map(move |(i, weight)| (i.rem_euclid(points) as usize, weight))
        });
        iproduct!(x, y, z)
            .map(move |((x, a), (y, b), (z, c))| (space.offset([x, y, z, self.field]), a * b * c))
    }

    /// The weights of the values `[t, x, y, z, field]`.
    pub fn in_trajectory(&self, space: &Space) -> impl Iterator<Item = (usize, f64)> {
        iproduct!(self.time.nodes(), self.in_frame(space))
            .map(|((frame, a), (at, b))| (frame as usize * space.size() + at, a * b))
    }
}

/// Fails if a reading is outside the domain, or amid masked cells.
pub(super) fn check_place(space: &Space, reading: &Reading) -> Result<()> {
    let place = &reading.place[..space.axes()];
    let name = || match reading.row {
        0 => format!("a reading at t = {}, at the grid's point {place:?},", reading.time),
        row => format!("the reading on line {row}"),
    };
    for (axis, axis_name) in AXIS_NAMES.into_iter().enumerate() {
        let is_inside =
            space.periodic[axis] || reading.place[axis] <= space.points[axis] as f64 - 0.99;
        ensure!(is_inside, "{} is outside the domain in {axis_name}", name());
    }
    let near = Footprint::of_width(space, &[reading.time], reading, 2);
    let is_open = near.in_frame(space).any(|(at, weight)| !space.mask[at] && weight > 0.0);
    ensure!(is_open, "{} is where the field is masked", name());
    Ok(())
}

/// For each reading, the weights of a trajectory's values `[t, x, y, z, field]` in it.
pub struct Observation {
    pub(super) rows: Vec<Vec<(usize, f64)>>,
    values: usize,
}

impl Observation {
    /// For `readings` of a trajectory whose frames are at `times`.
    pub fn new(space: &Space, times: &[f64], readings: &[Reading]) -> Self {
        let row = |reading| Footprint::new(space, times, reading).in_trajectory(space).collect();
        Self { rows: readings.iter().map(row).collect(), values: times.len() * space.size() }
    }

    /// The same on the device, where it also transposes. There must be a reading.
    pub fn matrix(&self, gpu: &Gpu) -> SparseMatrix {
        SparseMatrix::new(gpu, self.values, &self.rows)
    }

    /// The readings of a trajectory that has `values` from its value `first` on, and zero elsewhere.
    pub fn read<T: Copy + Into<f64>>(&self, values: &[T], first: usize) -> Array1<f64> {
        let value =
            |at: usize| values.get(at.wrapping_sub(first)).map_or(0.0, |&value| value.into());
        let read = |row: &Vec<(usize, f64)>| row.iter().map(|&(at, w)| w * value(at)).sum();
        self.rows.iter().map(read).collect()
    }

    /// `[trajectory, reading]`
    pub(super) fn read_each(&self, trajectories: ArrayView2<'_, f64>) -> Array2<f64> {
        Array2::from_shape_fn((trajectories.nrows(), self.rows.len()), |(trajectory, reading)| {
            let value = |at: usize| trajectories.get((trajectory, at)).unwrap_or(&0.0);
            self.rows[reading].iter().map(|&(at, weight)| weight * value(at)).sum()
        })
    }
}
