// A sparse matrix times x[outer, columns, inner], into out[outer, rows, inner].
//
// Row r is entries[starts[r]..starts[r + 1]], each a column and a weight. An invocation adds up one
// row in that order, so results repeat. It does so for `items` of the inner axis, `across` apart, so
// that each entry it loads is used several times and its neighbours read neighbouring memory.
#include "prelude.wgsl"
#include "pairs.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    rows: u32,
    columns: u32,
    across: u32,
}

// An item is two numbers where the inner extent is even.
#set item = "Pair" if even else "f32"
@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> entries: array<Pair>;
@group(0) @binding(3) var<storage, read> x: array<{{ item }}>;
@group(0) @binding(4) var<storage, read_write> out: array<{{ item }}>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = group_index(group) * 64u + lane;
    if index >= params.count {
        return;
    }
    let inner = {{ items }}u * params.across;
    let place = divided(index, params.across);
    let line = divided(place.x, params.rows);
    let first = line.x * params.columns * inner + place.y;
#for i in range(items)
    var sum{{ i }} = {{ "vec2(0.0f)" if even else "0.0f" }};
#endfor
    let end = starts[line.y + 1u];
    for (var at = starts[line.y]; at < end; at++) {
        let entry = words(entries[at]);
        let source = first + entry.x * inner;
#for i in range(items)
        sum{{ i }} += bitcast<f32>(entry.y) * {{ "floats" if even }}(x[source + {{ i }}u * params.across]);
#endfor
    }
#for i in range(items)
    out[place.x * inner + place.y + {{ i }}u * params.across] = {{ "pair_of" if even }}(sum{{ i }});
#endfor
}
