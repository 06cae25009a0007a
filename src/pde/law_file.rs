//! An equation's TOML file.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::{ACCURACIES, Boundaries, Law, Term, parse_polynomial};
use crate::assets;
use crate::data::{AXIS_NAMES, write_atomically};

const MOST_BYTES: usize = 1 << 20;
const MOST_FIELDS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LawFile {
    #[serde(alias = "Boundary", alias = "BOUNDARY")]
    boundary: Boundaries,
    #[serde(default)]
    repeated_end: Vec<Spanned<String>>,
    #[serde(alias = "Accuracy", alias = "ACCURACY")]
    accuracy: Option<Spanned<usize>>,
    #[serde(alias = "Equations", alias = "EQUATIONS")]
    equations: IndexMap<String, Spanned<String>>,
}

/// Says which line of `text` holds the byte `at`.
fn line(text: &str, at: usize) -> String {
    format!("line {}", 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count())
}

/// The fields that `equations` are for. They may all be written as `u_t`.
fn fields(equations: &IndexMap<String, Spanned<String>>) -> Vec<String> {
    let typed = Vec::from_iter(equations.keys().cloned());
    let bare = typed.iter().map(|name| name.strip_suffix("_t").map(String::from)).collect();
    let parses = |text: &Spanned<String>| parse_polynomial(text.get_ref(), &typed).is_ok();
    Option::filter(bare, |_| !equations.values().all(parses)).unwrap_or(typed)
}

impl std::str::FromStr for Law {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        ensure!(text.len() <= MOST_BYTES, "it is longer than {MOST_BYTES} bytes");
        // Word processors curl quotes, and put in spaces that do not break.
        let text = &text.replace(['“', '”'], "\"").replace('\u{a0}', " ");
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let LawFile { boundary, repeated_end, accuracy, equations } = toml::from_str(text)
            .map_err(|error| {
                let place = line(text, error.span().map_or(0, |span| span.start));
                anyhow!(
                    "{place}: {}; each line is KEY = VALUE, [equations], or a comment after #",
                    error.message().trim()
                )
            })?;
        for axis in &repeated_end {
            let place = line(text, axis.span().start);
            ensure!(
                AXIS_NAMES[..2].contains(&&**axis.get_ref()),
                "{place}: repeated_end may list only x and y"
            );
        }
        let repeated_end =
            ["x", "y"].map(|axis| repeated_end.iter().any(|own| own.get_ref() == axis));
        let (at, accuracy) = accuracy.map_or((0, 2), |own| (own.span().start, own.into_inner()));
        ensure!(
            ACCURACIES.contains(&accuracy),
            "{}: the accuracy must be one of {ACCURACIES:?}",
            line(text, at)
        );
        ensure!(
            (1..=MOST_FIELDS).contains(&equations.len()),
            "[equations] must list 1 to {MOST_FIELDS} fields"
        );
        let fields = fields(&equations);
        Self::check_names(&fields)?;
        let (mut terms, mut coefficients) = (Vec::new(), Vec::new());
        for (field, right) in equations.values().enumerate() {
            let place =
                || format!("{}, the equation of {}", line(text, right.span().start), fields[field]);
            for (monomial, value) in
                parse_polynomial(right.get_ref(), &fields).with_context(place)?
            {
                terms.push(Term { field, monomial });
                coefficients.push(value);
            }
        }
        Ok(Self { fields, terms, coefficients, boundary, repeated_end, accuracy })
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

    /// The text of its file.
    pub fn to_toml(&self) -> String {
        let equations: toml::Table = (self.fields.iter().enumerate())
            .map(|(field, name)| {
                (name.clone(), self.right_side(field, |v| format!("{v:?}")).into())
            })
            .collect();
        let Self { boundary, accuracy, .. } = self;
        let mut text = format!("boundary = {boundary}\n");
        if self.repeats_end(0) || self.repeats_end(1) {
            let axes =
                Vec::from_iter((0..2).filter(|&i| self.repeats_end(i)).map(|i| AXIS_NAMES[i]));
            text += &format!("repeated_end = {axes:?}\n");
        }
        text + &format!("accuracy = {accuracy}\n\n[equations]\n{equations}")
    }
}
