// The implicit GEMM, c = a b + bias + residual, as both tilings see it.
//
// b [k, n] and c [m, n] are plain row-major matrices. a is never stored: it is the matrix of
// patches of an image [sample, depth, height, width, channel], with a row per output pixel and a
// column per (tap, channel), or with `transposed` the transpose of that. A matmul is the case of
// one tap.
//
// Along a row of a, the elements come in runs that are evenly spaced in memory: one line of the
// window, or for the transpose one line of pixels. Divisions happen once per run, and the inner
// loop only adds.
#include "prelude.wgsl"
#set wide = true
#include "values.wgsl"

struct Params {
    first_group: u32,
    m: i32,
    n: i32,
    k: i32,
    // A launch has several slices: the matrices of a batch, or parts of a long sum.
    slice_depth: i32,
    slices_per_matrix: i32,
    a_matrix_size: i32,
    channels: i32,
    // All in the order depth, height, width.
    image: vec3<i32>,
    pixels: vec3<i32>,
    window: vec3<i32>,
    stride: vec3<i32>,
    padding: vec3<i32>,
}

#set a_type = "Value" if wide_a else "f32"
#set b_type = "Stored" if wide_b else "f32"
@group(0) @binding(1) var<storage, read> a: array<{{ "Stored" if wide_a else "f32" }}>;
@group(0) @binding(2) var<storage, read> b: array<{{ b_type }}>;
@group(0) @binding(3) var<storage, read> bias: array<{{ b_type }}>;
@group(0) @binding(4) var<storage, read> residual: array<{{ b_type }}>;
@group(0) @binding(5) var<storage, read_write> c: array<{{ b_type }}>;

// The part of the sum over k that one slice does, and where its matrices start.
struct Slice {
    begin: i32,
    end: i32,
    a: i32,
    b: i32,
    c: i32,
}

fn slice_at(index: i32) -> Slice {
    let matrix = index / params.slices_per_matrix;
    let begin = (index - matrix * params.slices_per_matrix) * params.slice_depth;
    return Slice(
        begin,
        min(begin + params.slice_depth, params.k),
        matrix * params.a_matrix_size,
        matrix * params.k * params.n,
        index * params.m * params.n,
    );
}

// A pixel or a tap, as a displacement in the image and in memory. Each element of a is the sum of
// one of each.
struct Shift {
    place: vec3<i32>,
    memory: i32,
}

fn shift_to(place: vec3<i32>, sample: i32, channel: i32) -> Shift {
    let size = params.image;
    let pixel = ((sample * size.x + place.x) * size.y + place.y) * size.z + place.z;
    return Shift(place, pixel * params.channels + channel);
}

// The corner of the window at `column` of a line of output pixels.
fn pixel_shift(line: i32, column: i32) -> Shift {
    let plane = line / params.pixels.y;
    let sample = plane / params.pixels.x;
    let pixel = vec3(plane - sample * params.pixels.x, line - plane * params.pixels.y, column);
    return shift_to(pixel * params.stride - params.padding, sample, 0);
}

fn tap_shift(line: i32, column: i32, channel: i32) -> Shift {
    let plane = line / params.window.y;
    return shift_to(vec3(plane, line - plane * params.window.y, column), 0, channel);
}

// Element i of a run lies at start + i * run_step() if first <= i < last, and is padding otherwise.
struct Run {
    start: i32,
    first: i32,
    last: i32,
}

#if transposed
fn run_length() -> i32 { return params.pixels.z; }
fn run_step() -> i32 { return params.stride.z * params.channels; }

fn row_shift(row: i32) -> Shift {
    let tap = row / params.channels;
    let line = tap / params.window.z;
    return tap_shift(line, tap - line * params.window.z, row - tap * params.channels);
}

fn run_shift(run: i32) -> Shift { return pixel_shift(run, 0); }

// How many of a run's elements come before it has crossed `columns` of the image.
fn elements_before(columns: i32) -> i32 {
    return (max(columns, 0) + params.stride.z - 1) / params.stride.z;
}
#else
fn run_length() -> i32 { return params.window.z * params.channels; }
fn run_step() -> i32 { return 1; }

fn row_shift(row: i32) -> Shift {
    let line = row / params.pixels.z;
    return pixel_shift(line, row - line * params.pixels.z);
}

fn run_shift(run: i32) -> Shift { return tap_shift(run, 0, 0); }

fn elements_before(columns: i32) -> i32 { return columns * params.channels; }
#endif

// What a row needs to find its runs. Every run of a row meets the image's sides at the same place.
struct Row {
    shift: Shift,
    first: i32,
    last: i32,
}

// Rows past the end repeat the last ones, and are never stored.
fn row_at(index: i32, slice: Slice) -> Row {
    var shift = row_shift(min(index, params.m - {{ 4 if wide_a and transposed else 1 }}));
    shift.memory += slice.a;
    let column = shift.place.z + run_shift(0).place.z;
    return Row(shift, elements_before(-column), elements_before(params.image.z - column));
}

// The row's elements in one run, up to `stop`.
fn run_of(row: Row, run: Shift, stop: i32) -> Run {
    let line = row.shift.place.xy + run.place.xy;
    let inside = all(vec2<u32>(line) < vec2<u32>(params.image.xy));
    return Run(row.shift.memory + run.memory, row.first, select(0, min(row.last, stop), inside));
}

// Element i of a run. When wide, it comes with the next three in memory: along k, or for the
// transpose along m.
fn load_a(run: Run, i: i32) -> {{ a_type }} {
    let inside = i >= run.first && i < run.last;
    let at = select(0, run.start + i * run_step(), inside);
    return select({{ a_type }}(), {{ "unpack(a[at >> 2u])" if wide_a else "a[at]" }}, inside);
}

#if not wide_a
fn gather_a(run: Run, i: i32) -> vec4<f32> {
    return vec4(load_a(run, i), load_a(run, i + 1), load_a(run, i + 2), load_a(run, i + 3));
}
#endif

// Four neighbours in a row of b, bias or residual. Those past its end repeat the last.
#for buffer in ["b", "bias", "residual"]
fn load_{{ buffer }}(row_start: i32, column: i32) -> vec4<f32> {
#if wide_b
    return unpack({{ buffer }}[(row_start + column) >> 2u]);
#else
    let at = row_start + min(column + vec4(0, 1, 2, 3), vec4(params.n - 1));
    return vec4({{ buffer }}[at.x], {{ buffer }}[at.y], {{ buffer }}[at.z], {{ buffer }}[at.w]);
#endif
}
#endfor

// The epilogue, for four neighbours in a row of c.
fn store_c(slice: Slice, row: i32, column: i32, sum: vec4<f32>) {
    let row_start = slice.c + row * params.n;
    var value = sum;
#if has_bias
    value += load_bias(0, column);
#endif
#if has_residual
    value += load_residual(row_start, column);
#endif
#if wide_b
    c[(row_start + column) >> 2u] = pack(value);
#else
#for j in range(4)
    if column + {{ j }} < params.n { c[row_start + column + {{ j }}] = value[{{ j }}]; }
#endfor
#endif
}
