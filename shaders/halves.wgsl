// Rounds x [block, size] to f16 for the matrix units. Each block is measured in its own unit: the
// power of two that brings its largest finite value just under 2^14. Values down to 2^-27 of that
// keep all their digits, so that neither gradients nor activations leave the range of f16.
//
// With `gelu`, it is that function of x which is rounded.
//
// Several workgroups may share a block. Then one launch `measures` their parts and another `rounds`.
#include "prelude.wgsl"

alias Summand = u32;
#set greatest = true
#include "team.wgsl"

alias Value = vec4<f32>;
#include "activations.wgsl"

struct Params {
    first_group: u32,
    // In quads.
    size: u32,
    parts: u32,
}

@group(0) @binding(1) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> exponents: array<u32>;
@group(0) @binding(3) var<storage, read_write> halves: array<vec4<f16>>;
@group(0) @binding(4) var<storage, read_write> units: array<f32>;

fn value_at(at: u32) -> Value {
    return {{ "gelu" if gelu }}(x[at]);
}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let block = group_index(group) / params.parts;
    let first = block * params.size + group_index(group) % params.parts * TEAM + lane;
    let end = (block + 1u) * params.size;

    var highest = vec4(14u);
#if op != "rounds"
    for (var at = first; at < end; at += params.parts * TEAM) {
        let own = (bitcast<vec4<u32>>(value_at(at)) >> vec4(23u)) & vec4(0xffu);
        highest = max(highest, select(own, vec4(0u), own == vec4(0xffu)));
    }
#else
    for (var part = lane; part < params.parts; part += TEAM) {
        highest.x = max(highest.x, exponents[block * params.parts + part]);
    }
#endif
    let exponent = team_total(lane, max(max(highest.x, highest.y), max(highest.z, highest.w)));

#if op == "measures"
    if lane == 0u {
        exponents[group_index(group)] = exponent;
    }
#else
    if first == block * params.size {
        units[block] = bitcast<f32>((exponent - 13u) << 23u);
    }
    let factor = bitcast<f32>((267u - exponent) << 23u);
    for (var at = first; at < end; at += params.parts * TEAM) {
        halves[at] = vec4<f16>(value_at(at) * factor);
    }
#endif
}
