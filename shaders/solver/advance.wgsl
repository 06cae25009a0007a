// One round of adaptive Runge-Kutta steps for every job. Stencil, stages and step-size control are
// all in this one loop, and the state leaves the registers only to be recorded.
#include "solver/job.wgsl"
#include "solver/strip.wgsl"
#include "solver/control.wgsl"
#from "solver/macros.wgsl" import combination, load_coefficients, loader, storer

// [job, output]: the time from the output before, or from the start.
@group(0) @binding(2) var<storage, read> intervals: array<real>;
// These two are updated in place.
@group(0) @binding(3) var<storage, read_write> states: array<real>;
@group(0) @binding(4) var<storage, read_write> controls: array<Control>;
// [job, output, point, field]
@group(0) @binding(5) var<storage, read_write> outputs: array<real>;
// [job, step]: this round's accepted steps, and the state that each began from.
@group(0) @binding(6) var<storage, read_write> steps: array<Step>;
@group(0) @binding(7) var<storage, read_write> trail: array<real>;
{{ loader("states") }}
{{ storer("states") }}
{{ storer("outputs") }}
{{ storer("trail") }}

var<workgroup> shared_control: Control;

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let job = group_index(group);
    if lane == 0u {
        shared_control = controls[job];
    }
    var control = workgroupUniformLoad(&shared_control);
    control.logged = 0u;
    let tried_before = control.tried;

    let c = {{ load_coefficients("coefficients", "0u") }};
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
            let landed = after.output > control.output;
            let entry = job * params.round_steps + control.logged;
#if keeps_steps
            if lane == 0u {
                steps[entry] = Step(h, select(real(-1.0), real(control.output), landed));
            }
#endif
#if keeps_trail
            store_trail(entry, y);
#endif
            if landed {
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
