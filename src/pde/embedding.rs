//! Turns the states that users have into the ones that the kernels solve, and back.
//!
//! The kernels know neither coordinates nor repeated end points. A coordinate that the equation
//! reads becomes one more field, whose rate is one for time and zero for space. A repeated end point
//! is cut off before solving and copied back afterwards.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Atom, COORDINATES, Factor, Law, Monomial, TIME, Term};
use crate::data::Grid;
use crate::tensor::Tensor;

pub(super) struct Embedding {
    /// The coordinates of the points that are solved, along each axis.
    space: Vec<Vec<f64>>,
    repeated: Vec<usize>,
    fields: usize,
    /// The coordinates that follow the fields.
    carried: Vec<usize>,
}

impl Embedding {
    pub fn new(law: &Law, grid: &Grid) -> Result<Self> {
        let mut space = grid.space.clone();
        ensure!(
            space.len() > 1 || !law.reads_coordinate(1),
            "the equation reads y, and the data has no such axis"
        );
        let repeated = (0..space.len()).filter(|&axis| law.repeats_end(axis)).collect_vec();
        for &axis in &repeated {
            space[axis].pop();
        }
        let carried = (0..COORDINATES.len()).filter(|&axis| law.reads_coordinate(axis)).collect();
        Ok(Self { space, repeated, fields: law.fields.len(), carried })
    }

    pub fn points(&self) -> Vec<usize> {
        self.space.iter().map(Vec::len).collect()
    }

    /// `law` with its coordinates as fields. If it reads time, it gains a last term: time's rate.
    pub fn law(&self, law: &Law) -> Law {
        let field_of = |axis| self.fields + self.carried.iter().take_while(|&&c| c != axis).count();
        let mut law = law.substitute(&|atom| match atom {
            Atom::Coordinate(axis) => {
                (Atom::Factor(Factor { field: field_of(*axis), orders: [0; 2] }), 1.0)
            }
            other => (other.clone(), 1.0),
        });
        law.fields.extend(self.carried.iter().map(|&axis| COORDINATES[axis].to_owned()));
        if self.carried.contains(&TIME) {
            law.terms.push(Term { field: field_of(TIME), monomial: Monomial::default() });
            law.coefficients.push(1.0);
        }
        law
    }

    /// Coefficients `[..., term]`, with `rate` for the term that [`law`](Self::law) may add.
    pub fn coefficients(&self, coefficients: Tensor, rate: f64) -> Tensor {
        if !self.carried.contains(&TIME) {
            return coefficients;
        }
        let last = coefficients.shape().len() - 1;
        let added = coefficients.full_as(&[&coefficients.shape()[..last], &[1]].concat(), rate);
        Tensor::concat(&[coefficients, added], last)
    }

    /// Embeds `[..., space..., field]`. States come with the time of each; tangents with none.
    pub fn embed(&self, values: &Tensor, starts: Option<&[f64]>) -> Tensor {
        let last = values.shape().len() - 1;
        let first = last - self.space.len();
        let cut =
            |values: Tensor, &axis: &usize| values.slice(first + axis, 0..self.space[axis].len());
        let values = self.repeated.iter().fold(values.clone(), cut);
        if self.carried.is_empty() {
            return values;
        }
        let shape = [&values.shape()[..last], &[1]].concat();
        let coordinate = |&axis: &usize| {
            let Some(starts) = starts else { return values.full_as(&shape, 0.0) };
            let (place, along) =
                if axis == TIME { (0, starts) } else { (first + axis, &self.space[axis][..]) };
            let mut own = vec![1; shape.len()];
            own[place] = along.len();
            Tensor::from_f64(values.gpu(), &own, values.dtype(), along).broadcast(&shape)
        };
        let coordinates = self.carried.iter().map(coordinate);
        Tensor::concat(&std::iter::once(values.clone()).chain(coordinates).collect_vec(), last)
    }

    /// The inverse of [`embed`](Self::embed).
    pub fn extract(&self, mut values: Tensor) -> Tensor {
        let last = values.shape().len() - 1;
        if !self.carried.is_empty() {
            values = values.slice(last, 0..self.fields);
        }
        for axis in self.repeated.iter().map(|axis| last - self.space.len() + axis) {
            values = Tensor::concat(&[values.clone(), values.slice(axis, 0..1)], axis);
        }
        values
    }
}
