//! What the history says about states near an estimate, as a Gaussian.
//!
//! A history with few causes lies on a curved surface. A plain Gaussian takes the curvature for
//! scatter, so a polynomial is fitted to the neighbours and linearised at the estimate.

use itertools::Itertools;
use ndarray::{Array1, Array2, Axis, s};

use super::Neighbourhood;
use crate::assimilate::linear::{Cholesky, Eofs, eigen};

/// The leading coordinates in which the surface's tangents are sought.
const CHART_COORDINATES: usize = 32;
/// The share of the whole history's variance that every Gaussian keeps, so that no state is ruled out.
const FLOOR: f64 = 1e-7;

pub(super) struct Gaussian {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
}

/// The monomials of a surface, each as its coordinates: the constant, the linear ones, and so on.
pub(in crate::assimilate) fn monomials(chart: usize, degree: usize) -> Vec<Vec<usize>> {
    (0..=degree).flat_map(|count| (0..chart).combinations_with_replacement(count)).collect()
}

impl Gaussian {
    fn of(points: &Array2<f64>, weights: &Array1<f64>) -> Self {
        let mean = weights.dot(points);
        let scaled = (points - &mean) * weights.sqrt().insert_axis(Axis(1));
        Self { mean, covariance: scaled.t().dot(&scaled) }
    }

    /// That of the neighbourhood of `centre`, or else of the whole history.
    pub fn near(history: &Eofs, centre: &Array1<f64>, local: Option<Neighbourhood>) -> Self {
        let Eofs { points, variances, .. } = history;
        let Some(Neighbourhood { neighbours, chart, degree }) = local else {
            return Self {
                mean: Array1::zeros(centre.len()),
                covariance: Array2::from_diag(variances),
            };
        };
        let square =
            |point: ndarray::ArrayView1<'_, f64>| point.dot(&point) - 2.0 * point.dot(centre);
        let mut nearest = points.rows().into_iter().map(square).zip(0..).collect_vec();
        let (nearest, &mut (edge, _), _) = nearest
            .select_nth_unstable_by(neighbours.min(points.nrows() - 1), |a, b| a.0.total_cmp(&b.0));
        // The weights fade out at the edge, so that the Gaussian moves smoothly with its centre.
        let reach = (edge + centre.dot(centre)).max(1e-100);
        let weights = Array1::from_iter(
            nearest.iter().map(|(square, _)| ((edge - square) / reach).powi(2) + 1e-12),
        );
        let weights = &weights / weights.sum();
        let points = points.select(Axis(0), &nearest.iter().map(|&(_, index)| index).collect_vec());

        let mut gaussian = match chart.min(centre.len()) {
            0 => Self::of(&points, &weights),
            chart => Self::flattened(&points, &weights, centre, chart, degree),
        };
        gaussian.covariance.diag_mut().scaled_add(FLOOR, variances);
        gaussian
    }

    /// The Gaussian of `points` once the surface's curvature about `centre` is taken out of them.
    fn flattened(
        points: &Array2<f64>,
        weights: &Array1<f64>,
        centre: &Array1<f64>,
        chart: usize,
        degree: usize,
    ) -> Self {
        let leading = s![.., ..centre.len().min(CHART_COORDINATES)];
        let (variances, tangents) =
            eigen(&Self::of(&points.slice(leading).to_owned(), weights).covariance);
        let places = (points - centre).slice(leading).dot(&tangents.slice(s![..chart, ..]).t())
            / (variances.slice(s![..chart]).sqrt() + 1e-100);
        let monomials = monomials(chart, degree);
        let features =
            Array2::from_shape_fn((points.nrows(), monomials.len()), |(point, monomial)| {
                monomials[monomial].iter().map(|&axis| places[[point, axis]]).product()
            });
        let weighed = &features * &weights.view().insert_axis(Axis(1));
        let influence = Cholesky::new(
            &(weighed.t().dot(&features) + Array2::<f64>::eye(monomials.len()) * 1e-9),
        )
        .solve(&weighed);
        let coefficients = influence.t().dot(points);

        // The scatter about the surface is that of points left out of its fit.
        let kept = 1.0 - (&influence * &features).sum_axis(Axis(1)).clamp(0.0, 0.99);
        let scatter = (points - features.dot(&coefficients)) / kept.insert_axis(Axis(1));
        let flat = features.slice(s![.., ..=chart]).dot(&coefficients.slice(s![..=chart, ..]));
        let mut gaussian = Self::of(&flat, weights);
        gaussian.covariance += &Self::of(&scatter, weights).covariance;
        gaussian
    }
}
