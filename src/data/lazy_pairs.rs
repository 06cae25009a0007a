//! Pairs that stay where they are kept, and may be larger than memory.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::ArrayD;

use super::Pairs;
use super::array::Array;
use super::element::Spool;
use super::formats::{self, Variable};
use super::pairs::NAMES;

/// The values that one of the [`parts`](LazyPairs::parts) holds.
const PART_VALUES: usize = 1 << 22;

/// Pairs that are read a few at a time: from a [`DataFile`](super::DataFile), from scratch space,
/// or from [`Pairs`].
#[derive(Clone)]
pub struct LazyPairs<'a> {
    pub(super) input: Array<'a>,
    pub(super) output: Option<Array<'a>>,
    pub(super) spread: Option<Array<'a>>,
    pub(super) points: Option<Array<'a>>,
}

impl<'a> From<&'a Pairs> for LazyPairs<'a> {
    fn from(pairs: &'a Pairs) -> Self {
        let lazy = |array: &'a ArrayD<f64>| Array::from(array.view());
        let [output, spread, points] =
            [&pairs.output, &pairs.spread, &pairs.points].map(|own| own.as_ref().map(lazy));
        Self { input: lazy(&pairs.input), output, spread, points }
    }
}

impl<'a> From<&LazyPairs<'a>> for LazyPairs<'a> {
    fn from(pairs: &Self) -> Self {
        pairs.clone()
    }
}

impl<'a> LazyPairs<'a> {
    fn arrays(&self) -> [Option<&Array<'a>>; 4] {
        [Some(&self.input), self.output.as_ref(), self.spread.as_ref(), self.points.as_ref()]
    }

    /// The arrays that hold something, under their names in a file.
    fn named(&self) -> impl Iterator<Item = (&'static str, &Array<'a>)> {
        izip!(NAMES, self.arrays())
            .filter_map(|(name, own)| Some((name, own.filter(|own| own.size() > 0)?)))
    }

    fn map(&self, change: impl Fn(Array<'a>) -> Result<Array<'a>>) -> Result<Self> {
        let [output, spread, points] = [&self.output, &self.spread, &self.points]
            .map(|own| own.clone().map(&change).transpose());
        Ok(Self {
            input: change(self.input.clone())?,
            output: output?,
            spread: spread?,
            points: points?,
        })
    }

    /// The samples of all `parts` in turn, kept in scratch space. There must be a part.
    pub fn join(parts: impl IntoIterator<Item = Result<Pairs>>) -> Result<Self> {
        let mut spools = [(); 4].map(|()| Spool::new());
        for part in parts {
            let part = part?;
            for (spool, array) in izip!(&mut spools, LazyPairs::from(&part).arrays()) {
                array.map_or(Ok(()), |array| spool.push(array))?;
            }
        }
        let [input, output, spread, points] = spools.map(Spool::finish);
        Ok(Self {
            input: input?.context("there are no samples")?,
            output: output?,
            spread: spread?,
            points: points?,
        })
    }

    /// The same pairs, copied to scratch space unless they are cheap to read in any order.
    pub(crate) fn made_direct(&self) -> Result<Self> {
        self.map(Array::made_direct)
    }

    /// The number of pairs.
    pub fn samples(&self) -> usize {
        self.input.shape()[0]
    }

    /// The number of points along each axis of space.
    pub fn extents(&self) -> &[usize] {
        &self.input.shape()[1..self.input.shape().len() - 1]
    }

    /// Reads some of the pairs.
    pub fn read(&self, samples: &[usize]) -> Result<Pairs> {
        let picked = self.map(|array| {
            let (samples, shape) = (samples.to_vec(), array.shape()[1..].to_vec());
            Ok(Array::stack(samples.len(), &shape, move |index| {
                array.clone().at(0, samples[index])
            }))
        });
        picked?.load()
    }

    /// Reads all of them, in parts of a size that depends only on their shape.
    pub fn parts(&self) -> impl Iterator<Item = Result<(Range<usize>, Pairs)>> {
        let size: usize = self.named().map(|(_, array)| array.size() / self.samples()).sum();
        let most = (PART_VALUES / size.max(1)).max(1);
        (0..self.samples()).step_by(most).map(move |first| {
            let samples = first..self.samples().min(first + most);
            Ok((samples.clone(), self.map(|array| Ok(array.sliced(0, samples.clone())))?.load()?))
        })
    }

    /// Reads all of them into memory.
    pub fn load(&self) -> Result<Pairs> {
        let [output, spread, points] = [&self.output, &self.spread, &self.points]
            .map(|own| own.as_ref().map(Array::load).transpose());
        Ok(Pairs { input: self.input.load()?, output: output?, spread: spread?, points: points? })
    }

    /// Writes the format that `path` ends in, or else an `.npz` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Pairs::check_name(path.as_ref())?;
        let variable = |(name, array): (&str, &Array<'a>)| {
            let shared = ["sample", "x", "y", "z"]
                .map(String::from)
                .into_iter()
                .take(1 + self.extents().len());
            let dimensions = shared.chain([format!("{name}_channel")]).collect();
            (name.to_owned(), Variable { dimensions, ..array.clone().into() })
        };
        formats::write(path.as_ref(), &self.named().map(variable).collect())
    }
}

impl std::fmt::Display for LazyPairs<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let is_cloud = self.points.is_some() && self.extents().len() == 1;
        let kind = if is_cloud { "a cloud of " } else { "" };
        let (extents, last) = (self.extents().iter().join(" x "), self.extents().len() + 1);
        let channels = self.named().map(|(name, array)| format!("{name} {}", array.shape()[last]));
        write!(
            f,
            "{} samples on {kind}{extents} points, with channels: {}",
            self.samples(),
            channels.format(", ")
        )
    }
}
