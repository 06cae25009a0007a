// Ends a submission by signing its number, provided that the one before it signed too.
#include "prelude.wgsl"

struct Params {
    first_group: u32,
    number: u32,
}

@group(0) @binding(1) var<storage, read_write> receipt: u32;

@compute @workgroup_size(1)
fn main() {
    if receipt + 1u == params.number {
        receipt = params.number;
    }
}
