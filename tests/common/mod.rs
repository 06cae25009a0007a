//! What the tests share. Each test program uses some of it.
#![allow(dead_code)]

use std::path::PathBuf;

use fieldwright::data::Grid;
use fieldwright::gpu::Options;
use fieldwright::pde::Law;
use fieldwright::{Dataset, Gpu};

pub fn gpu() -> Gpu {
    Gpu::open(Options::default()).unwrap()
}

/// A file of the outside data, if `FIELDWRIGHT_DATA` says where that is.
pub fn outside_data(name: &str) -> Option<PathBuf> {
    std::env::var_os("FIELDWRIGHT_DATA").map(|folder| PathBuf::from(folder).join(name))
}

pub fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn steps(count: usize, step: f64) -> Vec<f64> {
    (0..count).map(|index| index as f64 * step).collect()
}

/// One field on a line, from its value at (sample, t, x).
pub fn tabulate(
    samples: usize,
    times: Vec<f64>,
    x: Vec<f64>,
    u: impl Fn(usize, f64, f64) -> f64,
) -> Dataset {
    let values =
        itertools::iproduct!(0..samples, &times, &x).map(|(s, &t, &x)| u(s, t, x)).collect();
    Dataset::new(Grid { times, space: vec![x] }, vec!["u".into()], values)
}

pub fn law(boundary: &str, accuracy: usize, equations: &str) -> Law {
    format!("boundary = '{boundary}'\naccuracy = {accuracy}\n[equations]\n{equations}")
        .parse()
        .unwrap()
}

/// Checks that `found` has exactly the terms of `expected`, each within a relative `tolerance`.
pub fn assert_same_terms(found: &Law, expected: &Law, tolerance: f64) {
    assert_eq!(found.terms.len(), expected.terms.len(), "found {found}");
    let found_terms = found.named_terms();
    for (field, terms) in expected.named_terms() {
        for (name, value) in terms {
            let error = found_terms[&field]
                .get(&name)
                .map_or(f64::NAN, |found| (found / value - 1.0).abs());
            assert!(error <= tolerance, "{name} is off by {error:e} in {found}");
        }
    }
}

pub fn message<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("this should have failed"))
}
