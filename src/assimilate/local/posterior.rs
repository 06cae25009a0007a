//! A Gaussian conditioned on readings that are linear in the state, at any level of noise.

use itertools::izip;
use ndarray::{Array1, Array2};
use rand::Rng;

use super::surface::Gaussian;
use crate::assimilate::linear::{Cholesky, eigen, normal, orthonormal};

/// In normalised units, noise below this is the solver's own error.
pub(super) const LEAST_NOISE: f64 = 1e-6;
/// The levels of noise that are compared, from the least up, and the ratio of each to the last.
pub(super) const LEVELS: usize = 160;
const RATIO: f64 = 1.1;

pub(super) fn level(index: usize) -> f64 {
    LEAST_NOISE * RATIO.powi(index as i32)
}

/// The readings are turned into combinations that are independent under the prior.
pub(super) struct Posterior {
    prior: Gaussian,
    /// `[coordinate, combination]`: how each depends on the state, and its covariance with it.
    slopes: Array2<f64>,
    gains: Array2<f64>,
    /// Each one's variance without noise, and how far it is from its mean.
    variances: Array1<f64>,
    surprises: Array1<f64>,
    /// The count and sum of squares of those that depend on no state.
    rest: (f64, f64),
}

impl Posterior {
    /// `misfit` is the readings less what `point` gives, and `slopes` is `[coordinate, reading]`.
    pub fn new(
        prior: Gaussian,
        point: &Array1<f64>,
        misfit: &Array1<f64>,
        slopes: &Array2<f64>,
    ) -> Self {
        let (mut surprises, mut slopes) =
            (misfit + (point - &prior.mean).dot(slopes), slopes.clone());
        let mut rest = (0.0, 0.0);
        if slopes.ncols() > 2 * slopes.nrows() {
            let span = orthonormal(slopes.view());
            let within = span.dot(&surprises);
            rest = (
                (surprises.len() - within.len()) as f64,
                (surprises - within.dot(&span)).pow2().sum(),
            );
            (surprises, slopes) = (within, slopes.dot(&span.t()));
        }
        let gains = prior.covariance.dot(&slopes);
        let (variances, turn) = eigen(&slopes.t().dot(&gains));
        // The least variances are known only to the rounding of the largest.
        let variances = &variances + 1e-14 * variances.sum();
        Self {
            slopes: slopes.dot(&turn.t()),
            gains: gains.dot(&turn.t()),
            surprises: turn.dot(&surprises),
            variances,
            rest,
            prior,
        }
    }

    /// The logarithm of the readings' probability.
    pub fn evidence(&self, noise: f64) -> f64 {
        let term = |count: f64, squares: f64, variance: f64| {
            -0.5 * (squares / variance + count * variance.ln())
        };
        let terms = izip!(&self.surprises, &self.variances)
            .map(|(d, v)| term(1.0, d * d, v + noise * noise));
        terms.sum::<f64>() + term(self.rest.0, self.rest.1, noise * noise)
    }

    pub fn mean(&self, noise: f64) -> Array1<f64> {
        &self.prior.mean + self.gains.dot(&(&self.surprises / (&self.variances + noise * noise)))
    }

    /// Draws less the mean: those of the prior, corrected by their own noisy readings.
    pub fn deviations(&self, noise: f64, count: usize, random: &mut impl Rng) -> Array2<f64> {
        let drawn = Cholesky::new(&self.prior.covariance).draw(random, count);
        let seen = drawn.dot(&self.slopes) + normal(random, count, self.variances.len()) * noise;
        drawn - (seen / (&self.variances + noise * noise)).dot(&self.gains.t())
    }
}
