// out = ln(1 + exp(x)), or with `slope` its derivative times the gradient of out.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    count: u32,
}

@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> gradient: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let at = group_index(group) * 256u + lane;
    if at >= params.count {
        return;
    }
    // The exponent is never positive, so nothing overflows.
    let small = exp(-abs(x[at]));
#if slope
    out[at] = gradient[at] * select(small, 1.0, x[at] >= 0.0) / (1.0 + small);
#else
    out[at] = max(x[at], 0.0) + log(1.0 + small);
#endif
}
