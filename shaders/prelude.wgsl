// What every kernel starts with: its element type, its parameters, and its place in the launch.
// Lines that start with a hash, and double braces, are filled in by the template engine.
#if dtype == "f64"
enable wgpu_f64;
#endif
#if f16 or units
enable f16;
#endif
#if units
enable wgpu_cooperative_matrix;
#endif

alias real = {{ dtype or "f32" }};

@group(0) @binding(0) var<uniform> params: Params;

// A large launch is cut into several dispatches, each starting at `first_group`.
fn group_index(group: vec3<u32>) -> u32 {
    return params.first_group + group.x;
}

// Zero, which the compiler cannot know.
fn unknown_zero() -> u32 {
    return params.first_group >> 31u;
}

// Tests the bits, and hides which: a compiler may assume that no number is NaN, as Metal's does.
fn is_finite(x: f32) -> bool {
    let exponent = 0x7f800000u + unknown_zero();
    return (bitcast<u32>(x) & exponent) != exponent;
}

#if paired
// The integer nearest to x, within 2^22 of zero: adding 1.5 * 2^23 leaves it in the low bits.
fn nearest(x: f32) -> i32 {
    return bitcast<i32>(x + 12582912.0) - 0x4b400000;
}

// a / b for a >= 0. Mesa's CPU adapter divides integers one lane at a time, and floats all at once.
fn quotient(a: i32, b: i32) -> i32 {
    let inverse = 1.0 / f32(b);
    let rough = 1024 * nearest(f32(a) * inverse / 1024.0);
    let near = rough + nearest(f32(a - rough * b) * inverse);
    return near - i32(a - near * b < 0);
}
#else
fn quotient(a: i32, b: i32) -> i32 {
    return i32(u32(a) / u32(b));
}
#endif

// The quotient and the remainder, for a < 2^31.
fn divided(a: u32, b: u32) -> vec2<u32> {
    let whole = u32(quotient(i32(a), i32(b)));
    return vec2(whole, a - whole * b);
}

// x as it was rounded. WGSL lets a compiler regroup the sums around it, which this prevents.
fn sealed(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ unknown_zero());
}

// a - b, for a sum of differences that must keep their digits under Metal's fast math.
fn difference(a: real, b: real) -> real {
    return {{ "sealed(a - b)" if metal and dtype != "f64" else "a - b" }};
}
