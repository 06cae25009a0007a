//! Finds a table's header and separator, and what each column holds.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};

use crate::data::layout::Axis;
use crate::data::{AXIS_NAMES, Labels};

/// A space stands for any run of spaces.
const SEPARATORS: [u8; 5] = *b",;\t| ";
const MOST_TITLE_LINES: usize = 1000;
const MOST_COLUMNS: usize = 1000;
/// Columns that say nothing about a reading. Any other might tell samples apart, or be a misspelt field.
const REMARKS: [&str; 9] =
    ["remark", "remarks", "note", "notes", "comment", "comments", "station", "sensor", "observer"];

/// What a column holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Column {
    Sample,
    Time,
    Place(usize),
    Field(usize),
    Remark,
}

/// What the readings are of.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    /// With none, the fields are the table's own columns.
    pub fields: &'a [String],
    pub axes: usize,
    pub labels: &'a Labels,
    /// Whether a file gave the times their units, or their lack of them.
    pub has_times: bool,
}

/// The cells of each line of `text` that has any and is no comment, with its number from zero.
pub(super) fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |record| {
        // A record's position is that of the blank lines before it.
        let position = record.position()?;
        let blank =
            text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        let cells = cells.filter(|cell| separator != b' ' || !cell.is_empty()).collect_vec();
        let is_blank = cells.iter().all(String::is_empty);
        (!is_blank).then(|| (position.line() - 1 + blank.count() as u64, cells))
    })
}

/// A column's name, and the unit in brackets after it.
pub(super) fn name_and_unit(cell: &str) -> (&str, Option<&str>) {
    let split = cell.strip_suffix([')', ']']).and_then(|rest| rest.rsplit_once(['(', '[']));
    split.map_or((cell, None), |(name, unit)| (name.trim(), Some(unit.trim())))
}

/// The columns that the `header` names: exactly, or else in another letter case or with a unit.
fn match_columns(header: &[String], subject: Option<Subject<'_>>) -> Vec<Option<Column>> {
    let fields = subject.iter().flat_map(|own| own.fields).enumerate();
    let mut known = fields.map(|(number, name)| (Column::Field(number), &**name)).collect_vec();
    // Without a grid that has a third axis, z and depth are the names of fields.
    let space = Axis::SPACE.into_iter().take(subject.map_or(2, |own| own.axes.max(2)));
    let places = space.enumerate().map(|(number, axis)| (Column::Place(number), axis));
    for (column, axis) in
        [(Column::Sample, Axis::Sample), (Column::Time, Axis::T)].into_iter().chain(places)
    {
        let labelled = subject.map(|own| own.labels.name(axis.name()));
        let more = match axis {
            Axis::T => vec!["date", "datetime", "timestamp"],
            Axis::Z => Axis::vertical_names().collect(),
            _ => Vec::new(),
        };
        // The longer names go first, so that `Time` is the time and `T` beside it is not.
        let names = axis.names().iter().rev().copied().chain(more);
        known.extend(
            labelled
                .filter(|&name| name != axis.name())
                .into_iter()
                .chain(names)
                .map(|name| (column, name)),
        );
    }
    let mut columns = vec![None; header.len()];
    let loose = header.iter().map(|cell| name_and_unit(cell).0.to_lowercase()).collect_vec();
    for (is_exact, (column, name)) in itertools::iproduct!([true, false], known) {
        let (cells, name) =
            if is_exact { (header, name.to_owned()) } else { (&loose[..], name.to_lowercase()) };
        let free = izip!(cells, &columns).position(|(cell, own)| own.is_none() && *cell == name);
        if let Some(place) = free.filter(|_| !columns.contains(&Some(column))) {
            columns[place] = Some(column);
        }
    }
    for (cell, column) in izip!(header, &mut columns) {
        *column = column.or(REMARKS.contains(&&*cell.to_lowercase()).then_some(Column::Remark));
    }
    columns
}

/// The first line that names a time and a place: its number from zero, its separator and its cells.
pub(super) fn find_header(
    text: &str,
    subject: Option<Subject<'_>>,
) -> Result<(usize, u8, Vec<String>)> {
    let mut nearest = None;
    for ((number, line), separator) in
        itertools::iproduct!(text.lines().take(MOST_TITLE_LINES).enumerate(), SEPARATORS)
    {
        // NumPy writes a header as a comment.
        let line = line.trim_start_matches(['#', '%']);
        let has_words = line.contains(|c: char| c.is_alphabetic() && !matches!(c, 'e' | 'E'));
        let may_be = has_words && line.contains(char::from(separator));
        let Some((_, cells)) = may_be.then(|| records(line, separator).next()).flatten() else {
            continue;
        };
        let columns = match_columns(&cells[..cells.len().min(MOST_COLUMNS)], subject);
        let has_axes =
            columns.contains(&Some(Column::Time)) && columns.contains(&Some(Column::Place(0)));
        let unknown =
            izip!(&cells, &columns).filter(|(cell, own)| !cell.is_empty() && own.is_none()).count();
        // A title such as "u over t and x" names them too, but has no numbers under it.
        let mut below = text
            .lines()
            .skip(number + 1)
            .filter(|line| line.contains(char::is_alphanumeric) && !line.starts_with('#'));
        let mut is_over_numbers = || {
            below.next().is_none_or(|line| {
                line.contains(char::from(separator))
                    && !line.contains(['x', 'X'])
                    && line.contains(|c: char| c.is_ascii_digit())
            })
        };
        if has_axes && ((unknown == 0 && subject.is_some()) || is_over_numbers()) {
            return Ok((number, separator, cells));
        }
        let named = columns.iter().flatten().count();
        if nearest.as_ref().is_none_or(|(most, _)| named > *most) {
            nearest = Some((named, (number, separator, cells)));
        }
    }
    ensure!(!text.trim().is_empty(), "it is empty");
    let nearest = nearest.filter(|(named, _)| *named > 0).map(|(_, header)| header);
    nearest.context("line 1: no header names its columns; add one such as t,x,u")
}

/// What each column of the `header` holds, and the names of the fields.
pub(super) fn columns(
    header: &[String],
    subject: Option<Subject<'_>>,
) -> Result<(Vec<Option<Column>>, Vec<String>)> {
    ensure!(header.len() <= MOST_COLUMNS, "it has over {MOST_COLUMNS} columns");
    if let Some(name) = header.iter().filter(|name| !name.is_empty()).duplicates().next() {
        bail!("two columns are called '{name}'");
    }
    let mut columns = match_columns(header, subject);
    let mut fields = subject.map_or(Vec::new(), |own| own.fields.to_vec());
    let axes = subject.map_or(1, |own| own.axes);
    let places = (0..axes).map(|axis| (Column::Place(axis), AXIS_NAMES[axis]));
    for (column, axis) in [(Column::Time, "t")].into_iter().chain(places) {
        let name = subject.map_or(axis, |own| own.labels.name(axis));
        ensure!(
            columns.contains(&Some(column)),
            "it has no column '{name}', only {}",
            header.join(", ")
        );
    }
    for (cell, column) in izip!(header, &mut columns).filter(|(cell, _)| !cell.is_empty()) {
        let (name, unit) = name_and_unit(cell);
        let Some(Subject { labels, .. }) = subject else {
            if column.is_none() {
                *column = Some(Column::Field(fields.len()));
                fields.push(name.to_owned());
            }
            continue;
        };
        if subject.is_some_and(|own| own.fields.is_empty()) {
            let is_stray = match *column {
                None => Labels::axis_of_space(name).is_some_and(|axis| axis < 2),
                Some(own) => own == Column::Place(axes),
            };
            ensure!(
                !is_stray,
                "the column '{cell}' is an axis that the grid lacks; add it to the grid, or delete it"
            );
            if column.is_none() {
                ensure!(!fields.iter().any(|own| own == name), "two columns are called '{name}'");
                *column = Some(Column::Field(fields.len()));
                fields.push(name.to_owned());
            }
        }
        let owner = match *column {
            Some(Column::Sample | Column::Remark) => continue,
            Some(Column::Time) => "t",
            Some(Column::Place(axis)) if axis < axes => AXIS_NAMES[axis],
            Some(Column::Field(field)) => &fields[field],
            _ => {
                let axes = ["sample", "t", "x", "y", "z"]
                    .map(|axis| labels.name(axis))
                    .into_iter()
                    .take(2 + axes);
                bail!(
                    "the column '{cell}' is none of {}, {}; rename or delete it",
                    axes.format(", "),
                    fields.join(", ")
                )
            }
        };
        if let Some((unit, known)) =
            unit.filter(|_| cell != owner).zip(labels.attribute(owner, "units"))
        {
            let is_same = [known, known.split(" since ").next().unwrap_or(known)]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(unit));
            ensure!(
                is_same,
                "the column '{cell}' is not in {known}; convert it, or drop the unit if it is the same"
            );
        }
    }
    Ok((columns, fields))
}
