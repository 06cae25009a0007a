// Nothing but multiply-adds, on registers or on the matrix `units`: the most that any kernel could
// do. The chains are independent, so that none waits for its last result. Every workgroup
// stores the same values in the same place.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    rounds: u32,
}

@group(0) @binding(1) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;

#if units
#include "matrices.wgsl"

var<workgroup> operand: array<Quad, TILE * TILE / 4>;

@compute @workgroup_size(4 * SUBGROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(subgroup_id) subgroup: u32) {
    for (var at = lane; at < TILE * TILE / 4; at += 4 * SUBGROUP) {
        operand[at] = Quad(x[at]);
    }
    workgroupBarrier();
    let a = coopLoadT<Left>(&operand[0], u32(TILE / 4));
    let b = coopLoadT<Right>(&operand[0], u32(TILE / 4));
#for chain in range(chains)
    var sums{{ chain }} = coopLoadT<Sums>(&x[{{ chain }} * TILE], u32(TILE / 4));
#endfor
    for (var round = 0u; round < params.rounds; round++) {
#for repeat in range(repeats)
#for chain in range(chains)
        sums{{ chain }} = coopMultiplyAdd(a, b, sums{{ chain }});
#endfor
#endfor
    }
    let all = sums0{% for chain in range(1, chains) %} + sums{{ chain }}{% endfor %};
    coopStoreT(all, &out[subgroup % 4u * TILE * TILE / 4], u32(TILE / 4));
}
#else
@compute @workgroup_size(128)
fn main(@builtin(local_invocation_index) lane: u32) {
    let step = x[lane].xy;
#for chain in range(chains)
    var sums{{ chain }} = x[lane + {{ chain + 1 }}u];
#endfor
    for (var round = 0u; round < params.rounds; round++) {
#for repeat in range(repeats)
#for chain in range(chains)
        sums{{ chain }} = fma(sums{{ chain }}, step.xxxx, step.yyyy);
#endfor
#endfor
    }
    out[lane] = sums0{% for chain in range(1, chains) %} + sums{{ chain }}{% endfor %};
}
#endif
