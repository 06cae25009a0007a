// out = op(a, b, c), element by element.
//
// Each operand is an offset and a stride per axis into its buffer, so this one kernel also
// broadcasts (stride 0), slices, flips, permutes and concatenates. Axes come innermost first.
// Where the innermost is contiguous an invocation takes four elements as a vector; an operand
// that is constant along it stays scalar. An invocation takes `each` such elements or vectors.
#include "prelude.wgsl"

#set wide = vectors.out
#include "values.wgsl"

struct Params {
    first_group: u32,
    count: u32,
    alpha: real,
    beta: real,
    // These and the strides list a, b, c and out.
    offsets: vec4<i32>,
    strides: array<vec4<i32>, 8>,
    extents: array<vec4<u32>, 2>,
}

@group(0) @binding(1) var<storage, read> a_in: array<{{ "Stored" if vectors.a else "real" }}>;
@group(0) @binding(2) var<storage, read> b_in: array<{{ "Stored" if vectors.b else "real" }}>;
@group(0) @binding(3) var<storage, read> c_in: array<{{ "Stored" if vectors.c else "real" }}>;
@group(0) @binding(4) var<storage, read_write> out: array<Stored>;

#if dtype == "f32"
#include "activations.wgsl"
#endif
#if op in ["sin", "cos", "sin_slope", "cos_slope"]
#include "angles.wgsl"
#endif

// A function of one number, applied to each of a's.
{% macro each_of_a(function) -%}
{% if wide %}Value({% for part in "xyzw" %}{{ function }}(a.{{ part }}), {% endfor %}){% else %}{{ function }}(a){% endif -%}
{% endmacro %}

// A slope takes the function's argument as a, and the gradient of its result as b.
fn apply(a: Value, b: Value, c: Value) -> Value {
#if op == "fill"
    return Value(params.beta);
#elif op == "copy"
    return a;
#elif op == "affine"
    return params.alpha * a + params.beta;
#elif op == "add"
    return a + b;
#elif op == "subtract"
    return a - b;
#elif op == "multiply"
    return a * b;
#elif op == "divide"
    return a / b;
#elif op == "divisor_slope"
    return -b * (c / a) / a;
#elif op == "multiply_add"
    return a * b + c;
#elif op == "masked"
    return select(Value(), a, b != Value());
#elif op == "clamp"
    return clamp(a, Value(params.alpha), Value(params.beta));
#elif op == "clamp_slope"
    return select(Value(), b, (a > Value(params.alpha)) & (a < Value(params.beta)));
#elif op == "square"
    return a * a;
#elif op == "square_slope"
    return 2.0 * a * b;
#elif op == "sqrt_slope"
    return 0.5 * b / sqrt(a);
#elif op == "abs_slope"
    return sign(a) * b;
#elif op == "exp_slope"
    return exp(a) * b;
#elif op == "log_slope"
    return b / a;
#elif op == "sin_slope"
    return {{ each_of_a("cosine") }} * b;
#elif op == "cos_slope"
    return -{{ each_of_a("sine") }} * b;
#elif op in ["sin", "cos"]
    return {{ each_of_a("sine" if op == "sin" else "cosine") }};
#elif op in ["silu_slope", "gelu_slope"]
    return {{ op }}(a) * b;
#elif op in ["sqrt", "abs", "exp", "log", "silu", "gelu"]
    return {{ op }}(a);
#endif
}

// Where element number `index` lies in a, b, c and out.
fn places_of(index: u32) -> vec4<i32> {
    var rest = index;
    var at = params.offsets;
#for axis in range(rank - 1)
    {
        let parts = divided(rest, params.extents[{{ axis // 4 }}][{{ axis % 4 }}]);
        at += i32(parts.y) * params.strides[{{ axis }}];
        rest = parts.x;
    }
#endfor
    return at + i32(rest) * params.strides[{{ rank - 1 }}];
}

#from "prefetch.wgsl" import prefetcher
#set streams = range(inputs) if each > 1 else []
#for i in streams if vectors["abc"[i]]
{{ prefetcher("abc"[i] ~ "_in", 16, 1, team * each // 4) }}
#endfor

@compute @workgroup_size({{ team }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    var first = group_index(group) * {{ team * each }}u;
#for i in streams if vectors["abc"[i]]
    first += u32(prefetch_{{ "abc"[i] }}_in(places_of(group_index(group) * {{ team * each }}u)[{{ i }}], 0));
#endfor
#for turn in range(0, team * each, team)
    if first + {{ turn }}u + lane < params.count {
        let at = places_of(first + {{ turn }}u + lane);
        out[at.w] = pack(apply(
#for name in ["a", "b", "c"]
#if loop.index > inputs
            Value(),
#else
            {{ "unpack" if vectors[name] else "Value" }}({{ name }}_in[at[{{ loop.index0 }}]]),
#endif
#endfor
        ));
    }
#endfor
}
