//! The products of the projected terms, band by band, and what noise adds to them.
//!
//! The noise's part is measured. The terms are evaluated again with fresh noise added and with it
//! subtracted: half the difference is a sample of the noise in a term, and the mean less the plain
//! value is the bias that noise gives a nonlinear one.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rayon::prelude::*;

use super::super::atoms::Atoms;
use super::super::deadline::Deadline;
use super::projection::{Projection, space_modes};
use crate::data::{Dataset, Grid};
use crate::pde::Law;

/// A longer trajectory is cut into pieces of at most this many frames.
const PIECE_FRAMES: usize = 256;
/// The most values of one piece, and of all, in each field.
const PIECE_CELLS: usize = 1 << 19;
const ALL_CELLS: usize = 3 << 19;
/// The most cosines along an axis, on a line and in a plane.
const MOST_MODES: [usize; 2] = [160, 24];

/// The rows of one band. The columns are the library's monomials, and then the fields.
#[derive(Clone)]
pub(super) struct Band {
    /// Its frequency in space, in half octaves.
    pub pitch: usize,
    pub rows: f64,
    pub gram: DMatrix<f64>,
    pub noise: DMatrix<f64>,
    /// For each field, the sum of squares of the correction to the quadrature.
    pub defects: DVector<f64>,
}

/// A stretch of one trajectory.
pub(super) struct Piece {
    pub grid: Grid,
    pub values: Vec<f64>,
    projection: Projection,
    /// For each field, the rows that the quadrature in time is known to be off by.
    pub defects: Option<Vec<Vec<f64>>>,
}

/// Cuts `data` into pieces, with cosines up to where the field sinks into its noise. Points within
/// `margin` of an edge are left out, so the boundary need not be known.
pub(super) fn pieces(data: &Dataset, noise: &[f64], margin: usize) -> Vec<Piece> {
    let (points, frames) = (data.grid.points(), data.grid.times.len());
    let (cells, fields) = (points.iter().product::<usize>(), data.fields.len());
    let cuts = frames.div_ceil((PIECE_CELLS / cells).clamp(16, PIECE_FRAMES));
    let stretches = itertools::iproduct!(0..data.samples(), 0..cuts).collect_vec();
    let stride = (data.samples() * frames * cells).div_ceil(ALL_CELLS);
    let piece = |&(sample, cut): &(usize, usize), counts: &[usize]| {
        let kept = cut * frames / cuts..(cut + 1) * frames / cuts;
        let grid = Grid { times: data.grid.times[kept.clone()].to_vec(), ..data.grid.clone() };
        let modes = izip!(&points, counts).map(|(&n, &count)| space_modes(n, margin, count));
        Piece {
            values: kept.flat_map(|frame| data.frame(sample, frame)).copied().collect(),
            projection: Projection::new(modes.collect(), &grid.times),
            grid,
            defects: None,
        }
    };

    let most = |&n: &usize| ((n - 2 * margin) / 2).min(MOST_MODES[points.len() - 1]);
    let most = points.iter().map(most).collect_vec();
    let mut counts = most.iter().map(|&most| most.min(8)).collect_vec();
    for probe in stretches.iter().take(4).map(|stretch| piece(stretch, &most)) {
        for (field, noise) in noise.iter().enumerate() {
            let waves = probe.projection.in_space(&probe.field(&probe.values, field, fields));
            let places = most.iter().map(|&count| 0..count).multi_cartesian_product();
            for (wave, place) in waves.columns().into_iter().zip(places) {
                if wave.dot(&wave) > 4.0 * noise * noise * wave.len().max(8) as f64 {
                    izip!(&mut counts, place).for_each(|(count, n)| *count = (n + 1).max(*count));
                }
            }
        }
    }
    stretches.iter().step_by(stride).map(|stretch| piece(stretch, &counts)).collect()
}

impl Piece {
    fn field(&self, values: &[f64], field: usize, fields: usize) -> Vec<f64> {
        values.iter().skip(field).step_by(fields).copied().collect()
    }

    /// For each field, the rows of what `law` leaves unexplained in a trajectory at these times.
    pub fn residuals(&self, law: &Law, values: &[f64]) -> Vec<Vec<f64>> {
        let (atoms, fields) = (Atoms::new(law, &self.grid, values), law.fields.len());
        let residual = |field: usize| {
            let mut rate = vec![0.0; values.len() / fields];
            for (term, coefficient) in izip!(&law.terms, &law.coefficients) {
                if term.field == field {
                    izip!(&mut rate, atoms.evaluate(&term.monomial))
                        .for_each(|(sum, v)| *sum += coefficient * v);
                }
            }
            let own = self.projection.rows(&self.field(values, field, fields), false);
            izip!(own, self.projection.rows(&rate, true)).map(|(a, b)| a - b).collect()
        };
        (0..fields).map(residual).collect()
    }

    /// The rows of each column, and a sample of the noise in them.
    fn columns(&self, library: &Law, noise: &[f64], seed: u64) -> Vec<[Vec<f64>; 2]> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let levels = noise.iter().cycle().take(self.values.len());
        let fresh = levels.map(|level| level * random.sample::<f64, _>(rand_distr::StandardNormal));
        let fresh = fresh.collect_vec();
        let [plain, above, below] = [0.0, 1.0, -1.0].map(|sign| {
            let values = izip!(&self.values, &fresh).map(|(value, noise)| value + sign * noise);
            Atoms::new(library, &self.grid, &values.collect_vec())
        });
        let monomials = library.terms.iter().map(|term| &term.monomial).unique().collect_vec();
        let terms = monomials.into_par_iter().map(|monomial| {
            let [mut value, mut spread, below] =
                [&plain, &above, &below].map(|a| a.evaluate(monomial));
            for (value, above, below) in izip!(&mut value, &mut spread, below) {
                (*value, *above) = (2.0 * *value - (*above + below) / 2.0, (*above - below) / 2.0);
            }
            [value, spread].map(|values| self.projection.rows(&values, true))
        });
        let fields = (0..noise.len()).into_par_iter().map(|field| {
            let rows = |values: &Vec<f64>| {
                self.projection.rows(&self.field(values, field, noise.len()), false)
            };
            let mut own = rows(&self.values);
            let defects = self.defects.iter().flat_map(|defects| &defects[field]);
            izip!(&mut own, defects).for_each(|(row, defect)| *row -= defect);
            [own, rows(&fresh)]
        });
        terms.chain(fields).collect()
    }
}

/// The bands of all pieces together. The same seed gives every library the same noise.
pub(super) fn bands(
    pieces: &[Piece],
    library: &Law,
    noise: &[f64],
    seed: u64,
    deadline: Deadline,
) -> Result<Vec<Band>> {
    let mut sums: BTreeMap<(usize, usize), Band> = BTreeMap::new();
    for (piece, number) in pieces.iter().zip(0..) {
        deadline.check()?;
        let columns = piece.columns(library, noise, seed.wrapping_add(number) ^ 0x6e6f_6973_6521);
        let parts = piece.projection.bands.par_iter().map(|(key, rows)| {
            let [gram, noise] = [0, 1].map(|kind| {
                let matrix =
                    DMatrix::from_fn(rows.len(), columns.len(), |i, j| columns[j][kind][rows[i]]);
                matrix.transpose() * matrix
            });
            let defect = |field: usize, _| {
                let all = piece
                    .defects
                    .iter()
                    .flat_map(|defects| rows.iter().map(move |&i| defects[field][i]));
                all.map(|defect| defect * defect).sum()
            };
            let defects = DVector::from_fn(library.fields.len(), defect);
            (*key, Band { pitch: key.1, rows: rows.len() as f64, gram, noise, defects })
        });
        for (key, part) in parts.collect::<Vec<_>>() {
            if let Some(sum) = sums.get_mut(&key) {
                sum.rows += part.rows;
                sum.gram += part.gram;
                sum.noise += part.noise;
                sum.defects += part.defects;
            } else {
                sums.insert(key, part);
            }
        }
    }
    Ok(sums.into_values().collect())
}
