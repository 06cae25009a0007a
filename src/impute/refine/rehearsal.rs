//! Chooses a method by hiding held-out history in the pattern of the user's readings.

use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, iproduct, izip};
use ndarray::{Array2, s};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use super::linear::normal;
use super::local::monomials;
use super::probe::Probe;
use super::states::departures;
use super::{Job, Refiner, rows};
use crate::data::Reading;
use crate::diffusion::{Method, Neighbourhood, Plan, Trust};
use crate::impute::windows::{Filled, Window};
use crate::progress::Progress;

/// The values of all hidden windows, and the fewest and most windows.
const VALUES: usize = 100_000;
const WINDOWS: [usize; 2] = [2, 48];
/// An equation that is off by less than this, in normalised units, holds exactly.
const EXACT: f64 = 1e-4;
/// No method could usefully beat an error as low as this, in the same units.
const SETTLED: f64 = 1e-5;
/// A history of fewer trajectories spans little, so kriging is tried.
const FEW: usize = 256;
/// The dimensions of the surfaces that are tried, and their neighbours for each coefficient.
const CHARTS: [usize; 5] = [6, 4, 8, 2, 12];
const NEIGHBOURS: usize = 8;
const MOST_COEFFICIENTS: usize = 100;

/// How one method did.
#[derive(Clone, Copy)]
struct Trial {
    method: Method,
    /// The mean relative L2 error.
    error: f64,
    /// What methods are ranked by: a mean of the normalised errors that one window cannot sway.
    typical: f64,
    noise: f64,
    seconds: f64,
}

pub(in crate::impute) struct Rehearsal<'a> {
    refiner: Refiner<'a>,
    /// The hidden windows, and what is in them.
    pub windows: Vec<Window>,
    pub truths: Vec<Vec<f64>>,
    /// Each field's normalised noise.
    noise: Vec<f64>,
    trials: Vec<Trial>,
    /// Whether the real readings span more than one window of the history.
    is_long: bool,
    seed: u64,
}

impl<'a> Rehearsal<'a> {
    /// Hides the held-out history as the `patterns` are. Gives nothing if none was held out.
    pub fn new(
        refiner: Refiner<'a>,
        patterns: &[Window],
        is_long: bool,
        seed: u64,
    ) -> Option<Self> {
        let (held_out, times) = (rows(&refiner.prior.memory.held_out), refiner.times());
        let count =
            (VALUES / held_out.ncols()).clamp(WINDOWS[0], WINDOWS[1]).min(4 * held_out.nrows());
        let patterns = patterns.iter().filter(|pattern| !pattern.readings.is_empty());
        let hide = |(index, pattern): (usize, &Window)| {
            let truth = held_out.row(index * held_out.nrows() / count).to_vec();
            // The history is known only at its frames, so each reading moves to the nearest.
            let moved = |reading: &Reading| {
                Some(Reading { time: *times.get(reading.frame(&pattern.times))?, ..*reading })
            };
            let mut readings = pattern.readings.iter().filter_map(moved).collect_vec();
            let values = Probe::new(&refiner.space, times, &readings).read(&truth, 0);
            izip!(&mut readings, values).for_each(|(reading, value)| reading.value = value);
            (Window { times: times.to_vec(), readings }, truth)
        };
        let (windows, truths): (Vec<_>, _) =
            patterns.cycle().take(count).enumerate().map(hide).unzip();
        let noise = vec![0.0; refiner.space.fields];
        (count > 0).then_some(Self {
            refiner,
            windows,
            truths,
            noise,
            trials: Vec::new(),
            is_long,
            seed,
        })
    }

    fn job(&self, method: Method) -> Job<'_> {
        let (seed, ranks) = (self.seed, Default::default());
        Job { method, noise: &self.noise, starts: &[], draws: None, seed, ranks }
    }

    /// The mean relative L2 error, in the data's units.
    fn error(&self, filled: &[Filled]) -> f64 {
        let (description, mask) = (&self.refiner.prior.description, &self.refiner.space.mask);
        let error = |(filled, truth): (&Filled, &Vec<f64>)| {
            let values = izip!(
                description.restore(&filled.estimate),
                description.restore(truth),
                mask.iter().cycle()
            );
            let open = values.filter(|(_, _, masked)| !**masked);
            let (error, size) = open.fold((0.0, 0.0), |(error, size), (a, b, _)| {
                (error + (a - b).powi(2), size + b * b)
            });
            (error / size.max(1e-300)).sqrt()
        };
        izip!(filled, &self.truths).map(error).sum::<f64>() / filled.len() as f64
    }

    fn attempt(&self, method: Method) -> Trial {
        // The states are shared among methods, so making them is no part of the time.
        self.refiner.states(method).ok();
        let clock = Instant::now();
        // A method that fails here is merely not chosen.
        let Ok((filled, noise, _)) = self.refiner.fill(&self.windows, &self.job(method), &|_| {})
        else {
            return Trial {
                method,
                error: f64::INFINITY,
                typical: f64::INFINITY,
                noise: 0.0,
                seconds: 0.0,
            };
        };
        let root = |(filled, truth): (&Filled, &Vec<f64>)| {
            let squares = izip!(&filled.estimate, truth).map(|(a, b)| (a - b).powi(2));
            (squares.sum::<f64>() / truth.len() as f64).powf(0.25)
        };
        let typical =
            (izip!(&filled, &self.truths).map(root).sum::<f64>() / filled.len() as f64).powi(2);
        Trial {
            method,
            error: self.error(&filled),
            typical,
            noise,
            seconds: clock.elapsed().as_secs_f64(),
        }
    }

    fn best(&self) -> Trial {
        *self.trials.iter().min_by(|a, b| a.typical.total_cmp(&b.typical)).expect("one was tried")
    }

    /// The ways of trusting the equation that are worth a try, the likeliest first.
    fn trusts(&self) -> Result<Vec<Trust>> {
        let Refiner { dynamics, trajectories, space, .. } = &self.refiner;
        let Some(dynamics) = dynamics.as_ref().filter(|_| !space.mask.contains(&true)) else {
            return Ok(vec![Trust::None]);
        };
        let some =
            trajectories.slice(s![..self.windows.len().min(trajectories.nrows()), ..]).to_owned();
        let states: Array2<f64> = departures(dynamics, some, self.refiner.times())?;
        Ok(match states.slice(s![.., space.size()..]).pow2().mean().map_or(f64::NAN, f64::sqrt) {
            departure if departure < EXACT => vec![Trust::Hard],
            departure if departure.is_finite() => vec![Trust::None, Trust::Hard, Trust::Soft],
            _ => vec![Trust::None],
        })
    }

    /// Adds the `given` noise to the hidden readings, or else as much as the `patterns` have more
    /// misfit than they do.
    fn add_noise(
        &mut self,
        given: Option<Vec<f64>>,
        patterns: &[Window],
        method: Method,
    ) -> Result<()> {
        self.noise = match given {
            Some(given) => given,
            None => {
                let clean = self.attempt(method);
                let seen = patterns.iter().filter(|pattern| !pattern.readings.is_empty());
                let some = seen.take(self.windows.len()).cloned().collect_vec();
                let noisy = self
                    .refiner
                    .fill(&some, &self.job(method), &|_| {})
                    .map_or(0.0, |outcome| outcome.1);
                if noisy < 1.5 * clean.noise + SETTLED {
                    self.trials.push(clean);
                    return Ok(());
                }
                vec![(noisy * noisy - clean.noise * clean.noise).sqrt(); self.noise.len()]
            }
        };
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        for reading in self.windows.iter_mut().flat_map(|window| &mut window.readings) {
            reading.value += self.noise[reading.field] * normal(&mut random, 1, 1)[[0, 0]];
        }
        Ok(())
    }

    /// Tries methods for about `seconds` at most, the most promising first. Returns the plan, with
    /// its noise normalised, and the time that its method takes for a window.
    pub fn plan(
        &mut self,
        given: Option<Vec<f64>>,
        patterns: &[Window],
        seconds: f64,
        progress: &dyn Progress,
    ) -> Result<(Plan, f64)> {
        let (began, trusts) = (Instant::now(), self.trusts()?);
        let fit = |trust: Trust, local: Option<Neighbourhood>| Method::Fit { trust, local };
        let count = self.refiner.states(fit(trusts[0], None))?.components.points.nrows();
        let surface = |chart: usize, degree: usize, each: usize| {
            let coefficients = monomials(chart, degree).len();
            let neighbours = each * coefficients.max(5);
            (2 * neighbours <= count && coefficients <= MOST_COEFFICIENTS)
                .then_some(Neighbourhood { neighbours, chart, degree })
        };
        let first =
            fit(trusts[0], surface(0, 0, 3 * NEIGHBOURS).filter(|_| trusts[0] == Trust::None));
        self.add_noise(given, patterns, first)?;
        let linear = self.attempt(Method::LinearGaussian);
        // Only an exact equation carries readings beyond one window, which a rehearsal cannot show.
        let needs_equation = self.is_long && trusts == [Trust::Hard];
        self.trials.push(Trial {
            typical: if needs_equation { f64::MAX } else { linear.typical },
            ..linear
        });

        let try_all = |this: &mut Self, methods: Vec<Method>| {
            for method in methods {
                let (elapsed, best) = (began.elapsed().as_secs_f64(), this.best());
                progress.update(
                    "rehearsing",
                    (elapsed / seconds).max(this.trials.len() as f64 / 16.0).min(0.99),
                );
                let is_worthwhile =
                    elapsed + 2.0 * best.seconds < seconds && best.typical > SETTLED;
                if (is_worthwhile || method == first)
                    && this.trials.iter().all(|trial| trial.method != method)
                {
                    this.trials.push(this.attempt(method));
                }
            }
        };
        try_all(self, vec![first]);
        let is_few = self.refiner.trajectories.nrows() < FEW;
        if is_few && !needs_equation && self.best().typical > 100.0 * SETTLED {
            let longest = self.refiner.space.points.into_iter().max().unwrap_or(1) as f64;
            let ranges = [12.0, 4.0, 36.0].into_iter().filter(|&range| range < longest);
            try_all(
                self,
                iproduct!([4.0, 0.5], ranges)
                    .map(|(weight, range)| Method::Kriging { range, weight })
                    .collect(),
            );
        }
        let start = surface(CHARTS[0], 2, NEIGHBOURS).or(surface(0, 0, NEIGHBOURS));
        try_all(self, trusts.iter().map(|&trust| fit(trust, start)).collect());
        if let Method::Fit { trust, .. } = self.best().method {
            let surfaces =
                CHARTS.into_iter().chain([0]).filter_map(|chart| surface(chart, 2, NEIGHBOURS));
            try_all(self, surfaces.map(|local| fit(trust, Some(local))).collect());
        }
        if let Method::Fit { trust, local: Some(Neighbourhood { chart, .. }) } = self.best().method
        {
            let variants =
                [(3, NEIGHBOURS), (2, NEIGHBOURS / 2), (2, 2 * NEIGHBOURS), (3, NEIGHBOURS / 2)];
            let variants =
                variants.into_iter().filter_map(|(degree, each)| surface(chart, degree, each));
            try_all(self, variants.map(|local| fit(trust, Some(local))).collect());
        }

        let Trial { method, error, .. } = self.best();
        let clock = Instant::now();
        let calibration = self.calibration(method)?;
        let plan = Plan {
            method,
            calibration,
            expected: error,
            linear_gaussian: linear.error,
            draws: None,
            refined: error,
            given_noise: None,
            noise: self.noise.clone(),
            law: None,
            readings: 0,
        };
        Ok((plan, clock.elapsed().as_secs_f64() / self.windows.len() as f64))
    }

    /// The factor that puts the truth within 1.645 spreads of the estimate at nine points in ten.
    fn calibration(&self, method: Method) -> Result<f64> {
        let job = Job { draws: Some((0, 1.0)), ..self.job(method) };
        let (filled, ..) = self.refiner.fill(&self.windows, &job, &|_| {})?;
        let values = izip!(&filled, &self.truths)
            .flat_map(|(own, truth)| izip!(&own.estimate, &own.spread, truth));
        let open = izip!(values, self.refiner.space.mask.iter().cycle())
            .filter(|((_, spread, _), masked)| **spread > 0.0 && !**masked);
        let mut ratios =
            open.map(|((value, spread, truth), _)| (value - truth).abs() / spread).collect_vec();
        if ratios.is_empty() {
            return Ok(1.0);
        }
        let ninth = ratios.len() * 9 / 10;
        Ok(*ratios.select_nth_unstable_by(ninth, f64::total_cmp).1 / 1.645)
    }
}
