//! Both networks' output, gradients and training against PyTorch's, which `fixtures/make_unet.py`
//! and `make_dit.py` recorded.

use std::collections::HashMap;

use fieldwright::diffusion::denoise;
use fieldwright::gpu::{Options, Tiling};
use fieldwright::nn::{Adam, AdamSettings, DiT, DiTShape, Domain, Parameters, UNet, UNetShape};
use fieldwright::surrogate::Method;
use fieldwright::{Gpu, Tape, Tensor};

use crate::common;

#[derive(serde::Deserialize)]
struct Reference<Shape> {
    network: Shape,
    shape: Vec<usize>,
    output: Vec<f64>,
    gradients: HashMap<String, [f64; 2]>,
    losses: Vec<f64>,
}

fn pattern(gpu: &Gpu, name: &str, shape: &[usize]) -> Tensor {
    let phase = f64::from(crc32fast::hash(name.as_bytes()) % 1000);
    let value = |index: usize| (0.37 * index as f64 * index as f64 + phase).sin() as f32;
    Tensor::new(gpu, shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

/// `run` gives the output and the loss under some weights.
fn follows<Shape>(
    gpu: &Gpu,
    reference: &Reference<Shape>,
    parameters: &Parameters,
    run: impl Fn(&[Tensor]) -> [Tensor; 2],
) {
    let start = |(name, shape): (&str, &[usize])| {
        let fan_in: usize = shape[..shape.len() - 1].iter().product();
        pattern(gpu, name, shape) * (0.5 / (fan_in.max(16) as f64).sqrt())
    };
    let weights: Vec<Tensor> = parameters.iter().map(start).collect();
    assert_eq!(weights.len(), reference.gradients.len());

    let output = run(&weights)[0].read_f64().unwrap();
    for (found, expected) in output.iter().step_by(37).zip(&reference.output) {
        assert!((found - expected).abs() <= 1e-5, "output {found}, expected {expected}");
    }

    let mut adam = Adam::new(&weights, AdamSettings::default());
    for (step, expected) in reference.losses.iter().enumerate() {
        let tape = Tape::new();
        let weights = tape.watch_all(adam.weights());
        let [_, loss] = run(&weights);
        let gradients = tape.gradients(&loss, &weights);
        for ((name, shape), gradient) in parameters.iter().zip(&gradients).filter(|_| step == 0) {
            let [length, component] = reference.gradients[name];
            let found =
                [gradient.square().sum().sqrt(), (gradient * pattern(gpu, "probe", shape)).sum()];
            for (found, expected) in found.iter().zip([length, component]) {
                let error = (found.item().unwrap() - expected).abs();
                assert!(
                    error <= 1e-4 * length + 1e-9,
                    "the gradient of {name} is off by {error:e} in {length:e}"
                );
            }
        }
        adam.step(&gradients, 2e-3);
        let error = (loss.item().unwrap() / expected - 1.0).abs();
        println!("step {step}: loss {expected:.6}, relative difference {error:.1e}");
        assert!(error <= 1e-4);
    }
}

fn check<Shape: serde::de::DeserializeOwned>(file: &str, case: impl Fn(&Gpu, &Reference<Shape>)) {
    let text = std::fs::read_to_string(common::fixture(file)).unwrap();
    let references: Vec<Reference<Shape>> = serde_json::from_str(&text).unwrap();
    // With no room for activations, every stage is checkpointed.
    for (tiling, activation_budget) in [(Tiling::Registers, None), (Tiling::Workgroup, Some(0))] {
        let gpu =
            Gpu::open(Options { tiling: Some(tiling), activation_budget, ..Default::default() })
                .unwrap();
        references.iter().for_each(|reference| case(&gpu, reference));
    }
}

fn per_sample(gpu: &Gpu, shape: &[usize], values: [f32; 3]) -> Tensor {
    Tensor::new(gpu, &[vec![3], vec![1; shape.len() - 1]].concat(), &values)
}

#[test]
fn a_u_net_follows_pytorch_for_ten_steps() {
    check::<UNetShape>("unet.json", |gpu, reference| {
        let shape = &reference.shape;
        let network =
            UNet::new(&reference.network, &shape[1..shape.len() - 1], shape[shape.len() - 1]);
        let sigma = per_sample(gpu, shape, [0.1, 0.5, 2.0]);
        let clean = pattern(gpu, "clean", shape) * 0.5;
        let noisy = &clean + &sigma * pattern(gpu, "noise", shape);
        follows(gpu, reference, network.parameters(), |weights| {
            let output = denoise(&network, weights, &noisy, &sigma);
            let weight = (sigma.square() + 0.25) / (&sigma * 0.5).square();
            let loss = ((&output - &clean).square() * weight).mean();
            [output, loss]
        });
    });
}

#[test]
fn a_transformer_follows_pytorch_for_ten_steps() {
    check::<DiTShape>("dit.json", |gpu, reference| {
        let (shape, last) = (&reference.shape, reference.shape.len() - 1);
        let domain = if last == 3 { Domain::Grid(shape[1..3].to_vec()) } else { Domain::Cloud(2) };
        let network = DiT::new(&reference.network, &domain, [shape[last] + 1, shape[last]]);
        let with = |name, channels| pattern(gpu, name, &[&shape[..last], &[channels]].concat());
        let (clean, noise) = (with("clean", shape[last]), with("noise", shape[last]));
        let (problem, places) = (with("problem", 1), with("places", 2).abs());
        let t = per_sample(gpu, shape, [100.0, 400.0, 900.0]) / 999.0;
        follows(gpu, reference, network.parameters(), |weights| {
            let output = std::cell::OnceCell::new();
            let predict = |noisy: &Tensor, t: &Tensor| {
                let x = Tensor::concat(&[noisy.clone(), problem.clone()], last);
                output.get_or_init(|| network.forward(weights, &x, Some(&places), t)).clone()
            };
            let loss = Method::Paper.process().loss_at(predict, &clean, &noise, &t) / 3.0;
            [output.into_inner().unwrap(), loss]
        });
    });
}
