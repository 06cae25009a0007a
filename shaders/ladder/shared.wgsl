// Rung 3: a workgroup copies 16 x 16 tiles of a and b into its own memory, one number for each
// invocation, and then all of them use those. Each load from a buffer serves 16 products.
#include "ladder/operands.wgsl"

var<workgroup> a_tile: array<array<f32, 16>, 16>;
var<workgroup> b_tile: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) lane: vec3<u32>) {
    let at = corner(group, 16u) + lane.yx;
    var sum = 0.0;
    for (var begin = 0u; begin < params.k; begin += 16u) {
        a_tile[lane.y][lane.x] = a_at(at.x, begin + lane.x);
        b_tile[lane.y][lane.x] = b_at(begin + lane.y, at.y);
        workgroupBarrier();
        for (var i = 0u; i < 16u; i++) {
            sum += a_tile[lane.y][i] * b_tile[i][lane.x];
        }
        workgroupBarrier();
    }
    store(at.x, at.y, sum);
}
