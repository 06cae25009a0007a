// One round of adaptive Runge-Kutta steps for every job. Stencil, stages and step-size control are
// all in this one loop, and the state leaves the registers only to be recorded.
#include "solver/job.wgsl"
#include "line/strip.wgsl"
#include "solver/control.wgsl"
#from "line/macros.wgsl" import combination, loader, storer
{{ loader("states") }}
{{ storer("states") }}
{{ storer("outputs") }}
{{ storer("trail") }}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let job = group_index(group);
    var control = resume(job);
    let tried_before = control.tried;

    let c = load_coefficients();
    var y = load_states(job);
    var k0 = slope(c, window_of(y));
    if control.tried == 0u {
        let interval = intervals[job * params.outputs];
        control.proposal = first_proposal(scaled_norm(y, y, y), scaled_norm(k0, y, y), interval);
    }

    while control.status == RUNNING && control.tried - tried_before < params.round_steps {
        let interval = intervals[job * params.outputs + control.output];
        let ticks = ticks_for(control, interval);
        let h = interval * (real(ticks) / real(TICKS));
#for row in tableau.a
        let k{{ loop.index }} = slope(c, window_of({{ combination("y", row, "k") }}));
#endfor
        // The slope at the new state enters the error estimate, and is the next step's first.
        let next = {{ combination("y", tableau.b, "k") }};
        let k{{ tableau.b | length }} = slope(c, window_of(next));
        let error = scaled_norm({{ combination("Strip()", tableau.error, "k") }}, y, next);

        let after = after_step(control, ticks, f32(h), error);
        if is_acceptable(error) {
            let entry = log_step(job, h, control, after);
#if keeps_trail
            store_trail(entry, y);
#endif
            if after.output > control.output {
                store_outputs(job * params.outputs + control.output, next);
            }
            y = next;
            k0 = k{{ tableau.b | length }};
        }
        control = after;
    }

    store_states(job, y);
    if lane == 0u {
        controls[job] = control;
    }
}
