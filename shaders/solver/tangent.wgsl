// Carries small changes of the state and the coefficients forwards through one round's accepted
// steps. A workgroup takes one direction of one job, and recomputes the state beside it.
#include "solver/job.wgsl"
#include "solver/strip.wgsl"
#from "solver/macros.wgsl" import combination, load_coefficients, loader, storer

// [job]: how many steps this round has. None for a job that failed.
@group(0) @binding(2) var<storage, read> step_counts: array<real>;
@group(0) @binding(3) var<storage, read> steps: array<Step>;
// [job, point, field], as the round began.
@group(0) @binding(4) var<storage, read> states: array<real>;
// These three are [direction, ...]. The state's tangents are updated in place.
@group(0) @binding(5) var<storage, read> coefficient_tangents: array<real>;
@group(0) @binding(6) var<storage, read_write> state_tangents: array<real>;
@group(0) @binding(7) var<storage, read_write> output_tangents: array<real>;
{{ loader("states") }}
{{ loader("state_tangents") }}
{{ storer("state_tangents") }}
{{ storer("output_tangents") }}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let pair = group_index(group);
    let job = pair % params.jobs;
    let c = {{ load_coefficients("coefficients", "0u") }};
    let dc = {{ load_coefficients("coefficient_tangents", "pair / params.jobs * u32(TERMS)") }};
    var y = load_states(job);
    var dy = load_state_tangents(pair);

    for (var done = 0u; done < u32(step_counts[job]); done++) {
        let entry = job * params.round_steps + done;
        let h = steps[entry].size;
#for row in [[]] + tableau.a
#set s = loop.index0
        let stage{{ s }} = window_of({{ combination("y", row, "k") }});
        let k{{ s }} = slope(c, stage{{ s }});
        let dk{{ s }} = push_slope(c, stage{{ s }}, dc, window_of({{ combination("dy", row, "dk") }}));
#endfor
        y = {{ combination("y", tableau.b, "k") }};
        dy = {{ combination("dy", tableau.b, "dk") }};
        if steps[entry].output >= 0.0 {
            store_output_tangents(pair * params.outputs + u32(steps[entry].output), dy);
        }
    }
    store_state_tangents(pair, dy);
}
