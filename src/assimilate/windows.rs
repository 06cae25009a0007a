//! Covers a long run with overlapping windows, and blends what is made of them.

use anyhow::Result;
use itertools::{Itertools, izip};

use super::{Ensemble, Estimate, Input, Run};
use crate::data::Reading;

/// Windows of one length that overlap by about half.
pub(crate) struct Windows {
    length: usize,
    /// The first frame of each.
    starts: Vec<usize>,
}

impl Windows {
    pub fn new(frames: usize, length: usize) -> Self {
        let spare = frames.saturating_sub(length);
        let gaps = spare.div_ceil((length / 2).max(1));
        let starts = (0..=gaps).map(|window| window * spare / gaps.max(1)).collect();
        Self { length: length.min(frames), starts }
    }

    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    pub fn cut(&self, run: &Run) -> Vec<Run> {
        let window = |&start: &usize| {
            let times = run.times[start..][..self.length].to_vec();
            let is_inside = |reading: &&Reading| {
                let time = reading.time.clamp(run.times[0], run.times[run.times.len() - 1]);
                (times[0]..=times[self.length - 1]).contains(&time)
            };
            let [readings, held_out] = [&run.readings, &run.held_out]
                .map(|all| all.iter().filter(is_inside).copied().collect());
            let inputs = run.inputs.iter().map(|own| Input {
                frames: own.frames.clone().slice_move(ndarray::s![start..start + self.length, ..]),
                ..*own
            });
            Run { times, readings, held_out, inputs: inputs.collect() }
        };
        self.starts.iter().map(window).collect()
    }

    /// Blends the ensembles of one run's `windows`, trusting each most in its middle and in
    /// proportion to its readings.
    pub fn join(&self, windows: &[Run], mut parts: Vec<Ensemble>) -> Ensemble {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let size = parts[0].estimate.len() / self.length;
        let frames = self.starts[self.starts.len() - 1] + self.length;
        let weight = |window: &Run, offset: usize| {
            ((offset + 1).min(self.length - offset) * (window.readings.len() + 1)) as f64
        };
        let mut totals = vec![0.0; frames];
        for ((start, window), offset) in
            izip!(&self.starts, windows).cartesian_product(0..self.length)
        {
            totals[start + offset] += weight(window, offset);
        }
        let members = parts.iter().map(|part| part.deviations.len()).min().unwrap_or(0);
        // Each reading is in about two windows.
        let parameter = |index: usize| {
            Estimate::pooled(parts.iter().map(|own| &own.parameters[index])).widened(2.0)
        };
        let mut whole = Ensemble {
            parameters: (0..parts[0].parameters.len()).map(parameter).collect(),
            estimate: vec![0.0; frames * size],
            deviations: vec![vec![0.0; frames * size]; members],
        };
        for (start, window, part) in izip!(&self.starts, windows, &parts) {
            for at in 0..self.length * size {
                let share = weight(window, at / size) / totals[start + at / size];
                whole.estimate[start * size + at] += share * part.estimate[at];
                // The windows' members are independent, so it is their variances that blend.
                for (sum, own) in izip!(&mut whole.deviations, &part.deviations) {
                    sum[start * size + at] += share.sqrt() as f32 * own[at];
                }
            }
        }
        whole
    }
}

/// Has `analyse` work on windows of `length` frames of all `runs` at once.
pub(super) fn in_windows(
    runs: &[Run],
    length: usize,
    analyse: impl FnOnce(&[Run]) -> Result<Vec<Ensemble>>,
) -> Result<Vec<Ensemble>> {
    let covers = runs.iter().map(|run| Windows::new(run.times.len(), length)).collect_vec();
    let all = izip!(&covers, runs).flat_map(|(cover, run)| cover.cut(run)).collect_vec();
    let (mut parts, mut rest) = (analyse(&all)?.into_iter(), &all[..]);
    let join = |cover: &Windows| {
        let own = rest.split_off(..cover.starts.len()).expect("the counts add up");
        cover.join(own, parts.by_ref().take(own.len()).collect())
    };
    Ok(covers.iter().map(join).collect())
}
