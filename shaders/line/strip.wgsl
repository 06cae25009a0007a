// A 1-D state [point, field] held in the registers of a workgroup.
//
// Each invocation owns a strip of neighbouring points, for as many steps as a round takes. Only
// the few points that a stencil needs from the next strip pass through workgroup memory. Where the
// strips do not divide the grid, the later ones are one point short.

#set radius = axes[0].radius
const POINTS = {{ points }};
const RADIUS = {{ radius }};
#set last = points - 1

alias Strip = array<real, POINTS * FIELDS>;
// A strip with RADIUS more points on each side.
alias Window = array<real, (POINTS + 2 * RADIUS) * FIELDS>;
// Points counted from one end of a strip: inwards for its edge, outwards for its halo.
alias Edge = array<real, (RADIUS + 1) * FIELDS>;

struct Ends {
    left: Edge,
    right: Edge,
}

fn is_short() -> bool {
    return {{ "lane >= " ~ long_strips ~ "u" if long_strips < team else "false" }};
}

fn owns(point: i32) -> bool {
    return point < POINTS - 1 || !is_short();
}

fn strip_start(state: u32) -> u32 {
    let point = lane * u32(POINTS - 1) + min(lane, {{ long_strips }}u);
    return (state * {{ cells }}u + point) * u32(FIELDS);
}

// Whether a point follows the equation. The ends of a fixed boundary do not.
fn moves(point: i32) -> bool {
#if axes[0].boundary == "fixed"
    let first = point == 0 && lane == 0u;
    let last = point == {{ last if long_strips == team else last - 1 }} && lane == TEAM - 1u;
    return owns(point) && !first && !last;
#else
    return owns(point);
#endif
}

fn add_scaled(start: Strip, factor: real, x: Strip) -> Strip {
    return Strip({% for i in range(points * fields) %}fma(factor, x[{{ i }}], start[{{ i }}]), {% endfor %});
}

// Two sets of mailboxes take turns, so that one barrier per exchange is enough.
var<workgroup> mailboxes: array<real, {{ [4 * team * radius * fields, 1] | max }}>;
var<private> turn: u32;

// Hands each end to the neighbour on that side, and returns what the neighbours handed over. The
// first and last invocations are neighbours.
fn exchange(sent: Ends) -> Ends {
    var received = Ends();
    turn = TEAM - turn;
    let before = select(lane, TEAM, lane == 0u) - 1u;
    let after = select(lane + 1u, 0u, lane == TEAM - 1u);
#for i in range(radius * fields)
    mailboxes[{{ 4 * i }}u * TEAM + turn + lane] = sent.left[{{ i }}];
    mailboxes[{{ 4 * i + 2 }}u * TEAM + turn + lane] = sent.right[{{ i }}];
#endfor
    workgroupBarrier();
#for i in range(radius * fields)
    received.left[{{ i }}] = mailboxes[{{ 4 * i + 2 }}u * TEAM + turn + before];
    received.right[{{ i }}] = mailboxes[{{ 4 * i }}u * TEAM + turn + after];
#endfor
    return received;
}

// Beyond a wall the field is its own mirror image: upright for zero flux, and turned over about
// the wall's value for a fixed one. Ghost j is MIRROR edge[j + 1] + (1 - MIRROR) edge[0].
const MIRROR = {{ "-1.0" if axes[0].boundary == "fixed" else "1.0" }};
const HAS_WALLS = {{ "false" if axes[0].boundary == "periodic" else "true" }};

fn halo(edge: Edge, received: Edge, at_wall: bool) -> Edge {
    var points = Edge();
#for i in range(radius * fields)
    let ghost{{ i }} = MIRROR * edge[{{ i + fields }}] + (1.0 - MIRROR) * edge[{{ i % fields }}];
    points[{{ i }}] = select(received[{{ i }}], ghost{{ i }}, HAS_WALLS && at_wall);
#endfor
    return points;
}

// The transpose of `halo`: the gradient in an edge, from the neighbour or from its own ghosts.
fn pull_halo(ghosts: Edge, received: Edge, at_wall: bool) -> Edge {
    var edge = Edge();
#for i in range(radius * fields)
    let ghost{{ i }} = select(real(), ghosts[{{ i }}], HAS_WALLS && at_wall);
    edge[{{ i }}] += select(received[{{ i }}], real(), HAS_WALLS && at_wall);
    edge[{{ i + fields }}] += MIRROR * ghost{{ i }};
    edge[{{ i % fields }}] += (1.0 - MIRROR) * ghost{{ i }};
#endfor
    return edge;
}

// The index of a field at a point of a strip, or of a window. Edges that reach past a strip's far
// end are never used there, so the point is clamped.
#macro s(point, field)
{{ [point, 0] | max * fields + field }}
{%- endmacro %}
#macro w(point, field)
{{ (point + radius) * fields + field }}
{%- endmacro %}

fn window_of(strip: Strip) -> Window {
    var edges = Ends();
    var window = Window();
#for f in range(fields)
#for j in range(radius + 1)
    edges.left[{{ s(j, f) }}] = strip[{{ s(j, f) }}];
    edges.right[{{ s(j, f) }}] = select(strip[{{ s(last - j, f) }}], strip[{{ s(last - j - 1, f) }}], is_short());
#endfor
#endfor
    let received = exchange(edges);
    let left = halo(edges.left, received.left, lane == 0u);
    let right = halo(edges.right, received.right, lane == TEAM - 1u);
#for f in range(fields)
#for p in range(last)
    window[{{ w(p, f) }}] = strip[{{ s(p, f) }}];
#endfor
    window[{{ w(last, f) }}] = select(strip[{{ s(last, f) }}], right[{{ f }}], is_short());
#for j in range(radius)
    window[{{ w(-1 - j, f) }}] = left[{{ s(j, f) }}];
    window[{{ w(points + j, f) }}] = select(right[{{ s(j, f) }}], right[{{ s(j + 1, f) }}], is_short());
#endfor
#endfor
    return window;
}

// The transpose of `window_of`.
fn pull_window(window: Window) -> Strip {
    var halos = Ends();
    var strip = Strip();
#for f in range(fields)
#for p in range(points)
    strip[{{ s(p, f) }}] = select(real(), window[{{ w(p, f) }}], owns({{ p }}));
#endfor
#for j in range(radius)
    halos.left[{{ s(j, f) }}] = window[{{ w(-1 - j, f) }}];
    halos.right[{{ s(j, f) }}] = select(window[{{ w(points + j, f) }}], window[{{ w(last + j, f) }}], is_short());
#endfor
#endfor
    let received = exchange(halos);
    let left = pull_halo(halos.left, received.left, lane == 0u);
    let right = pull_halo(halos.right, received.right, lane == TEAM - 1u);
#for f in range(fields)
#for j in range(radius + 1)
    strip[{{ s(j, f) }}] += left[{{ s(j, f) }}];
    strip[{{ s(last - j, f) }}] += select(right[{{ s(j, f) }}], real(), is_short());
    strip[{{ s(last - j - 1, f) }}] += select(real(), right[{{ s(j, f) }}], is_short());
#endfor
#endfor
    return strip;
}

// The factors at each point. Stencils are sums of differences, which keep their digits in f32
// where a sum of weighted values would not. The grid's spacing is folded into the coefficients.
#for p in range(points)
fn factors_{{ p }}(u: Window) -> Factors {
    var v = Factors();
#for factor in factors
#set i = loop.index0
#if not factor.differences
    v[{{ i }}] = u[{{ w(p, factor.field) }}];
#endif
#for d in factor.differences
    v[{{ i }}] += {{ d.weight }} * difference(u[{{ w(p + taps[d.to].offset[0], factor.field) }}], u[{{ w(p + taps[d.from].offset[0], factor.field) }}]);
#endfor
#endfor
    return v;
}
#endfor

// The time derivative of the state.
fn slope(c: Coefficients, u: Window) -> Strip {
    var strip = Strip();
#for p in range(points)
    let rate{{ p }} = rates(c, factors_{{ p }}(u));
#for f in range(fields)
    strip[{{ s(p, f) }}] = select(real(), rate{{ p }}[{{ f }}], moves({{ p }}));
#endfor
#endfor
    return strip;
}

// Its change when the coefficients change by dc and the state by du.
fn push_slope(c: Coefficients, u: Window, dc: Coefficients, du: Window) -> Strip {
    var strip = Strip();
#for p in range(points)
    let change{{ p }} = push_rates(c, factors_{{ p }}(u), dc, factors_{{ p }}(du));
#for f in range(fields)
    strip[{{ s(p, f) }}] = select(real(), change{{ p }}[{{ f }}], moves({{ p }}));
#endfor
#endfor
    return strip;
}

// The gradient in the state, given the gradient in its time derivative.
fn pull_slope(c: Coefficients, u: Window, gradient: Strip) -> Strip {
    var pulled = Window();
#for p in range(points)
    let g{{ p }} = pull_rates(c, factors_{{ p }}(u), Fields(
        {% for f in range(fields) %}select(real(), gradient[{{ s(p, f) }}], moves({{ p }})), {% endfor %}
    ));
#for factor in factors
#set i = loop.index0
#if not factor.differences
    pulled[{{ w(p, factor.field) }}] += g{{ p }}[{{ i }}];
#endif
#for d in factor.differences
    pulled[{{ w(p + taps[d.to].offset[0], factor.field) }}] += {{ d.weight }} * g{{ p }}[{{ i }}];
    pulled[{{ w(p + taps[d.from].offset[0], factor.field) }}] -= {{ d.weight }} * g{{ p }}[{{ i }}];
#endfor
#endfor
#endfor
    return pull_window(pulled);
}

// The root mean square of x over the grid, in units of the tolerance around the states a and b.
fn scaled_norm(x: Strip, a: Strip, b: Strip) -> f32 {
    var sum = real();
#for i in range(points * fields)
    sum += scaled_square(x[{{ i }}], a[{{ i }}], b[{{ i }}]);
#endfor
    return root_mean(sum);
}
