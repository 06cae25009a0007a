//! The U-Net over space-time, with time as one more axis of the image.
//!
//! On a plane, time is never downsampled, and attention runs over space and then over time.

use anyhow::{Result, ensure};
use itertools::izip;
use serde::{Deserialize, Serialize};

use super::layers::{GROUP_SIZE, LevelEmbedding, checkpointed};
use super::patches::Patches;
use super::{Conv, Init, Linear, Parameters, ResidualBlock, Scope, SelfAttention};
use crate::gpu::Gpu;
use crate::tensor::Tensor;

/// The finest levels have too many cells for attention.
const LEVELS_WITHOUT_ATTENTION: usize = 2;

/// The size of a U-Net.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UNetShape {
    /// The channels at each level, finest first, in multiples of eight.
    pub channels: Vec<usize>,
    /// The residual blocks of each level, on the way down and again on the way up.
    pub blocks: usize,
    /// The channels of the noise level's embedding.
    pub embedding: usize,
    /// How many points along each axis of space are folded into the channels of one cell.
    pub patch: usize,
    /// Whether each cell has a learnt bias, which tells the network where it is.
    pub positions: bool,
}

impl UNetShape {
    /// Fails unless a network of this shape can be built.
    pub fn check(&self) -> Result<()> {
        let groups =
            |&channels: &usize| (1..=4096).contains(&channels) && channels % GROUP_SIZE == 0;
        ensure!(
            (1..=8).contains(&self.channels.len()) && self.channels.iter().all(groups),
            "a network has 1 to 8 levels, each with a multiple of {GROUP_SIZE} channels up to 4096"
        );
        ensure!(
            [self.blocks, self.patch].iter().all(|n| (1..=64).contains(n))
                && (1..=4096).contains(&self.embedding),
            "a network's blocks and patch are 1 to 64, and its embedding 1 to 4096"
        );
        Ok(())
    }
}

/// A residual block, with attention after it at the coarse levels.
#[derive(Clone)]
struct Stage {
    block: ResidualBlock,
    attention: Vec<SelfAttention>,
    /// Its places in the list of weights.
    weights: std::ops::Range<usize>,
}

impl Stage {
    /// Declares a stage for a level with the given `cells`.
    fn new(
        p: &mut Parameters,
        name: &str,
        cells: &[usize],
        [width, embedding]: [usize; 2],
        attends: bool,
    ) -> Self {
        let first = p.count();
        let block = ResidualBlock::new(p, name, cells.len(), width, embedding);
        let scopes = match cells {
            _ if !attends => vec![],
            [_, _] => vec![("attention", Scope::All)],
            _ => vec![("space", Scope::Space), ("time", Scope::Time(cells[0]))],
        };
        let declare =
            |(part, scope)| SelfAttention::new(p, &format!("{name}.{part}"), width, scope);
        let attention = scopes.into_iter().map(declare).collect();
        Self { block, attention, weights: first..p.count() }
    }

    fn forward(&self, w: &[Tensor], h: &Tensor, condition: &Tensor) -> Tensor {
        let h = self.block.forward(w, h, condition);
        self.attention.iter().fold(h, |h, attention| attention.forward(w, &h))
    }

    /// As `forward`, but a tape keeps only the input, and runs the stage again when it unwinds.
    fn forward_checkpointed(&self, w: &[Tensor], h: &Tensor, condition: &Tensor) -> Tensor {
        let stage = self.clone();
        checkpointed(w, self.weights.clone(), h, condition, move |w, h, c| stage.forward(w, h, c))
    }
}

/// A level's way down to the next and back.
#[derive(Clone)]
struct Crossing {
    factors: Vec<usize>,
    down: Conv,
    up: Linear,
    skip: Linear,
}

#[derive(Clone)]
struct Level {
    encoder: Vec<Stage>,
    /// The coarsest level has none.
    crossing: Option<Crossing>,
    decoder: Vec<Stage>,
}

/// A U-Net from `[sample, t, space..., field]` and a noise level per sample to the same shape.
pub struct UNet {
    parameters: Parameters,
    embedding: LevelEmbedding,
    stem: Conv,
    positions: Option<usize>,
    levels: Vec<Level>,
    head: Conv,
    patches: Patches,
    /// The cells of each level, along time and each axis of space.
    cells: Vec<Vec<usize>>,
    shape: UNetShape,
}

impl UNet {
    /// Declares a network for `fields` on a grid of `extents`, time first. Any extents work: the
    /// input is padded to what the levels divide.
    pub fn new(shape: &UNetShape, extents: &[usize], fields: usize) -> Self {
        let UNetShape { channels, embedding, .. } = shape;
        let axes = extents.len();
        let patch: Vec<usize> =
            (0..axes).map(|axis| if axis == 0 { 1 } else { shape.patch }).collect();
        let cells = level_extents(extents, &patch, channels.len());
        let patches = Patches { cells: cells[0].clone(), points: patch };
        let folded = fields * patches.size();

        let mut parameters = Parameters::default();
        let p = &mut parameters;
        let level = |index: usize, p: &mut Parameters| {
            let width = channels[index];
            let stages = |side: &str, attends: bool, p: &mut Parameters| {
                let stage = |number| {
                    let name = format!("level{index}.{side}{number}");
                    Stage::new(p, &name, &cells[index], [width, *embedding], attends)
                };
                (0..shape.blocks).map(stage).collect()
            };
            let attends = index >= LEVELS_WITHOUT_ATTENTION;
            let encoder = stages("encoder", attends, p);
            let crossing = channels.get(index + 1).map(|&coarse| {
                let factors: Vec<usize> =
                    izip!(&cells[index], &cells[index + 1]).map(|(a, b)| a / b).collect();
                Crossing {
                    down: Conv::shrinking(
                        p,
                        &format!("level{index}.down"),
                        &factors,
                        [width, coarse],
                    ),
                    up: Linear::new(p, &format!("level{index}.up"), &[coarse, width], Init::Random),
                    skip: Linear::new(p, &format!("level{index}.skip"), &[width; 2], Init::Random),
                    factors,
                }
            });
            let decoder = stages("decoder", attends && crossing.is_some(), p);
            Level { encoder, crossing, decoder }
        };
        let finest = [&cells[0][..], &channels[..1]].concat();
        Self {
            embedding: LevelEmbedding::new(p, *embedding),
            stem: Conv::same(p, "stem", axes, [folded, channels[0]], Init::Random),
            positions: shape.positions.then(|| p.declare("positions".into(), &finest, Init::Zeros)),
            levels: (0..channels.len()).map(|index| level(index, p)).collect(),
            head: Conv::same(p, "head", axes, [channels[0], folded], Init::Zeros),
            parameters,
            patches,
            cells,
            shape: shape.clone(),
        }
    }

    /// What it needs weights for.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The values in each level's activations for one sample, with that level's channels.
    fn activations(&self) -> impl Iterator<Item = (usize, usize)> {
        izip!(&self.cells, &self.shape.channels)
            .map(|(cells, &c)| (cells.iter().product::<usize>() * c, c))
    }

    /// Roughly the floating-point operations of one sample's forward pass.
    pub fn work(&self) -> f64 {
        let taps = 3usize.pow(self.patches.points.len() as u32);
        let convolutions = 4 * self.shape.blocks;
        self.activations().map(|(values, c)| (2 * convolutions * taps * c * values) as f64).sum()
    }

    /// Roughly the bytes that a tape keeps for one sample. A block keeps four activations, and an
    /// attention layer six.
    fn kept_bytes(&self) -> usize {
        let per_stage = |stage: &Stage| 4 + 6 * stage.attention.len();
        let per_level = |level: &Level| {
            6 + level.encoder.iter().chain(&level.decoder).map(per_stage).sum::<usize>()
        };
        izip!(&self.levels, self.activations())
            .map(|(level, (values, _))| 4 * values * per_level(level))
            .sum()
    }

    /// How many samples can go through the network at once with a tape.
    pub fn micro_batch(&self, gpu: &Gpu) -> usize {
        // Attention makes an activation three times the size of its input.
        let largest = self.activations().enumerate().map(|(level, (values, _))| {
            values * if level >= LEVELS_WITHOUT_ATTENTION { 3 } else { 1 }
        });
        (gpu.activation_budget() / self.kept_bytes())
            .min(gpu.max_binding() / (4 * largest.max().unwrap_or(1)))
            .max(1)
    }

    /// Runs the network on `x` at the noise levels `noise`, one number per sample.
    pub fn forward(&self, w: &[Tensor], x: &Tensor, noise: &Tensor) -> Tensor {
        let condition = self.embedding.forward(w, noise);
        let mut h = self.stem.forward(w, &self.patches.fold(x), None);
        if let Some(positions) = self.positions {
            h = h + &w[positions];
        }
        let too_large = x.shape()[0] * self.kept_bytes() > x.gpu().activation_budget();
        let run_stage = if too_large { Stage::forward_checkpointed } else { Stage::forward };
        let run = |stages: &[Stage], h| {
            stages.iter().fold(h, |h, stage| run_stage(stage, w, &h, &condition))
        };
        let h = descend(&self.levels, w, h, &run);
        self.patches.unfold(&self.head.forward(w, &h, None), x.shape())
    }
}

/// Runs the first of `levels`, and between its encoder and decoder all the coarser ones.
fn descend(
    levels: &[Level],
    w: &[Tensor],
    h: Tensor,
    run: &dyn Fn(&[Stage], Tensor) -> Tensor,
) -> Tensor {
    let Level { encoder, crossing, decoder } = &levels[0];
    let mut h = run(encoder, h);
    if let Some(Crossing { factors, down, up, skip }) = crossing {
        let coarse = descend(&levels[1..], w, down.forward(w, &h, None), run);
        // One linear map of the two paths joined, with the coarse half done before upsampling.
        h = skip.forward(w, &h, Some(&up.forward(w, &coarse, None).upsample(factors)));
    }
    run(decoder, h)
}

/// The cells along each axis at each level. An axis is halved for as long as it has four cells.
fn level_extents(extents: &[usize], patch: &[usize], levels: usize) -> Vec<Vec<usize>> {
    let along = |axis: usize, level: usize| {
        let cells = extents[axis].div_ceil(patch[axis]);
        let most = if axis == 0 && extents.len() > 2 { 0 } else { levels - 1 };
        let halvings = (cells.ilog2() as usize).saturating_sub(1).min(most);
        cells.next_multiple_of(1 << halvings) >> level.min(halvings)
    };
    (0..levels).map(|level| (0..extents.len()).map(|axis| along(axis, level)).collect()).collect()
}
