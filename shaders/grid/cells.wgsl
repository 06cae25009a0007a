// A state [x, y, field] of any size, held in memory and worked on by one workgroup. A line is the
// case of one y.
//
// Each workgroup of a dispatch has its own part of `scratch`, divided into slots of one state each.
// A pass visits every cell or value of some slots. Those that read neighbours have a barrier on
// both sides, so the others need none. Loops are not unrolled, so the code stays small however
// many terms there are.
//
// A slot holds each cell as Words: one field each, or two if `pack` is, since a CPU adapter takes as
// long over one number as over two. The spare half of a last Word stays zero.
#from "grid/macros.wgsl" import for_each, part

const SIZE = vec2({{ axes[0].points }}, {{ axes[1].points }});
const CELLS = {{ cells }}u;
const WORDS = {{ words }}u;
const VALUES = CELLS * WORDS;
const STAGES = {{ tableau.b | length }}u;
const NOTHING = 0xffffffffu;

alias Word = {{ "vec2<real>" if pack == 2 else "real" }};
alias Cell = array<Word, WORDS>;
// A tap is one Word at one offset from the cell.
alias Taps = array<Word, {{ [taps | length, 1] | max }}>;

#if pack == 2 and paired and dtype == "f32"
@group(0) @binding(8) var<storage, read_write> scratch: array<u64>;

fn word_at(at: u32) -> Word {
    let bits = scratch[at];
    return bitcast<Word>(vec2(u32(bits), u32(bits >> 32u)));
}

fn set_word(at: u32, word: Word) {
    let halves = vec2<u64>(bitcast<vec2<u32>>(word));
    scratch[at] = halves.x | (halves.y << 32u);
}
#else
@group(0) @binding(8) var<storage, read_write> scratch: array<Word>;

fn word_at(at: u32) -> Word { return scratch[at]; }
fn set_word(at: u32, word: Word) { scratch[at] = word; }
#endif

var<private> home: u32;

fn begin(group: vec3<u32>, index: u32) {
    lane = index;
    home = group.x * {{ slots }}u * VALUES;
}

// The lanes take a pass's items RUN at a time. A GPU runs them all together. A CPU adapter runs a few
// through the whole pass, so those keep to one stretch of memory.
const RUN = {{ run }}u;

fn stretch_of(count: u32) -> u32 { return (count + TEAM - 1u) / TEAM * RUN; }
fn first_of(count: u32) -> u32 { return lane / RUN * stretch_of(count) + lane % RUN; }
fn end_of(count: u32) -> u32 { return min(count, (lane / RUN + 1u) * stretch_of(count)); }

fn start_of(slot: u32) -> u32 {
    return home + slot * VALUES;
}

fn fetch(slot: u32, at: u32) -> Word {
    return word_at(start_of(slot) + at);
}

fn store(slot: u32, at: u32, word: Word) {
    set_word(start_of(slot) + at, word);
}

// Where a Word starts in state number `index` of a buffer, which has no spare halves.
fn first_field(index: u32, at: u32) -> u32 {
    return (index * CELLS + at / WORDS) * u32(FIELDS) + at % WORDS * {{ pack }}u;
}

fn is_full(at: u32) -> bool {
    return FIELDS % {{ pack }} == 0 || at % WORDS != WORDS - 1u;
}

fn fields_of(cell: Cell) -> Fields {
    return Fields({% for f in range(fields) %}cell[{{ f // pack }}]{{ part(f, pack) }}, {% endfor %});
}

fn words_of(values: Fields) -> Cell {
    return Cell(
#for first in range(0, fields, pack)
        Word({% for f in range(first, first + pack) %}{{ "values[" ~ f ~ "]" if f < fields else "real()" }}, {% endfor %}),
#endfor
    );
}

fn store_cell(slot: u32, cell: u32, words: Cell) {
#for w in range(words)
    store(slot, cell * WORDS + {{ w }}u, words[{{ w }}]);
#endfor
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

// A Word at any place within a stencil's reach. Beyond a fixed wall the mirror image is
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

fn value_in_row(row: u32, y: i32) -> Word {
{{ extended(1, "y", "word_at(row + u32(@) * WORDS)") }}
}

fn value_at(word_start: u32, place: vec2<i32>) -> Word {
{{ extended(0, "place.x", "value_in_row(word_start + u32(@ * SIZE.y) * WORDS, place.y)") }}
}

// The factors at a cell. Stencils are sums of differences, as in line/strip.wgsl.
fn factors_at(slot: u32, place: vec2<i32>) -> Factors {
#for tap in taps
    let tap{{ loop.index0 }} = value_at(start_of(slot) + {{ tap.word }}u, place + vec2({{ tap.offset | join(", ") }}));
#endfor
    var v = Factors();
#for factor in factors
#set i = loop.index0
#if not factor.differences
    v[{{ i }}] = tap{{ factor.centre }}{{ part(factor.field, pack) }};
#endif
#for d in factor.differences
    v[{{ i }}] += {{ d.weight }} * difference(tap{{ d.to }}{{ part(factor.field, pack) }}, tap{{ d.from }}{{ part(factor.field, pack) }});
#endfor
#endfor
    return v;
}

// A cell's rates or their gradient, or zeros if it does not follow the equation.
fn if_moving(cell: u32, values: Fields) -> Fields {
    let moving = moves(place_of(cell));
    return Fields({% for f in range(fields) %}select(real(), values[{{ f }}], moving), {% endfor %});
}

fn store_rates(slot: u32, cell: u32, rate: Fields) {
    store_cell(slot, cell, words_of(if_moving(cell, rate)));
}

fn slope_at(c: Coefficients, state: u32, cell: u32) -> Cell {
    return words_of(if_moving(cell, rates(c, factors_at(state, place_of(cell)))));
}

// out = the time derivative of `state`.
fn slope(c: Coefficients, out: u32, state: u32) {
    storageBarrier();
    #call for_each("cell", "CELLS")
        store_cell(out, cell, slope_at(c, state, cell));
    #endcall
    storageBarrier();
}

// The same, and its change when the coefficients change by dc and the state by `change`.
fn push_slope(c: Coefficients, dc: Coefficients, out: vec2<u32>, state: u32, change: u32) {
    storageBarrier();
    #call for_each("cell", "CELLS")
        let v = factors_at(state, place_of(cell));
        store_rates(out.y, cell, push_rates(c, v, dc, factors_at(change, place_of(cell))));
        store_rates(out.x, cell, rates(c, v));
    #endcall
    storageBarrier();
}

fn copy(out: u32, slot: u32) {
    #call for_each("at", "VALUES")
        store(out, at, fetch(slot, at));
    #endcall
}

fn scaled_squares(x: Word, a: Word, b: Word) -> real {
    return {% for f in range(pack) %}{{ " + " if f }}scaled_square(x{{ part(f, pack) }}, a{{ part(f, pack) }}, b{{ part(f, pack) }}){% endfor %};
}

// The root mean square of x, in units of the tolerance around the states a and b.
fn scaled_norm(x: u32, a: u32, b: u32) -> f32 {
    var sum = real();
    #call for_each("at", "VALUES")
        sum += scaled_squares(fetch(x, at), fetch(a, at), fetch(b, at));
    #endcall
    return root_mean(sum);
}
