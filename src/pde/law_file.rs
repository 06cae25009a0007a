//! An equation's TOML file.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, chain};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::boundary_file::Entries;
use super::parameter::numbers;
use super::parse::{Scope, is_name};
use super::{
    ACCURACIES, Atom, COORDINATES, Factor, Law, Parameter, Role, Scheme, Sum, Symbol, Term,
};
use crate::assets;
use crate::data::write_atomically;

/// Estimated maps make a file long.
const MOST_BYTES: usize = 1 << 28;
const MOST_FIELDS: usize = 64;
const MOST_NAMES: usize = 512;
/// The factors of a definition with ends, with those of all that it uses.
const MOST_FACTORS: usize = 4096;
/// The keys that stand above the first heading.
const SETTINGS: [&str; 5] = ["boundary", "accuracy", "inputs", "centred", "repeated_end"];

type Section = IndexMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LawFile {
    #[serde(alias = "Boundary", alias = "BOUNDARY")]
    boundary: Spanned<Entries>,
    #[serde(default)]
    repeated_end: Vec<Spanned<String>>,
    #[serde(default, alias = "centered")]
    centred: Vec<Spanned<String>>,
    #[serde(alias = "Accuracy", alias = "ACCURACY")]
    accuracy: Option<Spanned<Value>>,
    #[serde(default, alias = "Inputs", alias = "INPUTS")]
    inputs: Vec<Spanned<String>>,
    #[serde(default, alias = "Parameters", alias = "PARAMETERS")]
    parameters: Section,
    #[serde(default, alias = "Define", alias = "DEFINE")]
    define: Section,
    #[serde(alias = "Equations", alias = "EQUATIONS")]
    equations: Section,
}

/// A file that is being read.
pub(super) struct Reader<'a> {
    text: &'a str,
    pub scope: Scope,
    /// The role of each variable after the fields, but for potentials.
    roles: IndexMap<usize, Role>,
}

impl Reader<'_> {
    /// Says which line holds `entry`.
    pub fn line<T>(&self, entry: &Spanned<T>) -> String {
        line(self.text, entry.span().start)
    }

    pub fn is_field(&self, variable: usize) -> bool {
        !self.roles.contains_key(&variable) && !self.scope.potentials.contains_key(&variable)
    }

    /// An expression in quotes, or a bare number.
    pub fn expression(&mut self, value: &Value) -> Result<Sum> {
        match (value, numbers(value).as_deref()) {
            (Value::String(text), _) => self.scope.parse(text),
            (_, Some(&[number])) if !value.is_array() => Ok(Sum::constant(number)),
            _ => bail!("write a number, or an expression in quotes"),
        }
    }

    fn axes(&self, key: &str, listed: &[Spanned<String>]) -> Result<[bool; 3]> {
        for axis in listed {
            let is_axis = COORDINATES[..3].contains(&&**axis.get_ref());
            ensure!(is_axis, "{}: {key} may list only x, y and z", self.line(axis));
        }
        Ok([0, 1, 2].map(|axis| listed.iter().any(|own| own.get_ref() == COORDINATES[axis])))
    }

    fn scheme(&self, accuracy: Option<&Spanned<Value>>) -> Result<(Scheme, usize)> {
        let Some(entry) = accuracy else { return Ok((Scheme::Best, 8)) };
        let order =
            ACCURACIES.into_iter().find(|&own| entry.get_ref().as_integer() == Some(own as i64));
        match (order, entry.get_ref().as_str().map(str::to_lowercase).as_deref()) {
            (Some(order), _) => Ok((Scheme::Central, order)),
            (_, Some("spectral")) => Ok((Scheme::Spectral, 8)),
            (_, Some("limited")) => Ok((Scheme::Limited, 2)),
            _ => bail!(
                r#"{}: the accuracy must be one of {ACCURACIES:?}, "spectral" or "limited"; leave it out for the best"#,
                self.line(entry)
            ),
        }
    }

    /// In TOML, all that follows a heading belongs to it.
    pub fn check_place(&self, key: &str, entry: &Spanned<Value>) -> Result<()> {
        let line = || self.line(entry);
        ensure!(!SETTINGS.contains(&key), "{}: move {key} above the first heading", line());
        Ok(())
    }

    fn check_new(&self, name: &str) -> Result<()> {
        ensure!(is_name(name), "'{name}' cannot be a name; use letters, digits and _");
        ensure!(self.scope.find(name).is_none(), "'{name}' already has a meaning; rename it");
        ensure!(!["x", "t"].contains(&name), "'{name}' is a coordinate; rename it");
        Ok(())
    }

    fn declare(&mut self, name: &str, role: Role) {
        self.roles.insert(self.scope.names.len(), role);
        self.scope.names.push(name.to_owned());
    }

    fn parameter(&mut self, name: &str, value: &Value) -> Result<()> {
        self.check_new(name)?;
        if let Value::Table(table) = value {
            self.declare(name, Role::Parameter(Parameter::read(table)?));
            return Ok(());
        }
        let known = self.expression(value).ok().filter(|own| own.number().is_some());
        let known =
            known.context("write a number if it is known, and { guess = NUMBER } if not")?;
        self.scope.meanings.insert(name.to_owned(), known);
        Ok(())
    }

    /// Counts them until there are too many.
    fn factors(&self, sum: &Sum) -> usize {
        let of = |own: Factor| match self.roles.get(&own.field) {
            Some(Role::Defined(sum)) => 1 + self.factors(sum),
            _ => 1,
        };
        let mut all = sum.terms().flat_map(|own| own.0.factors());
        all.try_fold(0, |count, own| Some(count + of(own)).filter(|&own| own <= MOST_FACTORS))
            .unwrap_or(MOST_FACTORS + 1)
    }

    /// A definition is written out wherever it is used, unless it `has_ends` or is a potential.
    fn definition(&mut self, name: &str, value: &Value, has_ends: bool) -> Result<()> {
        self.check_new(name)?;
        // A potential with ends of its own is not one that the same source has made before.
        let earlier = std::mem::take(&mut self.scope.potentials);
        let sum = self.expression(value);
        let made = std::mem::replace(&mut self.scope.potentials, earlier);
        self.scope.potentials.extend(made.clone());
        let sum = sum?;
        match sum.atom() {
            Some(&Atom::Factor(Factor { field, orders: [0, 0, 0] }))
                if made.contains_key(&field) =>
            {
                self.scope.names[field] = name.to_owned();
            }
            _ if has_ends => {
                ensure!(self.factors(&sum) <= MOST_FACTORS, "it is too large to write out");
                self.declare(name, Role::Defined(sum));
            }
            _ => drop(self.scope.meanings.insert(name.to_owned(), sum)),
        }
        Ok(())
    }

    /// Reads definitions in any order in which each uses only earlier ones.
    fn definitions(&mut self, section: &Section, boundary: &Entries) -> Result<()> {
        let mut left = section.iter().collect_vec();
        let uses = |value: &Value, name: &str| {
            let mut words =
                value.as_str().unwrap_or("").split(|c: char| !c.is_alphanumeric() && c != '_');
            let scope = Scope { names: vec![name.to_owned()], ..Default::default() };
            words.any(|word| scope.find(word).is_some())
        };
        while let Some(&(first, entry)) = left.first() {
            let is_ready = |own: &(_, &Spanned<Value>)| {
                left.iter().all(|(name, _)| !uses(own.1.get_ref(), name))
            };
            let next = left.iter().position(is_ready).with_context(|| {
                format!(
                    "{}: {first} is defined in a circle; let no definition lead back to itself",
                    self.line(entry)
                )
            })?;
            let (name, entry) = left.remove(next);
            let place = format!("{}, the definition of {name}", self.line(entry));
            self.definition(name, entry.get_ref(), boundary.mentions(name)).context(place)?;
        }
        Ok(())
    }

    fn law(mut self, file: &LawFile, keys: &[String]) -> Result<Law> {
        for (key, entry) in chain!(&file.parameters, &file.define, &file.equations) {
            self.check_place(key, entry)?;
        }
        let (mut terms, mut owners) = (Vec::new(), Vec::new());
        for (key, entry) in keys.iter().zip(file.equations.values()) {
            let field = key.strip_suffix("_tt").unwrap_or(key);
            ensure!(
                self.scope.names.iter().all(|own| own != field),
                "{}: {field} has two equations; keep one",
                self.line(entry)
            );
            if let Some(field) = key.strip_suffix("_tt") {
                let number = self.scope.names.len();
                terms.push((number, Sum::variable(number + 1)));
                self.scope.names.push(field.to_owned());
            }
            owners.push(self.scope.names.len());
            self.scope
                .names
                .push(key.strip_suffix("_tt").map_or(key.clone(), |own| format!("{own}_t")));
        }
        let fields = self.scope.names.clone();
        Law::check_names(&fields)?;
        if let Some(twice) = fields.iter().duplicates().next() {
            bail!("{twice} has two equations; keep one");
        }
        for input in &file.inputs {
            self.check_new(input.get_ref()).context(self.line(input))?;
            self.declare(input.get_ref(), Role::Input);
        }
        for (name, entry) in &file.parameters {
            let place = format!("{}, the parameter {name}", self.line(entry));
            self.parameter(name, entry.get_ref()).context(place)?;
        }
        self.definitions(&file.define, file.boundary.get_ref())?;
        for ((key, entry), owner) in keys.iter().zip(file.equations.values()).zip(owners) {
            let place = format!("{}, the equation of {key}", self.line(entry));
            terms.push((owner, self.expression(entry.get_ref()).context(place)?));
        }
        let (boundary, conditions) = self.boundary(&file.boundary)?;
        let (scheme, accuracy) = self.scheme(file.accuracy.as_ref())?;
        let terms = terms.iter().sorted_by_key(|own| own.0).flat_map(|(field, sum)| {
            sum.terms().map(|(own, value)| (Term { field: *field, monomial: own.clone() }, value))
        });
        let (terms, coefficients) = terms.unzip();
        let symbol = |(variable, name): (usize, &String)| {
            let potential = || Role::Potential(self.scope.potentials[&variable].clone());
            Symbol {
                name: name.clone(),
                role: self.roles.get(&variable).cloned().unwrap_or_else(potential),
            }
        };
        Ok(Law {
            symbols: self.scope.names.iter().enumerate().skip(fields.len()).map(symbol).collect(),
            repeated_end: self.axes("repeated_end", &file.repeated_end)?,
            centred: self.axes("centred", &file.centred)?,
            fields,
            terms,
            coefficients,
            boundary,
            conditions,
            scheme,
            accuracy,
        })
    }
}

/// Says which line of `text` holds the byte `at`.
fn line(text: &str, at: usize) -> String {
    format!("line {}", 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count())
}

impl std::str::FromStr for Law {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        ensure!(text.len() <= MOST_BYTES, "it is longer than {MOST_BYTES} bytes");
        // Word processors curl quotes, and put in spaces that do not break.
        let text = &text.replace(['“', '”'], "\"").replace('\u{a0}', " ");
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let file: LawFile = toml::from_str(text).map_err(|error| {
            let place = line(text, error.span().map_or(0, |span| span.start));
            match error.message().trim() {
                "missing field `boundary`" => anyhow!(
                    r#"it has no boundary; put a line such as boundary = "periodic" above the first heading"#
                ),
                "missing field `equations`" => {
                    anyhow!(r#"it has no equations; put lines such as u = "u_xx" under [equations]"#)
                }
                cause => anyhow!(
                    "{place}: {cause}; each line is KEY = VALUE, a heading such as [equations], or a comment after #"
                ),
            }
        })?;
        ensure!(
            (1..=MOST_FIELDS).contains(&file.equations.len()),
            "[equations] must list 1 to {MOST_FIELDS} fields"
        );
        ensure!(
            file.inputs.len() + file.parameters.len() + file.define.len() <= MOST_NAMES,
            "it declares more than {MOST_NAMES} names"
        );
        let read = |keys: &[String]| {
            Reader { text, scope: Scope::default(), roles: IndexMap::new() }.law(&file, keys)
        };
        // The left sides may all be written as `u_t`, unless they are the fields' very names.
        let typed = file.equations.keys().cloned().collect_vec();
        let bare = typed.iter().map(|key| match key.ends_with("_tt") {
            true => Some(key.clone()),
            false => key.strip_suffix("_t").map(String::from),
        });
        match bare.collect::<Option<Vec<_>>>() {
            Some(bare) => read(&bare).or_else(|cause| read(&typed).map_err(|_| cause)),
            None => read(&typed),
        }
    }
}

impl Law {
    /// Reads an equation file, or a built-in equation by name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = assets::file_or_built_in(&assets::EQUATIONS, path)?;
        text.parse().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes the equation file, with every digit of the coefficients.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path.as_ref(), |file| Ok(file.write_all(self.to_toml().as_bytes())?))
    }

    /// The name and the expression of each symbol that is defined.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (&str, String)> {
        let names = self.names();
        self.symbols.iter().filter_map(move |Symbol { name, role }| match role {
            Role::Defined(sum) => Some((&**name, sum.text(&names))),
            Role::Potential(sum) => {
                Some((&**name, format!("inverse_laplace({})", sum.text(&names))))
            }
            _ => None,
        })
    }

    /// The text of its file.
    pub fn to_toml(&self) -> String {
        let list = |key: &str, items: Vec<&str>| {
            if items.is_empty() {
                String::new()
            } else {
                format!("{key} = {}\n", Value::from(items))
            }
        };
        let axes = |chosen: &dyn Fn(usize) -> bool| {
            (0..3).filter(|&own| chosen(own)).map(|own| COORDINATES[own]).collect()
        };
        let inputs = self.symbols.iter().filter(|own| matches!(own.role, Role::Input | Role::Map));
        let accuracy = match self.scheme {
            Scheme::Best => String::new(),
            Scheme::Spectral => "accuracy = \"spectral\"\n".to_owned(),
            Scheme::Limited => "accuracy = \"limited\"\n".to_owned(),
            Scheme::Central => format!("accuracy = {}\n", self.accuracy),
        };
        let section = |heading: &str, entries: Vec<(&str, String)>| {
            let lines = entries.iter().map(|(key, value)| format!("{} = {value}\n", toml_key(key)));
            if entries.is_empty() {
                String::new()
            } else {
                format!("\n[{heading}]\n{}", lines.format(""))
            }
        };
        let quoted = |text: String| Value::from(text).to_string();
        let (names, keys) = (self.names(), self.keys().collect_vec());
        let right = |field: usize| quoted(self.right_side(field, |value| format!("{value:?}")));
        let [boundary, ends] = self.boundary_to_toml();
        [
            boundary,
            list("repeated_end", axes(&|axis| self.repeats_end(axis))),
            list("centred", axes(&|axis| self.centred[axis])),
            accuracy,
            list("inputs", inputs.map(|own| &*own.name).collect()),
            ends,
            section(
                "parameters",
                self.parameters().map(|(at, own)| (&*names[at], own.to_toml())).collect(),
            ),
            section(
                "define",
                self.definitions().map(|(name, text)| (name, quoted(text))).collect(),
            ),
            section("equations", keys.iter().map(|(field, key)| (&**key, right(*field))).collect()),
        ]
        .concat()
    }
}

/// A name as a key, which needs quotes unless it is ASCII.
pub(super) fn toml_key(name: &str) -> String {
    if name.is_ascii() { name.to_owned() } else { Value::from(name).to_string() }
}
