//! Darcy flow, -div(a grad u) = f on the unit square with u = 0 on its edge.

use std::f64::consts::{PI, SQRT_2};

use ndarray::{Array2, Zip, s};
use rand::{RngExt, rngs::ChaCha8Rng};
use rustdct::DctPlanner;

use super::both_ways;

/// The permeability where the random field is positive, and elsewhere.
const PHASES: [f64; 2] = [12.0, 3.0];
/// The iteration ends when its error has fallen by this factor: about the rounding of f32.
const TOLERANCE: f64 = 1e-7;

/// A medium of two phases, from a Gaussian field of covariance (9 - laplace)^-2.
pub fn random_medium(points: usize, random: &mut ChaCha8Rng) -> Array2<f64> {
    // The transform halves the constant along an axis, where an orthonormal one divides by root 2.
    let weight = |k: usize| if k == 0 { SQRT_2 } else { 1.0 };
    let mut modes = Array2::from_shape_fn((points, points), |(k, l)| {
        let normal: f64 = random.sample(rand_distr::StandardNormal);
        normal * weight(k) * weight(l) / (PI * PI * (k * k + l * l) as f64 + 9.0)
    });
    modes[[0, 0]] = 0.0;
    let cosine = DctPlanner::new().plan_dct3(points);
    let field =
        both_ways(modes, |all| all.chunks_mut(points).for_each(|row| cosine.process_dct3(row)));
    field.mapv(|value| PHASES[usize::from(value <= 0.0)])
}

fn with_edges(inner: &Array2<f64>) -> Array2<f64> {
    let mut whole = Array2::zeros((inner.nrows() + 2, inner.ncols() + 2));
    whole.slice_mut(s![1..=inner.nrows(), 1..=inner.ncols()]).assign(inner);
    whole
}

/// The five-point operator times the square of the step, at the inner points `u`. A face has the
/// mean of the permeabilities on its two sides.
fn outflow(a: &Array2<f64>, u: &Array2<f64>) -> Array2<f64> {
    let (whole, mut sum) = (with_edges(u), Array2::zeros(u.dim()));
    let from = |i: usize, j: usize| s![i..i + u.nrows(), j..j + u.ncols()];
    for side in [from(0, 1), from(2, 1), from(1, 0), from(1, 2)] {
        (Zip::from(&mut sum).and(u).and(a.slice(from(1, 1))))
            .and(whole.slice(side))
            .and(a.slice(side))
            .for_each(|sum, u, a, other_u, other_a| *sum += (a + other_a) / 2.0 * (u - other_u));
    }
    sum
}

/// The pressure for the positive permeability `a` and the `source`, all on one square grid that
/// includes the edges.
///
/// Conjugate gradients are preconditioned by the solution for a uniform medium, which sine
/// transforms give, so their number depends on the contrast and not on the grid.
pub fn pressure(a: &Array2<f64>, source: &Array2<f64>) -> Array2<f64> {
    let (inner, step) = (a.nrows() - 2, 1.0 / (a.nrows() - 1) as f64);
    let sine = DctPlanner::new().plan_dst1(inner);
    let mut scratch = vec![0.0; sine.get_scratch_len()];
    let mut transform = |x| {
        both_ways(x, |all: &mut [f64]| {
            for row in all.chunks_mut(inner) {
                // The transform leaves the ends of its odd extension as it finds them.
                scratch.fill(0.0);
                sine.process_dst1_with_scratch(row, &mut scratch);
            }
        })
    };
    let along = |k: usize| 1.0 - (PI * step * (k + 1) as f64).cos();
    let eigenvalues = Array2::from_shape_fn((inner, inner), |(k, l)| along(k) + along(l));
    let mut precondition = |residual: &Array2<f64>| {
        let modes = transform(residual.clone()) / &eigenvalues;
        transform(modes)
    };
    let dot = |x: &Array2<f64>, y: &Array2<f64>| x.flatten().dot(&y.flatten());

    let mut u = Array2::zeros((inner, inner));
    let mut residual =
        Array2::from_shape_fn(u.dim(), |(i, j)| source[[i + 1, j + 1]] * step * step);
    let mut direction = precondition(&residual);
    let mut size = dot(&residual, &direction);
    let enough = size * TOLERANCE.powi(2);
    while size > enough {
        let change = outflow(a, &direction);
        let length = size / dot(&direction, &change);
        u.scaled_add(length, &direction);
        residual.scaled_add(-length, &change);
        let correction = precondition(&residual);
        let next = dot(&residual, &correction);
        (direction, size) = (direction * (next / size) + correction, next);
    }
    with_edges(&u)
}
