//! Trajectories of named fields on one space-time grid.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, ArrayViewD, Axis, Slice};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde::{Deserialize, Serialize};

use super::formats::ending;
use super::{DataFile, Labels, Layout, LazyDataset};
use crate::progress::Progress;

/// The names of the axes of space, in order.
pub const AXIS_NAMES: [&str; 3] = ["x", "y", "z"];

/// Where and when a dataset's values lie.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    /// The time of each frame, increasing but perhaps unevenly.
    pub times: Vec<f64>,
    /// The evenly spaced coordinates along each axis of space.
    pub space: Vec<Vec<f64>>,
}

impl Grid {
    /// The number of points along each axis of space.
    pub fn points(&self) -> Vec<usize> {
        self.space.iter().map(Vec::len).collect()
    }

    /// The number of points along x, y and z, with one for an axis that it lacks.
    pub(crate) fn box_points(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.space.get(axis).map_or(1, Vec::len))
    }

    /// The number of frames, then [`points`](Self::points).
    pub fn extents(&self) -> Vec<usize> {
        [vec![self.times.len()], self.points()].concat()
    }

    /// The step along each axis of space, negative where it descends.
    pub fn spacing(&self) -> Vec<f64> {
        self.space.iter().map(|axis| mean_step(axis)).collect()
    }

    /// The mean time between frames.
    pub fn frame_spacing(&self) -> f64 {
        mean_step(&self.times)
    }

    /// Fails unless `other` has the same points in space, to a hundredth of a step.
    pub fn check_same_space(&self, other: &Grid) -> Result<()> {
        let same = self.points() == other.points()
            && self.space.iter().zip(&other.space).all(|(ours, theirs)| {
                let slack = 0.01 * mean_step(ours).abs();
                ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= slack)
            });
        ensure!(same, "one has {} and the other {}", self.describe_space(), other.describe_space());
        Ok(())
    }

    pub(super) fn describe_space(&self) -> String {
        let describe = |(axis, name): (&Vec<f64>, &str)| {
            let (first, last) = (axis[0] as f32, axis[axis.len() - 1] as f32);
            format!("{} points in {name} from {first} to {last}", axis.len())
        };
        Vec::from_iter(self.space.iter().zip(AXIS_NAMES).map(describe)).join(" by ")
    }
}

/// The indices of the element `at` of a row-major array that has this `shape`.
pub(crate) fn unravel<const N: usize>(mut at: usize, shape: [usize; N]) -> [usize; N] {
    let mut place = [0; N];
    for axis in (1..N).rev().filter(|&axis| shape[axis] > 1) {
        (place[axis], at) = (at % shape[axis], at / shape[axis]);
    }
    place[0] = at;
    place
}

/// One where there is no step to measure.
pub(super) fn mean_step(coordinates: &[f64]) -> f64 {
    match coordinates {
        [first, .., last] => (last - first) / (coordinates.len() - 1) as f64,
        _ => 1.0,
    }
}

/// Trajectories of named fields. NaN marks what was not observed.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// The grid that all trajectories share.
    pub grid: Grid,
    /// The fields' names.
    pub fields: Vec<String>,
    /// `[sample, t, space..., field]`, in row-major order.
    pub values: ArrayD<f64>,
    /// For an estimate, the standard deviation of its draws, shaped as `values`.
    pub spread: Option<ArrayD<f64>>,
    /// For an estimate, the draws themselves: `[sample, draw, t, space..., field]`.
    pub draws: Option<ArrayD<f64>>,
    /// The names and units that its file gave.
    pub labels: Labels,
}

impl Dataset {
    /// Trajectories from values in the order `[sample, t, space..., field]`.
    pub fn new(grid: Grid, fields: Vec<String>, values: Vec<f64>) -> Self {
        let mut shape = [vec![1], grid.extents(), vec![fields.len()]].concat();
        shape[0] = values.len() / shape.iter().product::<usize>();
        let values = ArrayD::from_shape_vec(shape, values).expect("values fill whole trajectories");
        Self { grid, fields, values, spread: None, draws: None, labels: Labels::default() }
    }

    /// Reads all of a file whose names and lengths settle its layout.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(path.as_ref(), &Layout::default(), &())
    }

    /// Reads all of a file as `layout` says, noting whatever it had to assume.
    pub fn open_as(path: &Path, layout: &Layout, progress: &dyn Progress) -> Result<Self> {
        DataFile::open(path)?.dataset(layout, progress)?.load()
    }

    /// Fails unless a dataset of `fields` can be saved under the name `path`.
    pub fn check_name(path: &Path, fields: usize) -> Result<()> {
        let fits = fields == 1 || ending(path) != "npy";
        ensure!(fits, "{} can hold only one field; use .npz", path.display());
        Ok(())
    }

    /// Writes a file as [`LazyDataset::save`] does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        LazyDataset::from(self).save(path)
    }

    /// The same fields with other values, on `grid`.
    pub fn like(&self, grid: Grid, values: Vec<f64>) -> Self {
        let data = Self::new(grid, self.fields.clone(), values);
        Self { labels: self.labels.fitted(data.samples(), &data.grid), ..data }
    }

    /// The number of trajectories.
    pub fn samples(&self) -> usize {
        self.values.shape()[0]
    }

    /// The shape of one frame: `[space..., field]`.
    pub fn frame_shape(&self) -> &[usize] {
        &self.values.shape()[2..]
    }

    /// All values in row-major order.
    pub fn flat(&self) -> &[f64] {
        self.values.as_slice().expect("a dataset's values are in row-major order")
    }

    /// One trajectory's values in row-major order.
    pub fn trajectory(&self, sample: usize) -> &[f64] {
        let size = self.values.len() / self.samples();
        &self.flat()[sample * size..][..size]
    }

    /// One frame's values in row-major order.
    pub fn frame(&self, sample: usize, frame: usize) -> &[f64] {
        let size = self.frame_shape().iter().product::<usize>();
        &self.trajectory(sample)[frame * size..][..size]
    }

    /// One field, as `[sample, t, space...]`.
    pub fn field(&self, index: usize) -> ArrayViewD<'_, f64> {
        self.values.index_axis(Axis(self.values.ndim() - 1), index)
    }

    /// The mean and standard deviation of each field's finite values.
    pub fn moments(&self) -> Vec<(f64, f64)> {
        let moments = |index| {
            let field = self.field(index);
            let seen = || field.iter().filter(|value| value.is_finite());
            let count = seen().count().max(1) as f64;
            let mean = seen().sum::<f64>() / count;
            (mean, (seen().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
        };
        (0..self.fields.len()).map(moments).collect()
    }

    /// The values of some trajectories.
    pub fn subset(&self, samples: Range<usize>) -> Self {
        let values = self.values.slice_axis(Axis(0), Slice::from(samples.clone()));
        let labels = self.labels.of_samples(samples, self.samples());
        Self { labels, ..self.like(self.grid.clone(), values.iter().copied().collect()) }
    }

    /// The values with the fields in the order of `names`, which must be the same set.
    pub fn in_field_order(&self, names: &[String]) -> Result<Self> {
        let order: Option<Vec<usize>> =
            names.iter().map(|name| self.fields.iter().position(|own| own == name)).collect();
        let order = order.filter(|order| order.len() == self.fields.len()).with_context(|| {
            format!(
                "one has the fields {} and the other {}; pick and rename them with --field NEW=OLD",
                names.join(", "),
                self.fields.join(", ")
            )
        })?;
        let points = self.flat().chunks(order.len());
        let values = points.flat_map(|point| order.iter().map(|&field| point[field])).collect();
        Ok(Self { fields: names.to_vec(), ..self.like(self.grid.clone(), values) })
    }

    /// Fails unless this can be a history: at least two frames, and every value finite or masked.
    pub fn check_complete(&self) -> Result<()> {
        LazyDataset::from(self).check_complete()
    }

    /// Keeps a random `fraction` of each trajectory's unmasked points, with all fields at each.
    /// `noise` is relative to each field's standard deviation.
    pub fn observe(&self, fraction: f64, noise: f64, seed: u64) -> Result<Self> {
        ensure!(fraction > 0.0 && fraction <= 1.0, "the fraction must be above 0 and at most 1");
        let (fields, moments) = (self.fields.len(), self.moments());
        let (points, mask) = (self.trajectory(0).len() / fields, self.mask());
        let is_open =
            |point: &usize| mask[point * fields % mask.len()..][..fields].contains(&false);
        let open = Vec::from_iter((0..points).filter(is_open));
        let kept = ((fraction * open.len() as f64).round() as usize).max(1).min(open.len());
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut values = vec![f64::NAN; self.values.len()];
        for sample in 0..self.samples() {
            for chosen in rand::seq::index::sample(&mut random, open.len(), kept) {
                for (field, (_, deviation)) in moments.iter().enumerate() {
                    let at = (sample * points + open[chosen]) * fields + field;
                    let error: f64 = random.sample(rand_distr::StandardNormal);
                    values[at] = self.flat()[at] + noise * deviation * error;
                }
            }
        }
        Ok(self.like(self.grid.clone(), values))
    }
}

impl std::fmt::Display for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        LazyDataset::from(self).fmt(f)
    }
}
