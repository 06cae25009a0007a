//! Random numbers made on the device.

use serde_json::json;

use crate::gpu::{Buffer, Gpu, Shader};
use crate::tensor::{DType, Tensor};

/// The source of one step's random numbers. Each is a pure function of the seed, the step, its
/// purpose, its sample's global index and its place in the sample.
pub struct Random(Buffer);

impl Random {
    /// The numbers for `step`, for a batch whose first sample has index `first_sample`.
    pub fn new(gpu: &Gpu, seed: u64, step: usize, first_sample: usize) -> Self {
        let key = [seed as u32, (seed >> 32) as u32, step as u32, first_sample as u32];
        let buffer = gpu.allocate(size_of_val(&key));
        gpu.write(&buffer, bytemuck::bytes_of(&key));
        Self(buffer)
    }

    /// Standard normal numbers of shape `[sample, ...]`. Different purposes are independent.
    pub fn normal(&self, purpose: &str, shape: &[usize]) -> Tensor {
        self.draw(true, purpose, shape)
    }

    /// Numbers between 0 and 1, as [`normal`](Self::normal).
    pub fn uniform(&self, purpose: &str, shape: &[usize]) -> Tensor {
        self.draw(false, purpose, shape)
    }

    fn draw(&self, normal: bool, purpose: &str, shape: &[usize]) -> Tensor {
        let gpu = self.0.gpu();
        let out = Tensor::empty(gpu, shape, DType::F32);
        let elements = out.size() / shape[0];
        gpu.launch(Shader::new("random.wgsl", json!({ "normal": normal })))
            .bind("key", &self.0)
            .bind("out", &out)
            .set("samples", shape[0])
            .set("elements", elements)
            .set("purpose", crc32fast::hash(purpose.as_bytes()))
            .invocations(shape[0] * elements.div_ceil(4));
        out
    }
}
