//! The main job with each combination of inputs, on rough and noisy fields.

use std::f64::consts::TAU;

use fieldwright::assimilate::Method;
use fieldwright::data::{Grid, Readings, score};
use fieldwright::diffusion::Prior;
use fieldwright::impute::{Imputation, ImputeOptions, impute};
use fieldwright::{Dataset, ReconstructOptions};
use itertools::{Itertools, iproduct, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{gpu, law, message, steps, tabulate};
use crate::rough::{Drift, assert_honest, error, given, rebuild};

fn method(result: &Imputation) -> Method {
    result.plan.as_ref().unwrap().choice.estimator.method
}

#[test]
fn on_a_plane_each_further_input_helps() {
    let drift = Drift { points: vec![20, 20], frames: 6, waves: 3 };
    let (history, truth, law) = (drift.runs(0..24), drift.runs(100..104), drift.law());
    let observed = truth.observe(0.08, 0.02, 0).unwrap();
    let gappy = history.observe(0.7, 0.0, 1).unwrap();
    let inputs = [
        (None, None),
        (Some(&gappy), None),
        (Some(&history), None),
        (None, Some(&law)),
        (Some(&history), Some(&law)),
    ];
    let [alone, with_gaps, with_history, with_law, with_both] = inputs.map(|(history, law)| {
        let (result, _) = rebuild(&observed, history, &given(law)).unwrap();
        assert_honest(&result, &truth);
        assert_eq!(result.rejected, []);
        error(&result, &truth)
    });
    let all = [alone, with_gaps, with_history, with_law, with_both];
    assert!(alone < 0.45 && with_gaps < 0.7 * alone && with_history < 1.1 * with_gaps, "{all:?}");
    assert!(
        with_law < 0.25 * alone && with_both < 1.1 * with_history.min(with_law) && with_both < 0.02,
        "{all:?}"
    );
}

#[test]
fn a_state_beyond_the_historys_span_is_reached_and_the_report_says_so() {
    let (history, rough) = (Drift::line(2).runs(0..60), Drift::line(8));
    let truth = rough.runs(100..106);
    let (result, _) =
        rebuild(&truth.observe(0.2, 0.01, 0).unwrap(), Some(&history), &given(Some(&rough.law())))
            .unwrap();
    assert!(
        error(&result, &truth) < 0.015 && result.unlike.len() == 6,
        "{}",
        error(&result, &truth)
    );
    assert_eq!(method(&result), Method::Variational { model_error: 0.0 });
    assert_honest(&result, &truth);
}

#[test]
fn an_equation_that_is_somewhat_wrong_is_a_weak_constraint_and_a_very_wrong_one_none() {
    let truth = Drift::line(8).runs(100..106);
    let observed = truth.observe(0.2, 0.01, 0).unwrap();
    let [none, near, far] =
        [None, Some("u = '-0.93*u_x + 0.02*u_xx'"), Some("u = 'u_x + 0.02*u_xx'")].map(|text| {
            let options = ReconstructOptions {
                draws: Some(1),
                ..given(text.map(|own| law("periodic", 8, own)).as_ref())
            };
            rebuild(&observed, None, &options).unwrap().0
        });
    assert!(matches!(method(&near), Method::Variational { model_error } if model_error > 0.0));
    assert!(error(&near, &truth) < 0.5 * error(&none, &truth) && near.estimate.spread.is_none());
    assert!(error(&far, &truth) < 1.1 * error(&none, &truth));
}

#[test]
fn a_history_of_three_runs_is_enough_for_the_equation_to_do_the_rest() {
    let drift = Drift::line(4);
    let truth = drift.runs(100..102);
    let options = ReconstructOptions { no_discovery: false, draws: Some(1), ..given(None) };
    let (result, model) =
        rebuild(&truth.observe(0.15, 0.0, 0).unwrap(), Some(&drift.runs(0..3)), &options).unwrap();
    assert!(model.law.is_some() && error(&result, &truth) < 5e-3, "{}", error(&result, &truth));
}

/// A record of three rough patterns, on a plane with an island, and the same under moving clouds.
fn cloudy_record() -> [Dataset; 2] {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut normal = |count: usize| {
        (0..count).map(|_| random.sample(rand_distr::StandardNormal)).collect::<Vec<f64>>()
    };
    let (patterns, weights, clouds) = (normal(3 * 400), normal(3 * 60), normal(2 * 60));
    let is_land = |x: usize, y: usize| x < 4 && y < 5;
    let points = || iproduct!(0..60, 0..20, 0..20);
    let values = points().map(|(t, x, y)| {
        let sum: f64 = (0..3)
            .map(|i| {
                weights[3 * t + i]
                    * (patterns[3 * (20 * x + y) + i] + (0.2 * (x + i * y) as f64).sin())
            })
            .sum();
        if is_land(x, y) { f64::NAN } else { 15.0 + sum }
    });
    let mut truth = Dataset::new(
        Grid { times: steps(60, 1.0), space: vec![steps(20, 1.0); 2] },
        vec!["sst".into()],
        values.collect(),
    );
    truth.labels.masked = iproduct!(0..20, 0..20).map(|(x, y)| is_land(x, y)).collect();
    let seen = izip!(points(), truth.flat(), normal(60 * 400)).map(|((t, x, y), value, error)| {
        let is_cloudy = (x as f64 - 10.0 - 6.0 * clouds[2 * t])
            .hypot(y as f64 - 10.0 - 6.0 * clouds[2 * t + 1])
            < 8.0;
        if is_cloudy { f64::NAN } else { value + 0.05 * error }
    });
    [truth.like(truth.grid.clone(), seen.collect()), truth]
}

#[test]
fn a_gappy_record_is_filled_from_its_own_eofs_and_land_stays_empty() {
    let [observed, truth] = cloudy_record();
    let (result, _) = rebuild(&observed, None, &given(None)).unwrap();
    let score = score(&result.estimate, &truth, Some(&observed)).unwrap();
    assert_eq!((method(&result), result.estimate.mask()), (Method::OwnEofs, truth.mask()));
    assert!(score.rmse["sst"] < 0.1 && score.coverage > Some(0.8), "{score:?}");
}

#[test]
fn a_forecast_goes_on_from_the_readings() {
    // Each run relaxes to a level of its own, and begins far from it.
    let runs = |first: usize, samples: usize, frames: usize| {
        tabulate(samples, steps(frames, 1.0), steps(16, 1.0), |sample, t, x| {
            let [level, tilt]: [f64; 2] =
                ChaCha8Rng::seed_from_u64((first + sample) as u64).random();
            10.0 * level + (5.0 + tilt * x) * (-0.2 * t).exp()
        })
    };
    let truth = runs(100, 2, 24);
    let readings = Readings::from(&truth.frames(0..6).observe(0.5, 0.0, 0).unwrap())
        .at_times(truth.grid.times.clone())
        .unwrap();
    let (result, _) = rebuild(readings, Some(&runs(0, 40, 8)), &given(None)).unwrap();
    assert!(error(&result, &truth) < 0.01, "{}", error(&result, &truth));
}

#[test]
fn the_windows_of_a_record_keep_their_times() {
    // The forcing repeats at no whole number of frames, so a window with another's times is far off.
    let record = |first: usize, frames: usize| {
        let times = (first..first + frames).map(|frame| 0.2 * frame as f64).collect();
        tabulate(1, times, steps(24, TAU / 24.0), |_, t, x| {
            (x - t).sin() + 0.5 * (2.0 * (x - t)).cos() + (1.7 * t).sin()
        })
    };
    let (truth, law) = (record(60, 12), law("periodic", 8, "u = '-u_x + 1.7*cos(1.7*t)'"));
    let readings = Readings::from(&truth.frames(0..1).observe(0.6, 0.0, 0).unwrap())
        .at_times(truth.grid.times.clone())
        .unwrap();
    let (result, _) = rebuild(readings, Some(&record(0, 60)), &given(Some(&law))).unwrap();
    assert!(error(&result, &truth) < 1e-3, "{}", error(&result, &truth));
}

#[test]
fn a_kept_model_repeats_the_result_until_the_boundary_changes_and_has_no_draws() {
    let (drift, folder) = (Drift::line(4), tempfile::tempdir().unwrap());
    let observed = drift.runs(100..102).observe(0.2, 0.01, 0).unwrap();
    let (result, model) = rebuild(&observed, None, &given(Some(&drift.law()))).unwrap();
    model.prior.save(folder.path().join("prior")).unwrap();
    let prior = Prior::open(&gpu(), folder.path().join("prior")).unwrap();
    let again = impute(&prior, Some(&drift.law()), &observed, &Default::default(), &()).unwrap();
    assert_eq!(
        (again.estimate.values, again.estimate.spread),
        (result.estimate.values, result.estimate.spread)
    );

    let (walled, options) = (
        law("zero-flux", 8, "u = '-u_x + 0.02*u_xx'"),
        ImputeOptions { draws: Some(1), ..Default::default() },
    );
    let other = impute(&prior, Some(&walled), &observed, &options, &()).unwrap();
    assert_ne!(other.plan.unwrap().choice.scores, result.plan.unwrap().choice.scores);
    let options = ImputeOptions { no_refine: true, ..Default::default() };
    assert!(message(impute(&prior, None, &observed, &options, &())).contains("fieldwright train"));
}

#[test]
fn two_runs_that_end_early_agree() {
    let drift = Drift::line(6);
    let (history, observed) =
        (drift.runs(0..30), drift.runs(100..102).observe(0.2, 0.02, 0).unwrap());
    let results = [100.0, 1e3].map(|minutes| {
        rebuild(&observed, Some(&history), &ReconstructOptions { minutes, ..given(None) })
            .unwrap()
            .0
            .estimate
    });
    assert!(results.iter().map(|own| (&own.values, &own.spread)).all_equal());
}

#[test]
fn a_smooth_field_with_no_noise_is_within_reach_of_f32() {
    let truth = tabulate(1, steps(12, 0.1), steps(50, 0.02), |_, t, x| 300.0 + 2.0 * x + t);
    let (result, _) = rebuild(&truth.observe(0.8, 0.0, 0).unwrap(), None, &given(None)).unwrap();
    let score = score(&result.estimate, &truth, None).unwrap();
    assert!(score.rmse["u"] < 5e-4 && score.spread < Some(2e-3), "{score:?}");
}

#[test]
fn a_network_learns_what_kriging_misses_of_plumes() {
    let plumes = |first: usize, count: usize| {
        tabulate(count, steps(6, 0.2), steps(48, TAU / 48.0), |sample, t, x| {
            let parts: [[f64; 2]; 3] = ChaCha8Rng::seed_from_u64((first + sample) as u64).random();
            let plume = |[height, start]: [f64; 2]| {
                (1.0 + height) * (30.0 * ((x - t - TAU * start).cos() - 1.0)).exp()
            };
            parts.map(plume).iter().sum()
        })
    };
    let truth = plumes(1000, 16);
    let observed = truth.observe(0.08, 0.01, 0).unwrap();
    let (result, _) = rebuild(&observed, Some(&plumes(0, 200)), &given(None)).unwrap();
    let plan = result.plan.unwrap();
    let error = |method: Method| {
        plan.choice.scores.iter().find(|own| own.0 == method.to_string()).unwrap().1
    };
    assert!(error(Method::Network) < 0.8 * error(Method::Kriging), "{plan}");
}
