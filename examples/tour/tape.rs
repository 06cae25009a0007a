//! Fits a line by gradient descent, with a new tape for each step.

use anyhow::{Result, ensure};
use fieldwright::{Gpu, Tape, Tensor};

pub fn run(gpu: &Gpu) -> Result<()> {
    let x = Tensor::new(gpu, &[4], &[-1.0, 0.0, 1.0, 2.0]);
    let y = &x * 3.0 + 1.0;
    let mut line = vec![Tensor::new(gpu, &[], &[0.0]); 2];
    for _ in 0..100 {
        let tape = Tape::new();
        let watched = tape.watch_all(&line);
        let loss = (&x * &watched[0] + &watched[1] - &y).square().sum();
        let gradients = tape.gradients(&loss, &watched);
        line = line.iter().zip(gradients).map(|(own, gradient)| own - gradient * 0.05).collect();
    }
    let (slope, offset) = (line[0].item()?, line[1].item()?);
    println!("y = {slope:.4} x + {offset:.4}");
    ensure!((slope - 3.0).abs() < 1e-4 && (offset - 1.0).abs() < 1e-4);
    Ok(())
}
