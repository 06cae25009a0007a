// A matrix product to start from. `fieldwright bench examples/matmul.wgsl` checks it and times it.
//
// bench: matmul-256x256x256 --workgroups 16,16

struct Sizes {
    m: u32,
    k: u32,
    n: u32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;
@group(0) @binding(3) var<uniform> sizes: Sizes;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < sizes.n && id.y < sizes.m {
        var sum = 0.0;
        for (var i = 0u; i < sizes.k; i++) {
            sum += a[id.y * sizes.k + i] * b[i * sizes.n + id.x];
        }
        c[id.y * sizes.n + id.x] = sum;
    }
}
