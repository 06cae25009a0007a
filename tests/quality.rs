//! Readings with the faults that real ones have.

use std::f64::consts::TAU;

use fieldwright::data::{Reading, Readings};
use fieldwright::impute::Imputation;
use fieldwright::{Dataset, ReconstructOptions};
use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{message, steps, tabulate};
use crate::rough::{Drift, assert_honest, error, given, rebuild, scored};

/// A history, the truth, and readings of it that are numbered as a table's lines.
fn case(noise: f64) -> (Dataset, Dataset, Readings) {
    let (history, truth) = (Drift::line(3).runs(0..50), Drift::line(3).runs(100..104));
    let mut readings = Readings::from(&truth.observe(0.15, noise, 0).unwrap());
    izip!(readings.samples.iter_mut().flatten(), 2..)
        .for_each(|(reading, line)| reading.row = line);
    (history, truth, readings)
}

fn changed(readings: &Readings, change: impl Fn(&Reading) -> f64) -> Readings {
    let mut readings = readings.clone();
    readings.samples.iter_mut().flatten().for_each(|own| own.value = change(own));
    readings
}

fn filled(readings: Readings, history: Option<&Dataset>) -> Imputation {
    rebuild(readings, history, &given(None)).unwrap().0
}

#[test]
fn spikes_and_codes_are_set_aside_and_named_with_or_without_a_history() {
    let (history, truth, readings) = case(0.01);
    let faulty = changed(&readings, |own| match own.row {
        30 => own.value + 4.0,
        70 | 71 => -999.0,
        _ => own.value,
    });
    for history in [Some(&history), None] {
        let (clean, result) = (filled(readings.clone(), history), filled(faulty.clone(), history));
        assert_eq!(clean.rejected, []);
        assert_eq!(result.rejected.iter().map(|own| own.line.unwrap()).collect_vec(), [30, 70, 71]);
        assert_eq!(result.rejected[1].value, -999.0);
        assert!(error(&result, &truth) < 1.15 * error(&clean, &truth));
    }
}

#[test]
fn identical_rows_add_nothing_and_replicates_do() {
    let (history, truth, readings) = case(0.2);
    let with_copies = |noise: f64| {
        let (mut more, mut random) = (readings.clone(), ChaCha8Rng::seed_from_u64(0));
        let exact = Readings::from(&truth.observe(0.15, 0.0, 0).unwrap());
        for (own, exact) in izip!(&mut more.samples, &exact.samples) {
            let copy = |(noisy, exact): (&Reading, &Reading)| {
                let error: f64 = random.sample(rand_distr::StandardNormal);
                Reading {
                    value: if noise > 0.0 { exact.value + noise * error } else { noisy.value },
                    ..*noisy
                }
            };
            let copies = izip!(&*own, exact).cycle().take(4 * exact.len()).map(copy).collect_vec();
            own.extend(copies);
        }
        filled(more, Some(&history))
    };
    let (once, repeated, replicated) = (
        filled(readings.clone(), Some(&history)),
        with_copies(0.0),
        with_copies(0.2 * truth.moments()[0].1),
    );
    assert_eq!(
        (&once.estimate.values, &once.estimate.spread),
        (&repeated.estimate.values, &repeated.estimate.spread)
    );
    assert!(error(&replicated, &truth) < 0.7 * error(&once, &truth));
    [once, replicated].iter().for_each(|result| assert_honest(result, &truth));
}

#[test]
fn another_unit_is_refused_and_another_level_is_followed() {
    let (history, truth, readings) = case(0.01);
    for (factor, offset, cause) in
        [(1.0, 273.15, "kelvin"), (1.8, 32.0, "Fahrenheit"), (1000.0, 0.0, "1000 times")]
    {
        let converted = changed(&readings, |own| factor * own.value + offset);
        assert!(message(rebuild(converted, Some(&history), &given(None))).contains(cause));
    }
    // Only the last run is raised, and the others keep their accuracy.
    let (mut raised, first) = (truth.clone(), readings.samples[3][0].row);
    raised.values.index_axis_mut(ndarray::Axis(0), 3).map_inplace(|value| *value += 7.0);
    let result = filled(
        changed(&readings, |own| own.value + 7.0 * f64::from(own.row >= first)),
        Some(&history),
    );
    assert!(result.unlike == [3] && result.rejected.is_empty());
    assert!(scored(&result, &raised).rmse["u"] < 0.03, "{:?}", scored(&result, &raised));
}

fn beside(data: &Dataset, other: impl IntoIterator<Item = f64>) -> Dataset {
    let values = izip!(data.flat(), other).flat_map(|(&a, b)| [a, b]).collect();
    Dataset::new(data.grid.clone(), vec!["u".into(), "v".into()], values)
}

#[test]
fn each_field_has_its_own_noise() {
    let pair = |first: usize, count: usize| {
        beside(
            &Drift::line(3).runs(first..first + count),
            Drift::line(3).runs(first + 500..first + 500 + count).values,
        )
    };
    let (history, truth, mut random) = (pair(0, 60), pair(100, 6), ChaCha8Rng::seed_from_u64(0));
    let mut readings = Readings::from(&truth.observe(0.15, 0.0, 0).unwrap());
    for reading in readings.samples.iter_mut().flatten().filter(|own| own.field == 1) {
        reading.value += 0.2 * random.sample::<f64, _>(rand_distr::StandardNormal);
    }
    let result = filled(readings, Some(&history));
    let (noise, rmse) = (result.noise.clone().unwrap(), scored(&result, &truth).rmse);
    assert!(noise[0] < 2e-3 && (0.16..0.24).contains(&noise[1]), "{noise:?}");
    assert!(rmse["u"] < 2e-3 && rmse["v"] < 0.1, "{rmse:?}");
}

#[test]
fn a_field_that_never_varied_takes_the_readings_value() {
    let (history, truth, _) = case(0.0);
    let (history, truth) =
        (beside(&history, std::iter::repeat(5.0)), beside(&truth, std::iter::repeat(7.0)));
    let result = filled(Readings::from(&truth.observe(0.15, 0.0, 0).unwrap()), Some(&history));
    assert!(
        scored(&result, &truth).rmse.values().all(|&own| own < 1e-3),
        "{:?}",
        scored(&result, &truth)
    );
}

#[test]
fn a_plume_stays_above_zero_unless_its_readings_do_not() {
    let plumes = |first: usize, count: usize| {
        tabulate(count, steps(8, 0.2), steps(32, TAU / 32.0), |sample, t, x| {
            let [height, start]: [f64; 2] =
                ChaCha8Rng::seed_from_u64((first + sample) as u64).random();
            (1.0 + height) * (8.0 * ((x - t - TAU * start).cos() - 1.0)).exp()
        })
    };
    let (history, observed) = (plumes(0, 40), plumes(100, 3).observe(0.08, 0.01, 0).unwrap());
    let least = |shift: f64| {
        let (readings, options) = (
            changed(&Readings::from(&observed), |own| own.value + shift),
            ReconstructOptions { keep_draws: true, ..given(None) },
        );
        let Dataset { values, draws, .. } =
            rebuild(readings, Some(&history), &options).unwrap().0.estimate;
        values.into_iter().chain(draws.unwrap()).fold(f64::INFINITY, f64::min)
    };
    assert!(least(0.0) > -1e-12 && least(-0.5) < -0.4);
}
