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
    return {{ modes }}({% for r in range(radix) %}table_pair(table, start + {{ r }}u), {% endfor %});
#else
    return {{ modes }}({% for r in range(radix) %}vec2<real>(1.0, 0.0), {% endfor %});
#endif
}

fn {{ pass.name }}(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let table = operand(control, 2u);
    let stride = {{ pass.stride }}u;
    #call for_each("item", "STATE_SIZE / " ~ (2 * radix) ~ "u")
        let start = item / stride * {{ radix }}u * stride + item % stride;
        let z = {{ modes }}({% for r in range(radix) %}fetch_pair(source, start + {{ r }}u * stride), {% endfor %});
        let made = {{ pass.name }}_of(z, {{ pass.name }}_factors(table, start, item % stride / {{ pass.inner }}u, stride / {{ pass.inner }}u));
#for r in range(radix)
        store_pair(out, start + {{ r }}u * stride, made[{{ r }}]);
#endfor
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

// Fills slots with sums of exp(z) - 1, h phi1(z), h phi2(z) and h phi3(z), for z = c h L, where
// phi_k(z) = sum of z^n / (n + k)!. The series is taken at a small fraction of z, which is then doubled
// (Skaflestad and Wright 2009), so nothing cancels.
fn tabulate_exponentials(control: Control) {
    let one = vec2<real>(1.0, 0.0);
    #call for_each("mode", "STATE_SIZE / 2u")
        let whole = tables[operand(control, 1u)] * control.h * fetch_pair(slot_at(control, 0u), mode);
        let size = f32(abs(whole.x) + abs(whole.y));
        let doublings = u32(clamp(ceil(log2(max(size, 1e-3))) + 1.0, 0.0, 100.0));
        let z = whole * real(ldexp(1.0f, -i32(doublings)));
        var phi3 = one;
#for n in range(17 if dtype == "f64" else 10, 3, -1)
        phi3 = one + times(z, phi3) * {{ 1.0 / n }};
#endfor
        phi3 /= 6.0;
        var phi2 = 0.5 * one + times(z, phi3);
        var phi1 = one + times(z, phi2);
        var growth = times(z, phi1);
        for (var done = 0u; done < doublings; done++) {
            phi3 = (times(phi1, phi2) + phi2 + 2.0 * phi3) * 0.125;
            phi2 = (times(phi1, phi1) + 2.0 * phi2) * 0.25;
            phi1 = times(phi1, growth + 2.0 * one) * 0.5;
            growth = times(growth, growth + 2.0 * one);
        }
        for (var table = 2u; table < operand_count(control); table += 2u) {
            let w = operand(control, table + 1u);
            let phis = tables[w + 1u] * phi1 + tables[w + 2u] * phi2 + tables[w + 3u] * phi3;
            store_pair(slot_at(control, table), mode, tables[w] * growth + control.h * phis);
        }
    #endcall
}
