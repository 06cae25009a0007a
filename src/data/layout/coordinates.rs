//! Finds and checks the coordinates of each axis.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, izip};

use super::{Axis, Layout, real_parts};
use crate::data::dataset::mean_step;
use crate::data::formats::{Contents, Variable, short_name};
use crate::progress::Progress;

/// What is known of one axis's coordinates before the fields are seen.
#[derive(Clone)]
pub(super) enum Coordinates {
    Listed { name: String, values: Vec<f64>, attributes: BTreeMap<String, String> },
    Regular { start: f64, step: f64 },
    Unknown,
}

/// The values of a vector, or of an array that changes along one axis only, as a mesh grid or each
/// sample's own copy does.
pub(super) fn vector(name: &str, variable: &Variable<'static>) -> Result<Option<Vec<f64>>> {
    let parts = real_parts(name, variable.clone())?;
    ensure!(parts.len() == 1, "the coordinates '{name}' are complex");
    let (array, shape) = (&parts[0].1, parts[0].1.shape());
    if array.long_axes() <= 1 || array.size() == 0 {
        return array.values().map(Some);
    }
    for axis in shape.iter().positions(|&extent| extent > 1) {
        let others = (0..shape.len()).rev().filter(|&other| other != axis);
        let line = others.fold(array.clone(), |line, other| line.at(other, 0)).values()?;
        let run: usize = shape[axis + 1..].iter().product();
        let expected = line.iter().flat_map(|value| std::iter::repeat_n(value, run)).cycle();
        let is_same = array
            .blocks()
            .process_results(|all| izip!(all.flatten(), expected).all(|(a, b)| a == *b))?;
        if is_same && !line.iter().all_equal() {
            return Ok(Some(line));
        }
    }
    Ok(None)
}

/// The array that holds the coordinates of a named `dimension`.
pub(super) fn of_dimension<'a>(contents: &'a Contents, dimension: &str) -> Option<&'a str> {
    let along = contents.variables.iter().filter(|(_, own)| own.dimensions == [dimension]);
    let axes = along.filter_map(|(name, _)| Some((&**name, Axis::called(short_name(name))?)));
    // A z along another axis is a height over it.
    let axes = axes.filter(|&(_, axis)| axis != Axis::Z || Axis::called(dimension).is_none());
    let other = || axes.min_by_key(|&(_, axis)| axis == Axis::Z).map(|(name, _)| name);
    contents.find(dimension).ok().or_else(other)
}

/// The axis that a dimension's name or its coordinates say it is.
pub(super) fn axis_of_dimension(contents: &Contents, dimension: &str) -> Option<Axis> {
    let name = of_dimension(contents, dimension);
    let attribute = |key: &str| contents.variables[name?].attributes.get(key).map(String::as_str);
    let is_time = attribute("units").filter(|units| units.contains(" since ")).map(|_| "t");
    let clues = [
        Some(dimension),
        name.map(short_name),
        attribute("axis"),
        attribute("standard_name"),
        is_time,
    ];
    let clues = clues.into_iter().flatten();
    // Levels that are unevenly spaced cannot be an axis of space.
    let is_even = || {
        let values = name.and_then(|name| vector(name, &contents.variables[name]).ok()?);
        values.is_none_or(|values| check(Axis::Z, &values).is_ok())
    };
    let level = || (clues.clone().any(Axis::is_vertical) && is_even()).then_some(Axis::Z);
    clues.clone().filter_map(Axis::called).find(|&axis| axis != Axis::Z).or_else(level)
}

impl Coordinates {
    /// The name of the array that lists them.
    pub fn array(&self) -> Option<&str> {
        if let Self::Listed { name, .. } = self { Some(name) } else { None }
    }

    /// Those of `axis`: as the user says, or in the array `usual`, or under one of the axis's names.
    pub fn find(
        layout: &Layout,
        contents: &Contents,
        axis: Axis,
        usual: Option<&str>,
    ) -> Result<Self> {
        let listed = |name: &str| {
            let (name, variable) = (contents.find(name)?.to_owned(), contents.get(name)?);
            let attributes = variable.attributes.clone();
            anyhow::Ok(vector(&name, variable)?.map(|values| Self::Listed {
                name,
                values,
                attributes,
            }))
        };
        if let Some(name) = layout.given(axis).or(usual) {
            if let Some((Ok(start), Ok(step))) =
                name.split_once(':').map(|(a, b)| (a.parse(), b.parse()))
            {
                return Ok(Self::Regular { start, step });
            }
            let Some(listed) = listed(name)? else {
                bail!("the coordinates '{name}' must be a vector")
            };
            return Ok(listed);
        }
        let is_picked = |name: &str| {
            layout.fields.iter().any(|(_, own)| contents.find(own).is_ok_and(|own| own == name))
        };
        for usual in axis.names() {
            let names = contents
                .variables
                .keys()
                .filter(|name| short_name(name).eq_ignore_ascii_case(usual));
            for name in names
                .filter(|name| !is_picked(name))
                .sorted_by_key(|name| short_name(name) != *usual)
            {
                let variable = &contents.variables[name];
                let may_be = variable.imaginary.is_none()
                    || (variable.real.long_axes() <= 1 && axis != Axis::Z);
                if let Some(listed) = may_be.then(|| listed(name)).transpose()?.flatten() {
                    return Ok(listed);
                }
                // A capital T over space and time is a temperature.
                ensure!(
                    axis != Axis::T || short_name(name) == "T",
                    "the times '{name}' differ between samples; save those that share them apart"
                );
            }
        }
        Ok(Self::Unknown)
    }

    /// All of them, now that the axis is known to have `extent`. `spare` are the unused arrays.
    pub fn complete<'a>(
        &self,
        axis: Axis,
        extent: usize,
        mut spare: impl Iterator<Item = (&'a String, &'a Variable<'static>)>,
        progress: &dyn Progress,
    ) -> Result<Vec<f64>> {
        let (start, step) = match *self {
            Self::Listed { ref values, ref name, .. } => {
                ensure!(
                    values.len() == extent,
                    "'{name}' has {} values for the {extent} points of {axis}",
                    values.len()
                );
                return Ok(values.clone());
            }
            Self::Regular { start, step } => (start, step),
            Self::Unknown => {
                if let Some((likely, _)) =
                    spare.find(|(_, own)| own.real.size() == extent && extent > 1)
                {
                    bail!(
                        "it has no '{axis}'; say --coord {axis}={likely}, or --coord {axis}=START:STEP"
                    );
                }
                progress.note(&format!(
                    "no coordinates for the {extent} points of {axis}: taking 0, 1, 2, ... \
                     (set them with --coord {axis}=START:STEP)"
                ));
                (0.0, 1.0)
            }
        };
        Ok((0..extent).map(|index| start + step * index as f64).collect())
    }
}

/// Fails unless times keep to one direction, and space also to one step.
pub(super) fn check(axis: Axis, values: &[f64]) -> Result<()> {
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "{axis} holds a value that is not finite"
    );
    let step = mean_step(values);
    if axis == Axis::T {
        if let Some(at) =
            values.windows(2).position(|pair| (pair[1] - pair[0]) * step.signum() <= 0.0)
        {
            let cause = if values[at] == values[at + 1] { "repeats" } else { "follows" };
            bail!(
                "times must increase, but t[{}] = {} {cause} {}",
                at + 1,
                values[at + 1],
                values[at]
            );
        }
        return Ok(());
    }
    ensure!(
        !values.iter().all_equal(),
        "{axis} is constant, and needs at least two different values"
    );
    // Loose enough for coordinates that were rounded to a few digits.
    let is_near = |&i: &usize| (values[i] - values[0] - step * i as f64).abs() <= 0.02 * step.abs();
    if let Some(at) = (0..values.len()).find(|i| !is_near(i)) {
        bail!("{axis} is not evenly spaced at {axis}[{at}] = {}; resample the data", values[at]);
    }
    Ok(())
}
