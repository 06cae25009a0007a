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

#set radix = real_pass.radix
#set last = "v" ~ real_pass.stages | length ~ "_"
const REST = CELLS / {{ radix }}u;
const TWIDDLES = SIZE[{{ first_axis }}] / {{ radix }}u;

fn from_real(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    #call for_each("item", "REST")
#for r in range(radix)
        let v0_{{ r }} = vec2(fetch(source, {{ r }}u * REST + item), 0.0);
#endfor
{{ butterfly(radix, real_pass.stages, real_pass.turns) }}
#for k in range(radix // 2 + 1)
        let w{{ k }} = table_pair(operand(control, 2u), {{ k }}u * TWIDDLES + {{ "item / (REST / TWIDDLES)" if k else "0u" }});
        store_pair(out, {{ k }}u * REST + item, times(w{{ k }}, {{ last }}{{ k }}));
#endfor
    #endcall
}

fn to_real(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    #call for_each("item", "REST")
#for k in range(radix // 2 + 1)
        let w{{ k }} = table_pair(operand(control, 2u), {{ k }}u * TWIDDLES + {{ "item / (REST / TWIDDLES)" if k else "0u" }});
        let v0_{{ k }} = times(w{{ k }}, conjugate(fetch_pair(source, {{ k }}u * REST + item)));
#endfor
#for k in range(radix // 2 + 1, radix)
        let v0_{{ k }} = conjugate(v0_{{ radix - k }});
#endfor
{{ butterfly(radix, real_pass.stages, real_pass.turns) }}
#for r in range(radix)
        store(out, {{ r }}u * REST + item, {{ last }}{{ r }}.x);
#endfor
    #endcall
}

// A pass over [outer, radix, stride]. Its table is [radix, stride / inner], or that for each outer.
#for pass in complex_passes
#set radix = pass.butterfly.radix
#set last = "v" ~ pass.butterfly.stages | length ~ "_"
fn {{ pass.name }}(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let table = operand(control, 2u);
    let stride = operand(control, 3u);
    let inner = operand(control, 4u);
    let entries = stride / inner;
    #call for_each("item", "STATE_SIZE / " ~ (2 * radix) ~ "u")
        let place = divided(item, stride);
        let start = place.x * {{ radix }}u * stride + place.y;
        let entry = place.x * operand(control, 5u) + divided(place.y, inner).x;
#for r in range(radix)
        var v0_{{ r }} = fetch_pair(source, start + {{ r }}u * stride);
#endfor
#if pass.is_inverse
        // The inverse is the transform between two conjugations.
#for r in range(radix)
        v0_{{ r }} = conjugate(v0_{{ r }});
#endfor
        if table != NOTHING {
#for r in range(radix)
            v0_{{ r }} = times(table_pair(table, entry + {{ r }}u * entries), v0_{{ r }});
#endfor
        }
#endif
{{ butterfly(radix, pass.butterfly.stages, pass.butterfly.turns) }}
#if not pass.is_inverse
        if table != NOTHING {
#for r in range(radix)
            {{ last }}{{ r }} = times(table_pair(table, entry + {{ r }}u * entries), {{ last }}{{ r }});
#endfor
        }
#endif
#for r in range(radix)
        store_pair(out, start + {{ r }}u * stride, {{ "conjugate" if pass.is_inverse }}({{ last }}{{ r }}));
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
