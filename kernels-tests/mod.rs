//! The checks of every kernel and gradient, one file for each family.
//!
//! They are compiled into the library, so that `fieldwright selftest` can run them on any driver.
//! `main.rs` runs the same ones as tests.

mod attention;
mod conv;
mod elementwise;
mod fft;
mod ladder;
mod layout;
mod matmul;
mod mixed;
mod modes;
mod norm;
mod optimiser;
mod random;
mod reduce;
pub mod reference;
mod schemes;
mod solver;
mod sparse;
mod tiles;

use crate::gpu::{Gpu, Tiling};
use crate::selftest::Case;

/// One more than a dispatch's limit of workgroups, and a few.
const MANY: usize = 65_540;

/// Whether it has the tiling that suits its kind of device.
fn has_own_tiling(gpu: &Gpu) -> bool {
    gpu.summary().is_cpu == (gpu.tiling() == Tiling::Registers)
}

/// Each family's name, and its cases for this device.
pub(super) fn all(gpu: &Gpu) -> Vec<(&'static str, Vec<Case>)> {
    if gpu.matrix_units().is_some() {
        return vec![("mixed", mixed::cases()), ("tiles", tiles::cases(gpu))];
    }
    vec![
        ("elementwise", elementwise::cases(gpu)),
        ("reduce", reduce::cases(gpu)),
        ("layout", layout::cases()),
        ("matmul", matmul::cases()),
        ("conv", conv::cases()),
        ("tiles", tiles::cases(gpu)),
        ("norm", norm::cases()),
        ("attention", attention::cases()),
        ("random", random::cases()),
        ("ladder", ladder::cases()),
        ("fft", fft::cases()),
        ("sparse", sparse::cases()),
        ("modes", modes::cases()),
        ("optimiser", optimiser::cases()),
        ("solver", solver::cases(gpu)),
        ("schemes", schemes::cases(gpu)),
    ]
}
