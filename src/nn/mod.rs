//! Networks and their training.
//!
//! A network holds no weights, only their places in a list. The same network so runs on the
//! weights being trained, on their average, and on or off a tape.

mod adam;
mod dit;
mod layers;
mod parameters;
mod patches;
mod schedule;
mod train;
mod unet;

pub use adam::{Adam, AdamSettings};
pub use dit::{DiT, DiTShape, Domain, cell_centres};
pub use layers::{Conv, Linear, ResidualBlock, Scope, SelfAttention};
pub use parameters::{Init, Parameters};
pub use schedule::{Budget, Schedule};
pub use train::{Objective, Trained, TrainingRecipe, TrainingReport, train};
pub(crate) use train::{Stepper, VALIDATION_STEP, validation_loss};
pub use unet::{UNet, UNetShape};
