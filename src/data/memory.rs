//! The part of a history that a prior's file keeps.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{Dataset, Grid, LazyDataset, NamedWeights, Split};

/// The most values that are kept of the past, of further first frames, and of what was held out.
const KEPT_VALUES: [usize; 3] = [12 << 20, 4 << 20, 1 << 20];
const NAMES: [&str; 3] = ["memory.past", "memory.firsts", "memory.held_out"];

/// As much of a history as refinement needs, standardised, and NaN where it is masked.
#[derive(Clone)]
pub struct Memory {
    /// Whole trajectories.
    pub past: Dataset,
    /// The first frames of some of those that there was no room for.
    pub firsts: Dataset,
    /// Whole trajectories that nothing has learnt from.
    pub held_out: Dataset,
}

fn first_frame(grid: &Grid) -> Grid {
    Grid { times: grid.times[..1].to_vec(), ..grid.clone() }
}

impl Memory {
    /// Keeps evenly spaced trajectories of `split`, as `standardise` gives them.
    pub fn new(split: &Split<'_>, standardise: impl Fn(&[f64]) -> Vec<f32>) -> Result<Self> {
        let Split { past, held_out, .. } = split;
        let keep = |data: &LazyDataset<'_>, from: Vec<usize>, most: usize| {
            let count = (most / data.trajectory_size()).max(2).min(from.len());
            let chosen = (0..count).map(|index| from[index * from.len() / count]).collect_vec();
            let mut values = Vec::new();
            for &sample in &chosen {
                values.extend(standardise(&data.trajectory(sample)?).into_iter().map(f64::from));
            }
            anyhow::Ok((data.subset(0..0).load()?.like(data.grid.clone(), values), chosen))
        };
        let all = |data: &LazyDataset<'_>| (0..data.samples()).collect_vec();
        let (whole, chosen) = keep(past, all(past), KEPT_VALUES[0])?;
        let rest = (0..past.samples()).filter(|sample| chosen.binary_search(sample).is_err());
        Ok(Self {
            past: whole,
            firsts: keep(&past.frames(0..1), rest.collect(), KEPT_VALUES[1])?.0,
            held_out: keep(held_out, all(held_out), KEPT_VALUES[2])?.0,
        })
    }

    /// Adds it to a model's arrays.
    pub fn store(&self, arrays: &mut NamedWeights) {
        for (name, data) in NAMES.into_iter().zip([&self.past, &self.firsts, &self.held_out]) {
            let values = data.flat().iter().map(|&value| value as f32).collect();
            arrays.insert(name.to_owned(), (data.values.shape().to_vec(), values));
        }
    }

    /// Takes it from a model's arrays.
    pub fn take(arrays: &mut NamedWeights, grid: &Grid, fields: &[String]) -> Result<Self> {
        let mut take = |name: &str, grid: Grid| {
            let (shape, values) =
                arrays.remove(name).with_context(|| format!("it has no '{name}'"))?;
            let expected = [grid.extents(), vec![fields.len()]].concat();
            ensure!(shape.get(1..) == Some(&expected), "'{name}' does not fit its grid");
            Ok(Dataset::new(grid, fields.to_vec(), values.into_iter().map(f64::from).collect()))
        };
        let memory = Self {
            past: take(NAMES[0], grid.clone())?,
            firsts: take(NAMES[1], first_frame(grid))?,
            held_out: take(NAMES[2], grid.clone())?,
        };
        ensure!(memory.past.samples() > 0, "it holds none of its history");
        Ok(memory)
    }
}
