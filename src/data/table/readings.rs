//! A table as readings on a grid: of a history's fields, or else of its own columns.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::frames;
use super::header::Subject;
use super::rows::{Row, Table};
use crate::data::{AXIS_NAMES, Grid, Labels, Reading, Readings};

/// Where a row lies, in steps of the grid from its first point.
fn place(row: &Row, grid: &Grid, labels: &Labels) -> Result<[f64; 3]> {
    let mut place = [0.0; 3];
    for (axis, (points, step)) in izip!(&grid.space, grid.spacing()).enumerate() {
        place[axis] = (row.place[axis] - points[0]) / step;
        let [first, last] = [points[0], points[points.len() - 1]].map(|end| end as f32);
        // A periodic axis goes on for one step. Whether it is one is known only later.
        ensure!(
            (-0.01..=points.len() as f64 + 0.01).contains(&place[axis]),
            "line {}: {} = {} is outside the domain, {first} to {last}",
            row.line,
            labels.name(AXIS_NAMES[axis]),
            row.place[axis]
        );
    }
    Ok(place)
}

impl Readings {
    /// Reads a table of readings of a history's `fields`, on its `grid` and in its units.
    pub fn open(path: &Path, grid: &Grid, fields: &[String], labels: &Labels) -> Result<Self> {
        let read = || Self::from_table(&std::fs::read(path)?, grid, fields, labels);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Reads a table with no history, on the ascending coordinates `space` of one to three axes. Its
    /// fields are its own columns, and its header adds the names and units that `labels` lack.
    ///
    /// Its frames continue `times` across the readings. With fewer than two of those, they are its
    /// own times if those are few or shared, and otherwise evenly spaced.
    pub fn open_on(
        path: &Path,
        space: &[Vec<f64>],
        times: &[f64],
        labels: &Labels,
    ) -> Result<Self> {
        ensure!(
            matches!(space.len(), 1..=3) && space.iter().all(|axis| axis.len() > 1),
            "a grid has one to three axes of space, with at least two points each"
        );
        let grid = Grid { times: times.to_vec(), space: space.to_vec() };
        Self::open(path, &grid, &[], labels)
    }

    /// As [`open`](Self::open), for a table that is already in memory.
    pub fn from_table(
        bytes: &[u8],
        grid: &Grid,
        fields: &[String],
        labels: &Labels,
    ) -> Result<Self> {
        let has_times = !grid.times.is_empty();
        let subject = Subject { fields, axes: grid.space.len(), labels, has_times };
        let table = Table::read(bytes, Some(subject))?;
        let mut samples = vec![Vec::new(); table.samples];
        for row in &table.rows {
            let (time, place) = (row.time, place(row, grid, &table.labels)?);
            let reading = |&(field, value)| Reading { time, place, field, value, row: row.line };
            samples[row.sample].extend(row.values.iter().map(reading));
        }
        // The result must not depend on the order of the rows or the columns.
        samples.iter_mut().for_each(|own| own.sort_by_key(Reading::key));
        let times = samples.iter().flatten().map(|reading| reading.time);
        let times = times.sorted_by(f64::total_cmp).dedup().collect_vec();
        let times = match fields.is_empty() && grid.times.len() < 2 {
            true => frames::own(&table, &grid.space, &times),
            false => frames::across(grid, &times)?,
        };
        Ok(Self {
            grid: Grid { times, ..grid.clone() },
            fields: table.fields,
            labels: table.labels,
            samples,
        })
    }
}
