// An array of `count` quads of `scalar` in workgroup memory, with functions to read and write one.
//
// Metal's matrix units can load only through a pointer to numbers, so there it is an array of those.
// Other GPUs move a whole quad at once if they can see it.
#macro shared_quads(name, scalar, count, index="u32")
#if units and metal
var<workgroup> {{ name }}: array<{{ scalar }}, 4 * ({{ count }})>;

fn {{ name }}_at(at: {{ index }}) -> vec4<{{ scalar }}> {
    return vec4({% for i in range(4) %}{{ name }}[4 * at + {{ i }}], {% endfor %});
}

fn set_{{ name }}(at: {{ index }}, quad: vec4<{{ scalar }}>) {
#for i in range(4)
    {{ name }}[4 * at + {{ i }}] = quad[{{ i }}];
#endfor
}
#else
var<workgroup> {{ name }}: array<vec4<{{ scalar }}>, {{ count }}>;

fn {{ name }}_at(at: {{ index }}) -> vec4<{{ scalar }}> { return {{ name }}[at]; }
fn set_{{ name }}(at: {{ index }}, quad: vec4<{{ scalar }}>) { {{ name }}[at] = quad; }
#endif
#endmacro
