// Where the elements of a lie in the image, for a window of any size.

// A pixel or a tap, as a displacement in the image and in memory. Each element of a lies at the sum
// of one of each.
struct Shift {
    place: vec3<i32>,
    memory: i32,
}

// The corner of the window of the output pixel `number`.
fn pixel_shift(number: i32) -> Shift {
#if dense
    return Shift(vec3(0), number * params.channels);
#else
    let line = quotient(number, params.pixels.z);
    let plane = quotient(line, params.pixels.y);
    let sample = quotient(plane, params.pixels.x);
    let pixel = vec3(plane, line, number) - vec3(sample, plane, line) * params.pixels;
    let corner = pixel * params.stride - params.padding;
    return Shift(corner, cell_of(sample, corner) * params.channels);
#endif
}

// `number` counts through the channels of each tap in turn.
fn tap_shift(number: i32) -> Shift {
#if dense
    return Shift(vec3(0), number);
#else
    let index = quotient(number, params.channels);
    let line = quotient(index, params.window.z);
    let plane = quotient(line, params.window.y);
    let tap = vec3(plane, line - plane * params.window.y, index - line * params.window.z);
    return Shift(tap, (cell_of(0, tap) - index) * params.channels + number);
#endif
}

// Two neighbouring channels. They are zero in the padding, and unless `exists`.
fn load_a(task: Task, row: Shift, column: Shift, pair: i32, exists: bool) -> vec2<f32> {
    let inside = exists{{ "" if dense else " & all(vec3<u32>(row.place + column.place) < vec3<u32>(params.image))" }};
    let at = select(0, (task.a + row.memory + column.memory) >> 1u, inside);
    return select(vec2(0.0f), floats(a[at + pair]), inside);
}
