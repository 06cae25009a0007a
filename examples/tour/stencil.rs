//! A wider stencil makes the error fall faster as the grid is refined.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use fieldwright::Gpu;
use fieldwright::pde::{Boundaries, Boundary, Stencil};

/// The worst error in the slope of a sine.
fn error(points: usize, accuracy: usize) -> f64 {
    let step = TAU / points as f64;
    let sine = Vec::from_iter((0..points).map(|i| (i as f64 * step).sin()));
    let periodic = Boundaries::All(Boundary::Periodic);
    let slopes = Stencil::central([1, 0], accuracy).apply(&sine, &[points], periodic);
    let errors = slopes.iter().enumerate().map(|(i, slope)| slope / step - (i as f64 * step).cos());
    errors.map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

pub fn run(_: &Gpu) -> Result<()> {
    for accuracy in [2, 4, 6] {
        let order = (error(32, accuracy) / error(64, accuracy)).log2();
        println!("accuracy {accuracy}: twice the points give 2^{order:.2} times less error");
        ensure!((order - accuracy as f64).abs() < 0.05);
    }
    Ok(())
}
