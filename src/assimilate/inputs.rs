//! Inputs: fields that are given everywhere, and are not estimated.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use ndarray::{ArcArray2, Array2, Array3, ArrayView2, Axis, s};

use crate::data::{Grid, Reading};
use crate::pde::hermite;

/// One input of a run.
#[derive(Clone)]
pub struct Input {
    /// The number of its field.
    pub field: usize,
    /// `[frame, point]`
    pub frames: ArcArray2<f64>,
}

/// The value and the rate `[time, 2, point]` that `frames` at `times` have at each of `wanted`, as
/// the solver sees them. They stay as they are after the last.
pub(super) fn between_frames(
    times: &[f64],
    frames: ArrayView2<'_, f64>,
    wanted: &[f64],
) -> Array3<f64> {
    let (last, mut all) = (times.len() - 1, Array3::zeros((wanted.len(), 2, frames.ncols())));
    if last == 0 {
        all.slice_mut(s![.., 0, ..]).assign(&frames.row(0));
        return all;
    }
    let nodes = hermite(times, &frames.iter().copied().collect_vec());
    let nodes = Array2::from_shape_vec((2 * times.len(), frames.ncols()), nodes)
        .expect("there is a value and a rate in each frame");
    for (mut own, &time) in izip!(all.outer_iter_mut(), wanted) {
        let first = times.partition_point(|&own| own <= time).clamp(1, last) - 1;
        let step = times[first + 1] - times[first];
        let b = ((time - times[first]) / step).clamp(0.0, 1.0);
        let (a, slope) = (1.0 - b, 6.0 * b * (1.0 - b) / step);
        let weights = ndarray::array![
            [a * a * (1.0 + 2.0 * b), step * a * a * b, b * b * (1.0 + 2.0 * a), -step * a * b * b],
            [-slope, a * (1.0 - 3.0 * b), slope, b * (1.0 - 3.0 * a)],
        ];
        own.assign(&weights.dot(&nodes.slice(s![2 * first..2 * first + 4, ..])));
    }
    all
}

impl Input {
    /// Gathers a `field` from `readings` on `grid`, at `times`. It must have whole frames that span
    /// the grid's own times, but for the values of a frame that are `masked`, which are zero.
    pub(super) fn gather(
        (field, name): (usize, &str),
        readings: &[Reading],
        (grid, masked): (&Grid, &[bool]),
        times: &[f64],
    ) -> Result<Self> {
        const REMEDY: &str = "an input must be given at every point of the grid, in every frame";
        let own = readings.iter().filter(|own| own.field == field).copied().collect_vec();
        let given = own.iter().map(|own| own.time).sorted_by(f64::total_cmp).dedup().collect_vec();
        ensure!(!given.is_empty(), "the readings lack the input {name}; {REMEDY}");
        let (first, last) = (given[0], given[given.len() - 1]);
        let slack = 0.1 * grid.frame_spacing();
        ensure!(
            first <= grid.times[0] + slack && last >= grid.times[grid.times.len() - 1] - slack,
            "the input {name} is given only from t = {first} to {last}; {REMEDY}"
        );
        let points: usize = grid.points().iter().product();
        let fields = masked.len() / points;
        let exists = |point: usize| !masked[point * fields + field];
        // Scattered rows would make as many frames as there are rows.
        let needed = given.len() * (0..points).filter(|&point| exists(point)).count();
        ensure!(2 * own.len() >= needed, "the input {name} has gaps; {REMEDY}");
        let values = Reading::snapped(&own, &given, &[grid.points(), vec![fields]].concat());
        let values = Array3::from_shape_vec((given.len(), points, fields), values)?;
        let mut frames = values.index_axis(Axis(2), field).to_owned();
        for ((frame, point), value) in frames.indexed_iter_mut() {
            let time = given[frame];
            ensure!(
                !value.is_nan() || !exists(point),
                "the input {name} has gaps at t = {time}; {REMEDY}"
            );
            *value = if value.is_nan() { 0.0 } else { *value };
        }
        let frames = between_frames(&given, frames.view(), times).index_axis_move(Axis(1), 0);
        Ok(Self { field, frames: frames.into_shared() })
    }

    /// That of a `trajectory` `[frame, point, field]` with so many `frames` and `fields`.
    pub(super) fn of_trajectory(
        field: usize,
        trajectory: &[f64],
        [frames, fields]: [usize; 2],
    ) -> Self {
        let values = trajectory[field..].iter().step_by(fields).copied().collect_vec();
        let frames = ArcArray2::from_shape_vec((frames, values.len() / frames), values);
        Self { field, frames: frames.expect("frames are whole") }
    }

    /// Its place in a `trajectory` of so many `fields`, from the first frame on.
    pub(super) fn within<'a, T>(
        &self,
        trajectory: &'a mut [T],
        fields: usize,
    ) -> impl Iterator<Item = &'a mut T> {
        trajectory[self.field..].iter_mut().step_by(fields)
    }
}
