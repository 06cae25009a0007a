//! Tensors rounded to f16 for the matrix units, and the check that kernels which use them must pass.

use itertools::izip;
use serde_json::json;

use crate::gpu::{Buffer, Shader};
use crate::tensor::Tensor;

/// A workgroup takes about this many quads, unless that would make more than `MOST_PARTS`.
const PART_QUADS: usize = 4096;
const MOST_PARTS: usize = 1024;
/// The most that rounding to f16 moves a result, relative to its largest element.
const TOLERANCE: f32 = 1e-2;

/// A tensor in f16; see `halves.wgsl`.
#[derive(Clone)]
pub(super) struct Halves {
    pub values: Buffer,
    /// What each block's values must be multiplied by.
    pub units: Tensor,
}

impl Halves {
    /// Rounds `x`, which is `blocks` equal runs of whole quads.
    pub fn of(x: &Tensor, blocks: usize) -> Self {
        Self::round(x, blocks, false)
    }

    /// The same for `x.gelu()`, which is never stored in f32.
    pub fn of_gelu(x: &Tensor, blocks: usize) -> Self {
        Self::round(x, blocks, true)
    }

    fn round(x: &Tensor, blocks: usize, gelu: bool) -> Self {
        let (gpu, quads) = (x.gpu(), x.size() / (4 * blocks));
        let parts = quads.div_ceil(PART_QUADS).min(MOST_PARTS);
        let halves = Self { values: gpu.allocate(2 * x.size()), units: x.empty_as(&[blocks]) };
        let team = gpu.team_size(quads.max(256));
        let exponents = (parts > 1).then(|| x.empty_as(&[blocks, parts]));
        for op in if parts > 1 { &["measures", "rounds"][..] } else { &["both"] } {
            let defines = json!({ "op": op, "team": team, "f16": true, "gelu": gelu });
            gpu.launch_own(Shader::new("halves.wgsl", defines))
                .bind("x", x)
                .bind_some("exponents", exponents.as_ref())
                .bind("halves", &halves.values)
                .bind("units", &halves.units)
                .set("size", quads)
                .set("parts", parts)
                .groups(blocks * parts);
        }
        halves
    }
}

/// Whether a result from the matrix units is that of the plain kernel, but for rounding.
pub(super) fn agree(mixed: &Tensor, plain: &Tensor) -> bool {
    let (Ok(mixed), Ok(plain)) = (mixed.read(), plain.read()) else { return false };
    let slack = TOLERANCE * plain.iter().fold(0.0, |peak, value| value.abs().max(peak));
    izip!(mixed, plain).all(|(mixed, plain)| (mixed - plain).abs() <= slack)
}
