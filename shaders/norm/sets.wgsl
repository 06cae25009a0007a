// What both directions of normalisation share: y = activation(normal * (1 + scale) + shift), where
// normal is x less its mean, over its standard deviation, within a set.
//
// x is [sample, row, channel], and a set is a block of rows by channels: all rows of a few channels
// for group norm, one whole row for layer norm. A workgroup takes one set. Each invocation keeps to
// its own channels while it walks down the rows, so it loads their scale and shift only once.
//
// A GPU needs more workgroups than there are large sets, so those are cut into slices of rows. Then
// one launch `measures` the slices, and another `applies` what they add up to.
#include "prelude.wgsl"
#include "values.wgsl"

alias Summand = vec2<f32>;
#include "team.wgsl"
#include "activations.wgsl"

// Sizes along the channels count Values.
struct Params {
    first_group: u32,
    rows: u32,
    width: u32,
    channels: u32,
    // The sets of a sample form a grid.
    sets_down: u32,
    sets_across: u32,
    slices: u32,
    slice_rows: u32,
    // The team forms a grid too, this wide.
    lanes_across: u32,
    // Zero if all samples share one scale and shift.
    modulation_stride: u32,
    set_size: f32,
    epsilon: f32,
}

@group(0) @binding(1) var<storage, read> x: array<Stored>;
// [sample or 1, (scale, shift), channel]
@group(0) @binding(2) var<storage, read> modulation: array<Stored>;

@group(0) @binding(7) var<storage, read_write> slice_sums: array<Summand>;

// An invocation's share of a set. It takes every `lanes_across`th channel up to `end_channel`, and
// of each the elements `channel + start`, then every `step`th up to `channel + end`.
struct Share {
    channel: u32,
    end_channel: u32,
    start: u32,
    end: u32,
    step: u32,
    // Where the set's first element, and the sample's scales, lie.
    origin: u32,
    modulation: u32,
    // The number of this invocation's row of the team, among all workgroups down the tensor.
    band: u32,
    // The numbers of the set, and of the workgroup's slice of it.
    index: u32,
    slice: u32,
}

fn share_of(group: u32, lane: u32) -> Share {
    let layer = group / params.sets_across;
    let stack = layer / params.slices;
    let slice = layer - stack * params.slices;
    let across = group - layer * params.sets_across;
    let left = across * params.width;
    let top = stack * params.rows * params.channels;
    let lanes_down = TEAM / params.lanes_across;
    let row = lane / params.lanes_across;
    return Share(
        left + lane - row * params.lanes_across,
        left + params.width,
        top + (slice * params.slice_rows + row) * params.channels,
        top + min((slice + 1u) * params.slice_rows, params.rows) * params.channels,
        lanes_down * params.channels,
        top + left,
        stack / params.sets_down * params.modulation_stride,
        layer * lanes_down + row,
        stack * params.sets_across + across,
        slice,
    );
}

// The means over the set, from each invocation's sums or from those that the slices left.
fn set_means(share: Share, lane: u32, own: Summand) -> Summand {
    var sums = own;
#if op == "applies"
    for (var slice = lane; slice < params.slices; slice += TEAM) {
        sums += slice_sums[share.index * params.slices + slice];
    }
#endif
    sums = team_total(lane, sums);
#if op == "measures"
    if lane == 0u {
        slice_sums[share.index * params.slices + share.slice] = sums;
    }
#endif
    return sums / params.set_size;
}
