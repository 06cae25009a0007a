//! The parts that equations are made of.

use itertools::Itertools;

use super::Sum;

/// A variable, or one of its derivatives in space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Factor {
    /// The variable's number: a law's fields come first, and then its symbols.
    pub field: usize,
    /// How often it is differentiated along x, y and z.
    pub orders: [usize; 3],
}

impl Factor {
    /// The variable itself.
    pub fn plain(field: usize) -> Self {
        Self { field, orders: [0; 3] }
    }

    /// The order of the derivative over all axes.
    pub fn order(self) -> usize {
        self.orders.iter().sum()
    }

    /// As it is written in an equation: `u`, `u_xx`, `v_xy`.
    pub fn name(self, fields: &[String]) -> String {
        let axes: String =
            COORDINATES.iter().zip(self.orders).map(|(axis, n)| axis.repeat(n)).collect();
        let field = &fields[self.field];
        if axes.is_empty() { field.clone() } else { format!("{field}_{axes}") }
    }
}

/// The names of the coordinates, by their number in an [`Atom`].
pub const COORDINATES: [&str; 4] = ["x", "y", "z", "t"];
/// The number of time among them.
pub const TIME: usize = 3;

/// A function that an equation may call. Division is a power.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Function {
    Sin,
    Cos,
    Exp,
    Abs,
    Sqrt,
    Log,
    Tanh,
    Min,
    Max,
    Pow,
}

impl Function {
    /// All of them.
    pub const ALL: [Self; 10] = {
        use Function::*;
        [Sin, Cos, Exp, Abs, Sqrt, Log, Tanh, Min, Max, Pow]
    };

    /// As it is written in an equation.
    pub fn name(self) -> &'static str {
        ["sin", "cos", "exp", "abs", "sqrt", "log", "tanh", "min", "max", "pow"][self as usize]
    }

    /// How many arguments it takes.
    pub fn arity(self) -> usize {
        if matches!(self, Self::Min | Self::Max | Self::Pow) { 2 } else { 1 }
    }

    /// Its value at these arguments.
    pub fn at(self, x: &[f64]) -> f64 {
        match self {
            Self::Sin => x[0].sin(),
            Self::Cos => x[0].cos(),
            Self::Exp => x[0].exp(),
            Self::Abs => x[0].abs(),
            Self::Sqrt => x[0].sqrt(),
            Self::Log => x[0].ln(),
            Self::Tanh => x[0].tanh(),
            Self::Min => x[0].min(x[1]),
            Self::Max => x[0].max(x[1]),
            Self::Pow => x[0].powf(x[1]),
        }
    }
}

/// What a monomial multiplies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// One of [`COORDINATES`].
    Coordinate(usize),
    /// A function of its arguments.
    Call(Function, Vec<Sum>),
    /// A variable or a derivative.
    Factor(Factor),
    /// A derivative of an expression, of these orders along each axis, in flux form.
    Derivative([usize; 3], Sum),
    /// The Laplacian of an expression, until the number of axes is known.
    Laplace(Sum),
}

impl Atom {
    fn name(&self, names: &[String]) -> String {
        match self {
            Self::Coordinate(axis) => COORDINATES[*axis].to_owned(),
            Self::Factor(factor) => factor.name(names),
            Self::Call(function, arguments) => {
                let arguments = arguments.iter().map(|sum| sum.text(names));
                format!("{}({})", function.name(), arguments.format(", "))
            }
            Self::Derivative(orders, sum) => {
                let axes = (0..3).flat_map(|axis| vec![COORDINATES[axis]; orders[axis]]);
                axes.fold(sum.text(names), |inner, axis| format!("d{axis}({inner})"))
            }
            Self::Laplace(sum) => format!("laplace({})", sum.text(names)),
        }
    }

    /// The expressions within it.
    pub(super) fn parts(&self) -> &[Sum] {
        match self {
            Self::Coordinate(_) | Self::Factor(_) => &[],
            Self::Call(_, arguments) => arguments,
            Self::Derivative(_, sum) | Self::Laplace(sum) => std::slice::from_ref(sum),
        }
    }

    /// The derivatives that it takes along each axis, apart from any within it.
    pub(super) fn orders(&self) -> [usize; 3] {
        match self {
            Self::Factor(Factor { orders, .. }) | Self::Derivative(orders, _) => *orders,
            _ => [0; 3],
        }
    }

    /// One over each axis's `length`, once for each derivative along it.
    pub fn per_length(&self, length: &[f64]) -> f64 {
        self.orders().iter().zip(length).map(|(&n, length)| length.powi(-(n as i32))).product()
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
            Atom::Factor(factor) => {
                Some((factor.order(), factor.field, factor.orders[2], factor.orders[1]))
            }
            _ => None,
        };
        Self(atoms.into_iter().sorted_by(|a, b| (rank(a), a).cmp(&(rank(b), b))).collect())
    }

    /// The atoms, with the highest derivative last.
    pub fn atoms(&self) -> &[Atom] {
        &self.0
    }

    /// The atoms and those within them, each after all that it needs.
    pub fn all_atoms(&self) -> Vec<&Atom> {
        let mut all = Vec::new();
        for atom in &self.0 {
            all.extend(atom.parts().iter().flat_map(Sum::all_atoms));
            all.push(atom);
        }
        all
    }

    /// The fields and derivatives that it reads, at any depth.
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

    /// Replaces each atom by what `replace` makes of it, from the innermost on, and multiplies out.
    pub fn substitute(&self, replace: &dyn Fn(Atom) -> Sum) -> Sum {
        let replaced = |atom: &Atom| {
            let mut parts = atom.parts().iter().map(|sum| sum.substitute(replace)).collect_vec();
            replace(match atom {
                Atom::Call(function, _) => Atom::Call(*function, parts),
                Atom::Derivative(orders, _) => Atom::Derivative(*orders, parts.remove(0)),
                Atom::Laplace(_) => Atom::Laplace(parts.remove(0)),
                other => other.clone(),
            })
        };
        self.0.iter().fold(Sum::constant(1.0), |product, atom| product.times(&replaced(atom)))
    }

    /// Its value at `count` points, from the values there of all its atoms but calls.
    pub fn evaluate<'a>(&self, count: usize, values: &dyn Fn(&Atom) -> &'a [f64]) -> Vec<f64> {
        let mut product = vec![1.0; count];
        let mut multiply = |by: &[f64]| product.iter_mut().zip(by).for_each(|(p, v)| *p *= v);
        for atom in &self.0 {
            let Atom::Call(function, arguments) = atom else {
                multiply(values(atom));
                continue;
            };
            let arguments = arguments.iter().map(|sum| sum.evaluate(count, values)).collect_vec();
            let (first, last) = (&arguments[0], &arguments[arguments.len() - 1]);
            multiply(&first.iter().zip(last).map(|(&a, &b)| function.at(&[a, b])).collect_vec());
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
