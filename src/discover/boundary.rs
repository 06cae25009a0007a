//! Each axis's boundary: guessed from how the data behaves at its ends, and checked by simulation.

use anyhow::Result;
use ndarray::Axis;

use super::intervals::{Intervals, root_mean_square};
use crate::data::Dataset;
use crate::pde::{Boundary, Law};

/// Enough trajectories to tell.
const SAMPLES: usize = 32;

/// Sets the boundaries of `law` to the one `given`, or else to a guess.
pub(super) fn guess(law: &mut Law, data: &Dataset, noise: &[f64], given: Option<Boundary>) {
    let data = data.subset(0..data.samples().min(SAMPLES));
    let (dimensions, noise) = (data.grid.space.len(), root_mean_square(noise.iter().copied()));
    for axis in 0..dimensions {
        let repeats = data.repeats_end(axis);
        let kind = given.unwrap_or_else(|| guess_kind(&data, Axis(axis + 2), noise, repeats));
        law.boundary = law.boundary.with(axis, kind, dimensions);
        law.repeated_end[axis] = repeats && kind == Boundary::Periodic;
    }
}

/// `law` with whichever boundaries forecast `intervals` clearly better than its own.
pub(super) fn choose(mut law: Law, intervals: &Intervals) -> Result<Law> {
    use Boundary::{Fixed, Periodic, ZeroFlux};
    let (points, mut error) = (intervals.grid.points(), intervals.error_of(&law)?.0);
    for (axis, extent) in points.iter().enumerate() {
        let own = (law.boundary.along(axis), law.repeats_end(axis));
        let kinds = [(Periodic, false), (Periodic, true), (Fixed, false), (ZeroFlux, false)];
        for (kind, repeats) in kinds.into_iter().filter(|&other| other != own) {
            let mut rival =
                Law { boundary: law.boundary.with(axis, kind, points.len()), ..law.clone() };
            rival.repeated_end[axis] = repeats;
            let rival_error = intervals.error_of(&rival)?.0;
            // Gaining less than one point's share of the error may only be a matter of smoothing noise.
            if rival_error < error * (1.0 - 0.5 / *extent as f64) - 1e-6 {
                (law, error) = (rival, rival_error);
            }
        }
    }
    Ok(law)
}

fn guess_kind(data: &Dataset, axis: Axis, noise: f64, repeats: bool) -> Boundary {
    let extent = data.values.len_of(axis) as isize;
    let layer = |index: isize| data.values.index_axis(axis, index.rem_euclid(extent) as usize);
    let both = |measure: &dyn Fn(isize, isize) -> f64| measure(0, 1).hypot(measure(-1, -1));
    let motion = |index| root_mean_square(layer(index).diff(1, Axis(1)));
    let rise = |from, to| root_mean_square(&layer(to) - &layer(from));
    let bend =
        |index| root_mean_square(&layer(index - 1) + &layer(index + 1) - &layer(index) * 2.0);

    // Noise alone moves two ends by twice its deviation.
    let [ends, beside] = [0, 1].map(|depth| both(&|end, inwards| motion(end + depth * inwards)));
    if ends <= 0.01 * beside || (ends <= 2.2 * noise && beside > 1.2 * ends) {
        Boundary::Fixed
    } else if repeats
        || both(&|end, _| bend(end)) <= 2.0 * both(&|end, inwards| bend(end + 2 * inwards))
    {
        // The field is as smooth across the seam as beside it.
        Boundary::Periodic
    } else if both(&|end, i| rise(end, end + i)) <= 0.6 * both(&|end, i| rise(end + i, end + 2 * i))
    {
        Boundary::ZeroFlux
    } else {
        Boundary::Fixed
    }
}
