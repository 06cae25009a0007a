    // A short line stays in registers, and its program is written out in blocks. Each invocation owns
    // some of every slot. Only what it needs of the others' goes through memory, and the slots of the
    // instructions that are not written out.
#set chunks = range(resident.chunks)
#macro home(slot)
Slot(0u, job * params.scratch_size + {{ slot }}u * SLOT_SIZE)
{%- endmacro %}
#if spectral
#from "solver/resident_spectra.wgsl" import prepare, spill, reload, combination, pass, transform
#else
#from "solver/resident_strips.wgsl" import prepare, spill, reload, combination, pass
#endif
{{ prepare() }}
#for slot in range(resident.kept)
#for chunk in chunks
    var r{{ slot }}_{{ chunk }} = fetch_strip({{ home(slot) }}, lane * {{ resident.chunks }}u + {{ chunk }}u);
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
            {
#if x.terms is defined
{{ combination(x) }}
#elif x.pass is defined
{{ pass(x, home) }}
#elif x.table is defined
{{ transform(x, home) }}
#else
#for slot, is_state in x.reads
{{ spill(slot, is_state, home) }}
#endfor
                {{ "meet();" if x.reads or x.writes }}
                control.at = {{ x.at }}u;
                {{ "control = " if x.kind in steering }}{{ x.kind }}(control);
                {{ "meet();" if x.reads or x.writes }}
#for slot, is_state in x.writes
{{ reload(slot, is_state, home) }}
#endfor
#endif
            }
#endfor
        }
#endfor
    }
    meet();
#for slot in range(resident.kept)
#for chunk in chunks
    store_strip({{ home(slot) }}, lane * {{ resident.chunks }}u + {{ chunk }}u, r{{ slot }}_{{ chunk }});
#endfor
#endfor
