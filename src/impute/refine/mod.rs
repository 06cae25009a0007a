//! Refinement: fits a state to the readings through the solver, regularised by the history.

mod dynamics;
mod fill;
mod fit;
mod kriging;
mod linear;
mod local;
mod posterior;
mod probe;
mod rehearsal;
mod states;
mod symmetry;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use ndarray::{Array2, Axis, s};

use super::windows::Window;
use crate::data::{Dataset, Memory};
use crate::diffusion::{Method, Prior, Trust};
use crate::pde::{Boundary, Law};
use dynamics::Dynamics;
pub(super) use fill::Job;
use probe::{Probe, Space};
pub(super) use rehearsal::Rehearsal;
use states::States;
use symmetry::Symmetries;

/// Readings this many times further from the history than any of its own are unlike it.
const UNLIKE: f64 = 2.0;

fn stacked(parts: &[Array2<f64>]) -> Array2<f64> {
    ndarray::concatenate(Axis(0), &parts.iter().map(|part| part.view()).collect_vec())
        .expect("rows are alike")
}

/// A row for each trajectory, with zero where it is masked.
fn rows(data: &Dataset) -> Array2<f64> {
    let values = data.flat().iter().map(|&value| if value.is_nan() { 0.0 } else { value });
    let size = data.values.shape()[1..].iter().product();
    Array2::from_shape_vec((data.samples(), size), values.collect())
        .expect("trajectories are whole")
}

fn space_of(prior: &Prior, law: Option<&Law>) -> Space {
    let (past, points) = (&prior.memory.past, prior.description.grid.points());
    let mut space = Space {
        points: [points[0], points.get(1).copied().unwrap_or(1)],
        fields: past.fields.len(),
        periodic: [false; 2],
        mask: past.mask(),
    };
    let some = rows(&past.subset(0..past.samples().min(16)));
    for axis in 0..points.len() {
        let by_law = law.map(|law| law.boundary.along(axis) == Boundary::Periodic);
        space.periodic[axis] = !past.repeats_end(axis)
            && by_law.unwrap_or_else(|| symmetry::closes(&space, &some, axis));
    }
    space
}

/// Fails if a reading is outside the domain, or amid masked cells.
pub(super) fn check_places(prior: &Prior, law: Option<&Law>, windows: &[Window]) -> Result<()> {
    let space = space_of(prior, law);
    windows.iter().flat_map(|window| &window.readings).try_for_each(|reading| space.check(reading))
}

/// What a prior remembers of its history, ready to fill in windows.
pub(super) struct Refiner<'a> {
    prior: &'a Prior,
    dynamics: Option<Rc<Dynamics>>,
    space: Space,
    trajectories: Array2<f64>,
    symmetries: OnceCell<Symmetries>,
    /// By their trust, and whether they have the history's symmetric copies.
    states: RefCell<HashMap<(Trust, bool), Rc<States>>>,
}

impl<'a> Refiner<'a> {
    /// For windows of up to this many `frames`. A rehearsal's leaves out the held-out trajectories.
    pub fn new(
        prior: &'a Prior,
        law: Option<&Law>,
        frames: usize,
        is_rehearsal: bool,
    ) -> Result<Self> {
        let dynamics = law.map(|law| Dynamics::new(prior, law, frames)).transpose()?.map(Rc::new);
        let Memory { past, held_out, .. } = &prior.memory;
        let trajectories =
            if is_rehearsal { rows(past) } else { stacked(&[rows(past), rows(held_out)]) };
        let (symmetries, states) = Default::default();
        Ok(Self { prior, dynamics, space: space_of(prior, law), trajectories, symmetries, states })
    }

    fn times(&self) -> &[f64] {
        &self.prior.description.grid.times
    }

    fn copies(&self, states: &Array2<f64>) -> Array2<f64> {
        let symmetries = self.symmetries.get_or_init(|| {
            let zeros = self.prior.description.normalise(&vec![0.0; self.space.fields]);
            Symmetries::of(
                &self.space,
                &self.trajectories,
                &zeros.into_iter().map(f64::from).collect_vec(),
            )
        });
        symmetries.copies(states)
    }

    /// The space that a fit by `method` moves in.
    fn states(&self, method: Method) -> Result<Rc<States>> {
        let key = match method {
            Method::Fit { trust, .. } => (trust, true),
            _ => (Trust::None, false),
        };
        if let Some(states) = self.states.borrow().get(&key) {
            return Ok(states.clone());
        }
        let firsts = self.trajectories.slice(s![.., ..self.space.size()]);
        let history = match key {
            (Trust::Hard, _) => {
                self.copies(&stacked(&[firsts.to_owned(), rows(&self.prior.memory.firsts)]))
            }
            (_, true) => self.copies(&self.trajectories),
            (_, false) => self.trajectories.clone(),
        };
        let states = Rc::new(States::new(
            key.0,
            self.dynamics.clone(),
            history,
            self.times(),
            self.space.size(),
        )?);
        self.states.borrow_mut().insert(key, states.clone());
        Ok(states)
    }

    /// The readings of `window` that fall in the history's span, and what each trajectory gives there.
    fn compare(
        &self,
        window: &Window,
        trajectories: &Array2<f64>,
    ) -> (ndarray::Array1<f64>, Array2<f64>) {
        let times = &window.times[..self.times().len()];
        let early = window.readings.iter().filter(|reading| reading.time <= times[times.len() - 1]);
        let early =
            early.clone().step_by(early.count().div_ceil(512).max(1)).copied().collect_vec();
        let values = early.iter().map(|reading| reading.value).collect();
        (values, Probe::new(&self.space, times, &early).read_each(trajectories.view()))
    }

    /// Whether a window's readings are far from every trajectory of the history, judged by how far
    /// the last quarter of it is from the rest. `noise` is normalised.
    pub fn is_unlike(&self, window: &Window, noise: f64) -> bool {
        let (values, seen) = self.compare(window, &self.trajectories);
        let gap = |values: ndarray::ArrayView1<'_, f64>, known: ndarray::ArrayView2<'_, f64>| {
            let squares =
                known.rows().into_iter().map(|row| (&row - &values).pow2().mean().unwrap_or(0.0));
            squares.fold(f64::INFINITY, f64::min).sqrt()
        };
        let (known, others) =
            seen.view().split_at(Axis(0), seen.nrows() - (seen.nrows() / 4).clamp(1, 64));
        let usual = others.rows().into_iter().map(|own| gap(own, known)).fold(0.0, f64::max);
        gap(values.view(), seen.view()) > UNLIKE * usual.hypot(noise)
    }
}
