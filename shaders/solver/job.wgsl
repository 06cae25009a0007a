// What the solver's kernels share. A job is one state advanced to its output times, and a workgroup
// takes one job, so each has its own step size and fails alone. A dispatch is a round: a bounded
// number of steps.
//
// There are two sets of kernels with the same bindings: line/ keeps a 1-D state in registers, and
// grid/ keeps any state in memory.
#include "prelude.wgsl"

alias Summand = real;
#set steers = true
#include "team.wgsl"
#include "solver/terms.wgsl"

struct Params {
    first_group: u32,
    jobs: u32,
    outputs: u32,
    // The most steps that a job tries in one round, and in all.
    round_steps: u32,
    max_steps: u32,
    // If not zero, every interval takes this many equal steps, whatever their error.
    fixed_steps: u32,
    rtol: f32,
    atol: f32,
    // The powers of the last three errors in the next step size.
    exponents: vec3<f32>,
}

const RUNNING = 0u;
const FINISHED = 1u;
const BLOWN_UP = 2u;
const OUT_OF_STEPS = 3u;

// A job's controller between rounds. All zeros is a job that has not begun.
struct Control {
    status: u32,
    // The next output, and how far the job is into the interval that ends there.
    output: u32,
    tick: u32,
    tried: u32,
    // The steps accepted in the latest round.
    logged: u32,
    proposal: f32,
    log_errors: vec2<f32>,
}

// An accepted step. Derivatives replay these, and treat their sizes as constants.
struct Step {
    size: real,
    // The output that it lands on, or -1.
    output: real,
}

@group(0) @binding(1) var<storage, read> coefficients: array<real>;

var<private> lane: u32;

fn load_coefficients() -> Coefficients {
    return Coefficients({% for term in terms %}coefficients[{{ loop.index0 }}], {% endfor %});
}

// The square of x in units of the tolerance around the values a and b.
fn scaled_square(x: real, a: real, b: real) -> real {
    let ratio = x / (real(params.atol) + real(params.rtol) * max(abs(a), abs(b)));
    return ratio * ratio;
}

// The root mean square over the state, from each invocation's sum of squares.
fn root_mean(squares: real) -> f32 {
    return sqrt(f32(team_total(lane, squares)) / {{ cells * fields }}.0);
}
