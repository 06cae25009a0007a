//! The names of samples in a table's cells.

use itertools::Itertools;

use super::numbers::Marks;

/// What a spreadsheet takes for the start of a formula.
pub(super) const FORMULA_SIGNS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Whether a cell would be run as a formula, or its row passed over as a comment.
fn needs_apostrophe(name: &str) -> bool {
    let name = name.trim_start_matches(['\'', ' ']);
    let is_number = name.parse().is_ok_and(f64::is_finite);
    (name.starts_with(FORMULA_SIGNS) && !is_number) || name.starts_with('#')
}

/// The cell for a `name`. An apostrophe is how spreadsheets mark text.
pub(super) fn cell(name: &str) -> String {
    if needs_apostrophe(name) { format!("'{name}") } else { name.to_owned() }
}

/// The names in the distinct `cells` of the column of samples.
pub(super) fn of_cells(cells: &[&str], marks: Marks) -> Vec<String> {
    // Programs that know only floats write 205 as 205.0 or 2.05e+02.
    let whole = |cell: &&str| {
        let number = marks.number(cell).ok().filter(|own| own.fract() == 0.0 && own.abs() < 1e15);
        number.filter(|_| cell.contains(['.', ','])).map(|number| number.to_string())
    };
    let name = |cell: &&str| {
        cell.strip_prefix('\'').filter(|name| needs_apostrophe(name)).unwrap_or(cell).to_owned()
    };
    let numbers: Option<Vec<_>> = cells.iter().map(whole).collect();
    let numbers = numbers.filter(|numbers| numbers.iter().all_unique());
    let names = numbers.unwrap_or_else(|| cells.iter().map(name).collect());
    // A lone trajectory with no name is written as sample 0.
    if names == [""] || names == ["0"] { Vec::new() } else { names }
}
