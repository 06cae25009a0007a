//! A system of equations with its discretisation.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::parse::{Scope, is_name};
use super::term::write_sum;
use super::{
    Atom, Boundaries, Boundary, COORDINATES, Condition, End, Factor, Parameter, Sum, Term,
};
use crate::data::Dataset;

/// The orders of accuracy that central differences can have.
pub const ACCURACIES: [usize; 4] = [2, 4, 6, 8];

/// How derivatives in space are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    /// The most accurate that suits the equation and the boundary.
    #[default]
    Best,
    /// The same, with Fourier derivatives on every periodic axis, however long.
    Spectral,
    /// Central differences of [`Law::accuracy`], with the field reflected at its ends.
    Central,
    /// Second-order differences with limited dissipation, under which fronts do not ring.
    Limited,
}

/// A variable that no equation evolves.
#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    /// As it is written in the equations.
    pub name: String,
    /// Where its values come from.
    pub role: Role,
}

/// Where a [`Symbol`]'s values come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A field of the data.
    Input,
    /// A map of the data. Until [`Law::for_data`] it counts as an input.
    Map,
    /// It is estimated. Known parameters are numbers in the terms.
    Parameter(Parameter),
    /// A definition that has its own ends. Others are written out in the terms.
    Defined(Sum),
    /// The inverse Laplacian of an expression.
    Potential(Sum),
}

/// The time derivative of each field as a sum of terms, and how it is discretised in space.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Law {
    /// The fields' names. An equation for `u_tt` makes two fields, `u` and `u_t`.
    pub fields: Vec<String>,
    /// The other variables. Terms refer to all by number, and these come after the fields.
    pub symbols: Vec<Symbol>,
    /// The terms of all equations.
    pub terms: Vec<Term>,
    /// The coefficient of each term.
    pub coefficients: Vec<f64>,
    /// What happens at the edges.
    pub boundary: Boundaries,
    /// The ends that differ from that.
    pub conditions: Vec<Condition>,
    /// Whether the last point of each axis is the first one again. Only periodic axes heed it.
    pub repeated_end: [bool; 3],
    /// Whether the ends of each axis lie half a cell outside its first and last points.
    pub centred: [bool; 3],
    /// How derivatives are taken.
    pub scheme: Scheme,
    /// The order of [`Scheme::Central`]: one of [`ACCURACIES`].
    pub accuracy: usize,
}

impl Law {
    /// Fails unless each of `fields` can be written in an equation, and read back as itself.
    pub fn check_names(fields: &[String]) -> Result<()> {
        for name in fields {
            let others: Vec<String> =
                fields.iter().filter(|other| *other != name).cloned().collect();
            let is_derivative = Scope { names: others, ..Default::default() }.find(name).is_some();
            ensure!(
                is_name(name) && !is_derivative,
                "'{name}' cannot name a field in an equation; rename it with --field NEW={name}"
            );
        }
        Ok(())
    }

    /// The names of all variables, by number.
    pub fn names(&self) -> Vec<String> {
        self.fields.iter().chain(self.symbols.iter().map(|own| &own.name)).cloned().collect()
    }

    /// The role of a variable, unless it is a field.
    pub fn role(&self, variable: usize) -> Option<&Role> {
        Some(&self.symbols[variable.checked_sub(self.fields.len())?].role)
    }

    /// Each estimated parameter, with its number as a variable.
    pub fn parameters(&self) -> impl Iterator<Item = (usize, &Parameter)> {
        (self.fields.len()..).zip(&self.symbols).filter_map(|(variable, own)| match &own.role {
            Role::Parameter(parameter) => Some((variable, parameter)),
            _ => None,
        })
    }

    /// The right side of one field's equation.
    pub fn rate(&self, field: usize) -> Sum {
        let all = self.terms.iter().zip(&self.coefficients);
        all.filter(|(term, _)| term.field == field).map(|(t, &c)| (t.monomial.clone(), c)).collect()
    }

    /// For a field of second order in time, the field that is its rate.
    pub fn rate_field(&self, field: usize) -> Option<usize> {
        let rate = self.fields.iter().position(|own| *own == format!("{}_t", self.fields[field]));
        rate.filter(|&rate| self.rate(field) == Sum::variable(rate))
    }

    /// For the rate of a field of second order in time, that field.
    pub fn rate_of(&self, field: usize) -> Option<usize> {
        let name = self.fields.get(field)?.strip_suffix("_t")?;
        let other = self.fields.iter().position(|own| own == name)?;
        self.rate_field(other).map(|_| other)
    }

    /// Which of the data's `fields` each variable is, if any.
    pub fn columns(&self, fields: &[String]) -> Vec<Option<usize>> {
        let column = |(variable, own): (usize, &String)| {
            let in_any_case = || fields.iter().position(|name| name.eq_ignore_ascii_case(own));
            let is_data = self.role(variable).is_none_or(|role| *role == Role::Input);
            fields.iter().position(|name| name == own).or_else(in_any_case).filter(|_| is_data)
        };
        self.names().iter().enumerate().map(column).collect()
    }

    /// The same law with its fields in the order of `fields`, which must also hold its inputs and
    /// nothing else. Rates that `fields` lacks come last.
    pub fn for_fields(&self, fields: &[String]) -> Result<Self> {
        let (columns, names) = (self.columns(fields), self.names());
        let needed = (0..names.len()).filter(|&variable| match self.role(variable) {
            None => self.rate_of(variable).is_none(),
            Some(role) => *role == Role::Input,
        });
        ensure!(
            needed.clone().all(|variable| columns[variable].is_some())
                && (0..fields.len()).eq(columns.iter().flatten().copied().sorted()),
            "the equation is for {} and the data holds {}; pick and rename with --field NEW=OLD",
            needed.map(|variable| &names[variable]).join(", "),
            fields.join(", ")
        );
        let order = (0..self.fields.len()).sorted_by_key(|&own| columns[own].unwrap_or(usize::MAX));
        let order = order.collect_vec();
        let number = |old: usize| order.iter().position(|&own| own == old).unwrap_or(old);
        let mut law = self.substitute(&|atom| match atom {
            Atom::Factor(own) => Atom::Factor(Factor { field: number(own.field), ..own }).into(),
            other => other.into(),
        });
        law.terms.iter_mut().for_each(|term| term.field = number(term.field));
        law.conditions.iter_mut().for_each(|own| own.variable = own.variable.map(number));
        let name = |field: usize| columns[field].map_or(&names[field], |own| &fields[own]).clone();
        let name = |&field: &usize| self.rate_of(field).map_or(name(field), |own| name(own) + "_t");
        Ok(Self { fields: order.iter().map(name).collect(), ..law })
    }

    /// The same law for the fields, maps and axes of `data`, aware of any periodic end point that
    /// `data` repeats.
    pub fn for_data(&self, data: &Dataset) -> Result<Self> {
        let mut law = self.on_axes(data.grid.space.len())?;
        for Symbol { name, role } in &mut law.symbols {
            if matches!(role, Role::Input | Role::Map) {
                *role = if data.labels.maps.contains_key(name) { Role::Map } else { Role::Input };
            }
        }
        let mut law = law.for_fields(&data.fields)?;
        for (axis, repeats) in (0..data.grid.space.len()).zip(&mut law.repeated_end) {
            *repeats |= data.repeats_end(axis);
        }
        Ok(law)
    }

    /// The same law with its Laplacians written out over so many axes, beyond which it must not go.
    pub fn on_axes(&self, axes: usize) -> Result<Self> {
        for (axis, name) in COORDINATES[..3].iter().enumerate().skip(axes) {
            ensure!(
                self.sums().iter().flat_map(Sum::all_atoms).all(|atom| atom.orders()[axis] == 0),
                "the equation has derivatives in {name}, and the data has no such axis"
            );
            ensure!(
                !self.reads_coordinate(axis),
                "the equation reads {name}, and the data has no such axis"
            );
        }
        for (axis, field, side) in itertools::iproduct!(0..axes, 0..self.fields.len(), 0..2) {
            self.end(field, axis, side).with_context(|| {
                let (field, axis) = (&self.fields[field], COORDINATES[axis]);
                format!("{field} has no boundary along {axis}; add {axis} = ... to [boundary]")
            })?;
        }
        Ok(self.substitute(&|atom| match atom {
            Atom::Laplace(sum) => {
                let twice = |axis| [0, 1, 2].map(|own| 2 * usize::from(own == axis));
                (0..axes).map(|axis| sum.distributed(twice(axis), &|v| self.is_uniform(v))).sum()
            }
            other => other.into(),
        }))
    }

    /// Whether a variable is an input, a map or a parameter.
    pub fn is_given(&self, variable: usize) -> bool {
        matches!(self.role(variable), Some(Role::Input | Role::Map | Role::Parameter(_)))
    }

    /// Whether a variable is the same everywhere in space.
    pub fn is_uniform(&self, variable: usize) -> bool {
        matches!(self.role(variable), Some(Role::Parameter(own)) if own.per != super::Per::Point)
    }

    /// Whether `axis` is periodic and ends on its first point again.
    pub fn repeats_end(&self, axis: usize) -> bool {
        self.repeated_end[axis] && self.boundary.along(axis) == Boundary::Periodic
    }

    /// Every expression: the rates, the definitions and those of the ends.
    pub(super) fn sums(&self) -> Vec<Sum> {
        let rates = (0..self.fields.len()).map(|field| self.rate(field));
        rates.chain(self.clone().other_sums().map(|sum| sum.clone())).collect()
    }

    fn other_sums(&mut self) -> impl Iterator<Item = &mut Sum> {
        let defined = self.symbols.iter_mut().filter_map(|own| match &mut own.role {
            Role::Defined(sum) | Role::Potential(sum) => Some(sum),
            _ => None,
        });
        defined.chain(self.conditions.iter_mut().filter_map(|own| match &mut own.end {
            End::Value(sum) | End::Slope(sum) => Some(sum),
            _ => None,
        }))
    }

    /// The law with each atom replaced, as by [`Monomial::substitute`](super::Monomial::substitute).
    pub fn substitute(&self, replace: &dyn Fn(Atom) -> Sum) -> Self {
        let mut terms = IndexMap::<Term, f64>::new();
        for (Term { field, monomial }, coefficient) in self.terms.iter().zip(&self.coefficients) {
            for (monomial, scale) in monomial.substitute(replace).terms() {
                let term = Term { field: *field, monomial: monomial.clone() };
                *terms.entry(term).or_default() += coefficient * scale;
            }
        }
        let (terms, coefficients) = terms.into_iter().unzip();
        let mut law = Self { terms, coefficients, ..self.clone() };
        law.other_sums().for_each(|sum| *sum = sum.substitute(replace));
        law
    }

    /// Whether it reads the coordinate of this number.
    pub fn reads_coordinate(&self, axis: usize) -> bool {
        self.sums().iter().any(|sum| sum.all_atoms().contains(&&Atom::Coordinate(axis)))
    }

    /// The same law without the terms whose coefficient is zero.
    pub fn pruned(&self) -> Self {
        let pairs = self.terms.iter().cloned().zip(self.coefficients.iter().copied());
        let (terms, coefficients) = pairs.filter(|(_, value)| *value != 0.0).unzip();
        Self { terms, coefficients, ..self.clone() }
    }

    /// The fields that have an equation in a file, each with its key there.
    pub(super) fn keys(&self) -> impl Iterator<Item = (usize, String)> {
        let written = (0..self.fields.len()).filter(|&field| self.rate_field(field).is_none());
        written.map(|field| {
            (field, self.fields[field].clone() + self.rate_of(field).map_or("", |_| "t"))
        })
    }

    /// The coefficient of each term by name, for each field by name or as `u_tt`.
    pub fn named_terms(&self) -> IndexMap<String, IndexMap<String, f64>> {
        let names = self.names();
        let named = |sum: Sum| sum.terms().map(|(own, value)| (own.name(&names), value)).collect();
        self.keys().map(|(field, key)| (key, named(self.rate(field)))).collect()
    }

    pub(super) fn right_side(&self, field: usize, number: impl Fn(f64) -> String) -> String {
        let names = self.names();
        let rate = self.rate(field);
        write_sum(rate.terms().map(|(own, value)| (own.name(&names), value)), |v| Some(number(v)))
    }
}

/// One line per equation, with six significant digits.
impl std::fmt::Display for Law {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = |value: f64| format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value));
        let lines = self.keys().map(|(field, key)| {
            let suffix = self.rate_of(field).map_or("_t", |_| "");
            format!("{key}{suffix} = {}", self.right_side(field, rounded))
        });
        f.write_str(
            &self
                .definitions()
                .map(|(name, own)| format!("{name} = {own}"))
                .chain(lines)
                .join("\n"),
        )
    }
}
