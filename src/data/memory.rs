//! How a history is cut up and held out, and the part of it that a prior's file keeps.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use super::array::Array;
use super::survey::Survey;
use super::{Dataset, Grid, LazyDataset, NamedWeights};

/// Fewer trajectories than this, of at least this many frames, are records to cut into windows.
const FEW: usize = 8;
const LONG: usize = 20;
const LONGEST_WINDOW: usize = 16;
/// Windows overlap less where they would hold more values than this.
const WINDOW_VALUES: usize = 1 << 25;
/// The most values that are kept of the past, of further first frames, and of what was held out.
const KEPT_VALUES: [usize; 3] = [12 << 20, 4 << 20, 1 << 20];
const NAMES: [&str; 3] = ["memory.past", "memory.firsts", "memory.held_out"];

/// A history as trajectories of one length, some of which are held out.
pub struct Split<'a> {
    /// The trajectories to learn from.
    pub past: LazyDataset<'a>,
    /// The last twentieth of the trajectories, or the last fifth of a record. There may be none.
    pub held_out: LazyDataset<'a>,
    /// If they were cut from records, how far those stray from even steps, in steps.
    pub jitter: Option<f64>,
    /// Each field's mean and standard deviation in what is learnt from.
    pub moments: Vec<(f64, f64)>,
    /// A checksum of the history's values.
    pub digest: u32,
}

impl<'a> Split<'a> {
    /// Splits a complete `history`, after one pass over it.
    pub fn of(history: impl Into<LazyDataset<'a>>) -> Result<Self> {
        let history = history.into();
        let history = history.like(history.grid.clone(), history.values.clone().made_direct()?);
        let (samples, times) = (history.samples(), &history.grid.times);
        if samples >= FEW || times.len() < LONG {
            let kept = samples - if samples < 4 { 0 } else { (samples / 20).clamp(1, 100) };
            let Survey { moments, digest } = Survey::of(&history, |sample, _| sample < kept)?;
            let (past, held_out) = (history.subset(0..kept), history.subset(kept..samples));
            return Ok(Self { past, held_out, jitter: None, moments, digest });
        }
        let (length, step) = ((times.len() / 5).min(LONGEST_WINDOW), history.grid.frame_spacing());
        let even = |frame: usize| times[0] + frame as f64 * step;
        let grid = Grid { times: (0..length).map(even).collect(), ..history.grid.clone() };
        let stride = (history.values.size() * length).div_ceil(WINDOW_VALUES).min(length);
        let windows = |frames: std::ops::Range<usize>| {
            let starts = (frames.start..=frames.end - length).step_by(stride);
            let (starts, values) =
                (iproduct!(0..samples, starts).collect_vec(), history.values.clone());
            let shape = [&[length], &values.shape()[2..]].concat();
            let windows = Array::stack(starts.len(), &shape, move |window| {
                let (sample, start) = starts[window];
                values.clone().at(0, sample).sliced(0, start..start + length)
            });
            history.like(grid.clone(), windows)
        };
        let kept = times.len() - times.len() / 5;
        let Survey { moments, digest } = Survey::of(&history, |_, frame| frame < kept)?;
        let strays =
            times.iter().enumerate().map(|(frame, time)| (time - even(frame)).abs() / step);
        Ok(Self {
            past: windows(0..kept),
            held_out: windows(kept..times.len()),
            jitter: Some(strays.fold(0.0, f64::max)),
            moments,
            digest,
        })
    }
}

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
