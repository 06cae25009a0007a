//! The built-in systems that are not the paper's, each against what it is known to do.

use fieldwright::Dataset;
use itertools::{Itertools, izip};

use crate::common::Folder;

fn generated(system: &str, points: usize) -> Dataset {
    let folder = Folder::new();
    folder.run(&format!("generate {system} --samples 1 --grid {points} --seed 1 -o data.npz"));
    folder.refuses(&format!("reproduce {system}"), 2, "invalid value");
    Dataset::open(folder.path("data.npz")).unwrap()
}

/// The mean of some `function` over each frame.
fn means(data: &Dataset, function: fn(f64) -> f64) -> Vec<f64> {
    let values = data.values.mapv(function);
    values.index_axis(ndarray::Axis(0), 0).outer_iter().map(|own| own.mean().unwrap()).collect()
}

#[test]
fn vorticity_keeps_its_mean_and_loses_enstrophy() {
    let data = generated("incompressible", 64);
    assert!(means(&data, |own| own).iter().all(|own| own.abs() < 1e-5));
    assert!(means(&data, |own| own * own).iter().tuple_windows().all(|(a, b)| b < a));
}

#[test]
fn chaos_neither_dies_nor_blows_up() {
    let squares = means(&generated("kuramoto-sivashinsky", 64), |own| own * own);
    assert!(squares.iter().all(|own| (0.5..6.0).contains(own)), "{squares:?}");
}

#[test]
fn a_string_comes_back_turned_over() {
    let data = generated("wave", 64);
    let (first, last) = (data.frame(0, 0), data.frame(0, 63));
    assert!(izip!(first, last.iter().rev()).all(|(a, b)| (a + b).abs() < 1e-3));
}

#[test]
fn phases_separate_in_a_volume() {
    let data = generated("reaction-diffusion", 32);
    let squares = means(&data, |own| own * own);
    assert!(data.grid.space.len() == 3 && squares[15] > squares[0] && squares[15] < 1.0);
}
