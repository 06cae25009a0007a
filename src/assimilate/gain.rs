//! The gain B H^T (H B H^T + R)^-1 of one window, by preconditioned conjugate gradients with B and H
//! on the device.

use std::rc::Rc;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis};

use super::covariance::{Blend, Covariance, Sites, Statistics, upload};
use super::linear::{normal, root_mean_square};
use super::vecchia::Vecchia;
use super::{Effort, Observation, Run};
use crate::gpu::Gpu;
use crate::ops::SparseMatrix;
use crate::tensor::Tensor;

/// Up to this many readings, the preconditioner is the inverse itself. Of more, so many are its head.
const EXACT: [usize; 2] = [2500, 384];
const ITERATIONS: usize = 80;
/// The mean square of the whitened residual at which the analysis, and a member, is done.
const TOLERANCES: [f64; 2] = [3e-4, 5e-3];
/// If the residual has not fallen for this many iterations, it is lost in rounding.
const STALLED: usize = 12;
/// If it is still large then, the noise is too small for f32 and is raised by this factor.
const RAISE: f64 = 4.0;

pub(super) struct Gain<'a> {
    sites: Sites<'a>,
    order: Vec<usize>,
    blend: Blend,
    covariance: Rc<Covariance>,
    observation: SparseMatrix,
    preconditioner: Vecchia,
}

impl<'a> Gain<'a> {
    /// Nothing if the window has no readings.
    pub fn new(
        gpu: &Gpu,
        (statistics, blend): (&'a Statistics, &Blend),
        covariance: Rc<Covariance>,
        window: &Run,
        effort: &Effort,
    ) -> Option<Self> {
        window.readings.first()?;
        let (sites, order) =
            (Sites::new(statistics, blend, window), window.shuffled(&mut effort.random(1)));
        let observation =
            Observation::new(&statistics.space, &window.times, &window.readings).matrix(gpu);
        let preconditioner = Vecchia::new(&sites, blend, &order, EXACT);
        Some(Self { sites, order, blend: blend.clone(), covariance, observation, preconditioner })
    }

    /// `[reading, 1]`
    fn noise(&self) -> Array2<f64> {
        Array2::from_shape_fn((self.order.len(), 1), |(i, _)| self.sites.noise(&self.blend, i))
    }

    /// H times `[frame, value, column]`.
    fn read(&self, states: &Tensor) -> Result<Array2<f64>> {
        let columns = states.channels();
        let seen = self.observation.times(&states.reshape(&[1, states.size() / columns, columns]));
        Ok(Array2::from_shape_vec((self.order.len(), columns), seen.read_f64()?)?)
    }

    /// B H^T times `[reading, column]`.
    fn spread(&self, gpu: &Gpu, weights: &Array2<f64>) -> Tensor {
        let ((count, columns), frames) = (weights.dim(), self.covariance.frames.len());
        let states = self
            .observation
            .transposed()
            .times(&upload(gpu, weights).reshape(&[1, count, columns]));
        self.covariance.apply(&states.reshape(&[
            frames,
            states.size() / (frames * columns),
            columns,
        ]))
    }

    /// The gain times each of an even number of columns `[reading, column]`, unless rounding
    /// defeats it.
    fn times(
        &self,
        gpu: &Gpu,
        mut residuals: Array2<f64>,
        tolerances: &[f64],
        effort: &Effort,
    ) -> Result<Option<Tensor>> {
        let products = |a: &Array2<f64>, b: &Array2<f64>| (a * b).sum_axis(Axis(0));
        let ratios = |a: &Array1<f64>, b: &Array1<f64>| {
            Array1::from_iter(izip!(a, b).map(|(a, &b)| if b > 0.0 { a / b } else { 0.0 }))
        };
        let (noise, mut directions) = (self.noise(), self.preconditioner.solve(&residuals));
        let mut sizes = products(&residuals, &directions);
        // Readings that are less surprising than the blend expects need a finer answer.
        let goals = izip!(&sizes, tolerances)
            .map(|(size, own)| own * size.min(noise.len() as f64))
            .collect_vec();
        let bearable = 0.5 * self.preconditioner.typical_deviation().max(root_mean_square(&noise));
        let (mut total, mut least) = (None::<Tensor>, (f64::INFINITY, 0));
        for iteration in (0..).take_while(|&done| effort.allows(done, ITERATIONS)) {
            let states = self.spread(gpu, &directions);
            let images = self.read(&states)? + &directions * &noise.pow2();
            let steps = ratios(&sizes, &products(&directions, &images));
            total = Some(match total {
                Some(total) => states.mul_add(&upload(gpu, &steps), &total),
                None => states * upload(gpu, &steps),
            });
            residuals -= &(images * steps);
            let solved = self.preconditioner.solve(&residuals);
            let before = std::mem::replace(&mut sizes, products(&residuals, &solved));
            directions = solved + directions * ratios(&sizes, &before);

            // Whitening hides the residual in the largest patterns, so its plain size counts too.
            let plain =
                residuals.pow2().mean_axis(Axis(0)).expect("there are readings") / bearable.powi(2);
            let white = izip!(&sizes, &goals).map(|(size, goal)| size / goal.max(1e-300));
            let worst = white.chain(plain.iter().copied()).fold(0.0, f64::max);
            least = if worst < least.0 { (worst, iteration) } else { least };
            if worst <= 1.0 {
                break;
            } else if iteration >= least.1 + STALLED {
                return Ok(total.filter(|_| plain.iter().all(|&own| own <= 1.0)));
            }
        }
        Ok(total)
    }

    /// The errors of kriging each column of `truths` from its own noisy readings. `with_analysis`,
    /// the first column is the increment of the real readings instead, and must be zero in `truths`.
    pub fn errors(
        &mut self,
        truths: &Tensor,
        with_analysis: bool,
        effort: &Effort,
    ) -> Result<Tensor> {
        let (columns, noise) = (truths.channels(), self.noise());
        let mut readings =
            self.read(truths)? + normal(&mut effort.random(0), noise.len(), columns) * noise;
        let mut tolerances = vec![TOLERANCES[1]; columns];
        if with_analysis {
            readings.column_mut(0).assign(&self.sites.innovations);
            tolerances[0] = TOLERANCES[0];
        }
        for _ in 0..6 {
            if let Some(increments) =
                self.times(truths.gpu(), readings.clone(), &tolerances, effort)?
            {
                return Ok(increments - truths);
            }
            self.blend.noise.iter_mut().for_each(|own| *own *= RAISE);
            self.preconditioner = Vecchia::new(&self.sites, &self.blend, &self.order, EXACT);
        }
        anyhow::bail!("kriging does not converge on these readings; give their --noise-std")
    }
}
