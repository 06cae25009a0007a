//! The cases that time a whole step: of training, or of guidance through the solver.

use anyhow::{Result, ensure};

use super::{Stopwatch, Workload};
use crate::diffusion::{Preset, denoising_loss};
use crate::gpu::Gpu;
use crate::nn::{
    AdamSettings, Batch, DiT, DiTShape, Domain, Objective, Parameters, Stepper, UNet,
    VALIDATION_STEP,
};
use crate::ops::Random;
use crate::pde::{Solver, SolverSettings, System};
use crate::surrogate::Method;
use crate::tensor::{DType, Tape, Tensor};

/// Small enough that a step on the same noise must lower the loss.
const RATE: f64 = 1e-4;
/// A token is a patch of this many points of a line.
const PATCH: usize = 16;

pub(super) fn look_ahead(gpu: &Gpu, system: System, samples: usize) -> Result<Workload> {
    let data = system.generate(gpu, samples, &Default::default(), &())?;
    let clean = Tensor::from_f64(gpu, data.values.shape(), DType::F32, data.flat());
    let noise = Random::new(gpu, 0, 0, 0).normal("input", clean.shape()) * 1e-3;
    let settings = SolverSettings { rtol: 1e-5, atol: 1e-6, ..Default::default() };
    let solver = Solver::new(gpu, &system.law(), &data.grid, &settings)?;
    let fields = &clean + &noise;
    let evaluate = move || {
        let tape = Tape::new();
        let fields = tape.watch(&fields);
        let ahead = solver.look_ahead(&fields, &data.grid.times)?;
        ensure!(ahead.failures == 0, "{} intervals failed", ahead.failures);
        let loss = ahead.residuals.square().sum();
        Ok((tape.gradient(&loss, &fields), loss))
    };
    // The clean data fits, so the loss is very nearly a quadratic form of the noise.
    let (gradient, loss) = evaluate()?;
    let ratio = (gradient * noise).sum().item()? / (2.0 * loss.item()?);
    ensure!((ratio - 1.0).abs() <= 0.02, "the gradient is {ratio} times what the loss implies");
    let call = move |time: Stopwatch<'_>| time(&mut || evaluate().map(drop));
    Ok(Workload { call: Box::new(call), operations: None, bytes: None, error: None })
}

type Loss = Box<dyn Fn(&[Tensor], &Tensor, &Random) -> Tensor>;

/// A batch that is already on the device.
struct Resident {
    batch: Tensor,
    micro_batch: usize,
    loss: Loss,
}

impl Objective for Resident {
    fn samples(&self) -> [usize; 2] {
        [self.batch.shape()[0], 0]
    }

    fn micro_batch(&self) -> usize {
        self.micro_batch
    }

    fn inputs(&self, samples: &[usize], _: &Random) -> Result<Vec<Tensor>> {
        Ok(vec![self.batch.slice(0, samples[0]..samples[0] + samples.len())])
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor {
        (self.loss)(weights, &inputs[0], random)
    }
}

/// The network that `preset` gives for `system`.
pub(super) fn unet(gpu: &Gpu, preset: Preset, system: System, samples: usize) -> Result<Workload> {
    let data = system.generate(gpu, 1, &Default::default(), &())?;
    let network =
        UNet::new(&preset.recipe(gpu, &data, 0.0).network, &data.grid.extents(), data.fields.len());
    let (weights, work) = (starting_weights(gpu, network.parameters()), network.work());
    let objective = Resident {
        batch: Random::new(gpu, 0, 0, 0)
            .normal("batch", &[&[samples], &data.values.shape()[1..]].concat()),
        micro_batch: network.micro_batch(gpu),
        loss: Box::new(move |weights, clean, random| {
            denoising_loss(&network, weights, clean, random)
        }),
    };
    training(objective, weights, work)
}

/// Twelve blocks of `width`, as DiT-S and DiT-B have.
pub(super) fn dit(gpu: &Gpu, width: usize, [samples, tokens]: [usize; 2]) -> Result<Workload> {
    let (shape, points) =
        (DiTShape { depth: 12, width, heads: width / 64, patch: PATCH }, tokens * PATCH);
    let network = DiT::new(&shape, &Domain::Grid(vec![points]), [1, 1]);
    let (weights, work) = (starting_weights(gpu, network.parameters()), network.work(points));
    let objective = Resident {
        batch: Random::new(gpu, 0, 0, 0).normal("batch", &[samples, points, 1]),
        micro_batch: network.micro_batch(gpu, points),
        loss: Box::new(move |weights, clean, random| {
            let network = |noisy: &Tensor, t: &Tensor| network.forward(weights, noisy, None, t);
            Method::Auto.process().random_loss(network, clean, (clean, &[points]), random)
        }),
    };
    training(objective, weights, work)
}

/// No layer starts at zero, since hardware multiplies zeros faster.
fn starting_weights(gpu: &Gpu, parameters: &Parameters) -> Vec<Tensor> {
    let random = Random::new(gpu, 0, 0, 0);
    let weights = parameters.initialise(gpu, 0).into_iter().zip(parameters.iter());
    weights.map(|(weight, (name, shape))| random.normal(name, shape) * 2e-3 + weight).collect()
}

fn training(objective: Resident, weights: Vec<Tensor>, forward_work: f64) -> Result<Workload> {
    let batch = Vec::from_iter(0..objective.samples()[0]);
    let operations = Some(3 * batch.len() * forward_work as usize);
    let mut stepper = Stepper::new(&weights, AdamSettings::default());
    let fixed = Batch { samples: &batch, seed: 0, step: VALIDATION_STEP };
    let loss = |stepper: &Stepper| fixed.loss(&objective, stepper.adam.weights());
    let before = loss(&stepper)?;
    stepper.step(&objective, fixed, RATE / 10.0)?;
    let after = loss(&stepper)?;
    ensure!(after < before, "a step took the loss from {before} to {after}");
    let mut steps = 0..;
    let call = move |time: Stopwatch<'_>| {
        time(&mut || {
            let step = steps.next().unwrap_or(0);
            stepper.step(&objective, Batch { samples: &batch, seed: 0, step }, RATE)
        })
    };
    Ok(Workload { call: Box::new(call), operations, bytes: None, error: None })
}
