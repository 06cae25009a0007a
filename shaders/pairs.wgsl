// Two 32-bit words that a buffer holds side by side, most often a complex number. They move as one
// 64-bit word where that is cheaper: see values.wgsl.

#if paired
struct Pair { both: u64 }

fn words(pair: Pair) -> vec2<u32> {
    return vec2(u32(pair.both), u32(pair.both >> 32u));
}

fn pair_of(z: vec2<f32>) -> Pair {
    let halves = vec2<u64>(bitcast<vec2<u32>>(z));
    return Pair(halves.x | (halves.y << 32u));
}
#else
struct Pair { both: vec2<u32> }

fn words(pair: Pair) -> vec2<u32> { return pair.both; }
fn pair_of(z: vec2<f32>) -> Pair { return Pair(bitcast<vec2<u32>>(z)); }
#endif

fn floats(pair: Pair) -> vec2<f32> {
    return bitcast<vec2<f32>>(words(pair));
}

fn times_i(z: vec2<real>) -> vec2<real> {
    return vec2(-z.y, z.x);
}

fn times(a: vec2<real>, b: vec2<real>) -> vec2<real> {
    return a.x * b + a.y * times_i(b);
}
