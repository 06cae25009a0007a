//! Scattered readings of some trajectories, at any places and times.

use anyhow::{Result, ensure};
use itertools::Itertools;
use ndarray::Slice;
use ordered_float::OrderedFloat;

use super::{Dataset, Grid, Labels, unravel};

/// One value of one field.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// When, in the data's units.
    pub time: f64,
    /// Where, in steps of the grid from its first point. It is zero along an axis that the grid
    /// lacks.
    pub place: [f64; 3],
    /// The number of the field.
    pub field: usize,
    /// What was read.
    pub value: f64,
    /// Its line in a table, or zero.
    pub row: u64,
}

/// The readings of each trajectory, and the frames on which they are to be filled in.
#[derive(Clone, Debug)]
pub struct Readings {
    /// The grid of the result.
    pub grid: Grid,
    /// The fields' names.
    pub fields: Vec<String>,
    /// The names and units for the result.
    pub labels: Labels,
    /// The readings of each trajectory.
    pub samples: Vec<Vec<Reading>>,
}

impl Reading {
    /// All that tells it from another reading, as something to sort and compare by.
    pub(crate) fn key(&self) -> [OrderedFloat<f64>; 6] {
        let [x, y, z] = self.place;
        [self.time, x, y, z, self.field as f64, self.value].map(OrderedFloat)
    }

    /// The nearest frame at `times`.
    pub fn frame(&self, times: &[f64]) -> usize {
        let after = times.partition_point(|&time| time < self.time).min(times.len() - 1);
        after - usize::from(after > 0 && self.time - times[after - 1] < times[after] - self.time)
    }

    /// The nearest value of a frame `[space..., field]`.
    pub fn offset(&self, shape: &[usize]) -> usize {
        let (fields, points) = shape.split_last().expect("a frame has fields");
        let nearest =
            |cell, (place, &n): (&f64, &usize)| cell * n + (place.round() as usize).min(n - 1);
        self.place.iter().zip(points).fold(0, nearest) * fields + self.field
    }

    /// Frames of this `shape` that hold the mean of the `readings` nearest to each value, or NaN.
    pub fn snapped(readings: &[Reading], times: &[f64], shape: &[usize]) -> Vec<f64> {
        let size: usize = shape.iter().product();
        let mut sums = vec![(0.0, 0.0); times.len() * size];
        for reading in readings {
            let (sum, count) = &mut sums[reading.frame(times) * size + reading.offset(shape)];
            (*sum, *count) = (*sum + reading.value, *count + 1.0);
        }
        sums.into_iter().map(|(sum, count)| sum / count).collect()
    }
}

impl From<&Dataset> for Readings {
    /// The values that are not NaN.
    fn from(data: &Dataset) -> Self {
        let (size, fields) = (data.frame(0, 0).len(), data.fields.len());
        let points = data.grid.box_points();
        let reading = |(at, &value): (usize, &f64)| {
            let place = unravel(at % size / fields, points).map(|index| index as f64);
            Reading { time: data.grid.times[at / size], place, field: at % fields, value, row: 0 }
        };
        let of_sample = |sample: usize| {
            let values = data.trajectory(sample).iter().enumerate();
            values.filter(|(_, value)| !value.is_nan()).map(reading).collect()
        };
        Self {
            grid: data.grid.clone(),
            fields: data.fields.clone(),
            labels: data.labels.clone(),
            samples: (0..data.samples()).map(of_sample).collect(),
        }
    }
}

impl Readings {
    /// The same readings, to be filled in at other `times`, which must span them.
    pub fn at_times(self, times: Vec<f64>) -> Result<Self> {
        let grid = Grid { times, ..self.grid };
        let (first, last) = (grid.times[0], grid.times[grid.times.len() - 1]);
        let slack = 0.1 * grid.frame_spacing();
        for Reading { time, .. } in self.samples.iter().flatten() {
            let is_spanned = (first - slack..=last + slack).contains(time);
            ensure!(
                is_spanned,
                "a reading at t = {time} is not between {first} and {last}; widen --times"
            );
        }
        Ok(Self { grid, ..self })
    }

    /// The same readings on their grid turned to run as `other` does.
    pub(crate) fn directed_as(mut self, other: &Grid) -> Self {
        let steps = self.grid.spacing().into_iter().zip(other.spacing());
        for axis in steps.positions(|(ours, theirs)| ours * theirs < 0.0) {
            self.grid.space[axis].reverse();
            self.labels = self.labels.sliced(&self.grid, axis, Slice::new(0, None, -1));
            let last = (self.grid.space[axis].len() - 1) as f64;
            self.samples
                .iter_mut()
                .flatten()
                .for_each(|own| own.place[axis] = last - own.place[axis]);
        }
        self
    }

    /// The readings as a dataset, each at its nearest point and frame.
    pub fn snapped(&self) -> Dataset {
        let shape = [self.grid.points(), vec![self.fields.len()]].concat();
        let values =
            self.samples.iter().flat_map(|own| Reading::snapped(own, &self.grid.times, &shape));
        let data = Dataset::new(self.grid.clone(), self.fields.clone(), values.collect_vec());
        Dataset { labels: self.labels.clone(), ..data }
    }
}
