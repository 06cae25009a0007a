//! How a history is cut into trajectories of one length, and which of them are held out.

use anyhow::Result;
use itertools::{Itertools, iproduct};

use super::array::Array;
use super::survey::Survey;
use super::{Grid, LazyDataset};

/// Fewer trajectories than this, of at least this many frames, are records to cut into windows.
const FEW: usize = 8;
const LONG: usize = 20;
const LONGEST_WINDOW: usize = 16;
/// Windows overlap less where they would hold more values than this.
const WINDOW_VALUES: usize = 1 << 25;

/// A history as trajectories of one length, some of which are held out.
pub struct Split<'a> {
    /// The trajectories to learn from.
    pub past: LazyDataset<'a>,
    /// The last twentieth of the trajectories, or the last fifth of a record. There may be none.
    pub held_out: LazyDataset<'a>,
    /// If they were cut from records, when each of the past and of the held-out ones begins.
    pub starts: [Vec<f64>; 2],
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
        Self::new(history.into(), false)
    }

    /// The same for one that may be NaN anywhere.
    pub fn with_gaps(history: impl Into<LazyDataset<'a>>) -> Result<Self> {
        Self::new(history.into(), true)
    }

    fn new(history: LazyDataset<'a>, may_have_gaps: bool) -> Result<Self> {
        let history = history.like(history.grid.clone(), history.values.clone().made_direct()?);
        let (samples, times) = (history.samples(), &history.grid.times);
        if samples >= FEW || times.len() < LONG {
            let kept = samples - if samples < 4 { 0 } else { (samples / 20).clamp(1, 100) };
            let Survey { moments, digest } =
                Survey::of(&history, may_have_gaps, |sample, _| sample < kept)?;
            let (past, held_out) = (history.subset(0..kept), history.subset(kept..samples));
            return Ok(Self {
                past,
                held_out,
                starts: Default::default(),
                jitter: None,
                moments,
                digest,
            });
        }
        let (length, step) = ((times.len() / 5).min(LONGEST_WINDOW), history.grid.frame_spacing());
        let even = |frame: usize| times[0] + frame as f64 * step;
        let grid = Grid { times: (0..length).map(even).collect(), ..history.grid.clone() };
        let stride = (history.values.size() * length).div_ceil(WINDOW_VALUES).min(length);
        let starts = |frames: std::ops::Range<usize>| {
            iproduct!(0..samples, (frames.start..=frames.end - length).step_by(stride))
                .collect_vec()
        };
        let windows = |starts: Vec<(usize, usize)>| {
            let values = history.values.clone();
            let shape = [&[length], &values.shape()[2..]].concat();
            let windows = Array::stack(starts.len(), &shape, move |window| {
                let (sample, start) = starts[window];
                values.clone().at(0, sample).sliced(0, start..start + length)
            });
            history.like(grid.clone(), windows)
        };
        let kept = times.len() - times.len() / 5;
        let Survey { moments, digest } =
            Survey::of(&history, may_have_gaps, |_, frame| frame < kept)?;
        let strays =
            times.iter().enumerate().map(|(frame, time)| (time - even(frame)).abs() / step);
        let [past, held_out] = [0..kept, kept..times.len()].map(starts);
        Ok(Self {
            starts: [&past, &held_out]
                .map(|own| own.iter().map(|&(_, frame)| times[frame]).collect()),
            past: windows(past),
            held_out: windows(held_out),
            jitter: Some(strays.fold(0.0, f64::max)),
            moments,
            digest,
        })
    }
}
