// Clips one parameter's gradient, and updates its moments, its weights and their running average
// in one pass. This is the only kernel that changes training state.
#include "adam/state.wgsl"

@group(0) @binding(1) var<storage, read> verdict: Verdict;
@group(0) @binding(2) var<storage, read> gradient: array<Stored>;
@group(0) @binding(3) var<storage, read_write> weights: array<Stored>;
@group(0) @binding(4) var<storage, read_write> means: array<Stored>;
@group(0) @binding(5) var<storage, read_write> variances: array<Stored>;
@group(0) @binding(6) var<storage, read_write> averages: array<Stored>;

fn update(at: u32) {
    if at >= params.size || verdict.accepted == 0u {
        return;
    }
    let slope = unpack(gradient[at]) * verdict.clips[params.parameter];
    let mean = mix(slope, unpack(means[at]), params.betas.x);
    let variance = mix(slope * slope, unpack(variances[at]), params.betas.y);
    let spread = sqrt(variance * verdict.variance_weight) + params.epsilon;
    let weight = unpack(weights[at]) - verdict.rate * mean / spread;
    means[at] = pack(mean);
    variances[at] = pack(variance);
    weights[at] = pack(weight);
    averages[at] = pack(mix(weight, unpack(averages[at]), verdict.average_decay));
}

#from "prefetch.wgsl" import prefetcher
#set streams = ["gradient", "weights", "means", "variances", "averages"] if each > 1 else []
#for buffer in streams
{{ prefetcher(buffer, 16, 1, team * each // 4) }}
#endfor

@compute @workgroup_size({{ team }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let start = i32(group_index(group)) * {{ team * each }};
    let first = u32(start{% for buffer in streams %} + prefetch_{{ buffer }}(start, 0){% endfor %});
#for turn in range(0, team * each, team)
    update(first + {{ turn }}u + lane);
#endfor
}
