//! A surrogate's hyperparameters, and how they are chosen from the data and the device.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Encoding, Ensemble, Merge, TrainOptions};
use crate::diffusion::{Loss, Prediction, Process};
use crate::gpu::Gpu;
use crate::nn::{AdamSettings, Budget, DiTShape, Domain, Schedule, TrainingRecipe};

/// `auto` takes the largest network that can see this many samples in the time allowed.
const ENOUGH_SAMPLES: f64 = 60_000.0;
/// In longer runs a network begins to learn its pairs by heart, and mirror images help.
const MANY_EPOCHS: f64 = 50.0;
/// Attention's cost grows with the square of this.
const MOST_TOKENS: usize = 16_384;
/// The sizes that `auto` tries: depth, width, heads, and the most tokens.
const LADDER: [[usize; 4]; 6] = [
    [4, 64, 4, 128],
    [4, 128, 4, 128],
    [6, 128, 4, 320],
    [8, 256, 8, 320],
    [12, 384, 6, 1024],
    [12, 768, 12, 1024],
];

/// The size of a transformer. From S up they are those of Peebles and Xie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    /// The largest that the device can train well in the time allowed.
    #[default]
    Auto,
    /// 4 blocks of width 64.
    Xs,
    /// 12 blocks of width 384.
    S,
    /// 12 blocks of width 768.
    B,
    /// 24 blocks of width 1024.
    L,
    /// 28 blocks of width 1152.
    Xl,
}

/// What is trained for, and how draws are merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Predicts the solution under plain noise, and takes its spread from draws of two steps.
    #[default]
    Auto,
    /// Predicts annealed multi-scale noise, and takes the median of aligned draws.
    Paper,
}

/// All of a surrogate's hyperparameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SurrogateRecipe {
    /// The most points of a cloud that the network sees together.
    pub points: usize,
    /// Whether training on a grid also shows the mirror images that the pairs allow.
    pub mirrors: bool,
    /// The network.
    pub network: DiTShape,
    /// The noise and the loss.
    pub process: Process,
    /// The optimiser.
    pub training: TrainingRecipe,
    /// How it predicts unless told otherwise.
    pub ensemble: Ensemble,
}

/// Departures from a recipe. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// What the network predicts.
    pub prediction: Option<Prediction>,
    /// The measure of its error.
    pub loss: Option<Loss>,
    /// The layers of training's noise.
    pub scales: Option<usize>,
    /// Whether the coarse ones fade with the time.
    pub annealed: Option<bool>,
    /// The points along each axis of a token.
    pub patch: Option<usize>,
    /// Whether training shows mirror images.
    pub mirrors: Option<bool>,
}

impl Changes {
    pub(super) fn applied_to(self, mut recipe: SurrogateRecipe) -> SurrogateRecipe {
        let process = &mut recipe.process;
        process.prediction = self.prediction.unwrap_or(process.prediction);
        process.loss = self.loss.unwrap_or(process.loss);
        process.scales = self.scales.unwrap_or(process.scales);
        process.annealed = self.annealed.unwrap_or(process.annealed);
        recipe.mirrors = self.mirrors.unwrap_or(recipe.mirrors);
        recipe.network.patch = self.patch.unwrap_or(recipe.network.patch);
        recipe
    }
}

impl Method {
    /// Its noise and loss.
    pub fn process(self) -> Process {
        let paper = Process {
            prediction: Prediction::Noise,
            loss: Loss::Both,
            scales: 3,
            strength: 0.9,
            annealed: true,
        };
        match self {
            Self::Paper => paper,
            Self::Auto => Process { prediction: Prediction::Solution, scales: 1, ..paper },
        }
    }

    fn ensemble(self, predicts_noise: bool) -> Ensemble {
        let auto =
            Ensemble { draws: 4, steps: 2, align: false, merge: Merge::Direct, calibrate: true };
        match self {
            Self::Paper => Ensemble {
                draws: 10,
                steps: 10,
                align: true,
                merge: Merge::Median,
                calibrate: false,
            },
            Self::Auto if predicts_noise => Ensemble { steps: 10, merge: Merge::Mean, ..auto },
            Self::Auto => auto,
        }
    }
}

/// The smallest patch that gives at most `tokens`. Noise cannot be compressed, so a network that
/// predicts it gets a smaller one still, until a token has room for its values.
fn patch_for(extents: &[usize], tokens: usize, room: Option<usize>) -> usize {
    let count = |patch: usize| extents.iter().map(|n| n.div_ceil(patch)).product::<usize>();
    let points = |patch: usize| extents.iter().map(|&n| n.min(patch)).product::<usize>();
    let mut patch = (1..).find(|&patch| count(patch) <= tokens).unwrap_or(1);
    while patch > 1
        && room.is_some_and(|room| points(patch) > room)
        && count(patch - 1) <= MOST_TOKENS
    {
        patch -= 1;
    }
    patch
}

impl SurrogateRecipe {
    /// The recipe for `samples` pairs of `points` each, given `seconds` to train.
    pub(super) fn choose(
        options: &TrainOptions,
        gpu: &Gpu,
        encoding: &Encoding,
        [samples, points]: [usize; 2],
        seconds: f64,
    ) -> Self {
        let (method, is_cpu) = (options.method, gpu.summary().is_cpu);
        let predicts_noise =
            options.changes.prediction.unwrap_or(method.process().prediction) == Prediction::Noise;
        let sized = |[depth, width, heads, tokens]: [usize; 4]| {
            let room = predicts_noise.then_some(width / 2 / encoding.channels()[1]);
            let patch = match &encoding.domain {
                Domain::Grid(extents) => patch_for(extents, tokens, room),
                Domain::Cloud(_) => 1,
            };
            // Wider layers need smaller steps.
            let peak = 3e-3 * (64.0 / width as f64).powf(0.75);
            let schedule = Schedule { peak, last: peak / 100.0, warm_up: 50, hold: 0.3 };
            Self {
                points: if method == Method::Paper { MOST_TOKENS } else { tokens },
                mirrors: false,
                network: DiTShape { depth, width, heads, patch },
                process: method.process(),
                training: TrainingRecipe {
                    adam: AdamSettings { betas: [0.9, 0.99], clip: 0.0, ..Default::default() },
                    ..TrainingRecipe::new(samples.min(if is_cpu { 16 } else { 32 }), schedule)
                },
                ensemble: method.ensemble(predicts_noise),
            }
        };
        let tokens = if is_cpu { 128 } else { 1024 };
        let samples_in_time = |recipe: &Self| {
            let work =
                encoding.network(&recipe.network).work(recipe.part_size(&encoding.domain, points));
            seconds * gpu.nominal_speed() / (3.0 * work)
        };
        let affordable = |recipe: &Self| samples_in_time(recipe) >= ENOUGH_SAMPLES;
        let recipe = match options.size {
            Size::Auto => {
                LADDER.map(sized).into_iter().rfind(affordable).unwrap_or(sized(LADDER[0]))
            }
            Size::Xs => sized([4, 64, 4, tokens]),
            Size::S => sized([12, 384, 6, tokens]),
            Size::B => sized([12, 768, 12, tokens]),
            Size::L => sized([24, 1024, 16, tokens]),
            Size::Xl => sized([28, 1152, 16, tokens]),
        };
        let seen = match options.budget {
            Some(Budget::Steps(steps)) => steps as f64 * recipe.training.batch as f64,
            _ => samples_in_time(&recipe),
        };
        Self { mirrors: method == Method::Auto && seen >= MANY_EPOCHS * samples as f64, ..recipe }
    }

    /// Fails unless a surrogate can be built on it.
    pub fn check(&self) -> Result<()> {
        ensure!(
            (1..=MOST_TOKENS).contains(&self.points),
            "a recipe's points are 1 to {MOST_TOKENS}"
        );
        self.network.check()
    }

    /// How many of a sample's `points` the network sees together.
    pub(super) fn part_size(&self, domain: &Domain, points: usize) -> usize {
        if matches!(domain, Domain::Cloud(_)) { points.min(self.points) } else { points }
    }
}
