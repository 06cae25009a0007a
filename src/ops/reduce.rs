//! Sums and means.

use serde_json::json;

use crate::gpu::{Shader, Tiling};
use crate::tensor::Tensor;

/// The invocations of a workgroup across the sums and down each one, and the most terms that one of
/// them adds.
fn team(tiling: Tiling, sums: usize, length: usize, columns: usize) -> [usize; 3] {
    if tiling == Tiling::Registers {
        return [64, 1, 128];
    }
    // A GPU hides the wait for memory only with many invocations, and wants 16 of them side by side.
    let most = 256 / columns.next_power_of_two().min(16);
    let wanted = if columns < 16 { length / 4 } else { (length / 4).min((1 << 18) / sums) };
    let down = [256, 64, 16, 4].into_iter().find(|&down| down <= most.min(wanted)).unwrap_or(1);
    [256 / down, down, 32]
}

/// Sums `x`, seen as `[outer, length, inner]`, over its middle axis.
fn sum_middle(mut x: Tensor, outer: usize, mut length: usize, inner: usize) -> Tensor {
    let wide = inner.is_multiple_of(4);
    let columns = if wide { inner / 4 } else { inner };
    while length > 1 {
        let [across, down, terms] = team(x.gpu().tiling(), outer * columns, length, columns);
        let parts = length.div_ceil(down * terms);
        let out = x.empty_as(&[outer, parts, inner]);
        let count = outer * parts * columns;
        let defines = json!({ "dtype": x.dtype(), "wide": wide, "across": across, "down": down });
        x.gpu()
            .launch_own(Shader::new("reduce.wgsl", defines))
            .bind("x", &x)
            .bind("out", &out)
            .set("count", count)
            .set("length", length)
            .set("parts", parts)
            .set("inner", columns)
            .groups(count.div_ceil(across));
        (x, length) = (out, parts);
    }
    x
}

impl Tensor {
    /// Sums down to `shape`, over the axes along which it would broadcast to this tensor.
    pub fn sum_to(&self, shape: &[usize]) -> Tensor {
        let own = self.shape().to_vec();
        let mut target = vec![1; own.len().saturating_sub(shape.len())];
        target.extend(shape);
        let fits = |(&to, &from): (&usize, &usize)| to == from || to == 1;
        assert!(
            target.len() == own.len() && target.iter().zip(&own).all(fits),
            "cannot sum {self:?} to {shape:?}"
        );
        if target == own {
            return self.reshape(shape);
        }
        // Neighbouring summed axes are summed as one.
        let (mut sum, mut outer, mut length) = (self.detach(), 1, 1);
        for (axis, &extent) in own.iter().enumerate() {
            if target[axis] == 1 {
                length *= extent;
            } else {
                sum = sum_middle(sum, outer, length, own[axis..].iter().product());
                (outer, length) = (outer * extent, 1);
            }
        }
        let sum = sum_middle(sum, outer, length, 1).reshape(shape);
        sum.with_unary_gradient(self, move |gradient| gradient.broadcast(&own))
    }

    /// The sum of all elements.
    pub fn sum(&self) -> Tensor {
        self.sum_to(&[])
    }

    /// The mean of all elements.
    pub fn mean(&self) -> Tensor {
        self.sum() / self.size() as f64
    }

    /// The sum over all axes but the first, which stay with extent one.
    pub fn sum_per_sample(&self) -> Tensor {
        let mut shape = vec![1; self.shape().len()];
        shape[0] = self.shape()[0];
        self.sum_to(&shape)
    }
}
