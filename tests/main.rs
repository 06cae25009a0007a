//! All tests are one program, since each would take long to link. `cargo test files::` runs one file.

mod bench;
mod common;
mod devices;
mod diffusion;
mod discovery;
mod engine;
mod equations;
mod files;
mod long_attention;
mod manual;
mod modes;
mod operators;
mod pairs;
mod parameters;
mod pipeline;
mod pytorch;
mod quality;
#[cfg(all(feature = "mpi", unix))]
mod ranks;
mod reconstruction;
mod reproduce;
mod resuming;
mod rough;
mod shaders;
mod solver;
mod surrogate;
mod typed;
mod volumes;
