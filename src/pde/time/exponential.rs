//! Exponential Runge-Kutta steps (Hochbruck and Ostermann 2010) for y' = L y + N(y):
//!
//! Y_i = exp(c_i h L) y + h sum of a_ij(h L) N(Y_j).
//!
//! The error estimate has two parts, and neither takes another evaluation of N. The last stage and the
//! result are at the same time, so their slopes differ by the stages' error. That misses the error of
//! the quadrature, which shows in how the slopes' second difference has changed since the step before.

use super::{Part, Register, Stage, Step, Table, Tableau};

/// The weights of the two parts. The second is a quarter of the interpolant's defect, a quarter of the
/// way through the step.
const OF_STAGES: f64 = 1.0 / 8.0;
const OF_QUADRATURE: f64 = 1.0 / 64.0;

impl Step {
    fn through(&mut self, table: Table, stage: usize) -> Part {
        let place = self.tables.iter().position(|own| *own == table).unwrap_or(self.tables.len());
        self.tables.extend((place == self.tables.len()).then_some(table));
        Part::through(1 + place, stage)
    }

    pub(super) fn exponential(tableau: &Tableau) -> Self {
        let mut step = Self::new(true);
        let mut slopes = vec![step.push(Stage::Rates(0, 0.0))];
        for (row, &node) in tableau.phis.iter().zip(&tableau.nodes) {
            let mut parts = vec![step.through(Table { node, weights: [1.0, 0.0, 0.0, 0.0] }, 0)];
            for (&slope, &[a, b, c]) in slopes.iter().zip(row).filter(|own| *own.1 != [0.0; 3]) {
                parts.push(step.through(Table { node, weights: [0.0, a, b, c] }, slope));
            }
            step.result = step.combine(parts.into_iter().chain([Part::whole(0)]));
            slopes.push(step.push(Stage::Rates(step.result, node)));
        }
        let &[first, .., of_stage, last] = &slopes[..] else { unreachable!("there are stages") };
        let weighed = slopes
            .iter()
            .zip(&tableau.error)
            .map(|(&own, &weight)| Part::of(own, weight, Register::One));
        let (bend, earlier) = (step.combine(weighed), step.push(Stage::Earlier));
        let integral = step.through(Table { node: 1.0, weights: [0.0, 1.0, 0.0, 0.0] }, 0);
        let parts = [
            (of_stage, OF_STAGES, Register::One),
            (last, -OF_STAGES, Register::One),
            (bend, OF_QUADRATURE, Register::Omega),
            (earlier, -OF_QUADRATURE, Register::Beta),
        ];
        let error = step.combine(parts.map(|(stage, weight, register)| Part {
            stage,
            weight,
            register,
            ..integral
        }));
        Self { error, carried: vec![[first, last], [earlier, bend]], ..step }
    }
}
