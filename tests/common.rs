//! What the tests share.

use std::f64::consts::TAU;
use std::path::PathBuf;
use std::process::{Command, Output};

use fieldwright::data::Grid;
use fieldwright::diffusion::Prior;
use fieldwright::gpu::Options;
use fieldwright::pde::Law;
use fieldwright::{Dataset, Gpu};
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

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

/// Solutions of u_t = -u_x, around 300.
pub fn waves(samples: usize, frames: usize, first: usize) -> Dataset {
    tabulate(samples, steps(frames, 0.3), steps(16, TAU / 16.0), |sample, t, x| {
        let phase = (first + sample) as f64;
        300.0 + (x - t + 1.7 * phase * phase).sin() + 0.5 * (2.0 * (x - t) + 2.9 * phase).sin()
    })
}

/// What a prior of [`waves`] makes of one noisy trajectory.
pub fn behaviour(prior: &Prior) -> Vec<f32> {
    let noisy = fieldwright::ops::Random::new(prior.gpu(), 0, 0, 0).normal("x", &[1, 6, 16, 1]);
    prior.denoise(&noisy, 0.7).read().unwrap()
}

/// A folder in which the program runs, under wgpu's default limits and with no optional feature.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fieldwright"));
        command.current_dir(self.0.path()).args(line.split(' ')).args(["--json", "--baseline"]);
        command
    }

    pub fn run(&self, line: &str) -> Value {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        serde_json::from_slice(&stdout).unwrap()
    }

    pub fn error(&self, result: &str, truth: &str) -> f64 {
        self.run(&format!("score {result} {truth}"))["relative_l2"].as_f64().unwrap()
    }

    pub fn refuses(&self, line: &str, code: i32, cause: &str) {
        assert_refused(&mut self.command(line), code, cause);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn names(&self) -> Vec<String> {
        let names =
            std::fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
        names.map(|name| name.into_string().unwrap()).sorted().collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }
}

pub fn assert_refused(command: &mut Command, code: i32, cause: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8_lossy(&stderr);
    assert!(
        status.code() == Some(code) && stdout.is_empty() && message.contains(cause),
        "{command:?}: {message}"
    );
}
