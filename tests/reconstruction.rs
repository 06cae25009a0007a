//! Histories of low rank, against exact solutions.

use std::f64::consts::TAU;
use std::fmt::Write;

use fieldwright::Dataset;
use fieldwright::assimilate::{Constraint, Method};
use fieldwright::data::{LazyReadings, Readings, Split, score};
use fieldwright::diffusion::Prior;
use fieldwright::impute::{Imputation, impute};
use fieldwright::pde::Law;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{fixture, gpu, law, message, steps, tabulate};
use crate::rough::error;

/// A solution of u_t = -u_x + 0.05 u_xx, with four random amplitudes.
fn wave(sample: usize, t: f64, x: f64) -> f64 {
    let [a, b, c, d]: [f64; 4] =
        ChaCha8Rng::seed_from_u64(sample as u64).random::<[f64; 4]>().map(|v| v - 0.5);
    let mode = |k: f64, sine: f64, cosine: f64| {
        (-0.05 * k * k * t).exp() * (sine * (k * (x - t)).sin() + cosine * (k * (x - t)).cos())
    };
    mode(1.0, a, b) + mode(2.0, c, d)
}

fn waves(samples: std::ops::Range<usize>, frames: usize) -> Dataset {
    tabulate(samples.len(), steps(frames, 0.3), steps(32, TAU / 32.0), |i, t, x| {
        wave(samples.start + i, t, x)
    })
}

fn equation() -> Law {
    law("periodic", 8, "u = '-u_x + 0.05*u_xx'")
}

fn prior_of(history: &Dataset) -> Prior {
    Prior::of_history(&gpu(), &Split::of(history).unwrap()).unwrap()
}

fn filled<'a>(
    prior: &Prior,
    law: Option<&Law>,
    readings: impl Into<LazyReadings<'a>>,
) -> Imputation {
    impute(prior, law, readings, &Default::default(), &()).unwrap()
}

fn table(prior: &Prior, text: &str) -> anyhow::Result<Readings> {
    let (folder, description) = (tempfile::tempdir()?, &prior.description);
    let path = folder.path().join("readings.csv");
    std::fs::write(&path, text)?;
    Readings::open(&path, &description.grid, &description.fields, &description.labels)
}

/// Thirty readings of each of two waves, anywhere in the domain and for twice the history's span.
fn scattered_rows() -> String {
    let (mut random, mut text) =
        (ChaCha8Rng::seed_from_u64(0), "\u{feff}U, X,sample,T\r\n\r\n".to_owned());
    for row in 0..60 {
        let (sample, t, x) =
            (501 - row % 2, random.random_range(0.0..3.0), random.random_range(0.0..TAU));
        write!(text, "{},{x},{sample},{t}\r\n", wave(sample, t, x)).unwrap();
    }
    text + ",1,500,1\r\n"
}

#[test]
fn the_equation_gives_forecasts_inverses_and_readings_off_the_grid() {
    let (prior, law) = (prior_of(&waves(0..60, 6)), equation());
    let truth = waves(500..502, 11);
    for frame in [0, 5] {
        let seen = truth.frames(frame..frame + 1).observe(0.3, 0.0, 0).unwrap();
        let readings = Readings::from(&seen).at_times(truth.grid.times.clone()).unwrap();
        let error = error(&filled(&prior, Some(&law), readings), &truth);
        assert!(error < 1e-4, "error {error} from frame {frame}");
    }
    let result = filled(&prior, Some(&law), table(&prior, &scattered_rows()).unwrap());
    assert!(error(&result, &truth) < 1e-4 && result.unlike.is_empty() && result.failed_draws == 0);
    let method = result.plan.unwrap().choice.estimator.method;
    assert!(matches!(method, Method::Local { constraint: Constraint::Strong, .. }));
}

#[test]
fn readings_late_in_the_historys_span_keep_their_place_in_it() {
    let truth = waves(500..502, 6).frames(3..6);
    let result = filled(&prior_of(&waves(0..60, 6)), None, &truth.observe(0.2, 0.0, 0).unwrap());
    assert!(error(&result, &truth) < 1e-4);
}

#[test]
fn noise_is_estimated_and_the_spread_covers_the_truth_in_any_units() {
    let run = |scale: f64| {
        let scaled = |mut data: Dataset| {
            data.values *= scale;
            data.grid
                .times
                .iter_mut()
                .chain(&mut data.grid.space[0])
                .for_each(|value| *value /= scale);
            data
        };
        let (history, truth) = (scaled(waves(0..400, 6)), scaled(waves(500..560, 6)));
        let law = law("periodic", 8, &format!("u = '-u_x + {}*u_xx'", 0.05 / scale));
        let result = filled(&prior_of(&history), Some(&law), &truth.observe(0.15, 0.1, 1).unwrap());
        let noise = result.noise.as_ref().unwrap()[0] / truth.moments()[0].1;
        let score = score(&result.estimate, &truth, None).unwrap();
        assert!((noise - 0.1).abs() < 0.015, "noise {noise}");
        assert!((0.85..0.95).contains(&score.coverage.unwrap()), "{score:?}");
        assert!((result.expected.unwrap() / score.relative_l2 - 1.0).abs() < 0.3);
        score.relative_l2
    };
    assert!((run(1000.0) / run(1.0) - 1.0).abs() < 0.05);
}

#[test]
fn a_wrong_equation_is_not_trusted_and_strange_readings_are_pointed_out() {
    let (prior, truth) = (prior_of(&waves(0..60, 6)), waves(500..502, 6));
    let mut observed = truth.observe(0.1, 0.0, 0).unwrap();
    let wrong = law("periodic", 8, "u = '-u_x + 0.2*u_xx'");
    assert!(error(&filled(&prior, Some(&wrong), &observed), &truth) < 1e-4);
    observed.values.index_axis_mut(ndarray::Axis(0), 1).map_inplace(|value| *value += 2.0);
    assert_eq!(filled(&prior, None, &observed).unlike, [1]);
}

#[test]
fn a_field_that_is_never_read_follows_from_the_others() {
    // Waves to the right and to the left, of which u is the sum and v the difference.
    let pair = |samples: std::ops::Range<usize>| {
        let [right, left] = [(1.0, 0), (-1.0, 1000)].map(|(way, first)| {
            tabulate(samples.len(), steps(6, 0.3), steps(32, TAU / 32.0), |i, t, x| {
                wave(first + samples.start + i, t, way * x)
            })
        });
        let values = itertools::izip!(right.flat(), left.flat()).flat_map(|(a, b)| [a + b, a - b]);
        Dataset::new(right.grid.clone(), vec!["u".into(), "v".into()], values.collect())
    };
    let truth = pair(500..502);
    let only_u = Dataset::new(
        truth.grid.clone(),
        vec!["u".into()],
        truth.field(0).iter().copied().collect(),
    );
    let law = law("periodic", 8, "u = '-v_x + 0.05*u_xx'\nv = '-u_x + 0.05*v_xx'");
    let result = filled(&prior_of(&pair(0..60)), Some(&law), &only_u.observe(0.2, 0.0, 0).unwrap());
    assert!(error(&result, &truth) < 1e-4);
}

#[test]
fn a_masked_record_is_filled_in_from_dated_rows() {
    let sea = Dataset::open(fixture("sea.nc")).unwrap();
    let (prior, truth) = (prior_of(&sea.frames(0..36)), sea.frames(36..48));
    let mut text = "time,latitude,longitude,sst\n".to_owned();
    for reading in &Readings::from(&truth.observe(0.1, 0.0, 0).unwrap()).samples[0] {
        let (month, [x, y, _]) = (reading.frame(&truth.grid.times) + 1, reading.place);
        writeln!(text, "2004-{month:02}-01,{},{},{}", 2.0 * y - 9.0, 2.0 * x, reading.value)
            .unwrap();
    }
    let result = filled(&prior, None, table(&prior, &text).unwrap()).estimate;
    assert_eq!(
        (result.mask(), &result.labels, &result.grid),
        (sea.mask(), &sea.labels, &truth.grid)
    );
    assert!(score(&result, &truth, None).unwrap().rmse["sst"] < 0.05);

    for (row, cause) in [
        ("2004-01-01,20,2,290", "line 2: latitude = 20 is outside"),
        ("2004-01-01,1,31,290", "line 2 is outside"),
        ("2004-01-01,9,0,290", "line 2 is where the field is masked"),
        ("01/02/2004,1,2,290", "not a number or an ISO date"),
        ("2004-01-01,1,2,warm", "line 2: 'warm' is not a finite number"),
    ] {
        let readings = table(&prior, &format!("time,latitude,longitude,sst\n{row}"));
        let message = message(
            readings.and_then(|readings| impute(&prior, None, readings, &Default::default(), &())),
        );
        assert!(message.contains(cause), "{message}");
    }
}
