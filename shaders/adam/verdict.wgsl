// One workgroup decides the step: it is skipped if any gradient is not finite, and otherwise each
// gradient is clipped to a fraction of its parameter's norm (adaptive gradient clipping).
#include "adam/state.wgsl"

alias Summand = u32;
#include "team.wgsl"

// Lets a parameter that starts at zero move.
const LEAST_NORM = 1e-3;

@group(0) @binding(1) var<storage, read> squares: array<vec2<f32>>;
@group(0) @binding(2) var<storage, read> learning_rate: f32;
@group(0) @binding(3) var<storage, read_write> verdict: Verdict;

@compute @workgroup_size(TEAM)
fn main(@builtin(local_invocation_index) lane: u32) {
    var broken = 0u;
    for (var parameter = lane; parameter < params.parameter; parameter += TEAM) {
        var sum = vec2<f32>();
        for (var part = 0u; part < PARTS; part++) {
            sum += squares[parameter * PARTS + part];
        }
        broken += u32(!is_finite(sum.x));
        let norm = sqrt(sum.x);
        let limit = params.clip * max(sqrt(sum.y), LEAST_NORM);
        verdict.clips[parameter] = select(1.0, limit / norm, params.clip > 0.0 && norm > limit);
    }
    let accepted = u32(team_total(lane, broken) == 0u);
    if lane == 0u {
        verdict.accepted = accepted;
        verdict.steps += accepted;
        verdict.skipped += 1u - accepted;
        let steps = f32(max(verdict.steps, 1u));
        verdict.rate = learning_rate / one_less_exp(steps * params.log_betas.x);
        verdict.variance_weight = 1.0 / one_less_exp(steps * params.log_betas.y);
        // The average looks back over about a tenth of the run, until it reaches its full decay.
        verdict.average_decay = min(params.average_decay, (steps - 1.0) / (steps + 9.0));
    }
}

// 1 - exp(x) for x <= 0. Near zero that would leave few correct digits, so a series takes over.
fn one_less_exp(x: f32) -> f32 {
    return select(1.0 - exp(max(x, -80.0)), -x * (1.0 + x / 2.0 * (1.0 + x / 3.0)), x > -0.03);
}
