//! The frames on which a table's readings are filled in.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};

use super::rows::Table;
use crate::data::Grid;

/// A reading within this share of a frame's spacing may count as taken at that frame.
const NEAR: f64 = 0.1;
const MOST_FRAMES: f64 = 1e5;
/// Further from the history than this many frames, times cannot be told apart.
const FURTHEST: f64 = 1e12;
/// Up to this many distinct times are each a frame.
const FEW: usize = 32;
/// So are more, if a trajectory has this many rows at each on average.
const SHARED: f64 = 2.0;
/// Frames are not chosen so close that a trajectory has more values than this.
const MOST_VALUES: usize = 1 << 27;
/// Times that differ by less than this share of their span differ only by rounding.
const ROUNDING: f64 = 1e-7;

/// The frames that span the readings: the history's, continued at its mean spacing. A frame moves
/// to the readings near it if they share one time, since months are not all alike.
pub(super) fn across(history: &Grid, readings: &[f64]) -> Result<Vec<f64>> {
    let (times, step) = (&history.times, history.frame_spacing());
    let (first, last) = (readings[0] + NEAR * step, readings[readings.len() - 1] - NEAR * step);
    ensure!((last - first) / step < MOST_FRAMES, "its times span over {MOST_FRAMES} frames");
    ensure!((first - times[0]).abs() / step < FURTHEST, "its times are far from the grid's");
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

/// The frames for a `table` on `space` where nothing suggests a spacing, from its sorted `times`.
pub(super) fn own(table: &Table, space: &[Vec<f64>], times: &[f64]) -> Vec<f64> {
    let (first, span) = (times[0], times[times.len() - 1] - times[0]);
    let distinct = times.iter().copied().dedup_by(|a, b| b - a <= ROUNDING * span).collect_vec();
    let size = space.iter().map(Vec::len).product::<usize>() * table.fields.len();
    let most = (MOST_VALUES / size).clamp(FEW, MOST_FRAMES as usize);
    let rows = table.rows.iter().filter(|row| !row.values.is_empty());
    let moments = rows.clone().unique_by(|row| (row.sample, row.time.to_bits())).count();
    let rows = rows.count() as f64;
    if distinct.len() <= FEW || (rows >= SHARED * moments as f64 && distinct.len() <= most) {
        return distinct;
    }
    // Twice as many as each axis would have if the rows lay on a lattice.
    let side = (rows / table.samples as f64).powf(1.0 / (1 + space.len()) as f64);
    let count = ((2.0 * side) as usize).clamp(FEW, most);
    (0..count).map(|frame| first + span * (frame as f64 / (count - 1) as f64)).collect()
}
