// A job's working memory: slots of one field each, [x, y, z] or a spectrum, and the ways in and out.
//
// An axis with ends is padded. Scratch comes in several banks where one binding cannot hold a job.
// Lavapipe takes as long over one number as over two, so there each bank is also seen as pairs.
#from "solver/macros.wgsl" import for_each, in_bank

const CREW = {{ crew }}u;
const LOCKSTEP = {{ "true" if lockstep else "false" }};
const POINTS = vec3<u32>({{ points | join(", ") }});
const SIZE = vec3<u32>({{ size | join(", ") }});
const CELLS = SIZE.x * SIZE.y * SIZE.z;
const SLOT_SIZE = {{ slot_size }}u;
// The numbers of one field's state.
const STATE_SIZE = {{ state_size }}u;
const NOTHING = 0xffffffffu;

#for bank in range(banks)
@group(0) @binding({{ 9 + 2 * bank }}) var<storage, read_write> scratch{{ bank }}: array<real>;
#if pairs
@group(0) @binding({{ 10 + 2 * bank }}) var<storage, read_write> scratch_pairs{{ bank }}: array<Pair>;
#endif
#endfor
#if pairs
@group(0) @binding(8) var<storage, read> table_pairs: array<Pair>;
#endif

struct Slot {
    bank: u32,
    start: u32,
}

fn slot_at(control: Control, number: u32) -> Slot {
    let slot = operand(control, number);
#if banks > 1
    return Slot(slot / {{ bank_slots }}u, job * params.scratch_size + slot % {{ bank_slots }}u * SLOT_SIZE);
#else
    return Slot(0u, job * params.scratch_size + slot * SLOT_SIZE);
#endif
}

fn fetch(slot: Slot, at: u32) -> real {
    var value = real();
{{ in_bank(banks, "value = scratch@[slot.start + at];") }}
    return value;
}

fn store(slot: Slot, at: u32, value: real) {
{{ in_bank(banks, "scratch@[slot.start + at] = value;") }}
}

#if pairs
fn fetch_pair(slot: Slot, at: u32) -> vec2<f32> {
    var pair = Pair();
{{ in_bank(banks, "pair = scratch_pairs@[slot.start / 2u + at];") }}
    return floats(pair);
}

fn store_pair(slot: Slot, at: u32, value: vec2<f32>) {
    let pair = pair_of(value);
{{ in_bank(banks, "scratch_pairs@[slot.start / 2u + at] = pair;") }}
}

fn table_pair(table: u32, at: u32) -> vec2<f32> {
    return floats(table_pairs[table / 2u + at]);
}
#else
fn fetch_pair(slot: Slot, at: u32) -> vec2<real> {
    let first = slot.start + 2u * at;
    var pair = vec2<real>();
{{ in_bank(banks, "pair = vec2(scratch@[first], scratch@[first + 1u]);") }}
    return pair;
}

fn store_pair(slot: Slot, at: u32, value: vec2<real>) {
    let first = slot.start + 2u * at;
{{ in_bank(banks, "scratch@[first] = value.x; scratch@[first + 1u] = value.y;") }}
}

fn table_pair(table: u32, at: u32) -> vec2<real> {
    return vec2(tables[table + 2u * at], tables[table + 2u * at + 1u]);
}
#endif

// The first item of this workgroup among `count`, and the one after its last.
fn stretch_of(count: u32) -> vec2<u32> {
    // Compilers spend seconds unrolling a loop whose count they know.
    let all = count + unknown_zero();
    let each = (all + CREW * TEAM - 1u) / (CREW * TEAM) * TEAM;
    return vec2(member * each, min((member + 1u) * each, all));
}

fn place_in(size: vec3<u32>, at: u32) -> vec3<u32> {
    return vec3(at / (size.y * size.z), at / size.z % size.y, at % size.z);
}

// Where a field is in a job's share of a buffer: operands 1 to 3 are where it starts, the step to the
// next output and the step to the next point. Operand 4 is one if it is among the seeds.
fn outside(control: Control, place: vec3<u32>) -> u32 {
    let point = (place.x * POINTS.y + place.y) * POINTS.z + place.z;
    let first = operand(control, 1u) + control.output * operand(control, 2u) + params.seeds * operand(control, 4u);
    return first + point * operand(control, 3u);
}

fn read_given(control: Control) {
    let out = slot_at(control, 0u);
    #call for_each("cell", "CELLS")
        let place = place_in(SIZE, cell);
        let value = given[job * params.given_size + outside(control, min(place, POINTS - 1u))];
        store(out, cell, select(real(), value, all(place < POINTS)));
    #endcall
}

// Results start at zero.
fn add_to_results(control: Control) {
    let source = slot_at(control, 0u);
    #call for_each("point", "POINTS.x * POINTS.y * POINTS.z")
        let place = place_in(POINTS, point);
        let value = fetch(source, (place.x * SIZE.y + place.y) * SIZE.z + place.z);
        results[job * params.result_size + outside(control, place)] += value;
    #endcall
}

fn read_table(control: Control) {
    let out = slot_at(control, 0u);
    #call for_each("cell", "CELLS")
        store(out, cell, tables[operand(control, 1u) + cell]);
    #endcall
}

fn trail_start(control: Control) -> u32 {
    return ((job * params.round_steps + control.entry) * {{ fields }}u + operand(control, 1u)) * STATE_SIZE;
}

fn write_trail(control: Control) {
    let source = slot_at(control, 0u);
    #call for_each("at", "select(0u, STATE_SIZE, control.entry < params.round_steps)")
        trail[trail_start(control) + at] = fetch(source, at);
    #endcall
}

fn read_trail(control: Control) {
    let out = slot_at(control, 0u);
    #call for_each("at", "STATE_SIZE")
        store(out, at, trail[trail_start(control) + at]);
    #endcall
}
