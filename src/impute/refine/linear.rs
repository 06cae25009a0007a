//! Small dense linear algebra in f64. A set of vectors is a matrix with one in each row.

use itertools::Itertools;
use nalgebra::DMatrix;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rand::{Rng, RngExt, SeedableRng, rngs::ChaCha8Rng};

/// Directions with less than this share of the largest variance are rounding.
const NEGLIGIBLE: f64 = 1e-14;

pub(super) fn normal(random: &mut impl Rng, rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_simple_fn((rows, columns), || random.sample(rand_distr::StandardNormal))
}

fn converted(matrix: &Array2<f64>) -> DMatrix<f64> {
    DMatrix::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[[i, j]])
}

/// The eigenvalues of a covariance, the largest first, and their vectors.
pub(super) fn eigen(covariance: &Array2<f64>) -> (Array1<f64>, Array2<f64>) {
    if covariance.is_empty() {
        return (Array1::zeros(0), covariance.clone());
    }
    let nalgebra::SymmetricEigen { eigenvalues, eigenvectors } =
        converted(covariance).symmetric_eigen();
    let order = (0..eigenvalues.len())
        .sorted_by(|&a, &b| eigenvalues[b].total_cmp(&eigenvalues[a]))
        .collect_vec();
    let vectors = Array2::from_shape_fn(covariance.dim(), |(i, j)| eigenvectors[(j, order[i])]);
    (order.iter().map(|&i| eigenvalues[i].max(0.0)).collect(), vectors)
}

/// A covariance as a triangle times its transpose.
pub(super) struct Cholesky(nalgebra::Cholesky<f64, nalgebra::Dyn>);

impl Cholesky {
    /// Adds to the diagonal as much as rounding makes necessary.
    pub fn new(covariance: &Array2<f64>) -> Self {
        let (matrix, size) = (converted(covariance), covariance.nrows());
        let factors = (-15..=0).find_map(|power| {
            let ridge = 10f64.powi(power) * matrix.trace() + 1e-100;
            (&matrix + DMatrix::identity(size, size) * ridge).cholesky()
        });
        Self(factors.expect("a covariance is finite"))
    }

    /// The inverse times each of `vectors`.
    pub fn solve(&self, vectors: &Array2<f64>) -> Array2<f64> {
        let solved = self.0.solve(&converted(vectors).transpose());
        Array2::from_shape_fn(vectors.dim(), |(i, j)| solved[(j, i)])
    }

    /// Normal vectors with this covariance.
    pub fn draw(&self, random: &mut impl Rng, count: usize) -> Array2<f64> {
        let lower = self.0.l();
        let upper = Array2::from_shape_fn(lower.shape(), |(i, j)| lower[(j, i)]);
        normal(random, count, lower.nrows()).dot(&upper)
    }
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

/// The principal components of some states.
pub(super) struct Components {
    pub mean: Array1<f64>,
    pub basis: Array2<f64>,
    /// The coordinates of the states, and their variances.
    pub points: Array2<f64>,
    pub variances: Array1<f64>,
}

impl Components {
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
}
