//! Fills in windows by one method: the estimate, its draws and their spread.

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use super::Refiner;
use super::fit::{Descent, Target, fit};
use super::kriging::Kriging;
use super::probe::{Probe, in_time};
use super::states::{Sight, States};
use crate::diffusion::{Method, Trust};
use crate::impute::windows::{Filled, Window};
use crate::ranks::Ranks;

/// The fewest draws that a spread is taken from.
const SPREAD_DRAWS: usize = 32;
/// The starts of each kind: guided draws, and the history's nearest trajectories.
const STARTS: usize = 3;
/// A fit whose linearisation makes more values than this has one start only.
const DEAR: usize = 1 << 21;
/// Readings between frames are compared with a solution at this many times for each frame.
const SUBFRAMES: usize = 8;
/// The windows that are fitted together, and share an estimate of the noise.
const BATCH: usize = 128;

/// How to fill in some windows.
#[derive(Clone, Copy)]
pub(in crate::impute) struct Job<'a> {
    pub method: Method,
    /// Each field's normalised noise. A fit raises it if the readings show more.
    pub noise: &'a [f64],
    /// Guided draws of each window to start from, if there are any.
    pub starts: &'a [Vec<Vec<f64>>],
    /// The draws to keep, and what their deviations are multiplied by. With none, there is no spread.
    pub draws: Option<(usize, f64)>,
    pub seed: u64,
    /// Those that share out the windows.
    pub ranks: Ranks,
}

/// The filled windows, the normalised noise that was assumed, and the draws that failed.
pub(in crate::impute) type Outcome = (Vec<Filled>, f64, usize);

impl Job<'_> {
    fn draws(&self) -> usize {
        self.draws.map_or(0, |(kept, _)| kept.max(SPREAD_DRAWS))
    }

    fn summarise(&self, estimate: Vec<f64>, mut draws: Vec<Vec<f64>>, remainder: f64) -> Filled {
        let Some((kept, calibration)) = self.draws else {
            return Filled { estimate, ..Default::default() };
        };
        let mut squares = vec![0.0; estimate.len()];
        for draw in &mut draws {
            for (value, centre, square) in izip!(draw, &estimate, &mut squares) {
                *square += (*value - centre).powi(2);
                *value = centre + calibration * (*value - centre);
            }
        }
        let spread =
            |square: f64| calibration * (square / draws.len().max(1) as f64 + remainder).sqrt();
        let spread = squares.into_iter().map(spread).collect();
        draws.resize(kept, estimate.clone());
        Filled { estimate, spread, draws }
    }
}

impl Refiner<'_> {
    pub fn fill(&self, windows: &[Window], job: &Job<'_>, report: &dyn Fn(f64)) -> Result<Outcome> {
        let loudest = job.noise.iter().copied().fold(0.0, f64::max);
        let local = match job.method {
            Method::Kriging { range, weight } => {
                let kriging = Kriging::new(&self.space, &self.trajectories);
                let own = job.ranks.share(windows.len());
                let filled = own.clone().map(|index| {
                    report((index - own.start) as f64 / own.len() as f64);
                    let mut all = kriging.fill(
                        &windows[index],
                        [range, weight],
                        job.noise,
                        job.draws(),
                        job.seed.wrapping_add(index as u64),
                    );
                    job.summarise(all.remove(0), all, 0.0)
                });
                return Ok((Filled::gathered(filled.collect(), job.ranks), loudest, 0));
            }
            Method::Fit { local, .. } => local,
            Method::LinearGaussian | Method::Draws => None,
        };
        let states = self.states(job.method)?;
        let is_between = |window: &Window| {
            window.readings.iter().any(|reading| in_time(&window.times, reading.time).len() > 1)
        };
        let subframes = if states.trust() == Trust::Hard && windows.iter().any(is_between) {
            SUBFRAMES
        } else {
            1
        };
        let is_convex = states.trust() == Trust::None && local.is_none();
        let known = if is_convex {
            Array2::zeros((1, self.trajectories.ncols()))
        } else {
            self.copies(&self.trajectories)
        };

        let (mut filled, mut noise, mut failed) = (Vec::new(), 0.0, 0);

        for batch in windows.chunks(windows.len().div_ceil(windows.len().div_ceil(BATCH))) {
            let (done, own) = (filled.len(), job.ranks.share(batch.len()));
            let target = |index: usize| {
                let window = &batch[index];
                let drawn = job.starts.get(done + index).map_or(&[][..], Vec::as_slice);
                let weight = |field: usize| {
                    if loudest > 0.0 { 1.0 / (job.noise[field] / loudest).max(1e-3) } else { 1.0 }
                };
                Ok(Target {
                    sight: self.sight(window, subframes),
                    values: window.readings.iter().map(|reading| reading.value).collect(),
                    weights: window.readings.iter().map(|reading| weight(reading.field)).collect(),
                    starts: self.starts(&states, window, &known, drawn)?,
                })
            };
            let targets: Vec<Target> = own.clone().map(target).collect::<Result<_>>()?;
            let report = |share: f64| {
                report((done as f64 + share * batch.len() as f64) / windows.len() as f64)
            };
            let (descents, level) = fit(&states, local, &targets, loudest, job.ranks, &report)?;
            noise += level * batch.len() as f64 / windows.len() as f64;

            let mut fitted = Vec::new();
            for (index, descent) in izip!(own, descents) {
                let (window, mut random) = (&batch[index], ChaCha8Rng::seed_from_u64(job.seed));
                random.set_stream((done + index) as u64);
                const UNSOLVED: &str = "the equation blows up on these readings; leave it out";
                let Descent { point, posterior, noise, .. } = descent.context(UNSOLVED)?;
                let mut points = point.clone().insert_axis(Axis(0));
                if job.draws.is_some() {
                    let deviations =
                        posterior.context(UNSOLVED)?.deviations(noise, job.draws(), &mut random);
                    points = super::stacked(&[points, deviations + point]);
                }
                let mut solved = states.decode(&points, &window.times)?.into_iter();
                let estimate = solved.next().flatten().context(UNSOLVED)?;
                let draws = solved.flatten().collect_vec();
                failed += job.draws() - draws.len();
                fitted.push(job.summarise(estimate, draws, states.remainder));
            }
            filled.extend(Filled::gathered(fitted, job.ranks));
        }
        Ok((filled, noise, job.ranks.total(failed as f64) as usize))
    }

    fn sight(&self, window: &Window, subframes: usize) -> Sight {
        let between = |pair: &[f64]| {
            let (start, step) = (pair[0], (pair[1] - pair[0]) / subframes as f64);
            (0..subframes).map(move |index| start + step * index as f64)
        };
        let times = window
            .times
            .windows(2)
            .flat_map(between)
            .chain(window.times.last().copied())
            .collect_vec();
        Sight { probe: Probe::new(&self.space, &times, &window.readings), times }
    }

    /// The `drawn` trajectories and the `known` ones that come nearest to the readings.
    fn starts(
        &self,
        states: &States,
        window: &Window,
        known: &Array2<f64>,
        drawn: &[Vec<f64>],
    ) -> Result<Vec<Array1<f64>>> {
        let nearest = |trajectories: &Array2<f64>| {
            let (values, seen) = self.compare(window, trajectories);
            let misfits = (seen - values).pow2().sum_axis(Axis(1));
            let best = (0..misfits.len())
                .k_smallest_by(STARTS, |&a, &b| misfits[a].total_cmp(&misfits[b]));
            trajectories.select(Axis(0), &best.collect_vec())
        };
        let drawn = Array2::from_shape_vec((drawn.len(), known.ncols()), drawn.concat())?;
        let mut all = super::stacked(&[nearest(&drawn), nearest(known)]);
        if states.work(window.times.len()) > DEAR {
            all = all.select(Axis(0), &[0]);
        }
        let points = states.encode(all, &window.times[..self.times().len()])?;
        Ok(points.rows().into_iter().map(|point| point.to_owned()).collect())
    }
}
