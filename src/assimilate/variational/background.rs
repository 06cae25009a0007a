//! The control variable transform x = x_b + B^1/2 v, under which the background's cost is |v|^2 / 2.
//!
//! The control holds a coefficient for each Fourier mode of the first frame, then under a weak
//! constraint those of the model's error in each later frame, and last one for each EOF.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Array3, ArrayViewMut1, Axis, s};

use crate::assimilate::Space;
use crate::assimilate::covariance::{Blend, Statistics, from_modes, upload};
use crate::assimilate::linear::Eofs;
use crate::gpu::Gpu;
use crate::tensor::Tensor;

const MOST_EOFS: usize = 192;
/// The bands of wavelength whose variance can be fitted apart, and the ratio of each to the next.
const WAVE_BANDS: usize = 20;
const BAND_RATIO: f64 = 1.3;
/// EOFs are left out if they add less than this share to the spectrum's variance.
const NEGLIGIBLE: f64 = 0.1;

/// The square root of the covariance of a first frame, and of any model error after it.
#[derive(Clone)]
pub struct Background {
    space: Space,
    /// `[frame, mode, field]`
    variances: Array3<f64>,
    /// Their roots, as the real and the imaginary part of a factor.
    roots: Tensor,
    /// `[EOF, value]`
    eofs: Option<Tensor>,
    mean: Tensor,
}

fn roots(gpu: &Gpu, variances: &Array3<f64>) -> Tensor {
    let roots = variances.sqrt().insert_axis(Axis(3));
    upload(gpu, &ndarray::concatenate![Axis(3), roots, roots])
}

impl Background {
    /// That of the first frame under `blend`.
    pub fn new(gpu: &Gpu, statistics: &Statistics, blend: &Blend) -> Self {
        let (mean, spectrum, patterns) = statistics.first_frame(blend);
        Self::of(gpu, &statistics.space, (&mean, spectrum), &patterns)
    }

    /// That of a frame with this `mean`, whose covariance is a `spectrum` `[mode, field]` and that of
    /// some `patterns`.
    pub(super) fn of(
        gpu: &Gpu,
        space: &Space,
        (mean, spectrum): (&Array1<f64>, Array2<f64>),
        patterns: &Array2<f64>,
    ) -> Self {
        let variance = spectrum.mean().unwrap_or(0.0);
        let eofs =
            (patterns.pow2().sum() > NEGLIGIBLE * variance * space.size() as f64).then(|| {
                // With their opposites, the patterns are states whose covariance is theirs.
                let scale = (patterns.nrows() as f64).sqrt();
                let states = ndarray::concatenate![Axis(0), patterns * scale, patterns * -scale];
                Eofs::new(states, MOST_EOFS, 1e-6).root()
            });
        let variances = spectrum.insert_axis(Axis(0));
        Self {
            space: space.clone(),
            roots: roots(gpu, &variances),
            variances,
            eofs: eofs.filter(|own| !own.is_empty()).map(|own| upload(gpu, &own)),
            mean: upload(gpu, mean),
        }
    }

    /// The same with a model error of this `spectrum` `[mode, field]` in so many `later` frames.
    pub fn with_errors(mut self, spectrum: &Array2<f64>, later: usize) -> Self {
        for _ in 0..later {
            self.variances.push(Axis(0), spectrum.view()).expect("the spectra are alike");
        }
        Self { roots: roots(self.mean.gpu(), &self.variances), ..self }
    }

    /// The length of a control.
    pub fn size(&self) -> usize {
        self.variances.len() + self.eofs.as_ref().map_or(0, |own| own.shape()[0])
    }

    /// The first frame `[job, value]` of each of `controls`, and then its model errors.
    pub fn frames(&self, controls: &Tensor) -> Vec<Tensor> {
        let (jobs, (frames, modes, fields)) = (controls.shape()[0], self.variances.dim());
        let coefficients =
            controls.slice(1, 0..self.variances.len()).reshape(&[jobs, frames, modes, fields, 1]);
        // The real part of the transform of (1 + i) v is Hartley's, which is real and orthogonal.
        let modes = (coefficients * &self.roots).reshape(&[jobs * frames, modes, 2 * fields]);
        let complex =
            from_modes(&self.space, &modes).reshape(&[jobs, frames, self.space.size(), 2]);
        let all = complex.slice(3, 0..1).reshape(&[jobs, frames, self.space.size()]);
        let mut frames = Vec::from_iter(
            (0..frames).map(|i| all.slice(1, i..i + 1).reshape(&[jobs, self.space.size()])),
        );
        frames[0] = &frames[0] + &self.mean;
        if let Some(eofs) = &self.eofs {
            frames[0] =
                &frames[0] + controls.slice(1, self.variances.len()..self.size()).matmul(eofs);
        }
        frames
    }

    /// The band of each value of a control: of its field and wavelength in the first frame, of its
    /// field in a later one, or of the EOFs.
    pub(super) fn bands(&self) -> Vec<usize> {
        let (torus, fields) = (self.space.torus(), self.space.fields);
        let band = |(frame, mode, field): (usize, usize, usize)| {
            let frequency = torus.cycles(mode).iter().map(|own| own * own).sum::<f64>().sqrt();
            // The last is for the level alone.
            let longest = WAVE_BANDS - 1 - usize::from(mode > 0);
            let step = ((0.72 / frequency).ln() / BAND_RATIO.ln()).min(longest as f64) as usize;
            field + fields * if frame == 0 { step } else { WAVE_BANDS }
        };
        let of_modes = ndarray::indices(self.variances.dim()).into_iter().map(band);
        of_modes.pad_using(self.size(), |_| self.band_count() - 1).collect()
    }

    pub(super) fn band_count(&self) -> usize {
        (WAVE_BANDS + 1) * self.space.fields + 1
    }

    /// For each field, the bands of its first frame but for that of its level.
    pub(super) fn families(&self) -> impl Iterator<Item = Vec<usize>> {
        let fields = self.space.fields;
        (0..fields).map(move |field| (field..).step_by(fields).take(WAVE_BANDS - 1).collect())
    }

    /// The same with each band's variance multiplied by its gain, if there are any.
    pub(super) fn with_gains(&self, gains: &[f64]) -> Self {
        let gain = |band: usize| gains.get(band).copied().unwrap_or(1.0);
        let mut variances = self.variances.clone();
        izip!(&mut variances, self.bands()).for_each(|(own, band)| *own *= gain(band));
        let eofs = self.eofs.as_ref().map(|own| own * gain(self.band_count() - 1).sqrt());
        Self { roots: roots(self.mean.gpu(), &variances), variances, eofs, ..self.clone() }
    }

    /// Averages a rough estimate of the Hessian's diagonal over neighbouring modes, whose effect on
    /// the readings is much the same for each unit of their variance.
    pub(super) fn smooth(&self, mut diagonal: ArrayViewMut1<'_, f64>) {
        let (torus, count) = (self.space.torus(), self.variances.len());
        let own = diagonal
            .slice(s![..count])
            .into_shape_with_order(self.variances.dim())
            .expect("the sizes agree");
        let mut effects = &own / &(&self.variances + 1e-30);
        for axis in 0..self.space.axes() {
            effects = Array3::from_shape_fn(effects.dim(), |(frame, mode, field)| {
                let effect = |side: isize| {
                    let mut place = torus.place(mode);
                    place[axis] += side;
                    effects[[frame, torus.index(place), field]]
                };
                (effect(-1) + effect(0) + effect(1)) / 3.0
            });
        }
        diagonal.slice_mut(s![..count]).assign(&(effects * &self.variances).flatten());
    }
}
