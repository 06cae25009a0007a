// Carries a gradient backwards through one round's accepted steps, on a state in memory. The
// recurrence is that of line/adjoint.wgsl.
//
// A stencil's transpose would scatter. Instead each cell writes the gradient in each of its taps,
// and then each cell gathers from the taps that read it.
#include "solver/job.wgsl"
#include "grid/cells.wgsl"
#include "solver/backward.wgsl"
#from "grid/macros.wgsl" import combiner, for_each, loader, part, stager, storer, weigher
{{ loader("trail") }}
{{ loader("output_gradient") }}
{{ loader("state_gradient") }}
{{ storer("state_gradient") }}
{{ stager(tableau.a, words) }}
{{ weigher("column_sum", tableau.columns) }}
{{ combiner("add", [[1.0], [1.0] * (tableau.b | length)]) }}

// The slots: each stage's state; its slope, later the gradient in that state; the gradient in the
// step's result; a spare; and the taps' gradients, as [tap, cell].
const STAGE = 0u;
const K = STAGES;
const GRADIENT = K + STAGES;
const SPARE = GRADIENT + 1u;
const TAPS = SPARE + 1u;

// The gradient at `place`, which may be a ghost point.
fn gather(place: vec2<i32>) -> Cell {
    var sum = Cell();
#for tap in taps
    {
        let reader = place - vec2({{ tap.offset | join(", ") }});
        let cell = vec2(
#for axis in axes
#set i = "reader[" ~ loop.index0 ~ "]"
            {{ "inside_" ~ loop.index0 ~ "(" ~ i ~ ")" if axis.boundary == "periodic" else "clamp(" ~ i ~ ", 0, " ~ (axis.points - 1) ~ ")" }},
#endfor
        );
        let part = fetch(TAPS, {{ loop.index0 }}u * CELLS + u32(cell.x * SIZE.y + cell.y));
        sum[{{ tap.word }}] += select(Word(), part, all(WRAPS | (cell == reader)));
    }
#endfor
    return sum;
}

const WRAPS = vec2({% for axis in axes %}{{ "true" if axis.boundary == "periodic" else "false" }}, {% endfor %});
// How many ghosts each wall has, and the factor of the mirror image in them.
const GHOSTS = vec2({% for axis in axes %}{{ 0 if axis.boundary == "periodic" else axis.radius }}, {% endfor %});
const MIRROR = vec2({% for axis in axes %}{{ "-1.0" if axis.boundary == "fixed" else "1.0" }}, {% endfor %});

// The same with the ghosts that are made from this cell. Along an axis, number 0 is the cell itself,
// negative numbers are the ghosts before the start, and positive ones those past the end.
fn gather_with_ghosts(place: vec2<i32>) -> Cell {
    let first = select(vec2(0), -GHOSTS, place <= GHOSTS);
    let last = select(vec2(0), GHOSTS, place >= SIZE - 1 - GHOSTS);
    var sum = Cell();
    for (var x = first.x; x <= last.x; x++) {
        for (var y = first.y; y <= last.y; y++) {
            let number = vec2(x, y);
            let wall = select(vec2(0), SIZE - 1, number > vec2(0));
            let shares = select(vec2(0.0), MIRROR, wall - number == place)
                + select(vec2(0.0), 1.0 - MIRROR, wall == place);
            let own = number == vec2(0);
            let weights = select(shares, vec2(1.0), own);
            if weights.x * weights.y != 0.0 {
                let part = gather(select(wall + number, place, own));
#for f in range(words)
                sum[{{ f }}] += real(weights.x * weights.y) * part[{{ f }}];
#endfor
            }
        }
    }
    return sum;
}

// The gradient in a stage's state, from those in the later stages and in the step's result.
fn pull_stage(c: Coefficients, h: real, stage: u32) {
    let out = K + stage;
    storageBarrier();
    #call for_each("cell", "CELLS")
        let in_slope = Cell({% for w in range(words) %}h * column_sum(stage, K, cell * WORDS + {{ w }}u), {% endfor %});
        let g = pull_rates(c, factors_at(STAGE + stage, place_of(cell)), if_moving(cell, fields_of(in_slope)));
        var pulled = Taps();
#for factor in factors
#set i = loop.index0
#if not factor.differences
        pulled[{{ factor.centre }}]{{ part(factor.field, pack) }} += g[{{ i }}];
#endif
#for d in factor.differences
        pulled[{{ d.to }}]{{ part(factor.field, pack) }} += {{ d.weight }} * g[{{ i }}];
        pulled[{{ d.from }}]{{ part(factor.field, pack) }} -= {{ d.weight }} * g[{{ i }}];
#endfor
#endfor
#for tap in taps
        store(TAPS, {{ loop.index0 }}u * CELLS + cell, pulled[{{ loop.index0 }}]);
#endfor
    #endcall
    storageBarrier();
    #call for_each("cell", "CELLS")
        store_cell(out, cell, {{ "gather" if axes[0].boundary == "periodic" and axes[1].boundary == "periodic" else "gather_with_ghosts" }}(place_of(cell)));
    #endcall
    storageBarrier();
}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    begin(group, index);
    let job = group_index(group);
    let c = load_coefficients();
    load_state_gradient(GRADIENT, job);

    for (var left = u32(step_counts[job]); left > 0u; left--) {
        let entry = job * params.round_steps + left - 1u;
        let h = steps[entry].size;
        if steps[entry].output >= 0.0 {
            load_output_gradient(SPARE, job * params.outputs + u32(steps[entry].output));
            add(GRADIENT, GRADIENT, 1.0, 0u, SPARE);
        }
        load_trail(STAGE, entry);
        for (var stage = 1u; stage < STAGES; stage++) {
            next_stage(c, STAGE + stage, STAGE + stage - 1u, STAGE, h, stage - 1u);
        }
        for (var after = STAGES; after > 0u; after--) {
            pull_stage(c, h, after - 1u);
        }
        add(GRADIENT, GRADIENT, 1.0, 1u, K);
    }

    store_state_gradient(job, GRADIENT);
    add_coefficient_gradient(job);
}
