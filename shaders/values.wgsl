// What a kernel computes with, a `Value` of one number or of four if `wide`, and what its buffers
// hold, a `Stored`.
//
// Mesa's CPU adapter checks and moves each component of each lane's access alone. Four f32 seen as
// two 64-bit words are the same bytes at half that cost.

alias Value = {{ "vec4<real>" if wide else "real" }};

fn total(value: Value) -> real {
    return {{ "dot(value, Value(1.0))" if wide else "value" }};
}

#if wide and paired and dtype != "f64"
alias Stored = vec2<u64>;

fn unpack(words: Stored) -> Value {
    let high = words >> vec2(32u);
    return bitcast<Value>(vec4(u32(words.x), u32(high.x), u32(words.y), u32(high.y)));
}

fn pack(value: Value) -> Stored {
    let halves = vec4<u64>(bitcast<vec4<u32>>(value));
    return halves.xz | (halves.yw << vec2(32u));
}
#else
alias Stored = Value;

fn unpack(value: Stored) -> Value { return value; }
fn pack(value: Value) -> Stored { return value; }
#endif
