// out = softmax(q k' / sqrt(depth)) v, with the softmax kept up to date key by key. Layouts are
// in heads.wgsl.
#include "attention/heads.wgsl"
#from "attention/access.wgsl" import storer

@group(0) @binding(2) var<storage, read_write> out: array<Stored>;
// The logarithm of each softmax's denominator, from which the gradient rebuilds the weights.
@group(0) @binding(3) var<storage, read_write> log_totals: array<f32>;
{{ storer("out") }}

// A softmax so far: its weights are relative to that of the highest score.
struct Running {
    highest: f32,
    total: f32,
    sum: Head,
}

fn absorb(running: Running, score: f32, value: Head) -> Running {
    // The smaller of the old sum and the new term shrinks, so one exponential serves.
    let shrink = exp(-min(abs(score - running.highest), 80.0));
    let factors = select(vec2(1.0, shrink), vec2(shrink, 1.0), score > running.highest);
    return Running(
        max(running.highest, score),
        factors.x * running.total + factors.y,
        blend(factors.x, running.sum, factors.y, value),
    );
}

fn finish(place: Place, running: Running) {
    if place.exists {
        store_out(output_at(place, place.token), running.sum, 1.0 / running.total);
        log_totals[output_at(place, place.token)] = running.highest + log(running.total);
    }
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
#for r in range(owned)
    let place{{ r }} = place_of(group, lane, {{ r }}u);
    let query{{ r }} = load_qkv(qkv_at(place{{ r }}, place{{ r }}.token, QUERY));
    var running{{ r }} = Running(-1e30, 0.0, Head());
#endfor
    for (var first = 0u; first < params.tokens; first += TILE) {
        let count = min(TILE, params.tokens - first);
        fill_with_keys(place0, lane, first, count);
        for (var i = 0u; i < count; i++) {
            let key = load_tile(2u * i);
            let value = load_tile(2u * i + 1u);
#for r in range(owned)
            let score{{ r }} = score_of(place{{ r }}, vec2(place{{ r }}.token, first + i), query{{ r }}, key);
            running{{ r }} = absorb(running{{ r }}, score{{ r }}, value);
#endfor
        }
    }
#for r in range(owned)
    finish(place{{ r }}, running{{ r }});
#endfor
}
