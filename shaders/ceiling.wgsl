// Nothing but multiply-adds, on registers or on the matrix `units`: the most that any kernel could
// do. The chains are independent, so that none waits for its last result. Every workgroup
// stores in the same place, which nobody reads.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    rounds: u32,
}

@group(0) @binding(1) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out: array<{{ "f32" if units else "vec4<f32>" }}>;

#if units
#include "matrices.wgsl"

var<workgroup> operand: array<f16, TILE * TILE>;

@compute @workgroup_size(4 * SUBGROUP)
fn main(@builtin(local_invocation_index) lane: u32) {
    for (var at = lane; at < TILE * TILE; at += 4 * SUBGROUP) {
        operand[at] = f16(x[at].x);
    }
    workgroupBarrier();
    let a = coopLoadT<Left>(&operand[0], u32(TILE));
    let b = coopLoadT<Right>(&operand[0], u32(TILE));
#for chain in range(chains)
    var sums{{ chain }} = coopLoadT<Sums>(&out[{{ chain }} * TILE * TILE], u32(TILE));
#endfor
    for (var round = 0u; round < params.rounds; round++) {
#for repeat in range(repeats)
#for chain in range(chains)
        sums{{ chain }} = coopMultiplyAdd(a, b, sums{{ chain }});
#endfor
#endfor
    }
#for chain in range(chains)
    coopStoreT(sums{{ chain }}, &out[{{ chain }} * TILE * TILE], u32(TILE));
#endfor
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
