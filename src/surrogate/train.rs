//! Training a surrogate on pairs.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::encoding::{Batch, Part};
use super::{
    Calibration, Changes, Description, Encoding, Method, Mirror, Size, Surrogate, SurrogateRecipe,
    conditioned,
};
use crate::data::{LazyPairs, Pairs};
use crate::gpu::Gpu;
use crate::nn::{self, Budget, DiT, Domain, Objective, cell_centres};
use crate::ops::Random;
use crate::progress::Progress;
use crate::tensor::Tensor;

const DEFAULT_SECONDS: f64 = 600.0;
/// One pair in this many is held out, up to a most. They choose the weights, and scale the spread.
const HELD_OUT_EVERY: usize = 20;
const MOST_HELD_OUT: usize = 64;

/// How to train a surrogate.
#[derive(Clone, Debug, Default)]
pub struct TrainOptions {
    /// The network's size, unless a recipe is given.
    pub size: Size,
    /// The objective and the ensemble, unless a recipe is given.
    pub method: Method,
    /// All hyperparameters.
    pub recipe: Option<SurrogateRecipe>,
    /// Parts of the recipe to change or switch off.
    pub changes: Changes,
    /// How long to train: by default the recipe's epochs, or ten minutes if it has none.
    pub budget: Option<Budget>,
    /// Seeds the weights, the order of samples and the noise.
    pub seed: u64,
}

struct Solving<'a> {
    recipe: &'a SurrogateRecipe,
    encoding: &'a Encoding,
    network: &'a DiT,
    gpu: &'a Gpu,
    pairs: &'a LazyPairs<'a>,
    identity: Map<String, Value>,
    /// The samples to train on, and then the held-out ones.
    order: Vec<usize>,
    held_out: usize,
    /// The points of a sample, and how many of them the network sees at once.
    points: [usize; 2],
    /// The finest lattice of the noise, and on a grid the places of its points.
    lattice: (Vec<usize>, Option<Tensor>),
}

impl Objective for Solving<'_> {
    fn samples(&self) -> [usize; 2] {
        [self.order.len() - self.held_out, self.held_out]
    }

    fn micro_batch(&self) -> usize {
        self.network.micro_batch(self.gpu, self.points[1])
    }

    fn inputs(&self, samples: &[usize], random: &Random) -> Result<Vec<Tensor>> {
        let [all, seen] = self.points;
        let part = |(place, &sample): (usize, &usize)| {
            let random = &mut random.on_host(place);
            let is_held_out = sample >= self.samples()[0];
            let mirror = if is_held_out {
                Mirror::default()
            } else {
                self.encoding.mirror.random_part(random)
            };
            let points = match seen < all {
                true => rand::seq::index::sample(random, all, seen).into_vec(),
                false => mirror.points(self.pairs.extents()),
            };
            Part { sample: place, points, mirror }
        };
        let parts = Vec::from_iter(samples.iter().enumerate().map(part));
        let pairs = self.pairs.read(&Vec::from_iter(samples.iter().map(|&own| self.order[own])))?;
        let batch = self.encoding.problems(self.gpu, &pairs, &parts);
        let solutions = self.encoding.solutions(self.gpu, pairs.solutions()?, &parts);
        Ok([solutions, batch.input].into_iter().chain(batch.places).collect())
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor {
        let batch = Batch { input: inputs[1].clone(), places: inputs.get(2).cloned() };
        let (extents, centres) = &self.lattice;
        let places = batch.places.as_ref().or(centres.as_ref()).expect("a grid or a cloud");
        let network = conditioned(self.network, weights, &batch);
        self.recipe.process.random_loss(network, &inputs[0], (places, extents), random)
    }

    fn identity(&self) -> Map<String, Value> {
        self.identity.clone()
    }
}

/// A cloud counts as the lattice that has as many points.
fn lattice(gpu: &Gpu, domain: &Domain, points: usize) -> (Vec<usize>, Option<Tensor>) {
    match *domain {
        Domain::Grid(ref extents) => (extents.clone(), Some(cell_centres(gpu, extents))),
        Domain::Cloud(axes) => {
            (vec![(points as f64).powf(1.0 / axes as f64).round() as usize; axes], None)
        }
    }
}

impl Surrogate {
    /// Trains a surrogate to give the output of `pairs` from their input. They are [`Pairs`], or
    /// [`LazyPairs`] that need not fit in memory.
    pub fn train<'a>(
        gpu: &Gpu,
        pairs: impl Into<LazyPairs<'a>>,
        options: &TrainOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let pairs = &pairs.into().made_direct()?;
        let (mut encoding, digest) = Encoding::of(pairs)?;
        let (begun, begun_budget) = nn::unfinished(progress)?.unzip();
        let (samples, points) = (pairs.samples(), pairs.extents().iter().product());
        let seconds = match options.budget {
            Some(Budget::Seconds(seconds)) => seconds,
            _ => DEFAULT_SECONDS,
        };
        let chosen =
            || SurrogateRecipe::choose(options, gpu, &encoding, [samples, points], seconds);
        let recipe =
            options.changes.applied_to(options.recipe.clone().or(begun).unwrap_or_else(chosen));
        recipe.check()?;
        if recipe.mirrors {
            encoding.find_mirror(pairs)?;
        }
        let network = encoding.network(&recipe.network);
        let seen = recipe.part_size(&encoding.domain, points);
        progress.note(&format!(
            "network: {} blocks of width {} on {} tokens, {} parameters, batches of {}, {} kinds of mirror image",
            recipe.network.depth,
            recipe.network.width,
            network.tokens(seen),
            network.parameters().size(),
            recipe.training.batch,
            encoding.mirror.count()
        ));

        // They are spread through the file, which may be sorted.
        let count = samples.div_ceil(HELD_OUT_EVERY).min(MOST_HELD_OUT).min(samples - 1);
        let held_out = Vec::from_iter((0..count).map(|i| (2 * i + 1) * samples / (2 * count)));
        let order =
            (0..samples).filter(|sample| !held_out.contains(sample)).chain(held_out.clone());
        let request = format!("{:?}", (options.size, options.method, options.changes));
        let identity = [
            ("dataset", json!(digest)),
            ("preset or method", json!(request)),
            ("recipe", json!(recipe)),
        ];
        let objective = Solving {
            recipe: &recipe,
            encoding: &encoding,
            network: &network,
            gpu,
            pairs,
            identity: identity.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            order: order.collect(),
            held_out: count,
            points: [points, seen],
            lattice: lattice(gpu, &encoding.domain, points),
        };
        let training = &recipe.training;
        let budget =
            options.budget.or(begun_budget).unwrap_or(training.usual_budget(samples, seconds));
        let start = network.parameters().initialise(gpu, options.seed);
        let trained = nn::train(&objective, start, training, budget, options.seed, progress)?;
        gpu.release_idle();

        let description =
            Description { recipe, encoding, calibration: None, training: trained.report };
        let mut surrogate = Self { description, network, weights: trained.weights };
        if surrogate.recipe().ensemble.calibrate && count > 0 {
            let calibration =
                surrogate.calibrate(&pairs.read(&held_out)?, options.seed, progress)?;
            surrogate.description.calibration = Some(calibration);
        }
        Ok(surrogate)
    }

    fn calibrate(
        &self,
        held_out: &Pairs,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Calibration> {
        let [estimate, variances] =
            self.shared_estimate(held_out, &self.recipe().ensemble, (seed, 0), &|done| {
                progress.update("calibrating", done)
            })?;
        let errors = estimate - held_out.solutions()?;
        let channels = Pairs::channels(&errors);
        let table = (errors.len() / channels, channels);
        Ok(Calibration::fit(errors.to_shape(table)?.view(), variances.to_shape(table)?.view()))
    }
}
