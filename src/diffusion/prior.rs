//! A prior: what it remembers of a history, and any diffusion network that was trained on that.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{GuidanceKind, GuidanceSettings, Preset, PriorRecipe, denoise, denoising_loss};
use crate::assimilate::{Plan, Setting, moments};
use crate::data::{
    Dataset, Grid, Labels, LazyDataset, Memory, ModelFile, Readings, Scaling, Split,
};
use crate::gpu::Gpu;
use crate::nn::{self, Budget, Objective, TrainingReport, UNet, UNetShape};
use crate::ops::Random;
use crate::progress::Progress;
use crate::tensor::Tensor;

const KIND: &str = "prior";
/// What the names of each of a plan's [arrays](Plan::arrays) begin with.
const OF_PLAN: [&str; 2] = ["correction.", "start."];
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
    /// The diffusion network, if one was trained.
    pub network: Option<UNetShape>,
    /// The grid of the history's trajectories, or of the windows that it was cut into.
    pub grid: Grid,
    /// If it was cut into windows, how far its frames stray from even steps, in steps.
    pub jitter: Option<f64>,
    /// And when the windows that are remembered began.
    #[serde(default)]
    pub starts: [Vec<f64>; 2],
    /// The names and units that the history's file gave.
    pub labels: Labels,
    /// The fields' names.
    pub fields: Vec<String>,
    /// The numbers of those that readings give everywhere, besides any that an equation names.
    #[serde(default)]
    pub inputs: Vec<usize>,
    /// Each field's mean and standard deviation in the history.
    pub moments: Vec<(f64, f64)>,
    /// How training went.
    pub training: Option<TrainingReport>,
    /// The guidance that did best on held-out data, for each kind that has been tuned.
    pub tuned: HashMap<GuidanceKind, GuidanceSettings>,
    /// What did best for the readings that it was made for.
    #[serde(rename = "assimilation")]
    pub plan: Option<Plan>,
}

impl PriorDescription {
    /// The way between the data's values and those that the network and the memory hold.
    pub fn scaling(&self) -> Scaling {
        Scaling(self.moments.clone())
    }

    /// The shape of a batch of `samples` trajectories.
    pub fn batch_shape(&self, samples: usize) -> Vec<usize> {
        [vec![samples], self.grid.extents(), vec![self.fields.len()]].concat()
    }
}

/// What is known of a history: some of it, and perhaps a diffusion model of its trajectories.
pub struct Prior {
    /// Everything but the weights.
    pub description: PriorDescription,
    /// What assimilation needs of the history.
    pub memory: Memory,
    gpu: Gpu,
    network: Option<(UNet, Vec<Tensor>)>,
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
            let own = description.scaling().standardise(&own?).into_iter();
            values.extend(own.map(|value| if value.is_nan() { 0.0 } else { value }));
        }
        Ok(vec![Tensor::new(self.prior.gpu(), &description.batch_shape(samples.len()), &values)])
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor {
        denoising_loss(&self.prior.network().0, weights, &inputs[0], random)
    }

    fn identity(&self) -> Map<String, Value> {
        self.identity.clone()
    }
}

impl Prior {
    fn without_network(
        gpu: &Gpu,
        labels: &Labels,
        moments: Vec<(f64, f64)>,
        memory: Memory,
    ) -> Self {
        let description = PriorDescription {
            network: None,
            grid: memory.past.grid.clone(),
            jitter: None,
            starts: memory.starts.clone(),
            labels: Labels { samples: Vec::new(), ..labels.clone() },
            fields: memory.past.fields.clone(),
            inputs: Vec::new(),
            moments,
            training: None,
            tuned: HashMap::new(),
            plan: None,
        };
        Self { description, memory, gpu: gpu.clone(), network: None }
    }

    /// A prior that remembers a history, and has no network.
    pub fn of_history(gpu: &Gpu, split: &Split<'_>) -> Result<Self> {
        let memory = Memory::new(split, &Scaling(split.moments.clone()))?;
        let mut prior =
            Self::without_network(gpu, &split.past.labels, split.moments.clone(), memory);
        prior.description.jitter = split.jitter;
        Ok(prior)
    }

    /// One that knows only the domain of some `readings`, and their size.
    pub fn of_readings(gpu: &Gpu, readings: &Readings) -> Self {
        let Readings { grid, fields, labels, .. } = readings;
        Self::without_network(gpu, labels, moments(readings), Memory::empty(grid, fields, labels))
    }

    /// Fails unless a network can be made for trajectories on `grid`.
    pub(crate) fn check_trainable(grid: &Grid) -> Result<()> {
        ensure!(
            grid.space.len() < 3,
            "a diffusion network is for one or two axes of space, and the history has three; \
             `fieldwright reconstruct` needs none, and its --keep saves a prior for `impute`"
        );
        Ok(())
    }

    /// A prior for a history, whose network has only its starting weights.
    pub fn untrained(gpu: &Gpu, split: &Split<'_>, shape: &UNetShape, seed: u64) -> Result<Self> {
        shape.check()?;
        Self::check_trainable(&split.past.grid)?;
        let mut prior = Self::of_history(gpu, split)?;
        let network = UNet::new(shape, &split.past.grid.extents(), split.past.fields.len());
        let weights = network.parameters().initialise(gpu, seed);
        (prior.description.network, prior.network) =
            (Some(shape.clone()), Some((network, weights)));
        Ok(prior)
    }

    /// What assimilation needs of it.
    pub fn setting(&self) -> Setting<'_> {
        let PriorDescription { grid, fields, labels, jitter, .. } = &self.description;
        Setting {
            grid,
            fields,
            labels,
            scaling: self.description.scaling(),
            memory: &self.memory,
            jitter: *jitter,
            inputs: self.description.inputs.clone(),
        }
    }

    /// Fails unless it can make draws.
    pub fn check_has_network(&self) -> Result<()> {
        ensure!(
            self.network.is_some(),
            "the prior has no diffusion network to draw from; make one with `fieldwright train HISTORY -o PRIOR`"
        );
        Ok(())
    }

    fn network(&self) -> &(UNet, Vec<Tensor>) {
        self.network.as_ref().expect("the prior has a network")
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
        Self::check_trainable(&split.past.grid)?;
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
            prior.network().0.parameters().size(),
            training.batch
        ));

        let budget = options.budget.unwrap_or(training.usual_budget(split.past.samples(), seconds));
        let objective = Denoising { prior: &prior, split, identity };
        let trained =
            nn::train(&objective, &prior.network().1, &training, budget, options.seed, progress)?;
        prior.network = prior.network.map(|(network, _)| (network, trained.weights));
        prior.description.training = Some(trained.report);
        Ok(prior)
    }

    /// Reads a prior that [`save`](Self::save) wrote.
    pub fn open(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ModelFile { mut description, mut weights } =
            ModelFile::<PriorDescription>::open(path, KIND)?;
        let mut build = || -> Result<_> {
            let PriorDescription { network, grid, fields, moments, starts, .. } = &description;
            ensure!(
                (1..=3 - usize::from(network.is_some())).contains(&grid.space.len())
                    && grid.points().iter().all(|&extent| extent > 1)
                    && grid.times.len() > usize::from(network.is_some())
                    && !fields.is_empty()
                    && moments.len() == fields.len()
                    && description.inputs.iter().all(|&own| own < fields.len()),
                "its description is damaged"
            );
            let memory = Memory::take(&mut weights, grid, fields, starts.clone())?;
            let upload = |shape: &UNetShape| {
                shape.check()?;
                let network = UNet::new(shape, &grid.extents(), fields.len());
                network.parameters().upload(gpu, &weights).map(|weights| (network, weights))
            };
            Ok((memory, network.as_ref().map(upload).transpose()?))
        };
        let (memory, network) =
            build().with_context(|| format!("cannot read {}", path.display()))?;
        description.labels.maps.clone_from(&memory.past.labels.maps);
        for (arrays, prefix) in description.plan.iter_mut().flat_map(Plan::arrays).zip(OF_PLAN) {
            let own = weights.extract_if(|name, _| name.starts_with(prefix));
            *arrays = own.map(|(name, own)| (name[prefix.len()..].to_owned(), own)).collect();
        }
        Ok(Self { description, memory, gpu: gpu.clone(), network })
    }

    /// Writes the prior as one `.safetensors` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let own =
            self.network.as_ref().map(|(network, weights)| network.parameters().download(weights));
        let mut weights = own.transpose()?.unwrap_or_default();
        let mut description = self.description.clone();
        for (arrays, prefix) in description.plan.iter_mut().flat_map(Plan::arrays).zip(OF_PLAN) {
            weights.extend(arrays.drain().map(|(name, own)| (format!("{prefix}{name}"), own)));
        }
        self.memory.store(&mut weights);
        ModelFile { description, weights }.save(path.as_ref(), KIND)
    }

    /// The device that it lives on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// How many trajectories it can denoise at once with a tape.
    pub fn micro_batch(&self) -> usize {
        self.network().0.micro_batch(self.gpu())
    }

    /// The guidance of `kind` that was tuned for this prior, or else the default.
    pub fn guidance(&self, kind: GuidanceKind) -> GuidanceSettings {
        let tuned = self.description.tuned.get(&kind).copied();
        tuned.unwrap_or_else(|| GuidanceSettings::default_for(kind))
    }

    /// The estimate of clean, normalised trajectories from ones with noise of level `sigma`.
    pub fn denoise(&self, noisy: &Tensor, sigma: f64) -> Tensor {
        let sigma = Tensor::new(self.gpu(), &vec![1; noisy.shape().len()], &[sigma as f32]);
        let (network, weights) = self.network();
        denoise(network, weights, noisy, &sigma)
    }
}
