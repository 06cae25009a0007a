// Fills out[sample, element] with uniform or normal numbers, four per invocation.
#include "prelude.wgsl"
#include "hash.wgsl"

struct Params {
    first_group: u32,
    samples: u32,
    elements: u32,
    purpose: u32,
}

@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let quads = (params.elements + 3u) / 4u;
    let index = group_index(group) * 64u + lane;
    let sample = index / quads;
    let quad = index - sample * quads;
    if sample >= params.samples {
        return;
    }
    let values = {{ "normals" if normal else "uniforms" }}(sample, vec3(quad, 0u, 0u));
#for j in range(4)
    if 4u * quad + {{ j }}u < params.elements {
        out[sample * params.elements + 4u * quad + {{ j }}u] = values[{{ j }}];
    }
#endfor
}
