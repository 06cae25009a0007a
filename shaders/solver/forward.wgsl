// What the tangent kernels share. A pair is one direction of one job.

// [job]: how many steps this round has. None for a job that failed.
@group(0) @binding(2) var<storage, read> step_counts: array<real>;
@group(0) @binding(3) var<storage, read> steps: array<Step>;
// [job, point, field], as the round began.
@group(0) @binding(4) var<storage, read> states: array<real>;
// These three are [direction, ...]. The state's tangents are updated in place.
@group(0) @binding(5) var<storage, read> coefficient_tangents: array<real>;
@group(0) @binding(6) var<storage, read_write> state_tangents: array<real>;
@group(0) @binding(7) var<storage, read_write> output_tangents: array<real>;

fn load_coefficient_tangents(pair: u32) -> Coefficients {
    let start = pair / params.jobs * u32(TERMS);
    return Coefficients({% for term in terms %}coefficient_tangents[start + {{ loop.index0 }}u], {% endfor %});
}
