//! 4D-Var in the history's EOFs, for histories of low rank.
//!
//! Where a few dozen numbers describe a state, the tangent-linear model gives the whole Jacobian, so
//! Gauss-Newton steps converge to rounding, and the background can be the history near the estimate
//! instead of one Gaussian for all of it.

mod fit;
mod posterior;
mod states;
mod surface;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use serde::{Deserialize, Serialize};

use super::dynamics::MOST_STEPS;
use super::knowledge::Knowledge;
use super::linear::{normal, stacked};
use super::{Effort, Ensemble, Observation, Run};
use fit::{Descent, Target, fit};
use states::{Sight, States};
pub(super) use surface::monomials;

/// A fit starts from this many of the history's nearest trajectories.
const STARTS: usize = 5;
/// One whose linearisation makes more values than this has one start only.
const DEAR: usize = 1 << 21;
/// Readings between frames are compared with a solution at this many times for each frame.
const SUBFRAMES: usize = 8;

/// How far an equation is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Constraint {
    /// A trajectory is the solution from its first frame.
    Strong,
    /// It may depart from that solution as the history's trajectories do.
    Weak,
    /// The equation is left out.
    None,
}

/// The part of the history that is the background: the states nearest to the estimate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbourhood {
    /// How many states.
    pub neighbours: usize,
    /// The dimension of the curved surface that is laid through them, or zero for none.
    pub chart: usize,
    /// The degree of that surface.
    pub degree: usize,
}

/// What fits to one history share.
#[derive(Default)]
pub(super) struct Subspaces {
    /// By their constraint, and the frames that their solver has steps for.
    states: RefCell<HashMap<(Constraint, usize), Rc<States>>>,
    /// The trajectories and their symmetric copies.
    copies: OnceCell<Array2<f64>>,
}

impl Knowledge {
    fn copies(&self) -> &Array2<f64> {
        self.subspaces.copies.get_or_init(|| self.symmetries().copies(&self.history().trajectories))
    }

    fn states(&self, constraint: Constraint, frames: usize) -> Result<Rc<States>> {
        let (history, size) = (self.history(), self.space.size());
        if let Some(states) = self.subspaces.states.borrow().get(&(constraint, frames)) {
            return Ok(states.clone());
        }
        let model = self.model.as_ref().filter(|_| constraint != Constraint::None);
        let dynamics = model.map(|own| own.dynamics(0.0, MOST_STEPS * frames, None)).transpose()?;
        let rows = match constraint {
            Constraint::Strong => {
                let firsts = history.trajectories.slice(s![.., ..size]).to_owned();
                self.symmetries().copies(&stacked(&[firsts, history.firsts.clone()]))
            }
            _ => self.copies().clone(),
        };
        let states =
            Rc::new(States::new(constraint, dynamics.map(Rc::new), rows, &history.times, size)?);
        self.subspaces.states.borrow_mut().insert((constraint, frames), states.clone());
        Ok(states)
    }

    /// The states that a neighbourhood can be chosen from.
    pub(super) fn state_count(&self, constraint: Constraint) -> Result<usize> {
        Ok(self.states(constraint, self.history().frames())?.eofs.points.nrows())
    }

    /// The readings of `run` that fall in the history's span, and what each of `trajectories` gives
    /// there.
    pub(super) fn compare(
        &self,
        run: &Run,
        trajectories: &Array2<f64>,
    ) -> (Array1<f64>, Array2<f64>) {
        let times = &run.times[..self.history().frames()];
        let early = run.readings.iter().filter(|reading| reading.time <= times[times.len() - 1]);
        let early =
            early.clone().step_by(early.count().div_ceil(512).max(1)).copied().collect_vec();
        let values = early.iter().map(|reading| reading.value).collect();
        (values, Observation::new(&self.space, times, &early).read_each(trajectories.view()))
    }

    fn starts(&self, states: &States, run: &Run) -> Result<Vec<Array1<f64>>> {
        let (values, seen) = self.compare(run, self.copies());
        let misfits = (seen - values).pow2().sum_axis(Axis(1));
        let count = if states.work(run.times.len()) > DEAR { 1 } else { STARTS };
        let best =
            (0..misfits.len()).k_smallest_by(count, |&a, &b| misfits[a].total_cmp(&misfits[b]));
        let nearest = self.copies().select(Axis(0), &best.collect_vec());
        let points = states.encode(nearest, &run.times[..self.history().frames()])?;
        Ok(points.rows().into_iter().map(|point| point.to_owned()).collect())
    }
}

/// Fits `runs` together, and returns each field's noise too. That keeps the proportions of `noise`,
/// and is at least as much if `is_noise_known`.
pub(super) fn analyse(
    knowledge: &Knowledge,
    (constraint, neighbourhood): (Constraint, Option<Neighbourhood>),
    (noise, is_noise_known): (&[f64], bool),
    runs: &[Run],
    effort: &Effort,
) -> Result<(Vec<Ensemble>, Vec<f64>)> {
    let states = knowledge.states(constraint, runs[0].times.len())?;
    let loudest = noise.iter().copied().fold(0.0, f64::max);
    let shares = noise
        .iter()
        .map(|own| if loudest > 0.0 { (own / loudest).max(1e-3) } else { 1.0 })
        .collect_vec();
    let is_between =
        constraint == Constraint::Strong && runs.iter().any(Run::has_readings_between_frames);
    let target = |run: &Run| {
        let times = run.finer_times(if is_between { SUBFRAMES } else { 1 });
        anyhow::Ok(Target {
            sight: Sight {
                observation: Observation::new(&knowledge.space, &times, &run.readings),
                times,
            },
            values: run.readings.iter().map(|reading| reading.value).collect(),
            weights: run.readings.iter().map(|reading| shares[reading.field].recip()).collect(),
            starts: knowledge.starts(&states, run)?,
        })
    };
    let targets: Vec<Target> = runs.iter().map(target).try_collect()?;
    let least = loudest * f64::from(is_noise_known);
    let (descents, level) = fit(&states, neighbourhood, &targets, least, effort)?;

    let ensemble = |(index, (run, descent)): (usize, (&Run, Option<Descent>))| {
        const UNSOLVED: &str = "the equation blows up on these readings; try --equation none";
        let Descent { point, posterior, noise, .. } = descent.context(UNSOLVED)?;
        let (mut random, mut points) = (effort.random(index), point.clone().insert_axis(Axis(0)));
        if effort.members > 0 {
            let deviations =
                posterior.context(UNSOLVED)?.deviations(noise, effort.members, &mut random);
            points = stacked(&[points, deviations + point]);
        }
        let mut solved = states.decode(&points, &run.times)?.into_iter();
        let estimate = solved.next().flatten().context(UNSOLVED)?;
        let deviation = |member: Vec<f64>| {
            // What the EOFs leave out of the history is as uncertain as ever.
            let rest = normal(&mut random, 1, member.len()) * states.remainder.sqrt();
            izip!(member, &estimate, rest)
                .map(|(own, centre, rest)| (own - centre + rest) as f32)
                .collect()
        };
        let deviations = solved.flatten().map(deviation).collect();
        anyhow::Ok(Ensemble { estimate, deviations, ..Default::default() })
    };
    let ensembles = izip!(runs, descents).enumerate().map(ensemble).try_collect()?;
    Ok((ensembles, shares.iter().map(|share| share * level).collect()))
}
