// What steers a job, and the instructions of step-size control. None returns early, after which FXC
// would refuse every barrier.

const RUNNING = 0u;
const FINISHED = 1u;
const BLOWN_UP = 2u;
const OUT_OF_STEPS = 3u;
// Until the next round.
const PAUSED = 4u;

// An interval between outputs is this many ticks, and a step is a whole number of them, so the
// steps add up to the interval exactly however many there are.
const TICKS = 1u << 30u;

// All zeros is a job that has not begun. The host reads the first two.
struct Control {
    status: u32,
    tried: u32,
    job: u32,
    // The instruction that is running, and the next.
    at: u32,
    next: u32,
    // The round, the steps of it that are behind, and those of all rounds.
    round: u32,
    entry: u32,
    taken: u32,
    // The step: the output that ends its interval, where in that it starts, its length, and which of
    // the method's variants takes it.
    output: u32,
    tick: u32,
    ticks: u32,
    variant: u32,
    // What is left of the iterations of an inner loop, and of an outer one.
    inner: u32,
    outer: u32,
    proposal: f32,
    // The mean square of the step's scaled error, and the logarithms of the last two roots of that.
    error: f32,
    log_errors: vec2<f32>,
    h: real,
    // The step that an exponential method's tables are for, and its last accepted one.
    tabled: real,
    earlier: real,
    // The Jacobian's spectral radius, and a method's scalars, which are named as BiCGStab's.
    radius: real,
    alpha: real,
    omega: real,
    beta: real,
    rho: real,
    goal: real,
    sums: vec4<real>,
}

struct Stored {
    @size(256) control: Control,
}

// When the step's interval starts, and how long it is.
fn interval(control: Control) -> vec2<real> {
    let at = control.job * params.given_size + {{ first_time }}u + control.output * {{ time_size }}u;
    return vec2(given[at], given[at + 1u]);
}

fn with_ticks(before: Control, ticks: u32) -> Control {
    var control = before;
    control.ticks = ticks;
    control.h = interval(control).y * (real(ticks) / real(TICKS));
    return control;
}

fn has_landed(control: Control) -> bool {
    return control.tick + control.ticks == TICKS;
}

fn with_status(before: Control, status: u32) -> Control {
    var control = before;
    control.status = status;
    return control;
}

// Goes to the first operand if `condition`.
fn jumped(before: Control, condition: bool) -> Control {
    var control = before;
    control.next = select(control.next, operand(control, 0u), condition);
    return control;
}

fn jump(control: Control) -> Control { return jumped(control, true); }
fn jump_unless_landed(control: Control) -> Control { return jumped(control, !has_landed(control)); }
fn jump_unless_due(control: Control) -> Control { return jumped(control, control.taken % operand(control, 1u) != 0u); }
fn pause(control: Control) -> Control { return with_status(control, PAUSED); }
fn finish(control: Control) -> Control { return with_status(control, FINISHED); }

fn jump_to_variant(before: Control) -> Control {
    var control = before;
    control.next = operand(control, control.variant);
    return control;
}

fn jump_if_tabled(before: Control) -> Control {
    let is_same = abs(before.h - before.tabled) < {{ 1e-15 if dtype == "f64" else 2e-7 }} * before.h;
    var control = jumped(before, is_same);
    control.tabled = select(control.h, control.tabled, is_same);
    return control;
}

// The first step moves the state by a twentieth of its size. The sums are of the slope and the state.
fn start_steps(before: Control) -> Control {
    var control = before;
    let guess = 0.05 * sqrt(f32(control.sums.z) / max(f32(control.sums.x), 1e-30));
    control.proposal = max(select(0.0, guess, is_finite(guess)), 1e-4 * max(f32(interval(control).y), 1e-2));
    control.sums = vec4<real>();
    return control;
}

// Sizes the next step, and does so again in the next round if this one's log is full.
fn propose(before: Control) -> Control {
    var control = before;
    control.error = 0.0;
    if params.round_steps > 0u && control.entry == params.round_steps {
        control.next = control.at;
        control.status = PAUSED;
    }
    let length = max(f32(interval(control).y), 1e-30);
    let left = TICKS - control.tick;
    let share = select(min(control.proposal, length) / length, 1.0 / f32(params.fixed_steps), params.fixed_steps > 0u);
    var wanted = share * f32(TICKS);
#if "jump_if_tabled" in steering
    // New tables cost as much as a step. So steps divide what is left evenly, and seldom change.
    if params.fixed_steps == 0u {
        let last = f32(control.h) / length * f32(TICKS);
        wanted = select(wanted, last, wanted > 0.95 * last && wanted < 1.2 * last);
        wanted = f32(left) / max(ceil(f32(left) / max(wanted, 1e-3) - 0.02), 1.0);
        wanted = select(wanted, f32(control.ticks), abs(wanted - f32(control.ticks)) < 1e-3 * wanted);
    }
#endif
    // Stretching a step a little saves a sliver of one at the end.
    control = with_ticks(control, select(u32(wanted), left, 1.02 * wanted >= f32(left)));
#if "jump_if_tabled" in steering
    // The weights of this step's second difference and of the last one's, in a third difference. A far
    // shorter step's would be all rounding.
    let ratio = control.earlier / max(control.h, 1e-30);
    control.omega = 1.0 / (1.0 + select(real(1.0), ratio, ratio > 0.09));
    control.beta = select(real(), control.omega / (ratio * ratio), ratio > 0.09);
#endif
    return control;
}

// Takes the sums of one field's error, between its states before and after, into the step's error.
fn weigh_error(before: Control) -> Control {
    var control = before;
    let means = vec4<f32>(control.sums) * {{ mean_weight }};
#if by_field
    // The operand is the rounding in the field's rate.
    let tolerance = params.atol + f32(control.h * tables[operand(control, 0u)]) + params.rtol * sqrt(means.z);
    let ratio = sqrt(means.x) / tolerance;
    control.error += select(1e30, ratio * ratio, is_finite(means.x + means.z)) / {{ fields }}.0;
#else
    control.error += select(1e30, means.w, is_finite(means.w)) / {{ fields }}.0;
#endif
    control.sums = vec4<real>();
    return control;
}

// Proposes the next step's size. Goes to the first operand unless this step is accepted.
fn judge(before: Control) -> Control {
    var control = before;
    let is_fixed = params.fixed_steps > 0u;
    let is_sane = is_finite(control.error) && control.error < 1e27;
    let is_accepted = is_sane && (control.error <= 1.0 || is_fixed);
    let log_error = 0.5 * log(clamp(select(1e20, control.error, is_sane), 1e-20, 1e20));
    let h = f32(control.h);
    control.tried++;
    if is_accepted {
        let growth = exp(-dot(params.exponents, vec3(log_error, control.log_errors)));
        // A step cut short to land on an output says little about the next one.
        let least = select(0.0, control.proposal, has_landed(control) && h < 0.7 * control.proposal);
        control.proposal = max(h * clamp(0.9 * growth, 0.2, 10.0), least);
        control.earlier = control.h;
        control.log_errors = vec2(max(log_error, -9.0), control.log_errors.x);
    } else {
        control.proposal = h * max(0.9 * exp(-log_error / {{ order }}.0), 0.2);
    }
    if control.ticks == 0u || (!is_accepted && (is_fixed || h == 0.0)) {
        control.status = BLOWN_UP;
    } else if control.tried >= params.max_steps && !(is_accepted && has_landed(control)) {
        control.status = OUT_OF_STEPS;
    }
    return jumped(control, !is_accepted);
}

#if not replays
fn jump_unless_laying(control: Control) -> Control { return jumped(control, params.lays == 0u); }

fn log_step(before: Control) -> Control {
    var control = before;
    control.entry++;
    if lane == 0u && member == 0u && params.round_steps > 0u {
        let first = job * (params.round_steps + 1u);
        journal[first] = vec4(control.entry);
        journal[first + control.entry] = vec4(control.output, control.tick, control.ticks, control.variant);
    }
    return control;
}
#endif

// Moves past an accepted step. Goes to the first operand unless a new interval begins.
fn commit(before: Control) -> Control {
    var control = before;
    let is_new = has_landed(control);
    control.taken++;
    control.tick = select(control.tick + control.ticks, 0u, is_new);
    control.output += u32(is_new);
    if control.output == params.outputs {
        control.status = FINISHED;
    } else if control.tried >= params.max_steps {
        control.status = OUT_OF_STEPS;
    }
    return jumped(control, !is_new);
}
