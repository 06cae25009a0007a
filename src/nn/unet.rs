//! The U-Net over space-time, with time as one more axis of the image.
//!
//! On a plane, time is never downsampled, and attention runs over space and then over time.

use anyhow::{Result, ensure};
use itertools::izip;
use serde::{Deserialize, Serialize};

use super::layers::GROUP_SIZE;
use super::{Conv, Init, Linear, Parameters, ResidualBlock, Scope, SelfAttention};
use crate::gpu::Gpu;
use crate::tensor::{Tensor, checkpoint};

/// The noise level enters as the sine and cosine of this many multiples of it.
const FREQUENCIES: usize = 8;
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
        let inputs = [&[h.clone(), condition.clone()], &w[self.weights.clone()]].concat();
        let (stage, earlier) = (self.clone(), w[..self.weights.start].to_vec());
        checkpoint(&inputs, move |inputs| {
            stage.forward(&[&earlier, &inputs[2..]].concat(), &inputs[0], &inputs[1])
        })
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
    embedding: [Linear; 2],
    stem: Conv,
    positions: Option<usize>,
    levels: Vec<Level>,
    head: Conv,
    /// Along time and each axis of space: the points per cell, and the cells of each level.
    patch: Vec<usize>,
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
        let folded = fields * patch.iter().product::<usize>();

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
            embedding: [
                Linear::new(p, "embedding0", &[2 * FREQUENCIES, *embedding], Init::Random),
                Linear::new(p, "embedding1", &[*embedding; 2], Init::Random),
            ],
            stem: Conv::same(p, "stem", axes, [folded, channels[0]], Init::Random),
            positions: shape.positions.then(|| p.declare("positions".into(), &finest, Init::Zeros)),
            levels: (0..channels.len()).map(|index| level(index, p)).collect(),
            head: Conv::same(p, "head", axes, [channels[0], folded], Init::Zeros),
            parameters,
            patch,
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
        let taps = 3usize.pow(self.patch.len() as u32);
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
        let condition = self.embed(w, noise);
        let mut h = self.stem.forward(w, &self.fold(x), None);
        if let Some(positions) = self.positions {
            h = h + &w[positions];
        }
        let too_large = x.shape()[0] * self.kept_bytes() > x.gpu().activation_budget();
        let run_stage = if too_large { Stage::forward_checkpointed } else { Stage::forward };
        let run = |stages: &[Stage], h| {
            stages.iter().fold(h, |h, stage| run_stage(stage, w, &h, &condition))
        };
        let h = descend(&self.levels, w, h, &run);
        self.unfold(&self.head.forward(w, &h, None), x.shape())
    }

    fn embed(&self, w: &[Tensor], noise: &Tensor) -> Tensor {
        let frequencies: [f32; FREQUENCIES] = std::array::from_fn(|i| 1.5f32.powi(i as i32));
        let angles = noise.reshape(&[noise.size(), 1])
            * Tensor::new(noise.gpu(), &[FREQUENCIES], &frequencies);
        let features = Tensor::concat(&[angles.cos(), angles.sin()], 1);
        self.embedding.iter().fold(features, |h, layer| layer.forward(w, &h, None).silu())
    }

    /// `[sample, cell, point, cell, point, ..., field]`, and the order that puts the cells first.
    fn split_shape(&self, samples: usize, fields: usize) -> (Vec<usize>, Vec<usize>) {
        let pairs =
            izip!(&self.cells[0], &self.patch).flat_map(|(&cells, &points)| [cells, points]);
        let shape: Vec<usize> = [samples].into_iter().chain(pairs).chain([fields]).collect();
        let last = shape.len() - 1;
        let order =
            [0].into_iter().chain((1..last).step_by(2)).chain((2..last).step_by(2)).chain([last]);
        (shape, order.collect())
    }

    /// Pads `x` to whole cells, and moves each cell's points into its channels.
    fn fold(&self, x: &Tensor) -> Tensor {
        let padded = (0..self.patch.len()).fold(x.clone(), |x, axis| {
            x.pad(axis + 1, 0, self.cells[0][axis] * self.patch[axis] - x.shape()[axis + 1])
        });
        let (samples, fields) = (x.shape()[0], x.channels());
        let (split, order) = self.split_shape(samples, fields);
        let channels = fields * self.patch.iter().product::<usize>();
        padded
            .reshape(&split)
            .permute(&order)
            .reshape(&[&[samples], &self.cells[0][..], &[channels]].concat())
    }

    /// The inverse of `fold`, back to `shape`.
    fn unfold(&self, h: &Tensor, shape: &[usize]) -> Tensor {
        let (samples, fields) = (shape[0], shape[shape.len() - 1]);
        let (split, order) = self.split_shape(samples, fields);
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        let points = izip!(&self.cells[0], &self.patch).map(|(cells, points)| cells * points);
        let padded: Vec<usize> = [samples].into_iter().chain(points).chain([fields]).collect();
        let h = h.reshape(&Vec::from_iter(order.iter().map(|&axis| split[axis])));
        let whole = h.permute(&inverse).reshape(&padded);
        (1..shape.len() - 1).fold(whole, |x, axis| x.slice(axis, 0..shape[axis]))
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
