//! Folding blocks of a grid's points into the channels of one cell, and back.

use itertools::izip;

use crate::tensor::Tensor;

/// A grid cut into equal cells, which may reach past its end.
#[derive(Clone)]
pub(super) struct Patches {
    /// The cells along each axis.
    pub cells: Vec<usize>,
    /// The points along each axis of a cell.
    pub points: Vec<usize>,
}

impl Patches {
    /// The points in a cell.
    pub fn size(&self) -> usize {
        self.points.iter().product()
    }

    /// `[sample, cell, point, cell, point, ..., field]`, and the order that puts the cells first.
    fn split_shape(&self, samples: usize, fields: usize) -> (Vec<usize>, Vec<usize>) {
        let pairs = izip!(&self.cells, &self.points).flat_map(|(&cells, &points)| [cells, points]);
        let shape: Vec<usize> = [samples].into_iter().chain(pairs).chain([fields]).collect();
        let last = shape.len() - 1;
        let order =
            [0].into_iter().chain((1..last).step_by(2)).chain((2..last).step_by(2)).chain([last]);
        (shape, order.collect())
    }

    /// Pads `x` to whole cells, and moves each cell's points into its channels.
    pub fn fold(&self, x: &Tensor) -> Tensor {
        let padded = (0..self.cells.len()).fold(x.clone(), |x, axis| {
            x.pad(axis + 1, 0, self.cells[axis] * self.points[axis] - x.shape()[axis + 1])
        });
        let (samples, fields) = (x.shape()[0], x.channels());
        let (split, order) = self.split_shape(samples, fields);
        let folded = [&[samples], &self.cells[..], &[fields * self.size()]].concat();
        padded.reshape(&split).permute(&order).reshape(&folded)
    }

    /// The inverse of [`fold`](Self::fold), back to `shape`.
    pub fn unfold(&self, h: &Tensor, shape: &[usize]) -> Tensor {
        let (samples, fields) = (shape[0], shape[shape.len() - 1]);
        let (split, order) = self.split_shape(samples, fields);
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        let points = izip!(&self.cells, &self.points).map(|(cells, points)| cells * points);
        let padded: Vec<usize> = [samples].into_iter().chain(points).chain([fields]).collect();
        let h = h.reshape(&Vec::from_iter(order.iter().map(|&axis| split[axis])));
        let whole = h.permute(&inverse).reshape(&padded);
        (1..shape.len() - 1).fold(whole, |x, axis| x.slice(axis, 0..shape[axis]))
    }
}
