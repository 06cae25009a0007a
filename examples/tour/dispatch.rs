//! Two buffers and one dispatch, with no tensor in sight.

use anyhow::{Result, ensure};
use fieldwright::Gpu;
use fieldwright::gpu::Shader;
use serde_json::json;

const SCALE: &str = r#"
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    factor: f32,
}

@group(0) @binding(1) var<storage, read> source: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size({{ team }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let at = group_index(group) * {{ team }}u + lane;
    if at < params.count {
        out[at] = params.factor * source[at];
    }
}
"#;

pub fn run(gpu: &Gpu) -> Result<()> {
    let values = [1.0f32, 2.0, 3.0];
    let source = gpu.upload(bytemuck::cast_slice(&values));
    let out = gpu.allocate(source.bytes());
    gpu.launch(Shader::custom("scale", SCALE, json!({ "team": 64 })))
        .bind("source", &source)
        .bind("out", &out)
        .set("count", values.len())
        .set("factor", 10.0)
        .invocations(values.len());

    // So far the dispatch is only on a list. Reading runs it.
    let scaled: Vec<f32> = gpu.read(&out)?;
    println!("{values:?} became {scaled:?} on {}", gpu.summary());
    ensure!(scaled == [10.0, 20.0, 30.0]);
    Ok(())
}
