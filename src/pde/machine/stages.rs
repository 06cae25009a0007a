//! What all programs share: a job's standing values, and the stages of a step with their tangents and
//! their adjoints.

use itertools::Itertools;
use rustfft::num_complex::Complex64;

use super::code::Operand::{Number, Slot};
use super::code::{Code, Term, UNIT_WORK, Value};
use super::record::Place;
use super::schedule::Known;
use crate::pde::space::{Given, Id, Linear, Symbol};
use crate::pde::time::{Part, Stage, Step};

/// Spectra are made those of real fields again after so many steps, since rounding leaves a part
/// that is not, which an unstable L would let grow.
const STEPS_BETWEEN_PROJECTIONS: usize = 8;

/// A value for each field.
pub(super) type State = Vec<Value>;

/// What stands throughout a job.
#[derive(Clone)]
pub(super) struct Standing {
    pub givens: Known,
    /// L and then the method's tables, for each field.
    pub tables: Vec<State>,
}

/// Nodes of the graph that are a derivative of the rates (0) or of the constraint (1).
pub(super) struct Derivative {
    /// The inputs for the state's tangent, or for the outputs' gradient.
    pub seeds: Vec<Id>,
    pub of: [Vec<Id>; 2],
}

/// A step's stages, each of which is worked out when it is first asked for.
pub(super) struct Stages<'a> {
    pub step: &'a Step,
    pub standing: &'a Standing,
    pub values: Vec<Option<State>>,
    /// What each evaluation of the equation has left in slots.
    pub knowns: Vec<Known>,
}

impl<'a> Stages<'a> {
    pub fn new(step: &'a Step, standing: &'a Standing, start: &[Value]) -> Self {
        let mut values = vec![None; step.stages.len()];
        values[0] = Some(start.to_vec());
        Self { step, standing, values, knowns: vec![standing.givens.clone(); step.stages.len()] }
    }

    pub fn term(&self, part: &Part, field: usize, value: Value, is_conjugate: bool) -> Term {
        let table = part.table.map(|own| (self.standing.tables[own][field], is_conjugate));
        Term { table, ..Term::of(value, part.weight, part.register) }
    }

    fn combined(&self, code: &mut Code<'_>, parts: &[Part], states: &[State]) -> State {
        let terms = |field: usize| {
            parts
                .iter()
                .zip(states)
                .map(|(part, own)| self.term(part, field, own[field], false))
                .collect_vec()
        };
        (0..code.machine.record.fields).map(|field| code.combine(&terms(field))).collect()
    }

    /// For a stage that evaluates the equation: the stage that it reads, when, and which function.
    pub fn evaluation(&mut self, code: &mut Code<'_>, stage: usize) -> (usize, f64, usize) {
        let (source, at, function) = match self.step.stages[stage] {
            Stage::Rates(source, at) => (source, at, 0),
            Stage::Constrained(source) => (source, 1.0, 1),
            _ => unreachable!("the stage is linear"),
        };
        let state = self.value(code, source);
        self.knowns[stage].extend(code.machine.system.state.iter().copied().zip(state));
        (source, at, function)
    }

    pub fn value(&mut self, code: &mut Code<'_>, stage: usize) -> State {
        if let Some(known) = &self.values[stage] {
            return known.clone();
        }
        let value = if let Stage::Combination(parts) = &self.step.stages[stage] {
            let states = parts.iter().map(|own| self.value(code, own.stage)).collect_vec();
            self.combined(code, parts, &states)
        } else {
            let ((_, at, function), system) = (self.evaluation(code, stage), &code.machine.system);
            code.evaluate(
                [&system.rates, &system.constrained][function],
                &[],
                &mut self.knowns[stage],
                at,
            )
        };
        self.values[stage].insert(value).clone()
    }

    /// The change of the result when the start changes by `change`. It works out the rates with
    /// their changes if they are wanted `as_well`.
    pub fn tangent(
        &mut self,
        code: &mut Code<'_>,
        derivative: &Derivative,
        change: &[Value],
        as_well: bool,
    ) -> State {
        let mut changes = vec![change.to_vec()];
        for stage in 1..=self.step.result {
            let change = if let Stage::Combination(parts) = &self.step.stages[stage] {
                self.combined(
                    code,
                    parts,
                    &parts.iter().map(|own| changes[own.stage].clone()).collect_vec(),
                )
            } else {
                let ((source, at, function), system) =
                    (self.evaluation(code, stage), &code.machine.system);
                self.knowns[stage]
                    .extend(derivative.seeds.iter().copied().zip(changes[source].iter().copied()));
                let others =
                    [&system.rates, &system.constrained][function].iter().filter(|_| as_well);
                let wanted = derivative.of[function].iter().chain(others).copied().collect_vec();
                code.evaluate(&wanted, &[], &mut self.knowns[stage], at)[..change.len()].to_vec()
            };
            changes.push(change);
        }
        changes.remove(self.step.result)
    }
}

impl Code<'_> {
    fn transfer(&mut self, kind: &str, value: Value, Place(place): Place, is_seed: bool) {
        let operands =
            [Slot(value)].into_iter().chain(place.map(Number)).chain([Number(is_seed.into())]);
        self.sweep(kind, operands.collect(), [self.machine.system.mesh.cells(), UNIT_WORK]);
    }

    pub fn read(&mut self, out: Value, place: Place, is_seed: bool) {
        self.transfer("read_given", out, place, is_seed);
    }

    pub fn write(&mut self, value: Value, place: Place) {
        self.transfer("add_to_results", value, place, false);
    }

    pub fn read_table(&mut self, out: Value, values: &[f64]) {
        let table = self.table(values.iter().copied());
        self.sweep("read_table", vec![Slot(out), Number(table)], [values.len(), UNIT_WORK]);
    }

    /// From a field at the points to its state, and back.
    pub fn state_of(&mut self, field: Value) -> Value {
        self.machine
            .system
            .transform
            .as_ref()
            .map_or(field, |_| self.apply(&Linear::Forward(Symbol::default()), field))
    }

    fn points_of(&mut self, state: Value) -> Value {
        self.machine
            .system
            .transform
            .as_ref()
            .map_or(state, |_| self.apply(&Linear::Inverse(Symbol::default()), state))
    }

    pub fn read_state(&mut self, place: impl Fn(usize) -> Place, is_seed: bool) -> State {
        let fields = 0..self.machine.record.fields;
        let read = |field: usize| {
            let value = self.value();
            self.read(value, place(field), is_seed);
            self.state_of(value)
        };
        fields.map(read).collect()
    }

    /// The first state, or its tangent, in values that are kept.
    pub fn first_state(&mut self, is_seed: bool) -> State {
        let (record, kept) = (&self.machine.record, self.kept_state());
        let state = self.read_state(|field| record.state(field), is_seed);
        self.copy(&kept, &state);
        kept
    }

    pub fn write_state(&mut self, state: &[Value], place: impl Fn(usize) -> Place) {
        for (field, &own) in state.iter().enumerate() {
            let value = self.points_of(own);
            self.write(value, place(field));
        }
    }

    pub fn use_trail(&mut self, kind: &str, state: &[Value]) {
        for (field, &own) in state.iter().enumerate() {
            self.sweep(
                kind,
                vec![Slot(own), Number(field)],
                [self.machine.state_size(), UNIT_WORK],
            );
        }
    }

    pub fn project_when_due(&mut self, state: &[Value]) {
        if self.machine.system.transform.is_none() {
            return;
        }
        let after = self.label();
        self.steer(
            "jump_unless_due",
            &[super::code::Operand::Jump(after), Number(STEPS_BETWEEN_PROJECTIONS)],
        );
        for &own in state {
            let field = self.points_of(own);
            let again = self.state_of(field);
            self.copy(&[own], &[again]);
        }
        self.place(after);
    }

    /// Reads the maps, and works out L.
    pub fn standing(&mut self) -> Standing {
        let (system, mut givens) = (&self.machine.system, Known::new());
        for (&given, &id) in &system.givens {
            let value = *givens.entry(id).or_insert(self.kept());
            match (given, self.machine.record.place(given)) {
                (Given::Table(table), _) => self.read_table(value, &system.tables[table]),
                (Given::Map(_), Some(place)) => self.read(value, place, false),
                _ => {}
            }
        }
        let count = 1 + self.machine.steps.first().map_or(0, |own| own.tables.len());
        let tables = (0..count).map(|_| self.kept_state()).collect_vec();
        if system.transform.is_some() {
            tables[0].iter().for_each(|&own| self.combine_into(own, &[]));
        }
        let coefficients = system.linear.iter().map(|own| own.coefficient).collect_vec();
        for (term, coefficient) in system.linear.iter().zip(coefficients) {
            let coefficient = self.evaluate(&[coefficient], &[], &mut Known::new(), 0.0)[0];
            let along = system.mesh.in_three(&[Complex64::ONE][..], |axis| &term.along[axis][..]);
            let along = along.map(|own| Number(self.complex_table(own)));
            let operands = [&[Slot(tables[0][term.field]), Slot(coefficient)], &along[..]].concat();
            self.sweep("add_symbol", operands, [self.machine.state_size() / 2, UNIT_WORK]);
        }
        Standing { givens, tables }
    }

    /// Reads what varies in time for the step's interval, into the values that `known` has for it.
    pub fn read_series(&mut self, known: &Known, is_seed: bool) {
        for (&given, id) in
            self.machine.system.givens.iter().filter(|own| matches!(own.0, Given::Series(..)))
        {
            if let Some((&value, place)) = known.get(id).zip(self.machine.record.place(given)) {
                self.read(value, place, is_seed);
            }
        }
    }

    /// Writes each of the method's steps with `write`, so that the control's variant is taken.
    pub fn each_variant(&mut self, standing: &Standing, mut write: impl FnMut(&mut Self, &Step)) {
        let steps = &self.machine.steps;
        if let [step] = &steps[..] {
            self.tabulate(step, standing);
            return write(self, step);
        }
        let (labels, after) = (steps.iter().map(|_| self.label()).collect_vec(), self.label());
        self.steer(
            "jump_to_variant",
            &labels.iter().copied().map(super::code::Operand::Jump).collect_vec(),
        );
        for (step, label) in steps.iter().zip(labels) {
            self.place(label);
            write(self, step);
            self.jump("jump", after);
        }
        self.place(after);
    }

    fn tabulate(&mut self, step: &Step, standing: &Standing) {
        if step.tables.is_empty() {
            return;
        }
        let after = self.label();
        self.jump("jump_if_tabled", after);
        for field in 0..self.machine.record.fields {
            let operands = standing.tables.iter().map(|own| Slot(own[field])).collect();
            // Up to a hundred doublings are possible, but a few dozen are the most that f32 can mean.
            let size = [self.machine.state_size() / 2, 40 * UNIT_WORK];
            self.sweep("tabulate_exponentials", operands, size);
        }
        self.place(after);
    }
}
