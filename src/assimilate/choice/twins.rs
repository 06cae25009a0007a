//! Twin experiments: held-out history, read in the pattern of the user's readings. Unlike those
//! readings, it shows the error everywhere and without noise.

use itertools::{Itertools, izip};

use crate::assimilate::knowledge::{History, Knowledge};
use crate::assimilate::linear::normal;
use crate::assimilate::windows::Windows;
use crate::assimilate::{Effort, Ensemble, Input, Observation, Run};
use crate::data::Reading;

/// The values of all twins, and the fewest and most of them.
const VALUES: usize = 100_000;
const COUNT: [usize; 2] = [2, 48];

#[derive(Clone)]
pub(super) struct Twins {
    pub runs: Vec<Run>,
    pub truths: Vec<Vec<f64>>,
    /// Whether enough of them are independent to tell methods apart.
    pub are_enough: bool,
}

/// The windows of `runs` that are as long as the history's and have readings.
pub(super) fn patterns(runs: &[Run], frames: usize) -> Vec<Run> {
    let windows = runs.iter().flat_map(|run| Windows::new(run.times.len(), frames).cut(run));
    windows.filter(|window| !window.readings.is_empty()).collect()
}

impl Twins {
    /// Reads at `most` so many of `held_out` without noise, where `runs` have their readings.
    pub fn new(knowledge: &Knowledge, held_out: &History, runs: &[Run], most: usize) -> Self {
        let (all, patterns) = (&held_out.trajectories, patterns(runs, held_out.frames()));
        let count = (VALUES / all.ncols()).clamp(COUNT[0], COUNT[1]).min(most).min(4 * all.nrows());
        let twin = |(index, pattern): (usize, &Run)| {
            let row = index * all.nrows() / count;
            let (truth, times) = (all.row(row).to_vec(), held_out.times[row].clone());
            let [readings, held_out] = [&pattern.readings, &pattern.held_out].map(|all| {
                // The history is known only at its frames, so each reading moves to the nearest.
                let moved = all
                    .iter()
                    .map(|own| Reading { time: times[own.frame(&pattern.times)], ..*own })
                    .collect_vec();
                let values = Observation::new(&knowledge.space, &times, &moved).read(&truth, 0);
                izip!(moved, values).map(|(own, value)| Reading { value, ..own }).collect()
            });
            let shape = [times.len(), knowledge.space.fields];
            let inputs =
                pattern.inputs.iter().map(|own| Input::of_trajectory(own.field, &truth, shape));
            (Run { inputs: inputs.collect(), times, readings, held_out }, truth)
        };
        let (runs, truths) = patterns.iter().cycle().take(count).enumerate().map(twin).unzip();
        Self {
            runs,
            truths,
            are_enough: all.nrows() >= if held_out.is_record { 2 * held_out.frames() } else { 2 },
        }
    }

    /// The same with each field's `noise`, which is the same pattern at any level.
    pub fn noisy(&self, noise: &[f64], effort: &Effort) -> Vec<Run> {
        let (mut runs, mut random) = (self.runs.clone(), effort.random(7));
        for reading in
            runs.iter_mut().flat_map(|run| run.readings.iter_mut().chain(&mut run.held_out))
        {
            reading.value += noise[reading.field] * normal(&mut random, 1, 1)[[0, 0]];
        }
        runs
    }

    /// The mean relative L2 error of `ensembles`.
    pub fn relative_l2(&self, knowledge: &Knowledge, ensembles: &[Ensemble]) -> f64 {
        let errors =
            self.errors(ensembles).map(|(truth, errors)| knowledge.relative_l2(truth, &errors));
        errors.sum::<f64>() / ensembles.len() as f64
    }

    /// Each twin's truth, and the error of its estimate.
    pub fn errors<'a>(
        &'a self,
        ensembles: &'a [Ensemble],
    ) -> impl Iterator<Item = (&'a [f64], Vec<f64>)> {
        izip!(&self.truths, ensembles).map(|(truth, own)| {
            (&truth[..], izip!(&own.estimate, truth).map(|(a, b)| a - b).collect())
        })
    }
}
