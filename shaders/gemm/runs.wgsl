// How the GEMM's kernel for CPU adapters finds the elements of a, where divisions are dear.
//
// Along a row of a, the elements come in runs that are evenly spaced in memory: one line of the
// window, or for the transpose one line of pixels. Divisions happen once per run, and the inner
// loop only adds.

// A pixel or a tap, as a displacement in the image and in memory. Each element of a is the sum of
// one of each.
struct Shift {
    place: vec3<i32>,
    memory: i32,
}

// The corner of the window at `column` of a line of output pixels.
fn pixel_shift(line: i32, column: i32) -> Shift {
    let plane = quotient(line, params.pixels.y);
    let sample = quotient(plane, params.pixels.x);
    let pixel = vec3(plane - sample * params.pixels.x, line - plane * params.pixels.y, column);
    let corner = pixel * params.stride - params.padding;
    return Shift(corner, cell_of(sample, corner) * params.channels);
}

fn tap_shift(line: i32, column: i32, channel: i32) -> Shift {
    let plane = quotient(line, params.window.y);
    let tap = vec3(plane, line - plane * params.window.y, column);
    return Shift(tap, cell_of(0, tap) * params.channels + channel);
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
    let tap = quotient(row, params.channels);
    let line = quotient(tap, params.window.z);
    return tap_shift(line, tap - line * params.window.z, row - tap * params.channels);
}

fn run_shift(run: i32) -> Shift { return pixel_shift(run, 0); }

// How many of a run's elements come before it has crossed `columns` of the image.
fn elements_before(columns: i32) -> i32 {
    return quotient(max(columns, 0) + params.stride.z - 1, params.stride.z);
}
#else
fn run_length() -> i32 { return params.window.z * params.channels; }
fn run_step() -> i32 { return 1; }

fn row_shift(row: i32) -> Shift {
    let line = quotient(row, params.pixels.z);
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
fn row_at(index: i32, task: Task) -> Row {
    let row = min(index, params.m - {{ 4 if transposed else 1 }});
#if dense
    return Row(Shift(vec3(0), task.a + row{{ "" if transposed else " * params.channels" }}), 0, 0);
#else
    var shift = row_shift(row);
    shift.memory += task.a;
    let column = shift.place.z + run_shift(0).place.z;
    return Row(shift, elements_before(-column), elements_before(params.image.z - column));
#endif
}

// The row's elements in one run, up to `stop`.
fn run_of(row: Row, run: Shift, stop: i32) -> Run {
    let line = row.shift.place.xy + run.place.xy;
    let inside = all(vec2<u32>(line) < vec2<u32>(params.image.xy));
    return Run(row.shift.memory + run.memory, row.first, select(0, min(row.last, stop), inside));
}

// Element i of a run. It comes with the next three in memory: along k, or for the
// transpose along m.
fn load_a(run: Run, i: i32) -> Value {
#if dense
    return unpack(a[(run.start + {{ "min(i, params.k - 1)" if transposed else "i" }} * run_step()) >> 2u]);
#else
    let inside = i >= run.first && i < run.last;
    let at = select(0, run.start + i * run_step(), inside);
    return select(Value(), unpack(a[at >> 2u]), inside);
#endif
}
