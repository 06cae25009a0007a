//! The least-squares start: a field's change over an interval is the sum of its terms' integrals
//! along the path between the two frames, which is linear in the coefficients.
//!
//! The path is unknown. It is taken as the current equation's forecast, bent to end on the second
//! frame, so the regression gets more exact as the equation does. With no equation it is a line.

use anyhow::Result;
use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};

use super::atoms::Atoms;
use super::evidence::Evidence;
use super::intervals::Intervals;
use super::regression::Regression;
use crate::data::Grid;
use crate::pde::{Boundary, Law, Outcome, Solver};

/// Gauss-Legendre nodes and weights on the unit interval.
pub(super) const GAUSS: [(f64, f64); 4] = [
    (0.06943184420297371, 0.17392742256872693),
    (0.33000947820757187, 0.32607257743127307),
    (0.6699905217924281, 0.32607257743127307),
    (0.9305681557970263, 0.17392742256872693),
];

/// The state at each node of each interval: `[interval, node][space..., field]`.
fn paths(intervals: &Intervals, solver: Option<&Solver>) -> Result<Vec<Vec<f64>>> {
    let size = intervals.frame_size();
    let with_nodes = |ends: &Vec<f64>| {
        let shares = [0.0].into_iter().chain(GAUSS.map(|(node, _)| node)).chain([1.0]);
        shares.map(|share| ends[0] + share * (ends[1] - ends[0])).collect()
    };
    let times: Vec<Vec<f64>> = intervals.times.iter().map(with_nodes).collect();
    let solution = solver.map(|solver| solver.solve(&intervals.states, &times)).transpose()?;
    let states = solution.as_ref().map(|solution| solution.states.read_f64()).transpose()?;

    let mut paths = Vec::new();
    for (interval, (start, end)) in
        izip!(intervals.starts.chunks(size), intervals.ends.chunks(size)).enumerate()
    {
        let forecast = |output: usize| match (&solution, &states) {
            (Some(solution), Some(states)) if solution.outcomes[interval] == Outcome::Finished => {
                &states[(interval * (GAUSS.len() + 1) + output) * size..][..size]
            }
            _ => start,
        };
        for (node, (share, _)) in GAUSS.into_iter().enumerate() {
            let points = izip!(forecast(node), end, forecast(GAUSS.len()));
            paths.push(points.map(|(value, end, last)| value + share * (end - last)).collect());
        }
    }
    Ok(paths)
}

/// Whether each point of the grid follows the equation. The ends of a fixed axis do not.
fn moving_points(library: &Law, points: &[usize]) -> Vec<bool> {
    let moves = |(axis, index): (usize, usize)| {
        library.boundary.along(axis) != Boundary::Fixed || (index > 0 && index + 1 < points[axis])
    };
    let places = points.iter().map(|&extent| 0..extent).multi_cartesian_product();
    places.map(|place| place.into_iter().enumerate().all(moves)).collect()
}

/// For each field, the regression on its terms in `library`. `solver` runs the
/// current equation, if there is one.
pub(super) fn regressions(
    library: &Law,
    intervals: &Intervals,
    solver: Option<&Solver>,
) -> Result<Vec<Evidence>> {
    let (moving, fields) = (moving_points(library, &intervals.grid.points()), intervals.fields);
    let cells = moving.len();
    let monomials = library.terms.iter().map(|term| &term.monomial).unique().collect_vec();

    let mut integrals = DMatrix::zeros(intervals.times.len() * cells, monomials.len());
    for (interval, states) in paths(intervals, solver)?.chunks(GAUSS.len()).enumerate() {
        intervals.deadline.check()?;
        let (start, end) = (intervals.times[interval][0], intervals.times[interval][1]);
        let times = GAUSS.iter().map(|(node, _)| start + node * (end - start)).collect();
        let atoms =
            Atoms::new(library, &Grid { times, ..intervals.grid.clone() }, &states.concat());
        for (mut column, monomial) in integrals.column_iter_mut().zip(&monomials) {
            for (values, (_, weight)) in atoms.evaluate(monomial).chunks(cells).zip(GAUSS) {
                for cell in (0..cells).filter(|&cell| moving[cell]) {
                    column[interval * cells + cell] += weight * (end - start) * values[cell];
                }
            }
        }
    }

    let regression = |field: usize| {
        let terms = library.terms.iter().positions(|term| term.field == field).collect_vec();
        let columns = terms
            .iter()
            .filter_map(|&i| monomials.iter().position(|m| **m == library.terms[i].monomial));
        let changes = izip!(&intervals.starts, &intervals.ends).skip(field).step_by(fields);
        let target = DVector::from_vec(changes.map(|(start, end)| end - start).collect());
        let regression = Regression::new(integrals.select_columns(&columns.collect_vec()), target);
        Evidence { terms, regression, noise: 0.0 }
    };
    Ok((0..fields).map(regression).collect())
}
