//! Small dense linear algebra in f64. A set of vectors is a matrix with one in each row.

use faer::linalg::solvers::{Llt, Solve};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Mat, MatMut, MatRef, Par, Side};
use itertools::Itertools;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rand::{Rng, RngExt, SeedableRng, rngs::ChaCha8Rng};

/// Directions with less than this share of the largest variance are rounding.
const NEGLIGIBLE: f64 = 1e-14;

pub(super) fn normal(random: &mut impl Rng, rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_simple_fn((rows, columns), || random.sample(rand_distr::StandardNormal))
}

pub(super) fn root_mean_square<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, n), v| (sum + v * v, n + 1));
    (sum / count.max(1) as f64).sqrt()
}

/// The value that this `share` of `values` lie below, if there are any.
pub(super) fn quantile(mut values: Vec<f64>, share: f64) -> Option<f64> {
    let place = ((share * values.len() as f64) as usize).min(values.len().checked_sub(1)?);
    Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
}

/// Some rows of a matrix. It is several times as quick as `select`.
pub(super) fn picked(matrix: &Array2<f64>, rows: &[usize]) -> Array2<f64> {
    let (all, width) = (matrix.as_standard_layout(), matrix.ncols());
    let (all, mut values) =
        (all.as_slice().expect("it is contiguous"), Vec::with_capacity(rows.len() * width));
    rows.iter().for_each(|row| values.extend_from_slice(&all[row * width..][..width]));
    Array2::from_shape_vec((rows.len(), width), values).expect("the rows are whole")
}

pub(super) fn stacked(parts: &[Array2<f64>]) -> Array2<f64> {
    ndarray::concatenate(Axis(0), &parts.iter().map(|part| part.view()).collect_vec())
        .expect("rows are alike")
}

fn converted(matrix: &Array2<f64>) -> Mat<f64> {
    let rows = matrix.as_standard_layout();
    let values = rows.as_slice().expect("it is contiguous");
    MatRef::from_row_major_slice(values, matrix.nrows(), matrix.ncols()).to_owned()
}

/// The eigenvalues of a covariance, the largest first, and their vectors.
pub(super) fn eigen(covariance: &Array2<f64>) -> (Array1<f64>, Array2<f64>) {
    let Some(last) = covariance.nrows().checked_sub(1) else {
        return (Array1::zeros(0), covariance.clone());
    };
    let parts = converted(covariance).self_adjoint_eigen(Side::Lower);
    let parts = parts.expect("a covariance is finite");
    let vectors = Array2::from_shape_fn(covariance.dim(), |(i, j)| parts.U()[(j, last - i)]);
    ((0..=last).map(|i| parts.S()[last - i].max(0.0)).collect(), vectors)
}

/// A covariance as L L^T, where L is a lower triangle.
pub(super) struct Cholesky(Llt<f64>);

impl Cholesky {
    /// Reads the lower triangle, and adds to the diagonal as much as rounding makes necessary.
    pub fn new(covariance: &Array2<f64>) -> Self {
        let (mut matrix, trace) = (converted(covariance), covariance.diag().abs().sum());
        let factors = (-15..=3).find_map(|power| {
            (0..matrix.nrows()).for_each(|i| matrix[(i, i)] += 10f64.powi(power) * trace + 1e-100);
            matrix.llt(Side::Lower).ok()
        });
        Self(factors.expect("a covariance is finite"))
    }

    /// The inverse times each of `vectors`.
    pub fn solve(&self, vectors: &Array2<f64>) -> Array2<f64> {
        let solved = self.0.solve(converted(vectors).transpose());
        Array2::from_shape_fn(vectors.dim(), |(i, j)| solved[(j, i)])
    }

    /// The inverse of L, which makes independent unit normals of vectors with this covariance.
    pub fn whitening(&self) -> Array2<f64> {
        let size = self.0.L().nrows();
        let mut inverse = Array2::zeros((size, size));
        let values = inverse.as_slice_mut().expect("it is contiguous");
        invert_lower_triangular(
            MatMut::from_row_major_slice_mut(values, size, size),
            self.0.L(),
            Par::Seq,
        );
        inverse
    }

    /// Normal vectors with this covariance.
    pub fn draw(&self, random: &mut impl Rng, count: usize) -> Array2<f64> {
        let lower = self.0.L();
        let upper = Array2::from_shape_fn(lower.shape(), |(i, j)| lower[(j, i)]);
        normal(random, count, lower.nrows()).dot(&upper)
    }
}

/// The matrix that takes each row of `inputs` nearest to that of `outputs`, under a ridge that is
/// this share of the inputs' mean square.
pub(super) fn regression(inputs: &Array2<f64>, outputs: &Array2<f64>, ridge: f64) -> Array2<f64> {
    let mut gram = inputs.t().dot(inputs);
    let mean = gram.diag().mean().unwrap_or(0.0);
    gram.diag_mut().mapv_inplace(|square| square + ridge * mean);
    Cholesky::new(&gram).solve(&outputs.t().dot(inputs)).reversed_axes()
}

/// Orthonormal vectors that span `vectors`, the most important first.
pub(super) fn orthonormal(vectors: ArrayView2<'_, f64>) -> Array2<f64> {
    let once = |vectors: ArrayView2<'_, f64>| {
        let (squares, mixes) = eigen(&vectors.dot(&vectors.t()));
        let kept = squares.iter().take_while(|&&square| square > NEGLIGIBLE * squares[0]).count();
        (&mixes.slice(s![..kept, ..]) / &squares.slice(s![..kept]).sqrt().insert_axis(Axis(1)))
            .dot(&vectors)
    };
    // Squaring loses half of the digits, and a second pass wins them back.
    once(once(vectors).view())
}

/// The empirical orthogonal functions (principal components) of some states.
pub(super) struct Eofs {
    pub mean: Array1<f64>,
    pub basis: Array2<f64>,
    /// The coordinates of the states, and their variances.
    pub points: Array2<f64>,
    pub variances: Array1<f64>,
}

impl Eofs {
    /// Keeps at most `most`, and none that changes the values by less than `least`.
    pub fn new(mut states: Array2<f64>, most: usize, least: f64) -> Self {
        let mean = states.mean_axis(Axis(0)).expect("there are states");
        states -= &mean;
        let (count, size) = states.dim();
        let mut span = Array2::eye(size.min(2 * most));
        if size > 2 * most && count <= 2 * most {
            span = orthonormal(states.view());
        } else if size > 2 * most {
            // One round of subspace iteration from a random sketch.
            let sketch = normal(&mut ChaCha8Rng::seed_from_u64(0), most + 16, count).dot(&states);
            let mixes = orthonormal(orthonormal(sketch.view()).dot(&states.t()).view());
            span = orthonormal(mixes.dot(&states).view());
        }
        let points = states.dot(&span.t());
        let (variances, turn) = eigen(&(points.t().dot(&points) / count as f64));
        let matters = |variance: &&f64| **variance > least * least * size as f64;
        let kept = variances.iter().take(most).take_while(matters).count();
        let turn = turn.slice(s![..kept, ..]);
        Self {
            mean,
            basis: turn.dot(&span),
            points: points.dot(&turn.t()),
            variances: variances.slice(s![..kept]).to_owned(),
        }
    }

    /// The EOFs, each with its standard deviation as its length.
    pub fn root(&self) -> Array2<f64> {
        &self.basis * &self.variances.sqrt().insert_axis(Axis(1))
    }
}
