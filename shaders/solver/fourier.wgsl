// Fourier transforms of a real field, and the tables of exponential steps.
//
// The first pass is a butterfly of real numbers along x, which keeps the half of its results that the
// others mirror. The later ones work in place and leave the modes in the order of their reversed
// digits, which only the tables need to know. After each butterfly comes a table: of twiddles, or in
// the last pass of the operator's symbol. The inverse runs the passes backwards.
#from "solver/macros.wgsl" import for_each
#from "butterfly.wgsl" import butterfly

const SPECTRUM = vec3<u32>({{ spectrum | join(", ") }});

fn conjugate(z: vec2<real>) -> vec2<real> {
    return vec2(z.x, -z.y);
}

// z times a function of L, which is real if the linear part has only even derivatives.
fn by_factor(factor: vec2<real>, z: vec2<real>) -> vec2<real> {
    return {{ "factor.x * z" if real_factors else "times(factor, z)" }};
}

// Powers of one twiddle, up to `count`. Only those at powers of two are loaded.
#macro twiddles(count, table, entry, apart)
    let w0 = vec2<real>(1.0, 0.0);
#for bit in [1, 2, 4, 8, 16, 32] if bit < count
    let w{{ bit }} = table_pair({{ table }}, {{ entry }} + {{ bit }}u * {{ apart }});
#for r in range(1, bit) if bit + r < count
    let w{{ bit + r }} = times(w{{ bit }}, w{{ r }});
#endfor
#endfor
#endmacro

#set radix = real_pass.radix
#set half = radix // 2 + 1
#set last = "v" ~ real_pass.stages | length ~ "_"
const REST = CELLS / {{ radix }}u;
const TWIDDLES = SIZE[{{ first_axis }}] / {{ radix }}u;
alias Reals = array<real, {{ radix }}>;
alias Half = array<vec2<real>, {{ half }}>;

// Each pass is unitary.
fn real_twiddles(table: u32, item: u32) -> Half {
{{ twiddles(half, "table", "item / (REST / TWIDDLES)", "TWIDDLES") }}
    return Half({% for k in range(half) %}{{ radix ** -0.5 }} * w{{ k }}, {% endfor %});
}

fn half_of(x: Reals, w: Half) -> Half {
#for r in range(radix)
    let v0_{{ r }} = vec2(x[{{ r }}], 0.0);
#endfor
{{ butterfly(radix, real_pass.stages, real_pass.turns) }}
    return Half({% for k in range(half) %}times(w[{{ k }}], {{ last }}{{ k }}), {% endfor %});
}

// An inverse is the transform between two conjugations.
fn reals_of(z: Half, w: Half) -> Reals {
#for k in range(radix)
    let v0_{{ k }} = {{ "times(w[" ~ k ~ "], conjugate(z[" ~ k ~ "]))" if k < half else "conjugate(v0_" ~ (radix - k) ~ ")" }};
#endfor
{{ butterfly(radix, real_pass.stages, real_pass.turns) }}
    return Reals({% for r in range(radix) %}{{ last }}{{ r }}.x, {% endfor %});
}

fn fetch_reals(slot: Slot, item: u32) -> Reals {
    return Reals({% for r in range(radix) %}fetch(slot, {{ r }}u * REST + item), {% endfor %});
}

fn fetch_half(slot: Slot, item: u32) -> Half {
    return Half({% for k in range(half) %}fetch_pair(slot, {{ k }}u * REST + item), {% endfor %});
}

fn store_reals(slot: Slot, item: u32, x: Reals) {
#for r in range(radix)
    store(slot, {{ r }}u * REST + item, x[{{ r }}]);
#endfor
}

fn store_half(slot: Slot, item: u32, z: Half) {
#for k in range(half)
    store_pair(slot, {{ k }}u * REST + item, z[{{ k }}]);
#endfor
}

#for name, load, work, save in [["from_real", "reals", "half_of", "half"], ["to_real", "half", "reals_of", "reals"]]
fn {{ name }}(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let table = operand(control, 2u);
    #call for_each("item", "REST")
        store_{{ save }}(out, item, {{ work }}(fetch_{{ load }}(source, item), real_twiddles(table, item)));
    #endcall
}
#endfor

// A pass over [outer, radix, stride]. Its factors are twiddles [digit, stride / inner], or a symbol.
// The last pass of one axis and the first of the next may be one, in which a digit comes round again.
#for pass in complex_passes
#set radix = pass.butterfly.radix
#set outer = pass.butterfly.outer
#set digits = radix // outer
#set last = "v" ~ pass.butterfly.stages | length ~ "_"
#set modes = "array<vec2<real>, " ~ radix ~ ">"
fn {{ pass.name }}_of(z: {{ modes }}, w: {{ modes }}) -> {{ modes }} {
#for r in range(radix)
    let v0_{{ r }} = {{ "times(w[" ~ r ~ "], conjugate(z[" ~ r ~ "]))" if pass.is_inverse else "z[" ~ r ~ "]" }};
#endfor
{{ butterfly(radix, pass.butterfly.stages, pass.butterfly.turns, outer) }}
    return {{ modes }}({% for r in range(radix) %}{{ "conjugate(" if pass.is_inverse else "times(w[" ~ r ~ "], " }}{{ radix ** -0.5 }} * {{ last }}{{ r % digits * outer + r // digits }}), {% endfor %});
}

fn {{ pass.name }}_factors(table: u32, start: u32, entry: u32, apart: u32) -> {{ modes }} {
#if pass.factors == "twiddles"
{{ twiddles(digits, "table", "entry", "apart") }}
    return {{ modes }}({% for r in range(radix) %}w{{ r % digits }}, {% endfor %});
#elif pass.factors == "symbol"
    // A symbol is a power of i, and then a real number for each mode.
    let phase = table_pair(table, 0u);
#if radix is even
#for r in range(radix // 2)
    let s{{ r }} = table_pair(table, start / 2u + {{ r + 1 }}u);
#endfor
    return {{ modes }}({% for r in range(radix) %}phase * s{{ r // 2 }}[{{ r % 2 }}], {% endfor %});
#else
    return {{ modes }}({% for r in range(radix) %}phase * tables[table + start + {{ r + 2 }}u], {% endfor %});
#endif
#else
    return {{ modes }}({% for r in range(radix) %}vec2<real>(1.0, 0.0), {% endfor %});
#endif
}

#set fetched
{{ modes }}({% for r in range(radix) %}fetch_pair(source, start + {{ r }}u * stride), {% endfor %})
#endset
#set factors = pass.name ~ "_factors(table, start, item % stride / " ~ pass.inner ~ "u, stride / " ~ pass.inner ~ "u)"
// With a symbol, more slots and tables may follow: other derivatives of the source, or other terms of the sum.
fn {{ pass.name }}(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let table = operand(control, 2u);
    let stride = {{ pass.stride }}u;
    #call for_each("item", "STATE_SIZE / " ~ (2 * radix) ~ "u")
        let start = item / stride * {{ radix }}u * stride + item % stride;
#if pass.fans and not pass.is_inverse
        var made = {{ modes }}();
        for (var turn = 1u; turn < operand_count(control); turn += 2u) {
            let source = slot_at(control, turn);
            let table = operand(control, turn + 1u);
            let term = {{ pass.name }}_of({{ fetched | trim }}, {{ factors }});
#for r in range(radix)
            made[{{ r }}] += term[{{ r }}];
#endfor
        }
#else
        let z = {{ fetched | trim }};
#endif
#if pass.fans and pass.is_inverse
        for (var turn = 1u; turn < operand_count(control); turn += 2u) {
            let out = slot_at(control, select(turn, 0u, turn == 1u));
            let table = operand(control, turn + 1u);
#else
        {
#endif
#if pass.is_inverse or not pass.fans
            let made = {{ pass.name }}_of(z, {{ factors }});
#endif
#for r in range(radix)
            store_pair(out, start + {{ r }}u * stride, made[{{ r }}]);
#endfor
        }
    #endcall
}
#endfor

// Adds a term to the symbol L of the linear part: a coefficient times a table along each axis.
fn add_symbol(control: Control) {
    let out = slot_at(control, 0u);
    let coefficient = fetch(slot_at(control, 1u), 0u);
    #call for_each("mode", "STATE_SIZE / 2u")
        let place = place_in(SPECTRUM, mode);
        var symbol = vec2(coefficient, 0.0);
#for axis in range(3)
        symbol = times(symbol, table_pair(operand(control, {{ 2 + axis }}u), place[{{ axis }}]));
#endfor
        store_pair(out, mode, fetch_pair(out, mode) + symbol);
    #endcall
}

#if exponentials
// exp(z) - 1, phi1(z), phi2(z) and phi3(z), where phi_k(z) = sum of z^n / (n + k)!.
struct Phis {
    growth: vec2<real>,
    first: vec2<real>,
    second: vec2<real>,
    third: vec2<real>,
}

// Those of 2 z (Skaflestad and Wright 2009).
fn doubled(of_z: Phis) -> Phis {
    let sum = of_z.growth + vec2<real>(2.0, 0.0);
    return Phis(
        by_factor(of_z.growth, sum),
        by_factor(of_z.first, sum) * 0.5,
        (by_factor(of_z.first, of_z.first) + 2.0 * of_z.second) * 0.25,
        (by_factor(of_z.first, of_z.second) + of_z.second + 2.0 * of_z.third) * 0.125,
    );
}

// The series is taken at a small fraction of the argument, which is then doubled, so nothing cancels.
fn phis_of(whole: vec2<real>) -> Phis {
    let one = vec2<real>(1.0, 0.0);
    let size = f32(abs(whole.x) + abs(whole.y));
    let doublings = u32(clamp(ceil(log2(max(size, 1e-3))) + 1.0, 0.0, 100.0));
    let z = whole * real(ldexp(1.0f, -i32(doublings)));
    var series = one;
#for n in range(17 if dtype == "f64" else 10, 3, -1)
    series = one + by_factor(z, series) * {{ 1.0 / n }};
#endfor
    let second = 0.5 * one + by_factor(z, series / 6.0);
    let first = one + by_factor(z, second);
    var phis = Phis(by_factor(z, first), first, second, series / 6.0);
    for (var done = 0u; done < doublings; done++) {
        phis = doubled(phis);
    }
    return phis;
}

alias Factors = array<vec2<real>, {{ exponentials | length }}>;

// A mode's entry in each of the method's tables, which are sums of those for z = h L or for half of that.
fn exponentials_of(h: real, symbol: vec2<real>) -> Factors {
    let of_half = phis_of(0.5 * h * symbol);
    let of_whole = doubled(of_half);
    return Factors(
#for table in exponentials
#set phis = "of_whole" if table.node == 1 else "of_half"
#set w = table.weights
        {{ w[0] }} * {{ phis }}.growth + h * ({{ w[1] }} * {{ phis }}.first + {{ w[2] }} * {{ phis }}.second + {{ w[3] }} * {{ phis }}.third),
#endfor
    );
}

fn tabulate_exponentials(control: Control) {
#for slot in range(exponentials | length + 1)
    let slot{{ slot }} = slot_at(control, {{ slot }}u);
#endfor
    #call for_each("mode", "STATE_SIZE / 2u")
        let factors = exponentials_of(control.h, fetch_pair(slot0, mode));
#for table in exponentials
        store_pair(slot{{ loop.index }}, mode, factors[{{ loop.index0 }}]);
#endfor
    #endcall
}
#endif
