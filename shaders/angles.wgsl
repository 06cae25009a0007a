// Sine and cosine to the last digits of f32. WGSL's own are good only to 2^-11, and only between -pi
// and pi.

// sin(x + quarters pi / 2).
fn sine_after(x: f32, quarters: f32) -> f32 {
    // Cody and Waite: pi / 2 in pieces so short that their products with `turns` are exact, up to 2^16.
    let turns = round(x * 0.636619772);
    var rest = x;
#for piece in [1.5703125, 4.84466552734375e-4, -6.407499313354492e-7, 9.92093629470503e-10]
    rest = sealed(rest - turns * {{ piece }});
#endfor
    let r = clamp(rest, -1.0, 1.0);
    let s = r * r;
    let odd = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let even = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0)));
    let quadrant = u32(turns - 4.0 * floor(turns / 4.0) + quarters);
    let size = select(odd, even, (quadrant & 1u) == 1u);
    // The clamp may have dropped a NaN, which this product restores.
    return select(size, -size, (quadrant & 2u) == 2u) + x * bitcast<f32>(unknown_zero());
}

fn sine(x: f32) -> f32 { return sine_after(x, 0.0); }
fn cosine(x: f32) -> f32 { return sine_after(x, 1.0); }
