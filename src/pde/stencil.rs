//! Central differences on a grid of unit spacing.

use itertools::{iproduct, izip};

use super::{Boundaries, Boundary};

/// `weight * (u[to] - u[from])`, with offsets along x and y.
#[derive(Clone, Copy, Debug)]
struct Difference {
    weight: f64,
    to: [isize; 2],
    from: [isize; 2],
}

/// A derivative on the host, on a line or a plane, as a sum of differences. A field itself has none.
#[derive(Clone, Debug)]
pub struct Stencil {
    differences: Vec<Difference>,
}

/// Where a central stencil reads, from where its result is: at whole steps, or `between` them.
pub(super) fn central_nodes(order: usize, accuracy: usize, between: bool) -> Vec<f64> {
    let count = match between {
        true => order / 2 * 2 + accuracy,
        false if order == 0 => 1,
        false => 2 * order.div_ceil(2) + accuracy - 1,
    };
    (0..count).map(|index| index as f64 - (count - 1) as f64 / 2.0).collect()
}

/// The weight of each of `nodes` in a derivative at `at`: that of its Lagrange polynomial.
pub(super) fn weights(nodes: &[f64], at: f64, order: usize) -> Vec<f64> {
    let factorial: f64 = (1..=order).map(|n| n as f64).product();
    let weight = |node: &f64| {
        // Only powers up to `order` matter. On a grid all are exact until the last division.
        let mut polynomial = vec![0.0; order + 1];
        polynomial[0] = 1.0;
        let mut denominator = 1.0;
        for other in nodes.iter().filter(|&other| other != node) {
            for power in (0..=order).rev() {
                let lower = if power > 0 { polynomial[power - 1] } else { 0.0 };
                polynomial[power] = lower - (other - at) * polynomial[power];
            }
            denominator *= node - other;
        }
        factorial * polynomial[order] / denominator
    };
    nodes.iter().map(weight).collect()
}

fn central_weights(order: usize, accuracy: usize) -> Vec<(isize, f64)> {
    let nodes = central_nodes(order, accuracy, false);
    nodes.iter().map(|&own| own as isize).zip(weights(&nodes, 0.0, order)).collect()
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

    /// Applies it on the host to one field of shape `points`, reflected at its ends.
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
        _ => [(mirrored, -1.0), (wall, 2.0)],
    }
}
