//! A system of equations with its discretisation.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::parse::is_name;
use super::term::write_sum;
use super::{Atom, Factor, Term, parse_polynomial};
use crate::data::Dataset;

/// The orders of accuracy that central differences can have.
pub const ACCURACIES: [usize; 4] = [2, 4, 6, 8];

/// What happens at both ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Boundary {
    /// The last point is next to the first.
    #[serde(alias = "Periodic", alias = "PERIODIC")]
    Periodic,
    /// The end points keep their initial values.
    #[serde(alias = "Fixed", alias = "FIXED")]
    Fixed,
    /// The slope at the end points is zero.
    #[serde(alias = "Zero-flux", alias = "Zero-Flux", alias = "ZERO-FLUX", alias = "zero_flux")]
    ZeroFlux,
}

/// The boundary of each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"write "periodic", "fixed" or "zero-flux", or a table of them such as { x = "fixed", y = "periodic" }"#
)]
pub enum Boundaries {
    /// The same for every axis.
    All(Boundary),
    /// One for each axis.
    PerAxis {
        /// Along x.
        x: Boundary,
        /// Along y, if not the same.
        y: Option<Boundary>,
    },
}

impl Boundaries {
    /// The boundary of axis 0 (x) or 1 (y).
    pub fn along(self, axis: usize) -> Boundary {
        match self {
            Self::PerAxis { y: Some(y), .. } if axis == 1 => y,
            Self::All(x) | Self::PerAxis { x, .. } => x,
        }
    }

    /// These boundaries with that of `axis` replaced, on a grid of `dimensions` axes.
    pub fn with(self, axis: usize, boundary: Boundary, dimensions: usize) -> Self {
        let [x, y] = [0, 1].map(|other| if other == axis { boundary } else { self.along(other) });
        if dimensions == 1 || x == y { Self::All(x) } else { Self::PerAxis { x, y: Some(y) } }
    }
}

impl std::fmt::Display for Boundaries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        toml::Value::try_from(self).map_err(|_| std::fmt::Error)?.fmt(f)
    }
}

/// The time derivative of each field as a sum of terms, and how it is discretised in space.
#[derive(Clone, Debug, PartialEq)]
pub struct Law {
    /// The fields' names. Terms refer to them by number.
    pub fields: Vec<String>,
    /// The terms of all equations.
    pub terms: Vec<Term>,
    /// The coefficient of each term.
    pub coefficients: Vec<f64>,
    /// What happens at the edges.
    pub boundary: Boundaries,
    /// Whether the last point of x, and of y, is the first one again. Only periodic axes heed it.
    pub repeated_end: [bool; 2],
    /// The order of the central differences: one of [`ACCURACIES`].
    pub accuracy: usize,
}

impl Law {
    /// Fails unless each of `fields` can be written in an equation, and read back as itself.
    pub fn check_names(fields: &[String]) -> Result<()> {
        for name in fields {
            let others: Vec<String> =
                fields.iter().filter(|other| *other != name).cloned().collect();
            let is_derivative =
                !others.is_empty() && name.contains('_') && parse_polynomial(name, &others).is_ok();
            ensure!(
                is_name(name) && !is_derivative,
                "'{name}' cannot name a field in an equation; rename it with --field NEW={name}"
            );
        }
        Ok(())
    }

    /// The same law with its fields numbered as in `fields`, which must be the same set.
    pub fn for_fields(&self, fields: &[String]) -> Result<Self> {
        let number = |own: &String| {
            let in_any_case = || fields.iter().position(|name| name.eq_ignore_ascii_case(own));
            fields.iter().position(|name| name == own).or_else(in_any_case)
        };
        let numbers: Option<Vec<usize>> = self.fields.iter().map(number).collect();
        let is_whole =
            |numbers: &Vec<usize>| (0..fields.len()).eq(numbers.iter().copied().sorted());
        let numbers = numbers.filter(is_whole).with_context(|| {
            format!(
                "the equation is for {} and the data holds {}; pick and rename with --field NEW=OLD",
                self.fields.join(", "),
                fields.join(", ")
            )
        })?;
        let mut law = self.substitute(&|atom| match atom {
            Atom::Factor(factor) => {
                (Atom::Factor(Factor { field: numbers[factor.field], ..*factor }), 1.0)
            }
            other => (other.clone(), 1.0),
        });
        law.terms.iter_mut().for_each(|term| term.field = numbers[term.field]);
        Ok(Self { fields: fields.to_vec(), ..law })
    }

    /// The same law for the fields of `data`, aware of any periodic end point that `data` repeats.
    pub fn for_data(&self, data: &Dataset) -> Result<Self> {
        anyhow::ensure!(data.grid.space.len() < 3, "an equation has one or two axes of space");
        let mut law = self.for_fields(&data.fields)?;
        for axis in 0..data.grid.space.len() {
            law.repeated_end[axis] |= data.repeats_end(axis);
        }
        Ok(law)
    }

    /// Whether `axis` is periodic and ends on its first point again.
    pub fn repeats_end(&self, axis: usize) -> bool {
        self.repeated_end[axis] && self.boundary.along(axis) == Boundary::Periodic
    }

    /// The law with each coordinate and factor replaced by a multiple of another.
    pub fn substitute(&self, replace: &dyn Fn(&Atom) -> (Atom, f64)) -> Self {
        let replaced = self.terms.iter().zip(&self.coefficients).map(|(term, coefficient)| {
            let (monomial, scale) = term.monomial.substitute(replace);
            (Term { field: term.field, monomial }, coefficient * scale)
        });
        let (terms, coefficients) = replaced.unzip();
        Self { terms, coefficients, ..self.clone() }
    }

    /// Whether any term reads the coordinate of this number.
    pub fn reads_coordinate(&self, axis: usize) -> bool {
        self.terms.iter().any(|term| term.monomial.all_atoms().contains(&&Atom::Coordinate(axis)))
    }

    /// The same law without the terms whose coefficient is zero.
    pub fn pruned(&self) -> Self {
        let pairs = self.terms.iter().cloned().zip(self.coefficients.iter().copied());
        let (terms, coefficients) = pairs.filter(|(_, value)| *value != 0.0).unzip();
        Self { terms, coefficients, ..self.clone() }
    }

    /// The coefficient of each term by name, for each field by name.
    pub fn named_terms(&self) -> IndexMap<String, IndexMap<String, f64>> {
        let mut named: IndexMap<_, IndexMap<_, _>> =
            self.fields.iter().map(|name| (name.clone(), IndexMap::new())).collect();
        for (term, &coefficient) in self.terms.iter().zip(&self.coefficients) {
            named[term.field].insert(term.monomial.name(&self.fields), coefficient);
        }
        named
    }

    pub(super) fn right_side(&self, field: usize, number: impl Fn(f64) -> String) -> String {
        write_sum(
            self.named_terms().swap_remove_index(field).into_iter().flat_map(|(_, terms)| terms),
            |value| Some(number(value)),
        )
    }
}

/// One line per equation, with six significant digits.
impl std::fmt::Display for Law {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = |value: f64| format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value));
        let lines = (self.fields.iter().enumerate())
            .map(|(field, name)| format!("{name}_t = {}", self.right_side(field, rounded)));
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}
