// How the GEMM's kernels for GPUs bring thin slabs of a and b into workgroup memory.
//
// A slab is laid out as its source is: that of a by pixel and then (tap, channel), whichever of the
// two runs along k. Its rows are one packet too long, so that a column spreads over all banks. A
// slab is fetched into registers one step ahead, which hides the wait behind the arithmetic.
// Everything here counts packets, each of one or two quads of numbers.
#from "quads.wgsl" import shared_quads

const PACKET = {{ 4 * quads }};

fn packets(numbers: i32) -> i32 {
    return i32(u32(numbers) / PACKET);
}

#for slab, layout in [["a", a_slab], ["b", b_slab]]
#set S = slab | upper
// The invocations cover a slab as a grid, as many times down and across as it takes.
const {{ S }}_GRID = vec2({{ layout.grid | join(", ") }});
const {{ S }}_TIMES = vec2({{ layout.times | join(", ") }});
// In quads.
const {{ S }}_STRIDE = {{ (layout.packets + 1) * quads }};
const {{ S }}_SIZE = {{ layout.rows }} * {{ S }}_STRIDE;

{{ shared_quads(slab ~ "_slab", "f16" if units else "f32", buffers ~ " * " ~ S ~ "_SIZE", "i32") }}
var<private> {{ slab }}_next: array<array<Packet, {{ S }}_TIMES.y>, {{ S }}_TIMES.x>;

// The row and column of one of an invocation's packets.
fn {{ slab }}_cell(lane: u32, time: vec2<i32>) -> vec2<i32> {
    return vec2<i32>(vec2(lane / {{ S }}_GRID.y % {{ layout.rows }}u, lane % {{ S }}_GRID.y)) + time * {{ S }}_GRID;
}

fn store_{{ slab }}_slab(lane: u32, buffer: i32) {
    let first = dot({{ slab }}_cell(lane, vec2(0)) + vec2(buffer * {{ layout.rows }}, 0), vec2({{ layout.packets + 1 }}, 1)) * {{ quads }};
#for i in range(layout.times[0])
#for j in range(layout.times[1])
#for q in range(quads)
    set_{{ slab }}_slab(first + ({{ i }} * {{ S }}_GRID.x * {{ S }}_STRIDE + {{ j * quads }} * {{ S }}_GRID.y + {{ q }}), quad_of({{ slab }}_next[{{ i }}][{{ j }}], {{ q }}));
#endfor
#endfor
#endfor
}
#endfor

// Pixels and taps are numbered through a lattice: (sample, depth, height, width) or (depth, height,
// width, packet). Stepping along k adds digit by digit, which is far cheaper than dividing.
struct Counter {
    number: i32,
    digits: vec4<i32>,
}

fn counter_at(number: i32, lattice: vec3<i32>) -> Counter {
    let line = quotient(number, lattice.z);
    let plane = quotient(line, lattice.y);
    let first = quotient(plane, lattice.x);
    return Counter(number, vec4(first, vec3(plane, line, number) - vec3(first, plane, line) * lattice));
}

fn advanced(counter: Counter, by: Counter, lattice: vec3<i32>) -> Counter {
    var digits = counter.digits + by.digits;
#for place in [3, 2, 1]
    let carry{{ place }} = digits[{{ place }}] >= lattice[{{ place - 1 }}];
    digits[{{ place }}] -= select(0, lattice[{{ place - 1 }}], carry{{ place }});
    digits[{{ place - 1 }}] += i32(carry{{ place }});
#endfor
    return Counter(counter.number + by.number, digits);
}

fn tap_lattice() -> vec3<i32> {
    return vec3(params.window.yz, packets(params.channels));
}

// A pixel or a tap. An element of a lies at the sum of their offsets, and is zero if they share a
// bit: a tap has one for its place along each axis, and a pixel those of the taps that fall outside
// the image. Each has one more, which meets only what lies beyond the matrix.
struct Part {
    offset: i32,
    bits: u32,
}

const PIXEL_BIT = 1u << 30u;
const TAP_BIT = 1u << 31u;
const BEYOND = 0xffffffffu;

// The bit for `place` along each axis of the window, added up.
fn window_bits(place: vec3<i32>) -> u32 {
    let firsts = vec3(1u) << vec3<u32>(vec3(0, params.window.x, params.window.x + params.window.y));
    let bits = firsts << vec3<u32>(place);
    return bits.x + bits.y + bits.z;
}

fn pixel_part(task: Task, pixel: Counter, end: i32) -> Part {
#if dense
    let part = Part(packets(task.a) + pixel.number * packets(params.channels), PIXEL_BIT);
#else
    let corner = pixel.digits.yzw * params.stride - params.padding;
    let inside = window_bits(clamp(params.image - corner, vec3(0), params.window))
        - window_bits(clamp(-corner, vec3(0), params.window));
    let part = Part(cell_of(pixel.digits.x, corner) * packets(params.channels), ~(inside | TAP_BIT));
#endif
    return Part(part.offset, select(BEYOND, part.bits, pixel.number < end));
}

fn tap_part(task: Task, tap: Counter, end: i32) -> Part {
#if dense
    let part = Part(tap.number, TAP_BIT);
#else
    let offset = cell_of(0, tap.digits.xyz) * packets(params.channels) + tap.digits.w;
    let part = Part(offset, TAP_BIT | window_bits(tap.digits.xyz));
#endif
    return Part(part.offset, select(BEYOND, part.bits, tap.number < packets(end)));
}

// What runs along m is `fixed`, and what runs along k `moves`.
#set pixel = {"name": "pixel", "times": a_slab.times[0], "axis": "x", "lattice": "params.pixels", "count": ""}
#set tap = {"name": "tap", "times": a_slab.times[1], "axis": "y", "lattice": "tap_lattice()", "count": "packets"}
#set fixed, moves = [tap, pixel] if transposed else [pixel, tap]
var<private> pixels: array<Part, A_TIMES.x>;
var<private> taps: array<Part, A_TIMES.y>;
var<private> counters: array<Counter, {{ moves.times }}>;
var<private> slab_step: Counter;

fn start(task: Task, lane: u32) {
#for i in range(fixed.times)
    let number{{ i }} = {{ fixed.count }}(task.top) + a_cell(lane, vec2({{ i }})).{{ fixed.axis }};
    {{ fixed.name }}s[{{ i }}] = {{ fixed.name }}_part(task, counter_at(number{{ i }}, {{ fixed.lattice }}), params.m);
#endfor
#for i in range(moves.times)
    counters[{{ i }}] = counter_at({{ moves.count }}(task.begin) + a_cell(lane, vec2({{ i }})).{{ moves.axis }}, {{ moves.lattice }});
#endfor
    slab_step = counter_at({{ moves.count }}(DEPTH), {{ moves.lattice }});
}

// Fetches the slabs that start at k, which is one slab further than the last.
fn fetch(task: Task, lane: u32, k: i32) {
    // What lies beyond b repeats its edge: there a is zero, or c is not stored.
    let last = vec2(task.end, packets(params.n)) - 1;
#for i in range(b_slab.times[0])
#for j in range(b_slab.times[1])
    {
        let cell = min(vec2(k, packets(task.left)) + b_cell(lane, vec2({{ i }}, {{ j }})), last);
        b_next[{{ i }}][{{ j }}] = b[packets(task.b) + cell.y + cell.x * packets(params.n)];
    }
#endfor
#endfor
#for i in range(moves.times)
    {{ moves.name }}s[{{ i }}] = {{ moves.name }}_part(task, counters[{{ i }}], task.end);
    counters[{{ i }}] = advanced(counters[{{ i }}], slab_step, {{ moves.lattice }});
#endfor
#for i in range(pixel.times)
#for j in range(tap.times)
    a_next[{{ i }}][{{ j }}] = Packet();
    if (pixels[{{ i }}].bits & taps[{{ j }}].bits) == 0u {
        a_next[{{ i }}][{{ j }}] = a[pixels[{{ i }}].offset + taps[{{ j }}].offset];
    }
#endfor
#endfor
}

fn publish(lane: u32, buffer: i32) {
    store_a_slab(lane, buffer);
    store_b_slab(lane, buffer);
    workgroupBarrier();
}

// Calls `multiply` on each pair of slabs in turn, with where they start.
fn for_each_slab(task: Task, lane: u32) {
    start(task, lane);
    fetch(task, lane, task.begin);
    publish(lane, 0);
    var buffer = 0;
    for (var k = task.begin; k < task.end; k += DEPTH) {
        fetch(task, lane, k + DEPTH);
        multiply(buffer * A_SIZE, buffer * B_SIZE);
#if buffers == 2
        buffer = 1 - buffer;
#else
        workgroupBarrier();
#endif
        publish(lane, buffer);
    }
}
