//! The times at which some runs are solved, and the solver's arguments that change with them.

use itertools::{Itertools, izip};
use ndarray::Axis;

use crate::assimilate::covariance::upload;
use crate::assimilate::inputs::between_frames;
use crate::assimilate::observation::Stencil;
use crate::assimilate::{Model, Run};
use crate::ops::SparseMatrix;
use crate::pde::Argument;
use crate::tensor::Tensor;

/// The share of a frame over which the rate of an inflow is taken.
const INSTANT: f64 = 0.01;

/// An argument is `[row, time, 2, point]`: its standardised value, and its rate in usual frames.
pub(super) struct Series {
    /// For each run.
    pub times: Vec<Vec<f64>>,
    inputs: Vec<(Argument, Tensor)>,
    /// From `[run, frame]` to `[run, time, 2]`.
    interpolation: SparseMatrix,
}

impl Series {
    pub fn new(model: &Model, runs: &[Run], subframes: usize) -> Self {
        let times = runs.iter().map(|run| run.finer_times(subframes)).collect_vec();
        let (frames, spacing) = (runs[0].times.len(), model.grid.frame_spacing());
        let input = |index: usize| {
            let of_run = |(run, times): (&Run, &Vec<f64>)| {
                let mut own = between_frames(&run.times, run.inputs[index].frames.view(), times);
                own.index_axis_mut(Axis(1), 1).mapv_inplace(|rate| rate * spacing);
                upload(&model.gpu, &own.insert_axis(Axis(0)))
            };
            let variable = model.variable(runs[0].inputs[index].field);
            let all = izip!(runs, &times).map(of_run).collect_vec();
            (Argument::Variable(variable), Tensor::concat(&all, 0))
        };
        let mut rows = Vec::new();
        for (index, (run, times)) in izip!(runs, &times).enumerate() {
            let weights = |time: f64, factor: f64| {
                let Stencil { first, weights } = Stencil::in_time(&run.times, time);
                izip!(index * frames + first as usize.., weights)
                    .map(move |(at, own)| (at, factor * own))
            };
            for &time in times {
                let sides = [-1.0, 1.0]
                    .map(|side| weights(time + side * INSTANT * spacing, side / (2.0 * INSTANT)));
                rows.extend([
                    weights(time, 1.0).collect_vec(),
                    sides.into_iter().flatten().collect(),
                ]);
            }
        }
        Self {
            inputs: (0..runs[0].inputs.len()).map(input).collect(),
            interpolation: SparseMatrix::new(&model.gpu, runs.len() * frames, &rows),
            times,
        }
    }

    /// The times of each run.
    pub fn count(&self) -> usize {
        self.times[0].len()
    }

    /// The inputs, and what is `outside` each field's open ends in `[job, frame, point]`.
    pub fn arguments(&self, outside: Vec<(usize, Tensor)>) -> Vec<(Argument, Tensor)> {
        let interpolated = |(field, values): (usize, Tensor)| {
            let ([jobs, frames, points], runs) = (values.dims(), self.times.len());
            let all =
                self.interpolation.times(&values.reshape(&[jobs / runs, runs * frames, points]));
            (Argument::Outside(field), all.reshape(&[jobs, self.count(), 2, points]))
        };
        self.inputs.iter().cloned().chain(outside.into_iter().map(interpolated)).collect()
    }
}
