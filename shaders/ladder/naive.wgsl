// Rung 1: an invocation for each element of c, which loads two numbers for every product.
// Neighbouring invocations take neighbouring rows, so their loads of a lie k numbers apart.
#include "ladder/operands.wgsl"

@compute @workgroup_size(16, 16)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) lane: vec3<u32>) {
    let at = corner(group, 16u) + lane.xy;
    var sum = 0.0;
    for (var i = 0u; i < params.k; i++) {
        sum += a_at(at.x, i) * b_at(i, at.y);
    }
    store(at.x, at.y, sum);
}
