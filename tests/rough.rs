//! Rough random fields with exact solutions, which no stencil of ours has made.

use std::f64::consts::TAU;
use std::ops::Range;

use fieldwright::data::{Grid, LazyDataset, LazyReadings, Score, score};
use fieldwright::impute::Imputation;
use fieldwright::pde::Law;
use fieldwright::{Dataset, Model, ReconstructOptions, reconstruct};
use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{gpu, law, steps};

const DIFFUSION: f64 = 0.02;
const DRIFT: [f64; 2] = [1.0, -0.5];

/// Advection and diffusion on a periodic line or plane, from waves of up to so many periods.
pub struct Drift {
    pub points: Vec<usize>,
    pub frames: usize,
    pub waves: i32,
}

impl Drift {
    pub fn line(waves: i32) -> Self {
        Self { points: vec![48], frames: 8, waves }
    }

    pub fn law(&self) -> Law {
        let across = if self.points.len() == 2 { " + 0.5*u_y + 0.02*u_yy" } else { "" };
        law("periodic", 8, &format!("u = '-u_x + 0.02*u_xx{across}'"))
    }

    /// The exact solution of this number, at (t, x, y).
    pub fn solution(&self, sample: usize) -> impl Fn(f64, [f64; 2]) -> f64 + use<> {
        let (mut random, across) =
            (ChaCha8Rng::seed_from_u64(sample as u64), self.waves * (self.points.len() as i32 - 1));
        let waves = iproduct!(1..=self.waves, -across..=across).map(|(k, l)| {
            let (k, size): ([f64; 2], f64) =
                ([k, l].map(f64::from), random.sample(rand_distr::StandardNormal));
            (k, size / (1.0 + k[0].hypot(k[1]) / 3.0), random.random_range(0.0..TAU))
        });
        let waves = waves.collect_vec();
        move |t, [x, y]| {
            let wave = |&([k, l], size, phase): &([f64; 2], f64, f64)| {
                size * (-DIFFUSION * (k * k + l * l) * t).exp()
                    * (k * (x - DRIFT[0] * t) + l * (y - DRIFT[1] * t) + phase).sin()
            };
            waves.iter().map(wave).sum()
        }
    }

    pub fn runs(&self, samples: Range<usize>) -> Dataset {
        let space =
            self.points.iter().map(|&points| steps(points, TAU / points as f64)).collect_vec();
        let (grid, across) = (
            Grid { times: steps(self.frames, 0.2), space: space.clone() },
            space.get(1).cloned().unwrap_or(vec![0.0]),
        );
        let of_sample = |sample: usize| {
            let u = self.solution(sample);
            iproduct!(&grid.times, &space[0], &across)
                .map(|(&t, &x, &y)| u(t, [x, y]))
                .collect_vec()
        };
        Dataset::new(grid.clone(), vec!["u".into()], samples.flat_map(of_sample).collect())
    }
}

/// With this equation or none, and so much time that the clock never matters.
pub fn given(law: Option<&Law>) -> ReconstructOptions {
    ReconstructOptions { law: law.cloned(), no_discovery: true, minutes: 1e3, ..Default::default() }
}

pub fn rebuild<'a>(
    readings: impl Into<LazyReadings<'a>>,
    history: Option<&'a Dataset>,
    options: &ReconstructOptions,
) -> anyhow::Result<(Imputation, Model)> {
    reconstruct(&gpu(), readings, history.map(LazyDataset::from), options, &())
}

pub fn scored(result: &Imputation, truth: &Dataset) -> Score {
    score(&result.estimate, truth, None).unwrap()
}

pub fn error(result: &Imputation, truth: &Dataset) -> f64 {
    scored(result, truth).relative_l2
}

/// Checks that the spread covers the truth, and that the expected error is within a factor of two.
pub fn assert_honest(result: &Imputation, truth: &Dataset) {
    let (score, plan) = (scored(result, truth), result.plan.as_ref().unwrap());
    assert!((0.78..0.98).contains(&score.coverage.unwrap()), "{score:?}\n{plan}");
    assert!(
        (0.5..2.0).contains(&(result.expected.unwrap() / score.relative_l2)),
        "{score:?}\n{plan}"
    );
}
