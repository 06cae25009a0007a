//! Which fields change sign in a mirror across an axis, as the velocity along it does. A wall turns
//! those back, and the equation itself tells which they are.

use itertools::Itertools;

use crate::pde::{Atom, Law, Monomial, Sum};

/// Every choice is tried, so more fields than this are all taken as scalars.
const MOST_FIELDS: usize = 10;

/// The choice that the fields whose bits are set in `odd` change sign along `axis`.
#[derive(Clone, Copy)]
struct Mirror {
    axis: usize,
    odd: u32,
}

impl Mirror {
    fn turns_variable(self, variable: usize) -> bool {
        variable < MOST_FIELDS && self.odd >> variable & 1 == 1
    }

    /// Whether it changes sign, unless only a part of it does.
    fn turns_sum(self, sum: &Sum) -> Option<bool> {
        sum.terms().map(|own| self.turns(own.0)).all_equal_value().ok()?
    }

    fn turns(self, monomial: &Monomial) -> Option<bool> {
        monomial.atoms().iter().try_fold(false, |turns, atom| {
            let inner = match atom {
                Atom::Factor(own) => self.turns_variable(own.field),
                Atom::Derivative(_, sum) => self.turns_sum(sum)?,
                _ => atom
                    .parts()
                    .iter()
                    .all(|own| self.turns_sum(own) == Some(false))
                    .then_some(false)?,
            };
            Some(turns ^ inner ^ (atom.orders()[self.axis] % 2 == 1))
        })
    }
}

/// For each field, whether it changes sign. Of the choices that keep most of the terms with a
/// derivative along `axis`, it is that with the fewest such fields, and then with the latest.
pub(super) fn odd_fields(law: &Law, axis: usize) -> Vec<bool> {
    let fields = law.fields.len();
    let is_along = |own: &Monomial| own.all_atoms().iter().any(|own| own.orders()[axis] > 0);
    let terms = law.terms.iter().filter(|own| is_along(&own.monomial)).collect_vec();
    let broken = |mirror: Mirror| {
        terms
            .iter()
            .filter(|own| mirror.turns(&own.monomial) != Some(mirror.turns_variable(own.field)))
            .count()
    };
    let choices = (0..if fields > MOST_FIELDS { 1 } else { 1 << fields }).rev();
    let best = choices
        .map(|odd| Mirror { axis, odd })
        .min_by_key(|&own| (broken(own), own.odd.count_ones()));
    (0..fields).map(|field| best.is_some_and(|own| own.turns_variable(field))).collect()
}
