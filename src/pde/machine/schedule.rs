//! Turns nodes of a graph into instructions, in as few passes over the grid as their stencils allow.

use std::collections::{BTreeMap, HashMap};

use itertools::{Either, Itertools};

use super::code::{Code, Term, Value};
use crate::pde::space::{Id, Linear, Node, Symbol};

/// The nodes that are in slots already.
pub(super) type Known = HashMap<Id, Value>;

/// Whether it is an instruction of its own, and not part of a pass.
fn stands_alone(node: &Node) -> bool {
    matches!(node, Node::Linear(..) | Node::Corrected(..) | Node::Spectra(_))
}

impl Code<'_> {
    /// The symbol and the argument of a transform that can share its last pass, if it `is_inverse` or not.
    fn fanned(&self, id: Id, is_inverse: bool) -> Option<(Symbol, Id)> {
        match (&self.graph[id], is_inverse) {
            (&Node::Linear(Linear::Inverse(symbol), x), true)
            | (&Node::Linear(Linear::Forward(symbol), x), false) => {
                self.may_fan(symbol).then_some((symbol, x))
            }
            _ => None,
        }
    }

    /// Puts `nodes` that stand alone into slots. The derivatives of one spectrum share their loads, and
    /// the terms of a sum of spectra their stores.
    fn evaluate_alone(
        &mut self,
        nodes: &[Id],
        is_used_once: &dyn Fn(Id) -> bool,
        known: &mut Known,
    ) {
        let sums = nodes.iter().filter(|&&own| matches!(self.graph[own], Node::Spectra(_)));
        let terms = sums.flat_map(|&own| self.graph[own].arguments());
        let terms = terms.filter(|&own| nodes.contains(&own) && is_used_once(own));
        let summed: HashMap<_, _> =
            terms.filter_map(|own| Some((own, self.fanned(own, false)?))).collect();
        for &id in nodes {
            if summed.contains_key(&id) || known.contains_key(&id) {
                continue;
            }
            if let Some((_, x)) = self.fanned(id, true) {
                let inverses = nodes.iter().filter_map(|&own| Some((own, self.fanned(own, true)?)));
                let (ids, symbols): (Vec<_>, Vec<_>) =
                    inverses.filter(|own| own.1.1 == x).map(|own| (own.0, own.1.0)).unzip();
                let values = self.inverses(known[&x], &symbols);
                known.extend(ids.into_iter().zip(values));
                continue;
            }
            let value = match self.graph[id].clone() {
                Node::Linear(operator, x) => self.begin(&operator, known[&x]),
                Node::Corrected(correction, base, x) => {
                    self.correct(&correction, known[&base], known[&x])
                }
                sum => {
                    let (fields, spectra): (Vec<_>, Vec<_>) =
                        sum.arguments().into_iter().partition_map(|own| match summed.get(&own) {
                            Some((symbol, x)) => Either::Left((known[x], *symbol)),
                            None => Either::Right(Term::whole(known[&own])),
                        });
                    let shared = (!fields.is_empty()).then(|| Term::whole(self.forward(&fields)));
                    self.combine(&spectra.into_iter().chain(shared).collect_vec())
                }
            };
            known.insert(id, value);
        }
    }

    /// Puts `wanted` into slots as they are `at` this share of the step, and adds each of `sums` over
    /// the grid to the gradient of its scalar. All that it stores on the way becomes `known`.
    pub fn evaluate(
        &mut self,
        wanted: &[Id],
        sums: &[(usize, Id)],
        known: &mut Known,
        at: f64,
    ) -> Vec<Value> {
        // A pass would fill only as much of a slot as a field takes, and a spectrum takes more.
        if let Some(&zero) =
            wanted.iter().find(|own| self.graph.is_zero(**own) && !known.contains_key(own))
        {
            known.insert(zero, self.combine(&[]));
        }
        let all = wanted.iter().copied().chain(sums.iter().map(|own| own.1)).collect_vec();
        let mut order = self.graph.needed_by(&all, |own| known.contains_key(&own));
        order.retain(|own| !known.contains_key(own));

        // A node's level is the first pass that can use it. A stencil must wait a pass for what it reads.
        let (mut levels, mut stored) = (HashMap::<Id, usize>::new(), wanted.to_vec());
        for &id in &order {
            let node = &self.graph[id];
            let reads_slots = stands_alone(node) || matches!(node, Node::Stencil(..));
            let level = |own: &Id| {
                levels.get(own).map_or(0, |level| {
                    level + usize::from(reads_slots && !stands_alone(&self.graph[*own]))
                })
            };
            levels.insert(id, node.arguments().iter().map(level).max().unwrap_or(0));
            stored.extend(node.arguments().into_iter().filter(|_| reads_slots));
        }
        let mut plan = BTreeMap::<usize, (Vec<Id>, Vec<Id>, Vec<(usize, Id)>)>::new();
        for &id in &order {
            let (alone, in_pass, _) = plan.entry(levels[&id]).or_default();
            if stands_alone(&self.graph[id]) {
                alone.push(id);
            } else if stored.contains(&id) {
                in_pass.push(id);
            }
        }
        sums.iter().for_each(|own| {
            plan.entry(*levels.get(&own.1).unwrap_or(&0)).or_default().2.push(*own)
        });

        // A pass does the real part of the transforms around it, unless it has stencils.
        let transformed = order.iter().filter_map(|&own| match self.graph[own] {
            Node::Linear(Linear::Forward(_), x) if self.machine.system.has_symbols => Some(x),
            _ => None,
        });
        let halves = transformed.collect_vec();
        let uses = order.iter().flat_map(|&own| self.graph[own].arguments()).chain(all).counts();
        let is_used_once = |id: Id| uses[&id] == 1;
        for (alone, in_pass, sums) in plan.into_values() {
            self.evaluate_alone(&alone, &is_used_once, known);
            if !in_pass.is_empty() || !sums.is_empty() {
                let values = self.pass((&in_pass, &halves), &sums, known, at);
                known.extend(in_pass.into_iter().zip(values));
            }
        }
        wanted.iter().map(|own| self.whole(known[own])).collect()
    }
}
