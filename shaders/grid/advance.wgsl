// One round of adaptive Runge-Kutta steps for every job, explicit or implicit, on a state in memory.
#include "solver/job.wgsl"
#include "grid/cells.wgsl"
#include "solver/control.wgsl"
#from "grid/macros.wgsl" import combiner, for_each, loader, stager, storer, weigher
{{ loader("states") }}
{{ storer("states") }}
{{ storer("outputs") }}
{{ storer("trail") }}
{{ combiner("combine_stage", [[]] + tableau.a + [tableau.b]) }}

// The slots: the state, the latest stage, a spare, and each stage's slope.
const Y = 0u;
const STAGE = 1u;
const SPARE = 2u;
const K = 3u;

#if tableau.diagonal
{{ combiner("combine_error", [tableau.error]) }}
#include "grid/implicit.wgsl"
#else
{{ stager(tableau.a + [tableau.b], words) }}
{{ weigher("error_sum", [tableau.error], true) }}
// The slope at the new state enters the error estimate, and is the next step's first.
const LAST_SLOPE = K + STAGES;

// Leaves the new state in STAGE, and returns the step's error.
fn take_step(c: Coefficients, h: real) -> f32 {
    // The stages take turns in two slots, so that none is overwritten while it is read.
    var state = select(SPARE, STAGE, STAGES % 2u == 1u);
    combine_stage(state, Y, h, 1u, K);
    for (var stage = 1u; stage < STAGES; stage++) {
        next_stage(c, STAGE + SPARE - state, state, Y, h, stage);
        state = STAGE + SPARE - state;
    }
    storageBarrier();
    var sum = real();
    #call for_each("cell", "CELLS")
        let k = slope_at(c, STAGE, cell);
        store_cell(LAST_SLOPE, cell, k);
#for w in range(words)
        let at{{ w }} = cell * WORDS + {{ w }}u;
        sum += scaled_squares(h * error_sum(0u, K, at{{ w }}, k[{{ w }}]), fetch(Y, at{{ w }}), fetch(STAGE, at{{ w }}));
#endfor
    #endcall
    storageBarrier();
    return root_mean(sum);
}
#endif

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    begin(group, index);
    let job = group_index(group);
    var control = resume(job);
    let tried_before = control.tried;
    if control.status == RUNNING {
        let c = load_coefficients();
        load_states(Y, job);
        slope(c, K, Y);
        if control.tried == 0u {
            let interval = intervals[job * params.outputs];
            control.proposal = first_proposal(scaled_norm(Y, Y, Y), scaled_norm(K, Y, Y), interval);
        }

        while control.status == RUNNING && control.tried - tried_before < params.round_steps {
            let interval = intervals[job * params.outputs + control.output];
            let ticks = ticks_for(control, interval);
            let h = interval * (real(ticks) / real(TICKS));
#if tableau.diagonal
            // Without a new state, the error is one that cuts the step to a quarter or so.
            var error = 1e3;
            let solved = take_step(c, h);
            if solved {
                combine_error(SPARE, NOTHING, h, 0u, K);
                error = scaled_norm(SPARE, Y, STAGE);
            }
#else
            let error = take_step(c, h);
            let solved = true;
#endif

            var after = after_step(control, ticks, f32(h), error);
            if !solved && params.fixed_steps > 0u {
                after.status = BLOWN_UP;
            } else if is_acceptable(error) {
                let entry = log_step(job, h, control, after);
#if keeps_trail
                store_trail(entry, Y);
#endif
                if after.output > control.output {
                    store_outputs(job * params.outputs + control.output, STAGE);
                }
                copy(Y, STAGE);
                copy(K, LAST_SLOPE);
            }
            control = after;
        }
        store_states(job, Y);
    }
    if lane == 0u {
        controls[job] = control;
    }
}
