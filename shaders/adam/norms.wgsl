// Partial sums of the squares of one parameter's gradient and weights, a pair per workgroup.
#include "adam/state.wgsl"

alias Summand = vec2<f32>;
#include "team.wgsl"

@group(0) @binding(1) var<storage, read> gradient: array<Stored>;
@group(0) @binding(2) var<storage, read> weights: array<Stored>;
// [parameter, PARTS]
@group(0) @binding(3) var<storage, read_write> squares: array<vec2<f32>>;

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let part = group_index(group);
    var sum = vec2<f32>();
    for (var at = part * TEAM + lane; at < params.size; at += params.parts * TEAM) {
        let slope = unpack(gradient[at]);
        let weight = unpack(weights[at]);
        sum += vec2(total(slope * slope), total(weight * weight));
    }
    let squared = team_total(lane, sum);
    if lane == 0u {
        squares[params.parameter * PARTS + part] = squared;
    }
}
