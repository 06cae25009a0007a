// Random numbers without a generator's state: each is a hash of the seed, its purpose, the step,
// the sample's global index and a counter. So it does not depend on how a batch is split, or on
// what was drawn before.

struct Key {
    seed: vec2<u32>,
    step: u32,
    first_sample: u32,
}

@group(0) @binding(1) var<storage, read> key: Key;

fn stir(words: vec4<u32>) -> vec4<u32> {
    var v = words;
    v.x += v.y * v.w;
    v.y += v.z * v.x;
    v.z += v.x * v.y;
    v.w += v.y * v.z;
    return v ^ (v >> vec4(16u));
}

// After pcg4d, of Jarzynski and Olano (2020).
fn hash(words: vec4<u32>) -> vec4<u32> {
    return stir(stir(words * 1664525u + 1013904223u));
}

// Four numbers strictly between 0 and 1.
fn uniforms(sample: u32, counter: vec3<u32>) -> vec4<f32> {
    let stream = hash(vec4(key.seed, params.purpose, key.step));
    let bits = hash(hash(stream ^ vec4(counter.x, key.first_sample + sample, counter.yz)));
    return (vec4<f32>(bits >> vec4(9u)) + 0.5) / 8388608.0;
}

// Box and Muller's transform, with angles in the range where devices are accurate.
fn normals(sample: u32, counter: vec3<u32>) -> vec4<f32> {
    let values = uniforms(sample, counter);
    let radius = sqrt(max(-2.0 * log(values.xy), vec2(0.0)));
    let angle = 6.2831853 * (values.zw - 0.5);
    return vec4(radius * cos(angle), radius * sin(angle));
}
