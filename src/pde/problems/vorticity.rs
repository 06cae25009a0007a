//! Forced two-dimensional flow on the periodic unit square:
//! w_t + velocity . grad w = viscosity laplace w + 0.1 (sin + cos)(2 pi (x + y)).
//!
//! It is pseudo-spectral with 2/3 dealiasing, and steps by fourth-order Runge-Kutta with the viscous
//! decay taken exactly. Each step uses the coarsest grid that holds the flow, up to the finest allowed.

use std::f64::consts::{SQRT_2, TAU};

use anyhow::{Result, ensure};
use ndarray::{Array2, Zip};
use rand::{RngExt, rngs::ChaCha8Rng};
use rustfft::{FftDirection, FftPlanner, num_complex::Complex64};

use super::both_ways;

/// The Fourier coefficients of a field, in the order of a transform.
type Modes = Array2<Complex64>;

/// A grid holds the flow if what lies beyond it is this small a part of the whole.
const NEGLIGIBLE: f64 = 1e-5;
/// The longest step, and the most radians that the finest mode may be carried in one.
const LONGEST_STEP: f64 = 0.1;
const COURANT: f64 = 2.0;
/// The forcing's coefficient at the wave vector (1, 1).
const FORCING: Complex64 = Complex64::new(0.05, -0.05);

/// A flow at one time.
pub struct Flow {
    modes: Modes,
    viscosity: f64,
    finest: usize,
    planner: FftPlanner<f64>,
}

fn wave_number(index: usize, points: usize) -> isize {
    if 2 * index < points { index as isize } else { index as isize - points as isize }
}

/// An array of `value` at each wave vector.
fn over_waves<T>(points: usize, value: impl Fn(f64, f64) -> T) -> Array2<T> {
    let number = |index| wave_number(index, points) as f64;
    Array2::from_shape_fn((points, points), |(k, l)| value(number(k), number(l)))
}

/// The modes on another grid. Those that it cannot hold fold onto their aliases if `fold`, and are
/// otherwise dropped.
fn regridded(modes: &Modes, points: usize, fold: bool) -> Modes {
    let mut other = Modes::zeros((points, points));
    for ((k, l), value) in modes.indexed_iter() {
        let wave = [k, l].map(|index| wave_number(index, modes.nrows()));
        if fold || wave.iter().all(|number| 2 * number.unsigned_abs() < points) {
            other[wave.map(|number| number.rem_euclid(points as isize) as usize)] += value;
        }
    }
    other
}

impl Flow {
    /// The flow with `vorticity` on a square grid, to be solved on at most `finest` points a side.
    pub fn new(vorticity: &Array2<f64>, finest: usize, viscosity: f64) -> Self {
        let mut flow =
            Self { modes: Modes::default((0, 0)), viscosity, finest, planner: FftPlanner::new() };
        let values = vorticity
            .t()
            .as_standard_layout()
            .mapv(|w| Complex64::from(w / vorticity.len() as f64));
        flow.modes = regridded(&flow.transform(values, FftDirection::Forward), finest, false);
        flow
    }

    /// A flow from a Gaussian field of covariance 7^3 (49 - laplace)^-2.5, with no mean.
    pub fn random(finest: usize, viscosity: f64, random: &mut ChaCha8Rng) -> Self {
        let amplitude = |k: f64, l: f64| {
            SQRT_2 * 7f64.powf(1.5) * (TAU * TAU * (k * k + l * l) + 49.0).powf(-1.25)
        };
        let mut normal = || random.sample::<f64, _>(rand_distr::StandardNormal);
        let mut modes =
            over_waves(finest, amplitude).mapv(|size| size * Complex64::new(normal(), normal()));
        modes[[0, 0]] = Complex64::ZERO;
        let mut complex = Self { modes, viscosity, finest, planner: FftPlanner::new() };
        Self::new(&complex.sample(finest), finest, viscosity)
    }

    /// Fields on the grid are transposed, which spares each transform a pass.
    fn transform(&mut self, x: Modes, direction: FftDirection) -> Modes {
        let plan = self.planner.plan_fft(x.nrows(), direction);
        both_ways(x, |rows| plan.process(rows))
    }

    /// The vorticity at `points` along each axis.
    pub fn sample(&mut self, points: usize) -> Array2<f64> {
        let modes = regridded(&self.modes, points, true);
        self.transform(modes, FftDirection::Inverse).t().mapv(|value| value.re)
    }

    fn choose_grid(&mut self) {
        let points = self.modes.nrows();
        let mut shells = vec![0.0; points / 2 + 1];
        for ((k, l), value) in self.modes.indexed_iter() {
            shells[k.min(points - k).max(l.min(points - l))] += value.norm_sqr();
        }
        let mut spare = NEGLIGIBLE.powi(2) * shells.iter().sum::<f64>();
        let highest = shells.iter().rposition(|energy| {
            spare -= energy;
            spare < 0.0
        });
        // Dealiasing keeps a third, and the flow needs a margin to grow into.
        let needed = 7 * (highest.unwrap_or(0) + 1) / 2;
        let sizes = (4..).flat_map(|power| [2 << power, 3 << power]);
        let chosen = sizes.take_while(|&size| size < self.finest).find(|&size| size >= needed);
        if chosen.unwrap_or(self.finest) != points {
            self.modes = regridded(&self.modes, chosen.unwrap_or(self.finest), false);
        }
    }

    /// The rate of change without viscosity, and the flow's highest speed along both axes together.
    fn rate(&mut self, modes: &Modes, factors: &Factors) -> (Modes, f64) {
        // Each transform carries two real fields, as the parts of a complex one.
        let velocity = self.transform(modes * &factors.velocity, FftDirection::Inverse);
        let mut product = self.transform(modes * &factors.gradient, FftDirection::Inverse);
        let mut speed = 0f64;
        Zip::from(&mut product).and(&velocity).for_each(|slope, v| {
            speed = speed.max(v.l1_norm());
            *slope = (v.re * slope.re + v.im * slope.im).into();
        });
        let mut rate = self.transform(product, FftDirection::Forward) * &factors.advection;
        let last = rate.nrows() - 1;
        rate[[1, 1]] += FORCING;
        rate[[last, last]] += FORCING.conj();
        (rate, speed)
    }

    /// Moves the flow on by `time`.
    pub fn advance(&mut self, mut time: f64) -> Result<()> {
        let mut factors = Factors::new(1);
        while time > 0.0 {
            self.choose_grid();
            let (w, points) = (self.modes.clone(), self.modes.nrows());
            if factors.advection.nrows() != points {
                factors = Factors::new(points);
            }
            let (a, speed) = self.rate(&w, &factors);
            let stable = LONGEST_STEP.min(COURANT / (TAU * points as f64 / 3.0 * speed));
            ensure!(stable > 1e-7 && w.sum().is_finite(), "the flow blew up; raise the viscosity");
            let h = time / (time / stable).ceil();
            let along = |index| {
                (-self.viscosity * h / 2.0 * (TAU * wave_number(index, points) as f64).powi(2))
                    .exp()
            };
            let along = Vec::from_iter((0..points).map(along));
            let decay = Array2::from_shape_fn(w.dim(), |(k, l)| along[k] * along[l]);
            let stage = |slope: &Modes, mix: fn(Complex64, Complex64, f64) -> Complex64| {
                Zip::from(&w).and(slope).and(&decay).map_collect(|&w, &k, &e| mix(w, h * k, e))
            };
            let (b, _) = self.rate(&stage(&a, |w, k, e| e * (w + k / 2.0)), &factors);
            let (c, _) = self.rate(&stage(&b, |w, k, e| e * w + k / 2.0), &factors);
            let (d, _) = self.rate(&stage(&c, |w, k, e| e * (e * w + k)), &factors);
            (Zip::from(&mut self.modes).and(&a).and(&b).and(&c).and(&d).and(&decay)).for_each(
                |w, a, b, c, d, e| {
                    *w = e * (e * (*w + h / 6.0 * a) + h / 3.0 * (b + c)) + h / 6.0 * d
                },
            );
            time -= h;
        }
        Ok(())
    }
}

/// What multiplies each mode on one grid.
struct Factors {
    /// To u + i v, through the stream function.
    velocity: Modes,
    /// To w_x + i w_y.
    gradient: Modes,
    /// From the transformed product to the rate: its sign, normalisation and dealiasing.
    advection: Array2<f64>,
}

impl Factors {
    fn new(points: usize) -> Self {
        let kept = |k: f64, l: f64| f64::from(3.0 * k.abs().max(l.abs()) < points as f64);
        Self {
            velocity: over_waves(points, |k, l| {
                Complex64::new(k, l) / (TAU * (k * k + l * l).max(1.0))
            }),
            gradient: over_waves(points, |k, l| TAU * Complex64::new(-l, k)),
            advection: over_waves(points, |k, l| -kept(k, l) / (points * points) as f64),
        }
    }
}
