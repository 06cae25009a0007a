//! Entries of H B H^T + R, among a few readings at a time.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2};
use rayon::prelude::*;
use rustfft::num_complex::Complex64;

use super::spectrum::Spectrum;
use super::{Blend, Statistics, Structure, Term};
use crate::assimilate::linear::picked;
use crate::assimilate::observation::Footprint;
use crate::assimilate::{Observation, Run};
use crate::data::Reading;

const LOW_RANK: [Structure; 3] = [Structure::Trajectories, Structure::Patterns, Structure::Climate];
/// The rows of a large matrix that are made together.
const TILE: usize = 64;

pub(super) struct Site {
    pub footprint: Footprint,
    /// Its time in frames, and its place on the torus.
    pub frame: f64,
    circles: [Complex64; 3],
    deviation: f64,
}

/// What no parameter of a blend changes about the covariance of two readings.
pub(super) struct Pair {
    /// Their places in the rows and the columns.
    pub indices: [usize; 2],
    /// Their squared distance along x, y, z and t.
    squares: [f64; 4],
    structures: [f64; 6],
}

impl Term {
    fn scaled_squares(&self) -> impl Fn(&Pair) -> [f64; 4] + use<> {
        let inverses = self.all_lengths().map(|length| length.powi(-2));
        move |pair| [0, 1, 2, 3].map(|axis| pair.squares[axis] * inverses[axis])
    }

    /// Its covariance for each of `pairs`, at unit amplitude.
    fn values(&self, pairs: &[Pair]) -> Vec<f64> {
        // Readings come in order of time, so a kernel in time alone seldom changes.
        let (scaled, mut latest) = (self.scaled_squares(), (0.0, 1.0));
        let value = |pair: &Pair| {
            let (structure, [x, y, z, t]) =
                (pair.structures[self.structure as usize], scaled(pair));
            let (space, time) = (self.kernels[0].at(x + y + z), self.kernels[1].at(t));
            let exponent = space[1] + time[1];
            if exponent != latest.0 && structure != 0.0 {
                latest = (exponent, if exponent < -40.0 { 0.0 } else { exponent.exp() });
            }
            structure * space[0] * time[0] * latest.1
        };
        pairs.iter().map(value).collect()
    }

    /// The derivatives of a pair's logarithm of covariance in the logarithms of the lengths.
    pub(super) fn slopes(&self) -> impl Fn(&Pair) -> [f64; 4] + use<> {
        let (scaled, kernels) = (self.scaled_squares(), self.kernels);
        move |pair| {
            let [x, y, z, t] = scaled(pair);
            let (space, time) = (kernels[0].at(x + y + z)[2], kernels[1].at(t)[2]);
            [space * x, space * y, space * z, time * t]
        }
    }
}

/// The readings of a window, as covariances see them.
pub(in crate::assimilate) struct Sites<'a> {
    statistics: &'a Statistics,
    pub(super) sites: Vec<Site>,
    /// For each structure of low rank, `[reading, column]`.
    roots: [Array2<f64>; 3],
    has_spectrum: bool,
    /// Each reading less the background.
    pub innovations: Array1<f64>,
    /// Where each is in a space in which near readings are alike: one that moves with the field.
    /// The order is x, y, t and z, so that all but a volume may leave out the last.
    pub positions: Vec<[f64; 4]>,
}

impl<'a> Sites<'a> {
    /// For blends with the structures of `blend`.
    pub fn new(statistics: &'a Statistics, blend: &Blend, run: &Run) -> Self {
        let (space, torus) = (&statistics.space, statistics.space.torus());
        let site = |reading: &Reading| {
            let footprint = Footprint::new(space, &run.times, reading);
            let deviation =
                footprint.in_frame(space).map(|(at, w)| w * statistics.deviations[at]).sum();
            let circles = [0, 1, 2].map(|axis| match torus.0[axis] {
                1 => Complex64::ZERO,
                _ => torus.on_circle(axis, reading.place[axis]),
            });
            Site { footprint, frame: run.in_frames(reading.time), circles, deviation }
        };
        let sites = run.readings.iter().map(site).collect_vec();
        let has = |structure: Structure| blend.terms.iter().any(|term| term.structure == structure);
        let roots = LOW_RANK.map(|structure| {
            let Some(root) = statistics.root(structure).filter(|_| has(structure)) else {
                return Array2::zeros((sites.len(), 0));
            };
            let mut seen = Array2::zeros((sites.len(), root.ncols()));
            for (mut row, Site { footprint, .. }) in izip!(seen.rows_mut(), &sites) {
                let add = |(at, weight): (usize, f64)| row.scaled_add(weight, &root.row(at));
                match structure {
                    Structure::Trajectories => footprint.in_trajectory(space).for_each(add),
                    _ => footprint.in_frame(space).for_each(add),
                }
            }
            seen
        });
        let background = statistics.background(blend, run.times.len());
        let expected = Observation::new(space, &run.times, &run.readings).read(&background, 0);
        let spectrum = statistics.spectrum.as_ref().filter(|_| has(Structure::Spectrum));
        let (drift, pace) = spectrum.map_or(([0.0; 3], 1.0), Spectrum::motion);
        let position = |(reading, site): (&Reading, &Site)| {
            let [x, y, z] =
                [0, 1, 2].map(|axis| match reading.place[axis] - drift[axis] * site.frame {
                    place if space.periodic[axis] => place.rem_euclid(space.points[axis] as f64),
                    place => place,
                });
            [x, y, pace * site.frame, z]
        };
        Self {
            statistics,
            roots,
            has_spectrum: has(Structure::Spectrum),
            innovations: izip!(&run.readings, expected)
                .map(|(own, seen)| own.value - seen)
                .collect(),
            positions: izip!(&run.readings, &sites).map(position).collect(),
            sites,
        }
    }

    pub fn is_volume(&self) -> bool {
        self.statistics.space.axes() == 3
    }

    /// The pairs of `rows` and `columns`, as far as `lead` columns to the right of the diagonal.
    pub(super) fn pairs(&self, [rows, columns]: [&[usize]; 2], lead: usize) -> Vec<Pair> {
        let [trajectories, patterns, climate] = self.roots.each_ref().map(|root| {
            (root.ncols() > 0).then(|| picked(root, rows).dot(&picked(root, columns).t()))
        });
        let spectrum = self.statistics.spectrum.as_ref().filter(|_| self.has_spectrum);
        let pair = |(i, j): (usize, usize)| {
            let (a, b) = (&self.sites[rows[i]], &self.sites[columns[j]]);
            let entry =
                |products: &Option<Array2<f64>>| products.as_ref().map_or(0.0, |own| own[[i, j]]);
            let is_same_field = f64::from(a.footprint.field == b.footprint.field);
            let [x, y, z] = [0, 1, 2].map(|axis| (a.circles[axis] - b.circles[axis]).norm_sqr());
            let structures = [
                entry(&trajectories),
                spectrum.map_or(0.0, |own| own.between(&a.footprint, &b.footprint)),
                entry(&patterns),
                entry(&climate),
                is_same_field * a.deviation * b.deviation,
                is_same_field,
            ];
            Pair { indices: [i, j], squares: [x, y, z, (a.frame - b.frame).powi(2)], structures }
        };
        let mut pairs =
            Vec::with_capacity(rows.len() * columns.len().min(lead + rows.len() / 2 + 1));
        for i in 0..rows.len() {
            pairs.extend((0..columns.len().min(lead + i + 1)).map(|j| pair((i, j))));
        }
        pairs
    }

    /// The amplitude of a `term` at each of the `chosen` readings.
    fn amplitudes(&self, blend: &Blend, term: &Term, chosen: &[usize]) -> Vec<f64> {
        let amplitude = |&index: &usize| {
            let Site { footprint, frame, .. } = &self.sites[index];
            let growth =
                if term.growth == 0.0 { 1.0 } else { (term.growth * blend.phase(*frame)).exp() };
            term.amplitude(footprint.field) * growth
        };
        chosen.iter().map(amplitude).collect()
    }

    pub fn noise(&self, blend: &Blend, index: usize) -> f64 {
        blend.noise[self.sites[index].footprint.field]
    }

    /// Adds the covariance of `pairs` to a row-major `matrix`, with the noise of any reading that meets
    /// itself. Returns each term's part of each pair's.
    pub(super) fn add(
        &self,
        blend: &Blend,
        [rows, columns]: [&[usize]; 2],
        pairs: &[Pair],
        matrix: &mut [f64],
    ) -> Vec<Vec<f64>> {
        let mut parts = blend.terms.iter().map(|term| term.values(pairs)).collect_vec();
        for (term, values) in izip!(&blend.terms, &mut parts) {
            let [ours, theirs] = [rows, columns].map(|own| self.amplitudes(blend, term, own));
            for (&Pair { indices: [i, j], .. }, value) in izip!(pairs, values) {
                *value *= ours[i] * theirs[j];
                matrix[i * columns.len() + j] += *value;
            }
        }
        for &Pair { indices: [i, j], .. } in
            pairs.iter().filter(|own| rows[own.indices[0]] == columns[own.indices[1]])
        {
            matrix[i * columns.len() + j] += self.noise(blend, rows[i]).powi(2);
        }
        parts
    }

    fn matrix(&self, blend: &Blend, [rows, columns]: [&[usize]; 2], lead: usize) -> Array2<f64> {
        let mut matrix = Array2::zeros((rows.len(), columns.len()));
        let values = matrix.as_slice_mut().expect("it is contiguous");
        values
            .par_chunks_mut(TILE * columns.len().max(1))
            .zip(rows.par_chunks(TILE))
            .enumerate()
            .for_each(|(tile, (values, rows))| {
                let lead = lead + TILE * tile;
                self.add(
                    blend,
                    [rows, columns],
                    &self.pairs([rows, &columns[..columns.len().min(lead + TILE)]], lead),
                    values,
                );
            });
        matrix
    }

    /// The lower triangle of the covariance of the `chosen` readings, with their noise.
    pub fn among(&self, blend: &Blend, chosen: &[usize]) -> Array2<f64> {
        self.matrix(blend, [chosen; 2], 0)
    }

    /// The covariance of some readings with others.
    pub fn across(&self, blend: &Blend, rows: &[usize], columns: &[usize]) -> Array2<f64> {
        self.matrix(blend, [rows, columns], columns.len())
    }
}
