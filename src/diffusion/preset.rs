//! Ready-made sizes and schedules for the prior.

use serde::{Deserialize, Serialize};

use crate::assets;
use crate::data::Dataset;
use crate::gpu::Gpu;
use crate::nn::{AdamSettings, Schedule, TrainingRecipe, UNet, UNetShape};

/// `auto` takes the largest network that can see this many samples in the time allowed. A smaller
/// one trained for longer does better than a larger one cut short.
const ENOUGH_SAMPLES: f64 = 80_000.0;

/// A batch is cut down until a step takes about this long.
const STEP_SECONDS: f64 = 0.2;

/// A network and how to train it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriorRecipe {
    /// The network.
    pub network: UNetShape,
    /// Its training.
    pub training: TrainingRecipe,
}

/// A rule for choosing a [`PriorRecipe`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// The largest network that the device can train well in the time allowed.
    #[default]
    Auto,
    /// A network that two processor cores train in minutes.
    Small,
    /// The paper's Table 6.
    Paper,
}

impl Preset {
    /// The recipe for `data` on `gpu`, given `seconds` to train.
    pub fn recipe(self, gpu: &Gpu, data: &Dataset, seconds: f64) -> PriorRecipe {
        let sizes = ladder(data);
        let work =
            |shape: &UNetShape| UNet::new(shape, &data.grid.extents(), data.fields.len()).work();
        let network = match self {
            Self::Paper => return paper_recipe(data),
            Self::Small => &sizes[0],
            Self::Auto => {
                let affordable = |shape: &&UNetShape| {
                    3.0 * work(shape) * ENOUGH_SAMPLES <= seconds * gpu.nominal_speed()
                };
                sizes.iter().rfind(affordable).unwrap_or(&sizes[0])
            }
        };
        // Wider layers need smaller steps.
        let peak = 0.02 / (network.channels[0] as f64).sqrt();
        // A large sample averages enough noise by itself, and then more steps do more good.
        let full_batch = if gpu.summary().is_cpu { 16 } else { 32 };
        let affordable = STEP_SECONDS * gpu.nominal_speed() / (3.0 * work(network));
        let schedule = Schedule { peak, last: peak / 100.0, warm_up: 50, hold: 0.3 };
        let training = TrainingRecipe {
            adam: AdamSettings { betas: [0.9, 0.99], ..Default::default() },
            ..TrainingRecipe::new((affordable as usize).clamp(2, full_batch), schedule)
        };
        PriorRecipe { network: network.clone(), training }
    }
}

/// The paper's two networks for the plane differ only in their schedules.
fn paper_recipe(data: &Dataset) -> PriorRecipe {
    let name = if data.grid.space.len() == 1 { "burgers" } else { "shallow-water" };
    let text = assets::built_in(&assets::RECIPES, name).expect("the recipe is built in");
    let mut recipe: toml::Table = text.parse().expect("the built-in recipe parses");
    recipe.remove("prior").and_then(|prior| prior.try_into().ok()).expect("it has a prior")
}

/// Networks for `data`, from the smallest up.
fn ladder(data: &Dataset) -> Vec<UNetShape> {
    let longest = data.grid.points().into_iter().max().unwrap_or(1);
    // Few cells across, unless that folds more values into a cell than it has channels for.
    let across = if data.grid.space.len() == 1 { 32 } else { 16 };
    let mut patch = (longest / across).clamp(1, 8);
    while patch > 1 && patch.pow(data.grid.space.len() as u32) * data.fields.len() > 12 {
        patch -= 1;
    }
    let sizes = [
        ([16, 32, 32], patch),
        ([32, 48, 64], patch),
        ([32, 64, 96], patch.div_ceil(2)),
        ([64, 96, 128], patch.div_ceil(2)),
        ([64, 128, 256], 1),
    ];
    let shape = |(channels, patch): ([usize; 3], usize)| UNetShape {
        channels: channels.to_vec(),
        blocks: 1,
        embedding: channels[1].min(64),
        patch,
        positions: true,
    };
    sizes.map(shape).to_vec()
}
