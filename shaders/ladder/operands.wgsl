// What the rungs of the ladder share: c = a b, for row-major a [m, k], b [k, n] and c [m, n].
// They are for reading and timing. The GEMM that does the work is in gemm/.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    m: u32,
    k: u32,
    n: u32,
}

@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

// Zero beyond the edges, so that tiles need not divide the sizes.
fn a_at(row: u32, i: u32) -> f32 {
    return select(0.0, a[min(row, params.m - 1u) * params.k + min(i, params.k - 1u)], i < params.k);
}

fn b_at(i: u32, column: u32) -> f32 {
    return select(0.0, b[min(i, params.k - 1u) * params.n + min(column, params.n - 1u)], i < params.k);
}

fn store(row: u32, column: u32, value: f32) {
    if row < params.m && column < params.n {
        c[row * params.n + column] = value;
    }
}

// The first row and column of a workgroup's square of c.
fn corner(group: vec3<u32>, side: u32) -> vec2<u32> {
    return side * divided(group_index(group), (params.n + side - 1u) / side);
}
