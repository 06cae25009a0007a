//! Runge-Kutta methods, as tables over one engine.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

static TABLEAUX: LazyLock<IndexMap<String, Tableau>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../assets/tableaux.toml")).expect("the built-in tableaux parse")
});

/// A Runge-Kutta method with an error estimate. `assets/tableaux.toml` lists them.
#[derive(Clone, Debug, Deserialize)]
pub struct Tableau {
    /// The order of convergence.
    pub order: usize,
    /// The rows below the diagonal, from the second stage on.
    pub a: Vec<Vec<f64>>,
    /// The diagonal from the second stage on: zero for an explicit method.
    #[serde(default)]
    pub diagonal: f64,
    /// The weight of each stage in the step.
    pub b: Vec<f64>,
    /// The weight of each stage, and last of the slope at the new state, in the error estimate.
    pub error: Vec<f64>,
}

impl Tableau {
    /// A built-in method.
    pub fn named(name: &str) -> Result<&'static Self> {
        TABLEAUX.get(name).with_context(|| {
            format!("there is no solver '{name}'; choose from {}", Self::names().join(", "))
        })
    }

    /// The names of the built-in methods, the default first.
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLEAUX.keys().map(String::as_str)
    }

    /// Whether its stages are solved for. Such a method suits stiff equations, and has no derivatives.
    pub fn is_implicit(&self) -> bool {
        self.diagonal != 0.0
    }

    /// The tableau as the shader templates take it. Column s holds the weight of stage s in every
    /// stage and, last, in the step: the row that the adjoint needs.
    pub(super) fn defines(&self) -> Value {
        let rows =
            || [&[][..]].into_iter().chain(self.a.iter().chain([&self.b]).map(Vec::as_slice));
        let column = |s: usize| rows().map(|row| row.get(s).copied().unwrap_or(0.0)).collect_vec();
        let columns = (0..self.b.len()).map(column).collect_vec();
        json!({
            "order": self.order,
            "a": self.a,
            "diagonal": self.diagonal,
            "b": self.b,
            "error": self.error,
            "columns": columns,
        })
    }
}
