//! How the equation behaves from draws of the background.

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};

use super::{Control, Cost};
use crate::assimilate::covariance::upload;
use crate::assimilate::dynamics::MOST_STEPS;
use crate::assimilate::linear::{normal, root_mean_square, stacked};
use crate::assimilate::{Effort, Model, Run};

/// A small change of the first frame, and the solver's tolerance beside it.
const NUDGE: f64 = 2e-3;
const TOLERANCE: f64 = 2e-5;
/// How many times it grows before the fit's window should, and before no first frame could be known
/// well enough.
const GROWTH: [f64; 2] = [3.0, 100.0];
/// A Gaussian draw may leave the states that the equation is for, as a negative density does. So
/// draws shrink by these factors until they can be solved.
const SIZES: [f64; 4] = [1.0, 0.4, 0.15, 0.0];
const DRAWS: usize = 2;
/// A parameter of unknown size is as uncertain as changes the standardised solution by about this.
const EFFECT: f64 = 0.3;

pub(super) struct Behaviour {
    pub steps_per_frame: usize,
    /// The frames in which errors grow as much as each of `GROWTH`, if they ever do.
    pub horizons: [Option<usize>; 2],
    cost: Cost,
    /// A control that can be solved, and its trajectory.
    typical: Array2<f64>,
    trajectory: Array2<f64>,
}

/// The trajectories `[frame, value]` of those `controls` that can be solved, and their mean steps.
fn solved(cost: &Cost, controls: &Array2<f64>) -> Result<(Vec<Option<Array2<f64>>>, usize)> {
    let solved = cost.trajectories(&upload(cost.shares.gpu(), controls))?;
    let all =
        ndarray::Array3::from_shape_vec(solved.values.dims::<3>(), solved.values.read_f64()?)?;
    let each = izip!(all.outer_iter(), solved.finished).map(|(own, is)| is.then(|| own.to_owned()));
    Ok((each.collect(), solved.steps))
}

impl Behaviour {
    /// At the times and with the inputs of `run`.
    pub fn of(model: &Model, control: Control, run: &Run, effort: &Effort) -> Result<Self> {
        let (frames, first) = (run.times.len(), control.background.size());
        let mut draws = normal(&mut effort.random(0), 2 * DRAWS, control.size());
        draws.slice_mut(s![.., control.parts()[0]..]).fill(0.0);
        draws.slice_mut(s![DRAWS.., first..]).fill(0.0);
        let (draws, nudges) = draws.view().split_at(Axis(0), DRAWS);
        let run = Run { readings: Vec::new(), held_out: Vec::new(), ..run.clone() };
        let mut cost = Cost::new(model, control, &[run], 1, (TOLERANCE, MOST_STEPS * frames))?;
        cost.dynamics = model.dynamics(TOLERANCE, MOST_STEPS * frames, effort.deadline)?;

        let attempt = |size: f64| {
            let typical = &draws * size;
            let (all, steps) =
                solved(&cost, &stacked(&[typical.clone(), &typical + &nudges * NUDGE]))?;
            let pair = |i: usize| Some((i, all[i].as_ref()? - all[DRAWS + i].as_ref()?));
            let gaps = (0..DRAWS).filter_map(pair).collect_vec();
            let found = gaps.first().and_then(|&(i, _)| {
                Some((typical.slice(s![i..=i, ..]).to_owned(), all[i].clone()?))
            });
            anyhow::Ok(found.map(|own| (own, gaps, steps)))
        };
        let found = SIZES.into_iter().map(attempt).find_map(Result::transpose);
        let ((typical, trajectory), gaps, steps) =
            found.context("the equation blows up, or is too stiff to solve in the time")??;

        let gap = |frame: usize| root_mean_square(gaps.iter().flat_map(|own| own.1.row(frame)));
        let growth = (0..frames).map(gap).scan(f64::INFINITY, |least, gap| {
            *least = least.min(gap).max(TOLERANCE);
            Some(gap / *least)
        });
        let growth = growth.collect_vec();
        Ok(Self {
            steps_per_frame: steps.div_ceil(frames - 1),
            horizons: GROWTH
                .map(|limit| growth.iter().position(|&own| own > limit).map(|frame| frame + 1)),
            cost,
            typical,
            trajectory,
        })
    }

    /// The width of the unknown at `place`, whose guess says nothing of its size.
    pub fn width(&mut self, place: usize) -> Result<f64> {
        let (_, values) = self.cost.control.places().nth(place).expect("there is such an unknown");
        let (mut controls, mut width) = (self.typical.clone(), 1.0);
        // For a map, this is its level.
        controls[[0, values.start]] = 1.0;
        for _ in 0..24 {
            self.cost.control.unknowns[place].width = width;
            let changed = solved(&self.cost, &controls)?.0.remove(0);
            match changed.map(|own| root_mean_square(&(own - &self.trajectory)) / EFFECT) {
                Some(share) if (0.3..1.0).contains(&share) => break,
                Some(share) if share < 1.0 => width *= (0.6 / share).min(100.0),
                // A large change saturates, and so understates how far off it is.
                _ => width /= 7.0,
            }
        }
        Ok(width)
    }
}
