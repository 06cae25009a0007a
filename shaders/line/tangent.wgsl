// Carries small changes of the state and the coefficients forwards through one round's accepted
// steps. A workgroup takes one direction of one job, and recomputes the state beside it.
#include "solver/job.wgsl"
#include "line/strip.wgsl"
#include "solver/forward.wgsl"
#from "line/macros.wgsl" import combination, loader, storer
{{ loader("states") }}
{{ loader("state_tangents") }}
{{ storer("state_tangents") }}
{{ storer("output_tangents") }}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let pair = group_index(group);
    let job = pair % params.jobs;
    let c = load_coefficients();
    let dc = load_coefficient_tangents(pair);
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
