//! The two operator benchmarks that can be made anew. They need Fourier transforms, so they run on
//! the host, in f64.

pub mod darcy;
pub mod vorticity;

use anyhow::{Result, ensure};
use ndarray::{Array2, Array3, Axis, s};
use rand::{SeedableRng, rngs::ChaCha8Rng};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::Pairs;
use crate::progress::Progress;
use crate::ranks::Ranks;

/// The frames of vorticity that are given; the later ones are to be predicted.
const GIVEN_FRAMES: usize = 10;

/// A family of problems, with the public recipe's settings in its constructors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Problem {
    /// From a medium of two permeabilities to the pressure in it.
    Darcy {
        /// The points along each axis, both edges included.
        points: usize,
        /// About how many the solver uses.
        solver_points: usize,
    },
    /// From ten frames of a forced flow's vorticity to the following ones.
    Vorticity {
        /// The points along each periodic axis.
        points: usize,
        /// The most that the solver uses.
        solver_points: usize,
        /// The viscosity.
        viscosity: f64,
        /// All frames, one per unit of time from time 1.
        frames: usize,
    },
}

impl Problem {
    /// Darcy flow on `points` along each axis. The benchmark has 85.
    pub fn darcy(points: usize) -> Self {
        Self::Darcy { points, solver_points: 421 }
    }

    /// Twenty frames of vorticity. The benchmark has 64 points, and viscosities from 1e-3 to 1e-5.
    pub fn vorticity(points: usize, viscosity: f64) -> Self {
        Self::Vorticity { points, solver_points: 256, viscosity, frames: 20 }
    }

    /// The same, solved on up to about `count` points along each axis.
    pub fn solved_on(mut self, count: usize) -> Self {
        let (Self::Darcy { solver_points, .. } | Self::Vorticity { solver_points, .. }) = &mut self;
        *solver_points = count;
        self
    }

    /// One problem and its solution, as the channels of `[x, y, channel]`.
    fn solve(self, random: &mut ChaCha8Rng) -> Result<Array3<f64>> {
        let planes: Vec<Array2<f64>> = match self {
            Self::Darcy { points, solver_points } => {
                let stride = ((solver_points - 1 + (points - 1) / 2) / (points - 1)).max(1);
                let medium = darcy::random_medium((points - 1) * stride + 1, random);
                let pressure = darcy::pressure(&medium, &Array2::ones(medium.dim()));
                [medium, pressure]
                    .map(|fine| fine.slice(s![..;stride, ..;stride]).to_owned())
                    .into()
            }
            Self::Vorticity { points, solver_points, viscosity, frames } => {
                let finest = solver_points.max(points);
                let mut flow = vorticity::Flow::random(finest, viscosity, random);
                let frame = |_| flow.advance(1.0).map(|()| flow.sample(points));
                (0..frames).map(frame).collect::<Result<_>>()?
            }
        };
        let views = Vec::from_iter(planes.iter().map(|plane| plane.view()));
        Ok(ndarray::stack(Axis(2), &views)?)
    }

    /// Makes `samples` random problems, and solves them.
    pub fn generate(self, samples: usize, seed: u64, progress: &dyn Progress) -> Result<Pairs> {
        self.generate_among(Ranks::default(), samples, seed, progress)
    }

    /// The same pairs, with the work shared among `ranks`.
    pub fn generate_among(
        self,
        ranks: Ranks,
        samples: usize,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Pairs> {
        let (points, solver_points, [given, channels]) = match self {
            Self::Darcy { points, solver_points } => (points, solver_points, [1, 2]),
            Self::Vorticity { points, solver_points, viscosity, frames } => {
                ensure!(viscosity > 0.0, "the viscosity must be above zero");
                ensure!(frames > GIVEN_FRAMES, "there must be more than {GIVEN_FRAMES} frames");
                (points, solver_points, [GIVEN_FRAMES, frames])
            }
        };
        ensure!(samples > 0, "there must be at least one sample");
        let sizes = [points, solver_points];
        ensure!(sizes.iter().all(|n| (8..=8192).contains(n)), "a grid has 8 to 8192 points a side");
        let solve = |sample: usize| {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            random.set_stream(sample as u64);
            self.solve(&mut random)
        };
        let both = ranks.share_out(samples, |own| {
            let (mut values, at_once) = (Vec::new(), 4 * rayon::current_num_threads());
            for first in own.clone().step_by(at_once) {
                let end = own.end.min(first + at_once);
                let solved: Vec<_> =
                    (first..end).into_par_iter().map(solve).collect::<Result<_>>()?;
                values.extend(solved.iter().flatten().map(|&value| value as f32));
                progress.update("generating", (end - own.start) as f64 / own.len() as f64);
            }
            Ok(values)
        })?;
        let both = ndarray::aview1(&both)
            .into_shape_with_order(vec![samples, points, points, channels])?;
        let (input, output) = both.split_at(Axis(3), given);
        Ok(Pairs::new(input.mapv(f64::from), output.mapv(f64::from)))
    }
}

/// Applies a transform to all rows, given as one slice, and then to all columns. The result is
/// transposed.
fn both_ways<T: Copy + Default>(mut x: Array2<T>, mut rows: impl FnMut(&mut [T])) -> Array2<T> {
    let (height, width) = x.dim();
    let mut turned = Array2::default((width, height));
    let (from, to) = (x.as_slice_mut(), turned.as_slice_mut());
    let (from, to) = from.zip(to).expect("both are in row-major order");
    rows(from);
    transpose::transpose(from, to, width, height);
    rows(to);
    turned
}
