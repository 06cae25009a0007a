//! Differentiable operations, as methods of [`Tensor`](crate::Tensor). Each file is one family,
//! with a launch and its gradient side by side. Channels always come last.

mod attention;
mod conv;
mod elementwise;
mod gemm;
mod halves;
mod layout;
mod matmul;
mod norm;
mod random;
mod reduce;
mod strided;

pub use conv::Window;
pub use gemm::{Epilogue, gemm_variants};
pub use norm::Activation;
pub use random::{Pyramid, Random};
