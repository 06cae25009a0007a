//! Surrogates: their noise, sampler and ensemble, and learning on each kind of domain.

use std::f64::consts::TAU;

use fieldwright::data::{Pairs, score_pairs};
use fieldwright::diffusion::{Prediction, Process};
use fieldwright::gpu::Options;
use fieldwright::nn::{Budget, cell_centres};
use fieldwright::ops::Random;
use fieldwright::surrogate::{
    Changes, Method, PredictOptions, Size, Surrogate, TrainOptions, align,
};
use fieldwright::{Gpu, Tensor};
use ndarray::{Array2, Array3, Array4, Axis};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rustfft::{FftPlanner, num_complex::Complex64};

use crate::common;

#[derive(serde::Deserialize)]
struct Spectrum {
    size: usize,
    scales: usize,
    strength: f64,
    bands: Vec<f64>,
    shares: Vec<f64>,
}

#[test]
fn multi_scale_noise_has_unit_variance_and_the_spectrum_of_algorithm_1() {
    let (gpu, samples) = (common::gpu(), 3000);
    let text = std::fs::read_to_string(common::fixture("pyramid.json")).unwrap();
    for Spectrum { size, scales, strength, bands, shares } in
        serde_json::from_str::<Vec<Spectrum>>(&text).unwrap()
    {
        // The second case reaches its strength by annealing.
        let process = Process { scales, strength: 0.9, ..Method::Paper.process() };
        let places = cell_centres(&gpu, &[size, size]);
        let t = places.full_as(&[samples], strength / 0.9);
        let random = Random::new(&gpu, 5, 0, 0);
        let noise = process.noise(&random, &[samples, size, size, 1], (&places, &[size, size]), &t);
        let values = noise.read_f64().unwrap().into_iter().map(Complex64::from).collect();
        let rows = Array3::from_shape_vec((samples, size, size), values).unwrap();
        let transform = FftPlanner::new().plan_fft_forward(size);
        let modes = (0..2).fold(rows, |x, _| {
            let mut turned = x.permuted_axes([0, 2, 1]).as_standard_layout().into_owned();
            transform.process(turned.as_slice_mut().unwrap());
            turned
        });
        let mut found = vec![0.0; shares.len()];
        for ((_, k, l), mode) in modes.indexed_iter() {
            let radius = (k.min(size - k) as f64).hypot(l.min(size - l) as f64);
            let band = bands.partition_point(|&limit| limit <= radius) - 1;
            found[band] += mode.norm_sqr() / (samples * size.pow(4)) as f64;
        }
        println!("{found:.4?}, expected {shares:.4?}");
        assert!((found.iter().sum::<f64>() - 1.0).abs() < 1e-4);
        assert!(found.iter().zip(&shares).all(|(a, b)| (a / b - 1.0).abs() < 0.06));
    }
}

#[test]
fn with_the_ideal_network_the_sampler_draws_from_the_data() {
    let (gpu, mean, deviation) = (common::gpu(), 0.7, 0.4);
    for prediction in [Prediction::Noise, Prediction::Solution] {
        let ideal = |shown: &Tensor, t: &Tensor| {
            let [signal, level] = prediction.mixture(t);
            let variance = signal.square() * (deviation * deviation) + level.square();
            match prediction {
                Prediction::Noise => (shown - signal * mean) * level / variance,
                Prediction::Solution => {
                    (shown - signal.square() * mean) * (deviation * deviation) / variance + mean
                }
            }
        };
        let noise = Random::new(&gpu, 0, 0, 0).normal("start", &[1, 20_000, 1]);
        let process = Process { prediction, ..Method::Paper.process() };
        let draws =
            ndarray::Array1::from(process.draw(ideal, noise, 200, 10.0).read_f64().unwrap());
        let found = (draws.mean().unwrap(), draws.std(0.0));
        assert!((found.0 - mean).abs() < 0.01 && (found.1 - deviation).abs() < 0.015, "{found:?}");
    }
}

#[test]
fn alignment_undoes_each_draws_scale_and_shift_in_any_units() {
    let field = |point: usize| 300.0 + 1e-3 * (0.3 * point as f64).sin();
    let changes = [(1.0, 0.0), (1.3, 1e-3), (0.8, -2e-3)];
    let draws = Array2::from_shape_fn((3, 50), |(draw, point)| {
        300.0 + (field(point) - 300.0) * changes[draw].0 + changes[draw].1
    });
    assert!(
        align(draws.view())
            .indexed_iter()
            .all(|((_, point), value)| (value - field(point)).abs() < 1e-10)
    );
    assert_eq!(align(Array2::from_elem((2, 4), 5.0).view()), Array2::from_elem((2, 4), 5.0));
}

/// The output is the input's wave at a later phase, in other units.
fn shifted_waves(samples: usize, seed: u64) -> Pairs {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let phases = Vec::from_iter((0..samples).map(|_| random.random_range(0.0..TAU)));
    let wave = |shift: f64| {
        Array4::from_shape_fn((samples, 7, 4, 1), |(n, i, j, _)| {
            (phases[n] + 0.6 * i as f64 + 0.4 * j as f64 + shift).sin()
        })
    };
    Pairs::new((wave(0.0) * 1e-4 + 1.0).into_dyn(), (wave(2.0) * 1e3).into_dyn())
}

/// The output is each point's offset from the middle of its cloud.
fn clouds(samples: usize, points: usize, seed: u64) -> Pairs {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut draw = |shape| Array3::from_shape_simple_fn(shape, || random.random_range(-1.0..1.0));
    let (offsets, middles) = (draw((samples, points, 2)), draw((samples, 1, 2)));
    let points = Some((&offsets + middles * 2.0).into_dyn());
    Pairs {
        points,
        ..Pairs::new(
            Array3::zeros((samples, offsets.len_of(Axis(1)), 0)).into_dyn(),
            offsets.into_dyn(),
        )
    }
}

fn small(steps: usize) -> TrainOptions {
    let changes = Changes { patch: Some(2), ..Default::default() };
    TrainOptions {
        size: Size::Xs,
        changes,
        budget: Some(Budget::Steps(steps)),
        ..Default::default()
    }
}

#[test]
fn a_surrogate_learns_a_grid_in_any_units_and_is_the_same_from_its_file() {
    let (gpu, test) = (common::gpu(), shifted_waves(40, 1));

    let surrogate = Surrogate::train(&gpu, &shifted_waves(400, 0), &small(250), &()).unwrap();
    let predicted = surrogate.predict(&test, &Default::default(), &()).unwrap();
    let score = score_pairs(&predicted, &test).unwrap().score;
    assert!(
        score.relative_l2 < 0.1 && (0.75..0.99).contains(&score.coverage.unwrap()),
        "{score:?}"
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    surrogate.save(file.path()).unwrap();
    let unsolved = Pairs { output: None, ..test };
    let again = Surrogate::open(&gpu, file.path())
        .unwrap()
        .predict(&unsolved, &Default::default(), &())
        .unwrap();
    assert_eq!((again.output, again.spread), (predicted.output, predicted.spread));
    let message = common::message(surrogate.predict(&clouds(1, 5, 0), &Default::default(), &()));
    assert!(message.contains("7 x 4 points") && message.contains("a cloud"), "{message}");
}

#[test]
fn only_the_reflections_that_pairs_allow_are_used() {
    let (gpu, mut options) = (common::gpu(), small(1));
    options.changes.mirrors = Some(true);
    let reflections =
        |pairs: &Pairs| Surrogate::train(&gpu, pairs, &options, &()).unwrap().reflections();
    let mut darcy = fieldwright::pde::Problem::darcy(8).solved_on(8).generate(200, 0, &()).unwrap();
    assert_eq!(reflections(&darcy), 3);
    // A ramp along x leaves only the reflection of y.
    let ramp = Array4::from_shape_fn((1, 8, 1, 1), |(_, i, ..)| i as f64 - 3.5);
    darcy.output = darcy.output.map(|output| output * ramp);
    assert_eq!(reflections(&darcy), 1);
}

#[test]
fn a_surrogate_learns_on_parts_of_clouds_and_solves_larger_ones() {
    let gpu = common::gpu();
    let mut recipe =
        Surrogate::train(&gpu, &clouds(20, 40, 0), &small(1), &()).unwrap().recipe().clone();
    (recipe.points, recipe.network.depth) = (24, 2);
    let options = TrainOptions { recipe: Some(recipe), ..small(250) };
    let surrogate = Surrogate::train(&gpu, &clouds(300, 40, 0), &options, &()).unwrap();
    let test = clouds(6, 70, 1);
    let predicted = surrogate.predict(&test, &Default::default(), &()).unwrap();
    // A point's place alone gives 0.8.
    assert!(score_pairs(&predicted, &test).unwrap().score.relative_l2 < 0.3);
}

#[test]
fn the_papers_method_does_not_depend_on_how_batches_are_split() {
    let predict = |activation_budget| {
        let gpu = Gpu::open(Options { activation_budget, ..Default::default() }).unwrap();
        let options = TrainOptions { method: Method::Paper, ..small(3) };
        let surrogate = Surrogate::train(&gpu, &clouds(5, 12, 0), &options, &()).unwrap();
        let few = PredictOptions { draws: Some(3), steps: Some(2), ..Default::default() };
        (surrogate.training().loss, surrogate.predict(&clouds(2, 12, 1), &few, &()).unwrap())
    };
    let ((loss, whole), (split_loss, split)) = (predict(None), predict(Some(0)));
    assert!((loss / split_loss - 1.0).abs() < 1e-5);
    assert!(score_pairs(&split, &whole).unwrap().score.relative_l2 < 1e-3);
}
