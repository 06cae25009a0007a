    // A short line stays in registers, and its program is written out in blocks. Each invocation owns
    // some neighbouring strips of every slot. Only the words that a stencil needs from beside them go
    // through memory, and the slots of any instruction but a pass or a combination.
#set chunks = range(resident.chunks)
#set words = strip // word
#set width = "_pair" if word == 2 else ""
#macro home(slot)
Slot(0u, job * params.scratch_size + {{ slot }}u * SLOT_SIZE)
{%- endmacro %}
#macro word_of(slot, index)
r{{ slot }}_{{ index // words }}{{ [".xy", ".zw"][index % words] if word == 2 else "[" ~ index % words ~ "]" if strip > 1 }}
{%- endmacro %}
#macro spill(slots)
#for slot in slots
#for chunk in chunks
            if LOCKSTEP || is_own { store_strip({{ home(slot) }}, own + {{ chunk }}u, r{{ slot }}_{{ chunk }}); }
#endfor
#endfor
#endmacro
#macro reload(slots)
#for slot in slots
#for chunk in chunks
            r{{ slot }}_{{ chunk }} = fetch_strip({{ home(slot) }}, own + {{ chunk }}u);
#endfor
#endfor
#endmacro
    let is_own = lane < CELLS / STRIP / {{ resident.chunks }}u;
    let own = {{ resident.chunks }}u * min(lane, CELLS / STRIP / {{ resident.chunks }}u - 1u);
    let first_word = own * (STRIP / WORD);
#for slot in range(resident.kept)
#for chunk in chunks
    var r{{ slot }}_{{ chunk }} = fetch_strip({{ home(slot) }}, own + {{ chunk }}u);
#endfor
#endfor
    while control.status == RUNNING && spent < params.budget {
        spent += {{ resident.cost }}u;
#for slot in range(resident.kept, resident.slots)
#for chunk in chunks
        var r{{ slot }}_{{ chunk }} = Strip();
#endfor
#endfor
#for block in resident.blocks
        if control.next == {{ block.start }}u && control.status == RUNNING {
            control.next = {{ block.end }}u;
#for x in block.instructions
#if x.terms is defined
#for chunk in chunks
            r{{ x.out }}_{{ chunk }} = Strip(){% for slot, weight, register in x.terms %} + {{ weight }} * registers(control)[{{ register }}] * r{{ slot }}_{{ chunk }}{% endfor %};
#endfor
#elif x.pass is defined
            {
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
#for chunk in chunks
                r{{ slot }}_{{ chunk }} = made{{ chunk }}[{{ result }}];
#endfor
#endfor
            }
#else
{{ spill(x.reads) }}
            {{ "meet();" if x.reads or x.writes }}
            control.at = {{ x.at }}u;
            {{ "control = " if x.kind in steering }}{{ x.kind }}(control);
            {{ "meet();" if x.reads or x.writes }}
{{ reload(x.writes) }}
#endif
#endfor
        }
#endfor
    }
{{ spill(range(resident.kept)) }}
