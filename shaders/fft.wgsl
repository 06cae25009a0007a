// One Stockham pass of a Fourier transform along the middle axis of complex x[outer, length, inner].
//
// The passes so far have made transforms of `done` points, and this one joins `radix` of them at a
// time: x[outer, radix, rest, done, inner] to out[outer, rest, radix, done, inner]. Moving numbers
// costs more than the arithmetic, so the radix is large, and each invocation does a whole butterfly
// in registers, in `stages` that are themselves Stockham passes. Neighbouring invocations read
// neighbouring memory. A prime too large for that has no stages, and one direct sum per invocation.
// `turns` are the roots of unity of the radix, from the host like those of the length.
#include "prelude.wgsl"
#include "pairs.wgsl"
#from "butterfly.wgsl" import butterfly

struct Params {
    first_group: u32,
    count: u32,
    radix: u32,
    rest: u32,
    done: u32,
    inner: u32,
    // Where this length's table starts in `roots`.
    table: u32,
    // -1 for the inverse, which is the forward transform between two conjugations.
    sign: f32,
    scale: f32,
}

@group(0) @binding(1) var<storage, read> x: array<Pair>;
@group(0) @binding(2) var<storage, read> roots: array<Pair>;
@group(0) @binding(3) var<storage, read_write> out: array<Pair>;

// exp(-2 pi i power / length).
fn root(power: u32) -> vec2<f32> {
    return floats(roots[params.table + power]);
}

fn load(at: u32) -> vec2<f32> {
    return floats(x[at]) * vec2(1.0, params.sign);
}

fn store(at: u32, z: vec2<f32>) {
    out[at] = pair_of(z * vec2(params.scale, params.scale * params.sign));
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let index = group_index(group) * 64u + lane;
    if index >= params.count {
        return;
    }
    let out_stride = params.done * params.inner;
    let stride = params.rest * out_stride;
#if stages
    let first = index + divided(index, stride).x * {{ radix - 1 }}u * stride;
    let place = divided(index, out_stride);
#for r in range(radix)
    var v0_{{ r }} = load(first + {{ r }}u * stride);
#endfor

    if params.done > 1u {
        // Only the twiddles at powers of two are loaded. The others are products of a few of those.
        let step = divided(place.y, params.inner).x * params.rest;
#for bit in [1, 2, 4, 8, 16, 32] if bit < radix
        let w{{ bit }} = root({{ bit }}u * step);
#for r in range(1, bit) if bit + r < radix
        let w{{ bit + r }} = times(w{{ bit }}, w{{ r }});
#endfor
#endfor
#for r in range(1, radix)
        v0_{{ r }} = times(w{{ r }}, v0_{{ r }});
#endfor
    }

{{ butterfly(radix, stages, turns) }}
    let out_first = place.x * {{ radix }}u * out_stride + place.y;
#for r in range(radix)
    store(out_first + {{ r }}u * out_stride, v{{ stages | length }}_{{ r }});
#endfor
#else
    let points = params.radix * params.rest * params.done;
    let place = divided(index, params.radix * out_stride);
    let line = divided(place.x, params.rest);
    let first = line.x * params.radix * stride + line.y * out_stride + divided(place.y, out_stride).y;
    let step = divided(place.y, params.inner).x * params.rest;
    var sum = vec2(0.0f);
    var power = 0u;
    // Summing in runs keeps rounding small, and the iterations within Mesa 22's limit.
    for (var r = 0u; r < params.radix; r += {{ run }}u) {
        var part = vec2(0.0f);
#for i in range(run)
        if r + {{ i }}u < params.radix {
            part += times(root(power), load(first + (r + {{ i }}u) * stride));
        }
        power += step;
        power -= select(0u, points, power >= points);
#endfor
        sum += part;
    }
    store(index, sum);
#endif
}
