//! All that is known before the readings: the domain, any history and any equation.

use std::cell::OnceCell;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};

use super::covariance::{Statistics, power_spectrum};
use super::dynamics::MOST_STEPS;
use super::linear::{root_mean_square, stacked};
use super::local::Subspaces;
use super::symmetry::Symmetries;
use super::{Effort, Model, Space};
use crate::data::Scaling;
use crate::gpu::Gpu;

/// The values of the history on which the equation is tried.
const TRIED_VALUES: usize = 100_000;
/// An equation is stiff if it takes more steps than this from one frame to the next.
const STIFF: usize = 150;
/// So many first frames are moved by this share of the way to another, to see if that grows so much.
const NUDGED: usize = 8;
const NUDGE: f64 = 1e-3;
const UNSTABLE: f64 = 4.0;
/// Two spectra are alike if they differ by less than this share of their sum.
const STEADY: f64 = 0.15;

/// Complete, standardised trajectories, one in each row.
#[derive(Clone)]
pub(super) struct History {
    pub trajectories: Array2<f64>,
    /// The times of each.
    pub times: Vec<Vec<f64>>,
    /// The first frames of more.
    pub firsts: Array2<f64>,
    /// Whether they are overlapping windows of a record, any of whose frames is as likely a start.
    pub is_record: bool,
    /// If it had gaps, the trajectories before those were filled.
    pub with_gaps: Option<Array2<f64>>,
}

impl History {
    pub fn frames(&self) -> usize {
        self.times[0].len()
    }
}

/// How the history departs from the equation's solutions.
pub(super) struct ModelError {
    /// The root mean square over whole trajectories, which is not finite if the solver fails.
    pub overall: f64,
    /// The departures after one frame, one in each row.
    pub steps: Array2<f64>,
    /// The steps that the solver takes for a trajectory.
    pub solver_steps: usize,
    /// Whether those are so many that a fit through it is slow.
    pub is_stiff: bool,
    /// Whether small errors grow severalfold in a trajectory.
    pub is_unstable: bool,
}

pub(super) struct Knowledge {
    pub gpu: Gpu,
    pub space: Space,
    pub scaling: Scaling,
    pub history: Option<History>,
    pub model: Option<Model>,
    /// The same with the history's maps, if the readings have others.
    pub past_model: Option<Model>,
    pub statistics: Statistics,
    pub subspaces: Subspaces,
    symmetries: OnceCell<Symmetries>,
    model_error: OnceCell<ModelError>,
}

impl Knowledge {
    pub fn new(
        gpu: &Gpu,
        space: &Space,
        scaling: &Scaling,
        history: Option<History>,
        [model, past_model]: [Option<Model>; 2],
    ) -> Self {
        let statistics = match &history {
            Some(history) => Statistics::new(space, &history.trajectories, history.is_record),
            None => Statistics::plain(space),
        };
        let (subspaces, symmetries, model_error) = Default::default();
        let (gpu, space, scaling) = (gpu.clone(), space.clone(), scaling.clone());
        Self {
            gpu,
            space,
            scaling,
            history,
            model,
            past_model,
            statistics,
            subspaces,
            symmetries,
            model_error,
        }
    }

    /// The history, for methods that are only tried where there is one.
    pub fn history(&self) -> &History {
        self.history.as_ref().expect("there is a history")
    }

    /// The size of the `errors` of a trajectory's `values` relative to theirs, in the data's units.
    pub fn relative_l2(&self, values: &[f64], errors: &[f64]) -> f64 {
        let all =
            izip!(values, errors, self.scaling.factors().cycle(), self.space.mask.iter().cycle());
        let (mut squares, mut size) = (0.0, 1e-300);
        for (value, error, (scale, shift), _) in all.filter(|own| !own.3) {
            squares += (error * scale).powi(2);
            size += (value * scale + shift).powi(2);
        }
        f64::sqrt(squares / size)
    }

    pub fn symmetries(&self) -> &Symmetries {
        self.symmetries.get_or_init(|| {
            let zeros = (0..self.space.fields).map(|field| self.scaling.standardised(field, 0.0));
            Symmetries::of(&self.space, &self.history().trajectories, &zeros.collect_vec())
        })
    }

    /// Whether the history's trajectories end with about the spectrum that they begin with.
    pub fn is_steady(&self) -> bool {
        let (all, size) = (&self.history().trajectories, self.space.size());
        let [first, last] = [0, all.ncols() - size].map(|start| {
            let frames =
                all.slice(s![..;(all.nrows() * size).div_ceil(TRIED_VALUES), start..start + size]);
            power_spectrum(&self.space, &frames.iter().copied().collect_vec())
        });
        (&first - &last).abs().sum() < STEADY * (first + last).sum()
    }

    /// Nothing without both a history and an equation that can be solved from its frames alone.
    pub fn model_error(&self, effort: &Effort) -> Result<Option<&ModelError>> {
        let model = self.model.as_ref().filter(|own| own.is_closed() && self.past_model.is_none());
        let Some((history, model)) = self.history.as_ref().zip(model) else {
            return Ok(None);
        };
        if let Some(known) = self.model_error.get() {
            return Ok(Some(known));
        }
        let (all, size) = (&history.trajectories, self.space.size());
        let count = (TRIED_VALUES / all.ncols()).clamp(2, 32);
        let chosen = (0..all.nrows()).step_by(all.nrows().div_ceil(count)).collect_vec();
        let (some, times) = (
            all.select(Axis(0), &chosen),
            chosen.iter().map(|&row| history.times[row].clone()).collect_vec(),
        );
        let dynamics = model.dynamics(0.0, MOST_STEPS * history.frames(), effort.deadline)?;

        let pairs = some
            .rows()
            .into_iter()
            .flat_map(|row| {
                row.to_vec().windows(2 * size).step_by(size).flatten().copied().collect_vec()
            })
            .collect_vec();
        let pairs = Array2::from_shape_vec((pairs.len() / (2 * size), 2 * size), pairs)?;
        let intervals =
            times.iter().flat_map(|own| own.windows(2).map(<[f64]>::to_vec)).collect_vec();
        let firsts = some.slice(s![..some.nrows().min(NUDGED), ..size]);
        let nudges = (&firsts.slice(s![..;-1, ..]) - &firsts) * NUDGE;
        let both = stacked(&[firsts.to_owned(), &firsts + &nudges]);
        let own_times = times[..firsts.nrows()].iter().map(Vec::as_slice).collect_vec();
        let later = dynamics.advance(both.view(), &own_times, None)?;
        let ends = (0..firsts.nrows())
            .filter_map(|own| later.states(own).zip(later.states(own + firsts.nrows())));
        let gaps =
            ends.flat_map(|(a, b)| izip!(a, b).rev().take(size)).map(|(a, b)| f64::from(a - b));
        let is_unstable =
            root_mean_square(&gaps.collect_vec()) > UNSTABLE * root_mean_square(&nudges);
        let solver_steps = later.steps;
        let overall = root_mean_square(dynamics.departures(some, &times)?.slice(s![.., size..]));
        let steps = dynamics
            .departures(pairs, &intervals)?
            .slice(s![.., size..])
            .mapv(|own| if own.is_nan() { 0.0 } else { own });
        Ok(Some(self.model_error.get_or_init(|| ModelError {
            overall,
            steps,
            solver_steps,
            is_unstable,
            is_stiff: solver_steps > STIFF * history.frames(),
        })))
    }
}
