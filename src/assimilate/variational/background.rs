//! The control variable transform x = x_b + B^1/2 v, under which the background's cost is |v|^2 / 2.
//!
//! The control holds a coefficient for each Fourier mode of the first frame, then under a weak
//! constraint those of the model's error in each later frame, and last one for each EOF.

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Array3, Axis, s};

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
    /// That of `blend`. Each of the `model_errors` is the spectrum `[mode, field]` of a later frame's.
    pub fn new(
        gpu: &Gpu,
        statistics: &Statistics,
        blend: &Blend,
        model_errors: &[Array2<f64>],
    ) -> Self {
        let (space, (spectrum, patterns)) = (&statistics.space, statistics.first_frame(blend));
        let variance = spectrum.mean().unwrap_or(0.0);
        let eofs =
            (patterns.pow2().sum() > NEGLIGIBLE * variance * space.size() as f64).then(|| {
                // With their opposites, the patterns are states whose covariance is theirs.
                let scale = (patterns.nrows() as f64).sqrt();
                let states = ndarray::concatenate![Axis(0), &patterns * scale, &patterns * -scale];
                Eofs::new(states, MOST_EOFS, 1e-6).root()
            });
        let frames =
            Vec::from_iter([&spectrum].into_iter().chain(model_errors).map(|own| own.view()));
        let variances = ndarray::stack(Axis(0), &frames).expect("the spectra are alike");
        Self {
            space: space.clone(),
            roots: roots(gpu, &variances),
            variances,
            eofs: eofs.filter(|own| !own.is_empty()).map(|own| upload(gpu, &own)),
            mean: upload(
                gpu,
                &Array1::from(statistics.background(blend, 1)).slice(s![..space.size()]).to_owned(),
            ),
        }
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
            let cycles = izip!(torus.place(mode), torus.0)
                .map(|(k, points)| k.min(points as isize - k) as f64 / points as f64);
            let frequency = cycles.map(|own| own * own).sum::<f64>().sqrt();
            let step =
                ((0.72 / frequency).ln() / BAND_RATIO.ln()).min((WAVE_BANDS - 1) as f64) as usize;
            field + fields * if frame == 0 { step } else { WAVE_BANDS }
        };
        let of_modes = ndarray::indices(self.variances.dim()).into_iter().map(band);
        of_modes.pad_using(self.size(), |_| Self::band_count(fields) - 1).collect()
    }

    pub(in crate::assimilate) fn band_count(fields: usize) -> usize {
        (WAVE_BANDS + 1) * fields + 1
    }

    /// The same with each band's variance multiplied by its gain, if there are any.
    pub(super) fn with_gains(&self, gains: &[f64]) -> Self {
        let gain = |band: usize| gains.get(band).copied().unwrap_or(1.0);
        let mut variances = self.variances.clone();
        izip!(&mut variances, self.bands()).for_each(|(own, band)| *own *= gain(band));
        let eofs = self
            .eofs
            .as_ref()
            .map(|own| own * gain(Self::band_count(self.space.fields) - 1).sqrt());
        Self { roots: roots(self.mean.gpu(), &variances), variances, eofs, ..self.clone() }
    }

    /// Averages a rough estimate of the Hessian's diagonal over neighbouring modes, whose effect on
    /// the readings is much the same for each unit of their variance.
    pub(super) fn smooth(&self, diagonal: &mut Array1<f64>) {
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
