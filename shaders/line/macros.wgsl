// Unrolled expressions that the line kernels share.

// start + h (w0 name0 + w1 name1 + ...), for the weights in one row of a tableau. The small terms
// are summed first, so that the state is rounded only once.
#macro combination(start, weights, name)
add_scaled({{ start }}, h, {% for w in weights if w %}add_scaled({% endfor %}Strip()
{%- for w in weights %}{% if w %}, {{ w }}, {{ name }}{{ loop.index0 }}){% endif %}{% endfor %})
#endmacro

// Functions that move this invocation's strip of state number `index` from or to a buffer.
#macro loader(buffer)
fn load_{{ buffer }}(index: u32) -> Strip {
    var strip = Strip();
#for i in range(points * fields)
    if owns({{ i // fields }}) { strip[{{ i }}] = {{ buffer }}[strip_start(index) + {{ i }}u]; }
#endfor
    return strip;
}
#endmacro

#macro storer(buffer)
fn store_{{ buffer }}(index: u32, strip: Strip) {
#for i in range(points * fields)
    if owns({{ i // fields }}) { {{ buffer }}[strip_start(index) + {{ i }}u] = strip[{{ i }}]; }
#endfor
}
#endmacro
