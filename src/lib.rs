mod assets;
pub mod data;
pub mod gpu;
pub mod ops;
pub mod pde;
pub mod progress;
pub mod tensor;
pub use gpu::Gpu;
pub use tensor::{DType, Tape, Tensor};
