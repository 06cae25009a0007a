// Carries a gradient backwards through one round's accepted steps: the exact transpose of the steps
// that were taken. Each step's stages are recomputed from the state that it began from.
#include "solver/job.wgsl"
#include "line/strip.wgsl"
#include "solver/backward.wgsl"
#from "line/macros.wgsl" import combination, loader, storer
{{ loader("trail") }}
{{ loader("output_gradient") }}
{{ loader("state_gradient") }}
{{ storer("state_gradient") }}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let job = group_index(group);
    let c = load_coefficients();
    var gradient = load_state_gradient(job);

    for (var left = u32(step_counts[job]); left > 0u; left--) {
        let entry = job * params.round_steps + left - 1u;
        let h = steps[entry].size;
        if steps[entry].output >= 0.0 {
            let output = job * params.outputs + u32(steps[entry].output);
            gradient = add_scaled(gradient, 1.0, load_output_gradient(output));
        }

        let y = load_trail(entry);
        let stage0 = window_of(y);
#for row in tableau.a
        let k{{ loop.index0 }} = slope(c, stage{{ loop.index0 }});
        let stage{{ loop.index }} = window_of({{ combination("y", row, "k") }});
#endfor

        // g{s} is the gradient in stage s's state, and the last is that in the step's result.
#set stages = tableau.b | length
        let g{{ stages }} = gradient;
#for s in range(stages) | reverse
        let g{{ s }} = pull_slope(c, stage{{ s }}, {{ combination("Strip()", tableau.columns[s], "g") }});
        gradient = add_scaled(gradient, 1.0, g{{ s }});
#endfor
    }

    store_state_gradient(job, gradient);
    add_coefficient_gradient(job);
}
