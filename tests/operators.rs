//! Assimilation's operators against their adjoints, and kriging against a dense solve.

use std::f64::consts::TAU;

use fieldwright::assimilate::{
    Background, Blend, Cost, Covariance, Effort, Kernel, Kriging, Model, Observation, Run, Scope,
    Space, Statistics, Structure, Targets, Term,
};
use fieldwright::data::{Grid, Reading, Scaling};
use fieldwright::{DType, Gpu, Tape, Tensor};
use itertools::{Itertools, iproduct, izip};
use nalgebra::{DMatrix, DVector};
use ndarray::Array2;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{gpu, law, steps};

fn normals(count: usize, seed: u64) -> Vec<f64> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.sample(rand_distr::StandardNormal)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    izip!(a, b).map(|(a, b)| a * b).sum()
}

fn upload(gpu: &Gpu, shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_f64(gpu, shape, DType::F32, values)
}

fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected.abs(), "{found} is not {expected}");
}

fn space<const N: usize>(points: [usize; N], fields: usize, periodic: [bool; N]) -> Space {
    Space {
        points: [0, 1, 2].map(|axis| points.get(axis).copied().unwrap_or(1)),
        fields,
        periodic: [0, 1, 2].map(|axis| periodic.get(axis) == Some(&true)),
        mask: vec![false; points.iter().product::<usize>() * fields],
    }
}

/// Readings of no value, anywhere in `space` and `times`.
fn scattered(space: &Space, times: &[f64], count: usize) -> Vec<Reading> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let reading = |index: usize| Reading {
        time: times[0] + random.random::<f64>() * (times[times.len() - 1] - times[0]),
        place: space.points.map(|points| random.random::<f64>() * (points - 1) as f64),
        field: index % space.fields,
        value: 0.0,
        row: 0,
    };
    (0..count).map(reading).collect()
}

fn term(structure: Structure, kernels: [Kernel; 2], amplitude: f64, lengths: [f64; 3]) -> Term {
    Term { structure, kernels, amplitudes: vec![amplitude], lengths: lengths.into(), growth: 0.0 }
}

/// Every structure and kernel, over a random history of two fields on a plane with one periodic axis.
fn everything() -> (Statistics, Blend) {
    use {Kernel::*, Structure::*};
    let space = space([6, 5], 2, [true, false]);
    let mean = normals(space.size(), 2).repeat(3 * 12);
    let values = izip!(normals(mean.len(), 3), mean).map(|(a, b)| a + 2.0 * b).collect();
    let history = Array2::from_shape_vec((12, 3 * space.size()), values).unwrap();
    let terms = vec![
        term(Trajectories, [Constant; 2], 0.7, [1.0; 3]),
        term(Spectrum, [Constant; 2], 0.6, [1.0; 3]),
        term(Patterns, [Constant, Exponential], 0.5, [1.0, 1.0, 2.0]),
        term(Climate, [Constant, Exponential], 0.8, [1.0, 1.0, 30.0]),
        Term { growth: -0.7, ..term(Deviations, [Matern; 2], 0.9, [1.5, 1.0, 1.0]) },
        Term { amplitudes: vec![0.4, 0.8], ..term(Plain, [Gaussian; 2], 0.0, [2.0, 1.5, 2.0]) },
    ];
    (Statistics::new(&space, &history, false), Blend { terms, noise: vec![0.3, 0.1], span: 2.0 })
}

fn dense(gpu: &Gpu, covariance: &Covariance, frames: usize, size: usize) -> DMatrix<f64> {
    let all = frames * size;
    let identity = upload(gpu, &[frames, size, all], DMatrix::<f64>::identity(all, all).as_slice());
    DMatrix::from_row_slice(all, all, &covariance.apply(&identity).read_f64().unwrap())
}

#[test]
fn readings_interpolate_smooth_fields_and_the_transpose_is_the_adjoint() {
    let (gpu, space, times) = (gpu(), space([24, 9], 2, [true, false]), [0.0, 0.1, 0.3, 0.4, 0.7]);
    let field = |t: f64, [x, y, _]: [f64; 3], field: usize| {
        (TAU * x / 24.0).sin() * (0.1 * y).powi(3) + t.powi(2 + field as i32)
    };
    let points = iproduct!(times, 0..24, 0..9, 0..2);
    let values = points.map(|(t, x, y, own)| field(t, [x, y, 0].map(f64::from), own)).collect_vec();
    let readings = scattered(&space, &times, 50);
    let matrix = Observation::new(&space, &times, &readings).matrix(&gpu);

    let seen = matrix.times(&upload(&gpu, &[1, values.len(), 1], &values)).read_f64().unwrap();
    for (reading, seen) in izip!(&readings, &seen) {
        assert!((seen - field(reading.time, reading.place, reading.field)).abs() < 1e-5);
    }
    let weights = normals(50, 0);
    let spread = matrix.transposed().times(&upload(&gpu, &[1, 50, 1], &weights));
    assert_near(dot(&spread.read_f64().unwrap(), &values), dot(&weights, &seen), 1e-5);
}

#[test]
fn the_covariance_is_symmetric_and_positive_and_its_draws_have_it() {
    let (gpu, (statistics, blend)) = (gpu(), everything());
    for term in &blend.terms {
        let alone = Blend { terms: vec![term.clone()], ..blend.clone() };
        let covariance = Covariance::new(&gpu, &statistics, &alone, &[0.0, 1.0, 2.0]);
        let matrix = dense(&gpu, &covariance, 3, 60);
        assert!((&matrix - matrix.transpose()).norm() < 1e-5 * matrix.norm(), "{term:?}");
        assert!(matrix.symmetric_eigenvalues().min() > -1e-5 * matrix.norm(), "{term:?}");

        const DRAWS: usize = 4000;
        let draws =
            DMatrix::from_row_slice(180, DRAWS, &covariance.draw(DRAWS, 0).read_f64().unwrap());
        let error = (&draws * draws.transpose() / DRAWS as f64 - &matrix).norm();
        let by_chance = ((matrix.trace().powi(2) + matrix.norm_squared()) / DRAWS as f64).sqrt();
        assert!(
            matrix.trace() > 1.0 && error < 2.0 * by_chance,
            "{term:?}: {error} and {by_chance}"
        );
    }
}

#[test]
fn the_historys_spectrum_is_its_covariance_under_all_shifts() {
    let (gpu, space) = (gpu(), space([8, 1], 1, [true, false]));
    // With each trajectory's opposite, the mean is zero.
    let half = normals(3 * 16, 5);
    let values = half.iter().copied().chain(half.iter().map(|own| -own)).collect();
    let history = Array2::from_shape_vec((6, 16), values).unwrap();
    let terms = vec![term(Structure::Spectrum, [Kernel::Constant; 2], 1.0, [1.0; 3])];
    let blend = Blend { terms, noise: vec![0.1], span: 1.0 };
    let covariance =
        Covariance::new(&gpu, &Statistics::new(&space, &history, false), &blend, &[0.0, 1.0]);
    let expected = DMatrix::from_fn(16, 16, |i, j| {
        let shifted = |at: usize, by: usize| at / 8 * 8 + (at + by) % 8;
        iproduct!(history.rows(), 0..8)
            .map(|(u, by)| u[shifted(i, by)] * u[shifted(j, by)])
            .sum::<f64>()
            / 48.0
    });
    assert!((dense(&gpu, &covariance, 2, 8) - &expected).norm() < 1e-5 * expected.norm());
}

/// Checks the analysis of `run` and its mean variance, given B between values, and H.
fn check_kriging(
    kriging: &Kriging<'_>,
    run: &Run,
    background: Vec<f64>,
    b: DMatrix<f64>,
    h: DMatrix<f64>,
    noise: &[f64],
) {
    let variances =
        DVector::from_iterator(h.nrows(), run.readings.iter().map(|own| noise[own.field].powi(2)));
    let (across, background) = (&h * &b, DVector::from(background));
    let factor = (&across * h.transpose() + DMatrix::from_diagonal(&variances)).cholesky().unwrap();
    let values = DVector::from_iterator(h.nrows(), run.readings.iter().map(|own| own.value));
    let increment = across.transpose() * factor.solve(&(values - &h * &background));

    let ensemble = kriging.analyse(run, &Effort::new(63, 0)).unwrap();
    let error = (DVector::from(ensemble.estimate.clone()) - background - &increment).norm();
    assert!(error < 5e-3 * increment.norm(), "{error} of {}", increment.norm());
    let explained = factor.solve(&across).component_mul(&across).sum();
    assert_near(ensemble.spread().iter().map(|own| own * own).sum(), b.trace() - explained, 0.1);
}

#[test]
fn kriging_of_readings_off_the_grid_matches_a_dense_solve() {
    let (gpu, (statistics, blend), times) = (gpu(), everything(), vec![5.0, 6.0, 7.0]);
    let mut readings = scattered(&statistics.space, &times, 70);
    izip!(&mut readings, normals(70, 4)).for_each(|(reading, value)| reading.value = 3.0 * value);
    let observation = Observation::new(&statistics.space, &times, &readings);
    let h = DMatrix::from_fn(70, 180, |reading, at| observation.read(&[1.0], at)[reading]);
    let b = dense(&gpu, &Covariance::new(&gpu, &statistics, &blend, &[0.0, 1.0, 2.0]), 3, 60);
    let (run, kriging) =
        (Run { times, readings, ..Default::default() }, Kriging::new(&gpu, &statistics, &blend));
    check_kriging(&kriging, &run, statistics.background(&blend, 3), b, h, &blend.noise);
}

#[test]
fn covariances_in_a_volume_match_their_formulae_and_kriging_a_dense_solve() {
    let (gpu, space, times) = (gpu(), space([3, 4, 5], 1, [true; 3]), vec![0.0, 1.0]);
    let place = |at: usize| [at % 60 / 20, at / 5 % 4, at % 5];
    let half = normals(3 * 120, 5);
    let values = half.iter().copied().chain(half.iter().map(|own| -own)).collect();
    let history = Array2::from_shape_vec((6, 120), values).unwrap();
    let lengths = vec![1.0, 2.0, 0.7, 3.0];
    let b = DMatrix::from_fn(120, 120, |i, j| {
        let chord = |axis: usize| {
            let (points, apart) =
                (space.points[axis] as f64, place(i)[axis].abs_diff(place(j)[axis]));
            2.0 * points / TAU * (TAU / 2.0 * apart as f64 / points).sin() / lengths[axis]
        };
        let (r, lag) = (chord(0).hypot(chord(1)).hypot(chord(2)), (i / 60).abs_diff(j / 60));
        let shifted = |at: usize, by: usize| {
            let [x, y, z] = [0, 1, 2].map(|a| (place(at)[a] + place(by)[a]) % space.points[a]);
            at / 60 * 60 + 20 * x + 5 * y + z
        };
        let products =
            iproduct!(history.rows(), 0..60).map(|(u, by)| u[shifted(i, by)] * u[shifted(j, by)]);
        products.sum::<f64>() / 360.0 + 4.0 * (-r - lag as f64 / 3.0).exp()
    });
    let terms = vec![
        term(Structure::Spectrum, [Kernel::Constant; 2], 1.0, [1.0; 3]),
        Term { lengths, ..term(Structure::Plain, [Kernel::Exponential; 2], 2.0, [1.0; 3]) },
    ];
    let (statistics, blend) =
        (Statistics::new(&space, &history, false), Blend { terms, noise: vec![0.3], span: 1.0 });
    let covariance = Covariance::new(&gpu, &statistics, &blend, &times);
    assert!((dense(&gpu, &covariance, 2, 60) - &b).norm() < 1e-5 * b.norm());

    let background = Background::new(&gpu, &statistics, &blend);
    let identity = upload(&gpu, &[60, 60], DMatrix::<f64>::identity(60, 60).as_slice());
    let root =
        DMatrix::from_column_slice(60, 60, &background.frames(&identity)[0].read_f64().unwrap());
    assert!((&root * root.transpose() - b.view((0, 0), (60, 60))).amax() < 1e-4);

    let mut readings = scattered(&space, &times, 40);
    izip!(&mut readings, normals(40, 4)).for_each(|(reading, value)| reading.value = value);
    let cubic = |[x, y, z]: [f64; 3]| x + (y - 1.5) * (z - 2.0).powi(3);
    let values = (0..120).map(|at| cubic(place(at).map(|own| own as f64))).collect_vec();
    let open =
        Observation::new(&Space { periodic: [false; 3], ..space.clone() }, &times, &readings);
    assert!(
        izip!(open.read(&values, 0), &readings).all(|(a, b)| (a - cubic(b.place)).abs() < 1e-9)
    );

    // Between nodes, only the spectrum's entries are those of the interpolated field.
    let alone = Blend { terms: blend.terms[..1].to_vec(), ..blend.clone() };
    let on_nodes = readings
        .iter()
        .map(|own| Reading { time: own.time.round(), place: own.place.map(f64::round), ..*own })
        .collect();
    for (blend, readings) in [(blend, on_nodes), (alone, readings)] {
        let observation = Observation::new(&space, &times, &readings);
        let h = DMatrix::from_fn(40, 120, |reading, at| observation.read(&[1.0], at)[reading]);
        let b = dense(&gpu, &Covariance::new(&gpu, &statistics, &blend, &times), 2, 60);
        let run = Run { times: times.clone(), readings, ..Default::default() };
        let kriging = Kriging::new(&gpu, &statistics, &blend);
        check_kriging(&kriging, &run, vec![0.0; 120], b, h, &blend.noise);
    }
}

/// Matérn's covariance on a circle of 64 points, and over frames.
fn on_a_circle() -> (Statistics, Blend, impl Fn(usize, usize) -> f64) {
    let terms = vec![term(Structure::Plain, [Kernel::Matern; 2], 0.8, [3.0, 1.0, 4.0])];
    let entry = |i: usize, j: usize| {
        let r = 64.0 / TAU * 2.0 * (TAU / 128.0 * (i % 64).abs_diff(j % 64) as f64).sin() / 3.0;
        let lag = (i / 64).abs_diff(j / 64) as f64 / 4.0;
        0.64 * (1.0 + r) * (1.0 + lag) * (-r - lag).exp()
    };
    (
        Statistics::plain(&space([64, 1], 1, [true, false])),
        Blend { terms, noise: vec![0.1], span: 1.0 },
        entry,
    )
}

fn reading_at(at: usize, value: f64) -> Reading {
    Reading { time: (at / 64) as f64, place: [(at % 64) as f64, 0.0, 0.0], field: 0, value, row: 0 }
}

#[test]
fn kriging_of_more_readings_than_are_factored_matches_the_formula() {
    let (gpu, (statistics, blend, entry)) = (gpu(), on_a_circle());
    // Some values are read several times, and others never.
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let places = (0..2600).map(|_| random.random_range(0..500) * 7 % 640).collect_vec();
    let value =
        |(&at, error): (&usize, f64)| reading_at(at, (at as f64 * TAU / 32.5).sin() + 0.1 * error);
    let readings = izip!(&places, normals(2600, 1)).map(value).collect();
    let run = Run { times: steps(10, 1.0), readings, ..Default::default() };
    let h = DMatrix::from_fn(2600, 640, |reading, at| f64::from(places[reading] == at));
    let kriging = Kriging::new(&gpu, &statistics, &blend);
    check_kriging(
        &kriging,
        &run,
        vec![0.0; 640],
        DMatrix::from_fn(640, 640, entry),
        h,
        &blend.noise,
    );
}

#[test]
fn a_fitted_blend_has_the_noise_and_predicts_as_the_true_one_does() {
    let (gpu, (statistics, truth, entry)) = (gpu(), on_a_circle());
    let root = DMatrix::from_fn(640, 640, entry).cholesky().unwrap().unpack();
    let fields = (0..4).map(|seed| &root * DVector::from(normals(640, seed))).collect_vec();
    let run = |(seed, field): (u64, &DVector<f64>)| {
        let all = izip!(0.., field, normals(640, seed))
            .map(|(at, value, error)| reading_at(at, value + 0.1 * error));
        Run {
            times: steps(10, 1.0),
            readings: all.filter(|own| own.place[0] % 5.0 < 3.0).collect(),
            ..Default::default()
        }
    };
    let (runs, effort) = (izip!(10.., &fields).map(run).collect_vec(), Effort::new(0, 0));
    let fitted = Blend::fit(&statistics, Scope::Frames, &runs, None, &effort);
    assert_near(fitted.noise[0], 0.1, 0.25);
    let error = |blend: &Blend| -> f64 {
        let kriging = Kriging::new(&gpu, &statistics, blend);
        izip!(&runs, &fields)
            .map(|(run, field)| {
                (DVector::from(kriging.analyse(run, &effort).unwrap().estimate) - field).norm()
            })
            .sum()
    };
    assert_near(error(&fitted), error(&truth), 0.05);
}

#[test]
fn the_control_transform_is_a_root_of_the_covariance_and_the_tape_transposes_it() {
    let (gpu, (statistics, blend, entry)) = (gpu(), on_a_circle());
    let background = Background::new(&gpu, &statistics, &blend);
    let identity = upload(&gpu, &[64, 64], DMatrix::<f64>::identity(64, 64).as_slice());
    let root =
        DMatrix::from_column_slice(64, 64, &background.frames(&identity)[0].read_f64().unwrap());
    assert!((&root * root.transpose() - DMatrix::from_fn(64, 64, entry)).amax() < 1e-5);

    let (statistics, blend) = everything();
    let background = Background::new(&gpu, &statistics, &blend);
    let (control, weights, tape) = (normals(background.size(), 0), normals(60, 1), Tape::new());
    let watched = tape.watch(&upload(&gpu, &[1, control.len()], &control));
    let state = &background.frames(&watched)[0]
        - &background.frames(&watched.full_as(watched.shape(), 0.0))[0];
    let pulled = tape.pull_back(&state, upload(&gpu, &[1, 60], &weights), &[watched]).remove(0);
    assert_near(
        dot(&pulled.read_f64().unwrap(), &control),
        dot(&state.read_f64().unwrap(), &weights),
        1e-4,
    );
}

#[test]
fn the_gradient_of_the_cost_matches_differences_under_both_constraints() {
    let (gpu, (statistics, blend, _), times) = (gpu(), on_a_circle(), steps(4, 0.5));
    let grid = Grid { times: times.clone(), space: vec![steps(64, 1.0)] };
    let model = Model::new(
        &gpu,
        law("periodic", 4, "u = '-u*u_x + 0.5*u_xx'"),
        (&grid, &statistics.space),
        (&["u".to_owned()], &Scaling(vec![(0.3, 0.7)])),
        &Default::default(),
    )
    .unwrap();
    let runs = [30, 20].map(|count| Run {
        times: times.clone(),
        readings: scattered(&statistics.space, &times, count),
        ..Default::default()
    });
    for (errors, subframes) in [(0, 2), (3, 1)] {
        let background = Background::new(&gpu, &statistics, &blend)
            .with_errors(&Array2::from_elem((64, 1), 0.01), errors);
        let size = background.size();
        let cost = Cost::new(&model, background.into(), &runs, subframes, (0.0, 1000)).unwrap();
        let [controls, values, weights] =
            [size, 30, 30].map(|width| upload(&gpu, &[2, width], &normals(2 * width, 9)));
        let targets = Targets { controls, values, weights };
        let [point, direction] =
            [1, 2].map(|seed| Array2::from_shape_vec((2, size), normals(2 * size, seed)).unwrap());
        let (_, gradient) = cost.evaluate(&point, &targets).unwrap();
        let [above, below] = [1e-2, -1e-2]
            .map(|step| cost.evaluate(&(&point + &direction * step), &targets).unwrap().0);
        for job in 0..2 {
            let error =
                gradient.row(job).dot(&direction.row(job)) - (above[job] - below[job]) / 2e-2;
            assert!(error.abs() < 2e-3 * gradient.row(job).pow2().sum().sqrt(), "{error}");
        }
    }
}
