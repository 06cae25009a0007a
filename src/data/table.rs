//! Readings as a CSV table, with a row for each: `[sample,] t, x, [y,] FIELD...`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::formats::ending;
use super::{AXIS_NAMES, Grid, Labels, Reading, Readings};

/// A reading within this share of a frame's spacing may count as taken at that frame.
const NEAR: f64 = 0.1;
const MOST_FRAMES: f64 = 1e5;

/// Whether the file of this name holds a table.
pub fn is_table(path: &Path) -> bool {
    ending(path) == "csv"
}

/// What a column holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Column {
    Sample,
    Time,
    Place(usize),
    Field(usize),
}

fn columns(header: &csv::StringRecord, known: &[(Column, &str)]) -> Result<Vec<Column>> {
    let column = |name: &str| {
        let exact = known.iter().find(|(_, own)| *own == name);
        let found = exact.or(known.iter().find(|(_, own)| own.eq_ignore_ascii_case(name)));
        let names = known.iter().unique_by(|(column, _)| column).map(|(_, name)| name).join(", ");
        found.map(|(column, _)| *column).with_context(|| {
            format!("the column '{name}' is none of {names}; separate columns with commas")
        })
    };
    let columns: Vec<Column> = header.iter().map(column).try_collect()?;
    ensure!(columns.iter().all_unique(), "two columns hold the same thing");
    for (needed, name) in known {
        let is_optional = matches!(needed, Column::Sample | Column::Field(_));
        ensure!(is_optional || columns.contains(needed), "it has no column '{name}'");
    }
    Ok(columns)
}

fn number(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("'{text}' is not a number"))
}

/// The frames that span the readings: the history's, continued at its mean spacing. A frame moves
/// to the readings near it if they share one time, since months are not all alike.
fn frames_across(history: &Grid, readings: &[f64]) -> Result<Vec<f64>> {
    let (times, step) = (&history.times, history.frame_spacing());
    let (first, last) = (readings[0] + NEAR * step, readings[readings.len() - 1] - NEAR * step);
    ensure!((last - first) / step < MOST_FRAMES, "its times span over {MOST_FRAMES} frames");
    let time = |frame: f64| {
        let nearest = frame.clamp(0.0, (times.len() - 1) as f64);
        times[nearest as usize] + (frame - nearest) * step
    };
    let around =
        |time: f64, side: f64| ((time - times[0]) / step + side * (times.len() + 1) as f64) as i64;
    let all =
        (around(first, -1.0)..=around(last, 1.0)).map(|frame| time(frame as f64)).collect_vec();
    let start = all.partition_point(|&time| time <= first).saturating_sub(1);
    let end = all.partition_point(|&time| time < last).clamp(start, all.len() - 1);
    let reach =
        |frame: f64, side: f64| readings.partition_point(|&t| t < frame + side * NEAR * step);
    let near = all[start..=end]
        .iter()
        .map(|&frame| &readings[reach(frame, -1.0)..reach(frame, 1.0)])
        .collect_vec();
    let all_are_near =
        near.iter().all(|near| near.len() <= 1) && near.concat().len() == readings.len();
    let moved =
        |(&frame, near): (&f64, &&[f64])| *near.first().filter(|_| all_are_near).unwrap_or(&frame);
    Ok(izip!(&all[start..=end], &near).map(moved).collect())
}

impl Readings {
    /// Reads a table of readings of a history's `fields`, on its `grid` and in its units.
    pub fn open(path: &Path, grid: &Grid, fields: &[String], labels: &Labels) -> Result<Self> {
        let read = || -> Result<Self> {
            let axes = AXIS_NAMES.into_iter().take(grid.space.len()).enumerate();
            let known = itertools::chain!(
                fields.iter().enumerate().map(|(field, name)| (Column::Field(field), &**name)),
                ["sample", labels.name("sample")].map(|name| (Column::Sample, name)),
                ["t", "time", labels.name("t")].map(|name| (Column::Time, name)),
                axes.flat_map(
                    |(i, axis)| [labels.name(axis), axis].map(|name| (Column::Place(i), name))
                ),
            );
            let mut table = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path)?;
            let columns = columns(table.headers()?, &known.collect_vec())?;
            let mut samples: IndexMap<String, Vec<Reading>> = IndexMap::new();
            for record in table.records() {
                let record = record?;
                let row = record.position().map_or(0, |position| position.line());
                if record.iter().any(|cell| !cell.is_empty()) {
                    let (sample, readings) = read_row(izip!(&columns, &record), row, grid, labels)
                        .with_context(|| format!("row {row}"))?;
                    samples.entry(sample.to_owned()).or_default().extend(readings);
                }
            }
            if samples.keys().all(|name| number(name).is_ok()) {
                samples.sort_by_cached_key(|name, _| {
                    number(name).ok().map(ordered_float::OrderedFloat)
                });
            }
            let times = samples.values().flatten().map(|reading| reading.time);
            let times = times.sorted_by(f64::total_cmp).dedup().collect_vec();
            ensure!(!times.is_empty(), "there are no readings at all");
            Ok(Self {
                grid: Grid { times: frames_across(grid, &times)?, ..grid.clone() },
                fields: fields.to_vec(),
                labels: labels.clone(),
                samples: samples.into_values().collect(),
            })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

/// The sample that a row belongs to, and a reading for each field that it has a value of.
fn read_row<'a>(
    cells: impl Iterator<Item = (&'a Column, &'a str)>,
    row: u64,
    grid: &Grid,
    labels: &Labels,
) -> Result<(&'a str, Vec<Reading>)> {
    let (mut sample, mut time, mut place, mut values) = ("", 0.0, [0.0; 2], Vec::new());
    for (column, text) in cells {
        match *column {
            Column::Sample => sample = text,
            Column::Time => time = labels.time(text)?,
            Column::Field(_) if ["", "nan", "na"].contains(&&*text.to_lowercase()) => {}
            Column::Field(field) => values.push((field, number(text)?)),
            Column::Place(axis) => {
                let points = &grid.space[axis];
                place[axis] = (number(text)? - points[0]) / grid.spacing()[axis];
                // A periodic axis goes on for one step. Whether it is one is known only later.
                if !(-0.01..=points.len() as f64 + 0.01).contains(&place[axis]) {
                    let [first, last] = [points[0], points[points.len() - 1]].map(|end| end as f32);
                    let name = labels.name(AXIS_NAMES[axis]);
                    bail!("{name} = {text} is outside the history's domain, {first} to {last}");
                }
            }
        }
    }
    let reading = |(field, value)| Reading { time, place, field, value, row };
    Ok((sample, values.into_iter().map(reading).collect()))
}
