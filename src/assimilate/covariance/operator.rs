//! The covariance B on the device. It applies to whole trajectories, and draws them, without ever
//! being a matrix: terms of low rank are two products, and stationary ones are diagonal in Fourier
//! space.
//!
//! States are the columns of `[frame, value, column]`. B is real, so two columns go through each
//! transform as one complex number.

use itertools::Itertools;
use ndarray::{Array, Array2, Axis, Dimension};

use super::{Blend, Statistics, Structure, Term};
use crate::assimilate::Space;
use crate::assimilate::linear::eigen;
use crate::gpu::Gpu;
use crate::ops::Random;
use crate::tensor::Tensor;

/// The least ratio of eigenvalues at which a matrix in f32 is as good as its factors.
const CONDITION: f64 = 2e-5;

pub(in crate::assimilate) fn upload<D: Dimension>(gpu: &Gpu, array: &Array<f64, D>) -> Tensor {
    Tensor::new(gpu, array.shape(), &array.iter().map(|&value| value as f32).collect_vec())
}

/// The Fourier modes on the torus of some complex `frames` of `space`, as `[frame, x.., channel]`.
fn to_modes(space: &Space, frames: &Tensor) -> Tensor {
    let (torus, axes, count) = (space.torus(), space.axes(), frames.shape()[0]);
    let channels = frames.size() / count / space.points.iter().product::<usize>();
    let grid = frames.reshape(&[&[count], &space.points[..axes], &[channels]].concat());
    let padded = |grid: Tensor, axis| grid.pad(1 + axis, 0, torus.0[axis] - space.points[axis]);
    (0..axes).rev().fold(grid, padded).fft(1..1 + axes)
}

/// Complex frames `[frame, x.., channel]` of `space`, from their `modes` on its torus.
pub(in crate::assimilate) fn from_modes(space: &Space, modes: &Tensor) -> Tensor {
    let (torus, axes, count) = (space.torus(), space.axes(), modes.shape()[0]);
    let channels = modes.size() / count / torus.size();
    let grid = modes.reshape(&[&[count], &torus.0[..axes], &[channels]].concat()).ifft(1..1 + axes);
    (0..axes).fold(grid, |grid, axis| grid.slice(1 + axis, 0..space.points[axis]))
}

/// A covariance among frames.
struct InTime {
    /// A square root.
    root: Tensor,
    /// What makes the covariance, in the order that they apply.
    factors: Vec<Tensor>,
}

impl InTime {
    fn new(gpu: &Gpu, blend: &Blend, term: &Term, frames: &[f64]) -> Self {
        let growth = |i: usize| (term.growth * blend.phase(frames[i])).exp();
        let matrix = Array2::from_shape_fn((frames.len(), frames.len()), |(i, j)| {
            let lag = (frames[i] - frames[j]) / term.all_lengths()[3];
            growth(i) * growth(j) * term.kernels[1].correlation(lag * lag)
        });
        let (variances, vectors) = eigen(&matrix);
        let root = upload(gpu, &(&vectors.t() * &variances.sqrt()));
        // Rounded as a whole, an ill-conditioned matrix would not even stay positive.
        let is_stiff = variances[frames.len() - 1] < CONDITION * variances[0];
        let factors = if is_stiff {
            vec![root.permute(&[1, 0]), root.clone()]
        } else {
            vec![upload(gpu, &matrix)]
        };
        Self { root, factors }
    }

    /// Multiplies `[frame, ...]` by the covariance, or by its root.
    fn times(&self, states: &Tensor, is_root: bool) -> Tensor {
        let frames = states.shape()[0];
        let rows = states.reshape(&[frames, states.size() / frames]);
        let factors = if is_root { std::slice::from_ref(&self.root) } else { &self.factors };
        factors.iter().fold(rows, |rows, own| own.matmul(&rows)).reshape(states.shape())
    }
}

/// U U^T, for one frame with a covariance in time, or else for the whole trajectory.
struct LowRank {
    root: Tensor,
    transposed: Tensor,
    time: Option<InTime>,
}

impl LowRank {
    fn shape(&self, frames: usize, columns: usize) -> [usize; 3] {
        [if self.time.is_some() { frames } else { 1 }, self.root.channels(), columns]
    }

    fn project(&self, states: &Tensor) -> Tensor {
        let [frames, rank, columns] = self.shape(states.shape()[0], states.channels());
        let values = self.root.shape()[0];
        let by_value = states.reshape(&[frames, values, columns]).permute(&[1, 0, 2]);
        let products = self.transposed.matmul(&by_value.reshape(&[values, frames * columns]));
        products.reshape(&[rank, frames, columns]).permute(&[1, 0, 2])
    }

    fn expand(&self, weights: &Tensor, is_root: bool) -> Tensor {
        let [frames, rank, columns] = weights.dims();
        let weights =
            self.time.as_ref().map_or(weights.clone(), |time| time.times(weights, is_root));
        let states =
            self.root.matmul(&weights.permute(&[1, 0, 2]).reshape(&[rank, frames * columns]));
        states.reshape(&[self.root.shape()[0], frames, columns]).permute(&[1, 0, 2])
    }
}

/// What acts on each Fourier mode.
enum Filter {
    /// Variances `[mode, field, 1]`, times a covariance in time.
    Separable(Tensor, InTime),
    /// The roots of the history's spectrum.
    Spectrum(Tensor),
}

impl Filter {
    /// Adds its product with `modes` to any `sum`.
    fn apply(&self, modes: &Tensor, sum: Option<Tensor>) -> Tensor {
        match (self, sum) {
            (Self::Separable(variances, time), Some(sum)) => {
                time.times(modes, false).mul_add(variances, &sum)
            }
            (Self::Separable(variances, time), None) => time.times(modes, false) * variances,
            (Self::Spectrum(roots), sum) => sum
                .into_iter()
                .fold(modes.mix_modes_adjoint(roots).mix_modes(roots), |own, sum| own + sum),
        }
    }

    fn draw(&self, shape: [usize; 4], normal: &mut dyn FnMut(&[usize]) -> Tensor) -> Tensor {
        match self {
            Self::Separable(variances, time) => {
                time.times(&normal(&shape), true) * variances.sqrt()
            }
            Self::Spectrum(roots) => {
                normal(&[roots.shape()[3], shape[1], 1, shape[3]]).mix_modes(roots)
            }
        }
    }
}

/// Filters that share their transforms, with any factor `[value, 1]` on both sides of them.
struct Stationary {
    deviations: Option<Tensor>,
    filters: Vec<Filter>,
}

/// The covariance of a window's values.
pub struct Covariance {
    gpu: Gpu,
    space: Space,
    pub(in crate::assimilate) frames: Vec<f64>,
    low_rank: Vec<LowRank>,
    stationary: Vec<Stationary>,
}

impl Covariance {
    /// That of `blend`, for frames at these times, counted in frames.
    pub fn new(gpu: &Gpu, statistics: &Statistics, blend: &Blend, frames: &[f64]) -> Self {
        let (space, torus) = (&statistics.space, statistics.space.torus());
        let (mut low_rank, mut plain, mut modulated) = (Vec::new(), Vec::new(), Vec::new());
        for term in &blend.terms {
            let time = || InTime::new(gpu, blend, term, frames);
            match (term.structure, statistics.root(term.structure), &statistics.spectrum) {
                (_, Some(root), _) if root.is_empty() => {}
                (structure, Some(root), _) => {
                    let root = upload(gpu, root) * term.amplitude(0);
                    let time = (structure != Structure::Trajectories).then(time);
                    low_rank.push(LowRank { transposed: root.permute(&[1, 0]), root, time });
                }
                (Structure::Spectrum, _, Some(own)) => {
                    let shape = [torus.size(), frames.len(), space.fields, own.rank, 2];
                    let amplitude = term.amplitude(0) as f32;
                    let parts = own
                        .roots
                        .iter()
                        .flat_map(|root| [amplitude * root.re, amplitude * root.im]);
                    plain.push(Filter::Spectrum(Tensor::new(gpu, &shape, &parts.collect_vec())));
                }
                (structure, ..) => {
                    let spectrum = term.spectrum(torus);
                    let variances = Array::from_shape_fn(
                        (torus.size(), space.fields, 1),
                        |(mode, field, _)| spectrum[mode] * term.amplitude(field).powi(2),
                    );
                    let group =
                        if structure == Structure::Plain { &mut plain } else { &mut modulated };
                    group.push(Filter::Separable(upload(gpu, &variances), time()));
                }
            }
        }
        let deviations = upload(gpu, &statistics.deviations.clone().insert_axis(Axis(1)));
        let stationary = [(None, plain), (Some(deviations), modulated)].into_iter();
        let stationary = stationary.filter(|(_, filters)| !filters.is_empty());
        Self {
            gpu: gpu.clone(),
            space: space.clone(),
            frames: frames.to_vec(),
            low_rank,
            stationary: stationary
                .map(|(deviations, filters)| Stationary { deviations, filters })
                .collect(),
        }
    }

    fn modes(&self, columns: usize) -> [usize; 4] {
        [self.frames.len(), self.space.torus().size(), self.space.fields, columns]
    }

    fn modes_of(&self, group: &Stationary, states: &Tensor) -> Tensor {
        let states = group.deviations.as_ref().map_or(states.clone(), |own| states * own);
        to_modes(&self.space, &states).reshape(&self.modes(states.channels()))
    }

    fn states_of(&self, group: &Stationary, modes: Option<Tensor>) -> Tensor {
        let modes = modes.expect("there is a filter");
        let [frames, _, _, columns] = modes.dims();
        let states = from_modes(&self.space, &modes).reshape(&[frames, self.space.size(), columns]);
        group.deviations.as_ref().map_or(states.clone(), |own| states * own)
    }

    fn total(&self, parts: impl Iterator<Item = Tensor>, columns: usize) -> Tensor {
        let shape = [self.frames.len(), self.space.size(), columns];
        let sum = parts.map(|part| part.reshape(&shape)).reduce(|sum, part| sum + part);
        sum.unwrap_or_else(|| Tensor::full(&self.gpu, &shape, Default::default(), 0.0))
    }

    /// B times each column of `[frame, value, column]`. The columns must be even in number.
    pub fn apply(&self, states: &Tensor) -> Tensor {
        let low_rank = self.low_rank.iter().map(|own| own.expand(&own.project(states), false));
        let stationary = self.stationary.iter().map(|group| {
            let modes = self.modes_of(group, states);
            self.states_of(
                group,
                group.filters.iter().fold(None, |sum, filter| Some(filter.apply(&modes, sum))),
            )
        });
        self.total(low_rank.chain(stationary), states.channels())
    }

    /// An even number of `columns` that have this covariance.
    pub fn draw(&self, columns: usize, seed: u64) -> Tensor {
        let mut step = 0;
        let mut normal = |shape: &[usize]| {
            step += 1;
            Random::new(&self.gpu, seed, step, 0).normal("background", shape)
        };
        let mut parts = Vec::new();
        for own in &self.low_rank {
            parts.push(own.expand(&normal(&own.shape(self.frames.len(), columns)), true));
        }
        for group in &self.stationary {
            let draws =
                group.filters.iter().map(|filter| filter.draw(self.modes(columns), &mut normal));
            parts.push(self.states_of(group, draws.reduce(|sum, own| sum + own)));
        }
        self.total(parts.into_iter(), columns)
    }
}
