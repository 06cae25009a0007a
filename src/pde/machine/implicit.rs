//! A step of a diagonally implicit method whose first stage is explicit and whose last is the result.
//!
//! Each stage solves z = known + g f(z), with g the step times the diagonal, by Newton's method. The
//! linear systems (1 - g f') x = r go to BiCGStab, which needs only the products that the tangents
//! already provide, so no matrix is formed and any equation works.

use itertools::Itertools;

use super::Wanted;
use super::code::Operand::Jump;
use super::code::{Code, Label, Term, Value};
use super::stages::{Derivative, Standing, State};
use crate::pde::time::Register::{self, Alpha, Beta, BetaOmega, Omega, One, PerStep, Step};

/// A stage's equation, and the vectors of BiCGStab.
struct System<'a> {
    operator: (&'a Standing, &'a Derivative),
    z: &'a [Value],
    at: f64,
    vectors: &'a [State; 6],
}

impl Code<'_> {
    fn set(&mut self, out: &[Value], parts: &[(&[Value], f64, Register)]) {
        for (field, &out) in out.iter().enumerate() {
            self.combine_into(
                out,
                &parts
                    .iter()
                    .filter(|own| own.1 != 0.0)
                    .map(|own| Term::of(own.0[field], own.1, own.2))
                    .collect_vec(),
            );
        }
    }

    /// Solves for x from the residual r, or else jumps to `failed`.
    fn solve_linear(&mut self, System { operator, z, at, vectors }: System<'_>, failed: Label) {
        let ([x, r, shadow, p, v, t], solved, g) =
            (vectors, self.label(), self.machine.tableau.diagonal);
        let apply = |code: &mut Self, out: &[Value], to: &[Value]| {
            let product = code.jacobian_times(operator, z, at, to);
            code.set(out, &[(&product, -g, Step), (to, 1.0, One)]);
        };
        self.set(x, &[]);
        self.copy(shadow, r);
        self.copy(p, r);
        self.measure_all(r, z);
        self.jump("start_krylov", solved);
        let again = self.here();
        apply(self, v, p);
        self.measure_all(v, shadow);
        self.steer("update_alpha", &[]);
        self.set(r, &[(v, -1.0, Alpha), (r, 1.0, One)]);
        apply(self, t, r);
        self.measure_all(t, r);
        self.steer("update_omega", &[]);
        self.set(x, &[(p, 1.0, Alpha), (r, 1.0, Omega), (x, 1.0, One)]);
        self.set(r, &[(t, -1.0, Omega), (r, 1.0, One)]);
        self.measure_all(r, shadow);
        self.steer("update_beta", &[Jump(solved), Jump(failed)]);
        self.set(p, &[(p, 1.0, Beta), (v, -1.0, BetaOmega), (r, 1.0, One)]);
        self.jump("jump", again);
        self.place(solved);
    }

    /// The new state and its slope, with the error in the control.
    pub fn implicit_step(
        &mut self,
        standing: &Standing,
        state: &[Value],
        slope: &[Value],
    ) -> (State, State) {
        let (tableau, failed, (derivative, _)) =
            (self.machine.tableau, self.label(), self.tangent_nodes(&Wanted::default()));
        let (g, [z, known], vectors) = (
            tableau.diagonal,
            [(); 2].map(|()| self.kept_state()),
            [(); 6].map(|()| self.kept_state()),
        );
        let ([x, r, ..], mut slopes) = (&vectors, vec![slope.to_vec()]);
        fn weighed<'a>(slopes: &'a [State], row: &[f64]) -> Vec<(&'a [Value], f64, Register)> {
            slopes.iter().zip(row).map(|(own, &weight)| (&own[..], weight, Step)).collect()
        }
        // Each stage starts from the one before, since a slope is a poor guide when stiff.
        self.copy(&z, state);
        for row in &tableau.a {
            self.set(&known, &[weighed(&slopes, row), vec![(state, 1.0, One)]].concat());
            self.steer("start_newton", &[]);
            let (at, again) = (row.iter().sum::<f64>() + g, self.here());
            let rate = self.slope(standing, &z, at);
            self.set(r, &[(&known, 1.0, One), (&z, -1.0, One), (&rate, g, Step)]);
            self.solve_linear(
                System { operator: (standing, &derivative), z: &z, at, vectors: &vectors },
                failed,
            );
            self.set(&z, &[(x, 1.0, One), (&z, 1.0, One)]);
            self.weigh(x, &z, &z);
            self.steer("end_newton", &[Jump(again), Jump(failed)]);
            // Taking the slope from the solution keeps its error from being multiplied by f'.
            let own = self.kept_state();
            self.set(&own, &[(&z, 1.0, One), (&known, -1.0, One)]);
            self.set(&own, &[(&own, 1.0 / g, PerStep)]);
            slopes.push(own);
        }
        self.set(r, &weighed(&slopes, &tableau.error));
        self.weigh(r, state, &z);
        let system = &self.machine.system;
        let mut givens = standing.givens.clone();
        givens.extend(system.state.iter().copied().zip(z.iter().copied()));
        let constrained = self.evaluate(&system.constrained, &[], &mut givens, 1.0);
        self.copy(&z, &constrained);
        self.place(failed);
        (z, slopes.remove(slopes.len() - 1))
    }
}
