// The implicit GEMM for CPU adapters. Layouts are in operands.wgsl.
//
// A CPU adapter runs invocations as the lanes of a vector. A load whose address differs between
// lanes is done one lane at a time, and one at a shared address is a single broadcast. So each
// invocation owns four rows of c across a tile of columns that the whole workgroup shares:
// b is read only by broadcast, each element of a is used once per column, and there is no
// workgroup memory and no barrier.
#include "gemm/operands.wgsl"

const LANES = {{ lanes }};
const ROWS = 4;
const COLUMNS = {{ 4 * quads }};

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tiles = (vec2(params.m, params.n) - 1) / vec2(LANES * ROWS, COLUMNS) + 1;
    let index = i32(group_index(group));
    let slice = slice_at(index / (tiles.x * tiles.y));
    let top = (index % tiles.x * LANES + i32(lane)) * ROWS;
    let owned = index / tiles.x % tiles.y * COLUMNS;
    // The last tile steps back over its neighbour, so that loads need no test.
    let left = min(owned, (params.n + 3) / 4 * 4 - COLUMNS);

#for r in range(4)
    let row{{ r }} = row_at(top + {{ r }}, slice);
#for q in range(quads)
    var sum{{ r }}_{{ q }} = vec4<f32>();
#endfor
#endfor

    var i = slice.begin % run_length();
    for (var run = slice.begin / run_length(); run * run_length() < slice.end; run++) {
        let shift = run_shift(run);
        let k = run * run_length();
        let stop = min(run_length(), slice.end - k);
#for r in range(4)
        let run{{ r }} = run_of(row{{ r }}, shift, stop);
#endfor
        // The sums outnumber the registers, so each visit to one adds four products.
        for (; i < stop; i += 4) {
#if not wide_a
            let block = mat4x4(gather_a(run0, i), gather_a(run1, i), gather_a(run2, i), gather_a(run3, i));
#elif transposed
            let block = transpose(
                mat4x4(load_a(run0, i), load_a(run0, i + 1), load_a(run0, i + 2), load_a(run0, i + 3))
            );
#else
            let block = mat4x4(load_a(run0, i), load_a(run1, i), load_a(run2, i), load_a(run3, i));
#endif
#for j in range(4)
            let b_row{{ j }} = slice.b + (k + min(i + {{ j }}, stop - 1)) * params.n;
#endfor
#for q in range(quads)
#for j in range(4)
            let b{{ j }}_{{ q }} = load_b(b_row{{ j }}, left + {{ 4 * q }});
#endfor
#for r in range(4)
#for j in range(4)
            sum{{ r }}_{{ q }} = fma(vec4(block[{{ r }}][{{ j }}]), b{{ j }}_{{ q }}, sum{{ r }}_{{ q }});
#endfor
#endfor
#endfor
        }
        i = 0;
    }

#for r in range(4)
    if top + {{ r }} < params.m {
#for q in range(quads)
        if left + {{ 4 * q }} >= owned {
            store_c(slice, top + {{ r }}, left + {{ 4 * q }}, sum{{ r }}_{{ q }});
        }
#endfor
    }
#endfor
}
