//! What covariances take from a history: its means, its EOFs and its spectrum.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::spectrum::{Spectrum, stationary_share};
use super::{Blend, Structure, Term};
use crate::assimilate::Space;
use crate::assimilate::linear::{Eofs, root_mean_square, stacked};

/// The most EOFs of frames, and the most frames and values that they are taken from.
const MOST_PATTERNS: usize = 64;
const PATTERN_FRAMES: usize = 256;
const PATTERN_VALUES: usize = 1 << 22;
/// The most values of the first frames that show how stationary those are.
const TESTED_VALUES: usize = 1 << 18;
/// The most EOFs of trajectories.
const MOST_TRAJECTORIES: usize = 320;
/// The share of the mean variance that every value keeps, however still the history was there.
const LEAST_VARIANCE: f64 = 0.03;

/// The statistics of a history's standardised values.
pub struct Statistics {
    /// The frame that they are for.
    pub space: Space,
    /// The mean frame, and the mean trajectory.
    climate: Array1<f64>,
    mean: Array1<f64>,
    /// Square roots `[value, column]` of the first three [`Structure`]s that are not stationary.
    trajectories: Array2<f64>,
    patterns: Array2<f64>,
    contrast: Array2<f64>,
    pub(super) deviations: Array1<f64>,
    pub(super) spectrum: Option<Spectrum>,
    /// See [`stationary_share`]. It is of the first frames.
    stationary_share: f64,
}

/// Each field's mean over the open values of each frame, at every value.
fn levels(space: &Space, values: &Array1<f64>) -> Array1<f64> {
    let of_frame = |frame: &[f64]| {
        let mut sums = vec![(0.0, 0.0); space.fields];
        for at in (0..space.size()).filter(|&at| !space.mask[at]) {
            let (sum, count) = &mut sums[at % space.fields];
            (*sum, *count) = (*sum + frame[at], *count + 1.0);
        }
        let means = sums.into_iter().map(|(sum, count)| sum / f64::max(count, 1.0)).collect_vec();
        means.repeat(space.size() / space.fields)
    };
    values.to_vec().chunks(space.size()).flat_map(of_frame).collect()
}

/// The mean of `states`, drawn towards its level by as much of it as chance explains among so many
/// `independent` ones (James and Stein's estimate).
fn shrunk_mean(space: &Space, states: ArrayView2<'_, f64>, independent: f64) -> Array1<f64> {
    let mean = states.mean_axis(Axis(0)).expect("there are states");
    let square = states.iter().map(|value| value * value).sum::<f64>() / states.nrows() as f64;
    let (level, chance) =
        (levels(space, &mean), (square - mean.dot(&mean)) / (independent - 1.0).max(1.0));
    let relief = &mean - &level;
    let kept = (1.0 - chance / relief.dot(&relief).max(1e-300)).max(0.0);
    level + relief * kept
}

fn as_columns(rows: Array2<f64>) -> Array2<f64> {
    rows.t().as_standard_layout().into_owned()
}

impl Statistics {
    /// Those of no history.
    pub fn plain(space: &Space) -> Self {
        let none = Array2::zeros((space.size(), 0));
        Self {
            space: space.clone(),
            climate: Array1::zeros(space.size()),
            mean: Array1::zeros(0),
            trajectories: Array2::zeros((0, 0)),
            patterns: none.clone(),
            contrast: none,
            deviations: Array1::ones(space.size()),
            spectrum: None,
            stationary_share: 1.0,
        }
    }

    /// Those of some complete `frames`, of which so many are `independent`, with up to `most` EOFs.
    pub(in crate::assimilate) fn of_frames(
        space: &Space,
        frames: ArrayView2<'_, f64>,
        independent: f64,
        most: usize,
    ) -> Self {
        let climate = shrunk_mean(space, frames, independent);
        let count = frames.nrows().min(PATTERN_FRAMES).min((PATTERN_VALUES / space.size()).max(16));
        // The step is odd, so that it does not keep meeting the same frame of each trajectory.
        let chosen = (0..frames.nrows()).step_by((frames.nrows() / count) | 1).collect_vec();
        let eofs = Eofs::new(frames.select(Axis(0), &chosen), most, 1e-5);
        let patterns = eofs.root();

        let cap = eofs.variances.get(eofs.variances.len() / 6).copied().unwrap_or(1.0);
        let variances = (1.0 / (&eofs.variances / cap + 1.0)).dot(&patterns.pow2());
        let typical = levels(space, &variances);
        let deviations = (variances + &typical * LEAST_VARIANCE).sqrt();
        let deviations = izip!(deviations, typical)
            .map(|(own, typical)| if typical > 1e-12 { own } else { 1.0 });

        let relief = &climate - &levels(space, &climate);
        let size = (eofs.variances.sum() / space.size() as f64).sqrt();
        let contrast = &relief * (size / root_mean_square(&relief).max(size).max(1e-100));
        Self {
            climate,
            patterns: as_columns(patterns),
            contrast: contrast.insert_axis(Axis(1)),
            deviations: deviations.collect(),
            ..Self::plain(space)
        }
    }

    /// Those of complete `trajectories`, one in each row, which may be overlapping windows of a record.
    pub fn new(space: &Space, trajectories: &Array2<f64>, is_record: bool) -> Self {
        let (count, length) = (trajectories.nrows(), trajectories.ncols() / space.size());
        let frames =
            trajectories.to_shape((count * length, space.size())).expect("frames are whole");
        let (of_frames, mean) = if is_record {
            let is_new = |&row: &usize| {
                frames
                    .row(row)
                    .iter()
                    .map(|v| v.to_bits())
                    .fold(0, |a: u64, b| a.rotate_left(5) ^ b)
            };
            let frames =
                frames.select(Axis(0), &(0..frames.nrows()).unique_by(is_new).collect_vec());
            let own = Self::of_frames(space, frames.view(), frames.nrows() as f64, MOST_PATTERNS);
            let mean = own.climate.to_vec().repeat(length).into();
            (own, mean)
        } else {
            let mean = shrunk_mean(space, trajectories.view(), count as f64);
            (Self::of_frames(space, frames.view(), count as f64, MOST_PATTERNS), mean)
        };
        let anomalies = trajectories - &mean;
        let spectrum = Spectrum::new(space, anomalies.view());
        let firsts = anomalies.slice(s![
            ..count.min(PATTERN_FRAMES).min((TESTED_VALUES / space.size()).max(8)),
            ..space.size()
        ]);
        let stationary_share = stationary_share(space, &firsts.iter().copied().collect_vec());
        let root = match count > MOST_TRAJECTORIES {
            true => Eofs::new(anomalies, MOST_TRAJECTORIES * 3 / 5, 1e-5).root(),
            false => anomalies / (count as f64).sqrt(),
        };
        Self { mean, trajectories: as_columns(root), spectrum, stationary_share, ..of_frames }
    }

    /// The frames of the history's trajectories.
    pub(in crate::assimilate) fn frames(&self) -> usize {
        self.mean.len() / self.space.size()
    }

    /// The square root `[value, column]` of a structure of low rank.
    pub(in crate::assimilate) fn root(&self, structure: Structure) -> Option<&Array2<f64>> {
        match structure {
            Structure::Trajectories => Some(&self.trajectories),
            Structure::Patterns => Some(&self.patterns),
            Structure::Climate => Some(&self.contrast),
            _ => None,
        }
    }

    /// The typical standard deviation under a structure, which is zero if there is none.
    pub(super) fn size(&self, structure: Structure) -> f64 {
        match (structure, self.root(structure)) {
            (_, Some(root)) => root_mean_square(root) * (root.ncols() as f64).sqrt(),
            (Structure::Spectrum, _) => {
                f64::from(self.spectrum.is_some()) * self.size(Structure::Trajectories)
            }
            (Structure::Deviations, _) => root_mean_square(&self.deviations),
            _ => 1.0,
        }
    }

    /// The background x_b of a window of `frames`.
    pub fn background(&self, blend: &Blend, frames: usize) -> Vec<f64> {
        if blend.is_windowed() { self.mean.to_vec() } else { self.climate.to_vec().repeat(frames) }
    }

    /// The blend that suits the first frames of the history best, if `blend` has only its trajectories
    /// and their spectrum. Kriging weighs the two by how the later frames behave, which an equation
    /// knows better. Around ends or masks the spectrum is only rough, so `blend` stays.
    pub(in crate::assimilate) fn for_first_frames(&self, blend: &Blend) -> Blend {
        let (space, mut blend) = (&self.space, blend.clone());
        let is_torus = space.torus().0 == space.points && !space.mask.contains(&true);
        if is_torus && blend.terms.len() == 2 && blend.terms.iter().all(Term::is_windowed) {
            let share = self.stationary_share;
            for Term { structure, amplitudes, growth, .. } in &mut blend.terms {
                let own = if *structure == Structure::Spectrum { share } else { 1.0 - share };
                (amplitudes[0], *growth) = (own.sqrt(), 0.0);
            }
        }
        blend
    }

    /// The mean of the first frame under `blend`, and its covariance: a spectrum `[mode, field]`, and
    /// some patterns.
    pub(in crate::assimilate) fn first_frame(
        &self,
        blend: &Blend,
    ) -> (Array1<f64>, Array2<f64>, Array2<f64>) {
        let (space, torus) = (&self.space, self.space.torus());
        let mut spectrum = Array2::zeros((torus.size(), space.fields));
        let mut patterns = vec![Array2::zeros((0, space.size()))];
        let variances = levels(space, &self.deviations.pow2());
        for term in &blend.terms {
            let amplitude =
                |field: usize| term.amplitude(field) * (term.growth * blend.phase(0.0)).exp();
            match (term.structure, self.root(term.structure), &self.spectrum) {
                (_, Some(root), _) => {
                    patterns.push(&root.slice(s![..space.size(), ..]).t() * amplitude(0))
                }
                (Structure::Spectrum, _, Some(own)) => {
                    spectrum.scaled_add(amplitude(0).powi(2), &own.of_first_frame())
                }
                (structure, ..) => {
                    let own = term.spectrum(torus);
                    for ((mode, field), sum) in spectrum.indexed_iter_mut() {
                        let variance =
                            if structure == Structure::Plain { 1.0 } else { variances[field] };
                        *sum += own[mode] * variance * amplitude(field).powi(2);
                    }
                }
            }
        }
        let mean = self.background(blend, 1)[..space.size()].to_vec();
        (mean.into(), spectrum, stacked(&patterns))
    }
}
