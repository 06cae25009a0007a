// The implicit GEMM for GPUs, in f32. Layouts are in operands.wgsl and slabs.wgsl.
//
// The invocations form a grid over the tile, and each multiplies the slabs into its own block of
// sums: 8 x 8 of them take 64 products for four vector loads. Its rows and columns are interleaved
// with those of the others, so that neighbours read neighbouring banks and write neighbouring memory.
#include "gemm/operands.wgsl"
#include "gemm/slabs.wgsl"

alias Quad = vec4<f32>;
alias Packet = Quad;

fn quad_of(packet: Packet, which: i32) -> Quad { return packet; }

#set rows, columns = each[0], each[1] // 4
const GRID = vec2(HEIGHT / {{ each[0] }}, WIDTH / {{ each[1] }});

var<private> place: vec2<i32>;
var<private> sums: array<array<Quad, {{ columns }}>, {{ rows }}>;

// Which row of the tile an invocation's row r is. A transposed slab has them in quads.
fn row_of(r: i32) -> i32 {
    return {{ "4 * (place.x + r / 4 * GRID.x) + r % 4" if transposed else "place.x + r * GRID.x" }};
}

fn multiply(a_start: i32, b_start: i32) {
#for quad in range(depth // 4)
    {
#if not transposed
#for r in range(rows)
        let a{{ r }} = a_slab[a_start + row_of({{ r }}) * A_STRIDE + {{ quad }}];
#endfor
#endif
#for d in range(4)
        {
            let k = {{ 4 * quad + d }};
#for p in range(rows // 4 if transposed else 0)
            let a{{ p }} = a_slab[a_start + k * A_STRIDE + place.x + {{ p }} * GRID.x];
#endfor
#for q in range(columns)
            let b{{ q }} = b_slab[b_start + k * B_STRIDE + place.y + {{ q }} * GRID.y];
#endfor
#for r in range(rows)
#set factor = "a" ~ (r // 4) ~ "[" ~ (r % 4) ~ "]" if transposed else "a" ~ r ~ "[" ~ d ~ "]"
#for q in range(columns)
            sums[{{ r }}][{{ q }}] = fma(vec4({{ factor }}), b{{ q }}, sums[{{ r }}][{{ q }}]);
#endfor
#endfor
        }
#endfor
    }
#endfor
}

@compute @workgroup_size(GRID.x * GRID.y)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = task_of(group);
    // Pairs of neighbours share their columns, which halves the reads of b that a GPU must serve.
    place = vec2<i32>(vec2(lane / (2 * GRID.y) * 2u + lane % 2u, lane / 2u % GRID.y));
    for_each_slab(task, lane);
#for r in range(rows)
#for q in range(columns)
    {
        let at = vec2(task.top + row_of({{ r }}), task.left + 4 * (place.y + {{ q }} * GRID.y));
        if all(at < vec2(params.m, params.n)) {
            store_c(task, at.x, at.y, sums[{{ r }}][{{ q }}]);
        }
    }
#endfor
#endfor
}
