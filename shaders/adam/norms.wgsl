// Partial sums of the squares of one parameter's gradient and weights, a pair per workgroup.
#include "adam/state.wgsl"

alias Summand = vec2<f32>;
#include "team.wgsl"

@group(0) @binding(1) var<storage, read> gradient: array<f32>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
// [parameter, PARTS]
@group(0) @binding(3) var<storage, read_write> squares: array<vec2<f32>>;

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let part = group_index(group);
    var sum = vec2<f32>();
    for (var at = part * TEAM + lane; at < params.size; at += params.parts * TEAM) {
        let pair = vec2(gradient[at], weights[at]);
        sum += pair * pair;
    }
    let total = team_sum(lane, sum);
    if lane == 0u {
        squares[params.parameter * PARTS + part] = total;
    }
}
