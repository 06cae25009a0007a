//! The diffusion transformer of Peebles and Xie (2023), with AdaLN-Zero blocks.
//!
//! A token is a patch of a grid or one point of a cloud. Either way it is placed by its coordinates.

use std::f32::consts::PI;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::layers::{FREQUENCIES, LevelEmbedding, checkpointed, waves};
use super::patches::Patches;
use super::{Init, Linear, Parameters};
use crate::gpu::Gpu;
use crate::ops::Activation;
use crate::tensor::Tensor;

/// A block's perceptron is this many times as wide as the block.
const EXPANSION: usize = 4;
/// A tape keeps about this many activations of a block's width for each token.
const KEPT_PER_BLOCK: usize = 18;
/// A cloud's positions resolve detail as a grid of this many tokens across does.
const CLOUD_ACROSS: usize = 32;
/// Positions start larger than values, so that attention finds a token's neighbours early.
const POSITION_GAIN: f64 = 4.0;
/// Stretches times in (0, 1] over the range that the embedding resolves.
const TIME_GAIN: f64 = 4.0;

/// The size of a transformer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiTShape {
    /// The number of blocks.
    pub depth: usize,
    /// The channels of a token.
    pub width: usize,
    /// The heads of attention.
    pub heads: usize,
    /// The points along each axis of a grid that make one token. A cloud ignores it.
    pub patch: usize,
}

impl DiTShape {
    /// Fails unless a network of this shape can be built.
    pub fn check(&self) -> Result<()> {
        let Self { depth, width, heads, patch } = *self;
        ensure!(
            [depth, heads, patch].iter().all(|n| (1..=4096).contains(n))
                && (1..=128 * heads).contains(&width)
                && width.is_multiple_of(4 * heads),
            "a transformer's depth, heads and patch are 1 to 4096, and its width gives each head \
             a multiple of 4 channels, up to 128"
        );
        Ok(())
    }
}

/// Where a transformer's values lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Domain {
    /// On a grid or a structured mesh, with this many points along each axis.
    Grid(Vec<usize>),
    /// At any number of points, each with this many coordinates.
    Cloud(usize),
}

/// The centres of the cells of a lattice on the unit cube, as `[1, cell, axis]`.
pub fn cell_centres(gpu: &Gpu, extents: &[usize]) -> Tensor {
    let centres = ndarray::indices(extents).into_iter().flat_map(|cell| {
        (0..extents.len()).map(move |axis| (cell[axis] as f32 + 0.5) / extents[axis] as f32)
    });
    Tensor::new(gpu, &[1, extents.iter().product(), extents.len()], &Vec::from_iter(centres))
}

#[derive(Clone)]
struct Block {
    modulation: Linear,
    qkv: Linear,
    mix: Linear,
    expand: Linear,
    contract: Linear,
    heads: usize,
    /// Its places in the list of weights.
    weights: Range<usize>,
}

impl Block {
    fn new(p: &mut Parameters, name: &str, &DiTShape { width, heads, .. }: &DiTShape) -> Self {
        let first = p.count();
        let mut linear = |part: &str, [from, to]: [usize; 2], init| {
            Linear::new(p, &format!("{name}.{part}"), &[from * width, to * width], init)
        };
        Self {
            // The gates start at zero, so the block starts as the identity.
            modulation: linear("modulation", [1, 6], Init::Zeros),
            qkv: linear("qkv", [1, 3], Init::Random),
            mix: linear("mix", [1, 1], Init::Random),
            expand: linear("expand", [1, EXPANSION], Init::Random),
            contract: linear("contract", [EXPANSION, 1], Init::Random),
            heads,
            weights: first..p.count(),
        }
    }

    fn forward(&self, w: &[Tensor], h: &Tensor, condition: &Tensor) -> Tensor {
        let [samples, _, width] = h.dims();
        // A scale, a shift and a gate for each of the two branches.
        let modulation = self.modulation.forward(w, condition, None);
        let branch = |h: &Tensor, first: usize, layers: &dyn Fn(Tensor) -> Tensor| {
            let part = |from, to| modulation.slice(1, (first + from) * width..(first + to) * width);
            let gate = part(2, 3).reshape(&[samples, 1, width]);
            layers(h.layer_norm(&part(0, 2), Activation::Identity)).mul_add(&gate, h)
        };
        let h = branch(h, 0, &|x| {
            self.mix.forward(w, &self.qkv.forward(w, &x, None).attention(self.heads, None), None)
        });
        branch(&h, 3, &|x| self.contract.after_gelu(w, &self.expand.forward(w, &x, None)))
    }
}

/// A transformer from `[sample, space..., channel]` and a time per sample to other channels.
pub struct DiT {
    parameters: Parameters,
    embedding: LevelEmbedding,
    stem: Linear,
    positions: Linear,
    blocks: Vec<Block>,
    modulation: Linear,
    head: Linear,
    /// A cloud has none.
    patches: Option<Patches>,
    /// The values of a token on the way in and out.
    values: [usize; 2],
    outputs: usize,
    width: usize,
}

impl DiT {
    /// Declares a network on `domain` from `channels[0]` to `channels[1]`. A grid that the patch
    /// does not divide is padded, and the padding cut from the result.
    pub fn new(shape: &DiTShape, domain: &Domain, channels: [usize; 2]) -> Self {
        let (patches, axes) = match domain {
            Domain::Cloud(axes) => (None, *axes),
            Domain::Grid(extents) => {
                let (cells, points) =
                    extents.iter().map(|&n| (n.div_ceil(shape.patch), shape.patch.min(n))).unzip();
                (Some(Patches { cells, points }), extents.len())
            }
        };
        let values = channels.map(|count| count * patches.as_ref().map_or(1, Patches::size));
        let (mut parameters, width) = (Parameters::default(), shape.width);
        let p = &mut parameters;
        Self {
            embedding: LevelEmbedding::new(p, width),
            stem: Linear::new(p, "stem", &[values[0], width], Init::Random),
            positions: Linear::new(p, "positions", &[2 * FREQUENCIES * axes, width], Init::Random),
            blocks: (0..shape.depth).map(|i| Block::new(p, &format!("block{i}"), shape)).collect(),
            modulation: Linear::new(p, "modulation", &[width, 2 * width], Init::Zeros),
            head: Linear::new(p, "head", &[width, values[1]], Init::Zeros),
            parameters,
            patches,
            values,
            outputs: channels[1],
            width,
        }
    }

    /// What it needs weights for.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The tokens of a sample that has `points`.
    pub fn tokens(&self, points: usize) -> usize {
        self.patches.as_ref().map_or(points, |patches| patches.cells.iter().product())
    }

    /// Roughly the floating-point operations of one sample's forward pass.
    pub fn work(&self, points: usize) -> f64 {
        let tokens = self.tokens(points);
        let per_block = (4 + 2 * EXPANSION) * self.width + 3 * tokens;
        let per_channel = self.blocks.len() * per_block + self.values[0] + self.values[1];
        (2 * tokens * self.width * per_channel) as f64
    }

    fn kept_bytes(&self, tokens: usize) -> usize {
        4 * tokens * (KEPT_PER_BLOCK * self.width * self.blocks.len() + 8 * self.values[0])
    }

    /// How many samples of `points` can go through the network at once with a tape.
    pub fn micro_batch(&self, gpu: &Gpu, points: usize) -> usize {
        let tokens = self.tokens(points);
        let largest = 4 * tokens * (EXPANSION * self.width).max(self.values[0]);
        (gpu.activation_budget() / self.kept_bytes(tokens)).min(gpu.max_binding() / largest).max(1)
    }

    /// Runs the network on `x` at the times `t`, one in (0, 1] per sample. A cloud needs `places`,
    /// `[sample, point, axis]` in the unit cube.
    pub fn forward(&self, w: &[Tensor], x: &Tensor, places: Option<&Tensor>, t: &Tensor) -> Tensor {
        let Some(patches) = &self.patches else {
            return self.transform(w, x, places.expect("a cloud has places"), CLOUD_ACROSS, t);
        };
        let places = cell_centres(x.gpu(), &patches.cells);
        let tokens = patches.fold(x).reshape(&[x.shape()[0], places.shape()[1], self.values[0]]);
        let across = patches.cells.iter().copied().max().unwrap_or(1);
        let shape = [&x.shape()[..x.shape().len() - 1], &[self.outputs]].concat();
        patches.unfold(&self.transform(w, &tokens, &places, across, t), &shape)
    }

    fn transform(
        &self,
        w: &[Tensor],
        tokens: &Tensor,
        places: &Tensor,
        across: usize,
        t: &Tensor,
    ) -> Tensor {
        let condition = self.embedding.forward(w, &(t * TIME_GAIN));
        let features = waves(places, PI, (across as f32).powf(1.0 / FREQUENCIES as f32));
        let positions = self.positions.forward(w, &features, None) * POSITION_GAIN;
        let mut h = self.stem.forward(w, tokens, None) + positions;
        let [samples, count, _] = h.dims();
        let too_large = samples * self.kept_bytes(count) > h.gpu().activation_budget();
        for block in &self.blocks {
            h = if too_large {
                let (own, block) = (block.weights.clone(), block.clone());
                checkpointed(w, own, &h, &condition, move |w, h, c| block.forward(w, h, c))
            } else {
                block.forward(w, &h, &condition)
            };
        }
        let modulation = self.modulation.forward(w, &condition, None);
        self.head.forward(w, &h.layer_norm(&modulation, Activation::Identity), None)
    }
}
