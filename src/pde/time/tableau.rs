//! Runge-Kutta methods, as tables over one engine.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;

static TABLEAUX: LazyLock<IndexMap<String, Tableau>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../assets/tableaux.toml"))
        .expect("the built-in tableaux parse")
});

/// A Runge-Kutta method with an error estimate. `assets/tableaux.toml` lists them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tableau {
    /// The order of convergence.
    pub order: usize,
    /// How far an explicit step is stable along the negative real axis.
    pub reach: f64,
    /// The rows below the diagonal, from the second stage on.
    pub a: Vec<Vec<f64>>,
    /// The diagonal from the second stage on: zero for an explicit method.
    pub diagonal: f64,
    /// The weight of each stage in the step.
    pub b: Vec<f64>,
    /// The weight of each stage, and last of the slope at the new state, in the error estimate. For an
    /// exponential method, those of the second difference.
    pub error: Vec<f64>,
    /// For an exponential method, how far into the step each of `phis` is.
    pub nodes: Vec<f64>,
    /// Its rows, as weights of the functions phi1, phi2 and phi3.
    pub phis: Vec<Vec<[f64; 3]>>,
    /// For a Chebyshev method, the numbers of stages that a step may have.
    pub stages: Vec<usize>,
}

impl Tableau {
    /// A built-in method.
    pub fn named(name: &str) -> Result<&'static Self> {
        TABLEAUX.get(name).with_context(|| {
            format!("there is no solver '{name}'; choose from {}", Self::names().join(", "))
        })
    }

    /// The names of the built-in methods.
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLEAUX.keys().map(String::as_str)
    }

    /// Whether its stages are solved for. Such a method suits stiff equations, and has no derivatives.
    pub fn is_implicit(&self) -> bool {
        self.diagonal != 0.0
    }

    /// Whether it takes a state's linear part exactly, which needs a periodic grid.
    pub fn is_exponential(&self) -> bool {
        !self.phis.is_empty()
    }

    /// The power of the step size with which its estimate of the error falls.
    pub(in crate::pde) fn error_order(&self) -> usize {
        self.order + usize::from(!self.stages.is_empty())
    }
}
