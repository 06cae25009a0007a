//! Fits coefficients to the look-ahead loss by Gauss-Newton steps, with the solver's tangents.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use super::intervals::Intervals;
use super::regression::Regression;
use super::search::MOST_STEPS;
use crate::pde::{Directions, Law, Solver};
use crate::tensor::{DType, Tensor};

/// A fit has converged once a step gains less than this share of the error.
const LEAST_GAIN: f64 = 0.01;

/// The terms whose coefficient is not zero.
pub(super) fn support(coefficients: &[f64]) -> Vec<usize> {
    coefficients.iter().positions(|&value| value != 0.0).collect()
}

/// Some of a library's terms, with coefficients of zero.
pub(super) fn chosen_terms(library: &Law, chosen: &[usize]) -> Law {
    let terms = chosen.iter().map(|&term| library.terms[term].clone()).collect();
    Law { terms, coefficients: vec![0.0; chosen.len()], ..library.clone() }
}

/// The coefficient in `law` of each of `pool`'s terms.
pub(super) fn coefficients_in(law: &Law, pool: &Law) -> Vec<f64> {
    let place = |term| law.terms.iter().position(|own| own == term);
    pool.terms.iter().map(|term| place(term).map_or(0.0, |i| law.coefficients[i])).collect()
}

/// A fixed list of terms, compiled once and tried with many coefficients.
pub(super) struct Fitter {
    law: Law,
    solver: Solver,
}

impl Fitter {
    pub fn new(law: &Law, intervals: &Intervals) -> Result<Self> {
        Ok(Self { law: law.clone(), solver: intervals.solver(law, MOST_STEPS)? })
    }

    pub fn terms(&self) -> &Law {
        &self.law
    }

    /// The equation that `coefficients` make of the terms.
    pub fn law(&self, coefficients: &[f64]) -> Law {
        Law { coefficients: coefficients.to_vec(), ..self.law.clone() }.pruned()
    }

    pub fn solver(&self, coefficients: &[f64]) -> Solver {
        let gpu = self.solver.coefficients().gpu();
        self.solver.with_coefficients(&Tensor::from_f64(
            gpu,
            &[coefficients.len()],
            DType::F32,
            coefficients,
        ))
    }

    /// The look-ahead loss linearised about `coefficients`, as a regression for the new values of
    /// the terms in `free`.
    pub fn linearise(
        &self,
        coefficients: &[f64],
        free: &[usize],
        intervals: &Intervals,
    ) -> Result<Regression> {
        let terms = coefficients.len();
        let unit_vectors =
            free.iter().flat_map(|&own| (0..terms).map(move |term| f32::from(term == own)));
        let unit_vectors =
            Tensor::new(intervals.states.gpu(), &[free.len(), terms], &unit_vectors.collect_vec());
        let directions =
            Directions { coefficients: Some(&unit_vectors), states: None, arguments: &[] };
        let (solution, tangents) = self.solver(coefficients).solve_with_tangents(
            &intervals.states,
            &intervals.times,
            directions,
        )?;

        let mut jacobian =
            DMatrix::from_vec(intervals.ends.len(), free.len(), tangents.read_f64()?);
        // A direction that overflowed is one that the fit should not take.
        for mut column in jacobian.column_iter_mut().filter(|column| !column.sum().is_finite()) {
            column.fill(0.0);
        }
        let current = DVector::from_fn(free.len(), |i, _| coefficients[free[i]]);
        let target = DVector::from_vec(intervals.residuals(&solution)?) + &jacobian * current;
        Ok(Regression::new(jacobian, target))
    }

    /// Improves the coefficients in use for up to `iterations` steps.
    pub fn refine(
        &self,
        mut coefficients: Vec<f64>,
        intervals: &Intervals,
        iterations: usize,
    ) -> Result<Vec<f64>> {
        let free = support(&coefficients);
        let mut error = intervals.error(&self.solver(&coefficients))?;
        for _ in 0..if free.is_empty() { 0 } else { iterations } {
            let goal =
                self.linearise(&coefficients, &free, intervals)?.fit((0..free.len()).collect());
            let before = error;
            // The whole step may leave the range where the linearisation holds.
            for share in [1.0, 0.3, 0.1] {
                let mut trial = coefficients.clone();
                for (&term, goal) in free.iter().zip(&goal.coefficients) {
                    trial[term] += share * (goal - trial[term]);
                }
                let trial_error = intervals.error(&self.solver(&trial))?;
                if trial_error < error {
                    (coefficients, error) = (trial, trial_error);
                    break;
                }
            }
            if error > (1.0 - LEAST_GAIN) * before {
                break;
            }
        }
        Ok(coefficients)
    }
}
