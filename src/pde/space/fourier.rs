//! Fourier derivatives: the passes of the transform, the order in which they leave the modes, and
//! the symbols of operators.

use std::f64::consts::{PI, TAU};

use itertools::Itertools;
use rustfft::num_complex::Complex64;

use super::Mesh;
use super::mesh::Axis;

/// The largest prime that a butterfly takes.
const LARGEST_PRIME: usize = 13;

/// What a spectrum is multiplied by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// Derivatives for a step of one.
    pub orders: [usize; 3],
    pub inverse_laplacians: i32,
    pub is_filtered: bool,
    pub is_conjugate: bool,
}

impl Symbol {
    pub fn conjugate(self) -> Self {
        let is_imaginary = self.orders.iter().sum::<usize>() % 2 == 1;
        Self { is_conjugate: self.is_conjugate != is_imaginary, ..self }
    }
}

/// The symbol of a derivative at a wave of this `angle` in a step.
pub fn derivative(order: usize, angle: f64) -> Complex64 {
    // The shortest wave has no slope at the points.
    let is_lost = order % 2 == 1 && angle.abs() > PI - 1e-9;
    if is_lost { Complex64::ZERO } else { Complex64::new(0.0, angle).powu(order as u32) }
}

/// Hou and Li's (2007) dealiasing filter, which keeps a fifth more of the modes than the 2/3 rule.
pub fn filter(angle: f64) -> f64 {
    (-36.0 * (angle / PI).powi(36)).exp()
}

fn angle(wave: usize, points: usize) -> f64 {
    TAU * (if 2 * wave > points { wave as f64 - points as f64 } else { wave as f64 })
        / points as f64
}

/// A Fourier derivative along a periodic axis as a matrix, for where there is no transform. Odd
/// ones carry the filter, if they are to dealias.
pub fn derivative_matrix(points: usize, order: usize, dealiases: bool) -> Vec<f64> {
    let entry = |apart: usize| {
        let of_wave = |angle: f64| {
            let kept = if dealiases && order % 2 == 1 { filter(angle) } else { 1.0 };
            kept * (derivative(order, angle) * Complex64::cis(angle * apart as f64)).re
        };
        (0..points).map(|wave| of_wave(angle(wave, points))).sum::<f64>() / points as f64
    };
    let column = (0..points).map(entry).collect_vec();
    (0..points * points).map(|at| column[(at / points + points - at % points) % points]).collect()
}

/// Whether an axis of so many points can be transformed.
pub fn has_transform(points: usize) -> bool {
    let divide_out = |mut rest: usize, factor: usize| {
        while rest.is_multiple_of(factor) {
            rest /= factor;
        }
        rest
    };
    points > 1 && (2..=LARGEST_PRIME).fold(points, divide_out) == 1
}

/// One pass of butterflies along an axis, after which `rest` of it is still to be transformed.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub axis: usize,
    pub radix: usize,
    pub rest: usize,
}

/// The transform of a periodic mesh. Its first pass is the real one.
#[derive(Clone, Debug)]
pub struct Transform {
    pub passes: Vec<Pass>,
    axes: Vec<Axis>,
    /// Along each axis, the angle in a step of the wave at each place of a spectrum.
    pub angles: Vec<Vec<f64>>,
}

/// Every way to write `length` as a falling product of at most `count` factors up to `largest`.
fn factorisations(length: usize, largest: usize, count: usize) -> Vec<Vec<usize>> {
    if length == 1 {
        return vec![Vec::new()];
    }
    let firsts = (2..=largest).filter(|own| count > 0 && length.is_multiple_of(*own));
    let with = |first: usize| {
        factorisations(length / first, first, count - 1)
            .into_iter()
            .map(move |rest| [vec![first], rest].concat())
    };
    firsts.flat_map(with).collect()
}

impl Transform {
    /// The passes that take a `team` the fewest loads and stores, with butterflies up to `largest`.
    pub fn new(mesh: &Mesh, team: usize, largest: usize) -> Self {
        let (cells, first) = (mesh.cells(), mesh.axes[0].points);
        let turns = |items: usize| items.div_ceil(team);
        let cheapest = |length: usize, modes: usize| {
            // Code for a large butterfly costs its compilation.
            let cost = |radices: &Vec<usize>| {
                radices.iter().map(|own| (3 * turns(modes / own) + 1) * own).sum::<usize>()
            };
            let all = factorisations(length, largest.max(LARGEST_PRIME), 16).into_iter();
            all.map(|own| (cost(&own), own)).min().expect("the length has a transform")
        };
        let plan = |real: usize| {
            let modes = cells / real * (real / 2 + 1);
            let lengths = mesh
                .axes
                .iter()
                .enumerate()
                .map(|(axis, own)| own.points / if axis == 0 { real } else { 1 });
            let (costs, radices): (Vec<usize>, Vec<_>) =
                lengths.map(|own| cheapest(own, modes)).unzip();
            // The steps go over the modes a few times for each transform.
            (
                costs.iter().sum::<usize>()
                    + (2 * turns(cells / real) + 1) * real
                    + 4 * turns(modes),
                real,
                radices,
            )
        };
        let reals = (2..=largest.max(LARGEST_PRIME)).filter(|own| first.is_multiple_of(*own));
        let (_, real, mut radices) = reals.map(plan).min().expect("the length has a transform");
        // The symbol needs a pass after the real one.
        if radices.iter().all(Vec::is_empty) {
            radices[0].push(1);
        }
        radices[0].insert(0, real);

        let (mut passes, mut angles) = (Vec::new(), Vec::new());
        for (axis, radices) in radices.into_iter().enumerate() {
            let (points, mut waves, mut done) = (mesh.axes[axis].points, vec![0], 1);
            for radix in radices {
                let digits = if passes.is_empty() { radix / 2 + 1 } else { radix };
                waves = waves
                    .iter()
                    .cartesian_product(0..digits)
                    .map(|(wave, digit)| wave + digit * done)
                    .collect();
                done *= radix;
                passes.push(Pass { axis, radix, rest: points / done });
            }
            angles.push(waves.into_iter().map(|wave| angle(wave, points)).collect());
        }
        Self { passes, axes: mesh.axes.clone(), angles }
    }

    pub fn modes(&self) -> usize {
        self.angles.iter().map(Vec::len).product()
    }

    /// What the results of a pass are multiplied by, `[digit, rest]`. The first makes it all unitary.
    pub fn twiddles(&self, pass: usize) -> Vec<Complex64> {
        let Pass { radix, rest, .. } = self.passes[pass];
        let cells = self.axes.iter().map(|axis| axis.points as f64).product::<f64>();
        let size = if pass == 0 { cells.sqrt().recip() } else { 1.0 };
        let twiddle = |(digit, own): (usize, usize)| {
            Complex64::from_polar(size, -TAU * (digit * own) as f64 / (radix * rest) as f64)
        };
        (0..radix).cartesian_product(0..rest).map(twiddle).collect()
    }

    /// Its value at each mode.
    pub fn symbol(&self, symbol: Symbol) -> Vec<Complex64> {
        let mut all = vec![(Complex64::ONE, 0.0)];
        for (axis, angles) in self.angles.iter().enumerate() {
            let of_angle = |&angle: &f64| {
                let kept = if symbol.is_filtered { filter(angle) } else { 1.0 };
                (
                    derivative(symbol.orders[axis], angle) * kept,
                    -(angle / self.axes[axis].step).powi(2),
                )
            };
            let along = angles.iter().map(of_angle).collect_vec();
            all =
                all.iter().cartesian_product(&along).map(|(a, b)| (a.0 * b.0, a.1 + b.1)).collect();
        }
        let finished = |(value, laplacian): (Complex64, f64)| {
            let inverse = if laplacian == 0.0 { 0.0 } else { laplacian.recip() };
            (if symbol.is_conjugate { value.conj() } else { value })
                * inverse.powi(symbol.inverse_laplacians)
        };
        all.into_iter().map(finished).collect()
    }
}
