//! Discovery on exact solutions, generated data and outside data.

use std::f64::consts::{PI, TAU};
use std::time::Instant;

use fieldwright::data::score;
use fieldwright::discover::{DiscoverOptions, Discovery, discover};
use fieldwright::pde::{Outcome, Solver, SolverSettings, System, simulate};
use fieldwright::tensor::{DType, Tape, Tensor};
use fieldwright::{Dataset, Progress, Recipe};
use itertools::izip;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use crate::common::{assert_same_terms, gpu, law, outside_data, steps, tabulate};

fn found(data: &Dataset) -> Discovery {
    discover(&gpu(), data, &DiscoverOptions::default(), &()).unwrap()
}

#[test]
fn generated_burgers_gives_its_equation_and_discretisation() {
    let data = System::Burgers.generate(&gpu(), 20, &Default::default(), &()).unwrap();
    let (found, expected) = (found(&data).law, System::Burgers.law());
    assert_same_terms(&found, &expected, 1e-3);
    assert_eq!((found.boundary, found.accuracy), (expected.boundary, expected.accuracy));
}

#[test]
fn exact_drifting_waves_give_their_equation_at_uneven_times_and_in_odd_units() {
    let times = vec![0.0, 300.0, 500.0, 1100.0, 1400.0, 2000.0];
    let data = tabulate(4, times, steps(48, 1e-3 * TAU / 48.0), |sample, t, x| {
        let wave =
            |k: f64| (-2e-11 * k * k * t).exp() * (k * (x - 4e-7 * t) + k * sample as f64).sin();
        1e4 * (wave(1e3) + wave(2e3) + 0.5 * wave(3e3))
    });
    assert_same_terms(&found(&data).law, &law("periodic", 2, "u = '-4e-7*u_x + 2e-11*u_xx'"), 1e-3);
}

#[test]
fn an_insulated_rod_gives_its_boundary() {
    let data = tabulate(3, steps(8, 0.1), steps(41, PI / 40.0), |sample, t, x| {
        let mode =
            |k: f64| (k + sample as f64).sin() * (-(0.2 * k * k + 0.5) * t).exp() * (k * x).cos();
        mode(1.0) + mode(2.0) + mode(3.0)
    });
    let (found, expected) = (found(&data).law, law("zero-flux", 2, "u = '0.2*u_xx - 0.5*u'"));
    assert_same_terms(&found, &expected, 1e-3);
    assert_eq!(found.boundary, expected.boundary);
}

/// Three drifting, spreading waves on a circle, with `points` of which 64 go round it.
fn drifting_waves(points: usize) -> Dataset {
    tabulate(2, steps(40, 0.05), steps(points, TAU / 64.0), |sample, t, x| {
        let wave =
            |k: f64| (-0.1 * k * k * t).exp() * (k * (x - 0.7 * t + k * sample as f64)).sin();
        wave(1.0) + wave(2.0) + wave(3.0)
    })
}

#[test]
fn noise_is_measured_and_the_error_bars_cover_what_it_does() {
    let clean = drifting_waves(64);
    let (found, level) =
        (found(&clean.observe(1.0, 0.05, 1).unwrap()), 0.05 * clean.moments()[0].1);
    let expected = law("periodic", 2, "u = '-0.7*u_x + 0.1*u_xx'");
    assert_same_terms(&found.law, &expected, 2e-2);
    assert!((found.noise[0] / level - 1.0).abs() < 0.1, "{found}");
    for (value, truth, error) in
        izip!(&found.law.coefficients, expected.coefficients, &found.errors)
    {
        assert!((value - truth).abs() < 4.0 * error && *error < 0.02 * truth.abs(), "{found}");
    }
    assert!(found.rivals.iter().all(|rival| !rival.ambiguous), "{found}");
}

#[test]
fn a_repeated_end_point_is_noticed_and_simulated() {
    let data = drifting_waves(65);
    let law = found(&data).law;
    assert!(law.repeats_end(0), "{law}");
    let simulated = simulate(&gpu(), &law, &data, &Default::default(), &()).unwrap().data;
    assert!(score(&simulated, &data, None).unwrap().relative_l2 < 1e-4);
}

#[test]
fn one_sine_mode_is_reported_as_ambiguous() {
    let data = tabulate(1, steps(20, 0.1), steps(64, TAU / 64.0), |_, t, x| {
        (-0.4 * t).exp() * (2.0 * x).sin()
    });
    let found = found(&data);
    let mut rivals = found.rivals.iter().filter(|rival| rival.ambiguous);
    assert!(
        rivals.any(|rival| rival.without == "u" && rival.with[0].starts_with("u_xx")),
        "{found}"
    );
}

#[test]
fn offered_terms_in_time_place_and_functions_are_found_and_simulated() {
    // At each place the logarithm of u grows by the integral of sin(x) - t.
    let data = tabulate(2, steps(16, 0.1), steps(48, TAU / 48.0), |sample, t, x| {
        (2.0 + (2.0 * x + sample as f64).cos()) * (t * x.sin() - t * t / 2.0).exp()
    });
    let terms = ["u*sin(x)", "t*u", "cos(u)", "x*u"].map(String::from).to_vec();
    let options = DiscoverOptions { terms, ..Default::default() };
    let found = discover(&gpu(), &data, &options, &()).unwrap().law;
    assert_same_terms(&found, &law("periodic", 2, "u = 'u*sin(x) - t*u'"), 1e-4);
    let simulated = simulate(&gpu(), &found, &data, &Default::default(), &()).unwrap().data;
    assert!(score(&simulated, &data, None).unwrap().relative_l2 < 1e-4);
}

#[test]
fn neither_noise_nor_a_random_walk_is_explained() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut data = tabulate(4, steps(12, 1.0), steps(64, 1.0), |_, _, _| 0.0);
    data.values.map_inplace(|value| *value = random.random_range(-1.0..1.0));
    assert!(!found(&data).explains_the_data());
    data.values.accumulate_axis_inplace(ndarray::Axis(1), |before, value| *value += before);
    assert!(!found(&data).explains_the_data());
}

#[test]
fn the_papers_method_thresholds_down_to_the_true_terms() {
    let gpu = gpu();
    let data = System::Burgers.generate(&gpu, 20, &Default::default(), &()).unwrap();
    let mut recipe = Recipe::open("burgers").unwrap().discover.unwrap();
    (recipe.batch, recipe.epochs, recipe.l1) = (20, 900, 1e-4);
    let terms = ["u*u_x", "u_xx", "u", "u_x"].map(String::from).to_vec();
    let options =
        DiscoverOptions { terms, only_terms: true, paper: Some(recipe), ..Default::default() };
    assert_same_terms(
        &discover(&gpu, &data, &options, &()).unwrap().law,
        &System::Burgers.law(),
        1e-2,
    );
}

#[test]
fn a_deadline_that_is_not_met_changes_nothing_and_one_that_is_past_gives_nothing() {
    let data = System::Burgers.generate(&gpu(), 20, &Default::default(), &()).unwrap();
    let within = |seconds: f64, paper| {
        let options = DiscoverOptions { seconds: Some(seconds), paper, ..Default::default() };
        discover(&gpu(), &data, &options, &()).unwrap()
    };
    assert_eq!(format!("{:?}", within(1e6, None)), format!("{:?}", found(&data)));
    for paper in [None, Recipe::open("burgers").unwrap().discover] {
        let late = within(0.0, paper);
        assert!(late.is_cut_short && !late.explains_the_data(), "{late}");
    }
}

/// Holds the work up past its deadline, once the first order of differences has been fitted.
struct Stall(Instant, f64);

impl Progress for Stall {
    fn update(&self, _: &str, done: f64) {
        while done > 0.0 && self.0.elapsed().as_secs_f64() < self.1 {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

#[test]
fn a_discovery_that_is_cut_short_gives_its_best_so_far_and_says_so() {
    let (gpu, data) = (gpu(), drifting_waves(64).subset(0..1));
    let options = DiscoverOptions { seconds: Some(5.0), degree: Some(1), ..Default::default() };
    let found = discover(&gpu, &data, &options, &Stall(Instant::now(), 5.5)).unwrap();
    assert!(found.explains_the_data() && found.to_string().contains("cut short"), "{found}");
    assert_same_terms(&found.law, &law("periodic", 2, "u = '-0.7*u_x + 0.1*u_xx'"), 1e-3);
}

#[test]
fn the_solver_leaves_a_stiff_job_unfinished_at_its_deadline() {
    let (gpu, data) = (gpu(), drifting_waves(64));
    // The first would take tens of millions of steps, and the second has no time for any.
    for (milliseconds, is_traced) in [(300, false), (0, true)] {
        let deadline = Some(Instant::now() + std::time::Duration::from_millis(milliseconds));
        let settings = SolverSettings { deadline, max_steps: 1 << 30, ..Default::default() };
        let solver = Solver::new(&gpu, &law("periodic", 2, "u = '-u_xxxx'"), &data.grid, &settings);
        let (tape, start) =
            (Tape::new(), Tensor::from_f64(&gpu, &[1, 64, 1], DType::F32, data.frame(0, 0)));
        let start = if is_traced { tape.watch(&start) } else { start };
        let solution = solver.unwrap().solve(&start, &[steps(10_000, 0.1)]).unwrap();
        assert_eq!(solution.outcomes, [Outcome::OutOfSteps]);
        if is_traced {
            assert_eq!(
                tape.gradient(&solution.states.sum(), &start).read_f64().unwrap(),
                [0.0; 64]
            );
        }
    }
}

#[test]
fn pysindys_burgers_file_gives_its_equation() {
    let Some(path) = outside_data("pysindy/burgers.mat") else { return };
    let expected = law("periodic", 2, "usol = '-usol*usol_x + 0.1*usol_xx'");
    assert_same_terms(&found(&Dataset::open(path).unwrap()).law, &expected, 1e-5);
}
