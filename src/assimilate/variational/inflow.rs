//! The part of a control that stands for what enters at one open end, in every frame:
//!
//! q(t, s) = mean(t, s) + memory(t) (x(0, s) - mean(0, s)) + sum over i, j of T(t, i) v(i, j) S(j, s),
//!
//! where s runs along the end. So it begins at the first frame's own value x(0, s).

use itertools::Itertools;
use ndarray::{Array2, Array3, Axis, s};

use crate::assimilate::Model;
use crate::assimilate::covariance::upload;
use crate::assimilate::linear::{Eofs, root_mean_square};
use crate::ops::SparseMatrix;
use crate::tensor::Tensor;

/// The most EOFs in time, and along the end.
const MOST_EOFS: [usize; 2] = [512, 192];
/// An EOF that changes the standardised values by less is left out.
const LEAST_CHANGE: f64 = 1e-5;

#[derive(Clone)]
pub(super) struct Inflow {
    pub field: usize,
    /// From a state's values to those of the end, and from those to the points of a frame.
    pick: SparseMatrix,
    place: SparseMatrix,
    /// mean(t, s) - memory(t) mean(0, s), memory `[frame, 1]`, T transposed, and S.
    offset: Tensor,
    memory: Tensor,
    in_time: Tensor,
    along: Tensor,
}

/// A square root `[EOF, value]` of the covariance of the last axis of `draws`, with at least one row.
fn root(draws: &Array3<f64>, most: usize) -> Array2<f64> {
    let width = draws.dim().2;
    let rows = draws.to_shape((draws.len() / width, width)).expect("the size is the same");
    let root = Eofs::new(rows.into_owned(), most, LEAST_CHANGE).root();
    if root.is_empty() { Array2::zeros((1, width)) } else { root }
}

impl Inflow {
    /// For some `points` of a `field`, from the background's `mean` `[frame, value]` and its
    /// `draws` about that.
    pub fn new(
        model: &Model,
        (field, points): (usize, &[usize]),
        mean: &Array2<f64>,
        draws: &[Array2<f64>],
    ) -> Self {
        let values = points.iter().map(|point| point * model.space.fields + field).collect_vec();
        let shape = (draws.len(), mean.nrows(), points.len());
        let draws =
            Array3::from_shape_fn(shape, |(draw, frame, s)| draws[draw][[frame, values[s]]]);
        let first = draws.slice(s![.., ..1, ..]);
        let products = (&draws * &first).sum_axis(Axis(2)).sum_axis(Axis(0));
        let mut memory = (products / (first.pow2().sum() + 1e-30)).insert_axis(Axis(1));
        memory[[0, 0]] = 1.0;
        let rest = &draws - &first * &memory;
        let along = root(&rest, MOST_EOFS[1]) / (root_mean_square(&rest) + 1e-30);
        let in_time = root(&rest.permuted_axes([0, 2, 1]), MOST_EOFS[0]);

        let (gpu, mean) = (&model.gpu, mean.select(Axis(1), &values));
        let choosing = |columns: usize, chosen: &[usize]| {
            SparseMatrix::new(gpu, columns, &chosen.iter().map(|&at| vec![(at, 1.0)]).collect_vec())
        };
        Self {
            field,
            pick: choosing(model.space.size(), &values),
            place: choosing(model.points(), points).transposed(),
            offset: upload(gpu, &(&mean - &memory * &mean.row(0))),
            memory: upload(gpu, &memory),
            in_time: upload(gpu, &in_time),
            along: upload(gpu, &along),
        }
    }

    /// The length of its control.
    pub fn size(&self) -> usize {
        self.in_time.shape()[0] * self.along.shape()[0]
    }

    /// `[job, frame, point]`, which is zero away from the end, for its own `controls` and the `first`
    /// frames.
    pub fn frames(&self, controls: &Tensor, first: &Tensor) -> Tensor {
        let ([jobs, size], [frames, points]) = (first.dims(), self.offset.dims());
        let weights = controls.reshape(&[jobs, self.along.shape()[0], self.in_time.shape()[0]]);
        let rest = weights.matmul(&self.in_time).permute(&[0, 2, 1]).matmul(&self.along);
        let start = self.pick.times(&first.reshape(&[jobs, size, 1])).reshape(&[jobs, 1, points]);
        let all = start * &self.memory + &self.offset + rest;
        let placed = self.place.times(&all.reshape(&[jobs * frames, points, 1]));
        placed.reshape(&[jobs, frames, placed.shape()[1]])
    }
}
