// The implicit GEMM for CPU adapters. Layouts are in operands.wgsl.
//
// A CPU adapter runs invocations as the lanes of a vector. A load whose address differs between
// lanes is done one lane at a time, and one at a shared address is a broadcast. So each invocation
// loads a block of a once, six rows by DEPTH, and uses it for every column of the tile, while b
// streams past by broadcast. Six rows by four columns of sums just fit in AVX-512's registers.
#set by_pairs = true
#include "gemm/operands.wgsl"
#include "pairs.wgsl"
#include "gemm/places.wgsl"

alias Packet = Stored;

#from "prefetch.wgsl" import prefetcher
{{ prefetcher("a", 8, depth, height // 16) if transposed else prefetcher("a", 8, height, (depth + 15) // 16) }}

#set rows = each[0]
const ROWS = {{ rows }};

// Four columns of each of an invocation's rows.
struct Sums {
#for r in range(rows)
    row{{ r }}: vec4<f32>,
#endfor
}

#for quad in range(width // 4)
var<private> sums{{ quad }}: Sums;
#endfor

// A search for the variable, since an array with a varying index would be read lane by lane.
#macro add_to_one_of(first, end)
#if end - first == 1
    sums{{ first }} = Sums({% for r in range(rows) %}sums{{ first }}.row{{ r }} + part.row{{ r }}, {% endfor %});
    total = sums{{ first }};
#else
#set middle = (first + end) // 2
    if quad < {{ middle }} {
    {{ add_to_one_of(first, middle) | trim | indent(4) }}
    } else {
    {{ add_to_one_of(middle, end) | trim | indent(4) }}
    }
#endif
#endmacro

// Adds `part` to the sums of the tile's column `4 * quad`, and returns those.
fn accumulate(quad: i32, part: Sums) -> Sums {
    var total: Sums;
{{ add_to_one_of(0, width // 4) }}
    return total;
}

fn load_b(at: i32) -> vec4<f32> {
    // The mask shows the compiler that the index is not negative, which saves it a check.
    return unpack(b[at & 0x07ffffff]);
}

@compute @workgroup_size(HEIGHT / ROWS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = task_of(group);
    let top = task.top + i32(lane) * ROWS;
    // Rows past the end repeat the last ones, and are never stored.
#if transposed
#for r in range(0, rows, 2)
    let row{{ r }} = tap_shift(min(top + {{ r }}, params.m - 2));
#endfor
#else
#for r in range(rows)
    let row{{ r }} = pixel_shift(min(top + {{ r }}, params.m - 1));
#endfor
#endif

    for (var done = task.begin; done < task.end; done += DEPTH) {
        // The last block steps back to stay inside b, and is zero where it overlaps.
        var k = min(done, task.end - DEPTH);
        // Exact for a dense a, and near enough for patches.
        let corner = {{ "tap_shift(task.top).memory + pixel_shift(k).memory" if transposed else "pixel_shift(task.top).memory + tap_shift(k).memory" }};
        k += prefetch_a((task.a + corner) >> 1u, (params.stride.z * params.channels) >> 1u);
#if transposed
#for d in range(depth)
        let column{{ d }} = pixel_shift(k + {{ d }});
#for r in range(0, rows, 2)
        let a{{ r }}_{{ d }} = load_a(task, row{{ r }}, column{{ d }}, 0, k + {{ d }} >= done);
#endfor
#endfor
#else
#for d in range(0, depth, 4)
        let column{{ d }} = tap_shift(k + {{ d }});
#endfor
#for r in range(rows)
#for d in range(0, depth, 2)
        let a{{ r }}_{{ d }} = load_a(task, row{{ r }}, column{{ d - d % 4 }}, {{ d // 2 % 2 }}, k + {{ d - d % 4 }} >= done);
#endfor
#endfor
#endif

        for (var left = task.left; left < min(task.left + WIDTH, params.n); left += 4) {
            var part: Sums;
#for d in range(depth)
#if not b_transposed
            let b{{ d }} = load_b(((task.b + k * params.n + left) >> 2u) + {{ d }} * (params.n >> 2u));
#else
#for c in range(4) if d % 4 == 0
            let line{{ c }}_{{ d // 4 }} = load_b(((task.b + (left + {{ c }}) * params.k + k) >> 2u) + {{ d // 4 }});
#endfor
            let b{{ d }} = vec4({% for c in range(4) %}line{{ c }}_{{ d // 4 }}[{{ d % 4 }}], {% endfor %});
#endif
#for r in range(rows)
#set factor = "a%d_%d[%d]" | format(r - r % 2, d, r % 2) if transposed else "a%d_%d[%d]" | format(r, d - d % 2, d % 2)
            part.row{{ r }} = fma(vec4({{ factor }}), b{{ d }}, part.row{{ r }});
#endfor
#endfor
            accumulate((left - task.left) >> 2u, part);
        }
    }

    for (var left = task.left; left < min(task.left + WIDTH, params.n); left += 4) {
        let total = accumulate((left - task.left) >> 2u, Sums());
#for r in range(rows)
        if top + {{ r }} < params.m {
            store_c(task, top + {{ r }}, left, total.row{{ r }});
        }
#endfor
    }
}
