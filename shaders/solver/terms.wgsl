// The equation's own instructions: passes that read slots through stencils, work point by point, and
// write slots. The rates, their tangents and their adjoints are all such passes.
//
// An invocation takes a strip of points along the last axis, so that neighbours share their loads.
// Stencils wrap round every axis; `correct_rows` mends what that gets wrong at ends and walls.
#from "solver/macros.wgsl" import for_each
#include "angles.wgsl"

const STRIP = {{ strip }}u;
alias Strip = {{ "real" if strip == 1 else "vec" ~ strip ~ "<real>" }};
// What one load moves.
const WORD = {{ word }}u;
#set width = "_pair" if word == 2 else ""
#set parts = [""] if strip == 1 else [".x", ".y", ".z", ".w"][:strip]

fn fetch_strip(slot: Slot, item: u32) -> Strip {
    return Strip({% for i in range(strip // word) %}fetch{{ width }}(slot, item * (STRIP / WORD) + {{ i }}u), {% endfor %});
}

fn store_strip(slot: Slot, item: u32, strip: Strip) {
#for i in range(strip // word)
    store{{ width }}(slot, item * (STRIP / WORD) + {{ i }}u, strip{{ [".xy", ".zw"][i] if word == 2 else parts[i] }});
#endfor
}

fn wrapped(index: u32, size: u32) -> u32 {
    return min(index, index - size);
}

// The word that is `offset` from a place, with the last axis counted in words.
fn beside(place: vec3<u32>, offset: vec3<u32>) -> u32 {
    let row = wrapped(place.x + offset.x, SIZE.x) * SIZE.y + wrapped(place.y + offset.y, SIZE.y);
    return row * (SIZE.z / WORD) + wrapped(place.z + offset.z, SIZE.z / WORD);
}

fn strip_difference(a: Strip, b: Strip) -> Strip {
    return {{ "difference(a, b)" if strip == 1 else "a - b" }};
}

// WGSL's own is inexact near zero, and may overflow.
fn hyperbolic_tangent(x: f32) -> f32 {
    let s = x * x;
    let series = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * 62.0 / 2835.0)));
    return select(sign(x) * (1.0 - 2.0 / (exp(min(2.0 * abs(x), 40.0)) + 1.0)), series, s < 0.09);
}

// Each invocation's part of the gradient in the scalars.
#for scalar in summed
var<private> scalar_gradient{{ scalar }}: real;
#endfor

fn add_scalar_gradients() {
    let first = job * params.result_size + params.seeds + (member * TEAM + lane) * {{ scalars }}u;
#for scalar in summed
    results[first + {{ scalar }}u] += scalar_gradient{{ scalar }};
#endfor
}

#set in_f32 = {"sin": "sine", "cos": "cosine", "exp": "exp", "log": "log", "tanh": "hyperbolic_tangent"}
#for pass in passes
#set number = loop.index0
#set results = pass.stores | length
// What a pass makes of the words around one strip, `at` this share of the step.
fn strips{{ number }}(control: Control, at: real, place: vec3<u32>, is_own: bool{% for load in pass.loads %}, w{{ loop.index0 }}: {{ "vec2<real>" if word == 2 else "real" }}{% endfor %}) -> array<Strip, {{ [results, 1] | max }}> {
    let phase = (real(control.tick) + at * real(control.ticks)) / real(TICKS);
    let length = interval(control).y;
    let time = interval(control).x + phase * length;
#for op, x in pass.steps
#set v = "let v" ~ loop.index0 ~ " ="
#if op == "tap"
    {{ v }} Strip({% for load, part in x %}w{{ load }}{{ [".x", ".y"][part] if word == 2 }}, {% endfor %});
#elif op == "stencil"
    {{ v }} {% for weight, to, from in x %}{{ " + " if not loop.first }}{{ weight }} * {{ "v" ~ to if from is none else "strip_difference(v" ~ to ~ ", v" ~ from ~ ")" }}{% endfor %};
#elif op == "constant"
    {{ v }} Strip(tables[{{ x }}]);
#elif op == "scalar"
    {{ v }} Strip(given[job * params.given_size + {{ "params.seeds + " if x[1] }}{{ x[0] }}u]);
#elif op == "clock"
    {{ v }} Strip({{ x }});
#elif op == "index"
    {{ v }} Strip({% for i in range(strip) %}real({{ "place[" ~ x ~ "]" if x < 2 else "place.z * WORD + " ~ i ~ "u" }}), {% endfor %});
#elif op in ["+", "-", "*", "/"]
    {{ v }} v{{ x[0] }} {{ op }} v{{ x[1] }};
#elif op == "select"
    {{ v }} select(v{{ x[2] }}, v{{ x[1] }}, v{{ x[0] }} > Strip());
#elif op in in_f32
    {{ v }} Strip({% for part in parts %}real({{ in_f32[op] }}(f32(v{{ x[0] }}{{ part }}))), {% endfor %});
#else
    {{ v }} {{ op }}({% for argument in x %}v{{ argument }}, {% endfor %});
#endif
#endfor
#for scalar, value in pass.sums
    scalar_gradient{{ scalar }} += select(real(), {% for part in parts %}{{ " + " if not loop.first }}v{{ value }}{{ part }}{% endfor %}, is_own);
#endfor
    return array({% for value in pass.stores %}v{{ value }}, {% else %}Strip(){% endfor %});
}

#if not resident
// The first operand is `at`, and the others are slots: those that it reads, and then those that it writes.
fn pass{{ number }}(control: Control) {
    let at = tables[operand(control, 0u)];
#for slot in range(pass.sources + results)
    let slot{{ slot }} = slot_at(control, {{ slot + 1 }}u);
#endfor
#if pass.halves
    // The slots that are `halves` lack the real pass of their transform, which is done here on the way.
    let table = operand(control, {{ pass.sources + results + 1 }}u);
    #call for_each("item", "REST")
        let w = real_twiddles(table, item);
#for slot, offset in pass.loads
        let x{{ loop.index0 }} = {{ "reals_of(fetch_half(slot" ~ slot ~ ", item), w)" if slot in pass.halves else "fetch_reals(slot" ~ slot ~ ", item)" }};
#endfor
#for r in range(real_pass.radix)
        let made{{ r }} = strips{{ number }}(control, at, place_in(SIZE, {{ r }}u * REST + item), is_own{% for load in pass.loads %}, x{{ loop.index0 }}[{{ r }}]{% endfor %});
#endfor
#for result in range(results)
#set slot = pass.sources + result
        let y{{ result }} = Reals({% for r in range(real_pass.radix) %}made{{ r }}[{{ result }}], {% endfor %});
        {{ "store_half" if slot in pass.halves else "store_reals" }}(slot{{ slot }}, item, {{ "half_of(y" ~ result ~ ", w)" if slot in pass.halves else "y" ~ result }});
#endfor
    #endcall
#else
    #call for_each("item", "CELLS / STRIP")
        let place = place_in(vec3(SIZE.xy, SIZE.z / STRIP), item) * vec3(1u, 1u, STRIP / WORD);
#for slot, offset in pass.loads
        let w{{ loop.index0 }} = fetch{{ width }}(slot{{ slot }}, beside(place, vec3<u32>({{ offset | join(", ") }})));
#endfor
        let made = strips{{ number }}(control, at, place, is_own{% for load in pass.loads %}, w{{ loop.index0 }}{% endfor %});
#for result in range(results)
        store_strip(slot{{ pass.sources + result }}, item, made[{{ result }}]);
#endfor
    #endcall
#endif
}
#endif
#endfor
