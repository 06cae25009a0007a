// Partial sums of the squares of one parameter's gradient and weights, a pair per workgroup.
#include "adam/state.wgsl"

alias Summand = vec2<f32>;
#include "team.wgsl"

@group(0) @binding(1) var<storage, read> gradient: array<Stored>;
@group(0) @binding(2) var<storage, read> weights: array<Stored>;
// [parameter, PARTS]
@group(0) @binding(3) var<storage, read_write> squares: array<vec2<f32>>;

#from "prefetch.wgsl" import prefetcher
#set streams = ["gradient", "weights"] if each > 1 else []
#for buffer in streams
{{ prefetcher(buffer, 16, 1, team * each // 4) }}
#endfor

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let part = group_index(group);
    var sum = vec2<f32>();
    for (var start = part * {{ each }}u * TEAM; start < params.size; start += params.parts * {{ each }}u * TEAM) {
        let first = u32(i32(start){% for buffer in streams %} + prefetch_{{ buffer }}(i32(start), 0){% endfor %});
#for turn in range(0, team * each, team)
        if first + {{ turn }}u + lane < params.size {
            let slope = unpack(gradient[first + {{ turn }}u + lane]);
            let weight = unpack(weights[first + {{ turn }}u + lane]);
            sum += vec2(total(slope * slope), total(weight * weight));
        }
#endfor
    }
    let squared = team_total(lane, sum);
    if lane == 0u {
        squares[params.parameter * PARTS + part] = squared;
    }
}
