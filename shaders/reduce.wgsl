// One level of a sum over the middle axis: x[outer, length, inner] to out[outer, parts, inner].
//
// DOWN invocations share each sum. Together the parts take every row once, interleaved so that
// neighbouring invocations read neighbouring memory. The host repeats this until one part is left:
// a tree in a fixed order, which keeps rounding small and results repeatable.
#include "prelude.wgsl"
#include "values.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    length: u32,
    parts: u32,
    inner: u32,
}

const ACROSS = {{ across }}u;
const DOWN = {{ down }}u;

@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read_write> out: array<Stored>;

var<workgroup> sums: array<Value, ACROSS * DOWN>;

@compute @workgroup_size(ACROSS * DOWN)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = group_index(group) * ACROSS + lane % ACROSS;
    let line = divided(index, params.inner).x;
    let outer = divided(line, params.parts).x;
    let row = (line - outer * params.parts) * DOWN + lane / ACROSS;
    let block = params.length * params.inner;
    let end = select(0u, block, index < params.count);
    var sum = Value();
    for (var at = index + (row - line) * params.inner; at < end; at += params.parts * DOWN * params.inner) {
        sum += unpack(x[outer * block + at]);
    }
#for half in [128, 64, 32, 16, 8, 4, 2, 1] if half < down
    if lane < {{ 2 * half }}u * ACROSS { sums[lane] = sum; }
    workgroupBarrier();
    if lane < {{ half }}u * ACROSS { sum += sums[lane + {{ half }}u * ACROSS]; }
#endfor
    if lane < ACROSS && index < params.count {
        out[index] = pack(sum);
    }
}
