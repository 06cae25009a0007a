// Runs its body for this invocation's share of `count` items, of which each workgroup takes a stretch.
//
// Lavapipe's loads cost twice as much under a mask, so in lockstep spare lanes repeat the last item.
// A sum must then heed `is_own`.
#macro for_each(item, count)
    let {{ item }}_stretch = stretch_of({{ count }});
    for (var first = {{ item }}_stretch.x; first < {{ item }}_stretch.y; first += TEAM) {
        let is_own = first + lane < {{ item }}_stretch.y;
        let {{ item }} = min(first + lane, {{ item }}_stretch.y - 1u);
        if LOCKSTEP || is_own {
{{ caller() | indent(4, true) }}
        }
    }
#endmacro

// Runs a statement with @ as the one of `names` whose number, counted from `first`, is `kind`. Lavapipe
// would try a switch's cases one by one.
#macro choose(names, first, statement)
#if names | length == 1
{{ statement | replace("@", names[0]) }}
#else
#set half = names | length // 2
if kind < {{ first + half }}u {
{{ choose(names[:half], first, statement) | trim | indent(4, true) }}
} else {
{{ choose(names[half:], first + half, statement) | trim | indent(4, true) }}
}
#endif
#endmacro

// Runs a statement on the bank of scratch that `slot` is in, which it calls @.
#macro in_bank(banks, statement)
#if banks > 1
    switch slot.bank {
#for bank in range(banks)
        {{ "default" if loop.last else "case " ~ bank ~ "u" }}: { {{ statement | replace("@", bank | string) }} }
#endfor
    }
#else
    {{ statement | replace("@", "0") }}
#endif
#endmacro

// What a term's weight may be multiplied by, in the order of `Register` in the host's code.
#macro register_of(number)
{{ ["real(1.0)", "control.h", "select(real(), 1.0 / control.h, control.h > 0.0)", "control.alpha", "control.omega", "control.beta", "control.beta * control.omega"][number] }}
{%- endmacro %}
