// What the adjoint kernels share.

// [job]: how many steps this round has. None for a job that failed, whose gradient so stays zero.
@group(0) @binding(2) var<storage, read> step_counts: array<real>;
@group(0) @binding(3) var<storage, read> steps: array<Step>;
@group(0) @binding(4) var<storage, read> trail: array<real>;
@group(0) @binding(5) var<storage, read> output_gradient: array<real>;
// These two are [job, ...], and are updated in place.
@group(0) @binding(6) var<storage, read_write> state_gradient: array<real>;
@group(0) @binding(7) var<storage, read_write> coefficient_parts: array<real>;

fn add_coefficient_gradient(job: u32) {
#if coefficient_gradient
    var sums = coefficient_sums;
    for (var term = 0u; term < u32(TERMS); term++) {
        let total = team_total(lane, sums[term]);
        if lane == 0u {
            coefficient_parts[job * u32(TERMS) + term] += total;
        }
    }
#endif
}
