// The gradient of attention, in two launches so that every sum has one owner: for the queries
// first, then for the keys and values. Layouts are in heads.wgsl.
//
// With weights p and the output's gradient g, a score's gradient is p (g.v - g.out). The first
// launch leaves g.out in `baselines` for the second.
#include "attention/heads.wgsl"
#from "attention/access.wgsl" import loader, storer

@group(0) @binding(2) var<storage, read> out: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> log_totals: array<f32>;
@group(0) @binding(4) var<storage, read> out_gradient: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read_write> baselines: array<f32>;
@group(0) @binding(6) var<storage, read_write> qkv_gradient: array<vec4<f32>>;
@group(0) @binding(8) var<storage, read_write> relative_gradient: array<f32>;
{{ loader("out") }}
{{ loader("out_gradient") }}
{{ storer("qkv_gradient") }}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = place_of(group, lane);
#if queries
    let own = output_at(place, place.token);
    let query = load_qkv(qkv_at(place, place.token, QUERY));
    let gradient = load_out_gradient(own);
    let baseline = inner(gradient, load_out(own));
    let log_total = log_totals[own];
    var query_sum = Head();
    for (var other = 0u; other < params.tokens; other++) {
        let key = load_qkv(qkv_at(place, other, KEY));
        let weight = exp(score_of(place, vec2(place.token, other), query, key) - log_total);
        let advantage = inner(gradient, load_qkv(qkv_at(place, other, VALUE))) - baseline;
        query_sum = blend(1.0, query_sum, weight * advantage, key);
#if relative
        if place.exists {
            relative_gradient[relative_at(place, place.token, other)] = params.scale * weight * advantage;
        }
#endif
    }
    if place.exists {
        store_qkv_gradient(qkv_at(place, place.token, QUERY), query_sum, params.scale);
        baselines[own] = baseline;
    }
#else
    let key = load_qkv(qkv_at(place, place.token, KEY));
    let value = load_qkv(qkv_at(place, place.token, VALUE));
    var key_sum = Head();
    var value_sum = Head();
    for (var other = 0u; other < params.tokens; other++) {
        let at = output_at(place, other);
        let query = load_qkv(qkv_at(place, other, QUERY));
        let gradient = load_out_gradient(at);
        let weight = exp(score_of(place, vec2(other, place.token), query, key) - log_totals[at]);
        key_sum = blend(1.0, key_sum, weight * (inner(gradient, value) - baselines[at]), query);
        value_sum = blend(1.0, value_sum, weight, gradient);
    }
    if place.exists {
        store_qkv_gradient(qkv_at(place, place.token, KEY), key_sum, params.scale);
        store_qkv_gradient(qkv_at(place, place.token, VALUE), value_sum, 1.0);
    }
#endif
}
