// The gradient of forward.wgsl, recomputing the activation's argument instead of storing it.
//
// With g the gradient of the normalised value n, the gradient of x is
// (g - mean(g) - n mean(g n)) / deviation. The first pass finds the two means, and on the way this
// invocation's part of the gradients of scale and shift, which the host then sums.
#include "norm/sets.wgsl"

@group(0) @binding(3) var<storage, read> moments: array<vec2<f32>>;
@group(0) @binding(4) var<storage, read> y_gradient: array<Stored>;
@group(0) @binding(5) var<storage, read_write> x_gradient: array<Stored>;
// [band, (scale, shift), channel]
@group(0) @binding(6) var<storage, read_write> modulation_parts: array<Stored>;

fn before_activation(gradient: Value, argument: Value) -> Value {
    return gradient{{ " * silu_slope(argument)" if silu else "" }};
}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let share = share_of(group_index(group), lane);
    let moment = moments[share.index];

    var sums = vec2<f32>();
#if op != "applies"
    for (var channel = share.channel; channel < share.end_channel; channel += params.lanes_across) {
        let gain = 1.0 + unpack(modulation[share.modulation + channel]);
        let shift = unpack(modulation[share.modulation + params.channels + channel]);
        var scale_gradient = Value();
        var shift_gradient = Value();
        for (var at = share.start; at < share.end; at += share.step) {
            let normal = (unpack(x[at + channel]) - moment.x) * moment.y;
            let gradient = before_activation(unpack(y_gradient[at + channel]), normal * gain + shift);
            scale_gradient += gradient * normal;
            shift_gradient += gradient;
        }
        sums += vec2(total(shift_gradient * gain), total(scale_gradient * gain));
#if modulation_gradient
        modulation_parts[2u * share.band * params.channels + channel] = pack(scale_gradient);
        modulation_parts[(2u * share.band + 1u) * params.channels + channel] = pack(shift_gradient);
#endif
    }
#endif
    let means = set_means(share, lane, sums);
#if op != "measures"

    for (var channel = share.channel; channel < share.end_channel; channel += params.lanes_across) {
        let gain = 1.0 + unpack(modulation[share.modulation + channel]);
        let shift = unpack(modulation[share.modulation + params.channels + channel]);
        for (var at = share.start; at < share.end; at += share.step) {
            let normal = (unpack(x[at + channel]) - moment.x) * moment.y;
            let gradient = before_activation(unpack(y_gradient[at + channel]), normal * gain + shift);
            x_gradient[at + channel] = pack((gradient * gain - means.x - normal * means.y) * moment.y);
        }
    }
#endif
}
