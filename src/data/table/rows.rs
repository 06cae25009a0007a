//! From text to rows of numbers.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};

use super::header::{Column, Subject, columns, find_header, records};
use super::numbers::{Marks, is_missing};
use crate::data::Labels;
use crate::data::layout::Axis;

/// One row of readings.
pub(super) struct Row {
    pub line: u64,
    /// The number of its sample.
    pub sample: usize,
    pub time: f64,
    pub place: [f64; 3],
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

fn is_date(text: &str) -> bool {
    text.contains([':', '/']) || text.matches('-').count() > 1 && !text.starts_with('-')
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
        let mut labels = subject.map_or_else(Labels::default, |own| own.labels.clone());
        if subject.is_some_and(|own| own.fields.is_empty()) {
            super::labels::complete(&mut labels, &header, &columns, &fields);
        }
        let has_origin = labels.attribute("t", "units").is_some_and(|own| own.contains(" since "));
        let has_dates = times.filter(|time| !is_missing(time)).any(is_date);
        if has_dates && !has_origin && subject.is_none_or(|own| !own.has_times) {
            let attributes = labels.attributes.entry("t".to_owned()).or_default();
            attributes.insert("units".to_owned(), "days since 1970-01-01".to_owned());
        }
        labels.samples = super::names::of_cells(&samples, marks);
        let reader = RowReader {
            columns: &columns,
            marks,
            may_be_short: separator != b' ',
            samples: samples.into_iter().collect(),
            labels,
        };
        let row = |(line, cells): &(u64, Vec<String>)| {
            reader.row(*line, cells).with_context(|| format!("line {line}")).transpose()
        };
        let rows: Vec<Row> = records.iter().filter_map(row).try_collect()?;
        ensure!(rows.iter().any(|row| !row.values.is_empty()), "there are no readings at all");
        let axes = columns.iter().filter(|own| matches!(own, Some(Column::Place(_)))).count();
        let mut table =
            Self { fields, axes, samples: reader.samples.len(), labels: reader.labels, rows };
        if subject.is_none() && axes == 2 {
            table.find_z();
        }
        Ok(table)
    }

    /// Makes a third axis of a column such as z, if it tells apart rows that share all else.
    fn find_z(&mut self) {
        let is_axis = |&field: &usize| {
            let z =
                |row: &Row| row.values.iter().find(|own| own.0 == field).map(|own| own.1.to_bits());
            let rows = self.rows.iter().filter(|row| !row.values.is_empty());
            let station = |row: &Row| (row.sample, row.time.to_bits(), row.place.map(f64::to_bits));
            self.fields.len() > 1
                && rows.clone().all(|row| z(row).is_some())
                && !rows.map(|row| (station(row), z(row))).unique().map(|own| own.0).all_unique()
        };
        let mut vertical = self
            .fields
            .iter()
            .positions(|name| Axis::is_vertical(name))
            .sorted_by_key(|&field| Axis::called(&self.fields[field]).is_none());
        let Some(z) = vertical.find(is_axis) else { return };
        self.rows.retain(|row| !row.values.is_empty());
        for Row { place, values, .. } in &mut self.rows {
            place[2] = values.extract_if(.., |own| own.0 == z).map(|own| own.1).sum();
            values.iter_mut().for_each(|(field, _)| *field -= usize::from(*field > z));
        }
        self.fields.remove(z);
        self.axes = 3;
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
        let mut row = Row { line, sample: 0, time: 0.0, place: [0.0; 3], values: Vec::new() };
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
                Column::Time if is_date(text) => row.time = self.labels.time(text)?,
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
