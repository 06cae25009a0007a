    // A short line stays in registers, and its program is written out in blocks. Each invocation owns
    // some of every slot. Only what it needs of the others' goes through memory, and the slots of the
    // instructions that are not written out.
#set chunks = range(resident.chunks)
#macro home(slot)
Slot(0u, job * params.scratch_size + {{ slot }}u * SLOT_SIZE)
{%- endmacro %}
#if spectral
#from "solver/resident_spectra.wgsl" import prepare, restore, save, spill, reload, combination, measure, pass, transform, add_symbol, tabulate
#else
#from "solver/resident_strips.wgsl" import prepare, restore, save, spill, reload, combination, measure, pass
#endif
{{ prepare() }}
#for slot in range(resident.kept)
#for chunk in chunks
    var r{{ slot }}_{{ chunk }} = Strip();
#endfor
{{ restore(slot, home) if slot not in resident.tables }}
#endfor
    // A dispatch begins between steps, so it can make the tables anew.
    control.tabled = 0.0;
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
#elif x.kind == "measure"
                var sums = vec4<real>();
{{ measure(x.slots) }}
                control.sums += team_total(lane, sums);
                meet();
#elif x.kind == "add_symbol"
                control.at = {{ x.at }}u;
{{ add_symbol(x.slots[0], x.slots[1]) }}
#elif x.kind == "tabulate_exponentials"
{{ tabulate(x.slots) }}
#else
#for slot in x.reads
{{ spill(slot, x.is_state, home) }}
#endfor
                {{ "meet();" if x.reads or x.writes }}
                control.at = {{ x.at }}u;
                {{ "control = " if x.kind in steering }}{{ x.kind }}(control);
                {{ "meet();" if x.reads or x.writes }}
#for slot in x.writes
{{ reload(slot, x.is_state, home) }}
#endfor
#endif
            }
#endfor
        }
#endfor
    }
    meet();
#for slot in range(resident.kept) if slot not in resident.tables
{{ save(slot, home) }}
#endfor
