// Rung 4: each invocation keeps a 4 x 4 block of c in registers, so a workgroup covers 64 x 64. Two
// loads of four numbers from the tiles now serve 16 products, where two loads served one.
#include "ladder/operands.wgsl"

// [depth, quad]: four rows of a, and four columns of b.
var<workgroup> a_tile: array<array<vec4<f32>, 16>, 16>;
var<workgroup> b_tile: array<array<vec4<f32>, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) lane: vec3<u32>) {
    let at = corner(group, 64u) + 4u * lane.yx;
    // Each of its vectors is one row of the block.
    var sums = mat4x4<f32>();
    for (var begin = 0u; begin < params.k; begin += 16u) {
        let i = begin + lane.xy;
        a_tile[lane.x][lane.y] = vec4(a_at(at.x, i.x), a_at(at.x + 1u, i.x), a_at(at.x + 2u, i.x), a_at(at.x + 3u, i.x));
        b_tile[lane.y][lane.x] = vec4(b_at(i.y, at.y), b_at(i.y, at.y + 1u), b_at(i.y, at.y + 2u), b_at(i.y, at.y + 3u));
        workgroupBarrier();
        for (var depth = 0u; depth < 16u; depth++) {
            let down = a_tile[depth][lane.y];
            let across = b_tile[depth][lane.x];
            sums += mat4x4(down.x * across, down.y * across, down.z * across, down.w * across);
        }
        workgroupBarrier();
    }
    for (var row = 0u; row < 4u; row++) {
        for (var column = 0u; column < 4u; column++) {
            store(at.x + row, at.y + column, sums[row][column]);
        }
    }
}
