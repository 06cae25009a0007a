//! A dataset that stays where it is kept, and may be larger than memory.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};
use ndarray::ArrayD;

use super::array::Array;
use super::element::Spool;
use super::formats::{self, Variable, Variables, ending, is_netcdf};
use super::{AXIS_NAMES, Dataset, Grid, Labels, is_table, table};

/// Trajectories that are read piece by piece: from a [`DataFile`](super::DataFile), from scratch
/// space, or from a [`Dataset`].
#[derive(Clone)]
pub struct LazyDataset<'a> {
    /// The grid that all trajectories share.
    pub grid: Grid,
    /// The fields' names.
    pub fields: Vec<String>,
    /// The names and units that its file gave.
    pub labels: Labels,
    /// These three have the axes that they have in a [`Dataset`].
    pub(super) values: Array<'a>,
    pub(super) spread: Option<Array<'a>>,
    pub(super) draws: Option<Array<'a>>,
}

impl<'a> From<&'a Dataset> for LazyDataset<'a> {
    fn from(data: &'a Dataset) -> Self {
        let lazy = |array: &'a ArrayD<f64>| Array::from(array.view());
        Self {
            grid: data.grid.clone(),
            fields: data.fields.clone(),
            labels: data.labels.clone(),
            values: lazy(&data.values),
            spread: data.spread.as_ref().map(lazy),
            draws: data.draws.as_ref().map(lazy),
        }
    }
}

impl<'a> From<&'a Dataset> for Option<LazyDataset<'a>> {
    fn from(data: &'a Dataset) -> Self {
        Some(data.into())
    }
}

impl<'a> From<&LazyDataset<'a>> for Option<LazyDataset<'a>> {
    fn from(data: &LazyDataset<'a>) -> Self {
        Some(data.clone())
    }
}

impl<'a> From<&LazyDataset<'a>> for LazyDataset<'a> {
    fn from(data: &Self) -> Self {
        data.clone()
    }
}

impl<'a> LazyDataset<'a> {
    /// The samples of all `parts` in turn, kept in scratch space. There must be a part.
    pub fn join(parts: impl IntoIterator<Item = Result<Dataset>>) -> Result<Self> {
        let (mut spools, mut outline) = ([(); 3].map(|()| Spool::new()), None);
        let mut names = Vec::new();
        for part in parts {
            let part = part?;
            names.extend_from_slice(part.labels.sample_names(part.samples()).unwrap_or_default());
            let LazyDataset { grid, fields, labels, values, spread, draws } = (&part).into();
            for (spool, array) in izip!(&mut spools, [Some(values), spread, draws]) {
                array.map_or(Ok(()), |array| spool.push(&array))?;
            }
            outline = Some((grid, fields, labels));
        }
        let [values, spread, draws] = spools.map(Spool::finish);
        let ((grid, fields, labels), values) =
            outline.zip(values?).context("there are no samples")?;
        let labels = Labels { samples: names, ..labels }.fitted(values.shape()[0], &grid);
        Ok(Self { grid, fields, labels, values, spread: spread?, draws: draws? })
    }

    /// The number of trajectories.
    pub fn samples(&self) -> usize {
        self.values.shape()[0]
    }

    /// The number of values in one trajectory.
    pub fn trajectory_size(&self) -> usize {
        self.values.shape()[1..].iter().product()
    }

    /// Reads one trajectory's values, in row-major order.
    pub fn trajectory(&self, sample: usize) -> Result<Vec<f64>> {
        self.values.clone().at(0, sample).values()
    }

    /// The same fields with other values, on `grid`.
    pub(super) fn like(&self, grid: Grid, values: Array<'a>) -> Self {
        let (fields, labels) = (self.fields.clone(), self.labels.fitted(values.shape()[0], &grid));
        Self { grid, fields, labels, values, spread: None, draws: None }
    }

    /// The values of some trajectories.
    pub fn subset(&self, samples: Range<usize>) -> Self {
        let part = self.like(self.grid.clone(), self.values.clone().sliced(0, samples.clone()));
        Self { labels: self.labels.of_samples(samples, self.samples()), ..part }
    }

    /// The same data, in which the points that are `masked` do not exist either and hold NaN. There
    /// is a flag for each point of space as in [`Labels::masked`], or none.
    pub fn with_mask(mut self, masked: &[bool]) -> Self {
        if masked.is_empty() {
            return self;
        }
        let mask = ArrayD::from_shape_vec(self.grid.points(), masked.to_vec());
        let mut mask = mask.expect("there is a flag for each point");
        if let Some(own) = self.labels.mask_on(&self.grid) {
            mask |= &own;
        }
        self.labels.masked = mask.iter().copied().collect();
        let blanked = |array: Array<'a>| array.blanked(mask.clone());
        let (spread, draws) = (self.spread.map(blanked), self.draws.map(blanked));
        Self { values: blanked(self.values), spread, draws, ..self }
    }

    /// The array `mask` that a file gets, unless a field has that name.
    fn written_mask(&self) -> Option<Array<'static>> {
        let is_free = !self.fields.iter().any(|field| field == "mask");
        let mask = self.labels.mask_on(&self.grid).filter(|_| is_free)?;
        Some(Array::owning(mask.mapv(|is_masked| f64::from(!is_masked))))
    }

    /// Some frames of every trajectory.
    pub fn frames(&self, kept: Range<usize>) -> Self {
        let grid = Grid { times: self.grid.times[kept.clone()].to_vec(), ..self.grid.clone() };
        self.like(grid, self.values.clone().sliced(1, kept))
    }

    /// Its first trajectories, or the first frames of the first, with about `most` values at most.
    pub fn head(&self, most: usize) -> Self {
        let (size, frames) = (self.trajectory_size(), self.grid.times.len());
        let head = self.subset(0..(most / size).clamp(1, self.samples()));
        head.frames(0..(most / (size / frames)).max(16).min(frames))
    }

    /// Reads all of it into memory.
    pub fn load(&self) -> Result<Dataset> {
        Ok(Dataset {
            grid: self.grid.clone(),
            fields: self.fields.clone(),
            labels: self.labels.clone(),
            values: self.values.load()?,
            spread: self.spread.as_ref().map(Array::load).transpose()?,
            draws: self.draws.as_ref().map(Array::load).transpose()?,
        })
    }

    /// Its coordinates, fields and maps as a file holds them, with axes that descend if its source's did.
    /// With `as_labelled` they also have the source's names and order.
    fn variables(&self, as_labelled: bool) -> Result<Variables<'a>> {
        let Self { grid, labels, .. } = self;
        let name = |axis: &str| if as_labelled { labels.name(axis) } else { axis }.to_owned();
        let attributes = |owner: &str| labels.attributes.get(owner).cloned().unwrap_or_default();
        let (mut variables, mut flipped) = (Variables::new(), Vec::new());
        let axes = izip!(
            ["t"].into_iter().chain(AXIS_NAMES),
            [&grid.times].into_iter().chain(&grid.space)
        );
        for (axis, values) in axes.clone() {
            let mut real = Array::owning(ndarray::arr1(values).into_dyn());
            if labels.descending.iter().any(|own| own == axis) && values.is_sorted() {
                real = real.flipped(0);
                flipped.push(axis);
            }
            let (dimensions, attributes) = (vec![name(axis)], attributes(axis));
            variables.insert(name(axis), Variable { dimensions, attributes, ..real.into() });
        }
        let place = |axis: &str| {
            labels.axes.iter().position(|(own, _)| own == axis).filter(|_| as_labelled)
        };
        let names = labels.sample_names(self.samples());
        if let Some(names) = names {
            variables.insert(name("sample"), Variable::of_names(names, name("sample")));
        }
        let over_space = |array: Array<'static>| {
            let own = &AXIS_NAMES[..grid.space.len()];
            let descending = own.iter().positions(|axis| flipped.contains(axis));
            let order = (0..own.len()).sorted_by_key(|&i| place(own[i])).collect_vec();
            let dimensions = order.iter().map(|&i| name(own[i])).collect();
            Variable { dimensions, ..descending.fold(array, Array::flipped).permuted(order).into() }
        };
        variables.extend(self.written_mask().map(|mask| ("mask".to_owned(), over_space(mask))));
        let lacks_samples = self.samples() == 1
            && names.is_none()
            && place("t").is_some()
            && place("sample").is_none();
        for (suffix, array) in [
            ("", Some(&self.values)),
            ("_std", self.spread.as_ref()),
            ("_draws", self.draws.as_ref()),
        ] {
            let Some(mut array) = array.cloned() else { continue };
            let outer = &["sample", "draw"][..1 + usize::from(suffix == "_draws")];
            let mut own =
                outer.iter().copied().chain(axes.clone().map(|(axis, _)| axis)).collect_vec();
            for place in own.iter().positions(|axis| flipped.contains(axis)) {
                array = array.flipped(place);
            }
            if lacks_samples {
                (array, _) = (array.at(0, 0), own.remove(0));
            }
            let order = (0..own.len()).sorted_by_key(|&i| place(own[i])).collect_vec();
            for (index, field) in self.fields.iter().enumerate() {
                let real = array.clone().at(own.len(), index).permuted(order.clone());
                let mut attributes = attributes(field);
                attributes.retain(|key, _| suffix.is_empty() || key == "units");
                let dimensions = order.iter().map(|&i| name(own[i])).collect();
                variables.insert(
                    format!("{field}{suffix}"),
                    Variable { dimensions, attributes, ..real.into() },
                );
            }
        }
        let arrays = 1 + self.spread.iter().chain(&self.draws).count();
        let others = usize::from(names.is_some()) + usize::from(self.written_mask().is_some());
        ensure!(
            variables.len() == grid.extents().len() + others + arrays * self.fields.len(),
            "a field has the name of an axis; rename it with --field NEW=OLD"
        );
        for (name, values) in &labels.maps {
            let Ok(map) = ArrayD::from_shape_vec(grid.points(), values.clone()) else { continue };
            let map = Variable { attributes: attributes(name), ..over_space(Array::owning(map)) };
            variables.entry(name.clone()).or_insert(map);
        }
        Ok(variables)
    }

    /// Writes the format that `path` ends in, or else an `.npz` file. An `.npy` file gets the only
    /// field's values, and a table a row for each point that has a value. Neither holds maps.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Dataset::check_name(path, self.fields.len())?;
        if is_table(path) {
            return table::write(path, self);
        }
        let mut written = self.clone();
        if ending(path) == "npy" {
            (written.spread, written.draws) = (None, None);
            written.labels.maps.clear();
        }
        let variables = written.variables(is_netcdf(path));
        let variables = variables.with_context(|| format!("cannot write {}", path.display()))?;
        formats::write(path, &variables)
    }
}

impl std::fmt::Display for LazyDataset<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (fields, frames) = (self.fields.join(", "), self.grid.times.len());
        let space = self.grid.describe_space();
        write!(f, "{} x {frames} frames of {fields} on {space}", self.samples())
    }
}
