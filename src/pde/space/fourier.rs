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
    /// The factor of that which finishes the axis before.
    pub outer: usize,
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

/// Every way to write `length` as a product of as few factors up to `largest` as can be.
fn shortest_factorisations(length: usize, largest: usize) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new()];
    while all.iter().all(|own: &Vec<usize>| own.iter().product::<usize>() < length) {
        let longer = all
            .iter()
            .cartesian_product(2..=largest)
            .map(|(own, factor)| [&own[..], &[factor]].concat());
        // Only the order of the first matters, which may join the pass before.
        all = longer
            .filter(|own| length.is_multiple_of(own.iter().product()) && own[1..].is_sorted())
            .collect();
    }
    all.into_iter().filter(|own| own.iter().product::<usize>() == length).collect()
}

/// The `real` pass, and then those of the `radices` along each axis. Where an axis ends, its last pass
/// and the next one's first read the same places, and are joined if that is not too large.
fn passes_of(mesh: &Mesh, real: usize, radices: &[Vec<usize>], largest: usize) -> Vec<Pass> {
    let complex = radices.iter().enumerate().flat_map(|(axis, own)| {
        (0..own.len()).map(move |at| Pass {
            axis,
            radix: own[at],
            outer: 1,
            rest: own[at + 1..].iter().product(),
        })
    });
    let joined =
        |a: Pass, b: Pass| match a.axis != b.axis && a.outer == 1 && a.radix * b.radix <= largest {
            true => Ok(Pass { radix: a.radix * b.radix, outer: a.radix, ..b }),
            false => Err((a, b)),
        };
    let first = Pass { axis: 0, radix: real, outer: 1, rest: mesh.axes[0].points / real };
    // The symbol needs a pass after the real one.
    [first]
        .into_iter()
        .chain(complex.coalesce(joined))
        .pad_using(2, |_| Pass { radix: 1, ..first })
        .collect()
}

impl Transform {
    /// The passes that take a `team` the fewest loads and stores, with butterflies up to `largest`.
    pub fn new(mesh: &Mesh, team: usize, largest: usize) -> Self {
        let (cells, first) = (mesh.cells(), mesh.axes[0].points);
        let (largest, turns) = (largest.max(LARGEST_PRIME), |items: usize| items.div_ceil(team));
        let plans = |real: usize| {
            let lengths = mesh
                .axes
                .iter()
                .enumerate()
                .map(|(axis, own)| own.points / if axis == 0 { real } else { 1 });
            lengths
                .map(|own| shortest_factorisations(own, largest))
                .collect_vec()
                .into_iter()
                .multi_cartesian_product()
                .map(move |own| (real, own))
        };
        let cost = |(real, radices): &(usize, Vec<Vec<usize>>)| {
            let modes = cells / real * (real / 2 + 1);
            // Code for a large butterfly costs its compilation, and the steps go over the modes a few times.
            let of_pass = |radix: usize, items: usize| (2 * turns(items) + 1) * radix;
            let complex = passes_of(mesh, *real, radices, largest)
                .into_iter()
                .skip(1)
                .map(|own| of_pass(own.radix, modes / own.radix));
            // A line can stay in registers if each invocation has one real butterfly.
            let is_resident =
                matches!(&radices[..], [line] if line.len() <= 1 && cells / real <= team);
            (
                !is_resident,
                complex.sum::<usize>() + of_pass(*real, cells / real) / 2 + 2 * turns(modes),
            )
        };
        let reals = (2..=largest).filter(|own| first.is_multiple_of(*own));
        let (real, radices) =
            reals.flat_map(plans).min_by_key(cost).expect("the lengths have a transform");
        let angles = |(axis, radices): (usize, &Vec<usize>)| {
            let (mut waves, mut done) =
                if axis == 0 { ((0..=real / 2).collect_vec(), real) } else { (vec![0], 1) };
            for &radix in radices {
                waves = waves
                    .iter()
                    .cartesian_product(0..radix)
                    .map(|(wave, digit)| wave + digit * done)
                    .collect();
                done *= radix;
            }
            waves.into_iter().map(|wave| angle(wave, done)).collect()
        };
        let angles = radices.iter().enumerate().map(angles).collect();
        Self { passes: passes_of(mesh, real, &radices, largest), axes: mesh.axes.clone(), angles }
    }

    pub fn modes(&self) -> usize {
        self.angles.iter().map(Vec::len).product()
    }

    /// What the results of a pass are multiplied by, `[digit, rest]`.
    pub fn twiddles(&self, pass: usize) -> Vec<Complex64> {
        let Pass { radix, outer, rest, .. } = self.passes[pass];
        let radix = radix / outer;
        let twiddle = |(digit, own): (usize, usize)| {
            Complex64::cis(-TAU * (digit * own) as f64 / (radix * rest) as f64)
        };
        (0..radix).cartesian_product(0..rest).map(twiddle).collect()
    }

    /// A power of i, and the real number that multiplies it at each mode.
    pub fn symbol(&self, symbol: Symbol) -> (Complex64, Vec<f64>) {
        let phase = Complex64::I.powu(symbol.orders.iter().sum::<usize>() as u32);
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
            (value * phase.conj()).re * inverse.powi(symbol.inverse_laplacians)
        };
        (
            if symbol.is_conjugate { phase.conj() } else { phase },
            all.into_iter().map(finished).collect(),
        )
    }
}
