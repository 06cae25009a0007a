//! A trained prior: the network, its weights, and what it knows of the data.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::edm::SIGMA_DATA;
use super::{GuidanceKind, GuidanceSettings, Preset, PriorRecipe, denoise, denoising_loss};
use crate::data::{Dataset, Grid, ModelFile};
use crate::gpu::Gpu;
use crate::nn::{self, Budget, Objective, TrainingReport, UNet, UNetShape};
use crate::ops::Random;
use crate::progress::Progress;
use crate::tensor::Tensor;

const KIND: &str = "prior";
const DEFAULT_SECONDS: f64 = 300.0;

/// How to train a prior.
#[derive(Clone, Debug, Default)]
pub struct TrainOptions {
    /// Chooses the recipe, unless one is given.
    pub preset: Preset,
    /// The network and its training.
    pub recipe: Option<PriorRecipe>,
    /// How long to train: by default the recipe's epochs, or five minutes if it has none.
    pub budget: Option<Budget>,
    /// Seeds the weights, the order of samples and the noise.
    pub seed: u64,
}

impl TrainOptions {
    /// The recipe that was given, or else the preset's for `seconds` of training.
    pub fn recipe_for(&self, gpu: &Gpu, history: &Dataset, seconds: f64) -> PriorRecipe {
        self.recipe.clone().unwrap_or_else(|| self.preset.recipe(gpu, history, seconds))
    }
}

/// Everything about a prior but its weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PriorDescription {
    /// The network.
    pub network: UNetShape,
    /// The grid of the history.
    pub grid: Grid,
    /// The fields' names.
    pub fields: Vec<String>,
    /// Each field's mean and standard deviation in the history.
    pub moments: Vec<(f64, f64)>,
    /// How training went.
    pub training: Option<TrainingReport>,
    /// The guidance that did best on held-out data, for each kind that has been tuned.
    pub tuned: HashMap<GuidanceKind, GuidanceSettings>,
}

impl PriorDescription {
    /// For each field, the scale and shift from normalised values to the data's.
    pub fn normalisation(&self) -> impl Iterator<Item = (f64, f64)> + Clone {
        self.moments.iter().map(|&(mean, deviation)| (deviation / SIGMA_DATA, mean))
    }

    /// Values `[..., field]` as the network sees them. A field that never varied is zero.
    pub fn normalise(&self, values: &[f64]) -> Vec<f32> {
        let normalised = |(value, (scale, shift)): (&f64, (f64, f64))| {
            (value - shift) * if scale > 0.0 { scale.recip() } else { 0.0 }
        };
        values
            .iter()
            .zip(self.normalisation().cycle())
            .map(|pair| normalised(pair) as f32)
            .collect()
    }

    /// The shape of a batch of `samples` trajectories.
    pub fn batch_shape(&self, samples: usize) -> Vec<usize> {
        [vec![samples], self.grid.extents(), vec![self.fields.len()]].concat()
    }
}

/// A diffusion model of whole trajectories.
pub struct Prior {
    /// Everything but the weights.
    pub description: PriorDescription,
    network: UNet,
    weights: Vec<Tensor>,
}

struct Denoising<'a> {
    prior: &'a Prior,
    history: &'a Dataset,
}

impl Objective for Denoising<'_> {
    fn samples(&self) -> [usize; 2] {
        let held_out = Prior::held_out(self.history);
        [held_out.start, held_out.len()]
    }

    fn micro_batch(&self) -> usize {
        self.prior.micro_batch()
    }

    fn loss(&self, weights: &[Tensor], samples: &[usize], random: &Random) -> Tensor {
        let Prior { description, network, .. } = self.prior;
        let values: Vec<f32> = samples
            .iter()
            .flat_map(|&i| description.normalise(self.history.trajectory(i)))
            .collect();
        let clean = Tensor::new(self.prior.gpu(), &description.batch_shape(samples.len()), &values);
        denoising_loss(network, weights, &clean, random)
    }
}

impl Prior {
    /// The trajectories that training only validates on: the last twentieth, at most a hundred.
    pub fn held_out(history: &Dataset) -> std::ops::Range<usize> {
        let samples = history.samples();
        samples - (samples / 20).min(100)..samples
    }

    /// A prior for `history` whose network has only its starting weights.
    pub fn untrained(gpu: &Gpu, history: &Dataset, shape: &UNetShape, seed: u64) -> Result<Self> {
        history.check_complete()?;
        shape.check()?;
        let network = UNet::new(shape, &history.grid.extents(), history.fields.len());
        let description = PriorDescription {
            network: shape.clone(),
            grid: history.grid.clone(),
            fields: history.fields.clone(),
            moments: history.moments(),
            training: None,
            tuned: HashMap::new(),
        };
        let weights = network.parameters().initialise(gpu, seed);
        Ok(Self { description, network, weights })
    }

    /// Trains a prior on complete trajectories.
    pub fn train(
        gpu: &Gpu,
        history: &Dataset,
        options: &TrainOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let seconds = match options.budget {
            Some(Budget::Seconds(seconds)) => seconds,
            _ => DEFAULT_SECONDS,
        };
        let PriorRecipe { network, training } = options.recipe_for(gpu, history, seconds);
        let mut prior = Self::untrained(gpu, history, &network, options.seed)?;
        progress.note(&format!(
            "network: {:?} channels on patches of {}, {} parameters, batches of {}",
            network.channels,
            network.patch,
            prior.network.parameters().size(),
            training.batch
        ));

        let samples = Self::held_out(history).start;
        let whole =
            training.epochs.map(|epochs| (epochs * samples).div_ceil(training.batch.max(1)));
        let budget =
            options.budget.or(whole.map(Budget::Steps)).unwrap_or(Budget::Seconds(seconds));
        let objective = Denoising { prior: &prior, history };
        let trained =
            nn::train(&objective, &prior.weights, &training, budget, options.seed, progress)?;
        prior.weights = trained.weights;
        prior.description.training = Some(trained.report);
        Ok(prior)
    }

    /// Reads a prior that [`save`](Self::save) wrote.
    pub fn open(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ModelFile { description, weights } = ModelFile::<PriorDescription>::open(path, KIND)?;
        let build = || -> Result<(UNet, Vec<Tensor>)> {
            let PriorDescription { network, grid, fields, moments, .. } = &description;
            network.check()?;
            ensure!(
                (1..=2).contains(&grid.space.len())
                    && grid.extents().iter().all(|&extent| extent > 1)
                    && (1..=fields.len()).contains(&moments.len()),
                "its description is damaged"
            );
            let network = UNet::new(network, &grid.extents(), fields.len());
            let weights = network.parameters().upload(gpu, &weights)?;
            Ok((network, weights))
        };
        let (network, weights) =
            build().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { description, network, weights })
    }

    /// Writes the prior as one `.safetensors` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let weights = self.network.parameters().download(&self.weights)?;
        ModelFile { description: self.description.clone(), weights }.save(path.as_ref(), KIND)
    }

    /// The device that it lives on.
    pub fn gpu(&self) -> &Gpu {
        self.weights[0].gpu()
    }

    /// How many trajectories it can denoise at once with a tape.
    pub fn micro_batch(&self) -> usize {
        self.network.micro_batch(self.gpu())
    }

    /// The guidance of `kind` that was tuned for this prior, or else the default.
    pub fn guidance(&self, kind: GuidanceKind) -> GuidanceSettings {
        let tuned = self.description.tuned.get(&kind).copied();
        tuned.unwrap_or_else(|| GuidanceSettings::default_for(kind))
    }

    /// The estimate of clean, normalised trajectories from ones with noise of level `sigma`.
    pub fn denoise(&self, noisy: &Tensor, sigma: f64) -> Tensor {
        let sigma = Tensor::new(self.gpu(), &vec![1; noisy.shape().len()], &[sigma as f32]);
        denoise(&self.network, &self.weights, noisy, &sigma)
    }
}
