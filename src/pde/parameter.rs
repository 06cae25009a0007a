//! A parameter that is estimated: its guess, or its estimate with the standard error.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use toml::Value;

/// What has a value of a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    /// There is one number.
    All,
    /// Each run has one.
    Sample,
    /// It is a map.
    Point,
}

/// A parameter that is not known exactly.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// What has a value of it.
    pub per: Per,
    /// One for all, or one for each sample, or for each point in row-major order.
    pub values: Vec<f64>,
    /// Their standard errors, if it has any.
    pub std: Vec<f64>,
    /// Whether the values are only a guess.
    pub is_guess: bool,
}

/// The finite numbers in `value`, however it nests.
pub(super) fn numbers(value: &Value) -> Option<Vec<f64>> {
    match value {
        Value::Integer(number) => Some(vec![*number as f64]),
        Value::Float(number) => number.is_finite().then(|| vec![*number]),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(numbers).collect::<Option<Vec<_>>>().map(|own| own.concat())
        }
        _ => None,
    }
}

impl Parameter {
    pub(super) fn read(table: &toml::Table) -> Result<Self> {
        if let Some(key) =
            table.keys().find(|key| !["guess", "value", "std", "per"].contains(&&***key))
        {
            bail!("unknown key '{key}'; write guess or value, and perhaps std and per");
        }
        let per = match table.get("per").map(|own| own.as_str().map(str::to_lowercase)) {
            None => Per::All,
            Some(Some(word)) if word == "sample" => Per::Sample,
            Some(Some(word)) if word == "point" => Per::Point,
            Some(_) => bail!(r#"per must be "sample" or "point"; leave it out for one number"#),
        };
        let read = |key: &str| {
            let own = table
                .get(key)
                .map(|own| numbers(own).with_context(|| format!("{key} must be finite numbers")));
            own.transpose()
        };
        let values = read("value")?.or(read("guess")?).context("give it a guess or a value")?;
        let std = read("std")?.unwrap_or_default();
        ensure!(
            per != Per::All || values.len().max(std.len()) == 1,
            r#"it has several values; add per = "sample" or per = "point""#
        );
        ensure!(std.iter().all(|&own| own >= 0.0), "std must not be negative");
        Ok(Self { per, values, std, is_guess: !table.contains_key("value") })
    }

    pub(super) fn to_toml(&self) -> String {
        let write = |key: &str, values: &[f64]| match values {
            [] => None,
            [one] => Some(format!("{key} = {one:?}")),
            all => Some(format!("{key} = {all:?}")),
        };
        let per = match self.per {
            Per::All => None,
            Per::Sample => Some(r#"per = "sample""#.to_owned()),
            Per::Point => Some(r#"per = "point""#.to_owned()),
        };
        let first = write(if self.is_guess { "guess" } else { "value" }, &self.values);
        format!("{{ {} }}", [first, write("std", &self.std), per].into_iter().flatten().join(", "))
    }

    /// Its mean value.
    pub fn typical(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.values.len() as f64
    }

    /// Its values for `count` samples or points. One value stands for all.
    pub fn spread_over(&self, count: usize) -> Result<Vec<f64>> {
        let what = if self.per == Per::Point { "points" } else { "samples" };
        let own = self.values.len();
        ensure!(own == 1 || own == count, "it has {own} values, and the data has {count} {what}");
        Ok(self.values.iter().copied().cycle().take(count).collect())
    }
}
