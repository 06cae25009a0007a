//! The paper's systems: their true equations, grids and random initial states.

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::{Law, Outcome, SimulateOptions, simulate};
use crate::assets;
use crate::data::{Dataset, Grid};
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::DType;

const FRAMES: usize = 16;

/// A system that trajectories can be generated for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum System {
    /// Two opposed bumps that steepen and merge, on 128 points with fixed ends.
    Burgers,
}

/// `count` points from zero in steps of `1 / divisions`.
fn fractions(count: usize, divisions: usize) -> Vec<f64> {
    (0..count).map(|index| index as f64 / divisions as f64).collect()
}

impl System {
    /// The name of its built-in equation and recipe.
    pub fn name(self) -> &'static str {
        match self {
            Self::Burgers => "burgers",
        }
    }

    /// The true equation.
    pub fn law(self) -> Law {
        let text = assets::built_in(&assets::EQUATIONS, self.name());
        text.and_then(|text| text.parse().ok()).expect("each system has a built-in equation")
    }

    /// The paper's grid, or the same domain with `points` along each axis.
    pub fn grid(self, points: Option<usize>) -> Grid {
        let points = points.unwrap_or(128);
        Grid { times: fractions(FRAMES, FRAMES - 1), space: vec![fractions(points, points - 1)] }
    }

    fn initial_state(self, grid: &Grid, random: &mut ChaCha8Rng) -> Vec<f64> {
        let mut bump = |centres: std::ops::Range<f64>| {
            let height = random.random_range(0.0..2.0);
            let (centre, width) = (random.random_range(centres), random.random_range(0.05..0.15));
            move |x: f64| height * (-0.5 * ((x - centre) / width).powi(2)).exp()
        };
        let (rise, dip) = (bump(0.2..0.4), bump(0.6..0.8));
        grid.space[0].iter().map(|&x| rise(x) - dip(x)).collect()
    }

    /// Simulates `samples` trajectories from random initial states, on [`grid`](Self::grid).
    pub fn generate(
        self,
        gpu: &Gpu,
        samples: usize,
        points: Option<usize>,
        dtype: DType,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Dataset> {
        ensure!(samples > 0, "there must be at least one sample");
        ensure!(points.is_none_or(|points| points >= 8), "the grid needs at least 8 points");
        let (law, grid) = (self.law(), self.grid(points));
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut values = Vec::new();
        for _ in 0..samples {
            let mut state = self.initial_state(&grid, &mut random);
            if dtype == DType::F32 {
                state.iter_mut().for_each(|value| *value = f64::from(*value as f32));
            }
            values.extend(state.repeat(FRAMES));
        }
        let start = Dataset::new(grid, law.fields.clone(), values);
        let options = SimulateOptions { dtype, ..Default::default() };
        let simulation = simulate(gpu, &law, &start, &options, progress)?;
        let failed = samples - simulation.count(Outcome::Finished);
        ensure!(failed == 0, "{failed} trajectories blew up on this grid; use a finer one");
        Ok(simulation.data)
    }
}
