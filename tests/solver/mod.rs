//! The solver against exact solutions, and its gradients against differences.

mod convergence;
mod ends;
mod faults;
mod gradients;
mod systems;

use fieldwright::data::Grid;
use fieldwright::pde::{Law, Outcome, SimulateOptions, Simulation, simulate};
use fieldwright::{DType, Dataset, Gpu};
use itertools::{Itertools, iproduct};

use crate::common::{gpu, steps};

/// An equation file, with semicolons between its lines.
fn parsed(file: &str) -> Law {
    file.replace(';', "\n").parse().unwrap_or_else(|error| panic!("{file}: {error:#}"))
}

fn finest(gpu: &Gpu) -> DType {
    if gpu.has_f64() { DType::F64 } else { DType::F32 }
}

/// Points from zero to `length`, both included.
fn closed(count: usize, length: f64) -> Vec<f64> {
    steps(count, length / (count - 1) as f64)
}

fn periodic(count: usize, length: f64) -> Vec<f64> {
    steps(count, length / count as f64)
}

fn centres(count: usize, length: f64) -> Vec<f64> {
    periodic(count, length).iter().map(|x| x + 0.5 * length / count as f64).collect()
}

/// One trajectory of the fields with these `names`, from their values at a time and a place.
fn table<const FIELDS: usize>(
    names: [&str; FIELDS],
    times: Vec<f64>,
    space: &[Vec<f64>],
    values: impl Fn(f64, &[f64]) -> [f64; FIELDS],
) -> Dataset {
    let places = space.iter().map(|own| own.iter().copied()).multi_cartesian_product();
    let values = iproduct!(&times, places).flat_map(|(&t, x)| values(t, &x)).collect();
    Dataset::new(Grid { times, space: space.to_vec() }, names.map(String::from).into(), values)
}

/// The `data` with NaN after its first frame.
fn first_frame(data: &Dataset) -> Dataset {
    let values = data.frame(0, 0).iter().copied().pad_using(data.flat().len(), |_| f64::NAN);
    data.like(data.grid.clone(), values.collect())
}

fn simulated(file: &str, start: &Dataset) -> Simulation {
    let found = simulate(&gpu(), &parsed(file), start, &SimulateOptions::default(), &()).unwrap();
    assert_eq!(found.count(Outcome::Finished), start.samples(), "{file}: {:?}", found.outcomes);
    found
}

/// Checks the root mean square error of each field, relative to its standard deviation.
fn assert_near(found: &Dataset, exact: &Dataset, tolerance: f64, what: &str) {
    for (field, name) in exact.fields.iter().enumerate() {
        let gaps = (&found.field(field) - &exact.field(field)).pow2();
        let error = gaps.mean().unwrap().sqrt() / exact.field(field).std(0.0);
        assert!(error < tolerance, "{what}: {name} is off by {error:.1e}");
    }
}

/// Checks that `file` gives `exact` from its first frame alone, and with no doubt.
fn assert_solves(file: &str, exact: &Dataset, tolerance: f64) {
    let found = simulated(file, &first_frame(exact));
    assert_near(&found.data, exact, tolerance, file);
    assert!(found.doubts.is_empty(), "{file}: {:?}", found.doubts);
}
