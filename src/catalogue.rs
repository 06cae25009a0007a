//! Every variant of every shader, as devices of each kind would be given it.
//!
//! Variants follow from shapes and equations, so there is no end to them. These are the ones that the
//! checks of `selftest`, the built-in networks and systems, and every tile of the GEMM call for.

use std::collections::HashSet;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::bench::launch_case;
use crate::gpu::{Gpu, Shader, Target, translate};
use crate::ops::gemm_variants;
use crate::selftest::launch_all;

const STEPS: [&str; 7] = [
    "train-step-small",
    "train-step-paper-line-2",
    "train-step-paper-plane-1",
    "train-step-dit-s-4x64",
    "lookahead-grad-burgers",
    "lookahead-grad-shallow-water",
    "lookahead-grad-navier-stokes",
];
const PRODUCTS: [&str; 2] = ["matmul-backward-256x256x256", "conv1d-backward-2x64x128"];

/// One variant in one language.
pub struct Variant {
    /// Its template and case, and a checksum of its code.
    pub name: String,
    /// The template and what fills it in.
    pub shader: Shader,
    /// What the driver is given.
    pub code: Vec<u8>,
}

fn launch_everything(stand_in: &Gpu) {
    launch_all(stand_in);
    STEPS.iter().for_each(|name| launch_case(stand_in, name));
    for (tile, name) in gemm_variants(stand_in).into_iter().cartesian_product(PRODUCTS) {
        stand_in.with_variant(tile, || launch_case(stand_in, name));
    }
    stand_in.launch_runtime_kernels();
}

/// The distinct variants that the devices which take `target` are given. It needs no device.
pub fn variants(target: Target) -> Result<Vec<Variant>> {
    let mut shaders = HashSet::new();
    for stand_in in Gpu::stand_ins(target) {
        let stand_in = stand_in?;
        launch_everything(&stand_in);
        stand_in.wait()?;
        shaders.extend(stand_in.compiled());
    }
    let translated = |shader: Shader| {
        let code =
            translate(&shader, target).with_context(|| format!("cannot translate {shader:?}"))?;
        let label = shader.label().replace(['/', ' '], "-");
        Ok(Variant { name: format!("{label}-{:08x}", crc32fast::hash(&code)), shader, code })
    };
    let ordered = shaders.into_iter().sorted_by_cached_key(|own| own.defines.to_string());
    let mut variants = ordered.map(translated).collect::<Result<Vec<_>>>()?;
    variants.sort_by(|a, b| a.name.cmp(&b.name));
    variants.dedup_by(|a, b| a.name == b.name);
    Ok(variants)
}

/// The distinct lines of a variant's WGSL, without their numbers or any repeats of a word.
fn kinds_of_line(shader: &Shader) -> HashSet<(&'static str, String)> {
    let kind = |line: &str| {
        let words = line.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
        (shader.file, words.unique().join(" "))
    };
    shader.source().lines().chain([&*shader.label()]).map(kind).collect()
}

/// Few of `variants` that between them take every branch of each template that any takes.
pub fn sample(variants: Vec<Variant>) -> Vec<Variant> {
    let mut left = variants.into_iter().map(|own| (kinds_of_line(&own.shader), own)).collect_vec();
    let mut chosen = Vec::new();
    while let Some(best) = left.iter().position_max_by_key(|(unseen, _)| unseen.len()) {
        let (seen, variant) = left.remove(best);
        chosen.push(variant);
        left.iter_mut().for_each(|(unseen, _)| unseen.retain(|line| !seen.contains(line)));
        left.retain(|(unseen, _)| !unseen.is_empty());
    }
    chosen
}
