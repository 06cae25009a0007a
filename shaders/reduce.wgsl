// One level of a sum over the middle axis: x[outer, length, inner] to out[outer, parts, inner].
//
// Part p adds rows p, p + parts, ..., so neighbouring invocations read neighbouring memory. The
// host repeats this until one part is left: a tree in a fixed order, which keeps rounding small
// and results repeatable.
#include "prelude.wgsl"
#include "values.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    length: u32,
    parts: u32,
    inner: u32,
}

@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read_write> out: array<Stored>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = group_index(group) * 64u + lane;
    if index >= params.count {
        return;
    }
    let stride = params.parts * params.inner;
    let outer = index / stride;
    let block = params.length * params.inner;
    var sum = Value();
    for (var at = index - outer * stride; at < block; at += stride) {
        sum += unpack(x[outer * block + at]);
    }
    out[index] = pack(sum);
}
