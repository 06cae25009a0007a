//! Problems and their solutions, on a grid, a structured mesh or a cloud of points.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use ndarray::{ArrayD, Axis, Dimension};

use super::formats::{ending, read_arrays};
use super::layout::{real_parts, take};
use super::{Arrays, Layout, numpy, write_atomically};

const NAMES: [&str; 4] = ["input", "output", "output_std", "points"];
/// A last axis this long in every array could as well be an axis of space.
const MANY_CHANNELS: usize = 16;

/// Inputs, and perhaps their solutions. Every array is `[sample, space..., channel]`, with one to
/// three axes of space. Frames in time are channels.
#[derive(Clone, Debug)]
pub struct Pairs {
    /// The problems. It has no channels if the points say everything.
    pub input: ArrayD<f64>,
    /// The solutions, or a prediction of them.
    pub output: Option<ArrayD<f64>>,
    /// For a prediction, its standard deviation.
    pub spread: Option<ArrayD<f64>>,
    /// Each point's coordinates. With one axis of space, they make the pairs a cloud.
    pub points: Option<ArrayD<f64>>,
}

impl Pairs {
    /// Pairs on a grid or a mesh.
    pub fn new(input: ArrayD<f64>, output: ArrayD<f64>) -> Self {
        Self { input, output: Some(output), spread: None, points: None }
    }

    /// Whether `path` is an `.npz` file of pairs, and so not a dataset in time.
    pub fn is_in(path: &Path) -> bool {
        let open = || zip::ZipArchive::new(std::fs::File::open(path).ok()?).ok();
        open().is_some_and(|archive| {
            let has = |name: &str| archive.index_for_name(&format!("{name}.npy")).is_some();
            (has("input") || has("output")) && !has("t")
        })
    }

    /// Reads an `.npz` or MAT v5 file with the arrays `input`, `output` and perhaps `points`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(path.as_ref(), &Layout::default())
    }

    /// Reads a file with the renamings, axes and selections of `layout`.
    pub fn open_as(path: &Path, layout: &Layout) -> Result<Self> {
        let read = || Self::arrange(read_arrays(std::fs::read(path)?)?, layout);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn arrange(mut arrays: Arrays, layout: &Layout) -> Result<Self> {
        for (new, old) in &layout.fields {
            ensure!(
                NAMES.contains(&&**new),
                "pairs have no '{new}'; say --field input={old} or output={old}"
            );
            let array = take(&mut arrays, old)?;
            arrays.insert(new.clone(), array);
        }
        let found = arrays.keys().join(", ");
        let mut parts =
            NAMES.map(|name| arrays.shift_remove(name).map(|array| real_parts(name, array)));
        if let Some(complex) = parts.iter().flatten().find(|parts| parts.len() > 1) {
            bail!("it is complex; save {} and {} as channels", complex[0].0, complex[1].0);
        }
        let [input, output, spread, points] =
            parts.each_mut().map(|part| Some(part.take()?.pop()?.1));
        let given = [&input, &output].into_iter().flatten().map(ArrayD::shape).collect_vec();
        ensure!(
            !given.is_empty() || points.is_some(),
            "it has no 'input' or 'output', only {found}; name them with --field input=NAME"
        );
        let shared = shared_axes(&given, points.as_ref(), &layout.axes)?;
        let fit = |name: &str, array: Option<ArrayD<f64>>| {
            array.map(|array| fitted(name, array, &shared, layout)).transpose()
        };
        let no_input = || ArrayD::zeros([&shared[..], &[0]].concat());
        let pairs = Self {
            input: fitted("input", input.unwrap_or_else(no_input), &shared, layout)?,
            output: fit("output", output)?,
            spread: fit("output_std", spread)?,
            points: fit("points", points)?,
        };
        let axes = pairs.points.as_ref().map_or(1, Self::channels);
        ensure!((1..=3).contains(&axes), "its points have {axes} coordinates, not 1 to 3");
        Ok(pairs)
    }

    /// Fails unless pairs can be saved under the name `path`.
    pub fn check_name(path: &Path) -> Result<()> {
        let is_other = ["npy", "nc", "mat", "csv", "h5"].contains(&ending(path).as_str());
        ensure!(!is_other, "cannot write pairs as {}; use .npz", path.display());
        Ok(())
    }

    /// Writes an `.npz` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Self::check_name(path.as_ref())?;
        let arrays =
            self.named().map(|(name, array)| (name.to_owned(), array.view())).collect_vec();
        write_atomically(path.as_ref(), |file| numpy::write_npz(file, &arrays))
    }

    /// The arrays that hold something, under their names in a file.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &ArrayD<f64>)> {
        let arrays =
            [Some(&self.input), self.output.as_ref(), self.spread.as_ref(), self.points.as_ref()];
        NAMES
            .into_iter()
            .zip(arrays)
            .filter_map(|(name, array)| Some((name, array.filter(|a| !a.is_empty())?)))
    }

    /// The number of pairs.
    pub fn samples(&self) -> usize {
        self.input.shape()[0]
    }

    /// The number of points along each axis of space.
    pub fn extents(&self) -> &[usize] {
        &self.input.shape()[1..self.input.ndim() - 1]
    }

    /// The channels of one of the arrays.
    pub fn channels(array: &ArrayD<f64>) -> usize {
        array.shape()[array.ndim() - 1]
    }

    /// The points, if they are a cloud.
    pub fn cloud(&self) -> Option<&ArrayD<f64>> {
        self.points.as_ref().filter(|points| points.ndim() == 3)
    }

    /// The solutions, which must be there.
    pub fn solutions(&self) -> Result<&ArrayD<f64>> {
        self.output.as_ref().context("there is no array 'output'; name it with --field output=NAME")
    }

    /// Some of the pairs.
    pub fn subset(&self, samples: &[usize]) -> Self {
        let pick =
            |array: &ArrayD<f64>| array.select(Axis(0), samples).as_standard_layout().into_owned();
        Self {
            input: pick(&self.input),
            output: self.output.as_ref().map(pick),
            spread: self.spread.as_ref().map(pick),
            points: self.points.as_ref().map(pick),
        }
    }

    /// Fails unless every value of the arrays called `names` is finite.
    pub fn check_finite(&self, names: &[&str]) -> Result<()> {
        for (name, array) in self.named().filter(|(name, _)| names.contains(name)) {
            if let Some(at) = array.iter().position(|value| !value.is_finite()) {
                let sample = at / (array.len() / self.samples());
                bail!(
                    "'{name}' of sample {sample} holds a value that is not finite; fill it or drop the sample"
                );
            }
        }
        Ok(())
    }
}

/// The axes before the channels, from the shapes of the input and the output.
fn shared_axes(
    given: &[&[usize]],
    points: Option<&ArrayD<f64>>,
    axes: &[String],
) -> Result<Vec<usize>> {
    const FORM: &str = "(sample, space..., channel)";
    let longest =
        given.iter().copied().chain(points.map(ArrayD::shape)).max_by_key(|shape| shape.len());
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

/// `array` with an axis of channels, cut to the selections, in row-major order.
fn fitted(
    name: &str,
    mut array: ArrayD<f64>,
    shared: &[usize],
    layout: &Layout,
) -> Result<ArrayD<f64>> {
    if array.shape() == shared {
        array.insert_axis_inplace(Axis(shared.len()));
    }
    ensure!(
        array.raw_dim().slice().split_last().is_some_and(|(_, own)| own == shared),
        "'{name}' has shape {:?}, but the samples and space of the others are {shared:?}; the \
         channels must come last",
        array.shape()
    );
    // Selections number the axes sample, t, x and y.
    for (axis, number) in (0..shared.len()).zip([0, 2, 3]) {
        array.slice_axis_inplace(Axis(axis), layout.slice(number, shared[axis])?);
    }
    Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
}

impl std::fmt::Display for Pairs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.cloud().is_some() { "a cloud of " } else { "" };
        let extents = self.extents().iter().join(" x ");
        let channels =
            self.named().map(|(name, array)| format!("{name} {}", Self::channels(array)));
        write!(
            f,
            "{} samples on {kind}{extents} points, with channels: {}",
            self.samples(),
            channels.format(", ")
        )
    }
}
