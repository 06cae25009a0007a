// What the kernels that advance the jobs share: their buffers, and step-size control.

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

var<workgroup> shared_control: Control;

fn resume(job: u32) -> Control {
    if lane == unknown_zero() {
        shared_control = controls[job];
    }
    var control = workgroupUniformLoad(&shared_control);
    control.logged = 0u;
    return control;
}

// Records an accepted step of size h, and returns its number among the round's entries.
fn log_step(job: u32, h: real, before: Control, after: Control) -> u32 {
    let entry = job * params.round_steps + before.logged;
#if keeps_steps
    if lane == 0u {
        steps[entry] = Step(h, select(real(-1.0), real(before.output), after.output > before.output));
    }
#endif
    return entry;
}

// An interval between outputs is this many ticks, and a step is a whole number of them, so the
// steps add up to the interval exactly however many there are.
const TICKS = 1u << 30u;

fn ticks_for(control: Control, interval: real) -> u32 {
    let share = select(control.proposal / f32(interval), 1.0 / f32(params.fixed_steps), params.fixed_steps > 0u);
    let wanted = min(share, 1.0) * f32(TICKS);
    let left = TICKS - control.tick;
    // Stretching a step a little saves a sliver of one at the end.
    return select(u32(wanted), left, 1.02 * wanted >= f32(left));
}

// The first step moves the state by a twentieth of its size.
fn first_proposal(state_norm: f32, slope_norm: f32, interval: real) -> f32 {
    let guess = 0.05 * state_norm / max(slope_norm, 1e-30);
    return clamp(select(0.0, guess, is_finite(guess)), 1e-4 * f32(interval), f32(interval));
}

fn is_acceptable(error: f32) -> bool {
    return is_finite(error) && (error <= 1.0 || params.fixed_steps > 0u);
}

// The controller after it has tried a step of `ticks`, of size h, with the given scaled error.
fn after_step(before: Control, ticks: u32, h: f32, error: f32) -> Control {
    var control = before;
    control.tried++;
    let log_error = log(clamp(select(1e10, error, is_finite(error)), 1e-10, 1e10));
    if is_acceptable(error) {
        let growth = exp(-dot(params.exponents, vec3(log_error, control.log_errors)));
        control.proposal = h * clamp(0.9 * growth, 0.2, 10.0);
        control.log_errors = vec2(max(log_error, -9.0), control.log_errors.x);
        control.logged++;
        control.tick += ticks;
        if control.tick == TICKS {
            // A step cut short to land on an output says little about the next one.
            control.proposal = max(control.proposal, before.proposal);
            control.tick = 0u;
            control.output++;
        }
    } else {
        control.proposal = h * max(0.9 * exp(-log_error / {{ tableau.order }}.0), 0.2);
    }
    if control.output == params.outputs {
        control.status = FINISHED;
    } else if ticks == 0u || (params.fixed_steps > 0u && !is_finite(error)) {
        control.status = BLOWN_UP;
    } else if control.tried >= params.max_steps {
        control.status = OUT_OF_STEPS;
    }
    return control;
}
