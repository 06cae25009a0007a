// Normalises, modulates and activates in two passes over each set. Layouts are in sets.wgsl.
#include "norm/sets.wgsl"

@group(0) @binding(3) var<storage, read_write> y: array<Stored>;
// Each set's mean and inverse standard deviation, kept for the gradient.
@group(0) @binding(4) var<storage, read_write> moments: array<vec2<f32>>;

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let share = share_of(group_index(group), lane);

    // Measuring from one of the set's own values keeps the variance exact under a large mean.
    let pivot = unpack(x[share.origin]){{ ".x" if wide else "" }};
    var sum = Value();
    var squares = Value();
#if op != "applies"
    for (var channel = share.channel; channel < share.end_channel; channel += params.lanes_across) {
        for (var at = share.start; at < share.end; at += share.step) {
            let offset = unpack(x[at + channel]) - pivot;
            sum += offset;
            squares += offset * offset;
        }
    }
#endif
    let means = set_means(share, lane, vec2(total(sum), total(squares)));
#if op != "measures"
    let mean = pivot + means.x;
    let inverse_deviation = inverseSqrt(max(means.y - means.x * means.x, 0.0) + params.epsilon);
    if lane == 0u && share.slice == 0u {
        moments[share.index] = vec2(mean, inverse_deviation);
    }

    for (var channel = share.channel; channel < share.end_channel; channel += params.lanes_across) {
        let gain = inverse_deviation * (1.0 + unpack(modulation[share.modulation + channel]));
        let shift = unpack(modulation[share.modulation + params.channels + channel]);
        for (var at = share.start; at < share.end; at += share.step) {
            y[at + channel] = pack({{ "silu" if silu else "" }}((unpack(x[at + channel]) - mean) * gain + shift));
        }
    }
#endif
}
