//! A first guess at each axis's boundary, from how the data behaves at its ends.

use ndarray::Axis;

use super::intervals::root_mean_square;
use crate::data::Dataset;
use crate::pde::{Boundaries, Boundary};

/// Enough trajectories to tell.
const SAMPLES: usize = 32;

pub(super) fn guess_boundaries(data: &Dataset) -> Boundaries {
    let data = data.subset(0..data.samples().min(SAMPLES));
    let dimensions = data.grid.space.len();
    (0..dimensions).fold(Boundaries::All(Boundary::Periodic), |boundaries, axis| {
        boundaries.with(axis, guess(&data, Axis(axis + 2)), dimensions)
    })
}

fn guess(data: &Dataset, axis: Axis) -> Boundary {
    let extent = data.values.len_of(axis) as isize;
    let layer = |index: isize| data.values.index_axis(axis, index.rem_euclid(extent) as usize);
    let both = |measure: &dyn Fn(isize, isize) -> f64| measure(0, 1).hypot(measure(-1, -1));
    let motion = |index| root_mean_square(layer(index).diff(1, Axis(1)));
    let rise = |from, to| root_mean_square(&layer(to) - &layer(from));
    let bend =
        |index| root_mean_square(&layer(index - 1) + &layer(index + 1) - &layer(index) * 2.0);

    if both(&|end, _| motion(end)) <= 0.01 * both(&|end, inwards| motion(end + inwards)) {
        Boundary::Fixed
    } else if both(&|end, _| bend(end)) <= 2.0 * both(&|end, inwards| bend(end + 2 * inwards)) {
        // The field is as smooth across the seam as beside it.
        Boundary::Periodic
    } else if both(&|end, i| rise(end, end + i)) <= 0.6 * both(&|end, i| rise(end + i, end + 2 * i))
    {
        Boundary::ZeroFlux
    } else {
        Boundary::Fixed
    }
}
