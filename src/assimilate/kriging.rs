//! Space-time kriging: x = x_b + B H^T (H B H^T + R)^-1 (y - H x_b).
//!
//! A member of the ensemble differs from the analysis by the error of kriging a draw of B from its own
//! noisy readings.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2};

use super::covariance::{Blend, Covariance, Statistics, upload};
use super::gain::Gain;
use super::{Effort, Ensemble, Run};
use crate::gpu::Gpu;
use crate::tensor::Tensor;

/// The most values of the columns that are solved together.
const BATCH_VALUES: usize = 1 << 24;

/// Kriging under one blend.
pub struct Kriging<'a> {
    gpu: &'a Gpu,
    statistics: &'a Statistics,
    blend: Blend,
    /// That of the latest window, which the next one is likely to share.
    covariance: RefCell<Option<Rc<Covariance>>>,
}

/// The columns of `[..., column]`.
fn columns_of(states: &Tensor) -> Result<Vec<Vec<f32>>> {
    let (values, count) = (states.read()?, states.channels());
    Ok((0..count).map(|column| values[column..].iter().step_by(count).copied().collect()).collect())
}

impl<'a> Kriging<'a> {
    /// Under a `blend` of the structures in `statistics`.
    pub fn new(gpu: &'a Gpu, statistics: &'a Statistics, blend: &Blend) -> Self {
        Self { gpu, statistics, blend: blend.pruned(statistics), covariance: RefCell::default() }
    }

    fn covariance(&self, window: &Run) -> Rc<Covariance> {
        let frames = window.times.iter().map(|&time| window.in_frames(time)).collect_vec();
        let is_same = |own: &Rc<Covariance>| {
            own.frames.len() == frames.len()
                && izip!(&own.frames, &frames).all(|(a, b)| (a - b).abs() < 1e-4)
        };
        let kept = self.covariance.take().filter(is_same);
        let own = kept.unwrap_or_else(|| {
            Covariance::new(self.gpu, self.statistics, &self.blend, &frames).into()
        });
        self.covariance.replace(Some(own.clone()));
        own
    }

    fn gain(&self, window: &Run, effort: &Effort) -> Option<Gain<'a>> {
        Gain::new(self.gpu, (self.statistics, &self.blend), self.covariance(window), window, effort)
    }

    /// The analysis of one window, and its ensemble.
    pub fn analyse(&self, window: &Run, effort: &Effort) -> Result<Ensemble> {
        let (frames, space) = (window.times.len(), &self.statistics.space);
        let (covariance, mut gain) = (self.covariance(window), self.gain(window, effort));
        let room = BATCH_VALUES.min(self.gpu.max_binding() / 4)
            / (frames * space.torus().size() * space.fields);
        let mut columns = Vec::new();
        while columns.len() <= effort.members {
            let (left, effort) = (effort.members + 1 - columns.len(), effort.part(columns.len()));
            let pairs = left.div_ceil(left.div_ceil(room.max(2))).div_ceil(2);
            let batch = self.gpu.within_memory(pairs, |pairs| {
                let mut drawn = vec![f32::from(effort.members > 0); 2 * pairs];
                drawn[0] = f32::from(!columns.is_empty());
                let truths = match effort.members {
                    0 => {
                        Tensor::full(self.gpu, &[frames, space.size(), 2], Default::default(), 0.0)
                    }
                    _ => {
                        covariance.draw(2 * pairs, effort.seed())
                            * Tensor::new(self.gpu, &[2 * pairs], &drawn)
                    }
                };
                columns_of(&match &mut gain {
                    Some(gain) => gain.errors(&truths, columns.is_empty(), &effort)?,
                    None => truths,
                })
            })?;
            columns.extend(batch.into_iter().take(left));
        }
        let background = self.statistics.background(&self.blend, frames);
        let estimate =
            izip!(background, columns.remove(0)).map(|(mean, own)| mean + f64::from(own));
        Ok(Ensemble { estimate: estimate.collect(), deviations: columns, ..Default::default() })
    }

    /// What kriging would get wrong of an even number of `truths`, if each were read as `window` is.
    pub(super) fn errors(
        &self,
        window: &Run,
        truths: &Array2<f64>,
        effort: &Effort,
    ) -> Result<Vec<Vec<f32>>> {
        let background = Array1::from(self.statistics.background(&self.blend, window.times.len()));
        let shape = [window.times.len(), self.statistics.space.size(), truths.nrows()];
        let anomalies = upload(self.gpu, &(truths - &background).reversed_axes()).reshape(&shape);
        columns_of(&match self.gain(window, effort) {
            Some(mut gain) => gain.errors(&anomalies, false, effort)?,
            None => -anomalies,
        })
    }
}
