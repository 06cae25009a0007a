// The gradient of attention, in two launches so that every sum has one owner: for the queries
// first, then for the keys and values. Layouts are in heads.wgsl.
//
// With weights p and the output's gradient g, a score's gradient is p (g.v - g.out). The first
// launch leaves g.out in `baselines` for the second.
#include "attention/heads.wgsl"
#from "attention/access.wgsl" import loader, storer

@group(0) @binding(2) var<storage, read> out: array<Stored>;
@group(0) @binding(3) var<storage, read> log_totals: array<f32>;
@group(0) @binding(4) var<storage, read> out_gradient: array<Stored>;
@group(0) @binding(5) var<storage, read_write> baselines: array<f32>;
@group(0) @binding(6) var<storage, read_write> qkv_gradient: array<Stored>;
@group(0) @binding(8) var<storage, read_write> relative_gradient: array<f32>;
{{ loader("out") }}
{{ loader("out_gradient") }}
{{ storer("qkv_gradient") }}

// What the gradient needs of one query.
struct Asker {
    query: Head,
    gradient: Head,
    log_total: f32,
    baseline: f32,
}

// The weight of a pair of tokens, and the gradient of their score.
fn pair_of(place: Place, tokens: vec2<u32>, asker: Asker, key: Head, value: Head) -> vec2<f32> {
    let weight = exp(score_of(place, tokens, asker.query, key) - asker.log_total);
    return vec2(weight, weight * (inner(asker.gradient, value) - asker.baseline));
}

#if queries
fn own_asker(place: Place) -> Asker {
    let at = output_at(place, place.token);
    let gradient = load_out_gradient(at);
    let query = load_qkv(qkv_at(place, place.token, QUERY));
    return Asker(query, gradient, log_totals[at], inner(gradient, load_out(at)));
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
#for r in range(owned)
    let place{{ r }} = place_of(group, lane, {{ r }}u);
    let asker{{ r }} = own_asker(place{{ r }});
    var sum{{ r }} = Head();
#endfor
    for (var first = 0u; first < params.tokens; first += TILE) {
        let count = min(TILE, params.tokens - first);
        fill_with_keys(place0, lane, first, count);
        for (var i = 0u; i < count; i++) {
            let key = load_tile(2u * i);
            let value = load_tile(2u * i + 1u);
#for r in range(owned)
            let slope{{ r }} = pair_of(place{{ r }}, vec2(place{{ r }}.token, first + i), asker{{ r }}, key, value).y;
            sum{{ r }} = blend(1.0, sum{{ r }}, slope{{ r }}, key);
#if relative
            if place{{ r }}.exists {
                relative_gradient[relative_at(place{{ r }}, place{{ r }}.token, first + i)] = params.scale * slope{{ r }};
            }
#endif
#endfor
        }
    }
#for r in range(owned)
    if place{{ r }}.exists {
        store_qkv_gradient(qkv_at(place{{ r }}, place{{ r }}.token, QUERY), sum{{ r }}, params.scale);
        baselines[output_at(place{{ r }}, place{{ r }}.token)] = asker{{ r }}.baseline;
    }
#endfor
}
#else
// Fills the tile with the queries and the output's gradients of `count` tokens from `first` on.
fn fill_with_queries(place: Place, lane: u32, first: u32, count: u32) {
    workgroupBarrier();
    for (var at = lane; at < count * QUADS; at += LANES) {
        let i = at / QUADS;
        let quad = at % QUADS;
        tile[2u * i * QUADS + quad] = qkv[qkv_at(place, first + i, QUERY) * QUADS + quad];
        tile[(2u * i + 1u) * QUADS + quad] = out_gradient[output_at(place, first + i) * QUADS + quad];
    }
    workgroupBarrier();
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
#for r in range(owned)
    let place{{ r }} = place_of(group, lane, {{ r }}u);
    let key{{ r }} = load_qkv(qkv_at(place{{ r }}, place{{ r }}.token, KEY));
    let value{{ r }} = load_qkv(qkv_at(place{{ r }}, place{{ r }}.token, VALUE));
    var key_sum{{ r }} = Head();
    var value_sum{{ r }} = Head();
#endfor
    for (var first = 0u; first < params.tokens; first += TILE) {
        let count = min(TILE, params.tokens - first);
        fill_with_queries(place0, lane, first, count);
        for (var i = 0u; i < count; i++) {
            let at = output_at(place0, first + i);
            let asker = Asker(load_tile(2u * i), load_tile(2u * i + 1u), log_totals[at], baselines[at]);
#for r in range(owned)
            let pair{{ r }} = pair_of(place{{ r }}, vec2(first + i, place{{ r }}.token), asker, key{{ r }}, value{{ r }});
            key_sum{{ r }} = blend(1.0, key_sum{{ r }}, pair{{ r }}.y, asker.query);
            value_sum{{ r }} = blend(1.0, value_sum{{ r }}, pair{{ r }}.x, asker.gradient);
#endfor
        }
    }
#for r in range(owned)
    if place{{ r }}.exists {
        store_qkv_gradient(qkv_at(place{{ r }}, place{{ r }}.token, KEY), key_sum{{ r }}, params.scale);
        store_qkv_gradient(qkv_at(place{{ r }}, place{{ r }}.token, VALUE), value_sum{{ r }}, 1.0);
    }
#endfor
}
#endif
