//! The program that advances a job to each of its outputs, under step-size control.

use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::Wanted;
use super::code::Operand::Number;
use super::code::{Code, Term, Value};
use super::stages::{Derivative, Stages, Standing, State};
use crate::pde::time::{Register, Step};

impl Code<'_> {
    /// The time derivative of `state`, as `at` this share of the step.
    pub fn slope(&mut self, standing: &Standing, state: &[Value], at: f64) -> State {
        let step = Step::of_slope(self.machine.system.transform.is_some(), at);
        Stages::new(&step, standing, state).value(self, step.result)
    }

    /// The Jacobian there times `change`, without the part that an exponential method takes exactly.
    pub fn jacobian_times(
        &mut self,
        (standing, derivative): (&Standing, &Derivative),
        state: &[Value],
        at: f64,
        change: &[Value],
    ) -> State {
        let has_linear_part = self.machine.system.transform.is_some() && !self.machine.tableau.is_exponential();
        Stages::new(&Step::of_slope(has_linear_part, at), standing, state).tangent(self, derivative, change, false)
    }

    /// Takes an `error` between two states into the control's.
    pub fn weigh(&mut self, error: &[Value], before: &[Value], after: &[Value]) {
        for (field, (&error, &before, &after)) in izip!(error, before, after).enumerate() {
            self.measure([error, before, after]);
            let rounding = self.number(*self.machine.settings.roundings.get(field).unwrap_or(&0.0));
            self.steer("weigh_error", &[rounding]);
        }
    }

    pub fn measure_all(&mut self, first: &[Value], second: &[Value]) {
        first.iter().zip(second).for_each(|(&a, &b)| self.measure([a, b, b]));
    }

    /// The vectors of the power iteration: noise, and the one that is iterated.
    fn start_power_iteration(&mut self) -> [State; 2] {
        let (mut random, [noise, vector]) =
            (ChaCha8Rng::seed_from_u64(0), [(); 2].map(|()| self.kept_state()));
        for &own in &noise {
            let values = (0..self.machine.system.mesh.cells())
                .map(|_| random.random_range(-1.0..1.0))
                .collect_vec();
            let field = self.value();
            self.read_table(field, &values);
            let state = self.state_of(field);
            self.copy(&[own], &[state]);
        }
        self.copy(&vector, &noise);
        [noise, vector]
    }

    /// Estimates the Jacobian's spectral radius whenever that is due.
    fn iterate_powers(
        &mut self,
        standing: &Standing,
        state: &[Value],
        [noise, vector]: &[State; 2],
    ) {
        let (after, (derivative, _)) = (self.label(), self.tangent_nodes(&Wanted::default()));
        self.jump("jump_unless_stale", after);
        let (again, product) = (self.here(), self.kept_state());
        let found = self.jacobian_times((standing, &derivative), state, 0.0, vector);
        self.copy(&product, &found);
        self.measure_all(&product, vector);
        self.steer("update_radius", &[]);
        // A little noise keeps every direction alive.
        for (&vector, &product, &noise) in izip!(vector, &product, noise) {
            self.combine_into(
                vector,
                &[Term::of(product, 1.0, Register::Alpha), Term::of(noise, 1e-3, Register::One)],
            );
        }
        self.jump("repeat_inner", again);
        self.place(after);
    }

    pub fn advance(&mut self, logs: bool) {
        let machine = self.machine;
        let (standing, state, slope) =
            (self.standing(), self.first_state(false), self.kept_state());
        let powers = machine.stays_stable.then(|| self.start_power_iteration());
        self.read_series(&standing.givens, false);
        if let Some(step) = machine.steps.first().filter(|own| own.slopes.is_none()) {
            // The linear part does not limit an exponential step.
            let rates = Stages::new(step, &standing, &state).value(self, 1);
            self.measure_all(&rates, &state);
        } else {
            let first = self.slope(&standing, &state, 0.0);
            self.copy(&slope, &first);
            self.measure_all(&slope, &state);
        }
        self.steer("start_steps", &[]);

        let next_step = self.here();
        if let Some(vectors) = &powers {
            self.iterate_powers(&standing, &state, vectors);
            let reach = self.number(machine.steps[machine.steps.len() - 1].reach);
            self.steer("limit_proposal", &[reach]);
        }
        self.steer("propose", &[]);
        if machine.steps.len() > 1 {
            self.steer(
                "choose_variant",
                &machine.steps.iter().map(|own| Number(own.reach as usize)).collect_vec(),
            );
        }
        let accept = |code: &mut Self, result: &[Value], last_slope: Option<State>| {
            code.jump("judge", next_step);
            if logs {
                let after = code.label();
                code.jump("jump_unless_laying", after);
                code.use_trail("write_trail", &state);
                code.place(after);
            }
            code.copy(&state, result);
            last_slope.iter().for_each(|own| code.copy(&slope, own));
        };
        if machine.tableau.is_implicit() {
            let (result, last_slope) = self.implicit_step(&standing, &state, &slope);
            accept(self, &result, Some(last_slope));
        } else {
            self.each_variant(&standing, |code, step| {
                let mut stages = Stages::new(step, &standing, &state);
                step.slopes.iter().for_each(|own| stages.values[own[0]] = Some(slope.clone()));
                let [result, error] = [step.result, step.error].map(|own| stages.value(code, own));
                code.weigh(&error, &state, &result);
                let last_slope = step.slopes.map(|own| stages.value(code, own[1]));
                accept(code, &result, last_slope);
            });
        }
        if logs {
            self.steer("log_step", &[]);
        }
        self.project_when_due(&state);
        let onwards = self.label();
        self.jump("jump_unless_landed", onwards);
        self.write_state(&state, |field| machine.record.output(field));
        self.place(onwards);
        self.jump("commit", next_step);
        self.read_series(&standing.givens, false);
        self.jump("jump", next_step);
    }
}
