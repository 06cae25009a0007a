//! One step of training: accumulate over micro-batches, sum over ranks, check, clip, commit.

use anyhow::Result;
use itertools::izip;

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
    /// The most samples of this rank's share that can go at once.
    fn usual_part(self, objective: &dyn Objective, gpu: &Gpu) -> usize {
        objective.micro_batch().min(gpu.ranks().share(self.samples.len()).len())
    }

    /// This rank's share in even parts of at most `most`, each with its samples' random numbers.
    fn parts(self, gpu: &'a Gpu, most: usize) -> impl Iterator<Item = (&'a [usize], Random)> {
        let (Self { samples, seed, step }, own) = (self, gpu.ranks().share(self.samples.len()));
        let size = own.len().div_ceil(own.len().div_ceil(most).max(1)).max(1);
        let parts = samples[own.clone()].chunks(size).zip(own.step_by(size));
        parts.map(move |(samples, first)| (samples, Random::new(gpu, seed, step, first)))
    }

    /// The gradient of the part of the mean loss that comes from `inputs`.
    fn gradients(
        self,
        objective: &dyn Objective,
        weights: &[Tensor],
        inputs: &[Tensor],
        random: &Random,
    ) -> Vec<Tensor> {
        let tape = Tape::new();
        let weights = tape.watch_all(weights);
        let loss = objective.loss(&weights, inputs, random) / self.samples.len() as f64;
        tape.gradients(&loss, &weights)
    }

    /// Their sum over this rank's share, which is empty if that is.
    fn accumulate(
        self,
        objective: &dyn Objective,
        weights: &[Tensor],
        most: usize,
    ) -> Result<Vec<Tensor>> {
        self.parts(weights[0].gpu(), most).try_fold(Vec::new(), |sum, (samples, random)| {
            let part =
                self.gradients(objective, weights, &objective.inputs(samples, &random)?, &random);
            Ok(if sum.is_empty() { part } else { izip!(sum, part).map(|(a, b)| a + b).collect() })
        })
    }

    /// The mean loss of `weights`.
    pub fn loss(self, objective: &dyn Objective, weights: &[Tensor]) -> Result<f64> {
        let gpu = weights[0].gpu();
        let loss = |(samples, random): (&[usize], Random)| {
            objective.loss(weights, &objective.inputs(samples, &random)?, &random).item()
        };
        let most = self.usual_part(objective, gpu);
        let sum: f64 = gpu.within_memory(most, |most| self.parts(gpu, most).map(loss).sum())?;
        Ok(gpu.ranks().total(sum) / self.samples.len() as f64)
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
        let Self { adam, recorded } = self;
        let (weights, gpu) = (adam.weights(), adam.weights()[0].gpu());
        let (usual, rate) =
            (batch.usual_part(objective, gpu), || Tensor::new(gpu, &[], &[rate as f32]));
        if gpu.ranks().count() > 1 {
            let gradients = summed_over_ranks(objective, batch, weights)?;
            adam.commit(&gradients, &rate());
            return gpu.health();
        }
        gpu.within_memory(usual, |most| {
            if recorded.0 != most {
                *recorded = (most, Recorded::default());
            }
            if most < batch.samples.len() {
                // A batch that fills the device's memory also hides the host's time.
                adam.commit(&batch.accumulate(objective, weights, most)?, &rate());
                return Ok(());
            }
            let random = Random::new(gpu, batch.seed, batch.step, 0);
            let mut inputs = vec![rate(), random.device_key().clone()];
            inputs.extend(objective.inputs(batch.samples, &random)?);
            recorded.1.run(&inputs, |inputs| {
                let random = random.with_device_key(&inputs[1]);
                adam.commit(
                    &batch.gradients(objective, weights, &inputs[2..], &random),
                    &inputs[0],
                );
            });
            Ok(())
        })
    }
}

/// The gradient of the whole batch. Each rank's part goes through the host, as one array.
fn summed_over_ranks(
    objective: &dyn Objective,
    batch: Batch<'_>,
    weights: &[Tensor],
) -> Result<Vec<Tensor>> {
    let gpu = weights[0].gpu();
    let mut all = gpu.within_memory(batch.usual_part(objective, gpu), |most| {
        let gradients = batch.accumulate(objective, weights, most)?;
        Ok(gradients.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?.concat())
    })?;
    all.resize(weights.iter().map(Tensor::size).sum(), 0.0);
    gpu.ranks().sum(&mut all);
    let mut rest = &all[..];
    let upload = |like: &Tensor| {
        Tensor::new(gpu, like.shape(), rest.split_off(..like.size()).expect("the sizes add up"))
    };
    Ok(weights.iter().map(upload).collect())
}
