//! Reads the right-hand side of an equation, and multiplies it out.
//!
//! ```text
//! sum     = product {("+" | "-") product}
//! product = power {("*" | "/") power}
//! power   = {"+" | "-"} atom [("^" | "**") digits]
//! atom    = number | field ["_" axes] | "x" | "y" | "t" | "pi" | [function] "(" sum ")"
//! ```

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use super::{Atom, COORDINATES, Factor, Function, Monomial};

const MAX_NESTING: usize = 32;
const MAX_TERMS: usize = 1000;
const MAX_DEGREE: usize = 12;
/// The factors of a term, with those inside its calls.
const MAX_ATOMS: usize = 256;
/// The factors that may be handled in multiplying an equation out.
const MAX_WORK: usize = 1 << 20;
const MAX_LENGTH: usize = 1 << 16;
/// The highest derivative along one axis.
pub(super) const MAX_ORDER: usize = 6;

type Polynomial = IndexMap<Monomial, f64>;

/// The monomials of `text` with their coefficients, in the order written.
pub fn parse_polynomial(text: &str, fields: &[String]) -> Result<Vec<(Monomial, f64)>> {
    ensure!(text.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
    let mut parser = Parser { rest: text, fields, nesting: 0, work: 0 };
    let polynomial = parser.sum()?;
    if !parser.rest.trim().is_empty() {
        bail!("expected +, -, * or / {}", parser.place());
    }
    ensure!(polynomial.values().all(|value| value.is_finite()), "a coefficient is not finite");
    Ok(polynomial.into_iter().collect())
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether an equation can refer to a field called `name`.
pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(is_name_character)
}

fn constant(value: f64) -> Polynomial {
    Polynomial::from([(Monomial::default(), value)])
}

struct Parser<'a> {
    rest: &'a str,
    fields: &'a [String],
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

    fn accumulate(
        &mut self,
        sum: &mut Polynomial,
        monomial: Monomial,
        coefficient: f64,
    ) -> Result<()> {
        let atoms = monomial.all_atoms().len();
        self.work += 1 + atoms;
        ensure!(monomial.atoms().len() <= MAX_DEGREE, "a term has more than {MAX_DEGREE} factors");
        ensure!(atoms <= MAX_ATOMS && self.work <= MAX_WORK, "it is too large to multiply out");
        *sum.entry(monomial).or_default() += coefficient;
        ensure!(sum.len() <= MAX_TERMS, "it has more than {MAX_TERMS} terms");
        Ok(())
    }

    fn multiply(&mut self, left: &Polynomial, right: &Polynomial) -> Result<Polynomial> {
        let mut product = Polynomial::new();
        for ((a, x), (b, y)) in itertools::iproduct!(left, right) {
            self.accumulate(&mut product, Monomial::new([a.atoms(), b.atoms()].concat()), x * y)?;
        }
        Ok(product)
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

    fn sum(&mut self) -> Result<Polynomial> {
        let mut sum = self.product()?;
        // The sign is left for `power` to read.
        while self.rest.trim_start().starts_with(['+', '-', '−']) {
            for (monomial, coefficient) in self.product()? {
                self.accumulate(&mut sum, monomial, coefficient)?;
            }
        }
        Ok(sum)
    }

    fn product(&mut self) -> Result<Polynomial> {
        let mut product = self.power()?;
        loop {
            if ["*", "×", "·"].into_iter().any(|times| self.eat(times)) {
                let factor = self.power()?;
                product = self.multiply(&product, &factor)?;
            } else if self.eat("/") {
                let divisor = self.power()?;
                let number = divisor.get(&Monomial::default()).filter(|_| divisor.len() == 1);
                let number = number.context("only division by a number is possible")?;
                product.values_mut().for_each(|coefficient| *coefficient /= number);
            } else {
                return Ok(product);
            }
        }
    }

    fn power(&mut self) -> Result<Polynomial> {
        let signs = self.take_while(|c| matches!(c, '+' | '-' | '−') || c.is_whitespace());
        let sign = constant((-1f64).powi(signs.matches(['-', '−']).count() as i32 % 2));
        let base = self.atom()?;
        let mut exponent = 1;
        if self.eat("^") || self.eat("**") {
            let digits = self.take_while(|c| c.is_ascii_digit() || c == '.');
            let whole = digits.parse().ok().filter(|&power| power <= MAX_DEGREE);
            exponent = whole.with_context(|| format!("a power must be 0, 1, ... {MAX_DEGREE}"))?;
        }
        (0..exponent).try_fold(sign, |product, _| self.multiply(&product, &base))
    }

    fn atom(&mut self) -> Result<Polynomial> {
        if self.eat("(") {
            self.nesting += 1;
            ensure!(self.nesting <= MAX_NESTING, "it nests more than {MAX_NESTING} brackets");
            let inner = self.sum()?;
            ensure!(self.eat(")"), "expected ')' {}", self.place());
            self.nesting -= 1;
            return Ok(inner);
        }
        if self.rest.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            let mut before = ' ';
            let number = self.take_while(|c| {
                let signs_exponent = matches!((before, c), ('e' | 'E', '+' | '-'));
                before = c;
                signs_exponent || c.is_ascii_digit() || matches!(c, '.' | ',' | 'e' | 'E')
            });
            ensure!(!number.contains(','), "'{number}' has a comma; write decimals with a point");
            return Ok(constant(
                number.parse().ok().with_context(|| format!("'{number}' is no number"))?,
            ));
        }
        let name = self.take_while(is_name_character);
        ensure!(!name.is_empty(), "expected a number or a field {}", self.place());
        let function =
            Function::ALL.into_iter().find(|function| function.name().eq_ignore_ascii_case(name));
        if let Some(function) = function.filter(|_| self.rest.trim_start().starts_with('(')) {
            return self.call(function);
        }
        let coordinate = COORDINATES.iter().position(|&own| own == name).map(Atom::Coordinate);
        match self.factor(name).map(Atom::Factor).or(coordinate) {
            Some(atom) => Ok(Polynomial::from([(Monomial::new([atom]), 1.0)])),
            None if ["pi", "π"].contains(&&*name.to_lowercase()) => {
                Ok(constant(std::f64::consts::PI))
            }
            // It could as well be a parameter, such as a mean flow U beside the field u.
            None if self.factor(&name.to_lowercase()).is_some() => {
                bail!(
                    "unknown term '{name}'; letter case matters, so write '{}'",
                    name.to_lowercase()
                )
            }
            None => bail!(
                "unknown term '{name}'; write one of the fields {}, a derivative such as {}_xx up \
                 to order {MAX_ORDER}, x, y, t, or sin, cos, exp or abs of something in brackets",
                self.fields.join(", "),
                self.fields.first().map_or("u", |field| field)
            ),
        }
    }

    fn call(&mut self, function: Function) -> Result<Polynomial> {
        let argument = self.atom()?;
        ensure!(argument.values().all(|value| value.is_finite()), "a coefficient is not finite");
        if argument.keys().all(|monomial| monomial.atoms().is_empty()) {
            return Ok(constant(function.at(argument.values().sum())));
        }
        let sum = argument.into_iter().map(|(monomial, value)| (monomial, value.into())).collect();
        Ok(Polynomial::from([(Monomial::new([Atom::Call(function, sum)]), 1.0)]))
    }

    fn factor(&self, name: &str) -> Option<Factor> {
        let number = |name: &str| self.fields.iter().position(|field| field == name);
        if let Some(field) = number(name) {
            return Some(Factor { field, orders: [0; 2] });
        }
        let (field, axes) = name.rsplit_once('_')?;
        let orders = [['x', 'X'], ['y', 'Y']].map(|axis| axes.matches(axis).count());
        let valid = !axes.is_empty() && orders[0] + orders[1] == axes.len();
        let factor = Factor { field: number(field)?, orders };
        (valid && orders.iter().all(|&order| order <= MAX_ORDER)).then_some(factor)
    }
}
