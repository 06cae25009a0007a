//! The tangent and the adjoint of a graph, as more of its nodes. Both come from one table of slopes.

use std::collections::{HashMap, HashSet};

use super::graph::{Correction, Graph, Id, Linear, Node};

impl Linear {
    fn transposed(&self) -> Self {
        match *self {
            Self::Dense { axis, matrix, is_transposed } => {
                Self::Dense { axis, matrix, is_transposed: !is_transposed }
            }
            // The transforms are unitary.
            Self::Forward(symbol) => Self::Inverse(symbol.conjugate()),
            Self::Inverse(symbol) => Self::Forward(symbol.conjugate()),
        }
    }
}

/// What is sent back to one node: terms, and corrections of others.
#[derive(Default)]
struct Contributions {
    terms: Vec<Id>,
    corrections: Vec<(Correction, Id)>,
}

impl Graph {
    /// `x` times the slope of a point-wise `node` in its argument number `which`.
    fn times_slope(&mut self, node: Id, which: usize, x: Id) -> Id {
        let Node::Point(op, arguments) = self[node].clone() else {
            unreachable!("it is point-wise")
        };
        let (zero, a, other) = (
            self.constant(0.0),
            arguments[0],
            arguments[arguments.len().min(2) - 1 - which.min(1)],
        );
        let slope = match (op, which) {
            ("+", _) | ("-", 0) => return x,
            ("-", _) => self.constant(-1.0),
            ("*", _) if matches!(self[other], Node::Change(_)) => zero,
            ("*", _) => other,
            ("/", 0) => return self.div(x, other),
            ("/", _) => {
                let ratio = self.div(node, arguments[1]);
                self.scaled(-1.0, ratio)
            }
            ("select", 0) | ("sign", _) => zero,
            ("select", 1) => return self.select(a, x, zero),
            ("select", _) => return self.select(a, zero, x),
            ("min" | "max", _) => {
                let excess = self.sub(a, arguments[1]);
                let takes_larger = (op == "max") == (which == 0);
                return if takes_larger {
                    self.select(excess, x, zero)
                } else {
                    self.select(excess, zero, x)
                };
            }
            ("sin", _) => self.apply("cos", &[a]),
            ("cos", _) => {
                let sine = self.apply("sin", &[a]);
                self.scaled(-1.0, sine)
            }
            ("exp", _) => node,
            ("abs", _) => self.apply("sign", &[a]),
            ("log", _) => return self.div(x, a),
            ("sqrt", _) => {
                let twice = self.scaled(2.0, node);
                let ratio = self.div(x, twice);
                return self.only(a, ratio);
            }
            ("tanh", _) => {
                let (one, square) = (self.constant(1.0), self.mul(node, node));
                self.sub(one, square)
            }
            _ => unreachable!("{op} has no slope"),
        };
        self.mul(slope, x)
    }

    /// The change of each of `outputs` when some nodes change by their `seeds`.
    pub fn tangents(&mut self, outputs: &[Id], seeds: &[(Id, Id)]) -> Vec<Id> {
        let mut changes: HashMap<Id, Id> = seeds.iter().copied().collect();
        let zero = self.constant(0.0);
        for id in self.needed_by(outputs, |_| false) {
            let node = self[id].clone();
            let of = Vec::from_iter(
                node.arguments().iter().map(|own| *changes.get(own).unwrap_or(&zero)),
            );
            if of.iter().all(|&own| own == zero) {
                continue;
            }
            let change = match node {
                Node::Point(..) => {
                    let parts = (0..of.len()).filter(|&which| of[which] != zero);
                    let parts =
                        Vec::from_iter(parts.map(|which| self.times_slope(id, which, of[which])));
                    self.sum(parts)
                }
                Node::Stencil(taps, _) => self.stencil(taps, of[0]),
                Node::Linear(operator, _) => self.linear(operator, of[0]),
                Node::Corrected(correction, ..) => self.corrected(correction, of[0], of[1]),
                _ => self.sum(of),
            };
            changes.insert(id, change);
        }
        outputs.iter().map(|own| *changes.get(own).unwrap_or(&zero)).collect()
    }

    /// The gradient in each of `inputs`, given that in each output. For a scalar it is still to be
    /// summed over the points.
    pub fn gradients(&mut self, outputs: &[(Id, Id)], inputs: &[Id]) -> Vec<Id> {
        let order = self.needed_by(&Vec::from_iter(outputs.iter().map(|own| own.0)), |_| false);
        let mut active: HashSet<Id> = inputs.iter().copied().collect();
        for &id in &order {
            if self[id].arguments().iter().any(|own| active.contains(own)) {
                active.insert(id);
            }
        }
        let mut sent = HashMap::<Id, Contributions>::new();
        outputs
            .iter()
            .for_each(|&(output, gradient)| sent.entry(output).or_default().terms.push(gradient));
        let mut totals = HashMap::new();
        for id in order.into_iter().rev().filter(|own| active.contains(own)) {
            let Contributions { terms, corrections } = sent.remove(&id).unwrap_or_default();
            let sum = self.sum(terms);
            let gradient =
                corrections.into_iter().fold(sum, |sum, (own, x)| self.corrected(own, sum, x));
            totals.insert(id, gradient);
            let node = self[id].clone();
            for (which, argument) in node.arguments().into_iter().enumerate() {
                if !active.contains(&argument) {
                    continue;
                }
                let to = sent.entry(argument).or_default();
                match &node {
                    Node::Point(..) => to.terms.push(self.times_slope(id, which, gradient)),
                    Node::Stencil(taps, _) => {
                        let mirrored =
                            taps.iter().map(|(offset, weight)| (offset.map(|own| -own), *weight));
                        to.terms.push(self.stencil(mirrored.collect(), gradient));
                    }
                    Node::Linear(operator, _) => {
                        to.terms.push(self.linear(operator.transposed(), gradient))
                    }
                    Node::Corrected(own, ..) if which == 1 => {
                        to.corrections.push((
                            Correction { is_transposed: !own.is_transposed, ..own.clone() },
                            gradient,
                        ));
                    }
                    _ => to.terms.push(gradient),
                }
            }
        }
        let zero = self.constant(0.0);
        inputs.iter().map(|own| *totals.get(own).unwrap_or(&zero)).collect()
    }
}
