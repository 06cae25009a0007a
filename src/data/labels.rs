//! What a file calls its axes and fields, and their units.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use indexmap::IndexMap;
use ndarray::{ArrayD, ArrayViewD, Slice};
use serde::{Deserialize, Serialize};

use super::Grid;
use super::layout::Axis;

/// Names and attributes that are carried from an input to the results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    /// Each axis (`sample`, `t`, `x`, `y` or `z`) with its name, in the file's order.
    pub axes: Vec<(String, String)>,
    /// The attributes, such as `units`, of each axis, field and map.
    pub attributes: BTreeMap<String, BTreeMap<String, String>>,
    /// The axes that descend in the file. They ascend once read, and descend again when written.
    #[serde(default)]
    pub descending: Vec<String>,
    /// The name of each sample. It is empty if they have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// For each point of space in row-major order, whether the array `mask` says that it does not
    /// exist. It is empty if there was no such array.
    #[serde(skip)]
    pub masked: Vec<bool>,
    /// The arrays over space alone, which an equation may name as inputs. Each has a value for each
    /// point, in row-major order.
    #[serde(skip)]
    pub maps: IndexMap<String, Vec<f64>>,
}

/// A `slice` along one `axis` of some `values` over the space of `grid`, or none if they do not fit.
fn sliced<T: Copy>(values: &[T], grid: &Grid, axis: usize, slice: Slice) -> Vec<T> {
    ArrayViewD::from_shape(grid.points(), values).map_or(Vec::new(), |all| {
        all.slice_axis(ndarray::Axis(axis), slice).iter().copied().collect()
    })
}

fn date(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim().trim_end_matches("UTC").trim_end();
    let with_zone = DateTime::parse_from_rfc3339(text).map(|date| date.naive_utc());
    let text = text.replace('T', " ").replace('/', "-");
    let forms = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
    let with_time = forms.iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let date =
        with_zone.ok().or(with_time).or(text.parse::<NaiveDate>().ok().map(NaiveDateTime::from));
    // 01/02/03 could be any of three days.
    date.filter(|_| text.split('-').next().is_some_and(|year| year.len() == 4))
}

impl Labels {
    /// The file's name for `axis`.
    pub fn name<'a>(&'a self, axis: &'a str) -> &'a str {
        self.axes.iter().find(|(own, _)| own == axis).map_or(axis, |(_, name)| name)
    }

    /// The names of `count` samples, if it has that many.
    pub fn sample_names(&self, count: usize) -> Option<&[String]> {
        Some(&self.samples[..]).filter(|names| names.len() == count && count > 0)
    }

    /// The labels of the `kept` ones among `count` samples.
    pub fn of_samples(&self, kept: Range<usize>, count: usize) -> Self {
        let samples = self.sample_names(count).map_or(Vec::new(), |names| names[kept].to_vec());
        Self { samples, ..self.clone() }
    }

    /// [`masked`](Self::masked) as `[space...]`, if it has a flag for each point of `grid`.
    pub(super) fn mask_on(&self, grid: &Grid) -> Option<ArrayD<bool>> {
        ArrayD::from_shape_vec(grid.points(), self.masked.clone()).ok()
    }

    /// Those that still hold for this many samples on `grid`.
    pub(super) fn fitted(&self, samples: usize, grid: &Grid) -> Self {
        let mut labels = self.of_samples(0..samples, samples);
        let points: usize = grid.points().iter().product();
        if labels.masked.len() != points {
            labels.masked.clear();
        }
        labels.maps.retain(|_, map| map.len() == points);
        labels
    }

    /// Those for a `slice` along one `axis` of the space of `grid`.
    pub(super) fn sliced(&self, grid: &Grid, axis: usize, slice: Slice) -> Self {
        let mut labels = self.clone();
        labels.masked = sliced(&self.masked, grid, axis, slice);
        labels.maps.values_mut().for_each(|map| *map = sliced(map, grid, axis, slice));
        labels.maps.retain(|_, map| !map.is_empty());
        labels
    }

    /// The axis of space, 0 to 2, that files commonly call `name`, as they do `latitude`.
    pub fn axis_of_space(name: &str) -> Option<usize> {
        let called = if Axis::is_vertical(name) { Axis::Z } else { Axis::called(name)? };
        Axis::SPACE.into_iter().position(|axis| axis == called)
    }

    pub(super) fn attribute(&self, owner: &str, key: &str) -> Option<&str> {
        self.attributes.get(owner)?.get(key).map(String::as_str)
    }

    /// Sets an attribute that `owner` does not have yet.
    pub(super) fn suggest(&mut self, owner: &str, key: &str, value: &str) {
        let attributes = self.attributes.entry(owner.to_owned()).or_default();
        attributes.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }

    /// Fails if both give units for something, and those differ. Times may differ in their origin.
    pub fn check_same_units(&self, other: &Labels) -> Result<()> {
        for owner in self.attributes.keys() {
            let units = [self, other].map(|labels| labels.attribute(owner, "units"));
            if let [Some(ours), Some(theirs)] = units.map(|units| units?.split(" since ").next()) {
                ensure!(ours == theirs, "{owner} is in {ours} in one and in {theirs} in the other");
            }
        }
        Ok(())
    }

    /// A time that is written as a number or an ISO date.
    pub fn time(&self, text: &str) -> Result<f64> {
        if let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) {
            return Ok(number);
        }
        let moment =
            date(text).with_context(|| format!("'{text}' is not a number or an ISO date"))?;
        let units = self.attribute("t", "units").and_then(|units| units.split_once(" since "));
        let (unit, origin) = units.and_then(|(unit, origin)| Some((unit, date(origin)?))).context(
            "dates need a grid whose times have units such as 'days since 2000-01-01'; give numbers",
        )?;
        let calendar = self.attribute("t", "calendar").unwrap_or("standard");
        ensure!(
            calendar == "standard" || calendar.ends_with("gregorian"),
            "dates do not suit the {calendar} calendar; give numbers"
        );
        let seconds = match unit.trim().to_lowercase().trim_end_matches('s') {
            "second" => 1.0,
            "minute" => 60.0,
            "hour" => 3600.0,
            "day" => 86400.0,
            _ => bail!("dates cannot be turned into {unit}; give numbers"),
        };
        Ok((moment - origin).as_seconds_f64() / seconds)
    }
}
