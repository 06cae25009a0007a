//! Turns what a setting remembers into what the methods know.

use std::collections::HashSet;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::Array2;

use super::knowledge::{History, Knowledge};
use super::linear::stacked;
use super::model::{Maps, Model};
use super::observation::check_place;
use super::{Run, Setting, Space, gaps};
use crate::data::{Dataset, Memory};
use crate::gpu::Gpu;
use crate::pde::{Boundary, Law};

/// A past of this many trajectories would gain little from those that are held out.
const PLENTY: usize = 40;
/// The trajectories that show how the ends of each axis meet.
const SAMPLED: usize = 16;

/// A row for each trajectory.
fn rows(data: &Dataset) -> Array2<f64> {
    let size = data.values.shape()[1..].iter().product();
    Array2::from_shape_vec((data.samples(), size), data.flat().to_vec())
        .expect("trajectories are whole")
}

/// The same with values under the mask, and in any gaps.
fn complete(space: &Space, data: &Dataset, has_gaps: bool) -> Array2<f64> {
    let all = rows(data);
    let (shape, count) = (all.dim(), all.len() / space.size());
    let mut frames = all.into_shape_with_order((count, space.size())).expect("frames are whole");
    match has_gaps && count > 0 {
        true => frames = gaps::filled(space, &frames).0,
        false => gaps::fill_smoothly(space, &mut frames),
    }
    frames.into_shape_with_order(shape).expect("the size is the same")
}

pub(super) struct Recalled {
    /// All that is known.
    pub knowledge: Knowledge,
    pub held_out: Option<History>,
    /// What is known without that, unless it is the same.
    pub apart: Option<Knowledge>,
}

impl Setting<'_> {
    fn has_gaps(&self) -> bool {
        let Memory { past, held_out, masked, .. } = self.memory;
        [past, held_out].iter().any(|own| {
            izip!(own.flat(), masked.iter().cycle())
                .any(|(value, masked)| value.is_nan() && !masked)
        })
    }

    /// `law` for the history's fields and axes, and for these `maps`.
    pub(crate) fn suited(&self, law: &Law, maps: &Maps) -> Result<Law> {
        let past = &self.memory.past;
        let mut some = past.subset(0..past.samples().min(SAMPLED));
        some.labels.maps.extend(maps.clone());
        law.for_data(&some)
    }

    /// The domain, under a `law` that suits the history, and with `runs` to fill in.
    pub(super) fn space(&self, law: Option<&Law>, runs: &[Run]) -> Space {
        let past = &self.memory.past;
        let mut space = Space {
            points: self.grid.box_points(),
            fields: self.fields.len(),
            periodic: [false; 3],
            mask: self.memory.masked.clone(),
        };
        let some = rows(&past.subset(0..past.samples().min(SAMPLED)));
        for axis in 0..self.grid.space.len() {
            let by_law = law.map(|law| {
                law.boundary.along(axis) == Boundary::Periodic && !law.repeats_end(axis)
            });
            space.periodic[axis] =
                by_law.unwrap_or_else(|| !past.repeats_end(axis) && space.closes(&some, axis));
        }
        // A gappy history may just never have seen a cell that the readings do.
        if self.has_gaps() {
            let shape = space.frame_shape();
            let seen: HashSet<_> =
                runs.iter().flat_map(|run| &run.readings).map(|own| own.offset(&shape)).collect();
            seen.into_iter().for_each(|at| space.mask[at] = false);
        }
        space
    }

    /// Fails if a reading is beyond any end of the domain, or amid masked cells.
    pub(crate) fn check_places(&self, runs: &[Run]) -> Result<()> {
        let space = Space { periodic: [true; 3], ..self.space(None, runs) };
        runs.iter().flat_map(|run| &run.readings).try_for_each(|own| check_place(&space, own))
    }

    /// Some of the history in its own units, with any gaps filled.
    pub(crate) fn completed(&self, data: Dataset) -> Dataset {
        if !data.flat().iter().any(|own| own.is_nan()) {
            return data;
        }
        let standardised =
            self.scaling.standardise(data.flat()).into_iter().map(f64::from).collect();
        let filled =
            complete(&self.space(None, &[]), &data.like(data.grid.clone(), standardised), true);
        data.like(data.grid.clone(), self.scaling.restore(&filled.into_iter().collect_vec()))
    }

    /// The trajectories of `data` with their gaps filled. Each began at one of `starts`, if there
    /// are any.
    fn history(&self, space: &Space, data: &Dataset, starts: &[f64]) -> History {
        let (had_gaps, times) = (self.has_gaps(), &self.grid.times);
        let moved = |row: usize| {
            times
                .iter()
                .map(|time| starts.get(row).map_or(*time, |start| time - times[0] + start))
                .collect()
        };
        History {
            trajectories: complete(space, data, had_gaps),
            times: (0..data.samples()).map(moved).collect(),
            firsts: complete(space, &self.memory.firsts, had_gaps),
            is_record: self.jitter.is_some(),
            with_gaps: had_gaps.then(|| rows(data)),
        }
    }

    /// The readings have these `maps`, with those of the history that they lack.
    pub(super) fn recall(
        &self,
        gpu: &Gpu,
        space: &Space,
        law: Option<Law>,
        maps: &Maps,
    ) -> Result<Recalled> {
        let model = |maps: &Maps| {
            let new =
                |law| Model::new(gpu, law, (self.grid, space), (self.fields, &self.scaling), maps);
            law.clone().map(new).transpose()
        };
        let (present, mut past_maps) = (model(maps)?, maps.clone());
        past_maps.extend(self.memory.past.labels.maps.clone());
        let differs = |past: &Model| present.as_ref().is_some_and(|own| !own.has_maps_of(past));
        let models = [present.clone(), model(&past_maps)?.filter(differs)];
        // Whatever would stop the solver later should stop the job now.
        present.map(|own| own.dynamics(0.0, 1, None)).transpose()?;
        let know = |history: Option<History>| {
            Knowledge::new(gpu, space, &self.scaling, history, models.clone())
        };
        let Memory { past, held_out, starts, .. } = self.memory;
        if past.samples() == 0 {
            return Ok(Recalled { knowledge: know(None), held_out: None, apart: None });
        }
        let past = self.history(space, past, &starts[0]);
        let held_out = (held_out.samples() > 0).then(|| self.history(space, held_out, &starts[1]));
        let Some(more) = held_out.as_ref().filter(|_| past.is_record || past.times.len() < PLENTY)
        else {
            return Ok(Recalled { knowledge: know(Some(past)), held_out, apart: None });
        };
        let whole = History {
            trajectories: stacked(&[past.trajectories.clone(), more.trajectories.clone()]),
            times: past.times.iter().chain(&more.times).cloned().collect_vec(),
            with_gaps: past
                .with_gaps
                .clone()
                .zip(more.with_gaps.clone())
                .map(|own| stacked(&<[_; 2]>::from(own))),
            ..past.clone()
        };
        Ok(Recalled { knowledge: know(Some(whole)), held_out, apart: Some(know(Some(past))) })
    }
}
