//! The values on the host of the coordinates and factors that terms are made of.

use std::collections::HashMap;

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::Grid;
use crate::pde::{Atom, Law, Monomial, Stencil, TIME};

/// Each atom's values `[frame, space...]`.
pub(super) struct Atoms {
    values: HashMap<Atom, Vec<f64>>,
    count: usize,
}

impl Atoms {
    /// Those of `law`'s terms in `frames`, `[frame, space..., field]`, at the times of `grid`.
    pub fn new(law: &Law, grid: &Grid, frames: &[f64]) -> Self {
        let (points, spacing, fields) = (grid.points(), grid.spacing(), law.fields.len());
        let cells: usize = points.iter().product();
        let count = frames.len() / fields;
        let evaluate = |atom: &Atom| match *atom {
            Atom::Factor(factor) => {
                let stencil = Stencil::central([factor.orders[0], factor.orders[1]], law.accuracy);
                let scale = atom.per_length(&spacing);
                let of_frame = |frame: &[f64]| {
                    let field = frame.iter().skip(factor.field).step_by(fields).map(|v| v * scale);
                    stencil.apply(&field.collect_vec(), &points, law.boundary)
                };
                Some(frames.chunks(cells * fields).map(of_frame).collect_vec().concat())
            }
            Atom::Coordinate(TIME) => Some((0..count).map(|at| grid.times[at / cells]).collect()),
            Atom::Coordinate(axis) => {
                let stride: usize = points[axis + 1..].iter().product();
                Some((0..count).map(|at| grid.space[axis][at / stride % points[axis]]).collect())
            }
            _ => None,
        };
        let atoms =
            law.terms.iter().flat_map(|term| term.monomial.all_atoms()).unique().collect_vec();
        let values = atoms.into_par_iter().filter_map(|atom| Some((atom.clone(), evaluate(atom)?)));
        Self { values: values.collect(), count }
    }

    /// Zero where the monomial is not finite, so that one wild term cannot spoil the others.
    pub fn evaluate(&self, monomial: &Monomial) -> Vec<f64> {
        let mut values = monomial.evaluate(self.count, &|atom| &self.values[atom]);
        values.iter_mut().for_each(|value| *value = if value.abs() < 1e100 { *value } else { 0.0 });
        values
    }
}
