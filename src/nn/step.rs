//! One step of training: accumulate over micro-batches, check, clip, commit.

use anyhow::Result;

use super::{Adam, AdamSettings, Objective};
use crate::gpu::Gpu;
use crate::ops::Random;
use crate::tensor::{Recorded, Tape, Tensor};

/// Validation draws its noise at a step that training never reaches, the same each time.
pub(crate) const VALIDATION_STEP: usize = u32::MAX as usize;

/// The samples of one step, and what seeds their random numbers.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub samples: &'a [usize],
    pub seed: u64,
    pub step: usize,
}

impl<'a> Batch<'a> {
    /// Even micro-batches of at most `most`, each with the random numbers of its samples.
    fn parts(self, gpu: &'a Gpu, most: usize) -> impl Iterator<Item = (&'a [usize], Random)> {
        let Self { samples, seed, step } = self;
        let size = samples.len().div_ceil(samples.len().div_ceil(most));
        let parts = samples.chunks(size).enumerate();
        parts.map(move |(part, samples)| (samples, Random::new(gpu, seed, step, part * size)))
    }

    /// The mean loss of `weights`.
    pub fn loss(self, objective: &dyn Objective, weights: &[Tensor]) -> Result<f64> {
        let gpu = weights[0].gpu();
        let loss = |(samples, random): (&[usize], Random)| {
            objective.loss(weights, &objective.inputs(samples, &random)?, &random).item()
        };
        let most = objective.micro_batch().min(self.samples.len());
        let sum: f64 = gpu.within_memory(most, |most| self.parts(gpu, most).map(loss).sum())?;
        Ok(sum / self.samples.len() as f64)
    }
}

/// The optimiser, and the recording of its step.
pub(crate) struct Stepper {
    pub adam: Adam,
    /// With the micro-batch that it is for.
    recorded: (usize, Recorded),
}

impl Stepper {
    pub fn new(weights: &[Tensor], settings: AdamSettings) -> Self {
        Self { adam: Adam::new(weights, settings), recorded: Default::default() }
    }

    /// Takes one step at the learning `rate`. Only its commit changes anything, so a step that runs
    /// out of memory is taken again in smaller parts.
    pub fn step(&mut self, objective: &dyn Objective, batch: Batch<'_>, rate: f64) -> Result<()> {
        let gpu = self.adam.weights()[0].gpu().clone();
        gpu.within_memory(objective.micro_batch().min(batch.samples.len()), |most| {
            if self.recorded.0 != most {
                self.recorded = (most, Recorded::default());
            }
            self.attempt(objective, batch, &Tensor::new(&gpu, &[], &[rate as f32]))
        })
    }

    fn attempt(
        &mut self,
        objective: &dyn Objective,
        batch: Batch<'_>,
        rate: &Tensor,
    ) -> Result<()> {
        let Self { adam, recorded: (most, recorded) } = self;
        let gradients = |inputs: &[Tensor], random: &Random| {
            let tape = Tape::new();
            let weights = tape.watch_all(adam.weights());
            let loss = objective.loss(&weights, inputs, random) / batch.samples.len() as f64;
            tape.gradients(&loss, &weights)
        };
        let parts = Vec::from_iter(batch.parts(rate.gpu(), *most));
        if let [(samples, random)] = &parts[..] {
            let mut inputs = vec![rate.clone(), random.device_key().clone()];
            inputs.extend(objective.inputs(samples, random)?);
            recorded.run(&inputs, |inputs| {
                adam.commit(
                    &gradients(&inputs[2..], &random.with_device_key(&inputs[1])),
                    &inputs[0],
                );
            });
            return Ok(());
        }
        // A batch that fills the device's memory also hides the host's time.
        let mut sum: Vec<Tensor> = Vec::new();
        for (samples, random) in &parts {
            let part = gradients(&objective.inputs(samples, random)?, random);
            sum = if sum.is_empty() {
                part
            } else {
                sum.into_iter().zip(part).map(|(a, b)| a + b).collect()
            };
        }
        adam.commit(&sum, rate);
        Ok(())
    }
}
