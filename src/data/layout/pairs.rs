//! A file's arrays as pairs.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use ndarray::ArrayD;

use super::{Axis, Layout, real_parts};
use crate::data::LazyPairs;
use crate::data::array::Array;
use crate::data::formats::Contents;
use crate::data::pairs::NAMES;

/// A last axis this long in every array could as well be an axis of space.
const MANY_CHANNELS: usize = 16;

impl Layout {
    /// Whether `contents` are pairs, by their names or by what the options make of them.
    pub(in crate::data) fn finds_pairs(&self, contents: &Contents) -> bool {
        let has = |name: &str| contents.find(name).is_ok();
        if !self.fields.is_empty() {
            return NAMES[..2].iter().all(|name| self.fields.iter().any(|(new, _)| new == name));
        }
        let is_in_time = has("t") || self.axes.iter().any(|axis| axis == "t");
        (has("input") || has("output")) && self.coordinates.is_empty() && !is_in_time
    }

    pub(in crate::data) fn pairs(&self, contents: &Contents) -> Result<LazyPairs<'static>> {
        for (new, old) in &self.fields {
            ensure!(
                NAMES.contains(&&**new),
                "pairs have no '{new}'; say --field input={old} or output={old}"
            );
        }
        let array = |name: &str| {
            let is_renamed = self.fields.iter().any(|(_, old)| old == name);
            let variable = match self.fields.iter().rfind(|(new, _)| new == name) {
                Some((_, old)) => Some(contents.get(old)?),
                None => contents.get(name).ok().filter(|_| !is_renamed),
            };
            let Some(variable) = variable else { return Ok(None) };
            match &real_parts(name, variable.clone())?[..] {
                [(real, _), (imaginary, _)] => {
                    bail!("it is complex; save {real} and {imaginary} as channels")
                }
                parts => Ok(Some(parts[0].1.clone())),
            }
        };
        let [input, output, spread, points] = NAMES.map(array);
        let (input, output, spread, points) = (input?, output?, spread?, points?);
        let given = [&input, &output].into_iter().flatten().map(Array::shape).collect_vec();
        ensure!(
            !given.is_empty() || points.is_some(),
            "it has no 'input' or 'output', only {}; name them with --field input=NAME",
            contents.names()
        );
        let shared = shared_axes(&given, points.as_ref(), &self.axes)?;
        let fit = |name: &str, array: Option<Array<'static>>| {
            array.map(|array| self.fitted(name, array, &shared)).transpose()
        };
        let no_input = || Array::owning(ArrayD::zeros([&shared[..], &[0]].concat()));
        let pairs = LazyPairs {
            input: self.fitted("input", input.unwrap_or_else(no_input), &shared)?,
            output: fit("output", output)?,
            spread: fit("output_std", spread)?,
            points: fit("points", points)?,
        };
        let axes = pairs.points.as_ref().map_or(1, |points| points.shape()[shared.len()]);
        ensure!((1..=3).contains(&axes), "its points have {axes} coordinates, not 1 to 3");
        Ok(pairs)
    }

    /// `array` with an axis of channels, cut to the selections.
    fn fitted(
        &self,
        name: &str,
        mut array: Array<'static>,
        shared: &[usize],
    ) -> Result<Array<'static>> {
        if array.shape() == shared {
            array = array.repeated(shared.len(), 1);
        }
        ensure!(
            array.shape().split_last().is_some_and(|(_, own)| own == shared),
            "'{name}' has shape {:?}, but the samples and space of the others are {shared:?}; the \
             channels must come last",
            array.shape()
        );
        for (place, axis) in (0..shared.len()).zip([Axis::Sample, Axis::X, Axis::Y, Axis::Z]) {
            array = array.sliced(place, self.kept(axis, shared[place])?);
        }
        Ok(array)
    }
}

/// The axes before the channels, from the shapes of the input and the output.
fn shared_axes(
    given: &[&[usize]],
    points: Option<&Array<'_>>,
    axes: &[String],
) -> Result<Vec<usize>> {
    const FORM: &str = "(sample, space..., channel)";
    let longest =
        given.iter().copied().chain(points.map(Array::shape)).max_by_key(|shape| shape.len());
    let longest = longest.context("it holds nothing")?;
    let mut count = longest.len().saturating_sub(1).max(2);
    if !axes.is_empty() {
        count = axes.len() - usize::from(axes[axes.len() - 1] == "channel");
        let in_order = axes[..count].iter().eq(["sample", "x", "y", "z"].iter().take(count));
        ensure!(in_order, "the axes of pairs are sample,x[,y[,z]][,channel], in that order");
    } else if let ([_, _, last], None) = (longest, points) {
        ensure!(
            *last < MANY_CHANNELS || given.iter().any(|shape| *shape != longest),
            "the shape {longest:?} can be read in two ways; say which with --axes sample,x,y or \
             --axes sample,x,channel"
        );
    }
    ensure!(
        (2..=4).contains(&count) && count <= longest.len() && !longest.contains(&0),
        "it has an array of shape {longest:?}; expected {FORM} with 1 to 3 axes of space"
    );
    Ok(longest[..count].to_vec())
}
