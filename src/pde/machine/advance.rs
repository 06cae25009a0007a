//! The program that advances a job to each of its outputs, under step-size control.

use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::Wanted;
use super::code::Operand::Number;
use super::code::{Code, Term, Value};
use super::stages::{Derivative, Stages, Standing, State};
use crate::pde::time::{Register, Step};

impl Code<'_> {
    fn step_of_slope(&self, at: f64) -> Step {
        let machine = self.machine;
        Step::of_slope(machine.system.transform.is_some() && !machine.tableau.is_exponential(), at)
    }

    /// The time derivative of `state`, as `at` this share of the step. It lacks the part that an
    /// exponential method takes exactly.
    pub fn slope(&mut self, standing: &Standing, state: &[Value], at: f64) -> State {
        let step = self.step_of_slope(at);
        Stages::new(&step, standing, state).value(self, step.result)
    }

    /// Its Jacobian times `change`.
    pub fn jacobian_times(
        &mut self,
        (standing, derivative): (&Standing, &Derivative),
        state: &[Value],
        at: f64,
        change: &[Value],
    ) -> State {
        Stages::new(&self.step_of_slope(at), standing, state)
            .tangent(self, derivative, change, false)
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
        let (standing, state) = (self.standing(), self.first_state(false));
        let count = machine.steps.first().map_or(1, |own| own.carried.len());
        let carried = (0..count).map(|_| self.kept_state()).collect_vec();
        let powers = machine.stays_stable.then(|| self.start_power_iteration());
        self.read_series(&standing.givens, false);
        let first = self.slope(&standing, &state, 0.0);
        self.copy(&carried[0], &first);
        carried[1..].iter().flatten().for_each(|&own| self.combine_into(own, &[]));
        self.measure_all(&carried[0], &state);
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
        let accept = |code: &mut Self, result: &[Value], next: &[State]| {
            code.jump("judge", next_step);
            if logs {
                let after = code.label();
                code.jump("jump_unless_laying", after);
                code.use_trail("write_trail", &state);
                code.place(after);
            }
            code.copy(&state, result);
            izip!(&carried, next).for_each(|(own, next)| code.copy(own, next));
        };
        if machine.tableau.is_implicit() {
            let (result, last_slope) = self.implicit_step(&standing, &state, &carried[0]);
            accept(self, &result, &[last_slope]);
        } else {
            self.each_variant(&standing, |code, step| {
                let mut stages = Stages::new(step, &standing, &state);
                izip!(&step.carried, &carried)
                    .for_each(|(own, value)| stages.values[own[0]] = Some(value.clone()));
                let [result, error] = [step.result, step.error].map(|own| stages.value(code, own));
                code.weigh(&error, &state, &result);
                let next = step.carried.iter().map(|own| stages.value(code, own[1])).collect_vec();
                accept(code, &result, &next);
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
