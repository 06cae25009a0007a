// A resident line whose transform has two passes. Of a field an invocation owns the points of one real
// butterfly, and of a spectrum the modes of some `rows` of complex ones. What lies between is in memory.
#from "solver/macros.wgsl" import register_of

#macro mode(slot, k)
vec2(r{{ slot }}_{{ 2 * k }}, r{{ slot }}_{{ 2 * k + 1 }})
{%- endmacro %}

#macro set_mode(slot, k, value)
                { let z = {{ value }}; r{{ slot }}_{{ 2 * k }} = z.x; r{{ slot }}_{{ 2 * k + 1 }} = z.y; }
{%- endmacro %}

#macro set_modes(slot, row, modes)
                let z{{ slot }}_{{ row }} = {{ modes }};
#for k in range(resident.modes)
{{ set_mode(slot, row * resident.modes + k, "z" ~ slot ~ "_" ~ row ~ "[" ~ k ~ "]") }}
#endfor
#endmacro

#macro modes_of(slot, row)
array({% for k in range(resident.modes) %}{{ mode(slot, row * resident.modes + k) }}, {% endfor %})
{%- endmacro %}

#macro reals(slot)
Reals({% for r in range(real_pass.radix) %}r{{ slot }}_{{ r }}, {% endfor %})
{%- endmacro %}

#macro set_reals(slot, value)
                let x{{ slot }} = {{ value }};
#for r in range(real_pass.radix)
                r{{ slot }}_{{ r }} = x{{ slot }}[{{ r }}];
#endfor
#endmacro

#macro fetch_modes(slot, row)
array({% for k in range(resident.modes) %}fetch_pair({{ slot }}, first_mode{{ row }} + {{ k }}u), {% endfor %})
{%- endmacro %}

#macro store_modes(slot, row, modes)
                if LOCKSTEP || has_row{{ row }} {
                    let stored = {{ modes }};
#for k in range(resident.modes)
                    store_pair({{ slot }}, first_mode{{ row }} + {{ k }}u, stored[{{ k }}]);
#endfor
                }
#endmacro

#macro prepare()
    let is_own = lane < REST;
    let own = min(lane, REST - 1u);
    let twiddles = real_twiddles({{ resident.twiddles }}u, own);
#for row in range(resident.rows)
    let has_row{{ row }} = lane + {{ row * team }}u <= {{ real_pass.radix // 2 }}u;
    let first_mode{{ row }} = REST * min(lane + {{ row * team }}u, {{ real_pass.radix // 2 }}u);
#for kind, table in resident.factors
    let {{ kind }}_{{ table }}_{{ row }} = {{ kind }}_factors({{ table }}u, first_mode{{ row }}, 0u, 0u);
#endfor
#endfor
#endmacro

#macro restore(slot, home)
#for k in range(resident.chunks // 2)
{{ set_mode(slot, k, "fetch_pair(" ~ home(slot) ~ ", " ~ k ~ "u * TEAM + lane)") }}
#endfor
#endmacro

#macro save(slot, home)
#for k in range(resident.chunks // 2)
    store_pair({{ home(slot) }}, {{ k }}u * TEAM + lane, {{ mode(slot, k) }});
#endfor
#endmacro

#macro spill(slot, is_state, home)
#for row in range(resident.rows) if is_state
{{ store_modes(home(slot), row, modes_of(slot, row)) }}
#else
                if LOCKSTEP || is_own { store_reals({{ home(slot) }}, own, {{ reals(slot) }}); }
#endfor
#endmacro

#macro reload(slot, is_state, home)
#for row in range(resident.rows) if is_state
{{ set_modes(slot, row, fetch_modes(home(slot), row)) }}
#else
{{ set_reals(slot, "fetch_reals(" ~ home(slot) ~ ", own)") }}
#endfor
#endmacro

// It goes over all numbers of a slot. The compiler drops those that nothing reads.
#macro combination(x)
#for k in range(resident.chunks // 2)
                let sum{{ k }} = vec2<real>(){% for term in x.terms %} + {{ term.weight }} * {{ register_of(term.register) }} * {% if term.factors %}by_factor({{ "conjugate" if term.factors[1] }}({{ mode(term.factors[0], k) }}), {{ mode(term.slot, k) }}){% else %}{{ mode(term.slot, k) }}{% endif %}{% endfor %};
{{ set_mode(x.out, k, "sum" ~ k) }}
#endfor
#endmacro

#macro measure(slots)
#for k in range(resident.rows * resident.modes)
                sums += select(vec4<real>(), products({% for slot in slots %}{{ mode(slot, k) }}, {% endfor %}), has_row{{ k // resident.modes }});
#endfor
#endmacro

#macro add_symbol(out, coefficient)
                let table = operand(control, 4u);
#for k in range(resident.rows * resident.modes)
                let term{{ k }} = r{{ coefficient }}_0 * table_pair(table, first_mode{{ k // resident.modes }} + {{ k % resident.modes }}u);
{{ set_mode(out, k, mode(out, k) ~ " + term" ~ k) }}
#endfor
#endmacro

#macro tabulate(slots)
#for k in range(resident.rows * resident.modes)
                let factors{{ k }} = exponentials_of(control.h, {{ mode(slots[0], k) }});
#for slot in slots[1:]
{{ set_mode(slot, k, "factors" ~ k ~ "[" ~ loop.index0 ~ "]") }}
#endfor
#endfor
#endmacro

// Half-transformed slots are always in memory.
#macro pass(x, home)
#set pass = passes[x.pass]
                meet();
#for source, offset in pass.loads
                let w{{ loop.index0 }} = {{ "reals_of(fetch_half(" ~ home(x.slots[source]) ~ ", own), twiddles)" if source in pass.halves else reals(x.slots[source]) }};
#endfor
#for r in range(real_pass.radix)
                let made{{ r }} = strips{{ x.pass }}(control, {{ x.at }}, vec3(0u, 0u, {{ r }}u * REST + own), is_own{% for load in pass.loads %}, w{{ loop.index0 }}[{{ r }}]{% endfor %});
#endfor
                meet();
#for slot in x.outs
#set result = loop.index0
                let y{{ result }} = Reals({% for r in range(real_pass.radix) %}made{{ r }}[{{ result }}], {% endfor %});
#if pass.sources + result in pass.halves
                if LOCKSTEP || is_own { store_half({{ home(slot) }}, own, half_of(y{{ result }}, twiddles)); }
#else
{{ set_reals(slot, "y" ~ result) }}
#endif
#endfor
#endmacro

#macro transform(x, home)
                meet();
#if x.kind == "from_real"
                if LOCKSTEP || is_own { store_half({{ home(x.out) }}, own, half_of({{ reals(x.source) }}, twiddles)); }
#elif x.kind == "to_real"
{{ set_reals(x.out, "reals_of(fetch_half(" ~ home(x.source) ~ ", own), twiddles)") }}
#else
#for row in range(resident.rows)
#set factors = x.kind ~ "_" ~ x.table ~ "_" ~ row
#if x.is_inverse
{{ store_modes(home(x.out), row, x.kind ~ "_of(" ~ modes_of(x.source, row) ~ ", " ~ factors ~ ")") }}
#else
{{ set_modes(x.out, row, x.kind ~ "_of(" ~ fetch_modes(home(x.source), row) ~ ", " ~ factors ~ ")") }}
#endif
#endfor
#endif
#endmacro
