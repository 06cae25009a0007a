//! Diffusion transformers that solve a family of problems: SimDiffPDE.
//!
//! ```no_run
//! use fieldwright::{Gpu, data::Pairs, surrogate::Surrogate};
//!
//! let (pairs, problems) = (Pairs::open("solved.npz")?, Pairs::open("unsolved.npz")?);
//! let surrogate = Surrogate::train(&Gpu::new()?, &pairs, &Default::default(), &())?;
//! surrogate.predict(&problems, &Default::default(), &())?.save("predicted.npz")?;
//! # anyhow::Ok(())
//! ```

mod encoding;
mod ensemble;
mod mirror;
mod predict;
mod recipe;
mod scaling;
mod train;

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::data::ModelFile;
use crate::gpu::Gpu;
use crate::nn::{DiT, TrainingReport};
use crate::tensor::Tensor;
use encoding::{Batch, Encoding};
use ensemble::Calibration;
pub use ensemble::{Ensemble, Merge, align};
use mirror::Mirror;
pub use predict::PredictOptions;
pub use recipe::{Changes, Method, Size, SurrogateRecipe};
pub use train::TrainOptions;

const KIND: &str = "surrogate";

/// Everything about a surrogate but its weights.
#[derive(Clone, Serialize, Deserialize)]
struct Description {
    recipe: SurrogateRecipe,
    encoding: Encoding,
    calibration: Option<Calibration>,
    training: TrainingReport,
}

/// A trained solver.
pub struct Surrogate {
    description: Description,
    network: DiT,
    weights: Vec<Tensor>,
}

/// The network as the diffusion process sees it: it knows the problems of `batch`.
fn conditioned<'a>(
    network: &'a DiT,
    weights: &'a [Tensor],
    batch: &'a Batch,
) -> impl Fn(&Tensor, &Tensor) -> Tensor + 'a {
    |noisy, t| {
        let both = Tensor::concat(&[noisy.clone(), batch.input.clone()], noisy.shape().len() - 1);
        network.forward(weights, &both, batch.places.as_ref(), t)
    }
}

impl Surrogate {
    /// Reads a model that [`save`](Self::save) wrote.
    pub fn open(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ModelFile { mut description, mut weights } =
            ModelFile::<Description>::open(path, KIND)?;
        let mut build = || {
            description.recipe.check()?;
            description.encoding.take_means(&mut weights)?;
            let network = description.encoding.network(&description.recipe.network);
            anyhow::Ok((network.parameters().upload(gpu, &weights)?, network))
        };
        let (weights, network) =
            build().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { description, network, weights })
    }

    /// Writes the model as one `.safetensors` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut weights = self.network.parameters().download(&self.weights)?;
        self.description.encoding.store_means(&mut weights);
        ModelFile { description: self.description.clone(), weights }.save(path.as_ref(), KIND)
    }

    /// What it was trained with, and how it predicts by default.
    pub fn recipe(&self) -> &SurrogateRecipe {
        &self.description.recipe
    }

    /// How many reflections of its grid it was trained with.
    pub fn reflections(&self) -> usize {
        self.description.encoding.mirror.count()
    }

    /// How training went.
    pub fn training(&self) -> &TrainingReport {
        &self.description.training
    }
}
