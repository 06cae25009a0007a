//! An approximate inverse of the readings' covariance K. In a random order, each reading depends on
//! the first few hundred and on its nearest predecessors alone: Vecchia's approximation of what a
//! Nyström approximation leaves. It preconditions kriging, and shows which readings disagree with
//! the rest.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use rstar::{RTree, primitives::GeomWithData};

use super::covariance::{Blend, Sites};
use super::linear::{Cholesky, picked};

const NEIGHBOURS: usize = 24;
/// The fewest readings in the head, and the most covariances between it and the others.
const FEWEST: usize = 48;
const MOST_COVARIANCES: usize = 1 << 22;
/// The readings that share one search tree grow by this factor.
const GROWTH: f64 = 1.25;

pub(super) struct Vecchia {
    /// The readings of the head, and the others.
    head: Vec<usize>,
    tail: Vec<usize>,
    /// Makes independent unit normals of the head.
    whitening: Array2<f64>,
    /// `[tail, head]`: how much of those each other reading has.
    loadings: Array2<f64>,
    /// The sparse rows that whiten what is left of the tail.
    rows: Vec<Vec<(u32, f64)>>,
}

/// For each of `positions` from `start` on: its nearest predecessors along the first `AXES`, and
/// then itself.
fn neighbourhoods<const AXES: usize>(positions: &[[f64; 4]], start: usize) -> Vec<Vec<usize>> {
    let point = |place: usize| -> [f64; AXES] { std::array::from_fn(|i| positions[place][i]) };
    let points = (0..positions.len()).map(|place| GeomWithData::new(point(place), place));
    let tree = RTree::bulk_load(points.collect());
    let around = |place: usize| {
        let nearest = tree.nearest_neighbor_iter(point(place)).map(|own| own.data);
        nearest.filter(|&other| other < place).take(NEIGHBOURS).chain([place]).collect()
    };
    (start..positions.len()).into_par_iter().map(around).collect()
}

impl Vecchia {
    /// For `sites` in this `order`. It is exact if there are no more than `exact`, and else has up
    /// to `most` in its head.
    pub fn new(
        sites: &Sites<'_>,
        blend: &Blend,
        order: &[usize],
        [exact, most]: [usize; 2],
    ) -> Self {
        let count = order.len();
        let (head, tail) = order.split_at(if count <= exact {
            count
        } else {
            (MOST_COVARIANCES / count).clamp(FEWEST, most)
        });
        let head = &head.iter().copied().sorted().collect_vec();
        let whitening = Cholesky::new(&sites.among(blend, head)).whitening();
        let loadings =
            sites.across(blend, tail, head).dot(&whitening.t()).as_standard_layout().into_owned();
        let mut rows = Vec::new();
        while rows.len() < tail.len() {
            let (start, end) =
                (rows.len(), ((GROWTH * rows.len() as f64) as usize + NEIGHBOURS).min(tail.len()));
            let positions = tail[..end].iter().map(|&own| sites.positions[own]).collect_vec();
            // A tree is slower for each axis along which its points do not differ.
            let search = if sites.is_volume() { neighbourhoods::<4> } else { neighbourhoods::<3> };
            rows.par_extend(search(&positions, start).into_par_iter().map(|chosen| {
                let (shared, last) = (picked(&loadings, &chosen), chosen.len() - 1);
                let left = sites.among(blend, &chosen.iter().map(|&own| tail[own]).collect_vec())
                    - shared.dot(&shared.t());
                let precision = Cholesky::new(&left)
                    .solve(&Array2::from_shape_fn((1, last + 1), |(_, i)| f64::from(i == last)));
                let scale = precision[[0, last]].sqrt();
                izip!(chosen, precision)
                    .map(|(index, own)| (index as u32, own / scale))
                    .collect_vec()
            }));
        }
        Self { head: head.to_vec(), tail: tail.to_vec(), whitening, loadings, rows }
    }

    /// The sparse rows times `[tail, column]`, or their transpose.
    fn sparse(&self, columns: &Array2<f64>, is_transposed: bool) -> Array2<f64> {
        let (width, given, mut products) =
            (columns.ncols(), columns.as_standard_layout(), Array2::zeros(columns.dim()));
        let (given, sums) =
            given.as_slice().zip(products.as_slice_mut()).expect("both are contiguous");
        for (row, entries) in self.rows.iter().enumerate() {
            for &(column, weight) in entries {
                let (to, from) =
                    if is_transposed { (column as usize, row) } else { (row, column as usize) };
                izip!(&mut sums[to * width..][..width], &given[from * width..])
                    .for_each(|(sum, own)| *sum += weight * own);
            }
        }
        products
    }

    /// About K^-1 times `[reading, column]`.
    pub fn solve(&self, columns: &Array2<f64>) -> Array2<f64> {
        let white = self.whitening.dot(&picked(columns, &self.head));
        let left = picked(columns, &self.tail) - self.loadings.dot(&white);
        let of_tail = self.sparse(&self.sparse(&left, false), true);
        let of_head = self.whitening.t().dot(&(white - self.loadings.t().dot(&of_tail)));
        let mut solved = Array2::zeros(columns.dim());
        for (&index, row) in
            izip!(&self.head, of_head.rows()).chain(izip!(&self.tail, of_tail.rows()))
        {
            solved.row_mut(index).assign(&row);
        }
        solved
    }

    /// The geometric mean of each reading's deviation, given those before it.
    pub fn typical_deviation(&self) -> f64 {
        let of_tail = self.rows.iter().filter_map(|row| Some(row.last()?.1.ln()));
        let sum = self.whitening.diag().ln().sum() + of_tail.sum::<f64>();
        (-sum / (self.head.len() + self.tail.len()) as f64).exp()
    }

    /// The diagonal of K^-1: one over each reading's variance, given all the others.
    pub fn precisions(&self) -> Array1<f64> {
        let through_tail = self.sparse(&self.loadings, false).dot(&self.whitening);
        let of_head =
            self.whitening.pow2().sum_axis(Axis(0)) + through_tail.pow2().sum_axis(Axis(0));
        let mut sums = Array1::zeros(self.head.len() + self.tail.len());
        izip!(&self.head, of_head).for_each(|(&index, sum)| sums[index] = sum);
        self.rows
            .iter()
            .flatten()
            .for_each(|&(index, weight)| sums[self.tail[index as usize]] += weight * weight);
        sums
    }
}
