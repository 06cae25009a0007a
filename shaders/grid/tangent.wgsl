// Carries small changes of the state and the coefficients forwards through one round's accepted
// steps, on a state in memory. A workgroup takes one direction of one job.
#include "solver/job.wgsl"
#include "grid/cells.wgsl"
#include "solver/forward.wgsl"
#from "grid/macros.wgsl" import combiner, loader, storer
{{ loader("states") }}
{{ loader("state_tangents") }}
{{ storer("state_tangents") }}
{{ storer("output_tangents") }}
{{ combiner("combine_stage", [[]] + tableau.a + [tableau.b]) }}

// The slots: the state, the latest stage and each stage's slope, and after them the tangent of each.
const Y = 0u;
const STAGE = 1u;
const K = 2u;
const TANGENT = K + STAGES;

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    begin(group, index);
    let pair = group_index(group);
    let job = pair % params.jobs;
    let c = load_coefficients();
    let dc = load_coefficient_tangents(pair);
    load_states(Y, job);
    load_state_tangents(TANGENT + Y, pair);

    for (var done = 0u; done < u32(step_counts[job]); done++) {
        let entry = job * params.round_steps + done;
        // The row after the last stage's makes the new state.
        for (var row = 0u; row <= STAGES; row++) {
            let out = select(STAGE, Y, row == STAGES);
            for (var part = 0u; part <= TANGENT; part += TANGENT) {
                combine_stage(part + out, part + Y, steps[entry].size, row, part + K);
            }
            if row < STAGES {
                push_slope(c, dc, vec2(0u, TANGENT) + K + row, STAGE, TANGENT + STAGE);
            }
        }
        if steps[entry].output >= 0.0 {
            store_output_tangents(pair * params.outputs + u32(steps[entry].output), TANGENT + Y);
        }
    }
    store_state_tangents(pair, TANGENT + Y);
}
