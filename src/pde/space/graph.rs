//! A discretised equation as a graph: arithmetic at each point, between linear operators.
//!
//! Equal nodes are one node, and each comes after those that it reads. It holds numbers only, so no
//! name that a user wrote ever reaches a shader.

use std::ops::Index;

use indexmap::IndexSet;
use ordered_float::OrderedFloat;

use super::{Difference, Symbol};

/// A node's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub usize);

/// A number that is the same at every point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Uniform {
    Constant(OrderedFloat<f64>),
    /// One of a job's coefficients and parameters, and the direction in which a tangent changes it.
    Scalar(usize),
    ScalarSeed(usize),
    /// The time, the share of the interval between outputs that is over, and that interval's length.
    Clock(&'static str),
}

/// An operator with weights on a few neighbours: their offsets along each axis.
pub type Taps = Vec<([isize; 3], OrderedFloat<f64>)>;

/// A linear operator that takes a whole slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Linear {
    /// A matrix of [`Graph::matrices`] along an axis, perhaps transposed.
    Dense {
        axis: usize,
        matrix: usize,
        is_transposed: bool,
    },
    /// From a field to its spectrum times a symbol, and from a spectrum times a symbol to its field.
    Forward(Symbol),
    Inverse(Symbol),
}

/// The rows in which a difference is not its stencil: those on the field, or on one end's datum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Correction {
    pub difference: Difference,
    pub side: Option<usize>,
    pub is_transposed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Uniform(Uniform),
    /// A point's index along an axis.
    Index(usize),
    /// A slot that the caller fills, and whether it holds a spectrum.
    Input(usize, bool),
    /// An operation, by its name in `terms.wgsl`. `select` takes its second argument where its first
    /// is positive.
    Point(&'static str, Vec<Id>),
    /// Zero, with the derivative of its argument.
    Change(Id),
    Stencil(Taps, Id),
    Linear(Linear, Id),
    /// The first plus a correction of the second.
    Corrected(Correction, Id, Id),
    /// A sum of spectra.
    Spectra(Vec<Id>),
}

impl Node {
    pub fn arguments(&self) -> Vec<Id> {
        match self {
            Self::Uniform(_) | Self::Index(_) | Self::Input(..) => Vec::new(),
            Self::Point(_, all) | Self::Spectra(all) => all.clone(),
            Self::Change(x) | Self::Stencil(_, x) | Self::Linear(_, x) => vec![*x],
            Self::Corrected(_, base, x) => vec![*base, *x],
        }
    }
}

#[derive(Clone, Default)]
pub struct Graph {
    nodes: IndexSet<Node>,
    are_uniform: Vec<bool>,
    /// Square, and by rows.
    pub matrices: Vec<Vec<f64>>,
}

impl Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.0]
    }
}

impl Graph {
    pub fn node(&mut self, node: Node) -> Id {
        let is_uniform = match &node {
            Node::Uniform(_) => true,
            Node::Point(_, all) => all.iter().all(|&own| self.is_uniform(own)),
            _ => false,
        };
        let (place, is_new) = self.nodes.insert_full(node);
        self.are_uniform.extend(is_new.then_some(is_uniform));
        Id(place)
    }

    pub fn constant(&mut self, value: f64) -> Id {
        self.node(Node::Uniform(Uniform::Constant(value.into())))
    }

    pub fn input(&mut self, is_spectrum: bool) -> Id {
        self.node(Node::Input(self.nodes.len(), is_spectrum))
    }

    pub fn number(&self, id: Id) -> Option<f64> {
        match self[id] {
            Node::Uniform(Uniform::Constant(value)) => Some(value.0),
            _ => None,
        }
    }

    pub fn is_zero(&self, id: Id) -> bool {
        self.number(id) == Some(0.0)
    }

    pub fn is_uniform(&self, id: Id) -> bool {
        self.are_uniform[id.0]
    }

    fn is_spectrum(&self, id: Id) -> bool {
        matches!(
            self[id],
            Node::Input(_, true) | Node::Linear(Linear::Forward(_), _) | Node::Spectra(_)
        )
    }

    /// The nodes that `outputs` need, in order. It does not look behind those that are `known`.
    pub fn needed_by(&self, outputs: &[Id], known: impl Fn(Id) -> bool) -> Vec<Id> {
        let (mut seen, mut left) = (std::collections::BTreeSet::new(), outputs.to_vec());
        while let Some(id) = left.pop() {
            if seen.insert(id) && !known(id) {
                left.extend(self[id].arguments());
            }
        }
        seen.into_iter().collect()
    }

    pub fn apply(&mut self, op: &'static str, arguments: &[Id]) -> Id {
        self.node(Node::Point(op, arguments.to_vec()))
    }

    pub fn sum(&mut self, parts: impl IntoIterator<Item = Id>) -> Id {
        let parts: Vec<Id> = parts.into_iter().filter(|&own| !self.is_zero(own)).collect();
        if parts.len() > 1 && self.is_spectrum(parts[0]) {
            return self.node(Node::Spectra(parts));
        }
        let sum = parts.into_iter().reduce(|a, b| self.apply("+", &[a, b]));
        sum.unwrap_or_else(|| self.constant(0.0))
    }

    pub fn sub(&mut self, a: Id, b: Id) -> Id {
        if self.is_zero(b) { a } else { self.apply("-", &[a, b]) }
    }

    pub fn mul(&mut self, a: Id, b: Id) -> Id {
        match (self.number(a), self.number(b)) {
            (Some(a), Some(b)) => self.constant(a * b),
            (Some(0.0), _) | (_, Some(1.0)) => a,
            (_, Some(0.0)) | (Some(1.0), _) => b,
            _ => self.apply("*", &[a.min(b), a.max(b)]),
        }
    }

    pub fn scaled(&mut self, factor: f64, x: Id) -> Id {
        let factor = self.constant(factor);
        self.mul(factor, x)
    }

    pub fn shifted(&mut self, addend: f64, x: Id) -> Id {
        let addend = self.constant(addend);
        self.sum([addend, x])
    }

    pub fn div(&mut self, a: Id, b: Id) -> Id {
        if self.is_zero(a) { a } else { self.apply("/", &[a, b]) }
    }

    /// `yes` where `condition` is positive, and `no` elsewhere.
    pub fn select(&mut self, condition: Id, yes: Id, no: Id) -> Id {
        match self.number(condition) {
            Some(number) => {
                if number > 0.0 {
                    yes
                } else {
                    no
                }
            }
            None if yes == no => yes,
            None => self.apply("select", &[condition, yes, no]),
        }
    }

    /// `x` where `condition` is positive, and zero elsewhere.
    pub fn only(&mut self, condition: Id, x: Id) -> Id {
        let zero = self.constant(0.0);
        self.select(condition, x, zero)
    }

    /// Positive where all of `conditions` are.
    pub fn all(&mut self, conditions: impl IntoIterator<Item = Id>) -> Id {
        let open: Vec<Id> =
            conditions.into_iter().filter(|&own| self.number(own) != Some(1.0)).collect();
        let all = open.into_iter().reduce(|a, b| self.apply("min", &[a, b]));
        all.unwrap_or_else(|| self.constant(1.0))
    }

    pub fn stencil(&mut self, taps: Taps, x: Id) -> Id {
        match &taps[..] {
            _ if self.is_zero(x) => x,
            [([0, 0, 0], weight)] => self.scaled(weight.0, x),
            _ => self.node(Node::Stencil(taps, x)),
        }
    }

    pub fn linear(&mut self, operator: Linear, x: Id) -> Id {
        if self.is_zero(x) { x } else { self.node(Node::Linear(operator, x)) }
    }

    pub fn corrected(&mut self, correction: Correction, base: Id, x: Id) -> Id {
        if self.is_zero(x) { base } else { self.node(Node::Corrected(correction, base, x)) }
    }
}
