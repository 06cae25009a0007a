// What the optimiser's three kernels share. A step is norms.wgsl for every parameter, then
// verdict.wgsl once, then commit.wgsl for every parameter; the host reads nothing in between.
#include "prelude.wgsl"
#include "values.wgsl"

struct Params {
    first_group: u32,
    // Which parameter a launch is for; in verdict.wgsl, how many there are.
    parameter: u32,
    size: u32,
    parts: u32,
    betas: vec2<f32>,
    log_betas: vec2<f32>,
    epsilon: f32,
    // The most that a gradient's norm may be, relative to its parameter's. Zero for no limit.
    clip: f32,
    average_decay: f32,
}

// The most workgroups that share one parameter's norms.
const PARTS = {{ parts }}u;

struct Verdict {
    steps: u32,
    skipped: u32,
    accepted: u32,
    // The learning rate and the weight of the second moment, corrected for their start at zero.
    rate: f32,
    variance_weight: f32,
    average_decay: f32,
    // The factor that clips each parameter's gradient.
    clips: array<f32>,
}
