//! Tunes the fit in the history's EOFs on the twins, if the history is of low enough rank for it.

use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::judge::{Judge, Trial, TwinScore, typical};
use crate::assimilate::knowledge::History;
use crate::assimilate::linear::{Cholesky, root_mean_square, stacked};
use crate::assimilate::local::monomials;
use crate::assimilate::{Constraint, Estimator, Method, Neighbourhood};

/// An equation that is off by less than this, in standardised units, holds exactly.
const EXACT: f64 = 1e-4;
/// No method could usefully beat an error as low as this.
pub(super) const SETTLED: f64 = 1.5e-5;
/// The dimensions of the surfaces that are tried, and their neighbours for each coefficient.
const CHARTS: [usize; 6] = [6, 4, 8, 2, 12, 0];
const NEIGHBOURS: usize = 8;
const MOST_COEFFICIENTS: usize = 100;
/// The states whose span stands for that of the EOFs.
const SPANNING: usize = 250;
/// The tangent-linear model is too dear beyond so many steps times values for a trajectory.
const DEAREST: usize = 30_000_000;

/// The root mean square of what is left of `others` outside the span of `states`.
fn beyond_span(states: ArrayView2<'_, f64>, others: ArrayView2<'_, f64>) -> f64 {
    let states = states.slice(s![..;states.nrows().div_ceil(SPANNING), ..]);
    let mean = states.mean_axis(Axis(0)).expect("there are states");
    let (states, others): (Array2<f64>, _) =
        (&states - &mean, &others.slice(s![..others.nrows().min(8), ..]) - &mean);
    let weights = Cholesky::new(&states.dot(&states.t())).solve(&others.dot(&states.t()));
    root_mean_square(&(others - weights.dot(&states)))
}

impl Judge<'_> {
    /// The constraints under which the history's span is near enough to `held_out` to beat `error`,
    /// the likeliest first.
    fn constraints(
        &self,
        held_out: &History,
        error: f64,
        deadline: Option<Instant>,
    ) -> Result<Vec<Constraint>> {
        let Some((_, knowledge)) = self.twins else { return Ok(Vec::new()) };
        let (history, first) = (knowledge.history(), s![.., ..knowledge.space.size()]);
        let firsts =
            stacked(&[history.trajectories.slice(first).to_owned(), history.firsts.clone()]);
        let spans_whole =
            beyond_span(history.trajectories.view(), held_out.trajectories.view()) < 0.5 * error;
        let spans_first =
            beyond_span(firsts.view(), held_out.trajectories.slice(first)) < 0.5 * error;
        let effort = self.effort.clone().limited(1.0, deadline);
        let known = if spans_first { knowledge.model_error(&effort)? } else { None };
        let known = known.filter(|own| {
            own.overall < error
                && !own.is_stiff
                && !own.is_unstable
                && own.solver_steps * knowledge.space.size() <= DEAREST
        });
        Ok(match known {
            Some(own) if own.overall < EXACT => vec![Constraint::Strong],
            Some(_) if spans_whole => vec![Constraint::None, Constraint::Strong, Constraint::Weak],
            Some(_) => vec![Constraint::Strong],
            None => Vec::from_iter(spans_whole.then_some(Constraint::None)),
        })
    }

    /// Tries `estimator` on the readings, again while the fields' noise proves unlike what it assumed.
    fn with_own_noise(&self, mut estimator: Estimator, deadline: Option<Instant>) -> Result<Trial> {
        let is_given = estimator.is_noise_known;
        for _ in 0..3 {
            let trial = self.on_readings(estimator.clone(), deadline)?;
            let (assumed, fields) = (&trial.estimator.noise, 0..estimator.noise.len());
            let own = |field: usize| {
                Some(
                    (typical(&trial.fitted, field)? * typical(&trial.held_out, field)?)
                        .sqrt()
                        .max(SETTLED),
                )
            };
            let found = fields.map(own).collect_vec();
            let faintest =
                found.iter().flatten().fold(10.0 * SETTLED, |most, own| most.max(1e-3 * own));
            let ratios = izip!(&found, assumed).filter_map(|(found, assumed)| {
                Some((*found)?.max(faintest) / assumed.max(faintest))
            });
            if is_given
                || ratios.minmax().into_option().is_none_or(|(least, most)| most < 2.0 * least)
            {
                return Ok(trial);
            }
            estimator.noise = found.into_iter().map(|own| own.unwrap_or(0.0)).collect();
            // An exact field would drag down a level that all share.
            estimator.is_noise_known = true;
        }
        self.on_readings(estimator, deadline)
    }

    /// The best such fit, if any could beat the `champion`. It sets the noise of the twins.
    pub fn local_fit(
        &mut self,
        held_out: &History,
        champion: &Trial,
        given: Option<&[f64]>,
        deadline: Option<Instant>,
    ) -> Result<Option<Trial>> {
        let error = champion
            .on_twins
            .get()
            .and_then(Option::as_ref)
            .map_or(champion.misfit(), |own| own.typical);
        let constraints = self.constraints(held_out, error, deadline)?;
        let Some((&constraint, (_, apart))) = constraints.first().zip(self.twins.as_ref()) else {
            return Ok(None);
        };
        let count = apart.state_count(constraint)?;
        let surface = |chart: usize, degree: usize, each: usize| {
            let coefficients = monomials(chart, degree).len();
            let neighbours = each * coefficients.max(5);
            (2 * neighbours <= count && coefficients <= MOST_COEFFICIENTS)
                .then_some(Neighbourhood { neighbours, chart, degree })
        };
        let neighbourhood =
            surface(0, 0, 3 * NEIGHBOURS).filter(|_| constraint == Constraint::None);
        let start = Estimator {
            noise: given.map_or(vec![1.0; self.noise.len()], <[f64]>::to_vec),
            is_noise_known: given.is_some(),
            ..Estimator::new(Method::Local { constraint, neighbourhood }, &champion.estimator.blend)
        };
        let first = self.with_own_noise(start, deadline)?;
        let (ratio, score) = first.against(champion, self.folds.independent);
        if ratio > 1.5 && score > 2.5 {
            return Ok(None);
        }

        // The noise is what the readings' misfit has beyond that of twins with none.
        let (effort, silence) =
            (self.effort.part(1).limited(1.0, deadline), vec![0.0; self.noise.len()]);
        let Some(clean) = self.on_twins(&first.estimator, &silence, &effort) else {
            return Ok(None);
        };
        let excess = |(real, clean): (&f64, &f64)| {
            if *real < 1.5 * clean + SETTLED { 0.0 } else { (real * real - clean * clean).sqrt() }
        };
        let Estimator { noise, is_noise_known, .. } = &first.estimator;
        let noise = if *is_noise_known {
            noise.clone()
        } else {
            izip!(noise, &clean.noise).map(excess).collect()
        };
        let with = |method: Method| Estimator {
            method,
            noise: noise.clone(),
            is_noise_known: true,
            ..first.estimator.clone()
        };
        let score = if noise == silence {
            Some(clean)
        } else {
            self.on_twins(&with(first.estimator.method), &noise, &effort)
        };
        let Some(score) = score else { return Ok(None) };

        let (mut best, mut tried): ((Method, TwinScore), _) =
            ((first.estimator.method, score), vec![first.estimator.method]);
        let twins = self.twins.as_ref().map_or(1, |own| own.0.runs.len()) as f64;
        // Among so many tries, a few twins would favour one by chance.
        let (margin, mut pace) = (1.0 - (1.0 / twins).min(0.2), first.seconds * twins);
        let mut is_done = false;
        let mut attempt = |best: &mut (Method, TwinScore), constraint, neighbourhood| {
            let (method, clock) = (Method::Local { constraint, neighbourhood }, Instant::now());
            let has_time = deadline
                .is_none_or(|own| own.saturating_duration_since(clock).as_secs_f64() > 2.0 * pace);
            if has_time && !is_done && best.1.typical > SETTLED && !tried.contains(&method) {
                tried.push(method);
                let score = self
                    .on_twins(&with(method), &noise, &effort)
                    .filter(|own| own.typical < margin * best.1.typical);
                pace = clock.elapsed().as_secs_f64();
                // So near to rounding, one failure is enough.
                is_done = score.is_none() && best.1.typical < 4.0 * SETTLED;
                score.into_iter().for_each(|score| *best = (method, score));
            }
        };
        let start = surface(CHARTS[0], 2, NEIGHBOURS).or(surface(0, 0, NEIGHBOURS));
        constraints.iter().for_each(|&constraint| attempt(&mut best, constraint, start));
        if let Method::Local { constraint, .. } = best.0 {
            let surfaces = CHARTS.into_iter().filter_map(|chart| surface(chart, 2, NEIGHBOURS));
            surfaces.for_each(|own| attempt(&mut best, constraint, Some(own)));
        }
        if let Method::Local { constraint, neighbourhood: Some(Neighbourhood { chart, .. }) } =
            best.0
        {
            let variants =
                [(3, NEIGHBOURS), (2, NEIGHBOURS / 2), (2, 2 * NEIGHBOURS), (3, NEIGHBOURS / 2)];
            let surfaces =
                variants.into_iter().filter_map(|(degree, each)| surface(chart, degree, each));
            surfaces.for_each(|own| attempt(&mut best, constraint, Some(own)));
        }

        let (method, score) = best;
        let tuned = Estimator { method, ..first.estimator.clone() };
        let trial =
            if method == first.estimator.method { first } else { self.on_readings(tuned, None)? };
        trial.on_twins.get_or_init(|| Some(score));
        self.noise = noise;
        Ok(Some(trial))
    }
}
