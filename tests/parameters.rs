//! What an equation needs besides a first frame: parameters, maps, inputs, rates, inflows and walls.
//! All data is from exact solutions.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use fieldwright::assimilate::Method;
use fieldwright::data::{LazyDataset, score};
use fieldwright::impute::Imputation;
use fieldwright::pde::{Law, Parameter};
use fieldwright::{Dataset, ReconstructOptions, reconstruct};
use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{Folder, gpu, message, steps, tabulate};

/// A sum over waves of 1 to 5 periods, each of which is `mode` of its number and its phase.
fn waves(sample: usize, mode: impl Fn(f64, f64) -> f64) -> f64 {
    let mut random = ChaCha8Rng::seed_from_u64(sample as u64);
    let wave = |k: f64| random.random_range(0.3..1.0) / k * mode(k, random.random_range(0.0..TAU));
    (1..=5).map(f64::from).map(wave).sum()
}

fn on_a_circle(samples: Range<usize>, u: impl Fn(usize, f64, f64) -> f64) -> Dataset {
    let (times, x) = (steps(10, 0.2), steps(32, TAU / 32.0));
    tabulate(samples.len(), times, x, |sample, t, x| u(samples.start + sample, t, x))
}

fn attempt(observed: &Dataset, history: Option<&Dataset>, law: &str) -> anyhow::Result<Imputation> {
    let options = ReconstructOptions { law: Some(law.parse()?), ..Default::default() };
    Ok(reconstruct(&gpu(), observed, history.map(LazyDataset::from), &options, &())?.0)
}

/// Checks that the equation was used, with at most this `error` and a spread that covers the truth.
fn check(result: &Imputation, truth: &Dataset, error: f64) {
    let score = score(&result.estimate, truth, None).unwrap();
    let plan = result.plan.as_ref().unwrap();
    assert!(matches!(plan.choice.estimator.method, Method::Variational { .. }), "{plan}");
    assert!(score.relative_l2 < error, "{score:?}");
    assert!((0.75..0.99).contains(&score.coverage.unwrap()), "{score:?}");
}

/// The same from a `fraction` of `truth` with 1% of noise.
fn checked(
    truth: &Dataset,
    history: Option<&Dataset>,
    law: &str,
    [fraction, error]: [f64; 2],
) -> Imputation {
    let result = attempt(&truth.observe(fraction, 0.01, 0).unwrap(), history, law).unwrap();
    check(&result, truth, error);
    result
}

/// Checks that `truths` are within 3.5 standard errors, which are under this `share` of them.
fn check_estimate(estimate: &Parameter, truths: &[f64], share: f64) {
    assert_eq!(estimate.values.len(), truths.len());
    for (value, std, truth) in izip!(&estimate.values, &estimate.std, truths) {
        assert!(
            (value - truth).abs() < 3.5 * std && *std < share * truth.abs(),
            "{truth} is {value} +- {std}"
        );
    }
}

#[test]
fn each_run_has_its_own_viscosity_and_the_kept_files_repeat_the_result() {
    let viscosity = |sample: usize| 0.03 + 0.01 * (sample % 7) as f64;
    let runs = |samples| {
        on_a_circle(samples, |sample, t, x| {
            waves(sample, |k, phase| {
                (-viscosity(sample) * k * k * t).exp() * (k * (x - t) + phase).sin()
            })
        })
    };
    let (folder, truth) = (Folder::new(), runs(100..103));
    runs(0..30).save(folder.path("history.npz")).unwrap();
    truth.observe(0.15, 0.01, 0).unwrap().save(folder.path("seen.npz")).unwrap();
    let law = "boundary = 'periodic'\n[parameters]\nnu = { guess = 0.01, per = 'sample' }\nc = { guess = 0.7 }
        [equations]\nu = '-c*u_x + nu*u_xx'";
    std::fs::write(folder.path("law.toml"), law).unwrap();

    let first = folder
        .run("reconstruct seen.npz --history history.npz --equation law.toml --keep kept -o a.npz");
    let kept = Law::open(folder.path("kept/law.toml")).unwrap();
    let (nu, c) = kept.parameters().map(|own| own.1).collect_tuple().unwrap();
    check_estimate(nu, &[100, 101, 102].map(viscosity), 0.05);
    check_estimate(c, &[1.0], 0.002);
    let json = serde_json::json!({
        "nu": { "value": nu.values, "std": nu.std },
        "c": { "value": c.values[0], "std": c.std[0] },
    });
    assert_eq!(first["parameters"], json);

    let again = folder
        .run("impute seen.npz --prior kept/prior.safetensors --equation kept/law.toml -o b.npz");
    assert_eq!(again["parameters"], json);
    assert_eq!(folder.read("a.npz"), folder.read("b.npz"));
}

#[test]
fn runs_with_no_history_share_a_speed_of_unknown_sign_and_size() {
    let mut truth = on_a_circle(0..3, |sample, t, x| {
        waves(sample, |k, phase| (k * (x + 0.4 * t) + phase).sin())
    });
    truth.grid.times.iter_mut().for_each(|own| *own *= 1e4);
    let law = "boundary = 'periodic'\n[parameters]\nc = { guess = 0 }\n[equations]\nu = '-c*u_x'";
    check_estimate(&checked(&truth, None, law, [0.15, 0.01]).parameters[0].1, &[-4e-5], 0.005);
}

#[test]
fn a_rod_with_a_heated_end_gives_its_diffusivity() {
    let temperature = |_, t: f64, x: f64| {
        let term = |k: f64| 2.0 / k * (k * x).sin() * (-0.02 * k * k * t).exp();
        let cold = (0..60).map(|n| term((f64::from(n) + 0.5) * PI)).sum::<f64>();
        350.0 - 50.0 * if t > 0.0 { cold } else { f64::from(x > 0.0) }
    };
    let truth = tabulate(1, steps(12, 1.0), steps(26, 0.04), temperature);
    let mut observed = truth.observe(1.0, 0.005, 0).unwrap();
    observed
        .values
        .indexed_iter_mut()
        .filter(|own| own.0[2] % 5 != 3)
        .for_each(|own| *own.1 = f64::NAN);
    let law =
        "[boundary]\nx = [{ value = '350' }, 'zero-flux']\n[parameters]\nD = { guess = 0.004 }
        [equations]\nu = 'D*u_xx'";
    let result = attempt(&observed, None, law).unwrap();
    check_estimate(&result.parameters[0].1, &[0.02], 0.01);
    assert!(score(&result.estimate, &truth, None).unwrap().rmse["u"] < 0.08);
}

/// Solutions of u_t = -c u_x for c = 1 / (1 + 0.3 cos x), and that map.
fn uneven(samples: Range<usize>) -> (Dataset, Vec<f64>) {
    let wave = |sample, t: f64, x: f64| {
        waves(sample, |k, phase| (k * (x + 0.3 * x.sin() - t) + phase).sin())
    };
    let data = on_a_circle(samples, wave);
    let speeds = data.grid.space[0].iter().map(|x| 1.0 / (1.0 + 0.3 * x.cos())).collect();
    (data, speeds)
}

#[test]
fn a_map_is_learnt_from_the_history() {
    let ((history, speeds), (truth, _)) = (uneven(0..8), uneven(100..102));
    let law = "boundary = 'periodic'\n[parameters]\nc = { guess = 0.8, per = 'point' }\n[equations]\nu = '-c*u_x'";
    check_estimate(
        &checked(&truth, Some(&history), law, [0.15, 0.01]).parameters[0].1,
        &speeds,
        0.005,
    );
}

#[test]
fn inputs_and_maps_come_from_the_readings_and_must_be_whole() {
    let (free, speeds) = uneven(0..2);
    // u gains sin(2 t) cos(x), and f is what that takes.
    let places = itertools::iproduct!(0..2, &free.grid.times, izip!(&free.grid.space[0], &speeds));
    let values = izip!(places, free.flat()).flat_map(|((_, t, (x, c)), u)| {
        let (sine, cosine) = (2.0 * t).sin_cos();
        [2.0 * cosine * x.cos() - c * sine * x.sin(), u + sine * x.cos()]
    });
    let truth = Dataset::new(free.grid.clone(), vec!["f".into(), "u".into()], values.collect());
    let mut observed = truth.observe(0.15, 0.01, 0).unwrap();
    observed.values.index_axis_mut(ndarray::Axis(3), 0).assign(&truth.field(0));
    let law = "boundary = 'periodic'\ninputs = ['f', 'c']\n[equations]\nu = '-c*u_x + f'";
    assert!(message(attempt(&observed, None, law)).contains("the equation is for u, f, c"));

    observed.labels.maps.insert("c".into(), speeds);
    let result = attempt(&observed, None, law).unwrap();
    check(&result, &truth, 0.01);
    assert_eq!(result.estimate.field(0), truth.field(0));

    observed.values[[1, 2, 3, 0]] = f64::NAN;
    assert!(message(attempt(&observed, None, law)).contains("the input f has gaps at t = 0.4"));
    observed.values[[1, 2, 3, 0]] = 0.0;
    observed.labels.maps["c"][5] = f64::NAN;
    assert!(message(attempt(&observed, None, law)).contains("the map c has gaps"));
}

#[test]
fn the_rate_of_a_string_is_estimated_with_its_shape() {
    let truth = on_a_circle(0..2, |sample, t, x| {
        let way = |sample, sign: f64| waves(sample, |k, phase| (k * (x + sign * t) + phase).sin());
        way(sample, 1.0) + way(sample + 50, -1.0)
    });
    checked(&truth, None, "boundary = 'periodic'\n[equations]\nu_tt = 'u_xx'", [0.2, 0.012]);
}

#[test]
fn what_enters_at_an_open_end_is_estimated() {
    let reach = |sample, t: f64, x: f64| {
        (-0.2 * x).exp() * waves(sample, |k, phase| (k * (x - t) + phase).sin())
    };
    let truth = tabulate(2, steps(20, 0.15), steps(25, 0.08), reach);
    checked(&truth, None, "boundary = 'open'\n[equations]\nu = '-u_x - 0.2*u'", [0.15, 0.015]);
}

#[test]
fn heat_does_not_cross_masked_cells() {
    // Two cells part the circle into rods of 15 cells each, which have their own levels.
    let length = 15.0 * TAU / 32.0;
    let whole = on_a_circle(0..2, |sample, t, x| {
        let (rod, x) = (f64::from(x > PI), x % PI - 0.5 * TAU / 32.0);
        let mode = |k: f64, phase: f64| (-0.1 * k * k * t).exp() * (k * x).cos() * phase.cos();
        2.0 * rod + waves(sample + 9 * rod as usize, |k, phase| mode(k * PI / length, phase) / k)
    });
    let truth = LazyDataset::from(&whole)
        .with_mask(&(0..32).map(|cell| cell % 16 == 0).collect_vec())
        .load()
        .unwrap();
    let law = "boundary = 'periodic'\n[parameters]\nD = { guess = 0.3 }\n[equations]\nu = 'D*u_xx'";
    let result = checked(&truth, None, law, [0.3, 0.01]);
    check_estimate(&result.parameters[0].1, &[0.1], 0.1);
}

#[test]
fn an_equation_that_blows_up_from_draws_of_the_background_is_still_used() {
    // Ablowitz and Zeppetella's front of Fisher's equation.
    let front = |sample: usize, t: f64, x: f64| {
        (1.0 + ((x - 12.0 - 3.0 * sample as f64) / 6f64.sqrt() - 5.0 / 6.0 * t).exp()).powi(-2)
    };
    let truth = tabulate(2, steps(8, 0.6), steps(48, 1.0), front);
    let law = "boundary = 'zero-flux'\n[equations]\nu = 'u_xx + u - u^2'";
    let result = attempt(&truth.observe(0.2, 0.01, 0).unwrap(), None, law).unwrap();
    let scores = result.plan.unwrap().choice.scores;
    assert!(scores.iter().any(|own| own.0.contains("4D-Var")), "{scores:?}");
    assert!(score(&result.estimate, &truth, None).unwrap().relative_l2 < 0.02);
}
