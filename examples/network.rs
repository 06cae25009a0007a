//! Defines a network, and trains it to give sin(3x). It also works as the main.rs of your own crate.

use anyhow::{Result, ensure};
use fieldwright::nn::{
    self, Budget, Init, Linear, Objective, Parameters, Schedule, TrainingRecipe,
};
use fieldwright::{Gpu, Tensor, ops::Random};

struct Perceptron {
    gpu: Gpu,
    layers: [Linear; 3],
}

impl Objective for Perceptron {
    fn samples(&self) -> [usize; 2] {
        [900, 100]
    }

    fn micro_batch(&self) -> usize {
        64
    }

    fn inputs(&self, samples: &[usize], _: &Random) -> Result<Vec<Tensor>> {
        let x = Vec::from_iter(samples.iter().map(|&i| (i * 617 % 1000) as f32 / 500.0 - 1.0));
        Ok(vec![Tensor::new(&self.gpu, &[x.len(), 1], &x)])
    }

    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], _: &Random) -> Tensor {
        let ([first, second, last], x) = (&self.layers, &inputs[0]);
        let hidden = second.after_gelu(weights, &first.forward(weights, x, None));
        (last.after_gelu(weights, &hidden) - (x * 3.0).sin()).square().sum()
    }
}

fn main() -> Result<()> {
    let (gpu, mut parameters) = (Gpu::new()?, Parameters::default());
    let layers = [("first", [1, 32]), ("second", [32, 32]), ("last", [32, 1])]
        .map(|(name, shape)| Linear::new(&mut parameters, name, &shape, Init::Random));
    let weights = parameters.initialise(&gpu, 0);
    let schedule = Schedule { peak: 1e-2, last: 1e-4, warm_up: 20, hold: 0.3 };
    let (recipe, network) = (TrainingRecipe::new(64, schedule), Perceptron { gpu, layers });
    let trained = nn::train(&network, weights, &recipe, Budget::Steps(1000), 0, &())?;
    println!("mean squared error on held-out points: {:.1e}", trained.report.loss);
    ensure!(trained.report.loss < 1e-3);
    Ok(())
}
