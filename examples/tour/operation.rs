//! A new operation, softplus: its launch, its gradient and its test.

use anyhow::{Result, ensure};
use fieldwright::gpu::Shader;
use fieldwright::{Gpu, Tape, Tensor};
use serde_json::json;

/// The function at `x`, or its slope there times a `gradient`.
fn launch(x: &Tensor, gradient: Option<&Tensor>) -> Tensor {
    let (defines, out) = (json!({ "slope": gradient.is_some() }), x.empty_as(x.shape()));
    (x.gpu().launch(Shader::custom("softplus", include_str!("softplus.wgsl"), defines)))
        .bind("x", x)
        .bind_some("gradient", gradient)
        .bind("out", &out)
        .set("count", x.size())
        .invocations(x.size());
    out
}

fn softplus(x: &Tensor) -> Tensor {
    let kept = x.clone();
    launch(x, None).with_unary_gradient(x, move |gradient| launch(&kept, Some(&gradient)))
}

pub fn run(gpu: &Gpu) -> Result<()> {
    let points = [-100.0, -2.0, 0.0, 0.5, 100.0];
    // Under a plain sum, a rule that forgot its incoming gradient would pass.
    let weights = [0.7, -1.3, 2.0, 0.4, -0.9];
    let tape = Tape::new();
    let x = tape.watch(&Tensor::new(gpu, &[5], &points));
    let y = softplus(&x);
    let gradient = tape.gradient(&(&y * Tensor::new(gpu, &[5], &weights)), &x);

    let reference = |x: f64| x.exp().ln_1p();
    for (at, (value, slope)) in y.read_f64()?.into_iter().zip(gradient.read_f64()?).enumerate() {
        let (x, weight) = (f64::from(points[at]), f64::from(weights[at]));
        let difference = weight * (reference(x + 1e-5) - reference(x - 1e-5)) / 2e-5;
        println!("at {x}: {value:.5}, with the gradient {slope:.5}");
        ensure!((value - reference(x)).abs() < 1e-5 && (slope - difference).abs() < 1e-5);
    }
    Ok(())
}
