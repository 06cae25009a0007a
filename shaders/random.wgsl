// Fills out[sample, element] with uniform or normal numbers, four per invocation.
//
// There is no generator state: a number is a hash of the seed, its purpose, the step, the sample's
// global index and the element. So it does not depend on how a batch is split, or on what was
// drawn before.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    samples: u32,
    elements: u32,
    purpose: u32,
}

struct Key {
    seed: vec2<u32>,
    step: u32,
    first_sample: u32,
}

@group(0) @binding(1) var<storage, read> key: Key;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

fn stir(words: vec4<u32>) -> vec4<u32> {
    var v = words;
    v.x += v.y * v.w;
    v.y += v.z * v.x;
    v.z += v.x * v.y;
    v.w += v.y * v.z;
    return v ^ (v >> vec4(16u));
}

// After pcg4d, of Jarzynski and Olano (2020).
fn hash(words: vec4<u32>) -> vec4<u32> {
    return stir(stir(words * 1664525u + 1013904223u));
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let quads = (params.elements + 3u) / 4u;
    let index = group_index(group) * 64u + lane;
    let sample = index / quads;
    let quad = index - sample * quads;
    if sample >= params.samples {
        return;
    }
    let stream = hash(vec4(key.seed, params.purpose, key.step));
    let bits = hash(hash(stream ^ vec4(quad, key.first_sample + sample, 0u, 0u)));
    // Strictly between 0 and 1.
    var values = (vec4<f32>(bits >> vec4(9u)) + 0.5) / 8388608.0;
#if normal
    // Box and Muller's transform, with angles in the range where devices are accurate.
    let radius = sqrt(max(-2.0 * log(values.xy), vec2(0.0)));
    let angle = 6.2831853 * (values.zw - 0.5);
    values = vec4(radius * cos(angle), radius * sin(angle));
#endif
#for j in range(4)
    if 4u * quad + {{ j }}u < params.elements {
        out[sample * params.elements + 4u * quad + {{ j }}u] = values[{{ j }}];
    }
#endfor
}
