// What the three attention kernels share.
//
// qkv is [sample, token, (query, key, value), head, depth]. The score matrix is tiled both ways and
// never stored: a workgroup owns a block of one head's tokens, held in registers, and streams over
// all the others a tile at a time through workgroup memory, where every invocation reads the same
// address.
#include "prelude.wgsl"
#set wide = true
#include "values.wgsl"
#from "attention/access.wgsl" import loader

struct Params {
    first_group: u32,
    tokens: u32,
    heads: u32,
    // One over the square root of the depth.
    scale: f32,
}

const LANES = {{ lanes }}u;
// The tokens that one invocation owns, and that one tile holds.
const OWNED = {{ owned }}u;
const TILE = {{ tile }}u;
const QUADS = {{ quads }}u;
const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;

// One token's numbers for one head.
alias Head = array<vec4<f32>, QUADS>;

@group(0) @binding(1) var<storage, read> qkv: array<Stored>;

// [sample, token, head, 2 tokens]: what each query adds to its score for a key at each distance.
@group(0) @binding(7) var<storage, read> relative: array<f32>;

// Two heads for each token of the tile.
var<workgroup> tile: array<Stored, 2u * TILE * QUADS>;

struct Place {
    sample: u32,
    head: u32,
    token: u32,
    // Invocations past the last token repeat it, and store nothing.
    exists: bool,
}

// The place of one of an invocation's tokens.
fn place_of(group: vec3<u32>, lane: u32, which: u32) -> Place {
    let blocks = (params.tokens - 1u) / (LANES * OWNED) + 1u;
    let sequence = group_index(group) / blocks;
    let token = group_index(group) % blocks * LANES * OWNED + which * LANES + lane;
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
{{ loader("tile") }}

// Fills the tile with the keys and values of `count` tokens from `first` on.
fn fill_with_keys(place: Place, lane: u32, first: u32, count: u32) {
    workgroupBarrier();
    for (var at = lane; at < 2u * count * QUADS; at += LANES) {
        let head = at / QUADS;
        tile[at] = qkv[qkv_at(place, first + head / 2u, KEY + head % 2u) * QUADS + at % QUADS];
    }
    workgroupBarrier();
}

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
