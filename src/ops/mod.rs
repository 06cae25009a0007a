//! Differentiable operations, as methods of [`Tensor`](crate::Tensor). Each file is one family,
//! with a launch and its gradient side by side. Channels always come last.

mod attention;
mod conv;
mod elementwise;
mod fft;
mod gemm;
mod halves;
mod layout;
mod matmul;
mod modes;
mod norm;
mod random;
mod reduce;
mod sparse;
mod strided;
mod winograd;

pub use conv::Window;
pub(crate) use fft::butterfly;
pub use fft::fast_length;
pub use gemm::{Epilogue, gemm_variants};
pub use norm::Activation;
pub use random::{Pyramid, Random};
pub use sparse::SparseMatrix;

/// Mesa 22 silently ends an invocation's loops after 65,535 iterations in all.
pub(crate) const MOST_ITERATIONS: usize = 65_000;
