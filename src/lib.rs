//! A small GPU compute engine, and the science built on it: reconstruct a whole space-time field
//! from scattered readings, with whatever history and physics there are.
//!
//! ```no_run
//! use fieldwright::{Dataset, Gpu, reconstruct};
//!
//! let history = Dataset::open("history.npz")?;
//! let observed = Dataset::open("observed.npz")?; // NaN where nothing was seen
//! let (result, model) = reconstruct(&Gpu::new()?, &observed, &history, &Default::default(), &())?;
//! result.estimate.save("field.npz")?;
//! model.prior.save("prior.safetensors")?;
//! # anyhow::Ok(())
//! ```
//!
//! Each command of the program is one call here. The last argument of a long job receives its
//! [`Progress`]; `&()` ignores it. [`Checkpoints`] let it resume, and [`Ranks`] share it among GPUs.
//!
//! | Command | Call |
//! |---|---|
//! | `reconstruct` | [`reconstruct()`] |
//! | `generate`, `simulate` | [`pde::System::generate`], [`pde::simulate`] |
//! | `observe`, `score`, `plot` | [`Dataset::observe`], [`data::score`], [`plot::Figure::save`] |
//! | `discover` | [`discover::discover`] |
//! | `train`, `tune`, `impute` | [`diffusion::Prior::train`], [`impute::tune`], [`impute::impute`] |
//! | `surrogate` | [`surrogate::Surrogate::train`], [`surrogate::Surrogate::predict`] |
//! | `generate`, `convert`, `score`, `plot` of pairs | [`pde::Problem::generate`], [`data::Benchmark::pack`], [`data::score_pairs`], [`plot::PairFigure::save`] |
//! | `inspect`, `convert` | [`data::DataFile`], [`data::LazyDataset::save`] |
//! | `reproduce` | [`reproduce::Experiment::run`], [`reproduce::Study::run`] |
//! | `devices`, `selftest`, `shaders` | [`gpu::adapters`], [`selftest::selftest`], [`catalogue::variants`] |
//! | `bench` | [`bench::bench_with`], [`bench::bench_shader`] |
//!
//! The engine under them is [`gpu`], [`tensor`] and [`ops`], then [`nn`], [`pde`] and [`assimilate`].
#![warn(missing_docs)]

mod assets;
pub mod assimilate;
pub mod bench;
pub mod catalogue;
pub mod data;
pub mod diffusion;
pub mod discover;
pub mod gpu;
pub mod impute;
pub mod ladder;
pub mod nn;
pub mod ops;
pub mod pde;
pub mod plot;
mod progress;
mod ranks;
mod recipe;
mod reconstruct;
pub mod reproduce;
pub mod selftest;
pub mod surrogate;
pub mod tensor;

pub use data::Dataset;
pub use gpu::Gpu;
pub use progress::{Checkpoints, Progress};
pub use ranks::Ranks;
pub use recipe::Recipe;
pub use reconstruct::{Model, ReconstructOptions, reconstruct, reconstruct_lazily};
pub use tensor::{DType, Tape, Tensor};
