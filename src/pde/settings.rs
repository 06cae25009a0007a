//! How the solver takes its steps, and which method suits an equation.

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::sizes::Sizes;
use super::{Law, Scheme, Tableau};
use crate::data::Grid;
use crate::tensor::DType;

/// An equation is stiff if its shortest waves decay or turn by more than this in a frame's time.
const STIFF: f64 = 300.0;
/// A fit, which has a loose tolerance, may try parameters so many times as large as the law's.
const LOOSE: f64 = 1e-5;
const SEARCHED: f64 = 20.0;
/// Below this tolerance a method of second order never pays, and one of eighth does.
const FINE: f64 = 1e-8;

/// How steps are taken and controlled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SolverSettings {
    /// The name of a [`Tableau`], or `auto` for the one that suits the equation and the grid.
    pub method: String,
    /// The error allowed in a step, relative to the state: at each point, or to each field's root
    /// mean square if the state is spectra or there are `roundings`.
    pub rtol: f64,
    /// The error allowed besides, in the state's units.
    pub atol: f64,
    /// The most steps that a job may try.
    pub max_steps: usize,
    /// If given, each interval takes this many equal steps, whatever their error.
    pub fixed_steps: Option<usize>,
    /// The proportional, integral and derivative gains of the step-size controller.
    pub pid: [f64; 3],
    /// For each field, the error allowed besides in each unit of time: the rounding of its rate.
    #[serde(skip)]
    pub roundings: Vec<f64>,
    /// The workgroups that share a job. By default that depends on the size of the grid.
    #[serde(skip)]
    pub crew: Option<usize>,
    /// Whether a short line's steps are written out, which takes seconds to compile and then runs
    /// several times as fast.
    #[serde(skip)]
    pub unrolls: bool,
    /// The arithmetic.
    #[serde(skip)]
    pub dtype: DType,
    /// No dispatch begins after this, and unfinished jobs end as [`OutOfSteps`](super::Outcome::OutOfSteps).
    #[serde(skip)]
    pub deadline: Option<Instant>,
}

impl Default for SolverSettings {
    fn default() -> Self {
        Self {
            method: "auto".to_owned(),
            rtol: 1e-5,
            atol: 1e-6,
            max_steps: 1600,
            fixed_steps: None,
            pid: [0.2, 0.7, 0.0],
            roundings: Vec::new(),
            crew: None,
            unrolls: true,
            dtype: DType::F32,
            deadline: None,
        }
    }
}

impl SolverSettings {
    /// The method for `law` on `grid`, whose fields `may_be_spectra`.
    pub(super) fn tableau(
        &self,
        law: &Law,
        grid: &Grid,
        may_be_spectra: bool,
    ) -> Result<&'static Tableau> {
        if self.method != "auto" {
            return Tableau::named(&self.method);
        }
        let sizes = Sizes::new(law, grid, &vec![(0.0, 1.0); law.fields.len() + law.symbols.len()]);
        let [decay, turn] = sizes.stiffness(law, grid).map(|own| own * grid.frame_spacing());
        let is_fitted = law.parameters().next().is_some() && self.rtol.max(self.atol) >= LOOSE;
        let stiff = if is_fitted { STIFF / SEARCHED } else { STIFF };
        let is_fine = self.rtol.max(self.atol) < FINE;
        Tableau::named(
            if may_be_spectra && (law.scheme != Scheme::Central || decay + turn > STIFF) {
                "etdrk4"
            } else if is_fine {
                "dopri8"
            } else if decay > stiff.max(10.0 * turn) {
                "rkc2"
            } else {
                "tsit5"
            },
        )
    }
}
