//! Runge-Kutta-Chebyshev steps (Sommeijer, Shampine and Verwer 1998). The stages follow the recurrence
//! of the Chebyshev polynomials T_j, written here for each stage's change D_j from the start:
//!
//! D_j = mu_j D_j-1 + nu_j D_j-2 + h (m_j f(y + D_j-1) + g_j f(y)).

use super::Register::{self, One};
use super::{Part, Stage, Step};

/// Keeps the amplification a little below one all along the interval of stability.
const DAMPING: f64 = 2.0 / 13.0;

impl Step {
    pub(super) fn chebyshev(stages: usize, is_spectral: bool) -> Self {
        let w0 = 1.0 + DAMPING / (stages * stages) as f64;
        // T_j and its first two derivatives at w0.
        let mut t = vec![[1.0, 0.0, 0.0], [w0, 1.0, 0.0]];
        for j in 2..=stages {
            let lower = |n: usize| if n > 0 { n as f64 * t[j - 1][n - 1] } else { 0.0 };
            t.push([0, 1, 2].map(|n| 2.0 * (w0 * t[j - 1][n] + lower(n)) - t[j - 2][n]));
        }
        let w1 = t[stages][1] / t[stages][2];
        let b = |j: usize| t[j.max(2)][2] / t[j.max(2)][1].powi(2);
        let node = |j: usize| w1 * b(j) * t[j][1];

        let mut step = Self::new(is_spectral);
        let first = step.slope(0, 0.0);
        let mut changes =
            vec![step.combine([]), step.combine([Part::of(first, node(1), Register::Step)])];
        for j in 2..=stages {
            let stage = step.combine([Part::whole(changes[j - 1]), Part::whole(0)]);
            let (slope, m) = (step.slope(stage, node(j - 1)), 2.0 * w1 * b(j) / b(j - 1));
            changes.push(step.combine([
                Part::of(slope, m, Register::Step),
                Part::of(first, -(1.0 - b(j - 1) * t[j - 1][0]) * m, Register::Step),
                Part::of(changes[j - 2], if j > 2 { -b(j) / b(j - 2) } else { 0.0 }, One),
                Part::of(changes[j - 1], m * w0 / w1, One),
            ]));
        }
        let next = step.combine([Part::whole(changes[stages]), Part::whole(0)]);
        step.result = step.push(Stage::Constrained(next));
        let last = step.slope(step.result, 1.0);
        let trapezoid = [first, last].map(|own| Part::of(own, 0.4, Register::Step));
        step.error =
            step.combine(trapezoid.into_iter().chain([Part::of(changes[stages], -0.8, One)]));
        Self { carried: vec![[first, last]], reach: (w0 + 1.0) / w1, ..step }
    }
}
