//! How readings depend on a trajectory's values: by interpolation, where they lie off the grid.

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use ndarray::{Array1, Array2, ArrayView2};

use crate::data::{AXIS_NAMES, Reading};

/// The points and frames of an interpolating polynomial.
const SPACE_WIDTH: usize = 6;
const TIME_WIDTH: usize = 4;
/// A reading this near to a node, in steps, is on it.
const ON_NODE: f64 = 1e-4;

type Weights = Vec<(usize, f64)>;

/// Lagrange's weights at `at` for the `nodes`, each with its index and its position.
fn lagrange(nodes: Vec<(usize, f64)>, at: f64) -> Weights {
    let step = (nodes[nodes.len() - 1].1 - nodes[0].1) / nodes.len() as f64;
    if let Some(&(index, _)) = nodes.iter().find(|(_, node)| (node - at).abs() <= ON_NODE * step) {
        return vec![(index, 1.0)];
    }
    let weight = |own: f64| {
        let others = nodes.iter().map(|&(_, other)| other).filter(|&other| other != own);
        others.map(|other| (at - other) / (own - other)).product()
    };
    nodes.iter().map(|&(index, node)| (index, weight(node))).collect()
}

/// The weights of the frames at `times` in the value at `time`.
pub(super) fn in_time(times: &[f64], time: f64) -> Weights {
    let width = TIME_WIDTH.min(times.len());
    let first =
        times.partition_point(|&own| own < time).saturating_sub(width / 2).min(times.len() - width);
    lagrange((first..first + width).map(|frame| (frame, times[frame])).collect(), time)
}

/// The points of a frame.
pub(super) struct Space {
    /// Along x and y. A line has one y.
    pub points: [usize; 2],
    pub fields: usize,
    pub periodic: [bool; 2],
    /// For each value, whether it is masked.
    pub mask: Vec<bool>,
}

impl Space {
    pub fn size(&self) -> usize {
        self.mask.len()
    }

    /// The x, y and field of a value.
    pub fn place(&self, at: usize) -> [usize; 3] {
        [at / self.fields / self.points[1], at / self.fields % self.points[1], at % self.fields]
    }

    pub fn offset(&self, [x, y, field]: [usize; 3]) -> usize {
        (x * self.points[1] + y) * self.fields + field
    }

    fn stencil(&self, reading: &Reading, width: usize) -> Weights {
        let along = |axis: usize| {
            let (points, place) = (self.points[axis] as isize, reading.place[axis]);
            let width = (width as isize).min(points);
            let first = place.floor() as isize + 1 - width / 2;
            let first = if self.periodic[axis] { first } else { first.clamp(0, points - width) };
            let node = |index: isize| (index.rem_euclid(points) as usize, index as f64);
            lagrange((first..first + width).map(node).collect(), place)
        };
        iproduct!(along(0), along(1))
            .map(|((x, a), (y, b))| (self.offset([x, y, reading.field]), a * b))
            .collect()
    }

    /// The weights of a frame's values in a reading. Beside the mask, those of the nearest open points.
    pub fn weights(&self, reading: &Reading) -> Weights {
        let wide = self.stencil(reading, SPACE_WIDTH);
        if wide.iter().all(|&(at, _)| !self.mask[at]) {
            return wide;
        }
        let mut near = self.stencil(reading, 2);
        near.retain(|&(at, weight)| !self.mask[at] && weight > 0.0);
        let total: f64 = near.iter().map(|(_, weight)| weight).sum();
        near.into_iter().map(|(at, weight)| (at, weight / total)).collect()
    }

    /// Fails if a reading is outside the domain, or amid masked cells.
    pub fn check(&self, reading: &Reading) -> Result<()> {
        let name = || match reading.row {
            0 => format!(
                "a reading at t = {}, at the grid's point {:?},",
                reading.time, reading.place
            ),
            row => format!("the reading on line {row}"),
        };
        for (axis, axis_name) in AXIS_NAMES.into_iter().enumerate() {
            let is_inside =
                self.periodic[axis] || reading.place[axis] <= self.points[axis] as f64 - 0.99;
            ensure!(is_inside, "{} is outside the history's domain in {axis_name}", name());
        }
        ensure!(!self.weights(reading).is_empty(), "{} is where the history is masked", name());
        Ok(())
    }
}

/// For each reading, the weights of the values `[t, space..., field]` in it.
pub(super) struct Probe(Vec<Weights>);

impl Probe {
    pub fn new(space: &Space, times: &[f64], readings: &[Reading]) -> Self {
        let row = |reading: &Reading| {
            let pairs = iproduct!(in_time(times, reading.time), space.weights(reading));
            pairs.map(|((frame, a), (at, b))| (frame * space.size() + at, a * b)).collect_vec()
        };
        Self(readings.iter().map(row).collect())
    }

    /// The readings of a trajectory that has `values` from its value `first` on, and zero elsewhere.
    pub fn read<T: Copy + Into<f64>>(&self, values: &[T], first: usize) -> Array1<f64> {
        let value =
            |at: usize| values.get(at.wrapping_sub(first)).map_or(0.0, |&value| value.into());
        self.0.iter().map(|row| row.iter().map(|&(at, weight)| weight * value(at)).sum()).collect()
    }

    /// `[trajectory, reading]`
    pub fn read_each(&self, trajectories: ArrayView2<'_, f64>) -> Array2<f64> {
        Array2::from_shape_fn((trajectories.nrows(), self.0.len()), |(trajectory, reading)| {
            let value = |at: usize| trajectories.get((trajectory, at)).unwrap_or(&0.0);
            self.0[reading].iter().map(|&(at, weight)| weight * value(at)).sum()
        })
    }
}
