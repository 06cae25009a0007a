// The implicit GEMM for CPU adapters. Layouts are in operands.wgsl.
//
// A CPU adapter runs invocations as the lanes of a vector. A load whose address differs between
// lanes is done one lane at a time, and one at a shared address is a single broadcast, which is
// cheapest from workgroup memory. So each invocation owns four rows of c across a tile of columns
// that the whole workgroup shares: b is read only by broadcast from a slab, and each element of a
// is used once per column.
#include "gemm/operands.wgsl"
#include "gemm/runs.wgsl"

alias Packet = Stored;

#set quads = width // 4
const ROWS = 4;
const LANES = HEIGHT / ROWS;
const QUADS = WIDTH / 4;

// [DEPTH + 3, QUADS]: a visit that starts in the last row reads three more, of zeros.
var<workgroup> slab: array<Stored, (DEPTH + 3) * QUADS>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = task_of(group);
    let top = task.top + i32(lane) * ROWS;

#for r in range(4)
#for q in range(quads)
    var sum{{ r }}_{{ q }} = vec4<f32>();
#endfor
#endfor

    for (var begin = task.begin; begin < task.end; begin += DEPTH) {
        let end = min(begin + DEPTH, task.end);
        workgroupBarrier();
        for (var at = i32(lane); at < (end - begin + 3) * QUADS; at += LANES) {
            let b_row = task.b + min(begin + at / QUADS, end - 1) * params.n;
            let packet = b[(b_row + min(task.left + at % QUADS * 4, params.n - 4)) >> 2u];
            slab[at] = select(Packet(), packet, at < (end - begin) * QUADS);
        }
        workgroupBarrier();

        // Lanes that are all past the end save their work, at some cost to the others.
        {{ "if top < params.m" if ragged }} {
            // Whatever is worked out before a barrier, the compiler works out again at each use.
#for r in range(4)
            let row{{ r }} = row_at(top + {{ r }}, task);
#endfor
            for (var run = quotient(begin, run_length()); run * run_length() < end; run++) {
                let shift = run_shift(run);
                let k = run * run_length();
                let stop = min(run_length(), end - k);
#for r in range(4)
                let run{{ r }} = run_of(row{{ r }}, shift, stop);
#endfor
                // The sums outnumber the registers, so each visit to one adds four products.
                for (var i = max(begin - k, 0); i < stop; i += 4) {
#if transposed
                    let block = transpose(
                        mat4x4(load_a(run0, i), load_a(run0, i + 1), load_a(run0, i + 2), load_a(run0, i + 3))
                    );
#else
                    let block = mat4x4(load_a(run0, i), load_a(run1, i), load_a(run2, i), load_a(run3, i));
#endif
                    let first = (k + i - begin) * QUADS;
#for q in range(quads)
#for j in range(4)
                    let b{{ j }}_{{ q }} = unpack(slab[first + {{ j * quads + q }}]);
#endfor
#for r in range(4)
#for j in range(4)
                    sum{{ r }}_{{ q }} = fma(vec4(block[{{ r }}][{{ j }}]), b{{ j }}_{{ q }}, sum{{ r }}_{{ q }});
#endfor
#endfor
#endfor
                }
            }
        }
    }

#for r in range(4)
    if top + {{ r }} < params.m {
#for q in range(quads)
        if task.left + {{ 4 * q }} < params.n {
            store_c(task, top + {{ r }}, task.left + {{ 4 * q }}, sum{{ r }}_{{ q }});
        }
#endfor
    }
#endfor
}
