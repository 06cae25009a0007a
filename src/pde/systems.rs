//! The built-in systems: their true equations, grids and random initial states.

use std::f64::consts::{PI, TAU};

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use ndarray::Array1;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rustfft::num_complex::Complex64;

use super::simulate::simulate_some;
use super::{Boundary, Law, Outcome, SimulateOptions};
use crate::assets;
use crate::data::{Dataset, Grid};
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::DType;

/// The highest wave number of an initial state on the plane.
const WAVES: i32 = 3;

/// A system that trajectories can be generated for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// Two opposed bumps that steepen and merge, on 128 points with fixed ends.
    Burgers,
    /// Waves on a surface that starts at rest, on 64 x 64 periodic points.
    ShallowWater,
    /// A viscous flow under a constant force, with no pressure, on 64 x 64 periodic points.
    NavierStokes,
    /// Vortices that stir each other and decay, on 64 x 64 periodic points.
    Incompressible,
    /// Waves that grow into chaos, on 128 periodic points.
    KuramotoSivashinsky,
    /// A string that is let go from rest, on 128 points with fixed ends.
    Wave,
    /// Two phases that separate, on 32 x 32 x 32 periodic points.
    ReactionDiffusion,
}

/// How to generate trajectories.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    /// The points along each axis. By default the system's own.
    pub points: Option<usize>,
    /// How to solve. For the paper's systems, tolerances that are left out are those of its Table 3.
    pub solver: SimulateOptions,
    /// Seeds the initial states.
    pub seed: u64,
}

/// `count` points from zero in steps of `1 / divisions`.
fn fractions(count: usize, divisions: usize) -> Vec<f64> {
    (0..count).map(|index| index as f64 / divisions as f64).collect()
}

fn two_bumps(x: &[f64], random: &mut ChaCha8Rng) -> Vec<f64> {
    let mut bump = |centres: std::ops::Range<f64>| {
        let height = random.random_range(0.0..2.0);
        let (centre, width) = (random.random_range(centres), random.random_range(0.05..0.15));
        move |x: f64| height * (-0.5 * ((x - centre) / width).powi(2)).exp()
    };
    let (rise, dip) = (bump(0.2..0.4), bump(0.6..0.8));
    x.iter().map(|&x| rise(x) - dip(x)).collect()
}

/// A sum of waves with normal amplitudes on a periodic grid, up to the `highest` wave number along
/// each axis.
fn random_waves(grid: &Grid, highest: i32, random: &mut ChaCha8Rng) -> Vec<f64> {
    let points = grid.points();
    let mut sum = vec![0.0; points.iter().product()];
    for numbers in points.iter().map(|_| -highest..=highest).multi_cartesian_product() {
        let [a, b]: [f64; 2] = std::array::from_fn(|_| random.sample(rand_distr::StandardNormal));
        let times_axis = |wave: Vec<Complex64>, (number, &count): (i32, &usize)| {
            let turn = |x: f64| Complex64::cis(TAU * f64::from(number) * x);
            let along = fractions(count, count).into_iter().map(turn).collect_vec();
            iproduct!(wave, &along).map(|(before, own)| before * own).collect()
        };
        let wave = numbers.into_iter().zip(&points).fold(vec![Complex64::ONE], times_axis);
        sum.iter_mut().zip(wave).for_each(|(sum, own)| *sum += a * own.re + b * own.im);
    }
    sum
}

/// Random waves that run from 0 to 1.
fn random_surface(grid: &Grid, random: &mut ChaCha8Rng) -> Vec<f64> {
    let surface = random_waves(grid, WAVES, random);
    let (low, high) = surface.iter().copied().minmax().into_option().unwrap_or((0.0, 1.0));
    surface.iter().map(|height| (height - low) / (high - low)).collect()
}

/// The `values` with no mean, and with this standard `deviation`.
fn with_deviation(values: Vec<f64>, deviation: f64) -> Vec<f64> {
    let values = Array1::from(values);
    ((&values - values.mean().unwrap_or(0.0)) * deviation / values.std(0.0)).to_vec()
}

/// The first modes of a string of length one, with normal amplitudes that fall as they rise.
fn random_string(x: &[f64], random: &mut ChaCha8Rng) -> Vec<f64> {
    let amplitudes: [f64; 6] = std::array::from_fn(|_| random.sample(rand_distr::StandardNormal));
    let mode = |number: i32, x: f64| (PI * f64::from(number) * x).sin() / f64::from(number);
    x.iter().map(|&x| (1..).zip(amplitudes).map(|(own, size)| size * mode(own, x)).sum()).collect()
}

impl System {
    /// Those of the PDE-guidance paper, which have a recipe and published figures.
    pub const OF_THE_PAPER: [Self; 3] = [Self::Burgers, Self::ShallowWater, Self::NavierStokes];

    /// The name of its built-in equation, and of any recipe.
    pub fn name(self) -> &'static str {
        match self {
            Self::Burgers => "burgers",
            Self::ShallowWater => "shallow-water",
            Self::NavierStokes => "navier-stokes",
            Self::Incompressible => "incompressible",
            Self::KuramotoSivashinsky => "kuramoto-sivashinsky",
            Self::Wave => "wave",
            Self::ReactionDiffusion => "reaction-diffusion",
        }
    }

    /// The fields of its data, which leave out the rate of a `u_tt`.
    pub fn fields(self) -> Vec<String> {
        let law = self.law();
        let own = (0..law.fields.len()).filter(|&field| law.rate_of(field).is_none());
        own.map(|field| law.fields[field].clone()).collect()
    }

    /// The true equation.
    pub fn law(self) -> Law {
        let text = assets::built_in(&assets::EQUATIONS, self.name());
        text.and_then(|text| text.parse().ok()).expect("each system has a built-in equation")
    }

    fn grid(self, points: Option<usize>) -> Grid {
        let (axes, usual, length, frames, per_time) = match self {
            Self::Burgers => (1, 128, 1.0, 16, 15),
            Self::ShallowWater | Self::NavierStokes => (2, 64, 1.0, 16, 150),
            Self::Incompressible => (2, 64, TAU, 16, 5),
            Self::KuramotoSivashinsky => (1, 128, 32.0, 64, 2),
            Self::Wave => (1, 128, 1.0, 64, 63),
            Self::ReactionDiffusion => (3, 32, 1.0, 16, 15),
        };
        let points = points.unwrap_or(usual);
        let has_ends = self.law().boundary.along(0) != Boundary::Periodic;
        let shares = fractions(points, points - usize::from(has_ends));
        Grid {
            times: fractions(frames, per_time),
            space: vec![shares.iter().map(|own| own * length).collect(); axes],
        }
    }

    fn initial_state(self, grid: &Grid, random: &mut ChaCha8Rng) -> Vec<f64> {
        match self {
            Self::Burgers => two_bumps(&grid.space[0], random),
            Self::ShallowWater => {
                random_surface(grid, random).into_iter().flat_map(|h| [h, 0.0, 0.0]).collect()
            }
            Self::NavierStokes => {
                random_surface(grid, random).into_iter().flat_map(|u| [u, u]).collect()
            }
            Self::Incompressible => with_deviation(random_waves(grid, WAVES, random), 1.5),
            Self::KuramotoSivashinsky => with_deviation(random_waves(grid, 5, random), 1.0),
            Self::Wave => random_string(&grid.space[0], random),
            Self::ReactionDiffusion => with_deviation(random_waves(grid, 2, random), 0.4),
        }
    }

    /// `options` with any tolerances of the paper's Table 3 where they have none.
    pub fn solver_options(self, options: &SimulateOptions) -> SimulateOptions {
        let (rtol, atol) = match self {
            Self::Burgers => (1e-10, 1e-12),
            Self::ShallowWater => (1e-8, 1e-10),
            Self::NavierStokes => (1e-9, 1e-10),
            _ => return options.clone(),
        };
        SimulateOptions {
            rtol: options.rtol.or(Some(rtol)),
            atol: options.atol.or(Some(atol)),
            ..options.clone()
        }
    }

    /// Simulates `samples` trajectories from random initial states.
    pub fn generate(
        self,
        gpu: &Gpu,
        samples: usize,
        options: &GenerateOptions,
        progress: &dyn Progress,
    ) -> Result<Dataset> {
        ensure!(samples > 0, "there must be at least one sample");
        ensure!(
            options.points.is_none_or(|points| points >= 8),
            "the grid needs at least 8 points"
        );
        let (law, grid, solver) =
            (self.law(), self.grid(options.points), self.solver_options(&options.solver));
        let mut random = ChaCha8Rng::seed_from_u64(options.seed);
        let mut values = Vec::new();
        for _ in 0..samples {
            let mut state = self.initial_state(&grid, &mut random);
            if solver.dtype_on(gpu) == DType::F32 {
                state.iter_mut().for_each(|value| *value = f64::from(*value as f32));
            }
            values.extend(state.repeat(grid.times.len()));
        }
        let start = Dataset::new(grid.clone(), self.fields(), values);
        let values = gpu.ranks().share_out(samples, |own| {
            let simulation = simulate_some(gpu, &law, &start, own.clone(), &solver, progress)?;
            let failed = own.len() - simulation.count(Outcome::Finished);
            ensure!(failed == 0, "{failed} trajectories failed on this grid; use a finer one");
            simulation.doubts.iter().for_each(|own| progress.note(own));
            Ok(simulation.data.values.into_raw_vec_and_offset().0)
        })?;
        Ok(Dataset::new(grid, self.fields(), values))
    }
}
