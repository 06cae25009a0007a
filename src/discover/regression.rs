//! Least squares on subsets of a fixed set of columns, in f64 on the host.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use ordered_float::OrderedFloat;

/// Keeps the factorisation defined when columns are dependent. The columns have unit length.
const RIDGE: f64 = 1e-13;
/// Of subsets that fit equally well to this share of the target, that of earlier columns wins.
const TIE: f64 = 2e-12;

/// The normal equations of `columns * coefficients = target`.
pub(super) struct Regression {
    /// The products of the columns and, last, the target.
    gram: DMatrix<f64>,
    /// What noise in the data adds to them. Fits leave it out, since it would shrink coefficients.
    noise: Option<DMatrix<f64>>,
    lengths: Vec<f64>,
}

/// The best fit on one set of columns.
#[derive(Clone)]
pub(super) struct Subset {
    pub support: Vec<usize>,
    /// One per column, zero off the support.
    pub coefficients: Vec<f64>,
    /// The sum of squares that is left of the target, less what noise accounts for.
    pub misfit: f64,
}

/// The sum of squares of the target less the columns times `coefficients`, from their products.
pub(super) fn sum_of_squares(gram: &DMatrix<f64>, coefficients: &[f64]) -> f64 {
    let weights = coefficients.iter().copied().chain([-1.0]).enumerate();
    let weights = weights.filter(|(_, weight)| *weight != 0.0).collect_vec();
    itertools::iproduct!(&weights, &weights).map(|((i, a), (j, b))| a * b * gram[(*i, *j)]).sum()
}

impl Regression {
    pub fn new(columns: DMatrix<f64>, target: DVector<f64>) -> Self {
        let count = columns.ncols();
        let mut all = columns.insert_column(count, 0.0);
        all.set_column(count, &target);
        Self::from_products(all.transpose() * &all, None)
    }

    pub fn from_products(gram: DMatrix<f64>, noise: Option<DMatrix<f64>>) -> Self {
        let columns = 0..gram.nrows() - 1;
        let lengths = columns.map(|i| gram[(i, i)].sqrt().max(1e-150)).collect_vec();
        let length = |i: usize| lengths.get(i).unwrap_or(&1.0);
        let scaled = |m: DMatrix<f64>| m.map_with_location(|i, j, v| v / (length(i) * length(j)));
        Self { gram: scaled(gram), noise: noise.map(scaled), lengths }
    }

    pub fn columns(&self) -> usize {
        self.lengths.len()
    }

    /// The products of two columns, less `share` times the noise in them.
    fn product(&self, i: usize, j: usize, share: f64) -> f64 {
        self.gram[(i, j)] - self.noise.as_ref().map_or(0.0, |noise| share * noise[(i, j)])
    }

    fn products(&self, support: &[usize], share: f64) -> DMatrix<f64> {
        DMatrix::from_fn(support.len(), support.len(), |i, j| {
            self.product(support[i], support[j], share) + if i == j { RIDGE } else { 0.0 }
        })
    }

    /// The target's sum of squares, less its noise.
    pub fn total(&self) -> f64 {
        self.product(self.columns(), self.columns(), 1.0)
    }

    /// The sum of squares of the noise in the difference between two fits.
    pub fn noise_between(&self, a: &Subset, b: &Subset) -> f64 {
        let gap = |i: usize, _| {
            self.lengths
                .get(i)
                .map_or(0.0, |length| length * (a.coefficients[i] - b.coefficients[i]))
        };
        let gap = DVector::from_fn(self.gram.nrows(), gap);
        self.noise.as_ref().map_or(0.0, |noise| gap.dot(&(noise * &gap)).max(0.0))
    }

    /// The misfit is infinite if some combination of the columns is more noise than signal.
    pub fn fit(&self, support: Vec<usize>) -> Subset {
        let mut coefficients = vec![0.0; self.columns()];
        let is_signal = self.noise.is_none() || self.products(&support, 2.0).cholesky().is_some();
        let Some(factors) = self.products(&support, 1.0).cholesky().filter(|_| is_signal) else {
            return Subset { support, coefficients, misfit: f64::INFINITY };
        };
        let moment = |i: usize, _| self.product(support[i], self.columns(), 1.0);
        let moment = DVector::from_fn(support.len(), moment);
        let solution = factors.solve(&moment);
        for (&column, value) in support.iter().zip(&solution) {
            coefficients[column] = value / self.lengths[column];
        }
        Subset { support, coefficients, misfit: self.total() - moment.dot(&solution) }
    }

    /// The standard error of each coefficient of `support`, if each row's error has variance one.
    pub fn unit_errors(&self, support: &[usize]) -> Vec<f64> {
        let Some(inverse) = self.products(support, 1.0).try_inverse() else {
            return vec![f64::INFINITY; support.len()];
        };
        let variances = (&inverse * self.products(support, 0.0) * &inverse).diagonal();
        variances.iter().zip(support).map(|(v, &i)| v.abs().sqrt() / self.lengths[i]).collect()
    }

    /// Sequentially thresholded least squares: drops the coefficients that are too small to keep,
    /// and fits again until none is.
    pub fn thresholded(&self, keeps: impl Fn(f64) -> bool) -> Subset {
        let mut fit = self.fit((0..self.columns()).collect());
        loop {
            let kept = fit.support.iter().copied().filter(|&i| keeps(fit.coefficients[i]));
            let kept = kept.collect_vec();
            if kept.len() == fit.support.len() {
                return fit;
            }
            fit = self.fit(kept);
        }
    }

    fn rank(&self, subset: &Subset) -> f64 {
        let lateness = subset.support.iter().sum::<usize>() as f64 / self.columns().max(1) as f64;
        subset.misfit + TIE * self.total().abs() * lateness
    }

    fn best_of(&self, supports: impl Iterator<Item = Vec<usize>>) -> Option<Subset> {
        let fits = supports.map(|support| self.fit(support.into_iter().sorted().collect()));
        fits.min_by(|a, b| self.rank(a).total_cmp(&self.rank(b))).filter(|s| s.misfit.is_finite())
    }

    /// The best subset with one more column, which is not `banned`.
    pub fn grown(&self, support: &[usize], banned: Option<usize>) -> Option<Subset> {
        let outside = (0..self.columns()).filter(|&i| !support.contains(&i) && Some(i) != banned);
        self.best_of(outside.map(|column| [support, &[column]].concat()))
    }

    /// The best subset with two more columns. Those of a flux, such as `h*u_x` and `u*h_x`, can
    /// nearly cancel, so that neither helps alone.
    fn grown_by_two(&self, support: &[usize]) -> Option<Subset> {
        let across = self.gram.select_rows(support);
        let rest = &self.gram
            - across.transpose() * self.products(support, 0.0).cholesky()?.solve(&across);
        let gain = |&[i, j]: &[usize; 2]| {
            let (a, b) = (rest[(i, self.columns())], rest[(j, self.columns())]);
            let (ii, ij, jj) = (rest[(i, i)] + 1e-9, rest[(i, j)], rest[(j, j)] + 1e-9);
            OrderedFloat((a * a * jj - 2.0 * a * b * ij + b * b * ii) / (ii * jj - ij * ij))
        };
        let outside = (0..self.columns()).filter(|i| !support.contains(i));
        let [i, j] = outside.array_combinations().max_by_key(gain)?;
        self.best_of(std::iter::once([support, &[i, j]].concat()))
    }

    fn shrunk(&self, support: &[usize]) -> Option<Subset> {
        self.best_of(support.iter().copied().combinations(support.len().checked_sub(1)?))
    }

    /// The `size` columns that are left when the least useful is dropped again and again. It finds
    /// terms that matter only together, which growing a subset misses.
    fn eliminated(&self, size: usize) -> Option<Vec<usize>> {
        let mut kept = (0..self.columns()).collect_vec();
        let ridge = DMatrix::identity(kept.len(), kept.len()) * 1e-10;
        let mut inverse = (self.products(&kept, 0.0) + ridge).cholesky()?.inverse();
        let mut solution = &inverse * self.gram.view((0, kept.len()), (kept.len(), 1));
        while kept.len() > size {
            let loss = |i: usize| solution[i].powi(2) / inverse[(i, i)];
            let dropped =
                kept.remove(kept.iter().position_min_by(|&&a, &&b| loss(a).total_cmp(&loss(b)))?);
            let column = inverse.column(dropped).into_owned();
            solution -= &column * (solution[dropped] / column[dropped]);
            inverse.ger(-column[dropped].recip(), &column, &column, 1.0);
        }
        Some(kept)
    }

    /// The best subset found of each size from zero to `most`. Subsets grow and shrink, from
    /// nothing, from `start` and from everything, while that improves some size's best.
    pub fn best_subsets(&self, most: usize, start: &[usize]) -> Vec<Subset> {
        let mut best: Vec<Option<Subset>> = vec![None; most.max(start.len()) + 1];
        let starts = [Some(Vec::new()), Some(start.to_vec()), self.eliminated(most)];
        let mut open = starts.into_iter().flatten().map(|start| self.fit(start)).collect_vec();
        while let Some(subset) = open.pop() {
            let Some(slot) = best.get_mut(subset.support.len()) else { continue };
            if slot.as_ref().is_none_or(|other| self.rank(&subset) < self.rank(other)) {
                open.extend(self.grown_by_two(&subset.support));
                open.extend(self.grown(&subset.support, None));
                open.extend(self.shrunk(&subset.support));
                *slot = Some(subset);
            }
        }
        best.into_iter().flatten().filter(|subset| subset.misfit.is_finite()).collect()
    }
}
