//! Problems and their solutions, on a grid, a structured mesh or a cloud of points.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, Axis};

use super::formats::ending;
use super::{DataFile, Layout, LazyPairs, is_table};

pub(super) const NAMES: [&str; 4] = ["input", "output", "output_std", "points"];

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

    /// Reads a file with the arrays `input`, `output` and perhaps `points`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(path.as_ref(), &Layout::default())
    }

    /// Reads a file with the renamings, axes and selections of `layout`.
    pub fn open_as(path: &Path, layout: &Layout) -> Result<Self> {
        DataFile::open(path)?.pairs(layout)?.load()
    }

    /// Fails unless pairs can be saved under the name `path`.
    pub fn check_name(path: &Path) -> Result<()> {
        let is_other = ending(path) == "npy" || is_table(path);
        ensure!(!is_other, "cannot write pairs as {}; use .npz, .h5, .nc or .mat", path.display());
        Ok(())
    }

    /// Writes the format that `path` ends in, or else an `.npz` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        LazyPairs::from(self).save(path)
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
}

impl std::fmt::Display for Pairs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        LazyPairs::from(self).fmt(f)
    }
}
