//! Least squares on subsets of a fixed set of columns, in f64 on the host.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

/// Keeps the factorisation defined when columns are dependent. The columns have unit length.
const RIDGE: f64 = 1e-13;

/// The normal equations of `columns * coefficients = target`.
pub(super) struct Regression {
    gram: DMatrix<f64>,
    moment: DVector<f64>,
    lengths: Vec<f64>,
    total: f64,
    rows: usize,
}

/// The best fit on one set of columns.
#[derive(Clone)]
pub(super) struct Subset {
    pub support: Vec<usize>,
    /// One per column, zero off the support.
    pub coefficients: Vec<f64>,
    /// The root mean square of what is left of the target.
    pub error: f64,
}

impl Regression {
    pub fn new(mut columns: DMatrix<f64>, target: DVector<f64>) -> Self {
        let lengths = columns.column_iter().map(|column| column.norm().max(1e-150)).collect_vec();
        columns.column_iter_mut().zip(&lengths).for_each(|(mut column, &length)| column /= length);
        Self {
            gram: columns.transpose() * &columns,
            moment: columns.tr_mul(&target),
            lengths,
            total: target.norm_squared(),
            rows: target.len(),
        }
    }

    pub fn fit(&self, support: Vec<usize>) -> Subset {
        let size = support.len();
        let entry = |i, j| self.gram[(support[i], support[j])] + if i == j { RIDGE } else { 0.0 };
        let moment = DVector::from_fn(size, |i, _| self.moment[support[i]]);
        let solution = (DMatrix::from_fn(size, size, entry).cholesky())
            .map_or(DVector::zeros(size), |factors| factors.solve(&moment));
        let mut coefficients = vec![0.0; self.lengths.len()];
        for (&column, value) in support.iter().zip(&solution) {
            coefficients[column] = value / self.lengths[column];
        }
        let left = (self.total - moment.dot(&solution)).max(1e-15 * self.total);
        Subset { support, coefficients, error: (left / self.rows as f64).sqrt() }
    }

    /// Sequentially thresholded least squares: drops the coefficients that are too small to keep,
    /// and fits again until none is.
    pub fn thresholded(&self, keeps: impl Fn(usize, f64) -> bool) -> Subset {
        let mut fit = self.fit((0..self.lengths.len()).collect());
        loop {
            let kept = fit
                .support
                .iter()
                .copied()
                .filter(|&i| keeps(i, fit.coefficients[i]))
                .collect_vec();
            if kept.len() == fit.support.len() {
                return fit;
            }
            fit = self.fit(kept);
        }
    }

    fn best_of(&self, supports: impl Iterator<Item = Vec<usize>>) -> Option<Subset> {
        let fits = supports.map(|mut support| {
            support.sort_unstable();
            self.fit(support)
        });
        fits.min_by(|a, b| a.error.total_cmp(&b.error))
    }

    fn grown(&self, support: &[usize]) -> Option<Subset> {
        let outside = (0..self.lengths.len()).filter(|column| !support.contains(column));
        self.best_of(outside.map(|column| [support, &[column]].concat()))
    }

    fn shrunk(&self, support: &[usize]) -> Option<Subset> {
        self.best_of(support.iter().copied().combinations(support.len().checked_sub(1)?))
    }

    /// The best subset found of each size from zero to `most`. Subsets grow and shrink a column at
    /// a time, from nothing and from `start`, for as long as that improves the best of some size.
    pub fn best_subsets(&self, most: usize, start: &[usize]) -> Vec<Subset> {
        let mut best: Vec<Option<Subset>> = vec![None; most.max(start.len()) + 1];
        let mut open = vec![self.fit(Vec::new()), self.fit(start.to_vec())];
        while let Some(subset) = open.pop() {
            let Some(slot) = best.get_mut(subset.support.len()) else { continue };
            if slot.as_ref().is_none_or(|other| subset.error < other.error * (1.0 - 1e-6)) {
                open.extend(self.grown(&subset.support));
                open.extend(self.shrunk(&subset.support));
                *slot = Some(subset);
            }
        }
        best.into_iter().flatten().collect()
    }
}
