// The solver's one kernel: it runs a program on every job. Advancing, the tangent-linear model and the
// adjoint are three programs, and each method of stepping is another way to write them.
//
// An instruction either goes over the job's grid once, or steers. A `crew` of workgroups shares a job.
// Sweeps come in waves, of which only the last has a cost and is waited for. A crew of one runs many
// waves in a dispatch, with a barrier after each, so every job has its own steps and fails alone.
// A larger crew has only the end of a dispatch to wait at, and runs one.
// All that a job knows between instructions is in its slots and its Control, so it can stop at any.
#include "prelude.wgsl"
#include "pairs.wgsl"
#from "solver/macros.wgsl" import choose

struct Params {
    first_group: u32,
    // Dispatches take turns at the two halves of `controls`.
    parity: u32,
    jobs: u32,
    // A dispatch ends when the instructions' costs reach this.
    budget: u32,
    // A job's share of each bank and of `given`, where its seeds start in that, and its share of `results`.
    scratch_size: u32,
    given_size: u32,
    seeds: u32,
    result_size: u32,
    outputs: u32,
    // Steps are logged in rounds. Job j has the log of job j % logs.
    round: u32,
    round_steps: u32,
    logs: u32,
    // Whether it lays this round's trail. An adjoint does so where there was no room to keep it.
    lays: u32,
    max_steps: u32,
    // If not zero, every interval takes this many equal steps, whatever their error.
    fixed_steps: u32,
    rtol: f32,
    atol: f32,
    // The powers of the last three errors in the next step size.
    exponents: vec3<f32>,
}

// Each instruction is its kind, its length, its cost and its operands.
@group(0) @binding(1) var<storage, read> program: array<u32>;
// The numbers that operands point to.
@group(0) @binding(2) var<storage, read> tables: array<real>;
@group(0) @binding(3) var<storage, read_write> controls: array<Stored>;
@group(0) @binding(4) var<storage, read> given: array<real>;
@group(0) @binding(5) var<storage, read_write> results: array<real>;
// [job, 1 + step]: the count of the round's accepted steps, and then each of them.
@group(0) @binding(6) var<storage, {{ "read" if replays else "read_write" }}> journal: array<vec4<u32>>;
// [job, step, field]: the state that each began from.
@group(0) @binding(7) var<storage, read_write> trail: array<real>;

var<private> job: u32;
// This workgroup among the crew, and this invocation in the workgroup.
var<private> member: u32;
var<private> lane: u32;

fn operand(control: Control, number: u32) -> u32 {
    return program[control.at + 3u + number];
}

fn operand_count(control: Control) -> u32 {
    return program[control.at + 1u] - 3u;
}

fn meet() {
#if not lockstep
    storageBarrier();
#endif
}

alias Summand = vec4<real>;
#set steers = not lockstep
#include "team.wgsl"
#include "solver/slots.wgsl"
#include "solver/control.wgsl"
#include "solver/replay.wgsl"
#include "solver/linear.wgsl"
#include "solver/terms.wgsl"
#if spectral
#include "solver/fourier.wgsl"
#endif
#if "start_krylov" in steering or "update_radius" in steering
#include "solver/stiff.wgsl"
#endif

#if not lockstep
var<workgroup> shared_control: Control;
#endif

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    let own_job = group_index(group) / CREW;
    job = own_job;
    member = {{ "group_index(group) % CREW" if crew > 1 else "0u" }};
    lane = index;
#if lockstep
    var control = controls[params.parity * params.jobs + own_job].control;
#else
    if lane == unknown_zero() {
        shared_control = controls[params.parity * params.jobs + own_job].control;
    }
    var control = workgroupUniformLoad(&shared_control);
#endif
    control.job = own_job;
    if control.status == PAUSED && control.round != params.round {
        control.status = RUNNING;
        control.entry = 0u;
    }
    control.round = params.round;

    var spent = 0u;
#if resident
#include "solver/resident.wgsl"
#else
    while control.status == RUNNING && spent < params.budget {
        // Sweeps have a loop of their own, since lavapipe pays at each turn for all that a loop changes.
        var at = control.next;
        while program[at] < {{ sweeps | length }}u && spent < params.budget {
            var now = control;
            now.at = at;
            let kind = program[at];
{{ choose(sweeps, 0, "@(now);") | indent(12, true) }}
            let cost = program[at + 2u];
            spent += cost;
            at += program[at + 1u];
#if crew == 1 and not lockstep
            if cost > 0u { meet(); }
#endif
        }
        control.next = at;
        if spent < params.budget {
            control.at = at;
            control.next += program[at + 1u];
            spent += program[at + 2u];
            let kind = program[at];
{{ choose(steering, sweeps | length, "control = @(control);") | indent(12, true) }}
        }
    }
#endif

    add_scalar_gradients();
    if lane == 0u && member == 0u {
        controls[(1u - params.parity) * params.jobs + job].control = control;
    }
}
