//! The space that a fit moves in. A state is a trajectory's first frame, followed by whatever the
//! equation does not explain of its later ones, in the EOFs of the history's states.
//!
//! Under a strong constraint nothing follows the first frame, and with no equation everything does.

use std::rc::Rc;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::Constraint;
use crate::assimilate::Observation;
use crate::assimilate::dynamics::{BATCH_VALUES, Dynamics};
use crate::assimilate::linear::{Eofs, orthonormal};

/// The most EOFs of first frames, and of whole trajectories.
const MOST_EOFS: [usize; 2] = [128, 192];
/// An EOF that changes the normalised values by less is the solver's rounding.
const LEAST_CHANGE: f64 = 5e-7;

/// The times at which a window is solved, and how its readings depend on the values there.
pub(super) struct Sight {
    pub times: Vec<f64>,
    pub observation: Observation,
}

/// The readings of a state, and their derivatives `[coordinate, reading]`.
pub(super) type Linearised = (Array1<f64>, Array2<f64>);

pub(super) struct States {
    pub eofs: Eofs,
    /// Each value's variance beyond the EOFs.
    pub remainder: f64,
    constraint: Constraint,
    dynamics: Option<Rc<Dynamics>>,
    frame_size: usize,
    /// Orthonormal changes of the first frame, and each EOF's share of each.
    directions: Array2<f64>,
    shares: Array2<f64>,
}

impl States {
    /// From a history's `trajectories`, at each of `times` in turn. Under a strong constraint,
    /// first frames are enough.
    pub fn new(
        constraint: Constraint,
        dynamics: Option<Rc<Dynamics>>,
        trajectories: Array2<f64>,
        times: &[Vec<f64>],
        frame_size: usize,
    ) -> Result<Self> {
        let dynamics = dynamics.filter(|_| constraint != Constraint::None);
        let mut states = match &dynamics {
            Some(dynamics) if constraint == Constraint::Weak => {
                dynamics.departures(trajectories, times)?
            }
            _ => trajectories,
        };
        states.mapv_inplace(|value| if value.is_nan() { 0.0 } else { value });
        let total = states.var_axis(Axis(0), 0.0).sum();
        let most = MOST_EOFS[usize::from(constraint != Constraint::Strong)];
        let eofs = Eofs::new(states, most, LEAST_CHANGE);
        let firsts = eofs.basis.slice(s![.., ..frame_size]);
        let directions =
            if dynamics.is_some() { orthonormal(firsts) } else { Array2::zeros((0, frame_size)) };
        let shares = firsts.dot(&directions.t());
        let remainder = (total - eofs.variances.sum()).max(0.0) / eofs.mean.len() as f64;
        Ok(Self { eofs, remainder, constraint, dynamics, frame_size, directions, shares })
    }

    /// About how many values the solver or the host makes to linearise a window of `frames`.
    pub fn work(&self, frames: usize) -> usize {
        (self.directions.nrows() + 1) * frames * self.frame_size
    }

    /// The coordinates of the states nearest to some trajectories at `times`.
    pub fn encode(&self, trajectories: Array2<f64>, times: &[f64]) -> Result<Array2<f64>> {
        let Eofs { mean, basis, .. } = &self.eofs;
        let states = match &self.dynamics {
            Some(dynamics) if self.constraint == Constraint::Weak => {
                dynamics.departures(trajectories, &[times.to_vec()])?
            }
            _ => trajectories,
        };
        let centred = &states.slice(s![.., ..mean.len()]) - mean;
        Ok(centred.mapv(|value| if value.is_nan() { 0.0 } else { value }).dot(&basis.t()))
    }

    /// The trajectory at `times` of each of `points`, unless the solver fails on it.
    pub fn decode(&self, points: &Array2<f64>, times: &[f64]) -> Result<Vec<Option<Vec<f64>>>> {
        let states = points.dot(&self.eofs.basis) + &self.eofs.mean;
        let advance = |dynamics: &Dynamics| {
            dynamics.advance(states.slice(s![.., ..self.frame_size]), &[times], None)
        };
        let later = self.dynamics.as_deref().map(advance).transpose()?;
        let trajectory = |index: usize| {
            let mut values = states.row(index).to_vec();
            values.resize(times.len() * self.frame_size, 0.0);
            let solved = later.as_ref().map_or(Some(&[][..]), |later| later.states(index))?;
            izip!(&mut values[self.frame_size..], solved)
                .for_each(|(value, &own)| *value += f64::from(own));
            Some(values)
        };
        Ok((0..points.nrows()).map(trajectory).collect())
    }

    /// What each sight sees of its point, unless the solver fails on it. The derivatives are whole
    /// only `with_tangents`, which cost far more.
    pub fn linearise(
        &self,
        jobs: &[(&Array1<f64>, &Sight)],
        with_tangents: bool,
    ) -> Result<Vec<Option<Linearised>>> {
        let Some((_, sight)) = jobs.first() else { return Ok(Vec::new()) };
        let work = self.work(sight.times.len())
            / if with_tangents { 1 } else { self.directions.nrows() + 1 };
        let (Eofs { mean, basis, .. }, shares, size) = (&self.eofs, &self.shares, self.frame_size);
        let mut all = Vec::new();
        for jobs in jobs.chunks(BATCH_VALUES.div_ceil(work)) {
            let points =
                Array2::from_shape_fn((jobs.len(), basis.nrows()), |(job, i)| jobs[job].0[i]);
            let firsts = points.dot(&basis.slice(s![.., ..size])) + mean.slice(s![..size]);
            let times = jobs.iter().map(|(_, sight)| &sight.times[..]).collect_vec();
            let advance = |dynamics: &Dynamics| {
                dynamics.advance(firsts.view(), &times, with_tangents.then_some(&self.directions))
            };
            let later = self.dynamics.as_deref().map(advance).transpose()?;
            all.par_extend(jobs.par_iter().enumerate().map(
                |(job, (point, Sight { observation, .. }))| {
                    let mut slopes = observation.read_each(basis.view());
                    let mut seen = point.dot(&slopes) + observation.read(mean.as_slice()?, 0);
                    if let Some(later) = &later {
                        seen += &observation.read(later.states(job)?, size);
                    }
                    if let Some(later) = later.as_ref().filter(|_| with_tangents) {
                        let tangents =
                            later.tangents(job).flat_map(|tangent| observation.read(tangent, size));
                        slopes += &shares.dot(
                            &Array2::from_shape_vec(
                                (shares.ncols(), seen.len()),
                                tangents.collect(),
                            )
                            .ok()?,
                        );
                    }
                    (slopes.sum() + seen.sum()).is_finite().then_some((seen, slopes))
                },
            ));
        }
        Ok(all)
    }
}
