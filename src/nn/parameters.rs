//! The list of a network's parameters: their names, shapes and starting values.

use anyhow::{Context, Result};

use crate::data::NamedWeights;
use crate::gpu::Gpu;
use crate::ops::Random;
use crate::tensor::{DType, Tensor};

/// How a parameter starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    /// At zero, so that the branch it ends adds nothing at first.
    Zeros,
    /// Uniform within one over the root of the fan-in, which is all axes but the last.
    Random,
}

struct Declared {
    name: String,
    shape: Vec<usize>,
    init: Init,
}

/// The parameters that a network has declared, in the order that it expects its weights.
#[derive(Default)]
pub struct Parameters(Vec<Declared>);

impl Parameters {
    /// Declares a parameter and returns its place in the list of weights.
    pub fn declare(&mut self, name: String, shape: &[usize], init: Init) -> usize {
        assert!(self.0.iter().all(|other| other.name != name), "{name} is declared twice");
        self.0.push(Declared { name, shape: shape.to_vec(), init });
        self.0.len() - 1
    }

    /// How many have been declared.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The name and shape of each, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.0.iter().map(|declared| (declared.name.as_str(), declared.shape.as_slice()))
    }

    /// The number of values in all parameters.
    pub fn size(&self) -> usize {
        self.0.iter().map(|declared| declared.shape.iter().product::<usize>()).sum()
    }

    /// Fresh weights.
    pub fn initialise(&self, gpu: &Gpu, seed: u64) -> Vec<Tensor> {
        let random = Random::new(gpu, seed, 0, 0);
        let start = |Declared { name, shape, init }: &Declared| match init {
            Init::Zeros => Tensor::full(gpu, shape, DType::F32, 0.0),
            Init::Random => {
                let fan_in: usize = shape[..shape.len() - 1].iter().product();
                let bound = (fan_in as f64).powf(-0.5);
                random.uniform(name, shape).affine(2.0 * bound, -bound)
            }
        };
        self.0.iter().map(start).collect()
    }

    /// Uploads saved weights, which must have the declared names and shapes.
    pub fn upload(&self, gpu: &Gpu, saved: &NamedWeights) -> Result<Vec<Tensor>> {
        let upload = |Declared { name, shape, .. }: &Declared| {
            let found = saved.get(name).filter(|(saved_shape, _)| saved_shape == shape);
            let (_, values) =
                found.with_context(|| format!("it lacks '{name}' of shape {shape:?}"))?;
            Ok(Tensor::new(gpu, shape, values))
        };
        self.0.iter().map(upload).collect()
    }

    /// Reads `weights` back, under their names.
    pub fn download(&self, weights: &[Tensor]) -> Result<NamedWeights> {
        let entry = |(declared, tensor): (&Declared, &Tensor)| {
            Ok((declared.name.clone(), (declared.shape.clone(), tensor.read()?)))
        };
        self.0.iter().zip(weights).map(entry).collect()
    }
}
