//! Central differences on a grid of unit spacing.

use itertools::{iproduct, izip};

use super::{Boundaries, Boundary};

/// `weight * (u[to] - u[from])`, with offsets along x and y.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference {
    pub weight: f64,
    pub to: [isize; 2],
    pub from: [isize; 2],
}

/// A derivative as a sum of differences, which keep their digits in f32 where a sum of weighted
/// values would not. A field itself has none.
#[derive(Clone, Debug)]
pub struct Stencil {
    pub(super) differences: Vec<Difference>,
}

/// The weights at offsets `-radius..=radius`: the derivative at zero of each Lagrange polynomial.
fn central_weights(order: usize, accuracy: usize) -> Vec<(isize, f64)> {
    let radius = if order == 0 { 0 } else { (order.div_ceil(2) + accuracy / 2 - 1) as isize };
    let factorial: f64 = (1..=order).map(|n| n as f64).product();
    let weight = |node: isize| {
        // Only powers up to `order` matter. All are integers, and exact, until the last division.
        let mut polynomial = vec![0.0; order + 1];
        polynomial[0] = 1.0;
        let mut denominator = 1.0;
        for other in (-radius..=radius).filter(|&other| other != node) {
            for power in (0..=order).rev() {
                let lower = if power > 0 { polynomial[power - 1] } else { 0.0 };
                polynomial[power] = lower - other as f64 * polynomial[power];
            }
            denominator *= (node - other) as f64;
        }
        factorial * polynomial[order] / denominator
    };
    (-radius..=radius).map(|node| (node, weight(node))).collect()
}

impl Stencil {
    /// The derivative of the given `orders` along x and y, with an error of order `accuracy`.
    pub fn central(orders: [usize; 2], accuracy: usize) -> Self {
        let [along_x, along_y] = orders.map(|order| central_weights(order, accuracy));
        let odd_axis = orders.iter().position(|order| order % 2 == 1);
        let differences = iproduct!(along_x, along_y).filter_map(|((i, a), (j, b))| {
            let (weight, to) = (a * b, [i, j]);
            let mut from = to;
            match odd_axis {
                // An odd stencil pairs each point with its mirror image.
                Some(axis) if to[axis] > 0 => from[axis] = -to[axis],
                Some(_) => return None,
                None => from = [0, 0],
            }
            (weight != 0.0 && to != from).then_some(Difference { weight, to, from })
        });
        Self { differences: differences.collect() }
    }

    /// How far it reaches along `axis`.
    pub fn radius(&self, axis: usize) -> usize {
        self.differences
            .iter()
            .map(|difference| difference.to[axis].unsigned_abs())
            .max()
            .unwrap_or(0)
    }

    /// Applies it on the host to one field of shape `points`, with the solver's ghost points.
    pub fn apply(&self, field: &[f64], points: &[usize], boundaries: Boundaries) -> Vec<f64> {
        if self.differences.is_empty() {
            return field.to_vec();
        }
        let extents = [points[0], points.get(1).copied().unwrap_or(1)].map(|n| n as isize);
        let radius = [0, 1].map(|axis| self.radius(axis) as isize);
        let width = extents[1] + 2 * radius[1];
        let mut padded = Vec::with_capacity(((extents[0] + 2 * radius[0]) * width) as usize);
        for (i, j) in
            iproduct!(-radius[0]..extents[0] + radius[0], -radius[1]..extents[1] + radius[1])
        {
            let at = |i: isize, j: isize| field[(i * extents[1] + j) as usize];
            padded.push(if (0..extents[0]).contains(&i) && (0..extents[1]).contains(&j) {
                at(i, j)
            } else {
                let rows = ghost(i, extents[0], boundaries.along(0));
                let columns = ghost(j, extents[1], boundaries.along(1));
                iproduct!(rows, columns).map(|((i, a), (j, b))| a * b * at(i, j)).sum()
            });
        }
        // Each difference is one pass along the padded rows. What falls between the rows is dropped.
        let from =
            |[i, j]: [isize; 2]| &padded[((i + radius[0]) * width + j + radius[1]) as usize..];
        let mut sums = vec![0.0; (extents[0] * width - 2 * radius[1]) as usize];
        for difference in &self.differences {
            for (sum, to, from) in izip!(&mut sums, from(difference.to), from(difference.from)) {
                *sum += difference.weight * (to - from);
            }
        }
        sums.chunks(width as usize).flat_map(|row| &row[..extents[1] as usize]).copied().collect()
    }
}

/// The points, with their weights, that stand in for `index` when it may be outside the axis.
fn ghost(index: isize, extent: isize, boundary: Boundary) -> [(isize, f64); 2] {
    let wall = index.clamp(0, extent - 1);
    let mirrored = (2 * wall - index).clamp(0, extent - 1);
    match boundary {
        Boundary::Periodic => [(index.rem_euclid(extent), 1.0), (wall, 0.0)],
        Boundary::ZeroFlux => [(mirrored, 1.0), (wall, 0.0)],
        Boundary::Fixed => [(mirrored, -1.0), (wall, 2.0)],
    }
}
