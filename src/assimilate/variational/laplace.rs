//! Draws of the linearised posterior, from the whole Jacobian G of the weighted readings:
//!
//! d = xi - G^T (G G^T + I)^-1 (G xi + eta), for white noises xi and eta.
//!
//! A row of G costs one gradient, so for few readings this is cheaper than any member's own descent,
//! and it is converged.

use anyhow::Result;
use itertools::{Itertools, iproduct, izip};
use ndarray::{Array2, Array3, Axis, s};

use super::descent::{Descent, repeated};
use super::ties::Ties;
use crate::assimilate::Effort;
use crate::assimilate::linear::{Cholesky, normal};

/// The most readings of a run and of the runs that share parameters, and the most values of G.
pub(super) const MOST_READINGS: [usize; 2] = [600, 3000];
const MOST_VALUES: usize = 1 << 25;
/// The most Gauss-Newton steps, and the change of the cost at which they end.
const NEWTON_STEPS: usize = 12;
const SETTLED: f64 = 0.02;

pub(super) struct Laplace {
    ties: Ties,
    /// `[run, reading, control]`
    jacobian: Array3<f64>,
    /// G G^T + I, for each group of runs.
    factors: Vec<Cholesky>,
}

impl Laplace {
    /// At the controls of `descent`, unless there are too many readings.
    pub fn new(descent: &Descent<'_>) -> Result<Option<Self>> {
        let Descent { ties, runs, controls, weights, .. } = descent;
        let (width, group) =
            (runs.iter().map(|run| run.readings.len()).fold(1, usize::max), ties.group());
        if width > MOST_READINGS[0]
            || width * group > MOST_READINGS[1]
            || width * controls.len() > MOST_VALUES
        {
            return Ok(None);
        }
        let mut jacobian = Array3::zeros((runs.len(), width, controls.ncols()));
        let (most, mut done) =
            (width.div_ceil(width.div_ceil((descent.setup.most_jobs / runs.len()).max(1))), 0);
        while done < width {
            let rows = descent.setup.model.gpu.within_memory(most.min(width - done), |count| {
                let forcings = Array2::from_shape_fn(
                    (count * runs.len(), weights.ncols()),
                    |(job, reading)| {
                        f64::from(reading == done + job / runs.len())
                            * weights[[job % runs.len(), reading]]
                    },
                );
                descent.cost.adjoint(&repeated(controls, count), &forcings)
            })?;
            for own in rows.axis_chunks_iter(Axis(0), runs.len()) {
                jacobian.index_axis_mut(Axis(1), done).assign(&own);
                done += 1;
            }
        }
        let factor = |rows: ndarray::ArrayView3<'_, f64>| {
            let mut matrix = Array2::eye(group * width);
            for (a, b) in iproduct!(0..group, 0..group).filter(|(a, b)| b <= a) {
                let [ours, theirs] =
                    [a, b].map(|run| rows.slice(s![run, .., ties.first_shared(a, b)..]));
                let mut block =
                    matrix.slice_mut(s![a * width..(a + 1) * width, b * width..(b + 1) * width]);
                block += &ours.dot(&theirs.t());
            }
            Cholesky::new(&matrix)
        };
        let factors = jacobian.axis_chunks_iter(Axis(0), group).map(factor).collect();
        Ok(Some(Self { ties: *ties, jacobian, factors }))
    }

    /// (I + G^T G)^-1 (x - G^T e), for the `rows` `[member, run]` of x. For each group, `errors`
    /// makes e as `[member, reading]`.
    fn solve(
        &self,
        rows: Array2<f64>,
        mut errors: impl FnMut([usize; 2]) -> Array2<f64>,
    ) -> Array2<f64> {
        let ((runs, width, _), group) = (self.jacobian.dim(), self.ties.group());
        let mut changes = Array2::zeros(rows.dim());
        for (first, factors) in izip!((0..).step_by(group), &self.factors) {
            let parts =
                (0..group).map(|own| (first + own, own * width..(own + 1) * width)).collect_vec();
            let mut seen = errors([rows.nrows() / runs, group * width]);
            for (run, part) in parts.iter().cloned() {
                let mut own = seen.slice_mut(s![.., part]);
                own += &rows
                    .slice(s![run..;runs, ..])
                    .dot(&self.jacobian.index_axis(Axis(0), run).t());
            }
            let weights = factors.solve(&seen);
            for (run, part) in parts {
                let own = weights.slice(s![.., part]).dot(&self.jacobian.index_axis(Axis(0), run));
                changes.slice_mut(s![run..;runs, ..]).assign(&own);
            }
        }
        rows - self.ties.sum(changes)
    }

    /// So many draws of the background, and from each a draw of every run about its controls, as rows
    /// `[member, run]`.
    pub fn draws(&self, count: usize, effort: &Effort) -> [Array2<f64>; 2] {
        let ((runs, _, size), mut random) = (self.jacobian.dim(), effort.random(0));
        let priors = self.ties.draws(normal(&mut random, count * runs, size));
        [priors.clone(), self.solve(priors, |[rows, columns]| normal(&mut random, rows, columns))]
    }

    /// Ends a `descent` by Gauss-Newton steps. They settle what the readings show only faintly, which
    /// is the last thing that L-BFGS does.
    pub fn finish(&self, descent: &mut Descent<'_>) -> Result<()> {
        let (group, targets) = (self.ties.group(), descent.targets(&descent.centres, None));
        let (mut trials, mut steps) =
            (descent.controls.clone(), Array2::zeros(descent.controls.dim()));
        let mut least = vec![f64::INFINITY; self.factors.len()];
        for _ in 0..NEWTON_STEPS {
            let (costs, gradients) = descent.cost.evaluate(&trials, &targets)?;
            let (fresh, mut goes_on) = (self.solve(self.ties.sum(gradients), Array2::zeros), false);
            for (index, (least, costs)) in izip!(&mut least, costs.chunks(group)).enumerate() {
                let (cost, rows) =
                    (costs.iter().sum::<f64>(), s![index * group..(index + 1) * group, ..]);
                goes_on |= (cost - *least).abs() > SETTLED;
                if cost < *least {
                    *least = cost;
                    descent.controls.slice_mut(rows).assign(&trials.slice(rows));
                    steps.slice_mut(rows).assign(&fresh.slice(rows));
                } else {
                    steps.slice_mut(rows).mapv_inplace(|own| 0.3 * own);
                }
            }
            if !goes_on {
                break;
            }
            trials = &descent.controls - &steps;
        }
        Ok(())
    }
}
