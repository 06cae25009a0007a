// Multi-scale noise: out[sample, point, channel] is white noise plus layers of ever coarser noise,
// each interpolated linearly from a lattice.
//
// No lattice is stored. An invocation takes four channels of one point, and hashes the corners of
// the cell that it lies in, so the points of a cloud are served as those of a grid are.
#include "prelude.wgsl"
#include "hash.wgsl"

struct Params {
    first_group: u32,
    samples: u32,
    points: u32,
    channels: u32,
    purpose: u32,
    layers: u32,
    // Zero if all samples share their places.
    places_stride: u32,
    // The finest lattice. Unused axes are one.
    extents: vec3<f32>,
}

const AXES = {{ axes }}u;

// [sample or 1, point, axis], between 0 and 1
@group(0) @binding(2) var<storage, read> places: array<f32>;
// Each sample's weight of one layer relative to the one before.
@group(0) @binding(3) var<storage, read> strengths: array<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

fn layer_at(place: vec3<f32>, extents: vec3<f32>, sample: u32, quad: u32, layer: u32) -> vec4<f32> {
    // The lattice's values stand at the centres of its cells.
    let position = clamp(place * extents - 0.5, vec3(0.0), extents - 1.0);
    let share = fract(position);
    let size = vec3<u32>(extents);
    var sum = vec4<f32>();
    for (var corner = 0u; corner < 1u << AXES; corner++) {
        let side = (vec3(corner) >> vec3(0u, 1u, 2u)) & vec3(1u);
        let node = vec3<u32>(position) + side;
        let weights = mix(1.0 - share, share, vec3<f32>(side));
        let number = (node.x * size.y + node.y) * size.z + node.z;
        sum += weights.x * weights.y * weights.z * normals(sample, vec3(number, quad, layer));
    }
    return sum;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let quads = (params.channels + 3u) / 4u;
    let index = group_index(group) * 64u + lane;
    let quad = index % quads;
    let point = index / quads % params.points;
    let sample = index / quads / params.points;
    if sample >= params.samples {
        return;
    }
    var place = vec3<f32>();
#for axis in range(axes)
    place[{{ axis }}] = places[sample * params.places_stride + point * AXES + {{ axis }}u];
#endfor

    // Layer 0 is as fine as the white noise that it is added to.
    var sum = sqrt(2.0) * normals(sample, vec3(point, quad, 0u));
    var extents = params.extents;
    var weight = 1.0;
    for (var layer = 1u; layer < params.layers; layer++) {
        let ratio = 2.0 + 2.0 * uniforms(sample, vec3(0u, quads, layer)).x;
        let coarser = max(floor(extents / pow(ratio, f32(layer))), vec3(1.0));
        let collapsed = any((coarser == vec3(1.0)) & (params.extents > vec3(1.0)));
        extents = coarser;
        weight *= strengths[sample];
        sum += weight * layer_at(place, extents, sample, quad, layer);
        if collapsed {
            break;
        }
    }
#for j in range(4)
    if 4u * quad + {{ j }}u < params.channels {
        out[index / quads * params.channels + 4u * quad + {{ j }}u] = sum[{{ j }}];
    }
#endfor
}
