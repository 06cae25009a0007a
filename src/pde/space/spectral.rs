//! The rates of a state of spectra, by the pseudo-spectral method: derivatives are symbols, and
//! products are taken at the points. Each field's own linear terms are kept apart, as L.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use rustfft::num_complex::Complex64;

use super::expressions::Site;
use super::graph::{Id, Linear, Node};
use super::{Builder, Symbol, fourier};
use crate::pde::{Atom, Factor, Monomial, Role, Sum, TIME};

/// A derivative of a field in its own equation, with a coefficient that never changes.
pub struct LinearTerm {
    pub field: usize,
    pub coefficient: Id,
    /// Its symbol is the product of one of each of these.
    pub along: Vec<Vec<Complex64>>,
}

impl Builder<'_> {
    /// A spectrum, and what it must be multiplied by to be that of `sum`.
    fn spectrum(&mut self, sum: &Sum) -> Result<(Id, Symbol)> {
        if let Some(atom @ (Atom::Factor(_) | Atom::Derivative(..))) =
            sum.atom().filter(|own| self.per_step(own) == 1.0)
        {
            return self.spectrum_of_atom(atom);
        }
        let values = self.expression(sum, Site::default())?;
        Ok((self.graph().linear(Linear::Forward(Symbol::default()), values), Symbol::default()))
    }

    fn spectrum_of_atom(&mut self, atom: &Atom) -> Result<(Id, Symbol)> {
        let (spectrum, mut symbol) = match atom {
            Atom::Factor(Factor { field, .. }) => match self.law.role(*field) {
                None => (self.out.state[*field], Symbol::default()),
                Some(Role::Defined(sum)) => self.spectrum(sum)?,
                Some(Role::Potential(sum)) => {
                    let (spectrum, symbol) = self.spectrum(sum)?;
                    (
                        spectrum,
                        Symbol { inverse_laplacians: symbol.inverse_laplacians + 1, ..symbol },
                    )
                }
                Some(_) => {
                    let values = self.value(*field, Site::default())?;
                    (
                        self.graph().linear(Linear::Forward(Symbol::default()), values),
                        Symbol::default(),
                    )
                }
            },
            _ => self.spectrum(&atom.parts()[0])?,
        };
        symbol.orders.iter_mut().zip(atom.orders()).for_each(|(own, more)| *own += more);
        Ok((spectrum, symbol))
    }

    pub fn spectral_atom(&mut self, atom: &Atom) -> Result<Id> {
        match atom {
            Atom::Factor(own) if own.order() == 0 && self.law.is_given(own.field) => {
                self.value(own.field, Site::default())
            }
            _ => {
                let (spectrum, symbol) = self.spectrum_of_atom(atom)?;
                Ok(self.graph().linear(Linear::Inverse(symbol), spectrum))
            }
        }
    }

    fn linear_term(&mut self, factor: Factor, coefficient: Id) -> LinearTerm {
        let transform = self.out.transform.as_ref().expect("the state is spectra");
        let along = |(axis, angles): (usize, &Vec<f64>)| {
            let taps = self.free_difference(axis, factor.orders[axis], false).taps();
            let symbol = |&angle: &f64| match self.out.has_symbols || factor.orders[axis] == 0 {
                true => fourier::derivative(factor.orders[axis], angle),
                false => taps
                    .iter()
                    .map(|(offset, weight)| {
                        (Complex64::cis(angle * offset[axis] as f64) - 1.0) * weight.0
                    })
                    .sum(),
            };
            angles.iter().map(symbol).collect()
        };
        let (along, scale) = (
            transform.angles.iter().enumerate().map(along).collect(),
            self.per_step(&Atom::Factor(factor)),
        );
        LinearTerm {
            field: factor.field,
            coefficient: self.graph().scaled(scale, coefficient),
            along,
        }
    }

    pub fn add_spectral_rate(&mut self, field: usize) -> Result<()> {
        let (law, site, has_symbols) = (self.law, Site::default(), self.out.has_symbols);
        let (mut groups, mut changes) = (IndexMap::<[usize; 3], Vec<Id>>::new(), Vec::new());
        for (scalar, term) in self.terms(field) {
            let term = if has_symbols {
                term.with_linear_parts_apart(law).in_flux_form(law)
            } else {
                term
            };
            for (monomial, number) in term.terms().filter(|own| own.1 != 0.0) {
                let (uniform, varying) = monomial.split(&|own| law.is_uniform(own));
                let factor = self.graph().scaled(number, scalar);
                let factor = self.product(factor, &uniform, site)?;
                let is_steady = !uniform.all_atoms().contains(&&Atom::Coordinate(TIME));
                match varying.atoms() {
                    [Atom::Factor(own)] if own.field == field && is_steady => {
                        let linear = self.linear_term(*own, factor);
                        self.out.linear.push(linear);
                        let (change, value) =
                            (self.graph().node(Node::Change(factor)), self.atoms_alone(&varying)?);
                        changes.push(self.graph().mul(change, value));
                    }
                    [atom @ Atom::Derivative(orders, inner)] if has_symbols => {
                        let scale = self.per_step(atom);
                        let factor = self.graph().scaled(scale, factor);
                        groups.entry(*orders).or_default().push(self.times(factor, inner, site)?);
                    }
                    _ => groups
                        .entry([0; 3])
                        .or_default()
                        .push(self.product(factor, &varying, site)?),
                }
            }
        }
        let (is_filtered, graph) = (has_symbols && law.is_nonlinear(), self.graph());
        let mut transformed = |symbol: Symbol, parts: Vec<Id>| {
            let sum = graph.sum(parts);
            graph.linear(Linear::Forward(symbol), sum)
        };
        let spectra = groups.into_iter().map(|(orders, parts)| {
            transformed(Symbol { orders, is_filtered, ..Default::default() }, parts)
        });
        let (spectra, change) = (spectra.collect_vec(), transformed(Symbol::default(), changes));
        let rate = graph.sum(spectra);
        let with_changes = graph.sum([rate, change]);
        self.out.rates.push(rate);
        self.out.rates_to_differentiate.push(with_changes);
        Ok(())
    }

    fn atoms_alone(&mut self, monomial: &Monomial) -> Result<Id> {
        let one = self.graph().constant(1.0);
        self.product(one, monomial, Site::default())
    }
}
