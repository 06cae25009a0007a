// A small complex matrix for each mode, times x[frame, mode, field, column], into an out of the same
// form. The matrix has a row for each frame and field of out, and a term for each of x.
//
// Loads are the cost, so an invocation owns a tile of `height` rows by `width` columns, the columns
// `across` apart so that its neighbours read neighbouring memory. With enough columns, a workgroup
// is `together` on one mode's rows, and reads the matrix at an address that all its lanes share.
#include "prelude.wgsl"
#include "pairs.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    modes: u32,
    columns: u32,
    across: u32,
    rows: u32,
    row_stride: u32,
    out_fields: u32,
    terms: u32,
    term_stride: u32,
    fields: u32,
    // -1 conjugates the matrices.
    sign: f32,
}

const HEIGHT = {{ height }}u;
const LANES = {{ lanes }}u;

@group(0) @binding(1) var<storage, read> matrices: array<Pair>;
@group(0) @binding(2) var<storage, read> x: array<Pair>;
@group(0) @binding(3) var<storage, read_write> out: array<Pair>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
#if together
    let place = divided(group_index(group), params.across / LANES);
    let left = place.y * LANES + lane;
#else
    let index = group_index(group) * LANES + lane;
    if index >= params.count {
        return;
    }
    let place = divided(index, params.across);
    let left = place.y;
#endif
    let tile = divided(place.x, (params.rows + HEIGHT - 1u) / HEIGHT);
    let mode = tile.x;
    let top = tile.y * HEIGHT;

    // A tile that overhangs repeats the last row or column, and does not store it.
#for c in range(width)
    let column{{ c }} = min(left + {{ c }}u * params.across, params.columns - 1u);
#endfor
#for r in range(height)
    let row{{ r }} = mode * params.rows * params.terms + min(top + {{ r }}u, params.rows - 1u) * params.row_stride;
#for c in range(width)
    var sum{{ r }}_{{ c }} = vec2(0.0f);
#endfor
#endfor

    var line = mode * params.fields;
    var field = 0u;
    for (var term = 0u; term < params.terms; term++) {
#for c in range(width)
        let z{{ c }} = floats(x[(line + field) * params.columns + column{{ c }}]);
        let turned{{ c }} = params.sign * times_i(z{{ c }});
#endfor
#for r in range(height)
        let m{{ r }} = floats(matrices[row{{ r }} + term * params.term_stride]);
#for c in range(width)
        sum{{ r }}_{{ c }} = fma(m{{ r }}.yy, turned{{ c }}, fma(m{{ r }}.xx, z{{ c }}, sum{{ r }}_{{ c }}));
#endfor
#endfor
        let is_last = field + 1u == params.fields;
        line += select(0u, params.modes * params.fields, is_last);
        field = select(field + 1u, 0u, is_last);
    }

#for r in range(height)
    if top + {{ r }}u < params.rows {
        let to = divided(top + {{ r }}u, params.out_fields);
        let first = ((to.x * params.modes + mode) * params.out_fields + to.y) * params.columns;
#for c in range(width)
        if left + {{ c }}u * params.across < params.columns {
            out[first + column{{ c }}] = pair_of(sum{{ r }}_{{ c }});
        }
#endfor
    }
#endfor
}
