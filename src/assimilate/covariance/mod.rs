//! The background covariance B, as a blend of terms that is fitted to the readings:
//!
//! B(i, j) = sum over terms of a(i) a(j) structure(i, j) space(|x_i - x_j| / l) time(|t_i - t_j| / tau).
//!
//! The structures come from the history, and the plain one is there without it, so no state is out
//! of reach. The host evaluates entries among a few readings; the device applies all of B.

mod entries;
mod likelihood;
mod operator;
mod spectrum;
mod statistics;

use itertools::iproduct;
use rustfft::{FftDirection, num_complex::Complex64};
use serde::{Deserialize, Serialize};

use super::space::Torus;
pub(super) use entries::Sites;
pub use likelihood::Scope;
pub use operator::Covariance;
pub(super) use operator::{from_modes, upload};
pub(super) use spectrum::power_spectrum;
pub use statistics::Statistics;

/// What a term takes from the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Structure {
    /// The EOFs of whole trajectories.
    Trajectories,
    /// The covariance between any two frames and fields, as a function of the offset in space.
    Spectrum,
    /// The EOFs of frames.
    Patterns,
    /// The mean frame, as a pattern: a change of climate strengthens or weakens it.
    Climate,
    /// How much each value varies beyond the largest patterns.
    Deviations,
    /// Nothing.
    Plain,
}

/// How a correlation falls with the scaled distance r.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kernel {
    /// 1
    Constant,
    /// exp(-r)
    Exponential,
    /// (1 + r) exp(-r), which is Matérn's of order 3/2.
    Matern,
    /// exp(-r^2 / 2)
    Gaussian,
}

impl Kernel {
    /// At this `square` of r: the factor and the exponent of the correlation, and minus twice the
    /// derivative of its logarithm in the square.
    fn at(self, square: f64) -> [f64; 3] {
        match self {
            Self::Constant => [1.0, 0.0, 0.0],
            Self::Exponential => [1.0, -square.sqrt(), 1.0 / (square.sqrt() + 1e-100)],
            Self::Matern => [1.0 + square.sqrt(), -square.sqrt(), 1.0 / (1.0 + square.sqrt())],
            Self::Gaussian => [1.0, -0.5 * square, 1.0],
        }
    }

    fn correlation(self, square: f64) -> f64 {
        let [factor, exponent, _] = self.at(square);
        factor * exponent.exp()
    }
}

/// One term of a [`Blend`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// What it takes from the history.
    pub structure: Structure,
    /// In space, where only the last two structures may have one, and in time.
    pub kernels: [Kernel; 2],
    /// One for each field, or one for all.
    pub amplitudes: Vec<f64>,
    /// Along x, y and any z in steps of the grid, and last in time in frames.
    pub lengths: Vec<f64>,
    /// The logarithm of how much its amplitude grows over the readings' span.
    pub growth: f64,
}

impl Term {
    pub(super) fn amplitude(&self, field: usize) -> f64 {
        self.amplitudes[field % self.amplitudes.len()]
    }

    fn is_windowed(&self) -> bool {
        matches!(self.structure, Structure::Trajectories | Structure::Spectrum)
    }

    /// Its lengths along x, y, z and t.
    fn all_lengths(&self) -> [f64; 4] {
        let (&time, space) = self.lengths.split_last().unwrap_or((&1.0, &[]));
        let [x, y, z] = [0, 1, 2].map(|axis| space.get(axis).copied().unwrap_or(1.0));
        [x, y, z, time]
    }

    /// The eigenvalue of its kernel in space, for each Fourier mode.
    fn spectrum(&self, torus: Torus) -> Vec<f64> {
        let lengths = self.all_lengths();
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let square = |index: usize| {
                let chord = torus.on_circle(axis, index as f64) - torus.on_circle(axis, 0.0);
                chord.norm_sqr() / lengths[axis].powi(2)
            };
            Vec::from_iter((0..torus.0[axis]).map(square))
        });
        let correlation =
            |(x, y, z): (f64, &f64, &f64)| Complex64::from(self.kernels[0].correlation(x + y + z));
        let mut values = Vec::from_iter(iproduct!(x, &y, &z).map(correlation));
        torus.transform(FftDirection::Forward)(&mut values);
        values.into_iter().map(|value| value.re.max(0.0)).collect()
    }
}

/// The covariances of the background and of the noise, in standardised units.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blend {
    /// What is added up.
    pub terms: Vec<Term>,
    /// The standard deviation of each field's noise.
    pub noise: Vec<f64>,
    /// The frames over which amplitudes grow. They stay as they are after that.
    pub span: f64,
}

impl Blend {
    /// Whether it holds only for windows that are as long as the history's trajectories.
    pub(super) fn is_windowed(&self) -> bool {
        self.terms.iter().any(Term::is_windowed)
    }

    /// From -1/2 at the first frame to 1/2.
    fn phase(&self, frame: f64) -> f64 {
        (frame / self.span.max(1.0)).min(1.0) - 0.5
    }

    /// The same without the terms that the noise drowns.
    pub(super) fn pruned(&self, statistics: &Statistics) -> Self {
        let matters = |term: &Term| {
            let size = statistics.size(term.structure) * (0.5 * term.growth.abs()).exp();
            let is_heard = |field: usize| size * term.amplitude(field) > 0.1 * self.noise[field];
            // These also say which mean the blend is about.
            term.is_windowed() || (0..self.noise.len()).any(is_heard)
        };
        Self {
            terms: self.terms.iter().filter(|term| matters(term)).cloned().collect(),
            ..self.clone()
        }
    }
}
