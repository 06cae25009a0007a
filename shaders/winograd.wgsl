// One transform of Winograd's convolution: the same small `matrix`, down and then across a tile.
//
// The image is [sample, depth, height, width, channel], and is tiled along its height and width. The
// values at the 6 x 6 points of a run of tiles are [point, tile, depth, channel]. The op `spread` goes
// from the image to the points, and `collect` goes back. An invocation takes four channels of one
// tile at one depth.
#include "prelude.wgsl"
#set wide = true
#include "values.wgsl"

// Channels count in fours.
struct Params {
    first_group: u32,
    count: i32,
    first_tile: i32,
    channels: i32,
    image: vec3<i32>,
    tiles: vec2<i32>,
}

const SIDE = 4;
const POINTS = 6;

@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> bias: array<Stored>;
@group(0) @binding(3) var<storage, read> residual: array<Stored>;
@group(0) @binding(4) var<storage, read_write> out: array<Stored>;

// An invocation's place among the values at one point, and in the image.
struct Place {
    index: i32,
    plane: i32,
    corner: vec2<i32>,
    channel: i32,
}

fn place_of(index: i32) -> Place {
    let row = quotient(index, params.channels);
    let own = quotient(row, params.image.x);
    let tile = params.first_tile + own;
    let line = quotient(tile, params.tiles.y);
    let sample = quotient(line, params.tiles.x);
    let corner = SIDE * (vec2(line, tile) - vec2(sample, line) * params.tiles);
    return Place(index, (sample - own) * params.image.x + row, corner, index - row * params.channels);
}

fn point_at(place: Place, point: vec2<i32>) -> i32 {
    return (point.x * POINTS + point.y) * params.count + place.index;
}

fn pixel_at(place: Place, pixel: vec2<i32>) -> i32 {
    return ((place.plane * params.image.y + pixel.x) * params.image.z + pixel.y) * params.channels + place.channel;
}

fn is_inside(pixel: vec2<i32>) -> bool {
    return all(vec2<u32>(pixel) < vec2<u32>(params.image.yz));
}

#if op == "spread"
fn load(place: Place, source: vec2<i32>) -> Value {
    let pixel = place.corner + source - {{ halo }};
    let at = select(0, pixel_at(place, pixel), is_inside(pixel));
    return select(Value(), unpack(x[at]), is_inside(pixel));
}

fn store(place: Place, point: vec2<i32>, value: Value) {
    out[point_at(place, point)] = pack(value);
}
#else
fn load(place: Place, point: vec2<i32>) -> Value {
    return unpack(x[point_at(place, point)]);
}

fn store(place: Place, offset: vec2<i32>, value: Value) {
    if is_inside(place.corner + offset) {
        let at = pixel_at(place, place.corner + offset);
        out[at] = pack(value{{ " + unpack(bias[place.channel])" if has_bias }}{{ " + unpack(residual[at])" if has_residual }});
    }
}
#endif

#from "prefetch.wgsl" import prefetcher
#set image = "x" if op == "spread" else "out"
{{ prefetcher(image, 16, 4, lanes // 4) }}

// A row of the matrix times the values called `name`, each with its number.
#macro weighted(row, name)
{% for i in range(row | length) if row[i] %}{{ " + " if not loop.first }}{{ row[i] }} * {{ name }}{{ i }}{% endfor %}
{%- endmacro %}

#set sources = range(matrix[0] | length)
@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    var first = i32(group_index(group)) * {{ lanes }};
    // These are the pixels that no earlier tile has touched.
    let lead = place_of(first);
#for row in range(4)
    first += prefetch_{{ image }}(pixel_at(lead, lead.corner + vec2({{ row }}, 0) + {{ halo or 0 }}), params.channels);
#endfor
    let place = place_of(first + i32(lane));
    if place.index >= params.count {
        return;
    }
#for i in sources
#for j in sources
    let x{{ i }}_{{ j }} = load(place, vec2({{ i }}, {{ j }}));
#endfor
#for row in matrix
    let across{{ loop.index0 }}_{{ i }} = {{ weighted(row, "x" ~ i ~ "_") }};
#endfor
#endfor
#for row in matrix
#set i = loop.index0
#for j in range(matrix | length)
    store(place, vec2({{ i }}, {{ j }}), {{ weighted(row, "across" ~ j ~ "_") }});
#endfor
#endfor
}
