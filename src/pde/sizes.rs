//! Rough sizes of a law's variables and terms, for units and tolerances.

use itertools::Itertools;

use super::{Atom, End, Factor, Law, Monomial, Role, Sum};
use crate::data::Grid;

/// The mean and the spread of each variable.
pub(super) struct Sizes(pub Vec<(f64, f64)>);

/// A typical place and time, and the length over which things change along each axis.
struct Scales<'a> {
    sizes: &'a Sizes,
    place: [f64; 4],
    lengths: Vec<f64>,
}

impl Scales<'_> {
    fn value(&self, sum: &Sum) -> f64 {
        sum.terms().map(|(own, coefficient)| coefficient * self.product(own)).sum()
    }

    fn size(&self, sum: &Sum) -> f64 {
        let sizes = sum.terms().map(|(own, coefficient)| (coefficient * self.product(own)).abs());
        sizes.filter(|own| own.is_finite()).sum()
    }

    fn product(&self, monomial: &Monomial) -> f64 {
        let of_atom = |atom: &Atom| match atom {
            Atom::Coordinate(axis) => self.place[*axis],
            Atom::Factor(own) => {
                let (mean, spread) = self.sizes.0[own.field];
                if own.order() == 0 { mean + spread.copysign(mean) } else { spread }
            }
            Atom::Call(function, parts) => {
                function.at(&parts.iter().map(|own| self.value(own)).collect_vec())
            }
            Atom::Derivative(_, sum) | Atom::Laplace(sum) => self.size(sum),
        };
        monomial.atoms().iter().map(|atom| of_atom(atom) * atom.per_length(&self.lengths)).product()
    }
}

fn spans(grid: &Grid) -> Vec<f64> {
    grid.spacing()
        .iter()
        .zip(grid.points())
        .map(|(step, points)| step.abs() * points as f64)
        .collect()
}

impl Sizes {
    /// The data gives `moments` for the first variables. The law gives those that are left, and the
    /// spread of a field at rest: what its smooth terms and its ends make of it in a frame.
    pub fn new(law: &Law, grid: &Grid, moments: &[(f64, f64)]) -> Self {
        let count = law.fields.len() + law.symbols.len();
        let mut sizes = Self(moments.iter().copied().pad_using(count, |_| (0.0, 0.0)).collect());
        for (variable, parameter) in law.parameters() {
            sizes.0[variable] = (parameter.typical(), 0.0);
        }
        let lengths = spans(grid).iter().map(|span| span / 6.0).collect_vec();
        // Each round reaches one more link of a chain of fields at rest.
        for variable in (0..count).cycle().take(count * count.min(8)) {
            let scales = sizes.scales(grid, lengths.clone());
            let ends =
                law.conditions.iter().filter(|own| own.variable.is_none_or(|own| own == variable));
            let from_ends = ends.map(|own| match &own.end {
                End::Value(sum) => (scales.value(sum) - sizes.0[variable].0).abs(),
                End::Slope(sum) => scales.size(sum) * lengths.get(own.axis).unwrap_or(&0.0),
                _ => 0.0,
            });
            let spread = match law.role(variable) {
                _ if sizes.0[variable].1 > 0.0 => continue,
                None => {
                    scales.size(&law.rate(variable)) * grid.frame_spacing() + from_ends.sum::<f64>()
                }
                Some(Role::Defined(sum)) => scales.size(sum),
                Some(Role::Potential(sum)) => scales.size(sum) * lengths[0].powi(2),
                Some(_) => continue,
            };
            sizes.0[variable].1 = if spread.is_finite() { spread } else { 0.0 };
        }
        sizes
    }

    fn scales(&self, grid: &Grid, lengths: Vec<f64>) -> Scales<'_> {
        // An odd share of each axis, where few sines vanish.
        let within = |axis: &Vec<f64>| axis[0] + 0.382 * (axis[axis.len() - 1] - axis[0]);
        let along = |axis: usize| grid.space.get(axis).map_or(0.0, within);
        Scales { sizes: self, place: [along(0), along(1), along(2), within(&grid.times)], lengths }
    }

    /// About how fast the shortest waves on `grid` decay, and how fast they turn.
    pub fn stiffness(&self, law: &Law, grid: &Grid) -> [f64; 2] {
        let (scales, mut fastest) = (self.scales(grid, spans(grid)), [0.0f64; 2]);
        for field in 0..law.fields.len() {
            let (rate, mut own) = (law.rate(field).with_definitions(law), [0.0; 2]);
            for (axis, step) in grid.spacing().into_iter().enumerate() {
                let orders = usize::from(axis > 0)..=rate.order_along(law, axis);
                for (order, other) in orders.cartesian_product(0..law.fields.len()) {
                    let size = scales.size(&rate.slope_in(Factor::along(other, axis, order)));
                    let size = size * (2.2 / step.abs()).powi(order as i32);
                    match other == field {
                        true => own[order % 2] += size,
                        // Two fields that drive each other make a wave.
                        false if law.rate_of(field) == Some(other) => own[1] += size.sqrt(),
                        false if order > 0 => own[1] += size,
                        false => {}
                    }
                }
            }
            fastest = [0, 1].map(|part| fastest[part].max(own[part]));
        }
        fastest
    }

    /// The size of the terms in a field's rate that do not shrink with the field. Their rounding
    /// is all that a field holds in which they cancel.
    pub fn forcing(&self, law: &Law, grid: &Grid, field: usize) -> f64 {
        let rate = law.rate(field);
        let foreign = rate.terms().filter(|(own, _)| own.factors().all(|own| own.field != field));
        let foreign = foreign.map(|(own, value)| (own.clone(), value)).collect();
        let scales = self.scales(grid, grid.spacing());
        // A field that relaxes forgets what drove it.
        let relaxation = -scales.value(&rate.slope_in(Factor::plain(field)));
        scales.size(&foreign) / (1.0 + relaxation.max(0.0) * grid.frame_spacing())
    }
}
