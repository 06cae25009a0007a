// Mesa's CPU adapter waits out the cache misses of each lane-by-lane load before it starts the next.
// Loads at a shared address overlap, so one for each line of cache first is several times as fast.

// A function that reads `lines` in a row at each of `runs` places, `step` elements apart, where the
// elements of `buffer` have `bytes`. It returns zero, which must be used or the loads are dropped.
#macro prefetcher(buffer, bytes, runs, lines)
fn prefetch_{{ buffer }}(first: i32, step: i32) -> i32 {
#if paired
    var seen = 0u;
    let last = arrayLength(&{{ buffer }}) - 1u;
#for run in range(runs)
#for line in range(lines)
    seen |= u32({{ buffer }}[min(u32(first + {{ run }} * step + {{ line * 64 // bytes }}), last)]{{ {16: ".x", 8: ".both"}[bytes] }});
#endfor
#endfor
    return i32(seen & unknown_zero());
#else
    return 0;
#endif
}
#endmacro
