//! The paper's systems: their true equations, grids and random initial states.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::simulate::simulate_some;
use super::{Law, Outcome, SimulateOptions};
use crate::assets;
use crate::data::{Dataset, Grid};
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::DType;

const FRAMES: usize = 16;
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
    /// A viscous flow under a constant force, on 64 x 64 periodic points.
    NavierStokes,
}

/// How to generate trajectories.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    /// The points along each axis. By default the paper's.
    pub points: Option<usize>,
    /// How to solve. Tolerances that are left out are those of the paper's Table 3.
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

/// A sum of plane waves with normal amplitudes, rescaled to run from 0 to 1.
fn random_surface(x: &[f64], random: &mut ChaCha8Rng) -> Vec<f64> {
    let mut surface = vec![0.0; x.len() * x.len()];
    for (k, l) in iproduct!(-WAVES..=WAVES, -WAVES..=WAVES) {
        let [a, b]: [f64; 2] = std::array::from_fn(|_| random.sample(rand_distr::StandardNormal));
        let along =
            |number: i32| x.iter().map(|x| (TAU * f64::from(number) * x).sin_cos()).collect_vec();
        for (height, ((sin_x, cos_x), (sin_y, cos_y))) in
            surface.iter_mut().zip(iproduct!(along(k), along(l)))
        {
            *height += a * (cos_x * cos_y - sin_x * sin_y) + b * (sin_x * cos_y + cos_x * sin_y);
        }
    }
    let (low, high) = surface.iter().copied().minmax().into_option().unwrap_or((0.0, 1.0));
    surface.iter().map(|height| (height - low) / (high - low)).collect()
}

impl System {
    /// The name of its built-in equation and recipe.
    pub fn name(self) -> &'static str {
        match self {
            Self::Burgers => "burgers",
            Self::ShallowWater => "shallow-water",
            Self::NavierStokes => "navier-stokes",
        }
    }

    /// The true equation.
    pub fn law(self) -> Law {
        let text = assets::built_in(&assets::EQUATIONS, self.name());
        text.and_then(|text| text.parse().ok()).expect("each system has a built-in equation")
    }

    fn grid(self, points: Option<usize>) -> Grid {
        if self == Self::Burgers {
            let points = points.unwrap_or(128);
            return Grid {
                times: fractions(FRAMES, FRAMES - 1),
                space: vec![fractions(points, points - 1)],
            };
        }
        let points = points.unwrap_or(64);
        Grid {
            times: fractions(FRAMES, 10 * (FRAMES - 1)),
            space: vec![fractions(points, points); 2],
        }
    }

    fn initial_state(self, x: &[f64], random: &mut ChaCha8Rng) -> Vec<f64> {
        match self {
            Self::Burgers => two_bumps(x, random),
            Self::ShallowWater => {
                random_surface(x, random).into_iter().flat_map(|h| [h, 0.0, 0.0]).collect()
            }
            Self::NavierStokes => {
                random_surface(x, random).into_iter().flat_map(|u| [u, u]).collect()
            }
        }
    }

    /// `options` with the tolerances of the paper's Table 3 where they have none.
    pub fn solver_options(self, options: &SimulateOptions) -> SimulateOptions {
        let (rtol, atol) = match self {
            Self::Burgers => (1e-10, 1e-12),
            Self::ShallowWater => (1e-8, 1e-10),
            Self::NavierStokes => (1e-9, 1e-10),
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
            let mut state = self.initial_state(&grid.space[0], &mut random);
            if solver.dtype_on(gpu) == DType::F32 {
                state.iter_mut().for_each(|value| *value = f64::from(*value as f32));
            }
            values.extend(state.repeat(FRAMES));
        }
        let start = Dataset::new(grid.clone(), law.fields.clone(), values);
        let values = gpu.ranks().share_out(samples, |own| {
            let simulation = simulate_some(gpu, &law, &start, own.clone(), &solver, progress)?;
            let failed = own.len() - simulation.count(Outcome::Finished);
            ensure!(failed == 0, "{failed} trajectories blew up on this grid; use a finer one");
            Ok(simulation.data.values.into_raw_vec_and_offset().0)
        })?;
        Ok(Dataset::new(grid, law.fields, values))
    }
}
