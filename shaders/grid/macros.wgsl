// Passes over a whole state that the grid kernels share.

// Functions that copy state number `index` of a buffer to a slot, and back.
#macro loader(buffer)
fn load_{{ buffer }}(slot: u32, index: u32) {
    for (var at = lane; at < VALUES; at += TEAM) {
        scratch[start_of(slot) + at] = {{ buffer }}[index * VALUES + at];
    }
}
#endmacro

#macro storer(buffer)
fn store_{{ buffer }}(index: u32, slot: u32) {
    for (var at = lane; at < VALUES; at += TEAM) {
        {{ buffer }}[index * VALUES + at] = scratch[start_of(slot) + at];
    }
}
#endmacro

// A function that sets out = start + h (w0 slot[first] + w1 slot[first + 1] + ...), with the weights
// of one of `rows`. The start may be NOTHING.
#macro combiner(name, rows)
fn {{ name }}(out: u32, start: u32, h: real, row: u32, first: u32) {
    for (var at = lane; at < VALUES; at += TEAM) {
        var sum = real();
        switch row {
#for weights in rows
            case {{ loop.index0 }}u: {
#for w in weights
#if w
                sum += {{ w }} * scratch[start_of(first + {{ loop.index0 }}u) + at];
#endif
#endfor
            }
#endfor
            default: {}
        }
        sum *= h;
        if start != NOTHING {
            sum += scratch[start_of(start) + at];
        }
        scratch[start_of(out) + at] = sum;
    }
}
#endmacro
