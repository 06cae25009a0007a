//! Reads the right-hand side of an equation, and multiplies it out.
//!
//! ```text
//! sum     = product {("+" | "-") product}
//! product = power {("*" | "/") power}
//! power   = {"+" | "-"} atom [("^" | "**") power]
//! atom    = number | name ["_" axes] | "x" | "y" | "z" | "t" | "pi" | [function] "(" sum {"," sum} ")"
//! ```

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Atom, COORDINATES, Factor, Function, Monomial, Sum};

const MAX_NESTING: usize = 32;
const MAX_TERMS: usize = 1000;
const MAX_DEGREE: usize = 12;
/// The factors of a term, with those inside its calls.
const MAX_ATOMS: usize = 1024;
/// The factors that may be handled in multiplying an equation out.
const MAX_WORK: usize = 1 << 20;
const MAX_LENGTH: usize = 1 << 16;
/// The highest derivative along one axis.
const MAX_ORDER: usize = 6;

/// The names that an expression may use.
#[derive(Default)]
pub(super) struct Scope {
    /// The variables, by number.
    pub names: Vec<String>,
    /// What known parameters and definitions stand for.
    pub meanings: IndexMap<String, Sum>,
    /// Each variable that an `inverse_laplace` has added, with its argument.
    pub potentials: IndexMap<usize, Sum>,
}

impl Scope {
    pub fn parse(&mut self, text: &str) -> Result<Sum> {
        ensure!(text.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
        let mut parser = Parser { rest: text, scope: self, nesting: 0, work: 0 };
        let sum = parser.sum()?;
        if !parser.rest.trim().is_empty() {
            bail!("expected +, -, * or / {}", parser.place());
        }
        check_finite(&sum).map(|()| sum)
    }

    fn plain(&self, name: &str) -> Option<Sum> {
        let variable = self.names.iter().position(|own| own == name);
        variable.map(Sum::variable).or_else(|| self.meanings.get(name).cloned())
    }

    /// What `name` means, which may end in the axes of a derivative.
    pub fn find(&self, name: &str) -> Option<Sum> {
        if let Some(sum) = self.plain(name) {
            return Some(sum);
        }
        let (base, axes) = name.rsplit_once('_')?;
        let count = |letter: &str| axes.to_lowercase().matches(letter).count();
        let [x, y, z, t] = COORDINATES.map(count);
        let is_valid = x + y + z > 0 && x + y + z + t == axes.len() && t <= 1;
        let base = self.plain(&format!("{base}{}", "_t".repeat(t)))?;
        (is_valid && x.max(y).max(z) <= MAX_ORDER).then(|| base.derivative([x, y, z]))
    }
}

fn check_finite(sum: &Sum) -> Result<()> {
    ensure!(sum.terms().all(|(_, value)| value.is_finite()), "a coefficient is not finite");
    Ok(())
}

/// The monomials of `text` with their coefficients, in the order written. Its derivatives must all
/// be of single fields.
pub fn parse_polynomial(text: &str, fields: &[String]) -> Result<Vec<(Monomial, f64)>> {
    let mut scope = Scope { names: fields.to_vec(), ..Default::default() };
    let sum = scope.parse(text)?;
    let is_operator = |atom: &Atom| matches!(atom, Atom::Derivative(..) | Atom::Laplace(_));
    ensure!(
        scope.potentials.is_empty() && !sum.all_atoms().into_iter().any(is_operator),
        "write it out in derivatives of single fields, such as u*u_x"
    );
    Ok(sum.terms().map(|(monomial, value)| (monomial.clone(), value)).collect())
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether an equation can refer to a field called `name`.
pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(is_name_character)
}

struct Parser<'a> {
    rest: &'a str,
    scope: &'a mut Scope,
    nesting: usize,
    work: usize,
}

impl<'a> Parser<'a> {
    fn place(&self) -> String {
        match self.rest.trim() {
            "" => "at the end".to_owned(),
            rest => format!("before '{}'", String::from_iter(rest.chars().take(30))),
        }
    }

    /// Counts `work`, before it is done.
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        ensure!(self.work <= MAX_WORK, "it is too large to multiply out");
        Ok(())
    }

    fn checked(&mut self, sum: Sum) -> Result<Sum> {
        ensure!(sum.terms().count() <= MAX_TERMS, "it has more than {MAX_TERMS} terms");
        for (monomial, _) in sum.terms() {
            let atoms = monomial.all_atoms();
            ensure!(
                monomial.atoms().len() <= MAX_DEGREE,
                "a term has more than {MAX_DEGREE} factors"
            );
            ensure!(atoms.len() <= MAX_ATOMS, "it is too large to multiply out");
            ensure!(
                atoms.iter().flat_map(|atom| atom.orders()).all(|order| order <= MAX_ORDER),
                "a derivative is of more than order {MAX_ORDER} along one axis"
            );
            self.spend(1 + atoms.len())?;
        }
        Ok(sum)
    }

    fn multiply(&mut self, left: &Sum, right: &Sum) -> Result<Sum> {
        let [a, b] = [left, right].map(|sum| (sum.terms().count(), sum.all_atoms().len()));
        self.spend(a.0 * b.0 + a.0 * b.1 + a.1 * b.0)?;
        self.checked(left.times(right))
    }

    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl FnMut(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(wanted);
        &text[..text.len() - self.rest.len()]
    }

    fn sum(&mut self) -> Result<Sum> {
        let mut parts = vec![self.product()?];
        // The sign is left for `power` to read.
        while self.rest.trim_start().starts_with(['+', '-', '−']) {
            parts.push(self.product()?);
        }
        self.checked(parts.into_iter().sum())
    }

    fn product(&mut self) -> Result<Sum> {
        let mut product = self.power()?;
        loop {
            if ["*", "×", "·"].into_iter().any(|times| self.eat(times)) {
                let factor = self.power()?;
                product = self.multiply(&product, &factor)?;
            } else if self.eat("/") {
                let divisor = self.power()?;
                product = match divisor.number() {
                    Some(number) => product.map(|value| value / number),
                    None => {
                        let inverse = Sum::call(Function::Pow, vec![divisor, Sum::constant(-1.0)]);
                        self.multiply(&product, &inverse)?
                    }
                };
            } else {
                return Ok(product);
            }
        }
    }

    fn power(&mut self) -> Result<Sum> {
        let signs = self.take_while(|c| matches!(c, '+' | '-' | '−') || c.is_whitespace());
        let sign = Sum::constant((-1f64).powi(signs.matches(['-', '−']).count() as i32 % 2));
        let base = self.atom()?;
        if !self.eat("^") && !self.eat("**") {
            return self.multiply(&sign, &base);
        }
        let exponent = self.nested(Self::power)?;
        match (0..=MAX_DEGREE).find(|&whole| exponent.number() == Some(whole as f64)) {
            Some(whole) => (0..whole).try_fold(sign, |product, _| self.multiply(&product, &base)),
            None => {
                [&base, &exponent].into_iter().try_for_each(check_finite)?;
                self.multiply(&sign, &Sum::call(Function::Pow, vec![base, exponent]))
            }
        }
    }

    fn nested(&mut self, read: fn(&mut Self) -> Result<Sum>) -> Result<Sum> {
        self.nesting += 1;
        ensure!(self.nesting <= MAX_NESTING, "it nests more than {MAX_NESTING} brackets");
        read(self).inspect(|_| self.nesting -= 1)
    }

    /// So many sums in brackets, the first of which has been read.
    fn arguments(&mut self, count: usize) -> Result<Vec<Sum>> {
        let mut arguments = Vec::new();
        for left in (0..count).rev() {
            arguments.push(self.nested(Self::sum)?);
            let mark = if left > 0 { "," } else { ")" };
            ensure!(self.eat(mark), "expected '{mark}' {}", self.place());
        }
        arguments.iter().try_for_each(check_finite).map(|()| arguments)
    }

    fn number(&mut self) -> Result<Sum> {
        let mut before = ' ';
        let number = self.take_while(|c| {
            let signs_exponent = matches!((before, c), ('e' | 'E', '+' | '-'));
            before = c;
            signs_exponent || c.is_ascii_digit() || matches!(c, '.' | 'e' | 'E')
        });
        let goes_on = |rest: &&str| rest.starts_with(|c: char| c.is_ascii_digit());
        if let Some(rest) = self.rest.strip_prefix(',').filter(goes_on) {
            let decimals = String::from_iter(rest.chars().take_while(char::is_ascii_digit));
            bail!(
                "'{number},{decimals}' has a comma; write decimals with a point, and a space \
                 between arguments"
            );
        }
        number.parse().ok().map(Sum::constant).with_context(|| format!("'{number}' is no number"))
    }

    fn atom(&mut self) -> Result<Sum> {
        if self.eat("(") {
            return Ok(self.arguments(1)?.remove(0));
        }
        if self.rest.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.number();
        }
        let name = self.take_while(is_name_character);
        ensure!(!name.is_empty(), "expected a number or a field {}", self.place());
        if self.eat("(") {
            return self.call(name);
        }
        let coordinate = COORDINATES.iter().position(|&own| own == name).map(Atom::Coordinate);
        let scope = &*self.scope;
        match scope.find(name).or(coordinate.map(Sum::from)) {
            Some(sum) => Ok(sum),
            None if ["pi", "π"].contains(&&*name.to_lowercase()) => {
                Ok(Sum::constant(std::f64::consts::PI))
            }
            // It could as well be a parameter, such as a mean flow U beside the field u.
            None if scope.find(&name.to_lowercase()).is_some() => {
                bail!(
                    "unknown term '{name}'; letter case matters, so write '{}'",
                    name.to_lowercase()
                )
            }
            None if name.ends_with("_t") || name.ends_with("_tt") => bail!(
                "unknown term '{name}'; a rate such as u_t may stand on the right only where \
                 there is an equation for u_tt"
            ),
            None => bail!(
                "unknown term '{name}'; write one of {}, a derivative such as {}_xx up to order \
                 {MAX_ORDER}, x, y, z or t, or else declare it in [parameters], [define] or inputs",
                scope.names.iter().chain(scope.meanings.keys()).join(", "),
                scope.names.first().map_or("u", |field| field)
            ),
        }
    }

    fn call(&mut self, name: &str) -> Result<Sum> {
        let lower = name.to_lowercase();
        if let Some(function) = Function::ALL.into_iter().find(|own| own.name() == lower) {
            return Ok(Sum::call(function, self.arguments(function.arity())?));
        }
        let operators = ["dx", "dy", "dz", "laplace", "inverse_laplace"];
        let operator = operators.iter().position(|&own| own == lower).with_context(|| {
            let all = Function::ALL.iter().map(|own| own.name()).chain(operators);
            format!(
                "'{name}' is no function; put * before the bracket, or call one of {}",
                all.format(", ")
            )
        })?;
        let argument = self.arguments(1)?.remove(0);
        Ok(match operator {
            0..3 => {
                let orders = Factor::along(0, operator, 1).orders;
                match argument.atom() {
                    // Unlike u_x, it is a flux, which a wall stops.
                    Some(Atom::Factor(own)) if own.order() == 0 => {
                        Atom::Derivative(orders, argument).into()
                    }
                    _ => argument.derivative(orders),
                }
            }
            3 => Atom::Laplace(argument).into(),
            _ => {
                let Scope { names, potentials, .. } = &mut *self.scope;
                let known = potentials.iter().find(|(_, source)| **source == argument);
                let variable = known.map_or(names.len(), |(variable, _)| *variable);
                if variable == names.len() {
                    names.push(format!("potential{variable}"));
                    potentials.insert(variable, argument);
                }
                Sum::variable(variable)
            }
        })
    }
}
