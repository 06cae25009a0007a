// What every kernel starts with: its element type, its parameters, and its place in the launch.
// Lines that start with a hash, and double braces, are filled in by the template engine.
#if dtype == "f64"
enable wgpu_f64;
#endif

alias real = {{ dtype or "f32" }};

@group(0) @binding(0) var<uniform> params: Params;

// A large launch is cut into several dispatches, each starting at `first_group`.
fn group_index(group: vec3<u32>) -> u32 {
    return params.first_group + group.x;
}

// Tests the bits, because compilers assume that x == x.
fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}
