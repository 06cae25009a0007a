//! Exponential Runge-Kutta steps (Hochbruck and Ostermann 2010) for y' = L y + N(y):
//!
//! Y_i = exp(c_i h L) y + h sum of a_ij(h L) N(Y_j).
//!
//! The error is estimated from the defect of the step's interpolant. An embedded pair would compare
//! two slopes at the same time, and so miss all error of the quadrature.

use super::{Part, Register, Stage, Step, Table, Tableau};

impl Step {
    fn through(&mut self, table: Table, stage: usize) -> Part {
        let place = self.tables.iter().position(|own| *own == table).unwrap_or(self.tables.len());
        self.tables.extend((place == self.tables.len()).then_some(table));
        Part::through(1 + place, stage)
    }

    pub(super) fn exponential(tableau: &Tableau) -> Self {
        let mut step = Self::new(true);
        let mut slopes = vec![step.push(Stage::Rates(0, 0.0))];
        for (index, (row, &node)) in tableau.phis.iter().zip(&tableau.nodes).enumerate() {
            let mut parts = vec![step.through(Table { node, weights: [1.0, 0.0, 0.0, 0.0] }, 0)];
            for (&slope, &[a, b, c]) in slopes.iter().zip(row).filter(|own| *own.1 != [0.0; 3]) {
                parts.push(step.through(Table { node, weights: [0.0, a, b, c] }, slope));
            }
            let stage = step.combine(parts.into_iter().chain([Part::whole(0)]));
            match index + 2 == tableau.phis.len() {
                true => step.result = stage,
                false => slopes.push(step.push(Stage::Rates(stage, node))),
            }
        }
        let defect = step.combine(
            slopes
                .iter()
                .zip(&tableau.error)
                .map(|(&own, &weight)| Part::of(own, weight, Register::One)),
        );
        let integral = step.through(Table { node: 1.0, weights: [0.0, 1.0, 0.0, 0.0] }, defect);
        Self { error: step.combine([integral]), ..step }
    }
}
