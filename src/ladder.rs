//! Matrix products from naive to tuned, for learning. `fieldwright bench ladder` times each rung.

use serde_json::json;

use crate::gpu::Shader;
use crate::tensor::Tensor;

/// One way to multiply matrices. Each adds one idea to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Rung {
    /// An invocation for each element.
    Naive,
    /// Neighbouring invocations read neighbouring memory.
    Coalesced,
    /// A workgroup shares tiles of both operands.
    Shared,
    /// Each invocation keeps a block of sums.
    Blocked,
    /// The engine's own kernel, with a tile that suits the device.
    Tuned,
}

impl Rung {
    /// From the bottom up.
    pub const ALL: [Self; 5] =
        [Self::Naive, Self::Coalesced, Self::Shared, Self::Blocked, Self::Tuned];

    /// `[..., k]` times `[k, n]`. Only the top rung has a gradient.
    pub fn multiply(self, a: &Tensor, b: &Tensor) -> Tensor {
        let (file, side) = match self {
            Self::Naive => ("ladder/naive.wgsl", 16),
            Self::Coalesced => ("ladder/coalesced.wgsl", 16),
            Self::Shared => ("ladder/shared.wgsl", 16),
            Self::Blocked => ("ladder/blocked.wgsl", 64),
            Self::Tuned => return a.matmul(b),
        };
        let [k, n] = b.dims();
        assert_eq!(a.channels(), k, "cannot multiply {a:?} by {b:?}");
        let (m, c) =
            (a.size() / k, a.empty_as(&[&a.shape()[..a.shape().len() - 1], &[n]].concat()));
        (a.gpu().launch_own(Shader::new(file, json!({}))))
            .bind("a", a)
            .bind("b", b)
            .bind("c", &c)
            .set("m", m)
            .set("k", k)
            .set("n", n)
            .work(2 * m * k * n)
            .groups(m.div_ceil(side) * n.div_ceil(side));
        c
    }
}
