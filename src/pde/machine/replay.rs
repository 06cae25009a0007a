//! The tangent-linear and the adjoint program, which go over the logged steps forwards and backwards.
//! Both are exact for the steps that were taken.

use itertools::{Itertools, izip};

use super::Wanted;
use super::code::{Code, Label, Term, Value};
use super::schedule::Known;
use super::stages::{Derivative, Stages, Standing, State};
use crate::pde::space::{Given, Id, Node, Uniform};
use crate::pde::time::{Stage, Step};

/// The gradients that the adjoint adds up besides the state's, in the order of its nodes after those.
struct Gradients {
    derivative: Derivative,
    givens: Vec<(Given, Value)>,
    scalars: Vec<usize>,
}

impl Code<'_> {
    /// The givens and the scalars that are `wanted`, with their nodes.
    #[allow(clippy::type_complexity)]
    fn active(&mut self, wanted: &Wanted) -> (Vec<(Given, Id)>, Vec<(usize, Id)>) {
        let (record, system) = (&self.machine.record, &self.machine.system);
        let is_wanted = |given: &Given| matches!(given, Given::Map(own) | Given::Series(own, _) if wanted.arguments.contains(own));
        let givens =
            system.givens.iter().filter(|own| is_wanted(own.0)).map(|(&given, &id)| (given, id));
        let numbers = record
            .numbers
            .iter()
            .positions(|own| wanted.arguments.contains(own))
            .map(|own| record.terms + own);
        let scalars = (0..record.terms).filter(|_| wanted.coefficients).chain(numbers);
        (
            givens.collect(),
            scalars
                .map(|own| (own, self.graph.node(Node::Uniform(Uniform::Scalar(own)))))
                .collect(),
        )
    }

    fn seeds(&mut self) -> Vec<Id> {
        let system = &self.machine.system;
        system.state.iter().map(|_| self.graph.input(system.transform.is_some())).collect()
    }

    /// The nodes of the tangents, and the input for each given's change.
    pub fn tangent_nodes(&mut self, wanted: &Wanted) -> (Derivative, Vec<(Given, Id)>) {
        let (system, seeds, (givens, scalars)) =
            (&self.machine.system, self.seeds(), self.active(wanted));
        let changes = givens.iter().map(|own| (own.0, self.graph.input(false))).collect_vec();
        let mut pairs = izip!(&system.state, &seeds).map(|(a, b)| (*a, *b)).collect_vec();
        pairs.extend(izip!(&givens, &changes).map(|(a, b)| (a.1, b.1)));
        pairs.extend(
            scalars.into_iter().map(|(number, id)| {
                (id, self.graph.node(Node::Uniform(Uniform::ScalarSeed(number))))
            }),
        );
        let of = [&system.rates_to_differentiate, &system.constrained]
            .map(|own| self.graph.tangents(own, &pairs));
        (Derivative { seeds, of }, changes)
    }

    pub fn tangent(&mut self, wanted: &Wanted) {
        let (machine, (derivative, changes)) = (self.machine, self.tangent_nodes(wanted));
        let (mut standing, state, change) =
            (self.standing(), self.first_state(false), self.first_state(true));
        let mut series = Known::new();
        for (given, id) in changes {
            let value = *standing.givens.entry(id).or_insert(self.kept());
            match given {
                Given::Map(_) => machine
                    .record
                    .place(given)
                    .into_iter()
                    .for_each(|own| self.read(value, own, true)),
                _ => series.extend([(machine.system.givens[&given], value)]),
            }
        }

        let ([ended, within], next_step) = ([(); 2].map(|()| self.label()), self.here());
        self.jump("next_step", ended);
        self.jump("jump_unless_starting", within);
        self.read_series(&standing.givens, false);
        self.read_series(&series, true);
        self.place(within);
        self.each_variant(&standing, |code, step| {
            let mut stages = Stages::new(step, &standing, &state);
            let (changed, result) =
                (stages.tangent(code, &derivative, &change, true), stages.value(code, step.result));
            code.copy(&state, &result);
            code.copy(&change, &changed);
        });
        self.project_when_due(&[&state[..], &change].concat());
        self.jump("jump_unless_landed", next_step);
        self.write_state(&change, |field| machine.record.output(field));
        self.jump("jump", next_step);
        self.place(ended);
        self.steer("pause", &[]);
        self.jump("jump", next_step);
    }

    fn gradients(&mut self, wanted: &Wanted) -> Gradients {
        let (system, seeds, (givens, scalars)) =
            (&self.machine.system, self.seeds(), self.active(wanted));
        let others = givens.iter().map(|own| own.1).chain(scalars.iter().map(|own| own.1));
        let inputs = system.state.iter().copied().chain(others).collect_vec();
        let of = [&system.rates_to_differentiate, &system.constrained].map(|outputs| {
            self.graph
                .gradients(&izip!(outputs, &seeds).map(|(a, b)| (*a, *b)).collect_vec(), &inputs)
        });
        let givens = givens.into_iter().map(|own| (own.0, self.kept())).collect_vec();
        givens.iter().for_each(|own| self.combine_into(own.1, &[]));
        Gradients {
            derivative: Derivative { seeds, of },
            givens,
            scalars: scalars.into_iter().map(|own| own.0).collect(),
        }
    }

    /// Takes `gradient` from a step's result to its `start`.
    fn pull_back(
        &mut self,
        (step, standing): (&Step, &Standing),
        start: &[Value],
        gradient: &[Value],
        sums: &Gradients,
    ) {
        let (fields, Gradients { derivative, givens, scalars }) = (start.len(), sums);
        let mut stages = Stages::new(step, standing, start);
        let mut sent = vec![vec![Vec::<Term>::new(); fields]; step.result + 1];
        izip!(&mut sent[step.result], gradient)
            .for_each(|(own, &value)| own.push(Term::whole(value)));
        for stage in (1..=step.result).rev() {
            let own = std::mem::take(&mut sent[stage]);
            if own[0].is_empty() {
                continue;
            }
            let own: State = own.iter().map(|terms| self.total(terms)).collect();
            match step.stages[stage] {
                Stage::Combination(ref parts) => {
                    for (part, field) in parts.iter().cartesian_product(0..fields) {
                        sent[part.stage][field].push(stages.term(part, field, own[field], true));
                    }
                }
                Stage::Constrained(source)
                    if self.machine.system.constrained == self.machine.system.state =>
                {
                    izip!(&mut sent[source], own)
                        .for_each(|(terms, own)| terms.push(Term::whole(own)));
                }
                _ => {
                    let (source, at, function) = stages.evaluation(self, stage);
                    stages.knowns[stage].extend(derivative.seeds.iter().copied().zip(own));
                    let (of_state, rest) = derivative.of[function].split_at(fields);
                    let (of_givens, of_scalars) = rest.split_at(givens.len());
                    let of_givens = izip!(givens, of_givens)
                        .filter(|own| !self.graph.is_zero(*own.1))
                        .collect_vec();
                    let of_scalars = izip!(scalars, of_scalars)
                        .filter(|own| !self.graph.is_zero(*own.1))
                        .map(|(a, b)| (*a, *b))
                        .collect_vec();
                    let wanted = of_state
                        .iter()
                        .chain(of_givens.iter().map(|own| own.1))
                        .copied()
                        .collect_vec();
                    let values = self.evaluate(&wanted, &of_scalars, &mut stages.knowns[stage], at);
                    izip!(&mut sent[source], &values)
                        .for_each(|(terms, &own)| terms.push(Term::whole(own)));
                    for ((&(_, sum), _), &own) in izip!(of_givens, &values[fields..]) {
                        self.combine_into(sum, &[Term::whole(own), Term::whole(sum)]);
                    }
                }
            }
        }
        // The gradient's own term was sent first, and is the largest.
        let totals = sent[0]
            .iter()
            .map(|terms| self.combine(&terms.iter().rev().copied().collect_vec()))
            .collect_vec();
        self.copy(gradient, &totals);
    }

    fn total(&mut self, terms: &[Term]) -> Value {
        match terms {
            [own] if own.is_whole() => own.value,
            _ => self.combine(terms),
        }
    }

    /// Adds the gradients in the series, or in the maps, to the results.
    fn write_gradients(&mut self, sums: &Gradients, of_series: bool) {
        for &(given, value) in
            sums.givens.iter().filter(|own| matches!(own.0, Given::Series(..)) == of_series)
        {
            self.machine.record.place(given).into_iter().for_each(|own| self.write(value, own));
            self.combine_into(value, &[]);
        }
    }

    /// Lays a round's trail again from its first state, and then goes to `after`.
    fn relay(&mut self, standing: &Standing, state: &[Value], after: Label) {
        self.use_trail("read_trail", state);
        let next_step = self.here();
        self.jump("next_step", after);
        self.read_series(&standing.givens, false);
        self.each_variant(standing, |code, step| {
            let result = Stages::new(step, standing, state).value(code, step.result);
            code.copy(state, &result);
        });
        self.project_when_due(state);
        self.use_trail("write_trail", state);
        self.jump("jump", next_step);
    }

    pub fn adjoint(&mut self, wanted: &Wanted, relays: bool) {
        let (record, sums) = (&self.machine.record, self.gradients(wanted));
        let (standing, state, gradient) = (self.standing(), self.kept_state(), self.kept_state());
        gradient.iter().for_each(|&own| self.combine_into(own, &[]));

        let ([previous_step, within, ended], next_round) =
            ([(); 3].map(|()| self.label()), self.here());
        self.jump("jump_unless_relaying", previous_step);
        if relays {
            self.relay(&standing, &state, previous_step);
        }
        self.place(previous_step);
        self.jump("previous_step", ended);
        self.jump("jump_unless_landed", within);
        self.read_series(&standing.givens, false);
        let seeds = self.read_state(|field| record.output(field), true);
        izip!(&gradient, seeds).for_each(|(&own, seed)| {
            self.combine_into(own, &[Term::whole(seed), Term::whole(own)])
        });
        self.place(within);
        self.use_trail("read_trail", &state);
        self.each_variant(&standing, |code, step| {
            code.pull_back((step, &standing), &state, &gradient, &sums)
        });
        self.project_when_due(&gradient);
        self.jump("jump_unless_starting", previous_step);
        self.write_gradients(&sums, true);
        self.jump("jump_unless_first", previous_step);
        self.write_gradients(&sums, false);
        self.write_state(&gradient, |field| record.state(field));
        self.steer("finish", &[]);
        self.place(ended);
        self.steer("pause", &[]);
        self.jump("jump", next_round);
    }
}
