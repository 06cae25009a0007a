//! Working units, in which fields, grid steps and frame steps are all about one, and large offsets
//! are taken out. They keep f32 in range and in digits, whatever units the data came in.

use std::f64::consts::TAU;

use itertools::Itertools;

use super::sizes::Sizes;
use super::{Atom, End, Function, Law, Role, Sum, TIME};
use crate::data::{Dataset, Grid};

/// A quantity is counted from its mean if that is this many times its spread.
const OFFSET: f64 = 16.0;

/// The size of one working unit of each quantity, in the data's units. All are powers of two, so
/// converting loses nothing.
#[derive(Clone, Debug)]
pub struct Units {
    /// Of each variable: the fields, and then any symbols of the law that they were made for.
    pub fields: Vec<f64>,
    /// The value in the data's units at which each is zero.
    pub offsets: Vec<f64>,
    length: Vec<f64>,
    time: f64,
    /// Of x, y, z and t.
    origins: [f64; 4],
}

fn power_of_two_near(size: f64) -> f64 {
    2f64.powi(size.abs().log2().round() as i32)
}

fn offset((mean, spread): (f64, f64)) -> f64 {
    if mean.abs() > OFFSET * spread { mean } else { 0.0 }
}

impl Units {
    /// Units without offsets, for fields with the given mean and standard deviation on `grid`.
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
            offsets: vec![0.0; sizes.len()],
            length: grid.spacing().into_iter().map(power_of_two_near).collect(),
            time: power_of_two_near(grid.frame_spacing()),
            origins: [0.0; 4],
        }
    }

    /// Units that suit `data`.
    pub fn of(data: &Dataset) -> Self {
        Self::new(&data.grid, &data.moments())
    }

    /// Units for every variable of `law`, which must be [on the axes](Law::on_axes) of `grid`.
    /// `moments` has the mean and standard deviation of each field, input and map by its number.
    /// The law itself sizes the others, and fields that are at rest.
    pub fn for_law(law: &Law, grid: &Grid, moments: &[(f64, f64)]) -> Self {
        let sizes = Sizes::new(law, grid, moments);
        let of_field = |(variable, &own): (usize, &(f64, f64))| {
            if variable < law.fields.len() { offset(own) } else { 0.0 }
        };
        let offsets = moments
            .iter()
            .enumerate()
            .map(of_field)
            .pad_using(sizes.0.len(), |_| 0.0)
            .collect_vec();
        let shifted =
            sizes.0.iter().zip(&offsets).map(|((mean, spread), offset)| (mean - offset, *spread));
        let origin = |axis: &Vec<f64>| offset((axis[0], (axis[axis.len() - 1] - axis[0]).abs()));
        let sized = Self::new(grid, &shifted.collect_vec());
        let mut units = Self { offsets, ..sized };
        grid.space.iter().enumerate().for_each(|(axis, own)| units.origins[axis] = origin(own));
        units.origins[TIME] = origin(&grid.times);
        for field in 0..law.fields.len() {
            if let Some(rate) = law.rate_field(field) {
                (units.fields[rate], units.offsets[rate]) = (units.fields[field] / units.time, 0.0);
            }
        }
        // An inverse Laplacian adds up derivatives along all axes.
        let first = units.length[0];
        units.length.fill(first);
        units
    }

    /// Whether these units keep the digits of fields with these `moments`.
    pub(super) fn suit(&self, moments: &[(f64, f64)]) -> bool {
        itertools::izip!(moments, &self.fields, &self.offsets).all(|(&own, unit, present)| {
            let [size, least] = [*present, offset(own)].map(|from| (own.0 - from).hypot(own.1));
            // A field that is the same everywhere moves away from any offset.
            let least = if own.1 > 0.0 { least } else { own.0.abs() };
            size == 0.0 || (size <= 4.0 * OFFSET * least && (1e-5..1e5).contains(&(size / unit)))
        })
    }

    /// The units that convert back.
    pub fn inverse(&self) -> Self {
        let invert = |sizes: &[f64]| sizes.iter().map(|size| size.recip()).collect();
        Self {
            fields: invert(&self.fields),
            offsets: self.offsets.iter().zip(&self.fields).map(|(own, unit)| -own / unit).collect(),
            length: invert(&self.length),
            time: self.time.recip(),
            origins: [0, 1, 2, 3].map(|axis| -self.origins[axis] / self.of_coordinate(axis)),
        }
    }

    fn of_coordinate(&self, axis: usize) -> f64 {
        *self.length.get(axis).unwrap_or(&self.time)
    }

    /// The unit of time.
    pub fn time(&self) -> f64 {
        self.time
    }

    /// The data's `times` in these units.
    pub fn times(&self, times: &[f64]) -> Vec<f64> {
        self.coordinates(TIME, times)
    }

    fn coordinates(&self, axis: usize, values: &[f64]) -> Vec<f64> {
        values.iter().map(|own| (own - self.origins[axis]) / self.of_coordinate(axis)).collect()
    }

    /// `grid` in these units.
    pub fn grid(&self, grid: &Grid) -> Grid {
        let space = grid.space.iter().enumerate().map(|(axis, own)| self.coordinates(axis, own));
        Grid { times: self.times(&grid.times), space: space.collect() }
    }

    /// One `value` of a variable in these units.
    pub fn value(&self, variable: usize, value: f64) -> f64 {
        (value - self.offsets[variable]) / self.fields[variable]
    }

    /// Values `[..., variable]` in these units.
    pub fn values(&self, values: &[f64]) -> Vec<f64> {
        let variables = (0..self.fields.len()).cycle();
        values.iter().zip(variables).map(|(&own, variable)| self.value(variable, own)).collect()
    }

    /// An atom of the data's quantities, in terms of the working ones.
    fn converted(&self, atom: Atom) -> Sum {
        let (size, offset) = match &atom {
            Atom::Factor(own) if own.order() == 0 => {
                (self.fields[own.field], self.offsets[own.field])
            }
            Atom::Factor(own) => (self.fields[own.field], 0.0),
            Atom::Coordinate(axis) => (self.of_coordinate(*axis), self.origins[*axis]),
            // Whole turns are dropped here, where there are the digits for it.
            Atom::Call(function @ (Function::Sin | Function::Cos), angle) => {
                let reduced = angle[0].terms().map(|(own, value)| {
                    (own.clone(), if own.atoms().is_empty() { value % TAU } else { value })
                });
                return Atom::Call(*function, vec![reduced.collect()]).into();
            }
            _ => (1.0, 0.0),
        };
        let size = size * atom.per_length(&self.length);
        let scaled = Sum::from(atom).map(|_| size);
        if offset == 0.0 { scaled } else { scaled.plus(Sum::constant(offset)) }
    }

    /// `law` in these units. With offsets its terms may be others, and a condition that holds for
    /// every field is stated for each.
    pub fn law(&self, law: &Law) -> Law {
        let mut law = law.clone();
        let shared = law.conditions.iter().filter(|own| own.variable.is_none());
        let each = shared.cartesian_product(0..law.fields.len()).filter_map(|(own, field)| {
            let end = law.end(field, own.axis, own.side)?;
            Some(super::Condition { variable: Some(field), end, ..own.clone() })
        });
        let each = each.collect_vec();
        law.conditions.retain(|own| own.variable.is_some());
        law.conditions.extend(each);

        let mut law = law.substitute(&|atom| self.converted(atom));
        for (term, coefficient) in law.terms.iter().zip(&mut law.coefficients) {
            *coefficient *= self.time / self.fields[term.field];
        }
        for (variable, symbol) in (law.fields.len()..).zip(&mut law.symbols) {
            let unit = self.fields[variable];
            match &mut symbol.role {
                Role::Defined(sum) => *sum = sum.map(|own| own / unit),
                Role::Potential(sum) => *sum = sum.map(|own| own * self.length[0].powi(2) / unit),
                Role::Parameter(own) => {
                    own.values.iter_mut().chain(&mut own.std).for_each(|own| *own /= unit)
                }
                Role::Input | Role::Map => {}
            }
        }
        for own in &mut law.conditions {
            let variable = own.variable.expect("each is for one variable");
            let (unit, length) = (self.fields[variable], self.of_coordinate(own.axis));
            match &mut own.end {
                End::Value(sum) => {
                    *sum = sum
                        .clone()
                        .plus(Sum::constant(-self.offsets[variable]))
                        .map(|own| own / unit)
                }
                End::Slope(sum) => *sum = sum.map(|own| own * length / unit),
                _ => {}
            }
        }
        law
    }

    /// `data` in these units.
    pub fn dataset(&self, data: &Dataset) -> Dataset {
        Dataset::new(self.grid(&data.grid), data.fields.clone(), self.values(data.flat()))
    }
}
