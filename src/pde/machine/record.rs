//! All that a job is given, as one row of numbers. Tangents and gradients have the same layout.
//!
//! ```text
//! [coefficients, parameters | state [point, field] | each map | for each time: t, interval, each series [2, point]]
//! ```

use itertools::Itertools;

use crate::pde::Argument;
use crate::pde::space::{Discretised, Given};

pub struct Record {
    pub terms: usize,
    pub numbers: Vec<Argument>,
    pub maps: Vec<Argument>,
    pub series: Vec<Argument>,
    pub points: usize,
    pub fields: usize,
}

/// Where a field is in a row: its first value, the step to the next output's, and to the next point's.
#[derive(Clone, Copy)]
pub(super) struct Place(pub [usize; 3]);

impl Record {
    pub(super) fn new(system: &Discretised, terms: usize) -> Self {
        let givens = || system.givens.keys();
        Self {
            terms,
            numbers: system.numbers.iter().map(|&own| Argument::Variable(own)).collect(),
            maps: givens()
                .filter_map(|own| if let Given::Map(own) = own { Some(*own) } else { None })
                .collect(),
            series: givens()
                .filter_map(|own| if let Given::Series(own, _) = own { Some(*own) } else { None })
                .unique()
                .collect(),
            points: system.mesh.points(),
            fields: system.state.len(),
        }
    }

    pub fn scalars(&self) -> usize {
        self.terms + self.numbers.len()
    }

    pub(super) fn first_time(&self) -> usize {
        self.scalars() + (self.fields + self.maps.len()) * self.points
    }

    pub(super) fn time_size(&self) -> usize {
        2 + 2 * self.series.len() * self.points
    }

    pub fn size(&self, outputs: usize) -> usize {
        self.first_time() + (outputs + 1) * self.time_size()
    }

    pub(super) fn state(&self, field: usize) -> Place {
        Place([self.scalars() + field, 0, self.fields])
    }

    /// In a row of outputs, `[output, point, field]`.
    pub(super) fn output(&self, field: usize) -> Place {
        Place([field, self.points * self.fields, self.fields])
    }

    /// Nothing for what is not in the record.
    pub(super) fn place(&self, given: Given) -> Option<Place> {
        let among = |all: &[Argument], own| all.iter().position(|other| *other == own);
        Some(Place(match given {
            Given::Map(own) => {
                [self.scalars() + (self.fields + among(&self.maps, own)?) * self.points, 0, 1]
            }
            Given::Series(own, part) => {
                let within = 2 + (2 * among(&self.series, own)? + part % 2) * self.points;
                [self.first_time() + part / 2 * self.time_size() + within, self.time_size(), 1]
            }
            Given::Table(_) => return None,
        }))
    }
}
