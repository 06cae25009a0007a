//! Matrix products.

use super::gemm::{Epilogue, Patches};
use crate::tensor::Tensor;

impl Tensor {
    /// `[..., k]` times `[k, n]`, or `[batch, m, k]` times `[batch, k, n]`.
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        self.linear(other, Epilogue::default())
    }

    /// [`matmul`](Self::matmul) with a bias and a residual added in the same kernel.
    pub fn linear(&self, weight: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let (matrices, k, n) = match *weight.shape() {
            [k, n] if k == self.channels() => (1, k, n),
            [batch, k, n] if matches!(*self.shape(), [b, _, c] if (b, c) == (batch, k)) => {
                (batch, k, n)
            }
            _ => panic!("cannot multiply {self:?} by {weight:?}"),
        };
        let rows = self.size() / (matrices * k);
        let input_gradient = move |gradient: &Tensor, weight: &Tensor| {
            let transposed = weight.reshape(&[matrices, k, n]).permute(&[0, 2, 1]);
            Patches::dense(matrices, rows, n).times(gradient, &transposed, Epilogue::default())
        };
        let shape = [&self.shape()[..self.shape().len() - 1], &[n]].concat();
        Patches::dense(matrices, rows, k)
            .differentiable_times(self, weight, epilogue, input_gradient)
            .reshape(&shape)
    }
}
