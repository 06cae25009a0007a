//! The `boundary` of an equation's file: a word, or a table by axis and by variable.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{MapAccess, Visitor, value::MapAccessDeserializer};
use toml::{Spanned, Value};

use super::law_file::{Reader, toml_key};
use super::{Boundaries, Boundary, COORDINATES, Condition, End, Factor, Law};

const KINDS: &str = r#"write "periodic", "fixed", "zero-flux" or "open"; or for an axis { value = "..." }, { slope = "..." }, or a pair [LOW, HIGH]"#;

pub(super) enum Entries {
    Word(String),
    Table(IndexMap<String, Spanned<Value>>),
}

/// An untagged enum would lose the entries' lines.
impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Entries;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(
                    r#"a word such as "periodic", or a table such as { x = ["fixed", "open"] }"#,
                )
            }

            fn visit_str<E>(self, word: &str) -> Result<Entries, E> {
                Ok(Entries::Word(word.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entries, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Entries::Table)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

impl Entries {
    pub fn mentions(&self, name: &str) -> bool {
        matches!(self, Self::Table(table) if table.contains_key(name))
    }
}

fn kind(word: &str) -> Result<Boundary> {
    let known = clap::ValueEnum::from_str(&word.replace('_', "-"), true);
    known.ok().with_context(|| format!("'{word}' is no kind of boundary; {KINDS}"))
}

fn axis_of(key: &str) -> Option<usize> {
    COORDINATES[..3].iter().position(|&own| own == key)
}

impl Reader<'_> {
    fn end(&mut self, value: &Value) -> Result<End> {
        let entry = value.as_table().and_then(|table| table.iter().exactly_one().ok());
        match (value.as_str(), entry) {
            (Some(word), _) => End::of(kind(word)?).context(KINDS),
            (_, Some((key, value))) if key == "value" => Ok(End::Value(self.expression(value)?)),
            (_, Some((key, value))) if key == "slope" => Ok(End::Slope(self.expression(value)?)),
            _ => bail!(KINDS),
        }
    }

    /// The conditions at both ends of an axis.
    fn ends(
        &mut self,
        variable: Option<usize>,
        axis: usize,
        value: &Value,
    ) -> Result<Vec<Condition>> {
        let pair = value.as_array().cloned().unwrap_or(vec![value.clone(); 2]);
        ensure!(pair.len() == 2, "a list must have two entries, the low and the high end");
        let ends: Vec<End> = pair.iter().map(|own| self.end(own)).try_collect()?;
        ensure!(
            (ends[0] == End::Periodic) == (ends[1] == End::Periodic),
            "only one end is periodic; make both so, or neither"
        );
        let is_own = |factor: &Factor| {
            variable.map_or(self.is_field(factor.field), |own| own == factor.field)
        };
        let is_circular = |end: &End| {
            let (End::Value(sum) | End::Slope(sum)) = end else { return false };
            let mut own = sum.terms().flat_map(|own| own.0.factors()).filter(is_own);
            own.any(|own| matches!(end, End::Value(_)) || own.orders[axis] > 0)
        };
        ensure!(
            !ends.iter().any(is_circular),
            r#"it is given in terms of itself; write a Robin condition as {{ slope = "1 - 2*u" }}"#
        );
        Ok(ends
            .into_iter()
            .enumerate()
            .map(|(side, end)| Condition { variable, axis, side, end })
            .collect())
    }

    fn entry(&mut self, key: &str, value: &Value) -> Result<Vec<Condition>> {
        if let Some(axis) = axis_of(key) {
            return self.ends(None, axis, value);
        }
        let variable = self.scope.names.iter().position(|own| own == key).with_context(|| {
            format!("it is neither x, y or z, nor one of {}", self.scope.names.join(", "))
        })?;
        let by_axis =
            value.as_table().filter(|table| table.keys().all(|key| axis_of(key).is_some()));
        let of_axis =
            |axis: usize| by_axis.map_or(Some(value), |table| table.get(COORDINATES[axis]));
        let all = (0..3).filter_map(|axis| Some(self.ends(Some(variable), axis, of_axis(axis)?)));
        all.flatten_ok().collect()
    }

    pub fn boundary(&mut self, entries: &Spanned<Entries>) -> Result<(Boundaries, Vec<Condition>)> {
        let table = match entries.get_ref() {
            Entries::Word(word) => {
                return Ok((Boundaries::All(kind(word).context(self.line(entries))?), Vec::new()));
            }
            Entries::Table(table) => table,
        };
        let (mut kinds, mut conditions) = ([None; 3], Vec::new());
        for (key, entry) in table.iter().sorted_by_key(|(key, _)| axis_of(key).is_none()) {
            self.check_place(key, entry)?;
            let place = format!("{}, the boundary of {key}", self.line(entry));
            if let Some((axis, word)) = axis_of(key).zip(entry.get_ref().as_str()) {
                kinds[axis] = Some(kind(word).context(place)?);
                continue;
            }
            // What is said of a variable on every axis leaves the periodic ones alone.
            let names_axes = entry
                .get_ref()
                .as_table()
                .is_some_and(|own| own.keys().all(|key| axis_of(key).is_some()));
            for own in self.entry(key, entry.get_ref()).context(place.clone())? {
                let is_periodic = own.end == End::Periodic;
                if names_axes || own.variable.is_none() || is_periodic {
                    let kind = kinds[own.axis].get_or_insert(if is_periodic {
                        Boundary::Periodic
                    } else {
                        Boundary::Mixed
                    });
                    ensure!(
                        (*kind == Boundary::Periodic) == is_periodic,
                        "{place}: {} is periodic for some variables only; make it so for all or none",
                        COORDINATES[own.axis]
                    );
                }
                conditions.extend((!is_periodic).then_some(own));
            }
        }
        let [x, y, z] = kinds;
        Ok((Boundaries::PerAxis { x: x.unwrap_or(Boundary::Mixed), y, z }, conditions))
    }
}

impl Law {
    /// The line `boundary = ...`, or else the tables that take its place.
    pub(super) fn boundary_to_toml(&self) -> [String; 2] {
        if self.conditions.is_empty() {
            return [format!("boundary = {}\n", self.boundary), String::new()];
        }
        let names = self.names();
        let end = |own: &&Condition| own.end.text(&names);
        let table = |variable: Option<usize>| {
            let line = |axis: usize| {
                let kind = self.boundary.along(axis);
                let own = self
                    .conditions
                    .iter()
                    .filter(|own| (own.variable, own.axis) == (variable, axis));
                let value = match &own.sorted_by_key(|own| own.side).collect_vec()[..] {
                    pair @ [_, _] if kind != Boundary::Periodic => {
                        format!("[{}]", pair.iter().map(end).join(", "))
                    }
                    _ if variable.is_none() && kind != Boundary::Mixed => {
                        Boundaries::All(kind).to_string()
                    }
                    _ => return None,
                };
                Some(format!("{} = {value}\n", COORDINATES[axis]))
            };
            let heading =
                variable.map_or(String::new(), |own| format!(".{}", toml_key(&names[own])));
            format!("\n[boundary{heading}]\n{}", (0..3).filter_map(line).join(""))
        };
        let variables = self.conditions.iter().map(|own| own.variable);
        [String::new(), [None].into_iter().chain(variables).unique().map(table).collect()]
    }
}
