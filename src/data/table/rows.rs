//! From text to rows of numbers: finds the header, the separator and what each column holds.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};

use super::numbers::{Marks, is_missing};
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
enum Column {
    Sample,
    Time,
    Place(usize),
    Field(usize),
    Remark,
}

/// What the readings are of.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub fields: &'a [String],
    pub axes: usize,
    pub labels: &'a Labels,
}

/// One row of readings.
pub(super) struct Row {
    pub line: u64,
    /// The number of its sample.
    pub sample: usize,
    pub time: f64,
    pub place: [f64; 2],
    /// Each field that it has a value of, by number.
    pub values: Vec<(usize, f64)>,
}

pub(super) struct Table {
    pub fields: Vec<String>,
    pub axes: usize,
    pub samples: usize,
    pub labels: Labels,
    pub rows: Vec<Row>,
}

/// The cells of each line of `text` that has any and is no comment, with its number from zero.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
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
fn name_and_unit(cell: &str) -> (&str, Option<&str>) {
    let split = cell.strip_suffix([')', ']']).and_then(|rest| rest.rsplit_once(['(', '[']));
    split.map_or((cell, None), |(name, unit)| (name.trim(), Some(unit.trim())))
}

/// The columns that the `header` names: exactly, or else in another letter case or with a unit.
fn match_columns(header: &[String], subject: Option<Subject<'_>>) -> Vec<Option<Column>> {
    let fields = subject.iter().flat_map(|own| own.fields).enumerate();
    let mut known = fields.map(|(number, name)| (Column::Field(number), &**name)).collect_vec();
    let axes = [Axis::Sample, Axis::T, Axis::X, Axis::Y];
    for (column, axis) in
        izip!([Column::Sample, Column::Time, Column::Place(0), Column::Place(1)], axes)
    {
        let labelled = subject.map(|own| own.labels.name(axis.name()));
        let more = if axis == Axis::T { &["date", "datetime", "timestamp"][..] } else { &[] };
        // The longer names go first, so that `Time` is the time and `T` beside it is not.
        let names = axis.names().iter().rev().chain(more).copied();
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
fn find_header(text: &str, subject: Option<Subject<'_>>) -> Result<(usize, u8, Vec<String>)> {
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
fn columns(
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
    let needed =
        izip!([Column::Time, Column::Place(0), Column::Place(1)], ["t", "x", "y"]).take(1 + axes);
    for (column, axis) in needed {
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
        let owner = match *column {
            Some(Column::Sample | Column::Remark) => continue,
            Some(Column::Time) => "t",
            Some(Column::Place(axis)) if axis < axes => AXIS_NAMES[axis],
            Some(Column::Field(field)) => &fields[field],
            _ => {
                let axes = ["sample", "t", "x", "y"]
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
                "the column '{cell}' is not in the history's {known}; convert it, or drop the unit if it is the same"
            );
        }
    }
    Ok((columns, fields))
}

impl Table {
    /// Reads readings of `subject`, or else of the fields that the header names.
    pub fn read(bytes: &[u8], subject: Option<Subject<'_>>) -> Result<Self> {
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        ensure!(
            !text.starts_with("PK\x03\x04"),
            "it is a spreadsheet under another name; save it as CSV"
        );
        let (number, separator, header) = find_header(&text, subject)?;
        let (columns, fields) =
            columns(&header, subject).with_context(|| format!("line {}", number + 1))?;
        let body = text.splitn(number + 2, '\n').nth(number + 1).unwrap_or_default();
        let is_data = |(_, cells): &(u64, Vec<String>)| {
            !cells[0].starts_with("# ") && cells[0] != "#" && *cells != header
        };
        let records = records(body, separator)
            .filter(is_data)
            .map(|(line, cells)| (line + number as u64 + 2, cells))
            .collect_vec();
        let cells_of = |place: usize| {
            records.iter().map(move |(_, cells)| cells.get(place).map_or("", |cell| &**cell))
        };
        // A column with no name is an index of the rows, or it holds something that would be lost.
        for place in columns.iter().positions(Option::is_none) {
            let is_index = place == 0 && cells_of(place).all_unique();
            ensure!(
                is_index || cells_of(place).all(str::is_empty),
                "line {}: column {} has no name",
                number + 1,
                place + 1
            );
        }
        let numeric = columns.iter().positions(|column| {
            column.is_some_and(|own| !matches!(own, Column::Sample | Column::Remark))
        });
        let marks = Marks::of(numeric.flat_map(cells_of));

        let names = columns.iter().position(|&column| column == Some(Column::Sample));
        let times = columns.iter().position(|&column| column == Some(Column::Time));
        let times = times.into_iter().flat_map(cells_of);
        // A row with no time, such as one of dashes under the header, is of no sample.
        let timed = |place| {
            izip!(cells_of(place), times.clone())
                .filter(|(name, time)| !name.is_empty() && !is_missing(time))
        };
        let mut samples =
            names.map_or(vec![""], |place| timed(place).map(|(name, _)| name).unique().collect());
        if samples.iter().all(|name| marks.number(name).is_ok()) {
            samples.sort_by_cached_key(|name| {
                marks.number(name).ok().map(ordered_float::OrderedFloat)
            });
        }
        let reader = RowReader {
            columns: &columns,
            marks,
            may_be_short: separator != b' ',
            samples: samples.into_iter().collect(),
            labels: subject.map_or_else(Labels::since_1970, |own| own.labels.clone()),
        };
        let row = |(line, cells): &(u64, Vec<String>)| {
            reader.row(*line, cells).with_context(|| format!("line {line}")).transpose()
        };
        let rows: Vec<Row> = records.iter().filter_map(row).try_collect()?;
        ensure!(rows.iter().any(|row| !row.values.is_empty()), "there are no readings at all");
        let has_dates =
            times.filter(|time| !is_missing(time)).take(1).any(|time| marks.number(time).is_err());
        Ok(Self {
            fields,
            axes: 1 + usize::from(columns.contains(&Some(Column::Place(1)))),
            samples: reader.samples.len(),
            labels: if has_dates || subject.is_some() { reader.labels } else { Labels::default() },
            rows,
        })
    }
}

struct RowReader<'a> {
    columns: &'a [Option<Column>],
    marks: Marks,
    /// Whether a row may end before its last fields. Between spaces, no one knows which is missing.
    may_be_short: bool,
    samples: indexmap::IndexSet<&'a str>,
    labels: Labels,
}

impl RowReader<'_> {
    /// Nothing for a row that has neither a reading nor a time and place.
    fn row(&self, line: u64, cells: &[String]) -> Result<Option<Row>> {
        let (count, expected) = (cells.len(), self.columns.len());
        ensure!(
            cells.iter().skip(expected).all(String::is_empty),
            "it has {count} cells under {expected} columns; numbers with a decimal comma need quotes, or semicolons between them"
        );
        let is_optional = |column: &Option<Column>| {
            matches!(column, None | Some(Column::Field(_) | Column::Remark))
        };
        let is_whole = count >= expected
            || (self.may_be_short && self.columns[count..].iter().all(is_optional));
        ensure!(is_whole, "it has {count} cells under {expected} columns");
        let mut row = Row { line, sample: 0, time: 0.0, place: [0.0; 2], values: Vec::new() };
        let mut lacking = None;
        for (column, text) in
            izip!(self.columns, cells).filter_map(|(column, text)| Some(((*column)?, &**text)))
        {
            match column {
                Column::Remark => {}
                Column::Sample if text.is_empty() => lacking = Some("sample"),
                Column::Sample => row.sample = self.samples.get_index_of(text).unwrap_or(0),
                Column::Field(_) if is_missing(text) => {}
                Column::Field(field) => row.values.push((field, self.marks.number(text)?)),
                Column::Time if is_missing(text) => lacking = Some("time"),
                Column::Time
                    if text.contains([':', '/'])
                        || text.matches('-').count() > 1 && !text.starts_with('-') =>
                {
                    row.time = self.labels.time(text)?
                }
                Column::Time => row.time = self.marks.number(text)?,
                Column::Place(_) if is_missing(text) => lacking = Some("place"),
                Column::Place(axis) => row.place[axis] = self.marks.number(text)?,
            }
        }
        match lacking {
            Some(what) if !row.values.is_empty() => {
                bail!("its {what} is empty; fill it in on every line")
            }
            Some(_) => Ok(None),
            None => Ok(Some(row)),
        }
    }
}
