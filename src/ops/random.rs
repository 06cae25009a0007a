//! Random numbers made on the device.

use rand::{SeedableRng, rngs::ChaCha8Rng};
use serde_json::json;

use crate::gpu::{Gpu, Shader};
use crate::tensor::{DType, Tensor};

/// The source of one step's random numbers. Each is a pure function of the seed, the step, its
/// purpose, its sample's global index and its place in the sample.
pub struct Random {
    key: [u32; 4],
    /// The key on the device, where a recorded step finds it.
    buffer: Tensor,
}

/// The layers of [`Random::pyramid`].
#[derive(Clone, Copy, Debug)]
pub struct Pyramid<'a> {
    /// `[sample or 1, point, axis]`: where the points lie in the unit cube, of up to three axes.
    pub places: &'a Tensor,
    /// The finest lattice along each axis.
    pub extents: &'a [usize],
    /// The most layers, the finest included.
    pub layers: usize,
    /// For each sample, the weight of a layer relative to the one before.
    pub strengths: &'a Tensor,
}

impl Random {
    /// The numbers for `step`, for a batch whose first sample has index `first_sample`.
    pub fn new(gpu: &Gpu, seed: u64, step: usize, first_sample: usize) -> Self {
        let key = [seed as u32, (seed >> 32) as u32, step as u32, first_sample as u32];
        Self { key, buffer: Tensor::from_bytes(gpu, &[4], DType::F32, bytemuck::bytes_of(&key)) }
    }

    pub(crate) fn device_key(&self) -> &Tensor {
        &self.buffer
    }

    /// The same source, reading its key from a copy.
    pub(crate) fn with_device_key(&self, copy: &Tensor) -> Self {
        Self { key: self.key, buffer: copy.clone() }
    }

    /// Standard normal numbers of shape `[sample, ...]`. Different purposes are independent.
    pub fn normal(&self, purpose: &str, shape: &[usize]) -> Tensor {
        self.draw(true, purpose, shape)
    }

    /// Numbers between 0 and 1, as [`normal`](Self::normal).
    pub fn uniform(&self, purpose: &str, shape: &[usize]) -> Tensor {
        self.draw(false, purpose, shape)
    }

    /// Multi-scale noise `[sample, ..., channel]`, as SimDiffPDE's Algorithm 1 has it before it is
    /// normalised. Layer i is 2^i to 4^i times coarser than the one before.
    pub fn pyramid(&self, purpose: &str, shape: &[usize], pyramid: Pyramid<'_>) -> Tensor {
        let Pyramid { places, extents, layers, strengths } = pyramid;
        let out = places.empty_as(shape);
        let ([sets, points, axes], samples) = (places.dims(), shape[0]);
        assert!(
            out.size() == samples * points * out.channels()
                && [1, samples].contains(&sets)
                && (axes, strengths.size()) == (extents.len(), samples),
            "{pyramid:?} does not fit {shape:?}"
        );
        (out.gpu().launch_own(Shader::new("pyramid.wgsl", json!({ "axes": axes }))))
            .bind("key", &self.buffer)
            .bind("places", places)
            .bind("strengths", strengths)
            .bind("out", &out)
            .set("samples", samples)
            .set("points", points)
            .set("channels", out.channels())
            .set("purpose", crc32fast::hash(purpose.as_bytes()))
            .set("layers", layers)
            .set("places_stride", if sets == 1 { 0 } else { points * axes })
            .set("extents", [0, 1, 2].map(|axis| extents.get(axis).copied().unwrap_or(1)))
            .work(100 * out.size() * layers)
            .invocations(samples * points * out.channels().div_ceil(4));
        out
    }

    /// A generator for the choices that the host makes about one `sample` of the batch.
    pub fn on_host(&self, sample: usize) -> ChaCha8Rng {
        self.buffer.gpu().forbid_replay();
        let [low, high, step, first] = self.key;
        ChaCha8Rng::from_seed(bytemuck::cast([low, high, step, first + sample as u32, 0, 0, 0, 0]))
    }

    fn draw(&self, normal: bool, purpose: &str, shape: &[usize]) -> Tensor {
        let gpu = self.buffer.gpu();
        let out = Tensor::empty(gpu, shape, DType::F32);
        let elements = out.size() / shape[0];
        gpu.launch_own(Shader::new("random.wgsl", json!({ "normal": normal })))
            .bind("key", &self.buffer)
            .bind("out", &out)
            .set("samples", shape[0])
            .set("elements", elements)
            .set("purpose", crc32fast::hash(purpose.as_bytes()))
            .invocations(shape[0] * elements.div_ceil(4));
        out
    }
}
