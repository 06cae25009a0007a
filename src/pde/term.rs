//! The parts that equations are made of.

use itertools::Itertools;

use crate::data::AXIS_NAMES;

/// A field, or one of its derivatives in space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    /// The field's number.
    pub field: usize,
    /// How often it is differentiated along x and along y.
    pub orders: [usize; 2],
}

impl Factor {
    /// The order of the derivative over all axes.
    pub fn order(self) -> usize {
        self.orders.iter().sum()
    }

    /// As it is written in an equation: `u`, `u_xx`, `v_xy`.
    pub fn name(self, fields: &[String]) -> String {
        let axes: String =
            AXIS_NAMES.iter().zip(self.orders).map(|(axis, n)| axis.repeat(n)).collect();
        let field = &fields[self.field];
        if axes.is_empty() { field.clone() } else { format!("{field}_{axes}") }
    }
}

/// A product of factors. The empty one is the constant 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Monomial(Vec<Factor>);

impl Monomial {
    /// The product of `factors`, in any order and with repeats for powers.
    pub fn new(factors: impl IntoIterator<Item = Factor>) -> Self {
        Self(factors.into_iter().sorted_by_key(|f| (f.order(), f.field, f.orders[1])).collect())
    }

    /// The factors, lowest derivative first.
    pub fn factors(&self) -> &[Factor] {
        &self.0
    }

    /// As it is written in an equation: `1`, `u^2*u_x`.
    pub fn name(&self, fields: &[String]) -> String {
        if self.0.is_empty() {
            return "1".to_owned();
        }
        let power = |(count, factor): (usize, &Factor)| match count {
            1 => factor.name(fields),
            _ => format!("{}^{count}", factor.name(fields)),
        };
        self.0.iter().dedup_with_count().map(power).join("*")
    }

    /// The product of one over each axis's `length`, once for each derivative along it.
    pub fn per_length(&self, length: &[f64]) -> f64 {
        let powers = self.0.iter().flat_map(|factor| factor.orders.into_iter().zip(length));
        powers.map(|(order, length)| length.powi(-(order as i32))).product()
    }
}

/// A monomial in the equation of one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    /// The number of the field whose time derivative it adds to.
    pub field: usize,
    /// What its coefficient multiplies.
    pub monomial: Monomial,
}
