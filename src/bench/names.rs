//! The names of cases: `FAMILY[-DIRECTION][-SIZES][/VARIANT]`.

use anyhow::{Context, Result, ensure};

use super::operations::Operation;
use super::solves::Problem;
use super::{Workload, steps};
use crate::diffusion::Preset;
use crate::gpu::Gpu;
use crate::pde::System;

/// The cases that run unless others are named.
pub(super) const USUAL: &[&str] = &[
    "matmul-1024x576x1024",
    "conv2d-8x64x16x128",
    "conv2d-backward-8x64x16x128",
    "conv3d-1x64x8x32x32",
    "attention-backward-8x8x128x32",
    "group-norm-backward-8x64x16x128",
    "layer-norm-backward-8x256x384",
    "add-4194304",
    "gelu-backward-4194304",
    "sum-16384x256",
    "lookahead-grad-burgers",
    "lookahead-grad-shallow-water",
    "lookahead-grad-navier-stokes",
    "solve-kuramoto-sivashinsky",
    "solve-grad-kuramoto-sivashinsky",
    "solve-vorticity",
    "solve-grad-vorticity",
    "solve-bounded",
    "train-step-small",
    "ladder-naive-512x512x512",
    "ladder-coalesced-512x512x512",
    "ladder-shared-512x512x512",
    "ladder-blocked-512x512x512",
    "ladder-tuned-512x512x512",
];

/// The forms of all names, for help and errors.
pub const CASE_FORMS: &str = "\
matmul-MxKxN, conv1d-NxCxW, conv2d-NxCxHxW, conv3d-NxCxDxHxW, attention-NxHEADSxTOKENSxDEPTH, \
group-norm-NxCxHxW, layer-norm-NxROWSxC, fft-NxHxWxC, add-SIZE, gelu-SIZE and sum-ROWSxCOLUMNS, \
each perhaps with -backward, -input-gradient or -weight-gradient before its sizes; \
ladder-RUNG-MxKxN; lookahead-grad-SYSTEM-N; \
solve-PROBLEM-NxPOINTSxDIGITS and solve-grad-..., where PROBLEM is kuramoto-sivashinsky, vorticity or \
bounded, or for four equal steps fourier-plane, fourier-volume, stencil-plane or stencil-volume; \
train-step-small-N, train-step-paper-line-N, train-step-paper-plane-N, train-step-dit-s-NxTOKENS \
and train-step-dit-b-NxTOKENS";

/// What is timed of an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    /// Forward, and then every gradient.
    Backward,
    InputGradient,
    WeightGradient,
}

type Prepare = Box<dyn FnOnce(&Gpu) -> Result<Workload>>;

/// A name's part before its sizes, and those.
fn head_and_sizes(name: &str) -> Option<(&str, Vec<usize>)> {
    let (head, last) = name.rsplit_once('-')?;
    let sizes: Option<Vec<usize>> = last.split('x').map(|size| size.parse().ok()).collect();
    let (head, sizes) = sizes.map_or((name, Vec::new()), |sizes| (head, sizes));
    let all = sizes.iter().try_fold(1usize, |all, &size| all.checked_mul(size))?;
    // Far beyond any device, and short of overflow.
    (1..1 << 42).contains(&all).then_some((head, sizes))
}

/// The operation that `name` times forwards, and those of its sizes that have usual names.
pub(super) fn forward_operation(name: &str) -> Result<(Operation, Vec<(&'static str, usize)>)> {
    let named = head_and_sizes(name).and_then(|(family, sizes)| {
        let names: &[&str] = match family {
            "matmul" => &["m", "k", "n"],
            "add" | "gelu" => &["size"],
            "sum" => &["rows", "columns"],
            _ => &[],
        };
        Some((Operation::named(family, &sizes)?, names.iter().copied().zip(sizes).collect()))
    });
    named.with_context(|| {
        format!("'{name}' is not one operation, forwards, with its sizes, as matmul-512x512x512 is")
    })
}

/// How to set up the case called `name`, which has no variant.
pub(super) fn parse(name: &str) -> Option<Prepare> {
    let (head, sizes) = head_and_sizes(name)?;
    if let Some(system) = head.strip_prefix("lookahead-grad-") {
        let system = System::OF_THE_PAPER
            .into_iter()
            .find(|own| own.name() == system && sizes.len() <= 1)?;
        let samples =
            sizes.first().copied().unwrap_or(if system == System::Burgers { 32 } else { 2 });
        return Some(Box::new(move |gpu| steps::look_ahead(gpu, system, samples)));
    }
    if let Some(name) = head.strip_prefix("solve-") {
        let has_gradient = name.starts_with("grad-");
        let problem =
            Problem::named(name.trim_start_matches("grad-")).filter(|_| sizes.len() <= 3)?;
        return Some(Box::new(move |gpu| problem.prepare(gpu, &sizes, has_gradient)));
    }
    if let Some(network) = head.strip_prefix("train-step-") {
        let unet = |preset, system, samples| -> Prepare {
            Box::new(move |gpu| steps::unet(gpu, preset, system, samples))
        };
        let dit = |width, sizes| -> Prepare { Box::new(move |gpu| steps::dit(gpu, width, sizes)) };
        return Some(match (network, &sizes[..]) {
            ("small", []) => unet(Preset::Small, System::Burgers, 16),
            ("small", &[samples]) => unet(Preset::Small, System::Burgers, samples),
            ("paper-line", &[samples]) => unet(Preset::Paper, System::Burgers, samples),
            ("paper-plane", &[samples]) => unet(Preset::Paper, System::ShallowWater, samples),
            ("dit-s", &[samples, tokens]) => dit(384, [samples, tokens]),
            ("dit-b", &[samples, tokens]) => dit(768, [samples, tokens]),
            _ => return None,
        });
    }
    let directions = [
        ("-backward", Direction::Backward),
        ("-input-gradient", Direction::InputGradient),
        ("-weight-gradient", Direction::WeightGradient),
        ("", Direction::Forward),
    ];
    let (family, direction) = directions
        .into_iter()
        .find_map(|(suffix, direction)| Some((head.strip_suffix(suffix)?, direction)))?;
    let has_direction = direction == Direction::Forward || !family.starts_with("ladder");
    let operation = Operation::named(family, &sizes).filter(|_| has_direction)?;
    Some(Box::new(move |gpu| operation.prepare(gpu, direction)))
}

/// Whether the GEMM does the work of a case.
pub(super) fn is_product(name: &str) -> bool {
    name.starts_with("matmul") || name.starts_with("conv")
}

/// The case that `filter` names, or else those of `all` whose names contain it.
pub(super) fn select(filter: &str, all: &[String]) -> Result<Vec<String>> {
    if parse(filter.split('/').next().unwrap_or(filter)).is_some() {
        return Ok(vec![filter.to_owned()]);
    }
    let names = Vec::from_iter(all.iter().filter(|name| name.contains(filter)).cloned());
    ensure!(
        !names.is_empty(),
        "no case's name contains '{filter}'; there are {}. Other sizes are written {CASE_FORMS}",
        USUAL.join(", ")
    );
    Ok(names)
}
