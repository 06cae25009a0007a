// A resident line of points: an invocation owns neighbouring strips, and borrows the words beside them.
#from "solver/macros.wgsl" import register_of

#macro prepare()
    let is_own = lane < CELLS / STRIP / {{ resident.chunks }}u;
    let own = {{ resident.chunks }}u * min(lane, CELLS / STRIP / {{ resident.chunks }}u - 1u);
    let first_word = own * (STRIP / WORD);
#endmacro

#macro restore(slot, home)
#for chunk in range(resident.chunks)
    r{{ slot }}_{{ chunk }} = fetch_strip({{ home(slot) }}, lane * {{ resident.chunks }}u + {{ chunk }}u);
#endfor
#endmacro

#macro save(slot, home)
#for chunk in range(resident.chunks)
    store_strip({{ home(slot) }}, lane * {{ resident.chunks }}u + {{ chunk }}u, r{{ slot }}_{{ chunk }});
#endfor
#endmacro

#macro spill(slot, is_state, home)
#for chunk in range(resident.chunks)
                if LOCKSTEP || is_own { store_strip({{ home(slot) }}, own + {{ chunk }}u, r{{ slot }}_{{ chunk }}); }
#endfor
#endmacro

#macro reload(slot, is_state, home)
#for chunk in range(resident.chunks)
                r{{ slot }}_{{ chunk }} = fetch_strip({{ home(slot) }}, own + {{ chunk }}u);
#endfor
#endmacro

#macro combination(x)
#for chunk in range(resident.chunks)
                r{{ x.out }}_{{ chunk }} = Strip(){% for term in x.terms %} + {{ term.weight }} * {{ register_of(term.register) }} * r{{ term.slot }}_{{ chunk }}{% endfor %};
#endfor
#endmacro

#macro measure(slots)
#for chunk in range(resident.chunks)
#for form in {1: ["vec2(@, 0.0)"], 2: ["@"], 4: ["@.xy", "@.zw"]}[strip]
                sums += products({% for slot in slots %}{{ form | replace("@", "r" ~ slot ~ "_" ~ chunk) }}, {% endfor %});
#endfor
#endfor
                sums = select(vec4<real>(), sums, is_own);
#endmacro

#macro word_of(slot, index)
#set words = strip // word
r{{ slot }}_{{ index // words }}{{ [".xy", ".zw"][index % words] if word == 2 else "[" ~ index % words ~ "]" if strip > 1 }}
{%- endmacro %}

#macro pass(x, home)
#set words = strip // word
#set width = "_pair" if word == 2 else ""
#for slot, index in x.shown
                if LOCKSTEP || is_own { store{{ width }}({{ home(slot) }}, first_word + {{ index }}u, {{ word_of(slot, index) }}); }
#endfor
                {{ "meet();" if x.shown }}
#for slot, index in x.borrowed
                let w{{ slot }}_{{ index }} = fetch{{ width }}({{ home(slot) }}, wrapped(first_word + {{ index }}u, CELLS / WORD));
#endfor
                {{ "meet();" if x.shown }}
#for loads in x.loads
                let made{{ loop.index0 }} = strips{{ x.pass }}(control, {{ x.at }}, vec3(0u, 0u, first_word + {{ loop.index0 * words }}u), is_own
                    {%- for slot, index in loads %}, {{ word_of(slot, index) if index < resident.chunks * words else "w" ~ slot ~ "_" ~ index }}{% endfor %});
#endfor
#for slot in x.outs
#set result = loop.index0
#for chunk in range(resident.chunks)
                r{{ slot }}_{{ chunk }} = made{{ chunk }}[{{ result }}];
#endfor
#endfor
#endmacro
