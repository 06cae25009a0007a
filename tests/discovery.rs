//! Discovery on exact solutions, generated data and outside data.

mod common;

use std::f64::consts::{PI, TAU};

use common::{assert_same_terms, gpu, law, outside_data, steps, tabulate};
use fieldwright::discover::{DiscoverOptions, Discovery, discover};
use fieldwright::pde::System;
use fieldwright::{Dataset, Recipe};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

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

#[test]
fn neither_noise_nor_a_random_walk_is_explained() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut data = tabulate(4, steps(12, 1.0), steps(64, 1.0), |_, _, _| 0.0);
    data.values.map_inplace(|value| *value = random.random_range(-1.0..1.0));
    assert!(!found(&data).explains_the_data);
    data.values.accumulate_axis_inplace(ndarray::Axis(1), |before, value| *value += before);
    assert!(!found(&data).explains_the_data);
}

#[test]
fn the_papers_method_thresholds_down_to_the_true_terms() {
    let gpu = gpu();
    let data = System::Burgers.generate(&gpu, 20, &Default::default(), &()).unwrap();
    let mut recipe = Recipe::open("burgers").unwrap().discover.unwrap();
    (recipe.batch, recipe.epochs, recipe.l1) = (20, 900, 1e-4);
    let terms = ["u*u_x", "u_xx", "u", "u_x"].map(String::from).to_vec();
    let options = DiscoverOptions { terms, paper: Some(recipe), ..Default::default() };
    assert_same_terms(
        &discover(&gpu, &data, &options, &()).unwrap().law,
        &System::Burgers.law(),
        1e-2,
    );
}

#[test]
fn pysindys_burgers_file_gives_its_equation() {
    let Some(path) = outside_data("pysindy/burgers.mat") else { return };
    let expected = law("periodic", 2, "usol = '-usol*usol_x + 0.1*usol_xx'");
    assert_same_terms(&found(&Dataset::open(path).unwrap()).law, &expected, 1e-2);
}
