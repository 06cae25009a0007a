//! Attention on the matrix units; see `attention/cooperative.wgsl`.

use serde_json::json;

use super::Heads;
use crate::gpu::{Gpu, Launch, MatrixUnits, Shader};
use crate::ops::Random;
use crate::ops::halves::{Halves, agree};
use crate::tensor::{Tape, Tensor};

/// The tiles of tokens that a workgroup owns.
const OWNED_TILES: usize = 4;

/// Whether the matrix units suit these heads, and give the plain kernel's results on their like.
pub(super) fn is_usable(gpu: &Gpu, tokens: usize, depth: usize) -> bool {
    let Some(MatrixUnits { tile, .. }) = gpu.matrix_units() else { return false };
    let row_bytes = 2 * depth.next_multiple_of(tile) + 24 * tile + 88;
    let fits = OWNED_TILES * tile * row_bytes <= gpu.workgroup_bytes();
    let is_sound = || {
        let random = Random::new(gpu, 0, 0, 0);
        let qkv = random.normal("qkv", &[2, 5 * tile + 3, 6 * depth]);
        let run = |attend: fn(&Tensor) -> Tensor| {
            let tape = Tape::new();
            let qkv = tape.watch(&qkv);
            let out = attend(&qkv);
            let gradient = tape.gradient(&(&out * random.normal("gradient", out.shape())), &qkv);
            [out, gradient]
        };
        let plain = run(|qkv| Heads { qkv: qkv.clone(), relative: None, count: 2 }.attend());
        run(|qkv| attend(qkv, 2)).iter().zip(&plain).all(|(mixed, plain)| agree(mixed, plain))
    };
    tokens >= 2 * tile && fits && gpu.passes(format!("attention {depth}"), is_sound)
}

pub(super) fn attend(qkv: &Tensor, heads: usize) -> Tensor {
    let [samples, tokens, width] = qkv.dims();
    let (halves, depth) = (Halves::of(qkv, samples), width / (3 * heads));
    let out = qkv.empty_as(&[samples, tokens, width / 3]);
    let log_totals = qkv.empty_as(&[samples, tokens, heads]);
    let run = move |op: &str, bind: &dyn Fn(Launch) -> Launch| {
        let gpu = log_totals.gpu();
        let units = gpu.matrix_units().expect("the device has matrix units");
        let defines = json!({ "op": op, "units": units, "quads": depth / 4 });
        bind(gpu.launch_own(Shader::new("attention/cooperative.wgsl", defines)))
            .bind("qkv", &halves.values)
            .bind("qkv_units", &halves.units)
            .bind("log_totals", &log_totals)
            .set("tokens", tokens)
            .set("heads", heads)
            .set("scale", (depth as f64).powf(-0.5))
            .work(2 * samples * tokens * width * tokens)
            .groups(samples * heads * tokens.div_ceil(OWNED_TILES * units.tile));
    };
    for op in ["totals", "values"] {
        run(op, &|launch| launch.bind("result", &out));
    }
    out.clone().with_unary_gradient(qkv, move |gradient| {
        let gradient = Halves::of(&gradient, samples);
        let baselines = out.empty_as(&[samples, tokens, heads]);
        let qkv_gradient = out.empty_as(&[samples, tokens, width]);
        for op in ["queries", "keys"] {
            run(op, &|launch| {
                launch
                    .bind("out", &out)
                    .bind("out_gradient", &gradient.values)
                    .bind("gradient_units", &gradient.units)
                    .bind("baselines", &baselines)
                    .bind("result", &qkv_gradient)
            });
        }
        qkv_gradient
    })
}
