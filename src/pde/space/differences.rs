//! Finite differences along one axis: a central stencil, and the rows in which ends and walls change it.
//!
//! Near an end the stencil reads ghost points. A closure gives each ghost as a sum over the points
//! inside and the end's datum, which is its value or its slope.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Mesh;
use super::graph::Taps;
use crate::pde::stencil::{central_nodes, weights};

/// What an end's datum is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    None,
    Value,
    /// For a step of one.
    Slope,
}

/// How the ghosts beyond one end are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Closure {
    /// The mirror image, turned over about the end's value.
    Odd,
    /// The mirror image, tilted to the end's slope.
    Even,
    /// The polynomial of this degree through the nearest points and the datum.
    Polynomial(usize, Datum),
}

/// A derivative for a step of one, or an interpolation, between the points and the faces of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Difference {
    pub axis: usize,
    pub order: usize,
    pub accuracy: usize,
    /// If it reads faces they hold a flux, whose values at the ends are among them.
    pub from_faces: bool,
    pub to_faces: bool,
    pub closures: [Closure; 2],
    /// Whether what it reads changes sign at a wall, and so is zero there.
    pub is_odd_at_walls: bool,
    /// Whether the result at each end point goes unused.
    pub skips: [bool; 2],
}

/// A sparse matrix: for each row, its columns and their weights.
pub type Rows = BTreeMap<usize, BTreeMap<usize, f64>>;

/// An index along the axis, or else the side whose datum it is.
type Source = Result<isize, usize>;
type Combination = Vec<(Source, f64)>;

/// One end of a run of open cells.
#[derive(Clone, Copy)]
struct Edge {
    closure: Closure,
    /// The outermost source, and how far the end is beyond it.
    last: isize,
    gap: f64,
    /// Where the datum is, unless it is zero.
    datum: Option<Source>,
}

struct Segment {
    edges: [Edge; 2],
}

impl Segment {
    /// The source of this index, or the ghost in its place.
    fn resolve(&self, index: isize) -> Combination {
        let [low, high] = self.edges;
        if (low.last..=high.last).contains(&index) {
            return vec![(Ok(index), 1.0)];
        }
        let (Edge { closure, last, gap, datum }, inwards) =
            if index < low.last { (low, 1) } else { (high, -1) };
        let depth = (last - index) * inwards;
        let mirrored = || self.resolve(last + inwards * (depth - (2.0 * gap) as isize));
        let of_datum = |weight: f64| datum.map(|own| (own, weight));
        match closure {
            Closure::Even => mirrored()
                .into_iter()
                .chain(of_datum(-2.0 * (depth as f64 - gap) * inwards as f64))
                .collect(),
            Closure::Odd => {
                let end = if gap == 0.0 { Some((Ok(last), 2.0)) } else { of_datum(2.0) };
                mirrored().into_iter().map(|(own, weight)| (own, -weight)).chain(end).collect()
            }
            Closure::Polynomial(degree, kind) => {
                let kind = if kind == Datum::Value && gap == 0.0 { Datum::None } else { kind };
                let count = (degree + usize::from(kind == Datum::None))
                    .min((high.last - low.last + 1) as usize);
                let mut weights = extrapolation(count, kind, -gap, -depth as f64);
                let turn = if kind == Datum::Slope { inwards as f64 } else { 1.0 };
                let datum = weights.split_off(count).pop().and_then(|own| of_datum(turn * own));
                (0..).map(|own| Ok(last + inwards * own)).zip(weights).chain(datum).collect()
            }
        }
    }
}

/// The weights at `at` of the points 0, 1, ... and then of any datum at `end`.
fn extrapolation(count: usize, kind: Datum, end: f64, at: f64) -> Vec<f64> {
    let mut nodes = (0..count).map(|own| own as f64).collect_vec();
    nodes.extend((kind == Datum::Value).then_some(end));
    let mut values = weights(&nodes, at, 0);
    if kind == Datum::Slope {
        // The polynomial that vanishes at every node makes up the slope that the others miss.
        let vanishing = |x: f64, without: usize| {
            (0..count).filter(|&own| own != without).map(|own| x - own as f64).product::<f64>()
        };
        let share =
            vanishing(at, count) / (0..count).map(|without| vanishing(end, without)).sum::<f64>();
        values
            .iter_mut()
            .zip(weights(&nodes, end, 1))
            .for_each(|(own, slope)| *own -= share * slope);
        values.push(share);
    }
    values
}

impl Difference {
    /// The stencil for a result that lies `shift` from the source of the same index.
    fn stencil(&self, shift: f64) -> Vec<(isize, f64)> {
        let nodes = central_nodes(self.order, self.accuracy, shift != 0.0);
        let offsets = nodes.iter().map(|own| (own + shift) as isize);
        offsets.zip(weights(&nodes, 0.0, self.order)).filter(|own| own.1.abs() > 1e-12).collect()
    }

    fn shift(&self) -> f64 {
        0.5 * (f64::from(self.from_faces) - f64::from(self.to_faces))
    }

    pub fn taps(&self) -> Taps {
        let tap = |(offset, weight): (isize, f64)| {
            ([0, 1, 2].map(|own| if own == self.axis { offset } else { 0 }), weight.into())
        };
        self.stencil(self.shift()).into_iter().map(tap).collect()
    }

    /// The edge of a segment whose outermost point is `cell`, at an end of the axis or at a wall.
    fn edge(&self, margin: f64, side: usize, cell: isize, is_wall: bool) -> Edge {
        let (closure, face) = (self.closures[side], cell + side as isize);
        let inner_face = cell + 1 - side as isize;
        let mirror = if self.is_odd_at_walls { Closure::Odd } else { Closure::Even };
        match (self.from_faces, is_wall) {
            (false, true) => Edge { closure: mirror, last: cell, gap: 0.5, datum: None },
            (false, false) => Edge { closure, last: cell, gap: margin, datum: Some(Err(side)) },
            (true, true) => Edge { closure: mirror, last: face, gap: 0.0, datum: None },
            (true, false) if margin > 0.0 => Edge { closure, last: face, gap: 0.0, datum: None },
            (true, false) => Edge { closure, last: inner_face, gap: 0.5, datum: Some(Ok(face)) },
        }
    }

    /// What must be added to the stencil's results on one line, whose `masked` cells are given: the
    /// rows on the field, and on each end's datum.
    fn line(&self, mesh: &Mesh, masked: &[bool]) -> [Rows; 3] {
        let axis = &mesh.axes[self.axis];
        let (points, size) = (axis.points as isize, axis.size as isize);
        let mut all = [Rows::new(), Rows::new(), Rows::new()];
        let first = match masked.iter().position(|&own| own) {
            Some(first) if axis.is_periodic => first as isize,
            None if axis.is_periodic => return all,
            _ => 0,
        };
        let (usual, at_end) = (self.stencil(self.shift()), self.stencil(0.0));
        let reach = usual.iter().map(|own| own.0.abs()).max().unwrap_or(0) + 1;
        let runs = (first..first + points)
            .chunk_by(|own| masked.get((own % points) as usize) == Some(&true));
        for (_, run) in runs.into_iter().filter(|(is_masked, _)| !is_masked) {
            let (low, high) = run.minmax().into_option().expect("a run has a cell");
            let are_walls = [low > 0, high < points - 1].map(|own| own || axis.is_periodic);
            let edges =
                [0, 1].map(|side| self.edge(axis.margin, side, [low, high][side], are_walls[side]));
            let (segment, top) = (Segment { edges }, high + isize::from(self.to_faces));
            for row in (low..=top).filter(|row| (row - low).min(top - row) < reach) {
                let end = (0..2).find(|&side| {
                    row == [low, top][side] && !are_walls[side] && axis.margin == 0.0
                });
                let (stencil, centre) = match end {
                    Some(side) if self.to_faces => (&at_end, [low, high][side]),
                    Some(side) if self.skips[side] => continue,
                    _ => (&usual, row),
                };
                let wanted = stencil.iter().flat_map(|&(offset, weight)| {
                    segment
                        .resolve(centre + offset)
                        .into_iter()
                        .map(move |(own, share)| (own, weight * share))
                });
                let is_shut = |source: &Source| {
                    self.from_faces
                        && self.is_odd_at_walls
                        && (0..2).any(|side| are_walls[side] && *source == Ok(edges[side].last))
                };
                let given = usual.iter().map(|&(offset, weight)| (Ok(row + offset), -weight));
                for (source, weight) in wanted.filter(|own| !is_shut(&own.0)).chain(given) {
                    let (rows, column) = match source {
                        Ok(index) => (0, index.rem_euclid(size)),
                        Err(side) => {
                            (1 + side, side as isize * (points - isize::from(axis.margin == 0.0)))
                        }
                    };
                    *all[rows]
                        .entry((row % size) as usize)
                        .or_default()
                        .entry(column as usize)
                        .or_default() += weight;
                }
            }
        }
        for rows in &mut all {
            rows.values_mut().for_each(|row| row.retain(|_, weight| weight.abs() > 1e-11));
            rows.retain(|_, row| !row.is_empty());
        }
        all
    }

    /// What must be added to the stencil's results: the rows on the field, or on one side's datum.
    /// They are along the axis and hold for every line, or with a mask are over a whole slot.
    pub fn corrections(&self, mesh: &Mesh, side: Option<usize>) -> Rows {
        let which = side.map_or(0, |side| side + 1);
        if mesh.masked.is_empty() {
            return std::mem::take(&mut self.line(mesh, &[])[which]);
        }
        let (stride, size) = (mesh.stride(self.axis), mesh.axes[self.axis].size);
        let (mut rows, mut known) = (Rows::new(), std::collections::HashMap::new());
        for start in (0..mesh.cells()).filter(|own| own / stride % size == 0) {
            let masked = (0..size).map(|own| mesh.masked[start + own * stride]).collect_vec();
            let line = known.entry(masked).or_insert_with_key(|masked| self.line(mesh, masked));
            for (row, entries) in &line[which] {
                let moved =
                    entries.iter().map(|(column, &weight)| (start + column * stride, weight));
                rows.insert(start + row * stride, moved.collect());
            }
        }
        rows
    }
}
