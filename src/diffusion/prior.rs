//! A trained prior: the network, its weights, and what it knows of the data.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::edm::SIGMA_DATA;
use super::{GuidanceKind, GuidanceSettings, Plan, Preset, PriorRecipe, denoise, denoising_loss};
use crate::data::{Dataset, Grid, Labels, LazyDataset, Memory, ModelFile, Split};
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

    /// These options, with what they leave open taken from the run that is being resumed.
    pub(crate) fn resumed(&self, progress: &dyn Progress) -> Result<Self> {
        let (recipe, budget) = nn::unfinished(progress)?.unzip();
        Ok(Self {
            recipe: self.recipe.clone().or(recipe),
            budget: self.budget.or(budget),
            ..self.clone()
        })
    }
}

/// Everything about a prior but its weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PriorDescription {
    /// The network.
    pub network: UNetShape,
    /// The grid of the history's trajectories, or of the windows that it was cut into.
    pub grid: Grid,
    /// If it was cut into windows, how far its frames stray from even steps, in steps.
    pub jitter: Option<f64>,
    /// The names and units that the history's file gave.
    pub labels: Labels,
    /// The fields' names.
    pub fields: Vec<String>,
    /// Each field's mean and standard deviation in the history.
    pub moments: Vec<(f64, f64)>,
    /// How training went.
    pub training: Option<TrainingReport>,
    /// The guidance that did best on held-out data, for each kind that has been tuned.
    pub tuned: HashMap<GuidanceKind, GuidanceSettings>,
    /// The refinement that did best for the readings that it was trained for.
    pub plan: Option<Plan>,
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

    /// The inverse of [`normalise`](Self::normalise).
    pub fn restore(&self, values: &[f64]) -> Vec<f64> {
        let pairs = values.iter().zip(self.normalisation().cycle());
        pairs.map(|(value, (scale, shift))| value * scale + shift).collect()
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
    /// What refinement needs of the history.
    pub memory: Memory,
    network: UNet,
    weights: Vec<Tensor>,
}

struct Denoising<'a> {
    prior: &'a Prior,
    split: &'a Split<'a>,
    identity: Map<String, Value>,
}

impl Objective for Denoising<'_> {
    fn samples(&self) -> [usize; 2] {
        [self.split.past.samples(), self.split.held_out.samples()]
    }

    fn micro_batch(&self) -> usize {
        self.prior.micro_batch()
    }

    fn inputs(&self, samples: &[usize], _: &Random) -> Result<Vec<Tensor>> {
        let description = &self.prior.description;
        let Split { past, held_out, .. } = self.split;
        let trajectory = |&sample: &usize| match sample.checked_sub(past.samples()) {
            None => past.trajectory(sample),
            Some(sample) => held_out.trajectory(sample),
        };
        let mut values = Vec::new();
        for own in samples.iter().map(trajectory) {
            // A masked cell stays at its field's mean.
            let own = description.normalise(&own?).into_iter();
            values.extend(own.map(|value| if value.is_nan() { 0.0 } else { value }));
        }
        Ok(vec![Tensor::new(self.prior.gpu(), &description.batch_shape(samples.len()), &values)])
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor {
        denoising_loss(&self.prior.network, weights, &inputs[0], random)
    }

    fn identity(&self) -> Map<String, Value> {
        self.identity.clone()
    }
}

impl Prior {
    /// A prior for a history, whose network has only its starting weights.
    pub fn untrained(gpu: &Gpu, split: &Split<'_>, shape: &UNetShape, seed: u64) -> Result<Self> {
        shape.check()?;
        let LazyDataset { grid, fields, labels, .. } = &split.past;
        let network = UNet::new(shape, &grid.extents(), fields.len());
        let description = PriorDescription {
            network: shape.clone(),
            grid: grid.clone(),
            jitter: split.jitter,
            labels: labels.clone(),
            fields: fields.clone(),
            moments: split.moments.clone(),
            training: None,
            tuned: HashMap::new(),
            plan: None,
        };
        let memory = Memory::new(split, |values| description.normalise(values))?;
        let weights = network.parameters().initialise(gpu, seed);
        Ok(Self { description, memory, network, weights })
    }

    /// Trains a prior on complete trajectories, or on windows of a long record: a [`Dataset`], or a
    /// [`LazyDataset`] that need not fit in memory.
    pub fn train<'a>(
        gpu: &Gpu,
        history: impl Into<LazyDataset<'a>>,
        options: &TrainOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Self::train_on(gpu, &Split::of(history)?, options, progress)
    }

    /// Trains a prior on a history that is already split.
    pub fn train_on(
        gpu: &Gpu,
        split: &Split<'_>,
        options: &TrainOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let seconds = match options.budget {
            Some(Budget::Seconds(seconds)) => seconds,
            _ => DEFAULT_SECONDS,
        };
        let options = &options.resumed(progress)?;
        let recipe = options.recipe_for(gpu, &split.past.subset(0..0).load()?, seconds);
        let identity = [
            ("dataset", json!(split.digest)),
            ("preset", json!(format!("{:?}", options.preset))),
            ("recipe", json!(recipe)),
        ];
        let identity = identity.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let PriorRecipe { network, training } = recipe;
        let mut prior = Self::untrained(gpu, split, &network, options.seed)?;
        if split.jitter.is_some() {
            progress.note(&format!("the history is cut into windows: {}", split.past));
        }
        progress.note(&format!(
            "network: {:?} channels on patches of {}, {} parameters, batches of {}",
            network.channels,
            network.patch,
            prior.network.parameters().size(),
            training.batch
        ));

        let budget = options.budget.unwrap_or(training.usual_budget(split.past.samples(), seconds));
        let objective = Denoising { prior: &prior, split, identity };
        let trained =
            nn::train(&objective, &prior.weights, &training, budget, options.seed, progress)?;
        prior.weights = trained.weights;
        prior.description.training = Some(trained.report);
        Ok(prior)
    }

    /// Reads a prior that [`save`](Self::save) wrote.
    pub fn open(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ModelFile { description, mut weights } =
            ModelFile::<PriorDescription>::open(path, KIND)?;
        let mut build = || -> Result<(Memory, UNet, Vec<Tensor>)> {
            let PriorDescription { network, grid, fields, moments, .. } = &description;
            network.check()?;
            ensure!(
                (1..=2).contains(&grid.space.len())
                    && grid.extents().iter().all(|&extent| extent > 1)
                    && !fields.is_empty()
                    && moments.len() == fields.len(),
                "its description is damaged"
            );
            let network = UNet::new(network, &grid.extents(), fields.len());
            let memory = Memory::take(&mut weights, grid, fields)?;
            let weights = network.parameters().upload(gpu, &weights)?;
            Ok((memory, network, weights))
        };
        let (memory, network, weights) =
            build().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { description, memory, network, weights })
    }

    /// Writes the prior as one `.safetensors` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut weights = self.network.parameters().download(&self.weights)?;
        self.memory.store(&mut weights);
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
