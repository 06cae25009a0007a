//! Finds what a file calls its samples.

use anyhow::Result;
use itertools::Itertools;

use crate::data::formats::{Contents, short_name};
use crate::progress::Progress;

/// The names of `count` samples: the coordinates of their `dimension`, or else the array `sample`.
pub(super) fn names(
    contents: &Contents,
    dimension: &str,
    count: usize,
    progress: &dyn Progress,
) -> Result<Vec<String>> {
    let arrays = contents.variables.keys().chain(contents.texts.keys()).chain(&contents.skipped);
    let find = |wanted: &str| arrays.clone().find(|name| short_name(name) == wanted);
    let Some(array) = find(dimension).or_else(|| find("sample")) else { return Ok(Vec::new()) };
    let names = match contents.variables.get(array).map(|own| &own.real) {
        Some(numbers) if numbers.size() == count => {
            numbers.values()?.iter().map(f64::to_string).collect()
        }
        // It is a field.
        Some(numbers) if numbers.long_axes() > 1 => return Ok(Vec::new()),
        _ => contents.texts.get(array).cloned().unwrap_or_default(),
    };
    if names.len() == count && names.iter().all_unique() && !names.iter().any(String::is_empty) {
        return Ok(names);
    }
    progress.note(&format!(
        "'{array}' is not a different number or plain text for each of the {count} samples, so \
         they go unnamed"
    ));
    Ok(Vec::new())
}
