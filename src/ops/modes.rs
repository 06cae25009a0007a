//! A small complex matrix for each Fourier mode.

use serde_json::json;

use super::MOST_ITERATIONS;
use crate::gpu::{Gpu, Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// The rows and columns of an invocation's tile, and whether a workgroup shares its rows.
fn tile(gpu: &Gpu, columns: usize) -> (usize, usize, bool) {
    let together = gpu.tiling() == Tiling::Registers && columns >= gpu.lanes();
    let each = if together { columns.div_ceil(gpu.lanes()) } else { columns };
    let width = each.next_power_of_two().min(4);
    (if together && width < 4 { 16 } else { 8 }, width, together)
}

impl Tensor {
    /// Takes `[rank, mode, 1, c]` to `[frames, mode, fields, c]` by the constant `matrices`, of
    /// shape `[mode, frames, fields, rank, 2]`. Last axes hold complex numbers as (re, im) pairs.
    pub fn mix_modes(&self, matrices: &Tensor) -> Tensor {
        self.mix(matrices, false)
    }

    /// The conjugate transpose of [`mix_modes`](Self::mix_modes), which is also its gradient.
    pub fn mix_modes_adjoint(&self, matrices: &Tensor) -> Tensor {
        self.mix(matrices, true)
    }

    fn mix(&self, matrices: &Tensor, adjoint: bool) -> Tensor {
        let (gpu, channels) = (self.gpu(), self.channels());
        let [modes, frames, fields, rank, parts] = matrices.dims();
        // The shape of each side, and the stride of its index within a matrix.
        let sides = (([rank, modes, 1, channels], 1), ([frames, modes, fields, channels], rank));
        let ((from, term_stride), (to, row_stride)) =
            if adjoint { (sides.1, sides.0) } else { sides };
        let (terms, rows, columns) = (from[0] * from[2], to[0] * to[2], channels / 2);
        assert!(
            self.shape() == from
                && (parts, channels % 2) == (2, 0)
                && [self.dtype(), matrices.dtype()] == [DType::F32; 2]
                && terms <= MOST_ITERATIONS,
            "cannot mix {self:?} by {matrices:?}"
        );
        assert!(!matrices.is_traced(), "the matrices of modes have no gradient");

        let (height, width, together) = tile(gpu, columns);
        let lanes = if together { gpu.lanes() } else { 64 };
        let across = columns.div_ceil(width).next_multiple_of(if together { lanes } else { 1 });
        let count = modes * rows.div_ceil(height) * across;
        let defines =
            json!({ "height": height, "width": width, "together": together, "lanes": lanes });
        let out = self.empty_as(&to);
        gpu.launch_own(Shader::new("modes.wgsl", defines))
            .bind("matrices", matrices)
            .bind("x", self)
            .bind("out", &out)
            .set("count", count)
            .set("modes", modes)
            .set("columns", columns)
            .set("across", across)
            .set("rows", rows)
            .set("row_stride", row_stride)
            .set("out_fields", to[2])
            .set("terms", terms)
            .set("term_stride", term_stride)
            .set("fields", from[2])
            .set("sign", if adjoint { -1.0 } else { 1.0 })
            .work(4 * out.size() * terms)
            .invocations(count);
        let matrices = matrices.clone();
        out.with_unary_gradient(self, move |gradient| gradient.mix(&matrices, !adjoint))
    }
}
