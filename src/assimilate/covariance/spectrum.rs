//! The history's stationary covariance: for each Fourier mode k of space, a matrix S(k) = L(k) L(k)^H
//! among the frames and fields of a trajectory. It knows how waves of each length move and decay.

use itertools::{Itertools, iproduct, izip};
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;
use rustfft::FftDirection;
use rustfft::num_complex::{Complex32, Complex64};

use crate::assimilate::Space;
use crate::assimilate::observation::{Footprint, Stencil};
use crate::assimilate::space::Torus;

/// The most coefficients of the history, entries of the table, and entries of the roots.
const MOST_COEFFICIENTS: usize = 1 << 24;
const MOST_ENTRIES: usize = 1 << 25;
const MOST_ROOTS: usize = 12 << 20;
/// A column of L with less than this share of the first one's variance is rounding.
const NEGLIGIBLE: f64 = 1e-10;
/// A mode with less than this share of the mean variance has little say in how stationary frames are.
const FAINT: f64 = 1e-3;

pub(super) struct Spectrum {
    torus: Torus,
    fields: usize,
    /// The frames times the fields.
    rows: usize,
    pub rank: usize,
    /// `[mode, row, rank]`
    pub roots: Vec<Complex32>,
    /// `[row, row, offset]`: the covariance itself.
    table: Vec<f32>,
}

/// Each field's Fourier coefficients in each of `frames`, scaled so that their squares are variances.
fn coefficients(space: &Space, frames: &[f64]) -> Vec<Vec<Complex32>> {
    let (torus, scale) = (space.torus(), (space.open_points() as f64).powf(-0.5));
    let transform = torus.transform(FftDirection::Forward);
    let planes = iproduct!(frames.chunks(space.size()), 0..space.fields).collect_vec();
    let of_plane = |(frame, field): (&[f64], usize)| {
        let open =
            izip!(frame, &space.mask).map(|(&value, &masked)| if masked { 0.0 } else { value });
        let mut values = torus.embed(space, &open.collect_vec(), field);
        transform(&mut values);
        values.into_iter().map(|own| narrowed(own * scale)).collect()
    };
    planes.into_par_iter().map(of_plane).collect()
}

fn narrowed(value: Complex64) -> Complex32 {
    Complex32::new(value.re as f32, value.im as f32)
}

fn widened(value: Complex32) -> Complex64 {
    Complex64::new(value.re.into(), value.im.into())
}

/// The variance `[mode, field]` of some `frames`.
pub(in crate::assimilate) fn power_spectrum(space: &Space, frames: &[f64]) -> Array2<f64> {
    let mut power = Array2::zeros((space.torus().size(), space.fields));
    for (plane, own) in coefficients(space, frames).iter().enumerate() {
        let sums = power.column_mut(plane % space.fields);
        izip!(sums, own).for_each(|(sum, value)| *sum += f64::from(value.norm_sqr()));
    }
    power / (frames.len() / space.size()).max(1) as f64
}

/// The weight that the covariance of some `frames` should give to their spectrum, beside their own
/// EOFs. It is the share of the correlations between Fourier modes that chance explains (Ledoit and
/// Wolf's shrinkage).
pub(super) fn stationary_share(space: &Space, frames: &[f64]) -> f64 {
    let (power, count) = (power_spectrum(space, frames), frames.len() / space.size());
    let faint = FAINT * power.mean().unwrap_or(0.0) + 1e-100;
    let (planes, modes) = (coefficients(space, frames), power.nrows());
    let white = Array2::from_shape_fn((count, 2 * power.len()), |(frame, at)| {
        let (field, mode) = (at / 2 / modes, at / 2 % modes);
        let own = planes[frame * space.fields + field][mode];
        f64::from([own.re, own.im][at % 2]) / (power[[mode, field]] + faint).sqrt()
    });
    let (products, count) = (white.dot(&white.t()), count as f64);
    let all = products.pow2().sum() / (count * count);
    let by_chance = (products.diag().pow2().sum() / count - all) / (count - 1.0).max(1.0);
    let between = all - (&power / (&power + faint)).pow2().sum();
    if between > by_chance { by_chance / between } else { 1.0 }
}

/// The first `rank` columns `[row, rank]` of a pivoted Cholesky factor of the covariance of
/// `samples`, which are `[row, sample]`.
fn pivoted_root(samples: &[Vec<Complex64>], rank: usize) -> Vec<Complex32> {
    let count = samples[0].len() as f64;
    let product = |a: usize, b: usize| {
        izip!(&samples[a], &samples[b]).map(|(a, b)| a * b.conj()).sum::<Complex64>() / count
    };
    let mut left = (0..samples.len()).map(|row| product(row, row).re).collect_vec();
    let least = NEGLIGIBLE * left.iter().sum::<f64>();
    let mut root = vec![Complex64::ZERO; samples.len() * rank];
    for column in 0..rank {
        let pivot = left.iter().position_max_by(|a, b| a.total_cmp(b)).expect("there are rows");
        if left[pivot] <= least {
            break;
        }
        let length = left[pivot].sqrt();
        for row in 0..samples.len() {
            let earlier = (0..column).map(|i| root[row * rank + i] * root[pivot * rank + i].conj());
            let entry = (product(row, pivot) - earlier.sum::<Complex64>()) / length;
            root[row * rank + column] = entry;
            left[row] -= entry.norm_sqr();
        }
    }
    root.into_iter().map(narrowed).collect()
}

/// The weight of each offset from a node of `b` to one of `a`.
fn offsets(a: &Stencil, b: &Stencil) -> impl Iterator<Item = (isize, f64)> + Clone + use<> {
    let (mut weights, last) = ([0.0; 11], b.weights.len() - 1);
    for ((i, ours), (j, theirs)) in
        iproduct!(a.weights.iter().enumerate(), b.weights.iter().enumerate())
    {
        weights[i + last - j] += ours * theirs;
    }
    (a.first - b.first - last as isize..).zip(weights).take(a.weights.len() + last)
}

impl Spectrum {
    /// That of some trajectories' `anomalies`, unless it is too large to hold.
    pub fn new(space: &Space, anomalies: ArrayView2<'_, f64>) -> Option<Self> {
        let (torus, rows) = (space.torus(), anomalies.ncols() / space.size() * space.fields);
        let modes = torus.size();
        if modes * rows * rows > MOST_ENTRIES {
            return None;
        }
        let count = anomalies.nrows().min(MOST_COEFFICIENTS / (modes * rows)).max(1);
        let rank = rows.min(count).min(MOST_ROOTS / (modes * rows)).max(1);
        let all = coefficients(space, &anomalies.as_slice()?[..count * anomalies.ncols()]);

        // The field is real, so each mode is the conjugate of its mirror image.
        let mirror = |mode: usize| torus.index(torus.place(mode).map(|own| -own));
        let root = |mode: usize| {
            let of_row = |row: usize| {
                all[row..].iter().step_by(rows).map(|own| widened(own[mode])).collect()
            };
            (mode <= mirror(mode)).then(|| pivoted_root(&(0..rows).map(of_row).collect_vec(), rank))
        };
        let halves: Vec<_> = (0..modes).into_par_iter().map(root).collect();
        drop(all);
        let mut roots = Vec::with_capacity(modes * rows * rank);
        for mode in 0..modes {
            match &halves[mode] {
                Some(own) => roots.extend(own),
                None => roots.extend(halves[mirror(mode)].iter().flatten().map(Complex32::conj)),
            }
        }

        let (inverse, mut table) =
            (torus.transform(FftDirection::Inverse), vec![0.0; rows * rows * modes]);
        table.par_chunks_mut(rows * modes).enumerate().for_each(|(a, table)| {
            let mut products = vec![Complex64::ZERO; (a + 1) * modes];
            for (mode, root) in roots.chunks(rows * rank).enumerate() {
                for (b, theirs) in root.chunks(rank).take(a + 1).enumerate() {
                    let pairs = izip!(&root[a * rank..], theirs);
                    products[b * modes + mode] =
                        pairs.map(|(&a, &b)| widened(a) * widened(b).conj()).sum();
                }
            }
            products.chunks_mut(modes).for_each(&inverse);
            izip!(table, products).for_each(|(entry, own)| *entry = (own.re / modes as f64) as f32);
        });
        Some(Self { torus, fields: space.fields, rows, rank, roots, table })
    }

    /// How the first field moves: its drift along each axis in each frame, and the distance over which
    /// it changes as much as it does in a frame when that drift is followed.
    pub fn motion(&self) -> ([f64; 3], f64) {
        let (torus, frames) = (self.torus, self.rows / self.fields);
        let table = |[a, b]: [usize; 2]| {
            &self.table[(a * self.rows + b) * self.fields * torus.size()..][..torus.size()]
        };
        let (early, late) =
            (frames / 4, frames / 4 + frames.div_ceil(3).min(frames - 1 - frames / 4));
        let (across, span) = (table([late, early]), (late - early).max(1) as f64);
        let peak = across.iter().position_max_by(|a, b| a.total_cmp(b)).expect("there are offsets");
        let signed = |axis: usize| {
            (torus.place(peak)[axis] + torus.0[axis] as isize / 2) % torus.0[axis] as isize
                - torus.0[axis] as isize / 2
        };
        let (within, scale) =
            (table([early; 2]), (table([early; 2])[0] * table([late; 2])[0]).sqrt());
        let is_as_far = |&x: &isize| within[torus.along(0, x)] / within[0] < across[peak] / scale;
        let distance = (1..torus.0[0] as isize / 2).find(is_as_far).map_or(span, |x| x as f64);
        ([0, 1, 2].map(|axis| signed(axis) as f64 / span), (distance / span).clamp(0.3, 3.0))
    }

    /// The variance `[mode, field]` of the first frame.
    pub fn of_first_frame(&self) -> Array2<f64> {
        Array2::from_shape_fn((self.torus.size(), self.fields), |(mode, field)| {
            let row = &self.roots[(mode * self.rows + field) * self.rank..][..self.rank];
            row.iter().map(|own| f64::from(own.norm_sqr())).sum()
        })
    }

    /// The covariance of two readings.
    pub fn between(&self, a: &Footprint, b: &Footprint) -> f64 {
        let table = |s: isize, t: isize| {
            let (i, j) = (s as usize * self.fields + a.field, t as usize * self.fields + b.field);
            // It has only the lower triangle of rows.
            let (pair, sign) =
                if i >= j { (i * self.rows + j, 1) } else { (j * self.rows + i, -1) };
            (&self.table[pair * self.torus.size()..], sign)
        };
        if a.is_on_node && b.is_on_node {
            let (table, sign) = table(a.time.first, b.time.first);
            return table[self
                .torus
                .index([0, 1, 2].map(|axis| sign * (a.space[axis].first - b.space[axis].first)))]
            .into();
        }
        let [along_x, along_y, along_z] =
            [0, 1, 2].map(|axis| offsets(&a.space[axis], &b.space[axis]));
        let mut sum = 0.0;
        for ((s, ours), (t, theirs)) in iproduct!(a.time.nodes(), b.time.nodes()) {
            let (table, sign) = table(s, t);
            for (z, deep) in along_z.clone() {
                for (x, across) in along_x.clone() {
                    let line = &table[self.torus.index([sign * x, 0, sign * z])..];
                    let entry =
                        |(y, up): (isize, f64)| up * f64::from(line[self.torus.along(1, sign * y)]);
                    sum += ours * theirs * deep * across * along_y.clone().map(entry).sum::<f64>();
                }
            }
        }
        sum
    }
}
