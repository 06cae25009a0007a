//! The inverse Laplacian between ends, by fast diagonalisation (Lynch, Rice and Thomas 1964): the
//! second derivative along each axis is diagonal in its own eigenvectors, and so is their sum.

use std::f64::consts::TAU;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};
use nalgebra::DMatrix;

use super::expressions::Site;
use super::graph::{Id, Linear};
use super::{Builder, fourier};
use crate::pde::{Atom, End, Factor, Sum};

/// Eigenvectors take the cube of this many operations.
const LONGEST: usize = 1100;

/// The eigenvectors of a second derivative as columns, and its eigenvalues.
fn diagonalised(matrix: &DMatrix<f64>, is_periodic: bool) -> Option<(DMatrix<f64>, Vec<f64>)> {
    let size = matrix.nrows();
    if is_periodic {
        // Hartley's basis, since eigenvalues that come in pairs would leave the vectors in doubt.
        let angle = |a: usize, b: usize| TAU * (a * b % size) as f64 / size as f64;
        let value =
            |wave: usize| (0..size).map(|own| matrix[(0, own)] * angle(wave, own).cos()).sum();
        return Some((
            DMatrix::from_fn(size, size, |i, j| angle(i, j).cos() + angle(i, j).sin()),
            (0..size).map(value).collect(),
        ));
    }
    let eigen = faer::Mat::from_fn(size, size, |i, j| matrix[(i, j)]).eigen().ok()?;
    // Rounding can make a complex pair of two that are nearly equal. Their parts span the same plane.
    let entry = |i: usize, j: usize| {
        if eigen.S()[j].im < 0.0 { eigen.U()[(i, j)].im } else { eigen.U()[(i, j)].re }
    };
    Some((DMatrix::from_fn(size, size, entry), (0..size).map(|own| eigen.S()[own].re).collect()))
}

impl Builder<'_> {
    /// The second derivative of a `variable` whose ends have no data, over all points of an axis.
    fn second_derivative(&self, variable: usize, axis: usize) -> DMatrix<f64> {
        let own = &self.out.mesh.axes[axis];
        if self.is_dense(axis) {
            return DMatrix::from_row_slice(
                own.size,
                own.size,
                &fourier::derivative_matrix(own.size, 2, false),
            );
        }
        let mut difference = self.free_difference(axis, 2, false);
        for (side, closure) in difference.closures.iter_mut().enumerate() {
            *closure = self.closure(variable, axis, side).map_or(*closure, |own| own.0);
        }
        let mut matrix = DMatrix::zeros(own.size, own.size);
        for (row, (offset, weight)) in iproduct!(0..own.size, difference.taps()) {
            matrix[(row, (row as isize + offset[axis]).rem_euclid(own.size as isize) as usize)] +=
                weight.0;
        }
        for (row, entries) in difference.corrections(&self.out.mesh, None) {
            entries.into_iter().for_each(|(column, weight)| matrix[(row, column)] += weight);
        }
        matrix
    }

    fn check_potential(&self, variable: usize) -> Result<()> {
        let (mesh, name) = (&self.out.mesh, &self.law.names()[variable]);
        ensure!(
            mesh.masked.is_empty(),
            "inverse_laplace cannot be solved around masked cells; cut the domain with --select"
        );
        ensure!(
            mesh.axes.iter().all(|own| own.points <= LONGEST),
            "inverse_laplace takes at most {LONGEST} points along an axis, unless all are periodic; use a coarser grid"
        );
        let ends = iproduct!(0..mesh.axes.len(), 0..2)
            .filter_map(|(axis, side)| self.end(variable, axis, side));
        let is_usable = |end: End| match end {
            End::Value(sum) | End::Slope(sum) => {
                sum.terms().flat_map(|own| own.0.factors()).all(|own| own.field != variable)
            }
            other => other != End::Open,
        };
        ensure!(
            ends.into_iter().all(is_usable),
            "the ends of {name} must be values or slopes in which {name} itself has no part"
        );
        Ok(())
    }

    /// The `variable` whose Laplacian is `source`.
    pub fn potential(&mut self, variable: usize, source: &Sum, site: Site) -> Result<Id> {
        self.check_potential(variable)?;
        let zero = self.graph().constant(0.0);
        let (at_ends, axes) = (self.with_ends(variable, zero)?, self.out.mesh.axes.clone());
        let mut x = self.expression(source, site)?;
        let (mut bases, mut eigenvalues) = (Vec::new(), Vec::new());
        for (axis, along) in axes.iter().enumerate() {
            let factor = Factor::along(variable, axis, 2);
            let (known, scale) =
                (self.factor_of(at_ends, factor, site)?, self.per_step(&Atom::Factor(factor)));
            let known = self.graph().scaled(scale, known);
            x = self.graph().sub(x, known);

            let [low, high] = [0, 1].map(|side| usize::from(self.is_held(variable, axis, side)));
            let (size, count) = (along.size, along.points.saturating_sub(low + high));
            ensure!(count > 0, "inverse_laplace needs a point between the ends of each axis");
            let matrix = self
                .second_derivative(variable, axis)
                .view((low, low), (count, count))
                .into_owned();
            let found = diagonalised(&matrix, along.is_periodic).and_then(|(vectors, values)| {
                Some(([vectors.clone().try_inverse()?, vectors], values))
            });
            let (pair, values) =
                found.context("inverse_laplace has no solution with these ends")?;
            let first = self.out.graph.matrices.len();
            for own in pair {
                let mut whole = DMatrix::zeros(size, size);
                whole.view_mut((low, low), (count, count)).copy_from(&own);
                self.out.graph.matrices.push(whole.transpose().data.into());
            }
            bases.push([first, first + 1].map(|matrix| Linear::Dense {
                axis,
                matrix,
                is_transposed: false,
            }));
            let of_place = |place: usize| {
                values
                    .get(place.wrapping_sub(low))
                    .map_or(f64::INFINITY, |&own| if own.abs() < 1e-9 { 0.0 } else { own * scale })
            };
            eigenvalues.push((0..size).map(of_place).collect_vec());
        }
        // With no value at any end, the mean is ignored and there is none.
        let sums =
            eigenvalues.into_iter().multi_cartesian_product().map(|own| own.iter().sum::<f64>());
        let inverses =
            self.table(sums.map(|own| if own == 0.0 { 0.0 } else { own.recip() }).collect());
        let graph = self.graph();
        let modes = bases.iter().fold(x, |x, own| graph.linear(own[0].clone(), x));
        let solved = graph.mul(modes, inverses);
        let inside = bases.iter().fold(solved, |x, own| graph.linear(own[1].clone(), x));
        Ok(graph.sum([inside, at_ends]))
    }
}
