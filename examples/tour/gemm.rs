//! Every rung of the ladder gives the same product, and a convolution is one too.

use anyhow::{Result, ensure};
use fieldwright::ladder::Rung;
use fieldwright::ops::{Epilogue, Random, Window};
use fieldwright::{Gpu, Tensor};

fn distance(a: &Tensor, b: &Tensor) -> Result<f64> {
    ((a - b).square().sum() / b.square().sum()).sqrt().item()
}

pub fn run(gpu: &Gpu) -> Result<()> {
    let random = Random::new(gpu, 0, 0, 0);
    let (a, b) = (random.normal("a", &[100, 48]), random.normal("b", &[48, 72]));
    for rung in Rung::ALL {
        let error = distance(&rung.multiply(&a, &b), &a.matmul(&b))?;
        println!("{rung:?} differs from the GEMM by {error:.0e}");
        ensure!(error < 1e-6);
    }

    // A line of 100 pixels with 16 channels, under three taps. A row of `patches` is what one
    // output pixel sees. The GEMM reads the same numbers without storing them.
    let image = a.slice(1, 0..16).reshape(&[1, 100, 16]);
    let patches = Tensor::concat(&[0, 1, 2].map(|tap| image.slice(1, tap..98 + tap)), 2);
    let convolved = image.conv(&b.reshape(&[3, 16, 72]), &Window::same(&[3]), Epilogue::default());
    let error = distance(&convolved.slice(1, 1..99), &patches.matmul(&b))?;
    println!("a convolution differs from the product of its patches by {error:.0e}");
    ensure!(error < 1e-6);
    Ok(())
}
