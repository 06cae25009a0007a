//! Networks and their training.
//!
//! A network holds no weights, only their places in a list. The same network so runs on the
//! weights being trained, on their average, and on or off a tape.

mod adam;
mod checkpoint;
mod dit;
mod layers;
mod objective;
mod parameters;
mod patches;
mod recipe;
mod schedule;
mod step;
mod train;
mod unet;

pub use adam::{Adam, AdamSettings};
pub(crate) use checkpoint::unfinished;
pub use dit::{DiT, DiTShape, Domain, cell_centres};
pub use layers::{Conv, Linear, ResidualBlock, Scope, SelfAttention};
pub use objective::Objective;
pub use parameters::{Init, Parameters};
pub use recipe::TrainingRecipe;
pub use schedule::{Budget, Schedule};
pub(crate) use step::{Batch, Stepper, VALIDATION_STEP};
pub use train::{TRAINING, Trained, TrainingReport, train};
pub use unet::{UNet, UNetShape};
