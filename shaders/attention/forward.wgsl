// out = softmax(q k' / sqrt(depth)) v, with the softmax kept up to date key by key. Layouts are
// in heads.wgsl.
#include "attention/heads.wgsl"
#from "attention/access.wgsl" import storer

@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
// The logarithm of each softmax's denominator, from which the gradient rebuilds the weights.
@group(0) @binding(3) var<storage, read_write> log_totals: array<f32>;
{{ storer("out") }}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = place_of(group, lane);
    let query = load_qkv(qkv_at(place, place.token, QUERY));
    var highest = -1e30;
    var total = 0.0;
    var sum = Head();
    for (var key = 0u; key < params.tokens; key++) {
        let score = score_of(place, vec2(place.token, key), query, load_qkv(qkv_at(place, key, KEY)));
        // The smaller of the old sum and the new term shrinks, so one exponential serves.
        let shrink = exp(-min(abs(score - highest), 80.0));
        let factors = select(vec2(1.0, shrink), vec2(shrink, 1.0), score > highest);
        sum = blend(factors.x, sum, factors.y, load_qkv(qkv_at(place, key, VALUE)));
        total = factors.x * total + factors.y;
        highest = max(highest, score);
    }
    if place.exists {
        store_out(output_at(place, place.token), sum, 1.0 / total);
        log_totals[output_at(place, place.token)] = highest + log(total);
    }
}
