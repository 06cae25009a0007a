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
    // In a section, a z is just the other axis.
    let known =
        |axis: &GridAxis| Labels::axis_of_space(&axis.name).filter(|&own| own < axes.len().max(2));
    ensure!(
        axes.len() <= AXIS_NAMES.len()
            && axes.iter().map(|axis| known(axis).ok_or(&axis.name)).all_unique(),
        "--grid is given once for each axis of space, and there are one to three"
    );
    let points = axes.iter().fold(1, |points, axis| axis.count.saturating_mul(points));
    ensure!(points <= MOST_POINTS, "--grid has over {MOST_POINTS} points; take fewer");
    // An unusual name takes the first axis that the others leave.
    let mut unusual = axes.iter().filter(|axis| known(axis).is_none());
    let axes = (0..AXIS_NAMES.len()).filter_map(|number| {
        axes.iter().find(|axis| known(axis) == Some(number)).or_else(|| unusual.next())
    });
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
