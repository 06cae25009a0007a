// The implicit GEMM for GPUs. Layouts are in operands.wgsl.
//
// A workgroup of 16 x 16 invocations makes one tile of c. It copies thin slabs of a and b into
// workgroup memory, each element once, and every invocation multiplies them into its own block of
// up to 8 x 8 sums: 64 products for four vector loads. An invocation's quads lie 16 apart, so
// neighbours read neighbouring banks and write neighbouring memory.
#include "gemm/operands.wgsl"

const DEPTH = 16;
// The tile's height and width, in quads.
const HEIGHT = {{ 16 * row_quads }};
const WIDTH = {{ 16 * quads }};

// Both slabs are [DEPTH, quad]. That of a is written one scalar at a time, since invocations that
// write parts of one vector would race.
var<workgroup> a_slab: array<f32, DEPTH * HEIGHT * 4>;
var<workgroup> b_slab: array<vec4<f32>, DEPTH * WIDTH>;

fn slab_quad(depth: i32, quad: i32) -> vec4<f32> {
    let at = (depth * HEIGHT + quad) * 4;
    return vec4(a_slab[at], a_slab[at + 1], a_slab[at + 2], a_slab[at + 3]);
}

// Copies four elements of a, starting at `cell` (row, depth) of the slab that starts at i.
fn copy_a(run: Run, i: i32, cell: vec2<i32>) {
    let values = {{ "load_a" if wide_a else "gather_a" }}(run, i + cell.y);
    let step = {{ "1" if wide_a and transposed else "HEIGHT * 4" }};
#for j in range(4)
    a_slab[cell.y * HEIGHT * 4 + cell.x + {{ j }} * step] = values[{{ j }}];
#endfor
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tiles = (vec2(params.m, params.n) - 1) / (4 * vec2(HEIGHT, WIDTH)) + 1;
    let index = i32(group_index(group));
    let slice = slice_at(index / (tiles.x * tiles.y));
    let top = index / tiles.y % tiles.x * 4 * HEIGHT;
    let left = index % tiles.y * 4 * WIDTH;
    let x = i32(lane) % 16;
    let y = i32(lane) / 16;

#for p in range(row_quads)
#if wide_a and transposed
    let cell{{ p }} = vec2(4 * (x + {{ 16 * p }}), y);
#else
    let cell{{ p }} = vec2(i32(lane) / 4 + {{ 64 * p }}, 4 * (x % 4));
#endif
    let row{{ p }} = row_at(top + cell{{ p }}.x, slice);
#for r in range(4)
#for q in range(quads)
    var sum{{ p }}_{{ r }}_{{ q }} = vec4<f32>();
#endfor
#endfor
#endfor

    var i = slice.begin % run_length();
    for (var run = slice.begin / run_length(); run * run_length() < slice.end; run++) {
        let shift = run_shift(run);
        let k = run * run_length();
        let stop = min(run_length(), slice.end - k);
        for (; i < stop; i += DEPTH) {
#for p in range(row_quads)
            copy_a(run_of(row{{ p }}, shift, stop), i, cell{{ p }});
#endfor
            let b_row = slice.b + (k + min(i + y, stop - 1)) * params.n;
#for q in range(quads)
            b_slab[y * WIDTH + x + {{ 16 * q }}] =
                load_b(b_row, min(left + 4 * (x + {{ 16 * q }}), (params.n - 1) / 4 * 4));
#endfor
            workgroupBarrier();

            for (var depth = 0; depth < DEPTH; depth++) {
#for q in range(quads)
                let b{{ q }} = b_slab[depth * WIDTH + x + {{ 16 * q }}];
#endfor
#for p in range(row_quads)
                let a{{ p }} = slab_quad(depth, y + {{ 16 * p }});
#for r in range(4)
#for q in range(quads)
                sum{{ p }}_{{ r }}_{{ q }} = fma(vec4(a{{ p }}[{{ r }}]), b{{ q }}, sum{{ p }}_{{ r }}_{{ q }});
#endfor
#endfor
#endfor
            }
            workgroupBarrier();
        }
        i = 0;
    }

#for p in range(row_quads)
#for r in range(4)
#for q in range(quads)
    {
        let at = vec2(top + 4 * (y + {{ 16 * p }}) + {{ r }}, left + 4 * (x + {{ 16 * q }}));
        if all(at < vec2(params.m, params.n)) {
            store_c(slice, at.x, at.y, sum{{ p }}_{{ r }}_{{ q }});
        }
    }
#endfor
#endfor
#endfor
}
