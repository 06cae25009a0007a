// The instructions that are linear in slots, and the sums over them.
#from "solver/macros.wgsl" import for_each, register_of

// out = the sum of terms. The operands of each are a slot, its weight, and any slot of complex factors.
// What terms share is loaded once. The small ones come first, so that a state is rounded only once.
#for name, terms in combinations | items
fn {{ name }}(control: Control) {
    let out = slot_at(control, 0u);
#for source, register, factors in terms
#set i = loop.index0
    let source{{ i }} = slot_at(control, {{ 3 * i + 1 }}u);
    let weight{{ i }} = tables[operand(control, {{ 3 * i + 2 }}u)] * {{ register_of(register) }};
#if factors
    let factors{{ i }} = slot_at(control, {{ 3 * i + 3 }}u);
#endif
#endfor
    #call for_each("run", "(STATE_SIZE + " ~ (2 * run - 1) ~ "u) / " ~ (2 * run) ~ "u")
#for j in range(run)
#set at = run ~ "u * run + " ~ j ~ "u"
        var sum{{ j }} = vec2<real>();
#for source, register, factors in terms
#set term = "fetch_pair(source" ~ source ~ ", " ~ at ~ ")"
#if factors
        sum{{ j }} += weight{{ loop.index0 }} * by_factor({{ "conjugate" if factors[1] }}(fetch_pair(factors{{ factors[0] }}, {{ at }})), {{ term }});
#else
        sum{{ j }} += weight{{ loop.index0 }} * {{ term }};
#endif
#endfor
        store_pair(out, {{ at }}, sum{{ j }});
#endfor
    #endcall
}
#endfor

// Adds to `out` the few rows in which an operator differs from its stencil: those near ends and walls.
// There are `count` on each of `lines` lines, whose points are `inner` apart. Each has `width` entries,
// which are taken as differences from the row's own point, and last the sum of their weights.
fn correct_rows(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let count = operand(control, 2u);
    let width = operand(control, 3u);
    let lines = operand(control, 4u);
    let inner = operand(control, 5u);
    let places = operand(control, 6u);
    let weights = operand(control, 7u);
    #call for_each("item", "count * lines")
        let row = divided(item, lines);
        let line = divided(row.y, inner);
        let start = line.x * (CELLS / lines) * inner + line.y;
        let own = start + program[places + row.x] * inner;
        let centre = fetch(source, own);
        var sum = tables[weights + width * count + row.x] * centre;
        for (var entry = 0u; entry < width; entry++) {
            let column = start + program[places + (entry + 1u) * count + row.x] * inner;
            sum += tables[weights + entry * count + row.x] * difference(fetch(source, column), centre);
        }
        store(out, own, fetch(out, own) + sum);
    #endcall
}

// Some rows of a dense matrix times every line along an axis of `length`, eight rows at a time. The
// matrix is [block, column, 8], and all lanes read the same entry.
fn multiply_lines(control: Control) {
    let out = slot_at(control, 0u);
    let source = slot_at(control, 1u);
    let length = operand(control, 2u);
    let inner = operand(control, 3u);
    #call for_each("item", "CELLS / length")
        let line = divided(item, inner);
        let start = line.x * length * inner + line.y;
        for (var block = operand(control, 5u); block < operand(control, 6u); block++) {
#for i in range(8)
            var sum{{ i }} = real();
#endfor
            for (var column = 0u; column < length; column++) {
                let x = fetch(source, start + column * inner);
                let entries = operand(control, 4u) + 8u * (block * length + column);
#for i in range(8)
                sum{{ i }} += tables[entries + {{ i }}u] * x;
#endfor
            }
#for i in range(8)
            if 8u * block + {{ i }}u < length { store(out, start + (8u * block + {{ i }}u) * inner, sum{{ i }}); }
#endfor
        }
    #endcall
}

// a^2, a b, the larger of b^2 and c^2, and a^2 in units of the tolerance around b and c.
fn products(a: vec2<real>, b: vec2<real>, c: vec2<real>) -> vec4<real> {
    let size = max(abs(b), abs(c));
    let scaled = a / (real(params.atol) + real(params.rtol) * size);
    return vec4(dot(a, a), dot(a, b), dot(size, size), dot(scaled, scaled));
}

// Adds those of three slots to the sums. A crew leaves each workgroup's part in a fourth.
fn measure(before: Control) -> Control {
    var control = before;
    var sums = vec4<real>();
    #call for_each("pair", "(STATE_SIZE + 1u) / 2u")
        let counts = vec2(is_own, is_own && 2u * pair + 1u < STATE_SIZE);
#for name in "abc"
        let {{ name }} = select(vec2<real>(), fetch_pair(slot_at(control, {{ loop.index0 }}u), pair), counts);
#endfor
        sums += products(a, b, c);
    #endcall
    let total = team_total(lane, sums);
    meet();
#if crew > 1
    if lane == 0u {
        let first = 2u * (params.parity * CREW + member);
        store_pair(slot_at(control, 3u), first, total.xy);
        store_pair(slot_at(control, 3u), first + 1u, total.zw);
    }
#else
    control.sums += total;
#endif
    return control;
}

#if crew > 1
// Adds up the parts that the dispatch before left. Every workgroup does, so that all steer alike.
fn gather_sums(before: Control) -> Control {
    var control = before;
    var sums = vec4<real>();
    let parts = slot_at(control, 0u);
    for (var turn = unknown_zero(); turn < CREW; turn += TEAM) {
        let first = 2u * ((1u - params.parity) * CREW + min(turn + lane, CREW - 1u));
        sums += select(vec4<real>(), vec4(fetch_pair(parts, first), fetch_pair(parts, first + 1u)), turn + lane < CREW);
    }
    control.sums += team_total(lane, sums);
    return control;
}
#endif
