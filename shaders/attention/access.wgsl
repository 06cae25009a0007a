// Macros that write the load or store of a whole head, since WGSL cannot pass a buffer along.

#macro loader(buffer)
fn load_{{ buffer }}(at: u32) -> Head {
    return Head({% for q in range(quads) %}unpack({{ buffer }}[at * QUADS + {{ q }}u]), {% endfor %});
}
#endmacro

#macro storer(buffer)
fn store_{{ buffer }}(at: u32, head: Head, factor: f32) {
#for q in range(quads)
    {{ buffer }}[at * QUADS + {{ q }}u] = pack(factor * head[{{ q }}]);
#endfor
}
#endmacro
