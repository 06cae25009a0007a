//! The method of lines: turns a law on a grid into a graph for the rates of its state.
//!
//! The state is the fields at the points, or on a periodic grid their spectra. Derivatives are
//! differences, dense matrices along an axis, or symbols.

mod advection;
mod derivatives;
mod differences;
mod ends;
mod expressions;
mod fourier;
mod graph;
mod mesh;
mod parity;
mod potential;
mod spectral;

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Argument, Atom, Law, Per, Scheme, Sum};
pub use differences::{Difference, Rows};
use expressions::Site;
pub use fourier::{Symbol, Transform, has_transform};
pub use graph::{Correction, Graph, Id, Linear, Node, Taps, Uniform};
pub use mesh::Mesh;
pub use spectral::LinearTerm;

/// What a slot holds that the rates read besides the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Given {
    Map(Argument),
    /// Of something that varies in time: its value (0) and its rate (1) where the interval between
    /// outputs starts, and the same (2, 3) where it ends.
    Series(Argument, usize),
    /// One of [`Discretised::tables`].
    Table(usize),
}

/// A system of ordinary differential equations: state' = L state + rates.
pub struct Discretised {
    pub mesh: Mesh,
    /// If the state is spectra.
    pub transform: Option<Transform>,
    /// Whether its derivatives are then symbols. Stated differences stay stencils, but for those of L.
    pub has_symbols: bool,
    pub graph: Graph,
    /// The input that is each field's state.
    pub state: Vec<Id>,
    pub rates: Vec<Id>,
    /// The same values, with the derivatives that L adds to them.
    pub rates_to_differentiate: Vec<Id>,
    /// The state with the values that its ends must have.
    pub constrained: Vec<Id>,
    /// The terms of L, for a state of spectra.
    pub linear: Vec<LinearTerm>,
    pub givens: IndexMap<Given, Id>,
    pub tables: Vec<Vec<f64>>,
    /// The parameters that follow the coefficients among a job's scalars.
    pub numbers: Vec<usize>,
}

/// A discretisation that is under way.
struct Builder<'a> {
    law: &'a Law,
    out: Discretised,
    /// The value of each variable at the points, with and without regard to its ends.
    values: HashMap<(usize, bool), Id>,
    /// The variables whose values are being worked out, which must not need themselves.
    pending: Vec<(usize, bool)>,
    /// Whether each difference has corrections.
    corrects: HashMap<(Difference, Option<usize>), bool>,
    /// The matrix of each Fourier derivative, by axis and order.
    matrices: HashMap<(usize, usize), usize>,
    /// For each axis, what the ends and the dissipation need to know of the equation.
    traits: Vec<ends::Traits>,
}

impl Law {
    /// Whether any of it is differenced between faces.
    pub(super) fn has_faces(&self) -> bool {
        let in_flux_form =
            |sum: &Sum| sum.all_atoms().iter().any(|own| matches!(own, Atom::Derivative(..)));
        self.scheme == Scheme::Limited || self.sums().iter().any(in_flux_form)
    }
}

impl Discretised {
    /// `law` must be on the axes of `mesh`.
    pub fn new(law: &Law, mesh: Mesh, transform: Option<Transform>) -> Result<Self> {
        let mut graph = Graph::default();
        let state = law.fields.iter().map(|_| graph.input(transform.is_some())).collect_vec();
        let numbers =
            law.parameters().filter(|own| own.1.per != Per::Point).map(|own| own.0).collect();
        let (rates, rates_to_differentiate, linear, givens, tables) = Default::default();
        let traits = (0..mesh.axes.len())
            .map(|axis| ends::Traits::of(law, axis, !mesh.masked.is_empty()))
            .collect();
        let constrained = state.clone();
        let out = Self {
            mesh,
            has_symbols: transform.is_some() && law.scheme != Scheme::Central,
            transform,
            graph,
            state,
            rates,
            rates_to_differentiate,
            constrained,
            linear,
            givens,
            tables,
            numbers,
        };
        let (values, pending, corrects, matrices) = Default::default();
        let mut builder = Builder { law, out, values, pending, corrects, matrices, traits };
        builder.check_sizes()?;
        for field in 0..law.fields.len() {
            match builder.out.transform.is_some() {
                true => builder.add_spectral_rate(field)?,
                false => builder.add_rate(field)?,
            }
        }
        Ok(builder.out)
    }
}

impl Builder<'_> {
    fn check_sizes(&self) -> Result<()> {
        for (axis, traits) in self.out.mesh.axes.iter().zip(&self.traits) {
            let points = axis.points;
            if self.law.scheme == Scheme::Central && traits.order > 0 {
                let width =
                    super::stencil::central_nodes(traits.order, self.law.accuracy, false).len();
                ensure!(
                    points >= width,
                    "a stencil of {width} points does not fit an axis of {points}; lower the accuracy"
                );
            }
            ensure!(axis.is_periodic || points >= 2, "an axis with ends needs at least 2 points");
        }
        Ok(())
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.out.graph
    }

    fn given(&mut self, given: Given) -> Id {
        *self.out.givens.entry(given).or_insert_with(|| self.out.graph.input(false))
    }

    /// A field that never changes, with a value for each place of a slot.
    fn table(&mut self, values: Vec<f64>) -> Id {
        let tables = &mut self.out.tables;
        let place = tables.iter().position(|own| *own == values).unwrap_or(tables.len());
        tables.extend((place == tables.len()).then_some(values));
        self.given(Given::Table(place))
    }

    /// The terms of one field's equation, each with the scalar that is its coefficient.
    fn terms(&mut self, field: usize) -> Vec<(Id, Sum)> {
        let (law, graph) = (self.law, &mut self.out.graph);
        let own = law.terms.iter().enumerate().filter(|(_, term)| term.field == field);
        let with_scalar = |(number, term): (usize, &super::Term)| {
            (
                graph.node(Node::Uniform(Uniform::Scalar(number))),
                Sum::from_iter([(term.monomial.clone(), 1.0)]),
            )
        };
        own.map(with_scalar).collect()
    }

    fn add_rate(&mut self, field: usize) -> Result<()> {
        let (site, mut parts) = (self.site_of_rate(field), Vec::new());
        for (coefficient, term) in self.terms(field) {
            let term =
                if self.law.scheme == Scheme::Limited { term.in_flux_form(self.law) } else { term };
            parts.push(self.times(coefficient, &term, site)?);
        }
        for axis in 0..self.out.mesh.axes.len() {
            parts.push(self.dissipation(field, axis)?);
            parts.push(self.incoming_waves(field, axis)?);
        }
        let (sum, moves) = (self.graph().sum(parts), self.moves(field)?);
        let rate = self.graph().only(moves, sum);
        self.out.rates.push(rate);
        self.out.rates_to_differentiate.push(rate);
        self.out.constrained[field] = self.value(field, Site::default())?;
        Ok(())
    }
}
