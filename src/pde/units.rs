//! Working units, in which fields, grid steps and frame steps are all about one. They keep f32 in
//! range and make tolerances independent of the units that the data came in.

use super::{Atom, Law};
use crate::data::{Dataset, Grid};

/// The size of one working unit of each quantity, in the data's units. All are powers of two, so
/// converting loses nothing.
#[derive(Clone, Debug)]
pub struct Units {
    /// Of each field.
    pub fields: Vec<f64>,
    length: Vec<f64>,
    time: f64,
}

fn power_of_two_near(size: f64) -> f64 {
    2f64.powi(size.abs().log2().round() as i32)
}

impl Units {
    /// Units for fields with the given mean and standard deviation on `grid`.
    pub fn new(grid: &Grid, moments: &[(f64, f64)]) -> Self {
        let sizes: Vec<f64> =
            moments.iter().map(|(mean, deviation)| mean.hypot(*deviation)).collect();
        // A field that starts at rest takes the size of the largest.
        let largest =
            sizes.iter().copied().filter(|&size| size > 0.0).reduce(f64::max).unwrap_or(1.0);
        Self {
            fields: sizes
                .iter()
                .map(|&s| power_of_two_near(if s > 0.0 { s } else { largest }))
                .collect(),
            length: grid.spacing().into_iter().map(power_of_two_near).collect(),
            time: power_of_two_near(grid.frame_spacing()),
        }
    }

    /// Units that suit `data`.
    pub fn of(data: &Dataset) -> Self {
        Self::new(&data.grid, &data.moments())
    }

    /// The units that convert back.
    pub fn inverse(&self) -> Self {
        let invert = |sizes: &[f64]| sizes.iter().map(|size| size.recip()).collect();
        Self { fields: invert(&self.fields), length: invert(&self.length), time: self.time.recip() }
    }

    /// `grid` in these units.
    pub fn grid(&self, grid: &Grid) -> Grid {
        let divide =
            |values: &Vec<f64>, unit: &f64| values.iter().map(|value| value / unit).collect();
        let space = grid.space.iter().zip(&self.length).map(|(axis, unit)| divide(axis, unit));
        Grid { times: divide(&grid.times, &self.time), space: space.collect() }
    }

    /// Values `[..., field]` in these units.
    pub fn values(&self, values: &[f64]) -> Vec<f64> {
        values.iter().zip(self.fields.iter().cycle()).map(|(value, unit)| value / unit).collect()
    }

    /// `law` in these units.
    pub fn law(&self, law: &Law) -> Law {
        let mut law = law.substitute(&|atom| {
            let size = match atom {
                Atom::Factor(factor) => self.fields[factor.field] * atom.per_length(&self.length),
                Atom::Coordinate(axis) => *self.length.get(*axis).unwrap_or(&self.time),
                Atom::Call(..) => 1.0,
            };
            (atom.clone(), size)
        });
        for (term, coefficient) in law.terms.iter().zip(&mut law.coefficients) {
            *coefficient *= self.time / self.fields[term.field];
        }
        law
    }

    /// `data` in these units.
    pub fn dataset(&self, data: &Dataset) -> Dataset {
        Dataset::new(self.grid(&data.grid), data.fields.clone(), self.values(data.flat()))
    }
}
