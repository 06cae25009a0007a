//! A table as readings of a history's fields, on that history's grid.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::header::Subject;
use super::rows::{Row, Table};
use crate::data::{AXIS_NAMES, Grid, Labels, Reading, Readings};

/// A reading within this share of a frame's spacing may count as taken at that frame.
const NEAR: f64 = 0.1;
const MOST_FRAMES: f64 = 1e5;
/// Further from the history than this many frames, times cannot be told apart.
const FURTHEST: f64 = 1e12;

/// The frames that span the readings: the history's, continued at its mean spacing. A frame moves
/// to the readings near it if they share one time, since months are not all alike.
fn frames_across(history: &Grid, readings: &[f64]) -> Result<Vec<f64>> {
    let (times, step) = (&history.times, history.frame_spacing());
    let (first, last) = (readings[0] + NEAR * step, readings[readings.len() - 1] - NEAR * step);
    ensure!((last - first) / step < MOST_FRAMES, "its times span over {MOST_FRAMES} frames");
    ensure!((first - times[0]).abs() / step < FURTHEST, "its times are far from the history's");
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

/// Where a row lies, in steps of the grid from its first point.
fn place(row: &Row, grid: &Grid, labels: &Labels) -> Result<[f64; 2]> {
    let mut place = [0.0; 2];
    for (axis, (points, step)) in izip!(&grid.space, grid.spacing()).enumerate() {
        place[axis] = (row.place[axis] - points[0]) / step;
        let [first, last] = [points[0], points[points.len() - 1]].map(|end| end as f32);
        // A periodic axis goes on for one step. Whether it is one is known only later.
        ensure!(
            (-0.01..=points.len() as f64 + 0.01).contains(&place[axis]),
            "line {}: {} = {} is outside the history's domain, {first} to {last}",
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

    /// The same for a table that is already in memory.
    pub fn from_table(
        bytes: &[u8],
        grid: &Grid,
        fields: &[String],
        labels: &Labels,
    ) -> Result<Self> {
        let table = Table::read(bytes, Some(Subject { fields, axes: grid.space.len(), labels }))?;
        let mut samples = vec![Vec::new(); table.samples];
        for row in &table.rows {
            let (time, place) = (row.time, place(row, grid, labels)?);
            let reading = |&(field, value)| Reading { time, place, field, value, row: row.line };
            samples[row.sample].extend(row.values.iter().map(reading));
        }
        // The result must not depend on the order of the rows or the columns.
        let key = |own: &Reading| {
            [own.time, own.place[0], own.place[1], own.field as f64, own.value]
                .map(ordered_float::OrderedFloat)
        };
        samples.iter_mut().for_each(|own| own.sort_by_key(key));
        let times = samples.iter().flatten().map(|reading| reading.time);
        let times = times.sorted_by(f64::total_cmp).dedup().collect_vec();
        Ok(Self {
            grid: Grid { times: frames_across(grid, &times)?, ..grid.clone() },
            fields: fields.to_vec(),
            labels: table.labels,
            samples,
        })
    }
}
