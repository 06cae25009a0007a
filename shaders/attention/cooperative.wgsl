// Attention and its gradient on matrix units, from the f16 of halves.wgsl. Layouts and formulas
// are those of heads.wgsl and backward.wgsl.
//
// A workgroup owns a block of one head's tokens, and the others stream past it. Products of the two
// go through workgroup memory, where the invocations turn them into weights for a second product.
// The rows of Sums cannot be rescaled, so the softmax's denominators need a pass of their own.
//
//   op       owns    streams   first products   adds up
//   totals   q       k         q.k
//   values   q       k, v      q.k              weight v
//   queries  q, g    k, v      q.k, g.v         slope k
//   keys     k, v    q, g      k.q, v.g         slope q, weight g
#include "prelude.wgsl"
#include "matrices.wgsl"
#from "quads.wgsl" import shared_quads

struct Params {
    first_group: u32,
    tokens: u32,
    heads: u32,
    // One over the square root of the depth.
    scale: f32,
}

#set owns, streams, adds = {
    "totals": [["query"], ["key"], []],
    "values": [["query"], ["key", "value"], [1]],
    "queries": [["query", "gradient"], ["key", "value"], [0]],
    "keys": [["key", "value"], ["query", "gradient"], [0, 1]],
}[op]
#set products = owns | length
// A head is padded with zeros to whole tiles.
#set tiles = (4 * quads + units.tile - 1) // units.tile
#set shares = units.subgroup // units.tile
#set fetches = (2 * units.tile * tiles * units.tile // 4 + 4 * units.subgroup - 1) // (4 * units.subgroup)
const LANES = 4u * SUBGROUP;
const OWNED = 4u * TILE;
const STREAMED = 2u * TILE;
const QUADS = {{ quads }}u;
const PADDED = {{ tiles }}u * TILE / 4u;
const HEAD_STRIDE = PADDED + 2u;
const SCORE_STRIDE = STREAMED / 4u + 1u;
const WEIGHT_STRIDE = STREAMED / 4u + 2u;
// These keep weights and slopes within the range of f16, whose operands are under 2^14.
const WEIGHT_GAIN = 16384.0;
const SLOPE_GAIN = 1.0 / (16384.0 * 4.0 * f32(QUADS));

@group(0) @binding(1) var<storage, read> qkv: array<Quad>;
@group(0) @binding(2) var<storage, read> qkv_units: array<f32>;
@group(0) @binding(3) var<storage, read> out_gradient: array<Quad>;
@group(0) @binding(4) var<storage, read> gradient_units: array<f32>;
@group(0) @binding(5) var<storage, read_write> log_totals: array<f32>;
@group(0) @binding(6) var<storage, read_write> baselines: array<f32>;
@group(0) @binding(7) var<storage, read> out: array<vec4<f32>>;
// The output, or the gradient of qkv.
@group(0) @binding(8) var<storage, read_write> result: array<vec4<f32>>;

// The owned heads at first, and then two blocks of streamed ones.
{{ shared_quads("heads", "f16", "OWNED * HEAD_STRIDE") }}
{{ shared_quads("scores", "f32", products ~ " * OWNED * SCORE_STRIDE") }}
{{ shared_quads("weights", "f16", ([adds | length, 1] | max) ~ " * OWNED * WEIGHT_STRIDE") }}
// The log_total and baseline of each streamed query.
var<workgroup> askers: array<vec2<f32>, STREAMED>;

var<private> sample: u32;
var<private> head: u32;

fn output_at(token: u32) -> u32 {
    return (sample * params.tokens + token) * params.heads + head;
}

fn qkv_at(token: u32, part: u32) -> u32 {
    return ((sample * params.tokens + token) * 3u + part) * params.heads + head;
}

// Quad number `at` of a block of padded heads that starts at the token `first`.
#for name in owns + streams
fn load_{{ name }}(first: u32, at: u32) -> Quad {
    let token = first + at / PADDED;
    var quad = Quad();
    if token < params.tokens && at % PADDED < QUADS {
#if name == "gradient"
        quad = out_gradient[output_at(token) * QUADS + at % PADDED];
#else
        quad = qkv[qkv_at(token, {{ {"query": 0, "key": 1, "value": 2}[name] }}u) * QUADS + at % PADDED];
#endif
    }
    return quad;
}
#endfor

// The next block of streamed heads waits in registers while this one is used.
var<private> next: array<array<Quad, {{ fetches }}>, {{ streams | length }}>;
var<private> next_asker: vec2<f32>;

fn fetch(lane: u32, first: u32) {
#for name in streams
#set s = loop.index0
#for f in range(fetches)
    next[{{ s }}][{{ f }}] = load_{{ name }}(first, (lane + {{ f }}u * LANES) % (STREAMED * PADDED));
#endfor
#endfor
#if op == "keys"
    let at = output_at(min(first + lane % STREAMED, params.tokens - 1u));
    next_asker = vec2(log_totals[at], baselines[at]);
#endif
}

fn publish(lane: u32) {
    workgroupBarrier();
#for s in range(streams | length)
#for f in range(fetches)
    {
        let at = (lane + {{ f }}u * LANES) % (STREAMED * PADDED);
        set_heads(({{ s }}u * STREAMED + at / PADDED) * HEAD_STRIDE + at % PADDED, next[{{ s }}][{{ f }}]);
    }
#endfor
#endfor
#if op == "keys"
    askers[lane % STREAMED] = next_asker;
#endif
    workgroupBarrier();
}

// Stores the strip of a sum that lies in `scores`, and starts at `first_quad` of each head.
fn store_strip(lane: u32, top: u32, part: u32, first_quad: u32, factor: f32) {
    workgroupBarrier();
    for (var at = lane; at < OWNED * STREAMED / 4u; at += LANES) {
        let cell = vec2(at / (STREAMED / 4u), at % (STREAMED / 4u));
        let token = top + cell.x;
        if token < params.tokens && first_quad + cell.y < QUADS {
            let start = {{ "output_at(token)" if op == "values" else "qkv_at(token, part)" }} * QUADS;
            result[start + first_quad + cell.y] = factor * scores_at(cell.x * SCORE_STRIDE + cell.y);
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let blocks = (params.tokens - 1u) / OWNED + 1u;
    let top = group_index(group) % blocks * OWNED;
    sample = group_index(group) / blocks / params.heads;
    head = group_index(group) / blocks % params.heads;
    // A subgroup multiplies the rows from `band` on. An invocation weighs its share of one `row`.
    let band = subgroup % 4u * TILE;
    let row = lane % OWNED;
    let share = lane / OWNED;
    let own = output_at(min(top + row, params.tokens - 1u));
    let unit = qkv_units[sample];
    let sharpness = params.scale * unit * unit;

#for name in owns
#set o = loop.index0
    workgroupBarrier();
    for (var at = lane; at < OWNED * PADDED; at += LANES) {
        set_heads(at / PADDED * HEAD_STRIDE + at % PADDED, load_{{ name }}(top, at));
    }
    workgroupBarrier();
#for d in range(tiles)
    let owned{{ o }}_{{ d }} = coopLoadT<Left>(&heads[QUAD * (band * HEAD_STRIDE + {{ d }}u * TILE / 4u)], QUAD * HEAD_STRIDE);
#endfor
#endfor

#if op == "totals"
    var highest = -1e30;
    var total = 0.0;
#elif op != "keys"
    let log_total = vec4(log_totals[own]);
#endif
#if op == "queries"
    // The gradient is still in `heads`. The baseline is in the units of g.v.
    var products = vec4<f32>();
    for (var quad = 0u; quad < QUADS; quad++) {
        products += vec4<f32>(heads_at(row * HEAD_STRIDE + quad)) * (out[own * QUADS + quad] / unit);
    }
    let baseline = dot(products, vec4(1.0));
    if share == 0u && top + row < params.tokens {
        baselines[own] = baseline;
    }
#endif
#for a in range(adds | length)
#for d in range(tiles)
    var sums{{ a }}_{{ d }} = Sums();
#endfor
#endfor

    fetch(lane, 0u);
    for (var first = 0u; first < params.tokens; first += STREAMED) {
        publish(lane);
        fetch(lane, first + STREAMED);
#for p in range(products)
#for half in range(2)
        {
            var product = Sums();
#for d in range(tiles)
            let other{{ d }} = coopLoad<Right>(&heads[QUAD * (({{ p }}u * STREAMED + {{ half }}u * TILE) * HEAD_STRIDE + {{ d }}u * TILE / 4u)], QUAD * HEAD_STRIDE);
            product = coopMultiplyAdd(owned{{ p }}_{{ d }}, other{{ d }}, product);
#endfor
            coopStoreT(product, &scores[QUAD * (({{ p }}u * OWNED + band) * SCORE_STRIDE + {{ half }}u * TILE / 4u)], QUAD * SCORE_STRIDE);
        }
#endfor
#endfor
        workgroupBarrier();

#for j in range(0, units.tile // 2, shares)
        {
            let quad = share + {{ j }}u;
            let exists = first + 4u * quad + vec4(0u, 1u, 2u, 3u) < vec4(params.tokens);
            let score = select(vec4(-1e30), sharpness * scores_at(row * SCORE_STRIDE + quad), exists);
#if op == "totals"
            let peak = max(highest, max(max(score.x, score.y), max(score.z, score.w)));
            total = total * exp(highest - peak) + dot(exp(score - peak), vec4<f32>(exists));
            highest = peak;
#else
#if op == "keys"
            let asker = transpose(mat4x2(askers[4u * quad], askers[4u * quad + 1u], askers[4u * quad + 2u], askers[4u * quad + 3u]));
            let log_total = asker[0];
            let baseline = asker[1];
#endif
            let weight = exp(score - log_total);
#if op != "values"
            let slope = weight * (scores_at((OWNED + row) * SCORE_STRIDE + quad) - baseline);
#endif
#for source in adds
            set_weights(({{ loop.index0 }}u * OWNED + row) * WEIGHT_STRIDE + quad, Quad({{ ["SLOPE_GAIN * slope", "WEIGHT_GAIN * weight"][source] }}));
#endfor
#endif
        }
#endfor

#if adds
        workgroupBarrier();
#endif
#for source in adds
#set a = loop.index0
#for half in range(2)
        {
            let factors = coopLoadT<Left>(&weights[QUAD * (({{ a }}u * OWNED + band) * WEIGHT_STRIDE + {{ half }}u * TILE / 4u)], QUAD * WEIGHT_STRIDE);
#for d in range(tiles)
            let other{{ d }} = coopLoadT<Right>(&heads[QUAD * (({{ source }}u * STREAMED + {{ half }}u * TILE) * HEAD_STRIDE + {{ d }}u * TILE / 4u)], QUAD * HEAD_STRIDE);
            sums{{ a }}_{{ d }} = coopMultiplyAdd(factors, other{{ d }}, sums{{ a }}_{{ d }});
#endfor
        }
#endfor
#endfor
    }
    workgroupBarrier();

#if op == "totals"
    set_scores(row * SCORE_STRIDE + share, vec4(highest, total, 0.0, 0.0));
    workgroupBarrier();
    if share == 0u && top + row < params.tokens {
#for other in range(1, shares)
        {
            let other = scores_at(row * SCORE_STRIDE + {{ other }}u);
            let peak = max(highest, other.x);
            total = total * exp(highest - peak) + other.y * exp(other.x - peak);
            highest = peak;
        }
#endfor
        log_totals[own] = highest + log(total);
    }
#elif op == "values"
    let factors = array(unit / WEIGHT_GAIN);
#else
    let factors = array(sharpness / SLOPE_GAIN * gradient_units[sample], gradient_units[sample] / WEIGHT_GAIN);
#endif
#for a in range(adds | length)
#for first in range(0, tiles, 2)
#for d in range(first, [first + 2, tiles] | min)
    coopStoreT(sums{{ a }}_{{ d }}, &scores[QUAD * (band * SCORE_STRIDE + {{ d - first }}u * TILE / 4u)], QUAD * SCORE_STRIDE);
#endfor
    store_strip(lane, top, {{ a + 1 if op == "keys" else 0 }}u, {{ first }}u * TILE / 4u, factors[{{ a }}]);
#endfor
#endfor
}
