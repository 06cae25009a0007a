//! Adam with adaptive gradient clipping and a running average of the weights, all on the device.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::gpu::{Launch, Shader};
use crate::tensor::Tensor;

/// The words of the shader's `Verdict` before its array.
const VERDICT_WORDS: usize = 6;

/// The optimiser's constants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdamSettings {
    /// The decay of the first and second moments.
    pub betas: [f64; 2],
    /// Added to the root of the second moment.
    pub epsilon: f64,
    /// The most that a gradient's norm may be, relative to its parameter's. Zero for no limit.
    pub clip: f64,
    /// The decay of the running average of the weights. Zero keeps the latest.
    pub average_decay: f64,
}

impl Default for AdamSettings {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], epsilon: 1e-8, clip: 0.2, average_decay: 0.999 }
    }
}

/// Weights being optimised, with the optimiser's state.
pub struct Adam {
    settings: AdamSettings,
    weights: Vec<Tensor>,
    averages: Vec<Tensor>,
    moments: Vec<[Tensor; 2]>,
    squares: Tensor,
    verdict: Tensor,
}

/// How many loads a tensor takes: it is read four elements at a time if it can be.
fn values(tensor: &Tensor) -> usize {
    if tensor.size().is_multiple_of(4) { tensor.size() / 4 } else { tensor.size() }
}

fn streaming_team(tensor: &Tensor) -> [usize; 2] {
    tensor.gpu().streaming_team(values(tensor), tensor.size().is_multiple_of(4))
}

/// How many workgroups share a tensor's norms.
fn parts(tensor: &Tensor) -> usize {
    values(tensor).div_ceil(2048).min(256)
}

impl Adam {
    /// Starts from a copy of `weights`.
    pub fn new(weights: &[Tensor], settings: AdamSettings) -> Self {
        let zeros = |shape: &[usize]| weights[0].full_as(shape, 0.0);
        let most_parts = weights.iter().map(parts).max().unwrap_or(1).next_power_of_two();
        Self {
            settings,
            weights: weights.iter().map(Tensor::duplicate).collect(),
            averages: weights.iter().map(Tensor::duplicate).collect(),
            moments: weights.iter().map(|w| [zeros(w.shape()), zeros(w.shape())]).collect(),
            squares: zeros(&[weights.len(), most_parts, 2]),
            verdict: zeros(&[VERDICT_WORDS + weights.len()]),
        }
    }

    /// The current weights, which each step updates in place.
    pub fn weights(&self) -> &[Tensor] {
        &self.weights
    }

    /// The running average of the weights, also updated in place.
    pub fn averages(&self) -> &[Tensor] {
        &self.averages
    }

    /// Every tensor that one step leaves for the next.
    pub(super) fn state(&self) -> impl Iterator<Item = &Tensor> {
        itertools::chain!(
            &self.weights,
            &self.averages,
            self.moments.as_flattened(),
            [&self.verdict]
        )
    }

    /// How many steps were skipped because a gradient was not finite.
    pub fn skipped(&self) -> Result<usize> {
        Ok(self.verdict.gpu().read::<u32>(self.verdict.as_ref())?[1] as usize)
    }

    fn launch(&self, file: &'static str, [team, each]: [usize; 2], wide: bool) -> Launch {
        let defines =
            json!({ "parts": self.squares.shape()[1], "team": team, "each": each, "wide": wide });
        (self.verdict.gpu().launch_own(Shader::new(file, defines)))
            .bind("squares", &self.squares)
            .bind("verdict", &self.verdict)
            .set("betas", self.settings.betas)
            // WGSL's logarithm is coarse near one.
            .set(
                "log_betas",
                self.settings.betas.map(|beta| f64::from(beta as f32).ln().max(-80.0)),
            )
            .set("epsilon", self.settings.epsilon)
            .set("clip", self.settings.clip)
            .set("average_decay", self.settings.average_decay)
    }

    fn launch_for(
        &self,
        file: &'static str,
        team: [usize; 2],
        i: usize,
        gradient: &Tensor,
    ) -> Launch {
        assert_eq!(gradient.shape(), self.weights[i].shape(), "the gradient of parameter {i}");
        self.launch(file, team, gradient.size().is_multiple_of(4))
            .bind("gradient", gradient)
            .bind("weights", &self.weights[i])
            .set("parameter", i)
            .set("size", values(gradient))
    }

    /// Takes one step, or changes nothing if a gradient is not finite.
    pub fn step(&mut self, gradients: &[Tensor], learning_rate: f64) {
        self.commit(gradients, &Tensor::new(self.verdict.gpu(), &[], &[learning_rate as f32]));
    }

    /// [`step`](Self::step) with the rate on the device.
    pub(super) fn commit(&self, gradients: &[Tensor], learning_rate: &Tensor) {
        assert_eq!(gradients.len(), self.weights.len(), "one gradient per parameter");
        let gpu = self.verdict.gpu();
        for (i, gradient) in gradients.iter().enumerate() {
            let parts = parts(gradient);
            let team = match streaming_team(gradient) {
                [_, 1] => [gpu.team_size(values(gradient) / parts), 1],
                prefetching => prefetching,
            };
            self.launch_for("adam/norms.wgsl", team, i, gradient).set("parts", parts).groups(parts);
        }
        self.launch("adam/verdict.wgsl", [gpu.team_size(4 * gradients.len()), 1], false)
            .bind("learning_rate", learning_rate)
            .set("parameter", gradients.len())
            .groups(1);
        for (i, gradient) in gradients.iter().enumerate() {
            let [team, each] = streaming_team(gradient);
            self.launch_for("adam/commit.wgsl", [team, each], i, gradient)
                .bind("means", &self.moments[i][0])
                .bind("variances", &self.moments[i][1])
                .bind("averages", &self.averages[i])
                .groups(values(gradient).div_ceil(team * each));
        }
    }
}
