//! Solving new problems.

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct, izip};
use ndarray::{Array3, ArrayD, Axis};
use rand::seq::SliceRandom;

use super::encoding::Part;
use super::{Ensemble, Merge, Mirror, Surrogate, conditioned};
use crate::data::{LazyPairs, Pairs};
use crate::ops::Random;
use crate::progress::Progress;

/// Longer batches gain nothing, and delay the reports of progress.
const BATCH_SECONDS: f64 = 0.25;

/// The seed, and the number among all problems of the first of some.
type Place = (u64, usize);

/// How to predict. What is left out is as the model's recipe says.
#[derive(Clone, Copy, Debug, Default)]
pub struct PredictOptions {
    /// The draws of each solution.
    pub draws: Option<usize>,
    /// The sampler's steps.
    pub steps: Option<usize>,
    /// Whether the draws are aligned before they are merged.
    pub align: Option<bool>,
    /// Seeds the noise.
    pub seed: u64,
}

impl Surrogate {
    /// The ensemble that [`predict`](Self::predict) uses under `options`.
    pub fn ensemble(&self, options: &PredictOptions) -> Ensemble {
        let usual = self.recipe().ensemble;
        Ensemble {
            draws: options.draws.unwrap_or(usual.draws),
            steps: options.steps.unwrap_or(usual.steps),
            align: options.align.unwrap_or(usual.align),
            ..usual
        }
    }

    /// The `problems` with a predicted output and, from several draws, its spread.
    pub fn predict(
        &self,
        problems: &Pairs,
        options: &PredictOptions,
        progress: &dyn Progress,
    ) -> Result<Pairs> {
        self.predict_lazily(&problems.into(), options, progress)?.load()
    }

    /// The same for problems and predictions that need not fit in memory.
    pub fn predict_lazily(
        &self,
        problems: &LazyPairs<'_>,
        options: &PredictOptions,
        progress: &dyn Progress,
    ) -> Result<LazyPairs<'static>> {
        let ensemble = self.ensemble(options);
        LazyPairs::join(problems.parts().map(|part| {
            let (samples, part) = part?;
            self.description.encoding.check(&part, samples.start)?;
            let report = |done: f64| {
                let done = samples.start as f64 + done * samples.len() as f64;
                progress.update("predicting", done / problems.samples() as f64);
            };
            let first = (options.seed, samples.start);
            let [estimate, mut spread] = self.shared_estimate(&part, &ensemble, first, &report)?;
            match &self.description.calibration {
                Some(calibration) => calibration.apply(spread.iter_mut()),
                None => spread.mapv_inplace(f64::sqrt),
            }
            Ok(Pairs {
                output: Some(estimate),
                spread: (ensemble.draws > 1).then_some(spread),
                ..part
            })
        }))
    }

    /// The estimate and the variance of the draws, with the problems shared among the ranks.
    pub(super) fn shared_estimate(
        &self,
        problems: &Pairs,
        ensemble: &Ensemble,
        (seed, first): Place,
        report: &dyn Fn(f64),
    ) -> Result<[ArrayD<f64>; 2]> {
        let both = self.weights[0].gpu().ranks().share_out(problems.samples(), |own| {
            let (place, own) = ((seed, first + own.start), problems.subset(&own.collect_vec()));
            let [estimate, variance] = self.estimate(&own, ensemble, place, report)?;
            Ok(izip!(estimate, variance).map(<[f64; 2]>::from).collect())
        })?;
        let channels = self.description.encoding.channels()[1];
        let both = ArrayD::from_shape_vec(
            [&[problems.samples()], problems.extents(), &[channels]].concat(),
            both,
        )?;
        Ok([0, 1].map(|part| both.map(|pair| pair[part])))
    }

    fn estimate(
        &self,
        problems: &Pairs,
        ensemble: &Ensemble,
        place: Place,
        report: &dyn Fn(f64),
    ) -> Result<[ArrayD<f64>; 2]> {
        if ensemble.merge != Merge::Direct {
            return self.draw(problems, ensemble, place, report);
        }
        // From pure noise, draws differ only in how a cloud is cut.
        let draws = if problems.cloud().is_some() { ensemble.draws } else { 1 };
        let [estimate, variance] =
            self.draw(problems, &Ensemble { draws, steps: 1, ..*ensemble }, place, report)?;
        if ensemble.draws == 1 {
            return Ok([estimate, variance]);
        }
        let [_, variance] = self.draw(problems, ensemble, place, report)?;
        Ok([estimate, variance])
    }

    /// The merged draws, and their variance.
    fn draw(
        &self,
        problems: &Pairs,
        ensemble: &Ensemble,
        place: Place,
        report: &dyn Fn(f64),
    ) -> Result<[ArrayD<f64>; 2]> {
        ensure!(ensemble.draws > 0 && ensemble.steps > 0, "a prediction needs a draw and a step");
        let (gpu, encoding, (seed, first)) =
            (self.weights[0].gpu(), &self.description.encoding, place);
        let (points, channels) = (problems.extents().iter().product(), encoding.channels()[1]);
        let size = self.recipe().part_size(&encoding.domain, points);
        let pieces = usize::div_ceil(points, size);
        let affordable = (BATCH_SECONDS * gpu.nominal_speed() / self.network.work(size)) as usize;
        let batch = self.network.micro_batch(gpu, size).min(affordable).max(1);

        // A large cloud is solved in random pieces as dense as those of training, others for each draw.
        let cut = |(sample, draw): (usize, usize)| {
            let mut order = Vec::from_iter(0..points);
            if pieces > 1 {
                order.shuffle(&mut Random::new(gpu, seed, draw, first + sample).on_host(0));
            }
            let piece = move |i| order.iter().copied().cycle().skip(i * size).take(size).collect();
            (0..pieces).map(move |i| Part { sample, points: piece(i), mirror: Mirror::default() })
        };
        let parts = iproduct!(0..problems.samples(), 0..ensemble.draws).flat_map(cut);
        let mut merged = [(); 2].map(|()| Array3::zeros((problems.samples(), points, channels)));
        let mut draws = Array3::zeros((ensemble.draws, points, channels));
        let (per_sample, mut done) = (ensemble.draws * pieces, 0);
        for parts in &parts.chunks(batch) {
            let parts = parts.collect_vec();
            let values = gpu.within_memory(parts.len(), |most| {
                let mut values = Vec::new();
                for (parts, job) in
                    parts.chunks(most).zip((first * per_sample + done..).step_by(most))
                {
                    let noise = Random::new(gpu, seed, 0, job)
                        .normal("start", &encoding.shape(parts, channels));
                    let batch = encoding.problems(gpu, problems, parts);
                    let network = conditioned(&self.network, &self.weights, &batch);
                    values.extend(
                        self.recipe()
                            .process
                            .draw(network, noise, ensemble.steps, encoding.reach)
                            .read()?,
                    );
                }
                Ok(values)
            })?;
            for (part, values) in parts.iter().zip(values.chunks(size * channels)) {
                ensure!(
                    values.iter().all(|value| value.is_finite()),
                    "the prediction for sample {} is not finite; is its input in training's units?",
                    first + part.sample
                );
                let draw = done % per_sample / pieces;
                for (&point, values) in part.points.iter().zip(values.chunks(channels)) {
                    for (channel, value) in encoding.output.restore(values, point).enumerate() {
                        draws[[draw, point, channel]] = value;
                    }
                }
                done += 1;
                if done % per_sample == 0 {
                    for (all, own) in merged.iter_mut().zip(ensemble.merge(&draws)) {
                        all.index_axis_mut(Axis(0), part.sample).assign(&own);
                    }
                }
            }
            report(done as f64 / (per_sample * problems.samples()) as f64);
        }
        Ok(merged.map(Array3::into_dyn))
    }
}
