//! Reconstructs a Burgers field from 5% of its points, in about two minutes.
//!
//!     cargo run --release --example reconstruct

use fieldwright::data::score;
use fieldwright::pde::System;
use fieldwright::{Gpu, ReconstructOptions, reconstruct};

fn main() -> anyhow::Result<()> {
    let gpu = Gpu::new()?;
    let all = System::Burgers.generate(&gpu, 301, &Default::default(), &())?;
    let (history, truth) = (all.subset(0..300), all.subset(300..301));
    let observed = truth.observe(0.05, 0.0, 0)?;

    let options = ReconstructOptions { minutes: 2.0, ..Default::default() };
    let (result, model) = reconstruct(&gpu, &observed, &history, &options, &())?;
    if let Some(law) = model.law {
        println!("{law}");
    }
    println!("relative L2 error: {:.1e}", score(&result.estimate, &truth, None)?.relative_l2);
    Ok(())
}
