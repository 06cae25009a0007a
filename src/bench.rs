//! Times kernels, operations and whole steps.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::diffusion::{Preset, denoising_loss};
use crate::gpu::{Gpu, Options, Tiling};
use crate::nn::{Adam, UNet};
use crate::ops::{Activation, Epilogue, Random, Window};
use crate::pde::{Solver, SolverSettings, System};
use crate::progress::Progress;
use crate::tensor::{DType, Tape, Tensor};

/// Each case is called at least this often, and for at least this long.
const CALLS: usize = 5;
const SECONDS: f64 = 1.0;

/// The time of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The case. A suffix such as `/workgroup` names a tiling that is not the device's own.
    pub name: String,
    /// The median time of one call, including the wait for the device.
    pub seconds: f64,
    /// Billions of floating-point operations per second, where they can be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gflops: Option<f64>,
}

type Call = Box<dyn FnMut() -> Result<()>>;

struct Case {
    name: &'static str,
    /// For a GEMM, which is timed with both tilings.
    operations: Option<usize>,
    prepare: fn(&Gpu) -> Result<Call>,
}

const CONV2D: usize = 2 * 8 * 16 * 128 * 9 * 64 * 64;

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { name: "matmul-1024x576x1024", operations: Some(2 * 1024 * 576 * 1024), prepare: |gpu| {
        Ok(forward(gpu, &[&[1024, 576], &[576, 1024]], |x| x[0].matmul(&x[1])))
    }},
    Case { name: "conv2d-8x64x16x128", operations: Some(CONV2D), prepare: |gpu| {
        Ok(forward(gpu, &[&[8, 16, 128, 64], &[3, 3, 64, 64]], conv))
    }},
    Case { name: "conv2d-backward-8x64x16x128", operations: Some(3 * CONV2D), prepare: |gpu| {
        Ok(both_ways(gpu, &[&[8, 16, 128, 64], &[3, 3, 64, 64]], conv))
    }},
    Case { name: "conv3d-1x64x8x32x32", operations: Some(2 * 8 * 32 * 32 * 27 * 64 * 64), prepare: |gpu| {
        Ok(forward(gpu, &[&[1, 8, 32, 32, 64], &[3, 3, 3, 64, 64]], conv))
    }},
    Case { name: "group-norm-backward-8x64x16x128", operations: None, prepare: |gpu| {
        Ok(both_ways(gpu, &[&[8, 16, 128, 64], &[8, 128]], |x| x[0].group_norm(8, &x[1], Activation::Silu)))
    }},
    Case { name: "attention-backward-8x8x128x32", operations: None, prepare: |gpu| {
        Ok(both_ways(gpu, &[&[8, 128, 3 * 8 * 32]], |x| x[0].attention(8, None)))
    }},
    Case { name: "lookahead-grad-burgers", operations: None, prepare: |gpu| look_ahead(gpu, System::Burgers, 32) },
    Case { name: "lookahead-grad-shallow-water", operations: None, prepare: |gpu| look_ahead(gpu, System::ShallowWater, 2) },
    Case { name: "lookahead-grad-navier-stokes", operations: None, prepare: |gpu| look_ahead(gpu, System::NavierStokes, 2) },
    Case { name: "train-step-small", operations: None, prepare: |gpu| train_step(gpu, Preset::Small) },
];

fn conv(x: &[Tensor]) -> Tensor {
    x[0].conv(&x[1], &Window::same(&x[1].shape()[..x[1].shape().len() - 2]), Epilogue::default())
}

fn noise(gpu: &Gpu, shape: &[usize]) -> Tensor {
    Random::new(gpu, 0, 0, 0).normal("input", shape)
}

fn forward(gpu: &Gpu, shapes: &[&[usize]], function: fn(&[Tensor]) -> Tensor) -> Call {
    let inputs: Vec<Tensor> = shapes.iter().map(|shape| noise(gpu, shape)).collect();
    Box::new(move || function(&inputs).gpu().wait())
}

/// The function and its gradient in every input.
fn both_ways(gpu: &Gpu, shapes: &[&[usize]], function: fn(&[Tensor]) -> Tensor) -> Call {
    let inputs: Vec<Tensor> = shapes.iter().map(|shape| noise(gpu, shape)).collect();
    let cotangent = noise(gpu, function(&inputs).shape());
    Box::new(move || {
        let tape = Tape::new();
        let inputs = tape.watch_all(&inputs);
        tape.pull_back(&function(&inputs), cotangent.clone(), &inputs)[0].gpu().wait()
    })
}

fn look_ahead(gpu: &Gpu, system: System, samples: usize) -> Result<Call> {
    let data = system.generate(gpu, samples, &Default::default(), &())?;
    let clean = Tensor::from_f64(gpu, data.values.shape(), DType::F32, data.flat());
    let fields = noise(gpu, clean.shape()) * 1e-3 + clean;
    let settings = SolverSettings { rtol: 1e-5, atol: 1e-6, ..Default::default() };
    let solver = Solver::new(gpu, &system.law(), &data.grid, &settings)?;
    Ok(Box::new(move || {
        let tape = Tape::new();
        let fields = tape.watch(&fields);
        let ahead = solver.look_ahead(&fields, &data.grid.times)?;
        ensure!(ahead.failures == 0, "{} intervals failed", ahead.failures);
        tape.gradient(&ahead.residuals.square().sum(), &fields).gpu().wait()
    }))
}

fn train_step(gpu: &Gpu, preset: Preset) -> Result<Call> {
    let data = System::Burgers.generate(gpu, 16, &Default::default(), &())?;
    let clean = Tensor::from_f64(gpu, data.values.shape(), DType::F32, data.flat());
    let recipe = preset.recipe(gpu, &data, 0.0);
    let network = UNet::new(&recipe.network, &data.grid.extents(), 1);
    let mut adam = Adam::new(&network.parameters().initialise(gpu, 0), recipe.training.adam);
    Ok(Box::new(move || {
        let tape = Tape::new();
        let weights = tape.watch_all(adam.weights());
        let loss = denoising_loss(&network, &weights, &clean, &Random::new(clean.gpu(), 0, 0, 0));
        adam.step(&tape.gradients(&loss, &weights), 1e-4);
        clean.gpu().wait()
    }))
}

fn median_seconds(call: &mut Call) -> Result<f64> {
    // The first calls compile shaders and fill the pool.
    (0..2).try_for_each(|_| call())?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < CALLS || began.elapsed().as_secs_f64() < SECONDS {
        let clock = Instant::now();
        call()?;
        times.push(clock.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Times the cases whose name contains `filter` on `gpu`.
pub fn bench(gpu: &Gpu, filter: &str, progress: &dyn Progress) -> Result<Vec<Timing>> {
    let (other, suffix) = match gpu.tiling() {
        Tiling::Registers => (Tiling::Workgroup, "/workgroup"),
        Tiling::Workgroup => (Tiling::Registers, "/registers"),
    };
    let other = Gpu::open(Options { tiling: Some(other), ..gpu.options().clone() })?;
    let runs = CASES.iter().flat_map(|case| {
        let variant = case.operations.map(|_| (format!("{}{suffix}", case.name), case, &other));
        std::iter::once((case.name.to_owned(), case, gpu)).chain(variant)
    });
    let runs: Vec<_> = runs.filter(|(name, ..)| name.contains(filter)).collect();
    let names = Vec::from_iter(CASES.iter().map(|case| case.name)).join(", ");
    ensure!(!runs.is_empty(), "no case's name contains '{filter}'; there are {names}");

    let mut timings = Vec::new();
    for (name, case, gpu) in &runs {
        let seconds = median_seconds(&mut (case.prepare)(gpu)?)?;
        let gflops = case.operations.map(|operations| operations as f64 / seconds / 1e9);
        timings.push(Timing { name: name.clone(), seconds, gflops });
        progress.update("timing", timings.len() as f64 / runs.len() as f64);
    }
    Ok(timings)
}
