// A state [x, y, field] of any size, held in memory and worked on by one workgroup. A line is the
// case of one y.
//
// Each workgroup of a dispatch has its own part of `scratch`, divided into slots of one state each.
// A pass visits every cell or value of some slots. Those that read neighbours have a barrier on
// both sides, so the others need none. Loops are not unrolled, so the code stays small however
// many terms there are.

const SIZE = vec2({{ axes[0].points }}, {{ axes[1].points }});
const CELLS = {{ cells }}u;
const VALUES = CELLS * u32(FIELDS);
const STAGES = {{ tableau.b | length }}u;
const NOTHING = 0xffffffffu;

// A tap is one field at one offset from the cell.
alias Taps = array<real, {{ [taps | length, 1] | max }}>;

@group(0) @binding(8) var<storage, read_write> scratch: array<real>;

var<private> home: u32;

fn begin(group: vec3<u32>, index: u32) {
    lane = index;
    home = group.x * {{ slots }}u * VALUES;
}

fn start_of(slot: u32) -> u32 {
    return home + slot * VALUES;
}

fn place_of(cell: u32) -> vec2<i32> {
    return vec2(i32(cell / u32(SIZE.y)), i32(cell % u32(SIZE.y)));
}

// Whether a cell follows the equation. The ends of a fixed boundary do not.
fn moves(place: vec2<i32>) -> bool {
    let fixed = vec2({% for axis in axes %}{{ "true" if axis.boundary == "fixed" else "false" }}, {% endfor %});
    return !any(fixed & ((place == vec2(0)) | (place == SIZE - 1)));
}

// The point that stands in for one beyond the end of an axis: its periodic copy or mirror image.
#for axis in axes
fn inside_{{ loop.index0 }}(i: i32) -> i32 {
    let size = {{ axis.points }};
#if axis.boundary == "periodic"
    return i + select(0, size, i < 0) - select(0, size, i >= size);
#else
    return 2 * clamp(i, 0, size - 1) - i;
#endif
}
#endfor

// A field's value at any place within a stencil's reach. Beyond a fixed wall the mirror image is
// turned over about the wall's value. A radius of one reaches there only from cells that stay put.
#macro extended(axis, i, inner)
#if axes[axis].boundary == "fixed" and axes[axis].radius > 1
    let wall = clamp({{ i }}, 0, SIZE[{{ axis }}] - 1);
    let mirrored = {{ inner | replace("@", "inside_" ~ axis ~ "(" ~ i ~ ")") }};
    return select(2.0 * {{ inner | replace("@", "wall") }} - mirrored, mirrored, wall == {{ i }});
#else
    return {{ inner | replace("@", "inside_" ~ axis ~ "(" ~ i ~ ")") }};
#endif
#endmacro

fn value_in_row(row: u32, y: i32) -> real {
{{ extended(1, "y", "scratch[row + u32(@ * FIELDS)]") }}
}

fn value_at(field_start: u32, place: vec2<i32>) -> real {
{{ extended(0, "place.x", "value_in_row(field_start + u32(@ * SIZE.y * FIELDS), place.y)") }}
}

// The factors at a cell. Stencils are sums of differences, as in line/strip.wgsl.
fn factors_at(slot: u32, place: vec2<i32>) -> Factors {
#for tap in taps
    let tap{{ loop.index0 }} = value_at(start_of(slot) + {{ tap.field }}u, place + vec2({{ tap.offset | join(", ") }}));
#endfor
    var v = Factors();
#for factor in factors
#set i = loop.index0
#if not factor.differences
    v[{{ i }}] = tap{{ factor.centre }};
#endif
#for d in factor.differences
    v[{{ i }}] += {{ d.weight }} * (tap{{ d.to }} - tap{{ d.from }});
#endfor
#endfor
    return v;
}

fn store_rates(slot: u32, cell: u32, rate: Fields) {
    let moving = moves(place_of(cell));
#for f in range(fields)
    scratch[start_of(slot) + cell * u32(FIELDS) + {{ f }}u] = select(real(), rate[{{ f }}], moving);
#endfor
}

// out = the time derivative of `state`.
fn slope(c: Coefficients, out: u32, state: u32) {
    storageBarrier();
    for (var cell = lane; cell < CELLS; cell += TEAM) {
        store_rates(out, cell, rates(c, factors_at(state, place_of(cell))));
    }
    storageBarrier();
}

// The same, and its change when the coefficients change by dc and the state by `change`.
fn push_slope(c: Coefficients, dc: Coefficients, out: vec2<u32>, state: u32, change: u32) {
    storageBarrier();
    for (var cell = lane; cell < CELLS; cell += TEAM) {
        let v = factors_at(state, place_of(cell));
        store_rates(out.y, cell, push_rates(c, v, dc, factors_at(change, place_of(cell))));
        if out.x != NOTHING {
            store_rates(out.x, cell, rates(c, v));
        }
    }
    storageBarrier();
}

fn copy(out: u32, slot: u32) {
    for (var at = lane; at < VALUES; at += TEAM) {
        scratch[start_of(out) + at] = scratch[start_of(slot) + at];
    }
}

// The root mean square of x, in units of the tolerance around the states a and b.
fn scaled_norm(x: u32, a: u32, b: u32) -> f32 {
    var sum = real();
    for (var at = lane; at < VALUES; at += TEAM) {
        sum += scaled_square(scratch[start_of(x) + at], scratch[start_of(a) + at], scratch[start_of(b) + at]);
    }
    return root_mean(sum);
}
