//! Recorded steps, and networks in mixed precision.

use std::cell::Cell;

use fieldwright::diffusion::{denoise, denoising_loss};
use fieldwright::gpu::{Options, Precision};
use fieldwright::nn::{Adam, UNet, UNetShape};
use fieldwright::ops::Random;
use fieldwright::tensor::Recorded;
use fieldwright::{Gpu, Tape, Tensor};

use crate::common::gpu;

/// The weights after some steps, with other work between them, and how often the host took part.
fn descend(recorded: bool, reads: bool) -> (Vec<f32>, usize) {
    let gpu = gpu();
    let mut adam = Adam::new(&[Tensor::new(&gpu, &[4], &[1.0; 4])], Default::default());
    let (mut recording, calls, mut bystanders) = (Recorded::default(), Cell::new(0), Vec::new());
    for number in 0..6 {
        let mut step = |inputs: &[Tensor]| {
            calls.set(calls.get() + 1);
            let tape = Tape::new();
            let weights = tape.watch_all(adam.weights());
            let error = (&weights[0] - &inputs[0]).square() + 1.0;
            // A constant that is uploaded when a block of its size has just been freed.
            let loss = error * Tensor::new(&gpu, &[4], &[1.0, -2.0, 3.0, 4.0]);
            if reads {
                loss.read().unwrap();
            }
            adam.step(&tape.gradients(&loss, &weights), 0.1);
        };
        let inputs = [Random::new(&gpu, 0, number, 0).normal("target", &[1, 4]).reshape(&[4])];
        if recorded {
            recording.run(&inputs, step)
        } else {
            step(&inputs)
        }
        bystanders.push(Tensor::new(&gpu, &[4], &[7.0; 4]));
    }
    assert!(bystanders.iter().all(|tensor| tensor.read().unwrap() == [7.0; 4]));
    (adam.weights()[0].read().unwrap(), calls.get())
}

#[test]
fn a_replayed_step_gives_the_same_bits_and_touches_nothing_else() {
    let (expected, _) = descend(false, false);
    assert_eq!(descend(true, false), (expected.clone(), 2));
    assert_eq!(descend(true, true), (expected, 6));
}

fn mixed() -> Option<Gpu> {
    let options = Options { precision: Precision::Mixed, ..Default::default() };
    let opened = Gpu::open(options);
    assert_eq!(opened.is_ok(), gpu().summary().matrix_units.is_some());
    opened.ok()
}

fn waves(gpu: &Gpu, step: usize) -> Tensor {
    let angles = Vec::from_iter((0..128).map(|at| 0.4 * (at % 16) as f32 - 0.3 * (at / 16) as f32));
    let phases = Random::new(gpu, 1, step, 0).normal("phase", &[4, 1, 1, 1]) * 3.0;
    (Tensor::new(gpu, &[8, 16, 1], &angles) + phases).sin() * 0.7
}

#[test]
fn mixed_precision_trains_and_guides_as_f32_does() {
    let Some(mixed) = mixed() else { return };
    let shape =
        UNetShape { channels: vec![8, 16], blocks: 1, embedding: 8, patch: 1, positions: true };
    let network = UNet::new(&shape, &[8, 16], 1);
    let train = |gpu: &Gpu| {
        let mut adam = Adam::new(&network.parameters().initialise(gpu, 0), Default::default());
        let loss = |weights: &[Tensor], step| {
            denoising_loss(&network, weights, &waves(gpu, step), &Random::new(gpu, 0, step, 0))
        };
        let losses = |adam: &Adam| {
            (100..104).map(|step| loss(adam.weights(), step).item().unwrap()).sum::<f64>()
        };
        let first = losses(&adam);
        for step in 0..60 {
            let tape = Tape::new();
            let weights = tape.watch_all(adam.weights());
            adam.step(&tape.gradients(&loss(&weights, step), &weights), 1e-2);
        }
        assert!(losses(&adam) < 0.7 * first);
        (losses(&adam), network.parameters().download(adam.weights()).unwrap())
    };
    let ((expected, weights), (found, _)) = (train(&gpu()), train(&mixed));
    assert!((found / expected - 1.0).abs() < 0.05, "losses {found} and {expected}");

    // Guidance's gradients can be far smaller than f16 holds.
    let pull = |gpu: &Gpu| {
        let (tape, weights) = (Tape::new(), network.parameters().upload(gpu, &weights).unwrap());
        let x = tape.watch(&(Random::new(gpu, 2, 0, 0).normal("x", &[4, 8, 16, 1]) * 3.0));
        let denoised = denoise(&network, &weights, &x, &x.full_as(&[4, 1, 1, 1], 3.0));
        tape.gradient(&((denoised - waves(gpu, 200)).square() * 1e-12), &x).read_f64().unwrap()
    };
    let (expected, found) = (pull(&gpu()), pull(&mixed));
    let off: f64 = expected.iter().zip(found).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (off / expected.iter().map(|a| a * a).sum::<f64>()).sqrt();
    assert!(error > 1e-5 && error < 0.01, "the gradients differ by {error}");
    println!("the gradients differ by {error:.1e}");
}
