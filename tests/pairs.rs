//! Pairs: their generators, their files, the public benchmarks' layouts, and their scores.

use std::f64::consts::{PI, TAU};

use fieldwright::data::{Benchmark, Layout, Pairs, score_pairs};
use fieldwright::pde::Problem;
use fieldwright::pde::problems::{darcy, vorticity::Flow};
use ndarray::{Array2, Array4, ArrayD, Axis};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use crate::common;

fn on_square(points: usize, divisions: usize, f: impl Fn(f64, f64) -> f64) -> Array2<f64> {
    let place = |index: usize| index as f64 / divisions as f64;
    Array2::from_shape_fn((points, points), |(i, j)| f(place(i), place(j)))
}

fn relative(found: &Array2<f64>, expected: &Array2<f64>) -> f64 {
    ((found - expected).pow2().sum() / expected.pow2().sum()).sqrt()
}

#[test]
fn darcy_converges_at_second_order() {
    let a = |x: f64, y: f64| 2.0 + x * x + x * y;
    let u = |x: f64, y: f64| (PI * x).sin() * (TAU * y).sin();
    let source = |x: f64, y: f64| {
        let (u_x, u_y) =
            (PI * (PI * x).cos() * (TAU * y).sin(), TAU * (PI * x).sin() * (TAU * y).cos());
        5.0 * PI * PI * a(x, y) * u(x, y) - (2.0 * x + y) * u_x - x * u_y
    };
    let errors = [20, 40, 80].map(|n| {
        let found = darcy::pressure(&on_square(n + 1, n, a), &on_square(n + 1, n, source));
        relative(&found, &on_square(n + 1, n, u))
    });
    for pair in errors.windows(2) {
        let order = (pair[0] / pair[1]).log2();
        println!("order {order:.3}");
        assert!((order - 2.0).abs() < 0.02, "{errors:?}");
    }
}

#[test]
fn the_vorticity_of_one_wave_length_follows_its_exact_solution() {
    // Waves as long as the forcing's do not carry one another, so each decays or grows alone.
    let (viscosity, forcing) =
        (0.01, |x: f64, y: f64| 0.1 * ((TAU * (x + y)).sin() + (TAU * (x + y)).cos()));
    let (rate, start) =
        (2.0 * TAU * TAU * viscosity, |x: f64, y: f64| 3.0 * (TAU * x).sin() * (TAU * y).cos());
    let mut flow = Flow::new(&on_square(16, 16, start), 64, viscosity);
    flow.advance(2.0).unwrap();
    let left = (-2.0 * rate).exp();
    let exact = on_square(24, 24, |x, y| left * start(x, y) + (1.0 - left) / rate * forcing(x, y));
    let error = relative(&flow.sample(24), &exact);
    println!("error {error:.1e}");
    assert!(error < 1e-7);
}

#[test]
fn vorticity_is_carried_by_its_own_velocity() {
    // The stream function is w / (2 pi k)^2 for each wave, and the velocity is (psi_y, -psi_x).
    let start = on_square(32, 32, |x, y| 10.0 * ((TAU * x).cos() + (2.0 * TAU * y).cos()));
    let rate = on_square(32, 32, |x, y| {
        let forcing = 0.1 * ((TAU * (x + y)).sin() + (TAU * (x + y)).cos());
        forcing + 150.0 * (TAU * x).sin() * (2.0 * TAU * y).sin()
    });
    let mut flow = Flow::new(&start, 64, 1e-12);
    flow.advance(1e-5).unwrap();
    assert!(relative(&((flow.sample(32) - start) / 1e-5), &rate) < 1e-3);
}

#[test]
fn the_steps_and_grids_that_a_flow_chooses_do_not_change_it() {
    let random = || Flow::random(128, 1e-3, &mut ChaCha8Rng::seed_from_u64(0));
    let (mut free, mut careful) = (random(), random());
    free.advance(6.0).unwrap();
    (0..400).for_each(|_| careful.advance(0.015).unwrap());
    assert!(relative(&free.sample(64), &careful.sample(64)) < 1e-4);
}

#[test]
fn generated_pairs_repeat_and_survive_a_file() {
    let problem = Problem::darcy(9).solved_on(41);
    let pairs = problem.generate(3, 1, &()).unwrap();
    assert!(pairs.input.iter().all(|&a| a == 3.0 || a == 12.0) && pairs.input.std(0.0) > 4.0);
    let file = tempfile::NamedTempFile::with_suffix(".npz").unwrap();
    problem.generate(2, 1, &()).unwrap().save(file.path()).unwrap();
    assert_eq!(Pairs::open(file.path()).unwrap().output, pairs.subset(&[0, 1]).output);
    let flow = Problem::vorticity(8, 1e-2).solved_on(32).generate(1, 1, &()).unwrap();
    assert_eq!([flow.input.shape(), flow.output.unwrap().shape()], [[1, 8, 8, 10]; 2]);
}

#[test]
fn each_benchmark_is_packed_from_its_published_layout() {
    // The shapes of the training set, and the last input and output of the test set.
    let cases: [(_, [&[usize]; 2], _); 6] = [
        (Benchmark::Darcy, [&[2, 2, 2, 1], &[2, 2, 2, 1]], [55.5, -55.5]),
        (Benchmark::Vorticity, [&[5, 2, 3, 10], &[5, 2, 3, 10]], [51209.0, 51219.0]),
        (Benchmark::Airfoil, [&[5, 3, 2, 2], &[5, 3, 2, 1]], [-521.0, 5421.0]),
        (Benchmark::Pipe, [&[5, 3, 2, 2], &[5, 3, 2, 1]], [-521.0, 5021.0]),
        (Benchmark::Plasticity, [&[5, 3, 2, 1], &[5, 3, 2, 8]], [52.0, 52113.0]),
        (Benchmark::Elasticity, [&[5, 3, 2], &[5, 3, 1]], [215.0, 25.0]),
    ];
    for (benchmark, shapes, last) in cases {
        let folder = common::fixture("benchmarks");
        let files = Vec::from_iter(benchmark.files().iter().rev().map(|name| folder.join(name)));
        assert_eq!(Benchmark::of_file(&files[0]), Some(benchmark));
        let [train, test] = benchmark.pack(&files, &()).unwrap();
        assert_eq!([train.input.shape(), train.solutions().unwrap().shape()], shapes);
        assert_eq!(
            [&test.input, test.solutions().unwrap()].map(|array| *array.last().unwrap()),
            last
        );
        assert_eq!(test.cloud().is_some(), benchmark == Benchmark::Elasticity);
        assert!(common::message(benchmark.pack(&files[1..], &())).contains("also needs"));
    }
}

#[test]
fn pairs_without_an_axis_of_channels_are_settled_by_an_option() {
    let file = tempfile::NamedTempFile::with_suffix(".npz").unwrap();
    let save = |input: &[usize], output: &[usize]| {
        Pairs::new(ArrayD::ones(input), ArrayD::ones(output)).save(file.path()).unwrap();
    };
    save(&[3, 16, 16], &[3, 16, 16]);
    assert!(common::message(Pairs::open(file.path())).contains("--axes sample,x,y"));
    let layout = Layout {
        axes: ["sample", "x", "y"].map(String::from).into(),
        selections: vec!["y=::2".parse().unwrap()],
        ..Default::default()
    };
    assert_eq!(Pairs::open_as(file.path(), &layout).unwrap().input.shape(), [3, 16, 8, 1]);
    save(&[3, 16, 16], &[3, 16, 16, 2]);
    assert_eq!(Pairs::open(file.path()).unwrap().input.shape(), [3, 16, 16, 1]);
    save(&[3, 1, 16, 16], &[3, 2, 16, 16]);
    assert!(common::message(Pairs::open(file.path())).contains("channels must come last"));
}

#[test]
fn each_filter_sees_only_its_end_of_the_spectrum() {
    let pairs = |extra: &dyn Fn(usize, usize) -> f64| {
        let values =
            Array4::from_shape_fn((2, 12, 10, 1), |(_, i, j, _)| (i * i + j) as f64 + extra(i, j));
        Pairs::new(values.clone().into_dyn(), values.into_dyn())
    };
    let truth = pairs(&|_, _| 0.0);
    let chequered =
        score_pairs(&pairs(&|i, j| if (i + j) % 2 == 0 { 1.0 } else { -1.0 }), &truth).unwrap();
    assert_eq!((chequered.high_frequency, chequered.low_frequency), (Some(4.0), Some(0.0)));
    let tilted = score_pairs(&pairs(&|i, _| i as f64), &truth).unwrap();
    assert!(tilted.high_frequency == Some(0.0) && tilted.low_frequency > Some(0.05));
    let shorter = Pairs {
        output: truth.output.as_ref().map(|all| all.select(Axis(0), &[0])),
        ..truth.clone()
    };
    assert!(common::message(score_pairs(&shorter, &truth)).contains("--select"));
}
