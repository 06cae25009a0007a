// What the three attention kernels share.
//
// qkv is [sample, token, (query, key, value), head, depth]. An invocation holds one token of one
// head in registers and streams over all the others, so the score matrix is never stored. The whole
// workgroup reads the streamed token at the same address: a broadcast on a CPU, one cache line on a
// GPU.
#include "prelude.wgsl"
#from "attention/access.wgsl" import loader

struct Params {
    first_group: u32,
    tokens: u32,
    heads: u32,
    // One over the square root of the depth.
    scale: f32,
}

const LANES = {{ lanes }}u;
const QUADS = {{ quads }}u;
const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;

// One token's numbers for one head.
alias Head = array<vec4<f32>, QUADS>;

@group(0) @binding(1) var<storage, read> qkv: array<vec4<f32>>;

// [sample, token, head, 2 tokens]: what each query adds to its score for a key at each distance.
@group(0) @binding(7) var<storage, read> relative: array<f32>;

struct Place {
    sample: u32,
    head: u32,
    token: u32,
    // Invocations past the last token repeat it, and store nothing.
    exists: bool,
}

fn place_of(group: vec3<u32>, lane: u32) -> Place {
    let blocks = (params.tokens + LANES - 1u) / LANES;
    let sequence = group_index(group) / blocks;
    let token = group_index(group) % blocks * LANES + lane;
    let last = params.tokens - 1u;
    return Place(sequence / params.heads, sequence % params.heads, min(token, last), token <= last);
}

// The number of a head in an array [sample, token, head].
fn output_at(place: Place, token: u32) -> u32 {
    return (place.sample * params.tokens + token) * params.heads + place.head;
}

fn qkv_at(place: Place, token: u32, part: u32) -> u32 {
    return ((place.sample * params.tokens + token) * 3u + part) * params.heads + place.head;
}

{{ loader("qkv") }}

fn inner(a: Head, b: Head) -> f32 {
    var sum = a[0] * b[0];
#for q in range(1, quads)
    sum = fma(a[{{ q }}], b[{{ q }}], sum);
#endfor
    return sum.x + sum.y + sum.z + sum.w;
}

fn relative_at(place: Place, query: u32, key: u32) -> u32 {
    return (2u * output_at(place, query) + 1u) * params.tokens + key - query;
}

fn score_of(place: Place, tokens: vec2<u32>, query: Head, key: Head) -> f32 {
    let bias = {{ "relative[relative_at(place, tokens.x, tokens.y)]" if relative else "0.0" }};
    return params.scale * (inner(query, key) + bias);
}

fn blend(a: f32, x: Head, b: f32, y: Head) -> Head {
    return Head({% for q in range(quads) %}fma(vec4(b), y[{{ q }}], a * x[{{ q }}]), {% endfor %});
}
