//! Compares a function on the device with its reference: the value directly, and the gradient
//! with the reference's finite differences under random weights.

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, IxDyn};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::gpu::Gpu;
use crate::tensor::{DType, Tape, Tensor};

pub(crate) type Array = ArrayD<f64>;

/// The step of the central differences, which are then good to about 1e-9.
pub(super) const STEP: f64 = 1e-5;

/// Values between -1 and 1 that f32 holds exactly, none so near zero that a difference crosses it.
pub(super) fn random_array(shape: &[usize], seed: u64) -> Array {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    Array::from_shape_simple_fn(IxDyn(shape), || {
        (f64::from(random.random_range(-512..512)) + 0.5) / 512.0
    })
}

pub(super) fn upload(gpu: &Gpu, array: &Array, dtype: DType) -> Tensor {
    Tensor::from_f64(gpu, array.shape(), dtype, &Vec::from_iter(array.iter().copied()))
}

pub(crate) fn download(tensor: &Tensor) -> Result<Array> {
    Ok(Array::from_shape_vec(tensor.shape(), tensor.read_f64()?)?)
}

fn peak(array: &Array) -> f64 {
    array.fold(0.0, |peak, value| value.abs().max(peak))
}

/// Fails unless every element is within `tolerance` of the largest expected one. NaN fails.
pub(crate) fn ensure_close(found: &Array, expected: &Array, tolerance: f64) -> Result<()> {
    ensure!(
        found.shape() == expected.shape(),
        "shape {:?}, expected {:?}",
        found.shape(),
        expected.shape()
    );
    let slack = tolerance * peak(expected);
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        ensure!((found - expected).abs() <= slack, "element {at} is {found}, expected {expected}");
    }
    Ok(())
}

/// How far a result may be from the reference, relative to its size.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    pub dtype: DType,
    pub value: f64,
    pub gradient: f64,
}

impl Precision {
    pub const F32: Self = Self { dtype: DType::F32, value: 1e-5, gradient: 2e-5 };
    pub const F64: Self = Self { dtype: DType::F64, value: 1e-13, gradient: 1e-7 };

    pub fn all(gpu: &Gpu) -> impl Iterator<Item = Self> {
        [Some(Self::F32), gpu.has_f64().then_some(Self::F64)].into_iter().flatten()
    }
}

pub(super) fn compare(
    gpu: &Gpu,
    inputs: &[Array],
    precision: Precision,
    device: impl Fn(&[Tensor]) -> Result<Tensor>,
    host: impl Fn(&[Array]) -> Array,
) -> Result<()> {
    let tape = Tape::new();
    let tensors =
        tape.watch_all(&Vec::from_iter(inputs.iter().map(|x| upload(gpu, x, precision.dtype))));
    let output = device(&tensors)?;
    let weights = random_array(output.shape(), 1);
    let gradients = tape.pull_back(&output, upload(gpu, &weights, precision.dtype), &tensors);
    if gpu.is_stand_in() {
        return Ok(());
    }

    let expected = host(inputs);
    ensure_close(&download(&output)?, &expected, precision.value).context("the value")?;
    for (number, gradient) in gradients.iter().enumerate() {
        let gradient = download(gradient)?;
        let size = gradient.len();
        // A random direction sees every element at once. Single ones show that none hides there.
        let mut directions = vec![random_array(gradient.shape(), 2)];
        let is_large = size.max(expected.len()) > 100_000;
        let singles = [0, size / 3, size / 2, size - 1].into_iter().filter(|_| !is_large);
        directions.extend(singles.map(|single| {
            let values = (0..size).map(|at| f64::from(at == single)).collect();
            Array::from_shape_vec(gradient.shape(), values).expect("one value per element")
        }));
        for (which, direction) in directions.iter().enumerate() {
            let moved = |step: f64| {
                let mut inputs = inputs.to_vec();
                inputs[number].scaled_add(step, direction);
                host(&inputs)
            };
            let expected = ((moved(STEP) - moved(-STEP)) * &weights).sum() / (2.0 * STEP);
            let found = (&gradient * direction).sum();
            let scale = if which == 0 { gradient.pow2().sum().sqrt() } else { peak(&gradient) };
            ensure!(
                (found - expected).abs() <= precision.gradient * scale + 1e-9,
                "the gradient in input {number} along direction {which} is {found}, expected {expected}"
            );
        }
    }
    Ok(())
}
