// Passes over a whole state that the grid kernels share.

// Which part of its Word a field is.
{% macro part(field, pack) %}{{ ["", ".x", ".y"][pack - 1 + field % pack] }}{% endmacro %}

// Runs its body for this invocation's share of `count` items.
#macro for_each(item, count)
#if fxc
    // After a loop that some leave early, FXC may refuse every barrier. One whose count it knows, it
    // spends seconds unrolling.
    for (var turn = unknown_zero(); turn < stretch_of({{ count }}); turn += RUN) {
        let {{ item }} = first_of({{ count }}) + turn;
        if {{ item }} < {{ count }} {
    {{ caller() | indent(4) }}
        }
    }
#else
    for (var {{ item }} = first_of({{ count }}); {{ item }} < end_of({{ count }}); {{ item }} += RUN) {
{{ caller() }}
    }
#endif
#endmacro

// Functions that copy state number `index` of a buffer to a slot, and back.
#macro loader(buffer)
fn load_{{ buffer }}(slot: u32, index: u32) {
    #call for_each("at", "VALUES")
        let first = first_field(index, at);
#if pack == 2
        store(slot, at, Word({{ buffer }}[first], select(real(), {{ buffer }}[first + u32(is_full(at))], is_full(at))));
#else
        store(slot, at, {{ buffer }}[first]);
#endif
    #endcall
}
#endmacro

#macro storer(buffer)
fn store_{{ buffer }}(index: u32, slot: u32) {
    #call for_each("at", "VALUES")
        let word = fetch(slot, at);
        {{ buffer }}[first_field(index, at)] = word{{ part(0, pack) }};
#if pack == 2
        if is_full(at) {
            {{ buffer }}[first_field(index, at) + 1u] = word.y;
        }
#endif
    #endcall
}
#endmacro

// A function that gives one Word of w0 slot[first] + w1 slot[first + 1] + ..., with the weights of one
// of `rows`. A pass that has just made the last of those Words can hand it over as the `newest`.
#macro weigher(name, rows, takes_newest=false)
fn {{ name }}(row: u32, first: u32, at: u32{{ ", newest: Word" if takes_newest }}) -> Word {
    var sum = Word();
    switch row {
#for weights in rows
        case {{ loop.index0 }}u: {
#for w in weights
#if w
            sum += {{ w }} * {{ "newest" if takes_newest and loop.last else "fetch(first + " ~ loop.index0 ~ "u, at)" }};
#endif
#endfor
        }
#endfor
        default: {}
    }
    return sum;
}
#endmacro

// A function that sets out = start + h times such a sum. The start may be NOTHING.
#macro combiner(name, rows)
{{ weigher(name ~ "_sum", rows) }}
fn {{ name }}(out: u32, start: u32, h: real, row: u32, first: u32) {
    #call for_each("at", "VALUES")
        var sum = h * {{ name }}_sum(row, first, at);
        if start != NOTHING {
            sum += fetch(start, at);
        }
        store(out, at, sum);
    #endcall
}
#endmacro

// A pass that stores the slope of `state` as slope number `stage`, and makes from it the next state.
#macro stager(rows, words)
{{ weigher("stage_sum", rows, true) }}
fn next_stage(c: Coefficients, next: u32, state: u32, start: u32, h: real, stage: u32) {
    storageBarrier();
    #call for_each("cell", "CELLS")
        let k = slope_at(c, state, cell);
        store_cell(K + stage, cell, k);
#for w in range(words)
        let at{{ w }} = cell * WORDS + {{ w }}u;
        store(next, at{{ w }}, h * stage_sum(stage, K, at{{ w }}, k[{{ w }}]) + fetch(start, at{{ w }}));
#endfor
    #endcall
}
#endmacro
