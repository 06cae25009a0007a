// The square tiles that a subgroup multiplies on the matrix units: Sums += Left Right.
//
// They are opaque, and move only to and from memory. coopLoadT and coopStoreT go row by row, and
// coopLoad column by column. Their places and strides count the elements of an array from
// quads.wgsl, so those in quads are multiplied by QUAD.

const QUAD = {{ 4 if metal else 1 }};
const TILE = {{ units.tile }};
const SUBGROUP = {{ units.subgroup }};

alias Left = coop_mat{{ units.tile }}x{{ units.tile }}<f16, A>;
alias Right = coop_mat{{ units.tile }}x{{ units.tile }}<f16, B>;
alias Sums = coop_mat{{ units.tile }}x{{ units.tile }}<f32, C>;
alias Quad = vec4<f16>;
