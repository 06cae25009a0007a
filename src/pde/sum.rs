//! An expression as a sum of monomials, and the algebra that keeps it one.

use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use ordered_float::OrderedFloat;

use super::term::write_sum;
use super::{Atom, Factor, Function, Monomial, TIME};

/// Distinct monomials with their coefficients, in the order written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum(Vec<(Monomial, OrderedFloat<f64>)>);

impl FromIterator<(Monomial, f64)> for Sum {
    fn from_iter<T: IntoIterator<Item = (Monomial, f64)>>(terms: T) -> Self {
        let mut merged = IndexMap::<Monomial, OrderedFloat<f64>>::new();
        terms.into_iter().for_each(|(own, value)| *merged.entry(own).or_default() += value);
        Self(merged.into_iter().collect())
    }
}

impl std::iter::Sum for Sum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.flat_map(|own| own.0).map(|(monomial, value)| (monomial, value.0)).collect()
    }
}

impl From<Atom> for Sum {
    fn from(atom: Atom) -> Self {
        Self::from_iter([(Monomial::new([atom]), 1.0)])
    }
}

impl Sum {
    /// A number.
    pub fn constant(value: f64) -> Self {
        Self::from_iter([(Monomial::default(), value)])
    }

    /// The variable of this number.
    pub fn variable(number: usize) -> Self {
        Atom::Factor(Factor::plain(number)).into()
    }

    /// A call, which is made at once if its arguments are numbers.
    pub fn call(function: Function, arguments: Vec<Self>) -> Self {
        match arguments.iter().map(Self::number).collect::<Option<Vec<_>>>() {
            Some(numbers) => Self::constant(function.at(&numbers)),
            None => Atom::Call(function, arguments).into(),
        }
    }

    /// The monomials with their coefficients.
    pub fn terms(&self) -> impl Iterator<Item = (&Monomial, f64)> + Clone {
        self.0.iter().map(|(monomial, value)| (monomial, value.0))
    }

    /// Its value, if it is a number.
    pub fn number(&self) -> Option<f64> {
        self.terms().map(|(own, value)| own.atoms().is_empty().then_some(value)).sum()
    }

    /// The atom, if it is one and no more.
    pub fn atom(&self) -> Option<&Atom> {
        let (monomial, _) = self.terms().exactly_one().ok().filter(|(_, value)| *value == 1.0)?;
        monomial.atoms().iter().exactly_one().ok()
    }

    /// The atoms at any depth.
    pub fn all_atoms(&self) -> Vec<&Atom> {
        self.terms().flat_map(|(monomial, _)| monomial.all_atoms()).collect()
    }

    /// The same with each coefficient changed.
    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        self.terms().map(|(monomial, value)| (monomial.clone(), change(value))).collect()
    }

    /// The sum of the two.
    pub fn plus(self, other: Self) -> Self {
        [self, other].into_iter().sum()
    }

    /// The product of the two, multiplied out.
    pub fn times(&self, other: &Self) -> Self {
        let pairs = iproduct!(self.terms(), other.terms());
        pairs
            .map(|((a, x), (b, y))| (Monomial::new([a.atoms(), b.atoms()].concat()), x * y))
            .collect()
    }

    /// See [`Monomial::substitute`].
    pub fn substitute(&self, replace: &dyn Fn(Atom) -> Self) -> Self {
        self.terms().map(|(own, value)| own.substitute(replace).map(|scale| value * scale)).sum()
    }

    /// See [`Monomial::evaluate`].
    pub fn evaluate<'a>(&self, count: usize, values: &dyn Fn(&Atom) -> &'a [f64]) -> Vec<f64> {
        let mut sum = vec![0.0; count];
        for (monomial, coefficient) in self.terms() {
            let part = monomial.evaluate(count, values);
            sum.iter_mut().zip(part).for_each(|(sum, own)| *sum += coefficient * own);
        }
        sum
    }

    /// Its derivative of these `orders`, in flux form.
    pub fn derivative(&self, orders: [usize; 3]) -> Self {
        let raised = |own: &[usize; 3]| [0, 1, 2].map(|axis| own[axis] + orders[axis]);
        match self.atom() {
            _ if self.number().is_some() => Self::constant(0.0),
            Some(Atom::Factor(own)) => {
                Atom::Factor(Factor { orders: raised(&own.orders), ..*own }).into()
            }
            Some(Atom::Derivative(own, inner)) => {
                Atom::Derivative(raised(own), inner.clone()).into()
            }
            _ => Atom::Derivative(orders, self.clone()).into(),
        }
    }

    /// The same with each linear term differentiated apart, past any variables that are uniform.
    pub(super) fn distributed(
        &self,
        orders: [usize; 3],
        is_uniform: &dyn Fn(usize) -> bool,
    ) -> Self {
        let (mut parts, mut rest) = (Vec::new(), Vec::new());
        for (monomial, value) in self.terms() {
            let (uniform, varying) = monomial.split(is_uniform);
            match varying.atoms() {
                [] => {}
                [atom @ (Atom::Factor(_) | Atom::Derivative(..))] => {
                    let derivative = Self::from(atom.clone()).derivative(orders);
                    parts.push(derivative.times(&Self::from_iter([(uniform, value)])));
                }
                _ => rest.push((monomial.clone(), value)),
            }
        }
        parts.extend((!rest.is_empty()).then(|| Self::from_iter(rest).derivative(orders)));
        parts.into_iter().sum()
    }

    /// As it is written in an equation, with every digit.
    pub fn text(&self, names: &[String]) -> String {
        let parts = self.terms().map(|(monomial, value)| (monomial.name(names), value));
        write_sum(parts, |value| (value != 1.0).then(|| format!("{value:?}")))
    }
}

impl Monomial {
    /// Its atoms that are the same everywhere in space, and the others.
    pub(super) fn split(&self, is_uniform: &dyn Fn(usize) -> bool) -> (Self, Self) {
        let is_the_same = |atom: &&Atom| {
            let mut all = atom.parts().iter().flat_map(Sum::all_atoms).chain([*atom]);
            all.all(|own| match own {
                Atom::Factor(factor) => is_uniform(factor.field),
                Atom::Coordinate(axis) => *axis == TIME,
                _ => true,
            })
        };
        let (uniform, varying): (Vec<_>, Vec<_>) = self.atoms().iter().partition(is_the_same);
        (Self::new(uniform.into_iter().cloned()), Self::new(varying.into_iter().cloned()))
    }
}
