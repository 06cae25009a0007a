//! Fills the gaps in frames, well enough to take statistics from them: smoothly in space, or by the
//! frames' own EOFs as in DINEOF (Beckers and Rixen, 2003), whichever restores hidden values better.

use itertools::{Itertools, iproduct, izip};
use ndarray::{Array1, Array2, Axis, Zip, s};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rayon::prelude::*;

use super::Space;
use super::linear::{normal, orthonormal, root_mean_square};

const SWEEPS: usize = 24;
/// The ranks that are tried in turn, and the iterations at each.
const RANKS: [usize; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48];
const ITERATIONS: usize = 10;
/// The share of the known values that is hidden to judge by.
const HIDDEN: f64 = 0.04;

fn neighbours(space: &Space, at: usize) -> impl Iterator<Item = usize> {
    iproduct!(0..space.axes(), [-1, 1]).filter_map(move |(axis, side)| space.beside(at, axis, side))
}

/// Fills the NaN of one frame from their edge inwards, and then smooths those that are not masked
/// towards the surface of least curvature.
fn fill_frame(space: &Space, around: &[Vec<usize>], frame: &mut [f64]) {
    let gaps = frame.iter().positions(|value| value.is_nan()).collect_vec();
    let mut edge = gaps.clone();
    while !edge.is_empty() {
        let mean = |&at: &usize| {
            let known = around[at].iter().map(|&other| frame[other]).filter(|own| !own.is_nan());
            let (sum, count) = known.fold((0.0, 0.0), |(sum, n), own| (sum + own, n + 1.0));
            (count > 0.0).then(|| (at, sum / count))
        };
        let filled = edge.iter().filter_map(mean).collect_vec();
        filled.iter().for_each(|&(at, value)| frame[at] = value);
        edge = filled
            .iter()
            .flat_map(|&(at, _)| &around[at])
            .copied()
            .filter(|&at| frame[at].is_nan())
            .collect();
        edge.sort_unstable();
        edge.dedup();
    }
    let open = gaps.into_iter().filter(|&at| !space.mask[at] && !frame[at].is_nan()).collect_vec();
    for &at in (0..SWEEPS).flat_map(|_| &open) {
        let laplacian =
            |at: usize| around[at].iter().map(|&other| frame[other] - frame[at]).sum::<f64>();
        let count = around[at].len() as f64;
        let twice =
            around[at].iter().map(|&other| laplacian(other)).sum::<f64>() - count * laplacian(at);
        frame[at] -= 1.4 * twice / (count * count + count).max(1.0);
    }
}

/// Fills each of `frames` smoothly. A field that one of them lacks comes from those on both sides.
pub(super) fn fill_smoothly(space: &Space, frames: &mut Array2<f64>) {
    if !frames.iter().any(|value| value.is_nan()) {
        return;
    }
    let around = (0..space.size()).map(|at| neighbours(space, at).collect()).collect_vec();
    let values = frames.as_slice_mut().expect("frames are contiguous");
    values.par_chunks_mut(space.size()).for_each(|frame| fill_frame(space, &around, frame));
    for field in 0..space.fields {
        let (lacking, known): (Vec<_>, Vec<_>) =
            (0..frames.nrows()).partition(|&row| frames[[row, field]].is_nan());
        for row in lacking {
            let after = known.partition_point(|&own| own < row);
            let sides = &known[after.saturating_sub(1)..known.len().min(after + 1)];
            let mean = frames
                .select(Axis(0), sides)
                .mean_axis(Axis(0))
                .unwrap_or(Array1::zeros(space.size()));
            frames
                .slice_mut(s![row, field..;space.fields])
                .assign(&mean.slice(s![field..;space.fields]));
        }
    }
}

/// Replaces the values of `filled` that are NaN in `gappy` by those of its leading EOFs, again and
/// again.
fn iterate(gappy: &Array2<f64>, filled: &mut Array2<f64>, basis: &mut Array2<f64>) {
    for _ in 0..ITERATIONS {
        let mean = filled.mean_axis(Axis(0)).expect("there are frames");
        let anomalies = &*filled - &mean;
        *basis = orthonormal(basis.dot(&anomalies.t()).dot(&anomalies).view());
        let smooth = anomalies.dot(&basis.t()).dot(basis) + mean;
        Zip::from(&mut *filled).and(gappy).and(&smooth).for_each(|value, known, &smooth| {
            *value = if known.is_nan() { smooth } else { *known };
        });
    }
}

/// The `frames` without their gaps, and the number of EOFs that restored hidden values best.
pub(super) fn filled(space: &Space, frames: &Array2<f64>) -> (Array2<f64>, usize) {
    // Values are hidden where another frame has a gap, so that they lie as the gaps do.
    let (mut random, mut thinned, mut hidden) =
        (ChaCha8Rng::seed_from_u64(0), frames.clone(), Vec::new());
    let enough = (HIDDEN * frames.iter().filter(|own| !own.is_nan()).count() as f64) as usize;
    for _ in 0..frames.nrows() {
        let [row, lender] = [(); 2].map(|()| random.random_range(0..frames.nrows()));
        let (lent, own) = (frames.row(lender), thinned.row(row));
        let these =
            (0..space.size()).filter(|&at| lent[at].is_nan() && !own[at].is_nan()).collect_vec();
        if hidden.len() < enough && these.len() < own.iter().filter(|own| !own.is_nan()).count() {
            these.iter().for_each(|&at| thinned[[row, at]] = f64::NAN);
            hidden.extend(these.into_iter().map(|at| [row, at]));
        }
    }
    let error = |filled: &Array2<f64>| {
        root_mean_square(&hidden.iter().map(|&at| filled[at] - frames[at]).collect_vec())
    };

    let [mut smooth, mut current] = [frames, &thinned].map(Array2::clone);
    fill_smoothly(space, &mut smooth);
    fill_smoothly(space, &mut current);
    let (smooth_error, mut best) =
        (error(&current), (f64::INFINITY, 0, Array2::zeros((0, 0)), Array2::zeros((0, 0))));
    let mut basis = Array2::zeros((0, space.size()));
    for rank in RANKS.into_iter().take_while(|rank| 2 * rank <= frames.nrows()) {
        let more = normal(&mut random, rank - basis.nrows(), space.size()) * 1e-2;
        basis.append(Axis(0), more.view()).expect("the rows are alike");
        iterate(&thinned, &mut current, &mut basis);
        if error(&current) < 0.99 * best.0 {
            best = (error(&current), rank, current.clone(), basis.clone());
        } else if rank > 2 * best.1 {
            break;
        }
    }
    let (least, rank, mut values, mut basis) = best;
    if least >= smooth_error {
        return (smooth, rank);
    }
    iterate(frames, &mut values, &mut basis);
    // Where no frame has a value, the EOFs know nothing.
    for (mut column, known) in izip!(values.columns_mut(), frames.columns()) {
        if known.iter().all(|own| own.is_nan()) {
            column.fill(f64::NAN);
        }
    }
    fill_smoothly(space, &mut values);
    (values, rank)
}
