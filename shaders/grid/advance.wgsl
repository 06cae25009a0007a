// One round of adaptive Runge-Kutta steps for every job, explicit or implicit, on a state in memory.
#include "solver/job.wgsl"
#include "grid/cells.wgsl"
#include "solver/control.wgsl"
#from "grid/macros.wgsl" import combiner, loader, storer
{{ loader("states") }}
{{ storer("states") }}
{{ storer("outputs") }}
{{ storer("trail") }}
{{ combiner("combine_stage", [[]] + tableau.a + [tableau.b]) }}
{{ combiner("combine_error", [tableau.error]) }}

// The slots: the state, the latest stage, a spare, and each stage's slope.
const Y = 0u;
const STAGE = 1u;
const SPARE = 2u;
const K = 3u;

#if tableau.diagonal
#include "grid/implicit.wgsl"
#else
// The slope at the new state enters the error estimate, and is the next step's first.
const LAST_SLOPE = K + STAGES;

// Leaves the new state in STAGE, and says whether there is one.
fn take_step(c: Coefficients, h: real) -> bool {
    for (var stage = 1u; stage <= STAGES; stage++) {
        combine_stage(STAGE, Y, h, stage, K);
        slope(c, K + stage, STAGE);
    }
    return true;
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
            // Without a new state, the error is one that cuts the step to a quarter or so.
            var error = 1e3;
            let solved = take_step(c, h);
            if solved {
                combine_error(SPARE, NOTHING, h, 0u, K);
                error = scaled_norm(SPARE, Y, STAGE);
            }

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
