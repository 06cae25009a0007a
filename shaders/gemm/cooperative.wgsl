// The implicit GEMM on matrix units. Layouts are in operands.wgsl and slabs.wgsl.
//
// a and b come from halves.wgsl, in f16 and with the units that they are measured in. The subgroups
// form a grid over the tile, and each keeps a block of Sums. At the end those go through workgroup
// memory a strip at a time, so that the epilogue can see their elements.
#include "gemm/operands.wgsl"
#include "matrices.wgsl"
#include "gemm/slabs.wgsl"
#from "quads.wgsl" import shared_quads

alias Packet = vec4<u32>;

fn quad_of(packet: Packet, which: i32) -> Quad {
    return bitcast<Quad>(select(packet.xy, packet.zw, which == 1));
}

@group(0) @binding(6) var<storage, read> a_units: array<f32>;
@group(0) @binding(7) var<storage, read> b_units: array<f32>;

#set rows, columns = each[0] // units.tile, each[1] // units.tile
#set strip = [columns, 2] | min
const BLOCK = vec2({{ each | join(", ") }});
const GRID = vec2(HEIGHT, WIDTH) / BLOCK;
const SUBGROUPS = GRID.x * GRID.y;
const STRIP_QUADS = {{ strip }} * TILE / 4;

// [subgroup, TILE, STRIP_QUADS + 1]
{{ shared_quads("strips", "f32", "SUBGROUPS * TILE * (STRIP_QUADS + 1)") }}
var<private> corner: vec2<i32>;
#for r in range(rows)
#for q in range(columns)
var<private> sums{{ r }}_{{ q }}: Sums;
#endfor
#endfor

fn corner_of(subgroup: u32) -> vec2<i32> {
    return vec2<i32>(vec2(subgroup / GRID.y, subgroup % GRID.y)) * BLOCK;
}

fn multiply(a_start: i32, b_start: i32) {
#for k in range(0, depth, units.tile)
    {
#for q in range(columns)
        let b{{ q }} = coopLoadT<Right>(&b_slab[QUAD * (b_start + {{ k }} * B_STRIDE + ((corner.y + {{ q }} * TILE) >> 2u))], u32(QUAD * B_STRIDE));
#endfor
#for r in range(rows)
        let row{{ r }} = corner.x + {{ r }} * TILE;
#if transposed
        let a{{ r }} = coopLoad<Left>(&a_slab[QUAD * (a_start + {{ k }} * A_STRIDE + (row{{ r }} >> 2u))], u32(QUAD * A_STRIDE));
#else
        let a{{ r }} = coopLoadT<Left>(&a_slab[QUAD * (a_start + row{{ r }} * A_STRIDE + {{ k // 4 }})], u32(QUAD * A_STRIDE));
#endif
#for q in range(columns)
        sums{{ r }}_{{ q }} = coopMultiplyAdd(a{{ r }}, b{{ q }}, sums{{ r }}_{{ q }});
#endfor
#endfor
    }
#endfor
}

// Finishes the strip that starts at `first` in each subgroup's block.
fn store_strips(task: Task, lane: u32, first: vec2<i32>) {
    workgroupBarrier();
#for time in range(0, units.tile * strip * units.tile // 4, units.subgroup)
    {
        let index = lane + {{ time }}u * SUBGROUPS;
        let line = index / STRIP_QUADS;
        let cell = vec2<i32>(vec2(line % TILE, index % STRIP_QUADS * 4u));
        let at = vec2(task.top, task.left) + corner_of(line / TILE) + first + cell;
        if all(at < vec2(params.m, params.n)) {
            let a_unit = a_units[u32(task.matrix * params.m + at.x) / u32(params.rows_per_unit)];
            store_c(task, at.x, at.y, strips_at(index + line) * a_unit * b_units[task.matrix]);
        }
    }
#endfor
    workgroupBarrier();
}

@compute @workgroup_size(SUBGROUPS * SUBGROUP)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let task = task_of(group);
    corner = corner_of(subgroup % SUBGROUPS);
    for_each_slab(task, lane);

    let own = subgroup % SUBGROUPS * TILE * (STRIP_QUADS + 1);
#for r in range(rows)
#for first in range(0, columns, strip)
#for q in range(strip)
    coopStoreT(sums{{ r }}_{{ first + q }}, &strips[QUAD * (own + {{ q }} * TILE / 4)], u32(QUAD * (STRIP_QUADS + 1)));
#endfor
    store_strips(task, lane, vec2({{ r }}, {{ first }}) * TILE);
#endfor
#endfor
}
