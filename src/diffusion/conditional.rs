//! Diffusion of a solution given its problem: y_t = signal(t) y + noise(t) e, for t in (0, 1].
//!
//! The `network` that these functions take maps a noisy solution and each sample's time to its
//! prediction. It knows the problem already.

use std::f64::consts::FRAC_PI_2;

use serde::{Deserialize, Serialize};

use crate::ops::{Pyramid, Random};
use crate::tensor::Tensor;

/// DDPM's steps, and the variance that the first and the last one add.
const STEPS: f64 = 1000.0;
const BETAS: [f64; 2] = [1e-4, 0.02];
/// Keeps the slope of a root finite where the error is zero.
const TINY: f64 = 1e-12;

/// What the network predicts, and with that the schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Prediction {
    /// The noise, under DDPM's linear schedule.
    Noise,
    /// The solution, under a cosine schedule. Half of the training is on pure noise.
    Solution,
}

/// The measure of a prediction's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// The mean absolute error.
    L1,
    /// The root mean square error.
    L2,
    /// Their sum.
    Both,
}

/// How solutions are noised, and what is learnt from them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// What the network predicts.
    pub prediction: Prediction,
    /// The measure of its error.
    pub loss: Loss,
    /// The layers of training's noise. One is plain Gaussian noise.
    pub scales: usize,
    /// The weight of each layer relative to the finer one before it.
    pub strength: f64,
    /// Whether that weight is multiplied by the time, so that the last steps see plain noise.
    pub annealed: bool,
}

impl Prediction {
    /// The weights of the signal and of the noise at the times `t`.
    pub fn mixture(self, t: &Tensor) -> [Tensor; 2] {
        if self == Self::Solution {
            let angle = t * FRAC_PI_2;
            return [angle.cos(), angle.sin()];
        }
        // The sum of -ln(1 - beta) over the steps so far, as an integral by the midpoint rule.
        let (range, slope) = (BETAS[1] - BETAS[0], (BETAS[1] - BETAS[0]) / (STEPS - 1.0));
        let integral = |beta: Tensor| beta.square() * (&beta * (&beta / 12.0 + 1.0 / 6.0) + 0.5);
        let [from, to] =
            [t.affine(0.0, BETAS[0] - slope / 2.0), t.affine(range, BETAS[0] + slope / 2.0)];
        let variance = ((integral(from) - integral(to)) / slope).exp();
        [variance.sqrt(), variance.affine(-1.0, 1.0).sqrt()]
    }

    /// Scaled by its share of signal, pure noise reaches a predictor of solutions as zero.
    fn shown(self, noisy: &Tensor, signal: &Tensor) -> Tensor {
        if self == Self::Solution { noisy * signal } else { noisy.clone() }
    }
}

fn mean_per_sample(x: &Tensor) -> Tensor {
    x.sum_per_sample() * (x.shape()[0] as f64 / x.size() as f64)
}

fn per_sample(shape: &[usize]) -> Vec<usize> {
    [vec![shape[0]], vec![1; shape.len() - 1]].concat()
}

impl Process {
    /// Training's noise at the times `t`, of unit variance. The points lie at `places`, as densely
    /// as a lattice of `extents` does; see [`Pyramid`].
    pub fn noise(
        &self,
        random: &Random,
        shape: &[usize],
        (places, extents): (&Tensor, &[usize]),
        t: &Tensor,
    ) -> Tensor {
        if self.scales <= 1 {
            return random.normal("noise", shape);
        }
        let strengths =
            if self.annealed { t * self.strength } else { t.affine(0.0, self.strength) };
        let pyramid = Pyramid { places, extents, layers: self.scales, strengths: &strengths };
        let noise = random.pyramid("noise", shape, pyramid);
        &noise / mean_per_sample(&noise.square()).sqrt()
    }

    /// The sum of the losses of `solutions` at random times, under [`noise`](Self::noise).
    pub fn random_loss(
        &self,
        network: impl Fn(&Tensor, &Tensor) -> Tensor,
        solutions: &Tensor,
        lattice: (&Tensor, &[usize]),
        random: &Random,
    ) -> Tensor {
        let mut t = random.uniform("time", &per_sample(solutions.shape()));
        if self.prediction == Prediction::Solution {
            t = (t * 2.0).clamp(0.0, 1.0);
        }
        self.loss_at(network, solutions, &self.noise(random, solutions.shape(), lattice, &t), &t)
    }

    /// The sum of the losses of `solutions` under the given noise at the times `t`.
    pub fn loss_at(
        &self,
        network: impl Fn(&Tensor, &Tensor) -> Tensor,
        solutions: &Tensor,
        noise: &Tensor,
        t: &Tensor,
    ) -> Tensor {
        let [signal, level] = self.prediction.mixture(t);
        let noisy = noise.mul_add(&level, &(solutions * &signal));
        let target = if self.prediction == Prediction::Noise { noise } else { solutions };
        let error = network(&self.prediction.shown(&noisy, &signal), t) - target;
        let l1 = || mean_per_sample(&error.abs());
        let l2 = || (mean_per_sample(&error.square()) + TINY).sqrt();
        match self.loss {
            Loss::L1 => l1().sum(),
            Loss::L2 => l2().sum(),
            Loss::Both => (l1() + l2()).sum(),
        }
    }

    /// Draws solutions from Gaussian `noise` in `steps` evenly spaced steps of DDIM. An estimate
    /// made from predicted noise is wild at first, so it is kept within `reach` of zero.
    pub fn draw(
        &self,
        network: impl Fn(&Tensor, &Tensor) -> Tensor,
        mut noise: Tensor,
        steps: usize,
        reach: f64,
    ) -> Tensor {
        let mut estimate = noise.full_as(noise.shape(), 0.0);
        for step in 0..steps {
            let t = noise.full_as(&per_sample(noise.shape()), 1.0 - step as f64 / steps as f64);
            let [signal, level] = self.prediction.mixture(&t);
            let noisy = noise.mul_add(&level, &(&estimate * &signal));
            let predicted = network(&self.prediction.shown(&noisy, &signal), &t);
            estimate = match self.prediction {
                Prediction::Solution => predicted,
                Prediction::Noise => ((&noisy - predicted * &level) / &signal).clamp(-reach, reach),
            };
            noise = (noisy - &estimate * signal) / level;
        }
        estimate
    }
}
