//! Data assimilation: whole states from scattered readings, with whatever history and equation
//! there are.
//!
//! The operators are [`Observation`] (H), [`Covariance`] (B) and [`Model`] (M). [`Kriging`] needs the
//! first two, and the [`Cost`] of 4D-Var all three. An [`Assimilation`] chooses among the [`Method`]s
//! by cross-validation, and carries out that [`Plan`]. Inside, all values are standardised.

mod analysis;
mod assimilation;
mod choice;
mod covariance;
mod dynamics;
mod forecast;
mod framing;
mod gain;
mod gaps;
mod inputs;
mod knowledge;
mod kriging;
mod lbfgs;
mod linear;
mod local;
mod method;
mod model;
mod network;
mod observation;
mod parameters;
mod plan;
mod quality;
mod recall;
mod run;
mod space;
mod symmetry;
mod variational;
mod vecchia;
mod windows;

pub use analysis::{Analysis, Outputs, Rejected};
pub use assimilation::{Assimilation, PlanOptions};
pub(crate) use assimilation::{first_part, moments};
pub use covariance::{Blend, Covariance, Kernel, Scope, Statistics, Structure, Term};
pub use framing::Setting;
pub use inputs::Input;
pub use kriging::Kriging;
pub use local::{Constraint, Neighbourhood};
pub use method::{Estimator, Method};
pub use model::{Maps, Model};
pub use observation::Observation;
pub(crate) use parameters::with_parameters;
pub use parameters::{Belief, Estimate};
pub use plan::{Choice, Plan};
pub use quality::Screen;
pub use run::{Effort, Ensemble, Run};
pub use space::Space;
pub use variational::{Background, Control, Cost, Targets};
pub(crate) use windows::Windows;
