//! The grid that `--grid` describes.

use anyhow::{Context as _, Result, ensure};
use fieldwright::data::{AXIS_NAMES, Labels};
use itertools::{Itertools, izip};

const MOST_POINTS: usize = 1 << 24;

/// One axis, written `NAME=START:STOP:COUNT`.
#[derive(Clone)]
pub struct GridAxis {
    name: String,
    ends: [f64; 2],
    count: usize,
}

impl std::str::FromStr for GridAxis {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write AXIS=START:STOP:COUNT, as in x=0:1:101";
        let (name, range) = text.split_once('=').context(FORM)?;
        let (start, stop, count) = range.split(':').map(str::trim).collect_tuple().context(FORM)?;
        let ends = [start.parse::<f64>().ok().context(FORM)?, stop.parse().ok().context(FORM)?];
        let (name, count) = (name.trim().to_owned(), count.parse().ok().context(FORM)?);
        ensure!(!name.is_empty() && (ends[1] - ends[0]).is_finite(), FORM);
        ensure!(ends[0] != ends[1] && count > 1, "an axis needs at least two different points");
        let is_time = ["t", "time"].contains(&&*name.to_lowercase());
        ensure!(!is_time, "the grid is of space; give its times with --times");
        Ok(Self { name, ends, count })
    }
}

/// The ascending coordinates along each of the `axes`, and their names and directions.
pub fn space(axes: &[GridAxis]) -> Result<(Vec<Vec<f64>>, Labels)> {
    let known = |axis: &GridAxis| Labels::axis_of_space(&axis.name);
    ensure!(
        axes.len() <= AXIS_NAMES.len()
            && axes.iter().map(|axis| known(axis).ok_or(&axis.name)).all_unique(),
        "--grid is given once for each axis of space, and there are one or two"
    );
    let points = axes.iter().fold(1, |points, axis| axis.count.saturating_mul(points));
    ensure!(points <= MOST_POINTS, "--grid has over {MOST_POINTS} points; take fewer");
    // An unusual name takes the axis that the other leaves.
    let axes = axes.iter().sorted_by_key(|axis| known(axis).map_or(1, |number| 2 * number));
    let (mut space, mut labels) = (Vec::new(), Labels::default());
    for (axis, &GridAxis { ref name, ends: [start, stop], count }) in izip!(AXIS_NAMES, axes) {
        labels.axes.push((axis.to_owned(), name.clone()));
        labels.descending.extend((stop < start).then(|| axis.to_owned()));
        let point = |index: usize| {
            let share = index as f64 / (count - 1) as f64;
            (1.0 - share) * start.min(stop) + share * start.max(stop)
        };
        space.push((0..count).map(point).collect());
    }
    Ok((space, labels))
}
