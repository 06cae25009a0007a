//! The space that a fit moves in. A state is a trajectory's first frame, followed by whatever the
//! equation does not explain of its later ones, in the principal components of the history's states.
//!
//! Under a hard equation nothing follows the first frame, and with no equation everything does.

use std::rc::Rc;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::dynamics::Dynamics;
use super::linear::{Components, orthonormal};
use super::probe::Probe;
use crate::diffusion::Trust;

/// The most components of first frames, and of whole trajectories.
const MOST_COMPONENTS: [usize; 2] = [128, 192];
/// A component that changes the normalised values by less is the solver's rounding.
const LEAST_CHANGE: f64 = 5e-7;
/// The values that one use of the solver returns.
const BATCH_VALUES: usize = 1 << 23;

/// The times at which a window is solved, and how its readings depend on the values there.
pub(super) struct Sight {
    pub times: Vec<f64>,
    pub probe: Probe,
}

/// The readings of a state, and their derivatives `[coordinate, reading]`.
pub(super) type Linearised = (Array1<f64>, Array2<f64>);

pub(super) struct States {
    pub components: Components,
    /// Each value's variance beyond the components.
    pub remainder: f64,
    trust: Trust,
    dynamics: Option<Rc<Dynamics>>,
    frame_size: usize,
    /// Orthonormal changes of the first frame, and each component's share of each.
    directions: Array2<f64>,
    shares: Array2<f64>,
}

/// The states of `trajectories` at `times`, or NaN where the solver fails.
pub(super) fn departures(
    dynamics: &Dynamics,
    mut trajectories: Array2<f64>,
    times: &[f64],
) -> Result<Array2<f64>> {
    let (size, batch) =
        (trajectories.ncols() / times.len(), BATCH_VALUES.div_ceil(trajectories.ncols()));
    for mut batch in trajectories.axis_chunks_iter_mut(Axis(0), batch) {
        let later = dynamics.advance(batch.slice(s![.., ..size]), &[times], None)?;
        for (index, mut row) in batch.slice_mut(s![.., size..]).rows_mut().into_iter().enumerate() {
            match later.states(index) {
                Some(solved) => {
                    izip!(&mut row, solved).for_each(|(value, &own)| *value -= f64::from(own))
                }
                None => row.fill(f64::NAN),
            }
        }
    }
    Ok(trajectories)
}

impl States {
    /// From a history's `trajectories` at `times`. Under a hard equation, first frames are enough.
    pub fn new(
        trust: Trust,
        dynamics: Option<Rc<Dynamics>>,
        trajectories: Array2<f64>,
        times: &[f64],
        frame_size: usize,
    ) -> Result<Self> {
        let dynamics = dynamics.filter(|_| trust != Trust::None);
        let mut states = match &dynamics {
            Some(dynamics) if trust == Trust::Soft => departures(dynamics, trajectories, times)?,
            _ => trajectories,
        };
        states.mapv_inplace(|value| if value.is_nan() { 0.0 } else { value });
        let total = states.var_axis(Axis(0), 0.0).sum();
        let most = MOST_COMPONENTS[usize::from(trust != Trust::Hard)];
        let components = Components::new(states, most, LEAST_CHANGE);
        let firsts = components.basis.slice(s![.., ..frame_size]);
        let directions =
            if dynamics.is_some() { orthonormal(firsts) } else { Array2::zeros((0, frame_size)) };
        let shares = firsts.dot(&directions.t());
        let remainder =
            (total - components.variances.sum()).max(0.0) / components.mean.len() as f64;
        Ok(Self { components, remainder, trust, dynamics, frame_size, directions, shares })
    }

    pub fn trust(&self) -> Trust {
        self.trust
    }

    /// About how many values the solver or the host makes to linearise a window of `frames`.
    pub fn work(&self, frames: usize) -> usize {
        (self.directions.nrows() + 1) * frames * self.frame_size
    }

    /// The coordinates of the states nearest to some trajectories at `times`.
    pub fn encode(&self, trajectories: Array2<f64>, times: &[f64]) -> Result<Array2<f64>> {
        let Components { mean, basis, .. } = &self.components;
        let states = match &self.dynamics {
            Some(dynamics) if self.trust == Trust::Soft => {
                departures(dynamics, trajectories, times)?
            }
            _ => trajectories,
        };
        let centred = &states.slice(s![.., ..mean.len()]) - mean;
        Ok(centred.mapv(|value| if value.is_nan() { 0.0 } else { value }).dot(&basis.t()))
    }

    /// The trajectory at `times` of each of `points`, unless the solver fails on it.
    pub fn decode(&self, points: &Array2<f64>, times: &[f64]) -> Result<Vec<Option<Vec<f64>>>> {
        let states = points.dot(&self.components.basis) + &self.components.mean;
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
        let (Components { mean, basis, .. }, shares, size) =
            (&self.components, &self.shares, self.frame_size);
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
                |(job, (point, Sight { probe, .. }))| {
                    let mut slopes = probe.read_each(basis.view());
                    let mut seen = point.dot(&slopes) + probe.read(mean.as_slice()?, 0);
                    if let Some(later) = &later {
                        seen += &probe.read(later.states(job)?, size);
                    }
                    if let Some(later) = later.as_ref().filter(|_| with_tangents) {
                        let tangents =
                            later.tangents(job).flat_map(|tangent| probe.read(tangent, size));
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
