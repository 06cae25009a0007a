//! The layers that networks are built from. Each takes the network's list of weights first.

use std::ops::Range;

use super::{Init, Parameters};
use crate::ops::{Activation, Epilogue, Window};
use crate::tensor::{Tensor, checkpoint};

/// Channels are normalised in groups of this many.
pub(super) const GROUP_SIZE: usize = 8;
/// An attention head is at most this deep, so that it fits in registers.
const HEAD_DEPTH: usize = 32;

/// A number enters a network as the sine and cosine of this many multiples of it.
pub(super) const FREQUENCIES: usize = 8;

/// The cosines, then the sines, of each channel of `x` times `first`, `first * ratio`, and so on.
pub(super) fn waves(x: &Tensor, first: f32, ratio: f32) -> Tensor {
    let frequencies: [f32; FREQUENCIES] = std::array::from_fn(|i| first * ratio.powi(i as i32));
    let last = x.shape().len() - 1;
    let angles = x.reshape(&[x.size(), 1]) * Tensor::new(x.gpu(), &[FREQUENCIES], &frequencies);
    let angles = angles.reshape(&[&x.shape()[..last], &[x.channels() * FREQUENCIES]].concat());
    Tensor::concat(&[angles.cos(), angles.sin()], last)
}

/// Runs a `layer` whose weights are `w[own]` so that a tape keeps only its input, and runs it again
/// when it unwinds.
pub(super) fn checkpointed(
    w: &[Tensor],
    own: Range<usize>,
    h: &Tensor,
    condition: &Tensor,
    layer: impl Fn(&[Tensor], &Tensor, &Tensor) -> Tensor + 'static,
) -> Tensor {
    let earlier = w[..own.start].to_vec();
    checkpoint(&[&[h.clone(), condition.clone()], &w[own]].concat(), move |inputs| {
        layer(&[&earlier, &inputs[2..]].concat(), &inputs[0], &inputs[1])
    })
}

/// An affine map of the channels.
#[derive(Clone)]
pub struct Linear {
    weight: usize,
    bias: usize,
}

impl Linear {
    /// Declares a map from `shape[0]` channels to `shape[1]`.
    pub fn new(parameters: &mut Parameters, name: &str, shape: &[usize], init: Init) -> Self {
        let outputs = &shape[shape.len() - 1..];
        Self {
            weight: parameters.declare(format!("{name}.weight"), shape, init),
            bias: parameters.declare(format!("{name}.bias"), outputs, Init::Zeros),
        }
    }

    /// Applies the layer, and adds `residual` in the same kernel.
    pub fn forward(&self, w: &[Tensor], x: &Tensor, residual: Option<&Tensor>) -> Tensor {
        x.linear(&w[self.weight], Epilogue { bias: Some(&w[self.bias]), residual })
    }

    /// Applies GELU and then the layer.
    pub fn after_gelu(&self, w: &[Tensor], x: &Tensor) -> Tensor {
        x.gelu_linear(&w[self.weight], Epilogue { bias: Some(&w[self.bias]), residual: None })
    }
}

/// Turns each sample's noise level into the condition of a network's blocks.
pub(super) struct LevelEmbedding([Linear; 2]);

impl LevelEmbedding {
    pub fn new(p: &mut Parameters, channels: usize) -> Self {
        Self([
            Linear::new(p, "embedding0", &[2 * FREQUENCIES, channels], Init::Random),
            Linear::new(p, "embedding1", &[channels; 2], Init::Random),
        ])
    }

    pub fn forward(&self, w: &[Tensor], level: &Tensor) -> Tensor {
        let features = waves(&level.reshape(&[level.size(), 1]), 1.0, 1.5);
        self.0.iter().fold(features, |h, layer| layer.forward(w, &h, None).silu())
    }
}

/// A convolution with a bias.
#[derive(Clone)]
pub struct Conv {
    map: Linear,
    window: Window,
}

impl Conv {
    /// Declares a convolution that keeps the size of an image with `axes` axes, three taps wide.
    pub fn same(
        parameters: &mut Parameters,
        name: &str,
        axes: usize,
        channels: [usize; 2],
        init: Init,
    ) -> Self {
        let taps = vec![3; axes];
        let map = Linear::new(parameters, name, &[&taps[..], &channels].concat(), init);
        Self { map, window: Window::same(&taps) }
    }

    /// Declares a convolution that makes one cell of each block of `factors`.
    pub fn shrinking(
        parameters: &mut Parameters,
        name: &str,
        factors: &[usize],
        channels: [usize; 2],
    ) -> Self {
        let map = Linear::new(parameters, name, &[factors, &channels].concat(), Init::Random);
        Self { map, window: Window::tiling(factors) }
    }

    /// Applies the layer, and adds `residual` in the same kernel.
    pub fn forward(&self, w: &[Tensor], x: &Tensor, residual: Option<&Tensor>) -> Tensor {
        let epilogue = Epilogue { bias: Some(&w[self.map.bias]), residual };
        x.conv(&w[self.map.weight], &self.window, epilogue)
    }
}

/// Group norm with a learnt scale and shift.
#[derive(Clone)]
struct Norm(usize);

impl Norm {
    fn new(parameters: &mut Parameters, name: &str, channels: usize) -> Self {
        Self(parameters.declare(format!("{name}.norm"), &[1, 2 * channels], Init::Zeros))
    }

    fn forward(&self, w: &[Tensor], x: &Tensor, then: Activation) -> Tensor {
        x.group_norm(x.channels() / GROUP_SIZE, &w[self.0], then)
    }
}

/// Two convolutions beside an identity path. A condition scales and shifts the second one's input.
#[derive(Clone)]
pub struct ResidualBlock {
    norm: Norm,
    first: Conv,
    modulation: Linear,
    second: Conv,
}

impl ResidualBlock {
    /// Declares a block for images with `axes` axes, under a condition of `embedding` channels.
    pub fn new(
        parameters: &mut Parameters,
        name: &str,
        axes: usize,
        channels: usize,
        embedding: usize,
    ) -> Self {
        let modulation = [embedding, 2 * channels];
        Self {
            norm: Norm::new(parameters, name, channels),
            first: Conv::same(
                parameters,
                &format!("{name}.first"),
                axes,
                [channels; 2],
                Init::Random,
            ),
            modulation: Linear::new(
                parameters,
                &format!("{name}.modulation"),
                &modulation,
                Init::Zeros,
            ),
            second: Conv::same(
                parameters,
                &format!("{name}.second"),
                axes,
                [channels; 2],
                Init::Zeros,
            ),
        }
    }

    /// Applies the block to `[sample, space..., channel]` under `[sample, embedding]`.
    pub fn forward(&self, w: &[Tensor], x: &Tensor, condition: &Tensor) -> Tensor {
        let h = self.first.forward(w, &self.norm.forward(w, x, Activation::Silu), None);
        let modulation = self.modulation.forward(w, condition, None);
        let h = h.group_norm(h.channels() / GROUP_SIZE, &modulation, Activation::Silu);
        self.second.forward(w, &h, Some(x))
    }
}

/// Which cells of `[sample, t, space..., channel]` attend to one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All of a sample's.
    All,
    /// Those of one frame.
    Space,
    /// Those at one place, over this many frames, with relative positions.
    Time(usize),
}

/// Attention among the cells of an image, beside an identity path.
#[derive(Clone)]
pub struct SelfAttention {
    norm: Norm,
    project_in: Linear,
    project_out: Linear,
    heads: usize,
    scope: Scope,
    distances: Option<usize>,
}

impl SelfAttention {
    /// Declares attention over `channels`, a multiple of four.
    pub fn new(parameters: &mut Parameters, name: &str, channels: usize, scope: Scope) -> Self {
        let fewest = channels.div_ceil(HEAD_DEPTH);
        let heads =
            (fewest..channels).find(|heads| channels.is_multiple_of(4 * heads)).unwrap_or(1);
        let distances = match scope {
            Scope::Time(frames) => Some(parameters.declare(
                format!("{name}.distances"),
                &[channels / heads, 2 * frames],
                Init::Random,
            )),
            _ => None,
        };
        Self {
            norm: Norm::new(parameters, name, channels),
            project_in: Linear::new(
                parameters,
                &format!("{name}.in"),
                &[channels, 3 * channels],
                Init::Random,
            ),
            project_out: Linear::new(
                parameters,
                &format!("{name}.out"),
                &[channels; 2],
                Init::Zeros,
            ),
            heads,
            scope,
            distances,
        }
    }

    /// Applies the layer to `[sample, t, space..., channel]`.
    pub fn forward(&self, w: &[Tensor], x: &Tensor) -> Tensor {
        let (samples, frames, channels) = (x.shape()[0], x.shape()[1], x.channels());
        let places = x.size() / (samples * frames * channels);
        let attend = |h: &Tensor, [sequences, tokens]: [usize; 2]| {
            let qkv = self.project_in.forward(w, &h.reshape(&[sequences, tokens, channels]), None);
            qkv.attention(self.heads, self.distances.map(|distances| &w[distances]))
        };
        let swap = |h: Tensor, [a, b]: [usize; 2]| {
            h.reshape(&[samples, a, b, channels]).permute(&[0, 2, 1, 3])
        };
        let h = self.norm.forward(w, x, Activation::Identity);
        let attended = match self.scope {
            Scope::All => attend(&h, [samples, frames * places]),
            Scope::Space => attend(&h, [samples * frames, places]),
            Scope::Time(_) => swap(
                attend(&swap(h, [frames, places]), [samples * places, frames]),
                [places, frames],
            ),
        };
        self.project_out.forward(w, &attended.reshape(x.shape()), Some(x))
    }
}
