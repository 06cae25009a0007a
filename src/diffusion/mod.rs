//! Diffusion models: the prior over whole trajectories, in the formulation of Karras et al. (2022),
//! EDM, and the conditional [`Process`] that surrogates use.

mod conditional;
mod edm;
mod guidance_settings;
mod preset;
mod prior;
mod sampler;

pub use conditional::{Loss, Prediction, Process};
pub use edm::{denoise, denoising_loss};
pub use guidance_settings::{GuidanceKind, GuidanceSchedule, GuidanceSettings};
pub use preset::{Preset, PriorRecipe};
pub use prior::{Prior, PriorDescription, TrainOptions};
pub use sampler::{heun, noise_levels};
