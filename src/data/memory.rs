//! The part of a history that a prior's file keeps.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::{Dataset, Grid, Labels, LazyDataset, NamedWeights, Scaling, Split};

/// The most values that are kept of the past, of further first frames, and of what was held out.
const KEPT_VALUES: [usize; 3] = [12 << 20, 4 << 20, 1 << 20];
const NAMES: [&str; 3] = ["memory.past", "memory.firsts", "memory.held_out"];
const MASKED: &str = "memory.masked";
/// What the names of the maps begin with.
const MAP: &str = "memory.map.";
/// A model's arrays are f32, so each value of a map is kept as three whole numbers of so many bits.
const PIECE_BITS: usize = 22;

/// As much of a history as assimilation needs, standardised, and NaN where it has no value.
#[derive(Clone)]
pub struct Memory {
    /// Whole trajectories. There are none if there was no history.
    pub past: Dataset,
    /// The first frames of some of those that there was no room for.
    pub firsts: Dataset,
    /// Whole trajectories that nothing has learnt from.
    pub held_out: Dataset,
    /// If those are windows of a record, when each of the past and of the held-out ones began.
    pub starts: [Vec<f64>; 2],
    /// For each value of a frame, whether it does not exist.
    pub masked: Vec<bool>,
}

fn first_frame(grid: &Grid) -> Grid {
    Grid { times: grid.times[..1].to_vec(), ..grid.clone() }
}

/// A flag for each point as one for each value.
fn for_each_field(masked: &[bool], fields: usize) -> Vec<bool> {
    masked.iter().flat_map(|&own| std::iter::repeat_n(own, fields)).collect()
}

fn pieces(value: f64) -> [f32; 3] {
    [0, 1, 2].map(|i| ((value.to_bits() >> (i * PIECE_BITS)) % (1 << PIECE_BITS)) as f32)
}

fn joined(pieces: &[f32]) -> f64 {
    f64::from_bits(pieces.iter().rfold(0, |bits, &piece| bits << PIECE_BITS | piece as u64))
}

impl Memory {
    /// That of no history, with the mask and the maps of `labels`.
    pub fn empty(grid: &Grid, fields: &[String], labels: &Labels) -> Self {
        let none = |grid: Grid| {
            let mut data = Dataset::new(grid, fields.to_vec(), Vec::new());
            data.labels.maps.clone_from(&labels.maps);
            data
        };
        let mut masked = for_each_field(&labels.masked, fields.len());
        masked.resize(grid.points().iter().product::<usize>() * fields.len(), false);
        let (past, firsts) = (none(grid.clone()), none(first_frame(grid)));
        Self { held_out: past.clone(), past, firsts, starts: Default::default(), masked }
    }

    /// Keeps evenly spaced trajectories of `split`.
    pub fn new(split: &Split<'_>, scaling: &Scaling) -> Result<Self> {
        let keep = |data: &LazyDataset<'_>, from: Vec<usize>, most: usize| {
            let count = (most / data.trajectory_size()).max(2).min(from.len());
            let chosen = (0..count).map(|index| from[index * from.len() / count]).collect_vec();
            let mut values = Vec::new();
            for &sample in &chosen {
                values.extend(
                    scaling.standardise(&data.trajectory(sample)?).into_iter().map(f64::from),
                );
            }
            anyhow::Ok((data.subset(0..0).load()?.like(data.grid.clone(), values), chosen))
        };
        let all = |data: &LazyDataset<'_>| (0..data.samples()).collect_vec();
        let (past, earlier) = keep(&split.past, all(&split.past), KEPT_VALUES[0])?;
        let (held_out, later) = keep(&split.held_out, all(&split.held_out), KEPT_VALUES[2])?;
        let rest =
            (0..split.past.samples()).filter(|sample| earlier.binary_search(sample).is_err());
        let firsts = keep(&split.past.frames(0..1), rest.collect(), KEPT_VALUES[1])?.0;
        let starts = [(&split.starts[0], earlier), (&split.starts[1], later)]
            .map(|(all, chosen)| chosen.iter().filter_map(|&own| all.get(own).copied()).collect());
        let masked = match &split.past.labels.masked[..] {
            [] => past.mask(),
            given => for_each_field(given, past.fields.len()),
        };
        Ok(Self { past, firsts, held_out, starts, masked })
    }

    /// Adds it to a model's arrays, but for its starts, which need more digits.
    pub fn store(&self, arrays: &mut NamedWeights) {
        for (name, data) in izip!(NAMES, [&self.past, &self.firsts, &self.held_out]) {
            let values = data.flat().iter().map(|&value| value as f32).collect();
            arrays.insert(name.to_owned(), (data.values.shape().to_vec(), values));
        }
        let flags = self.masked.iter().map(|&own| f32::from(own)).collect();
        arrays.insert(MASKED.to_owned(), (vec![self.masked.len()], flags));
        for (name, map) in &self.past.labels.maps {
            let values = map.iter().copied().flat_map(pieces).collect();
            arrays.insert(format!("{MAP}{name}"), (vec![map.len(), 3], values));
        }
    }

    /// Takes it from a model's arrays.
    pub fn take(
        arrays: &mut NamedWeights,
        grid: &Grid,
        fields: &[String],
        starts: [Vec<f64>; 2],
    ) -> Result<Self> {
        let mut labels = Labels::default();
        for (name, (_, values)) in arrays.extract_if(|name, _| name.starts_with(MAP)) {
            let points: usize = grid.points().iter().product();
            ensure!(values.len() == 3 * points, "'{name}' does not fit its grid");
            labels
                .maps
                .insert(name[MAP.len()..].to_owned(), values.chunks(3).map(joined).collect());
        }
        labels.maps.sort_keys();
        let mut take = |name: &str, grid: Grid| {
            let (shape, values) =
                arrays.remove(name).with_context(|| format!("it has no '{name}'"))?;
            let expected = [grid.extents(), vec![fields.len()]].concat();
            ensure!(shape.get(1..) == Some(&expected), "'{name}' does not fit its grid");
            let values = values.into_iter().map(f64::from).collect();
            Ok(Dataset { labels: labels.clone(), ..Dataset::new(grid, fields.to_vec(), values) })
        };
        let (past, held_out) = (take(NAMES[0], grid.clone())?, take(NAMES[2], grid.clone())?);
        let firsts = take(NAMES[1], first_frame(grid))?;
        // Format 1 has no array for the mask, and no gaps besides it.
        let masked = match arrays.remove(MASKED) {
            Some((_, flags)) => flags.into_iter().map(|own| own != 0.0).collect(),
            None if past.samples() > 0 => past.mask(),
            None => Vec::new(),
        };
        ensure!(
            masked.len() == past.frame_shape().iter().product::<usize>(),
            "its mask does not fit its grid"
        );
        Ok(Self { past, firsts, held_out, starts, masked })
    }
}
