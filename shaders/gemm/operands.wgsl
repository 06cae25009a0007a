// The implicit GEMM, c = a b + bias + residual, as all of its kernels see it.
//
// b [k, n], or [n, k] if `b_transposed`, and c [m, n] are row-major. a is never stored: it is the matrix of
// patches of an image [sample, depth, height, width, channel], with a row per output pixel and a
// column per (tap, channel), or with `transposed` the transpose of that. A matmul is `dense`: the
// case of one tap. The channels and n are multiples of a packet, which is what one load moves.
#include "prelude.wgsl"
#set wide = true
#include "values.wgsl"
#include "activations.wgsl"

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
    // How many rows of a share a scale, in mixed precision.
    rows_per_unit: i32,
}

// The tile of c that a workgroup makes, and how far along k it goes at a time.
const HEIGHT = {{ height }};
const WIDTH = {{ width }};
const DEPTH = {{ depth }};

@group(0) @binding(1) var<storage, read> a: array<{{ "Pair" if by_pairs else "Packet" }}>;
@group(0) @binding(2) var<storage, read> b: array<Packet>;
@group(0) @binding(3) var<storage, read> bias: array<Stored>;
@group(0) @binding(4) var<storage, read> residual: array<Stored>;
@group(0) @binding(5) var<storage, read_write> c: array<Stored>;
// Where the result is the gradient in GELU's value, its argument makes that the gradient in the argument.
@group(0) @binding(8) var<storage, read> gelu_argument: array<Stored>;

// A workgroup's task: the corner of its tile, its part of the sum, and where its matrices start.
struct Task {
    top: i32,
    left: i32,
    begin: i32,
    end: i32,
    matrix: i32,
    a: i32,
    b: i32,
    c: i32,
}

fn task_of(group: vec3<u32>) -> Task {
    let tiles = (vec2(params.m, params.n) - 1) / vec2(HEIGHT, WIDTH) + 1;
    let index = i32(group_index(group));
    let band = quotient(index, tiles.y);
    let slice = quotient(band, tiles.x);
    let matrix = quotient(slice, params.slices_per_matrix);
    let begin = (slice - matrix * params.slices_per_matrix) * params.slice_depth;
    return Task(
        (band - slice * tiles.x) * HEIGHT,
        (index - band * tiles.y) * WIDTH,
        begin,
        min(begin + params.slice_depth, params.k),
        matrix,
        matrix * params.a_matrix_size,
        matrix * params.k * params.n,
        slice * params.m * params.n,
    );
}

// The number of a place in one sample of the image, among the cells of all samples.
fn cell_of(sample: i32, place: vec3<i32>) -> i32 {
    return ((sample * params.image.x + place.x) * params.image.y + place.y) * params.image.z + place.z;
}

// The epilogue, for four neighbours in a row of c. Of the slices of a sum, the first takes the addends.
fn store_c(task: Task, row: i32, column: i32, sum: vec4<f32>) {
    let at = ((task.matrix * params.m + row) * params.n + column) >> 2u;
    var addends = vec4<f32>();
#if has_bias
    addends += unpack(bias[column >> 2u]);
#endif
#if has_residual
    addends += unpack(residual[at]);
#endif
    let value = select(sum, sum + addends, {{ "task.begin == 0" if has_bias or has_residual else "false" }});
    c[(task.c + row * params.n + column) >> 2u] = pack(value{{ " * gelu_slope(unpack(gelu_argument[at]))" if has_gelu }});
}
