//! The parts that equations are made of.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::data::AXIS_NAMES;

/// A field, or one of its derivatives in space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// The names of the coordinates, by their number in an [`Atom`].
pub const COORDINATES: [&str; 3] = ["x", "y", "t"];
/// The number of time among them.
pub const TIME: usize = 2;

/// A function that an equation may call. Each has the same name in WGSL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Function {
    Sin,
    Cos,
    Exp,
    Abs,
}

impl Function {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Sin, Self::Cos, Self::Exp, Self::Abs];

    /// As it is written in an equation.
    pub fn name(self) -> &'static str {
        ["sin", "cos", "exp", "abs"][self as usize]
    }

    /// Its value at `x`.
    pub fn at(self, x: f64) -> f64 {
        [f64::sin, f64::cos, f64::exp, f64::abs][self as usize](x)
    }
}

/// What a monomial multiplies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// One of [`COORDINATES`].
    Coordinate(usize),
    /// A function of a sum of monomials, each with its coefficient.
    Call(Function, Vec<(Monomial, OrderedFloat<f64>)>),
    /// A field or a derivative.
    Factor(Factor),
}

impl Atom {
    fn name(&self, fields: &[String]) -> String {
        match self {
            Self::Coordinate(axis) => COORDINATES[*axis].to_owned(),
            Self::Factor(factor) => factor.name(fields),
            Self::Call(function, sum) => {
                let parts = sum.iter().map(|(monomial, value)| (monomial.name(fields), value.0));
                let argument =
                    write_sum(parts, |value| (value != 1.0).then(|| format!("{value:?}")));
                format!("{}({argument})", function.name())
            }
        }
    }

    /// One over each axis's `length`, once for each derivative along it.
    pub fn per_length(&self, length: &[f64]) -> f64 {
        let Self::Factor(factor) = self else { return 1.0 };
        factor.orders.iter().zip(length).map(|(&n, length)| length.powi(-(n as i32))).product()
    }
}

/// Writes named parts with their coefficients as a sum. `number` may leave a coefficient out.
pub(super) fn write_sum(
    parts: impl IntoIterator<Item = (String, f64)>,
    number: impl Fn(f64) -> Option<String>,
) -> String {
    let mut text = String::new();
    for (name, coefficient) in parts {
        text += match (text.is_empty(), coefficient < 0.0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        text += &match number(coefficient.abs()) {
            Some(number) if name == "1" => number,
            Some(number) => format!("{number}*{name}"),
            None => name,
        };
    }
    if text.is_empty() { "0".to_owned() } else { text }
}

/// A product of atoms. The empty one is the constant 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Monomial(Vec<Atom>);

impl Monomial {
    /// The product of `atoms`, in any order and with repeats for powers.
    pub fn new(atoms: impl IntoIterator<Item = Atom>) -> Self {
        let rank = |atom: &Atom| match atom {
            Atom::Factor(factor) => Some((factor.order(), factor.field, factor.orders[1])),
            _ => None,
        };
        Self(atoms.into_iter().sorted_by(|a, b| (rank(a), a).cmp(&(rank(b), b))).collect())
    }

    /// The atoms, with the highest derivative last.
    pub fn atoms(&self) -> &[Atom] {
        &self.0
    }

    /// The atoms and those within calls, each call after all that it needs.
    pub fn all_atoms(&self) -> Vec<&Atom> {
        let mut all = Vec::new();
        for atom in &self.0 {
            if let Atom::Call(_, sum) = atom {
                all.extend(sum.iter().flat_map(|(monomial, _)| monomial.all_atoms()));
            }
            all.push(atom);
        }
        all
    }

    /// The fields and derivatives that it reads, within calls too.
    pub fn factors(&self) -> impl Iterator<Item = Factor> {
        self.all_atoms().into_iter().filter_map(|atom| match atom {
            Atom::Factor(factor) => Some(*factor),
            _ => None,
        })
    }

    /// As it is written in an equation: `1`, `u^2*u_x`, `x*sin(u)`.
    pub fn name(&self, fields: &[String]) -> String {
        if self.0.is_empty() {
            return "1".to_owned();
        }
        let power = |(count, atom): (usize, &Atom)| match count {
            1 => atom.name(fields),
            _ => format!("{}^{count}", atom.name(fields)),
        };
        self.0.iter().dedup_with_count().map(power).join("*")
    }

    /// Replaces each coordinate and factor by a multiple of another. Returns the new monomial and
    /// the number that multiplies it.
    pub fn substitute(&self, replace: &dyn Fn(&Atom) -> (Atom, f64)) -> (Self, f64) {
        let replaced = |atom: &Atom| {
            let Atom::Call(function, sum) = atom else { return replace(atom) };
            let sum = sum.iter().map(|(monomial, coefficient)| {
                let (monomial, scale) = monomial.substitute(replace);
                (monomial, coefficient * scale)
            });
            (Atom::Call(*function, sum.collect()), 1.0)
        };
        let (atoms, scales): (Vec<_>, Vec<f64>) = self.0.iter().map(replaced).unzip();
        (Self::new(atoms), scales.iter().product())
    }

    /// Its value at `count` points, from the values there of its coordinates and factors.
    pub fn evaluate<'a>(&self, count: usize, values: &dyn Fn(&Atom) -> &'a [f64]) -> Vec<f64> {
        let mut product = vec![1.0; count];
        let mut multiply = |by: &[f64]| product.iter_mut().zip(by).for_each(|(p, v)| *p *= v);
        for atom in &self.0 {
            let Atom::Call(function, sum) = atom else {
                multiply(values(atom));
                continue;
            };
            let mut argument = vec![0.0; count];
            for (monomial, coefficient) in sum {
                let part = monomial.evaluate(count, values);
                argument.iter_mut().zip(part).for_each(|(sum, v)| *sum += coefficient.0 * v);
            }
            multiply(&argument.into_iter().map(|x| function.at(x)).collect_vec());
        }
        product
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
