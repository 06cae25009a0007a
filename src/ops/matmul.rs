//! Matrix products.

use super::gemm::{Epilogue, Operand, Patches};
use crate::tensor::Tensor;

impl Tensor {
    /// `[..., k]` times `[k, n]`, or `[batch, m, k]` times `[batch, k, n]`.
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        self.linear(other, Epilogue::default())
    }

    /// [`matmul`](Self::matmul) with a bias and a residual added in the same kernel.
    pub fn linear(&self, weight: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        self.product(false, weight, epilogue)
    }

    /// [`gelu`](Self::gelu) and then [`linear`](Self::linear), with the activation and its slope
    /// fused into the kernels on either side of them.
    pub fn gelu_linear(&self, weight: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        match self.channels().is_multiple_of(8) {
            true => self.product(true, weight, epilogue),
            false => self.gelu().linear(weight, epilogue),
        }
    }

    fn product(&self, gelu: bool, weight: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let (matrices, k, n) = match *weight.shape() {
            [k, n] if k == self.channels() => (1, k, n),
            [batch, k, n] if matches!(*self.shape(), [b, _, c] if (b, c) == (batch, k)) => {
                (batch, k, n)
            }
            _ => panic!("cannot multiply {self:?} by {weight:?}"),
        };
        let rows = self.size() / (matrices * k);
        let argument = gelu.then(|| self.detach());
        // The sizes are read anew, since they may have been padded.
        let input_gradient = move |forward: &Patches, gradient: &Operand, weight: &Tensor| {
            let weight = weight.reshape(&[matrices, forward.channels, weight.channels()]);
            let backward = Patches::dense(matrices, rows, weight.channels());
            backward.times_transpose(gradient, &weight, argument.as_ref())
        };
        let shape = [&self.shape()[..self.shape().len() - 1], &[n]].concat();
        epilogue.check(self, weight, &shape);
        Patches { gelu, ..Patches::dense(matrices, rows, k) }
            .differentiable_times(self, weight, epilogue, input_gradient)
            .reshape(&shape)
    }
}
