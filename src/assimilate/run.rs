//! What every method takes and gives: the readings of a trajectory, and an ensemble for it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use itertools::izip;
use ndarray::Array1;
use rand::RngExt;
use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::ChaCha8Rng};

use super::observation::{Observation, Stencil};
use super::{Estimate, Input};
use crate::data::Reading;

/// One trajectory, or a window of one, with standardised readings.
#[derive(Clone, Default)]
pub struct Run {
    /// The times of its frames.
    pub times: Vec<f64>,
    /// The readings to fit.
    pub readings: Vec<Reading>,
    /// In cross-validation, those that the fit is judged by.
    pub held_out: Vec<Reading>,
    /// The fields that are given, in the order of their numbers.
    pub inputs: Vec<Input>,
}

impl Run {
    /// `time` in mean steps from the first frame.
    pub(super) fn in_frames(&self, time: f64) -> f64 {
        let (first, last) = (self.times[0], self.times[self.times.len() - 1]);
        if last > first {
            (time - first) / (last - first) * (self.times.len() - 1) as f64
        } else {
            0.0
        }
    }

    /// How many frames it takes to reach the last reading.
    pub(super) fn frames_read(&self) -> usize {
        self.frames_to(self.readings.iter())
    }

    /// The same for any `readings`.
    pub(super) fn frames_to<'a>(&self, readings: impl Iterator<Item = &'a Reading>) -> usize {
        let last = readings.map(|own| own.time).fold(f64::NEG_INFINITY, f64::max);
        (self.times.partition_point(|&time| time < last) + 1).min(self.times.len())
    }

    pub(super) fn has_readings_between_frames(&self) -> bool {
        let mut all = self.readings.iter().chain(&self.held_out);
        all.any(|reading| Stencil::in_time(&self.times, reading.time).weights.len() > 1)
    }

    /// The same with so many more `frames` at its start. It must have no inputs, unless that is none.
    pub(super) fn begun_earlier(&self, frames: usize) -> Self {
        let step = self.times[1] - self.times[0];
        let before = (1..=frames).rev().map(|frame| self.times[0] - frame as f64 * step);
        Self { times: before.chain(self.times.iter().copied()).collect(), ..self.clone() }
    }

    /// Its times with each step cut into `parts`.
    pub(super) fn finer_times(&self, parts: usize) -> Vec<f64> {
        let between = |pair: &[f64]| {
            let (start, step) = (pair[0], (pair[1] - pair[0]) / parts as f64);
            (0..parts).map(move |index| start + step * index as f64)
        };
        self.times.windows(2).flat_map(between).chain(self.times.last().copied()).collect()
    }

    /// The readings' numbers in a random order, any start of which has as many of each field as it can.
    pub(super) fn shuffled(&self, random: &mut ChaCha8Rng) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.readings.len());
        order.shuffle(random);
        let mut counts = std::collections::HashMap::<usize, usize>::new();
        let mut ranks = vec![0; order.len()];
        for &index in &order {
            let count = counts.entry(self.readings[index].field).or_default();
            (ranks[index], *count) = (*count, *count + 1);
        }
        order.sort_by_key(|&index| ranks[index]);
        order
    }
}

/// An analysis `[t, x, y, field]`, and how some equally probable trajectories differ from it.
#[derive(Clone, Default)]
pub struct Ensemble {
    /// The best estimate.
    pub estimate: Vec<f64>,
    /// Each member less the estimate.
    pub deviations: Vec<Vec<f32>>,
    /// What it shows of each of the equation's parameters, if it estimates them.
    pub parameters: Vec<Estimate>,
}

impl Ensemble {
    /// Puts in the inputs of `run`, which has so many `fields`. They are certain.
    pub(super) fn give(&mut self, run: &Run, fields: usize) {
        for input in &run.inputs {
            izip!(input.within(&mut self.estimate, fields), &input.frames)
                .for_each(|(own, given)| *own = *given);
            self.deviations
                .iter_mut()
                .flat_map(|own| input.within(own, fields))
                .for_each(|own| *own = 0.0);
        }
    }

    /// The estimate at each reading of `observation`, and the members' root mean square deviation
    /// there.
    pub(super) fn read(&self, observation: &Observation) -> [Array1<f64>; 2] {
        let seen = observation.read(&self.estimate, 0);
        let squares = self.deviations.iter().map(|member| observation.read(member, 0).pow2());
        let sum = squares.fold(Array1::zeros(seen.len()), |sum: Array1<f64>, own| sum + own);
        [seen, (sum / self.deviations.len().max(1) as f64).sqrt()]
    }

    /// The members' root mean square deviation at each value.
    pub fn spread(&self) -> Vec<f64> {
        let mut squares = vec![0.0; self.estimate.len()];
        for member in &self.deviations {
            izip!(&mut squares, member).for_each(|(sum, &own)| *sum += f64::from(own).powi(2));
        }
        squares.into_iter().map(|sum| (sum / self.deviations.len().max(1) as f64).sqrt()).collect()
    }
}

/// Any descent may take this many iterations, however late it is.
const FEWEST_ITERATIONS: usize = 6;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    descents: usize,
    shares: f64,
    was_cut: bool,
}

/// How much work a method may do.
#[derive(Clone, Debug)]
pub struct Effort {
    /// The members of each ensemble.
    pub members: usize,
    seed: u64,
    /// The share of its usual limit of iterations that it has.
    patience: f64,
    pub(super) deadline: Option<Instant>,
    tally: Rc<Cell<Tally>>,
}

impl Effort {
    /// Enough to converge, with members that follow from `seed`.
    pub fn new(members: usize, seed: u64) -> Self {
        Self { members, seed, patience: 1.0, deadline: None, tally: Rc::default() }
    }

    pub(super) fn limited(self, patience: f64, deadline: Option<Instant>) -> Self {
        Self { patience, deadline, tally: Rc::default(), ..self }
    }

    pub(super) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|own| Instant::now() > own)
    }

    /// The iterations that it has, of the `usual` limit.
    pub(super) fn limit(&self, usual: usize) -> usize {
        ((self.patience * usual as f64).ceil() as usize).max(FEWEST_ITERATIONS)
    }

    /// Whether there may be another iteration after `done`, of the `usual` limit.
    pub(super) fn allows(&self, done: usize, usual: usize) -> bool {
        let is_late = done >= FEWEST_ITERATIONS && self.is_late();
        let goes_on = !is_late && done < self.limit(usual);
        let Tally { descents, shares, was_cut } = self.tally.get();
        self.tally.set(Tally {
            descents: descents + usize::from(done == 0),
            shares: shares + f64::from(goes_on) / usual as f64,
            was_cut: was_cut || is_late,
        });
        goes_on
    }

    /// The mean share of their usual limits that its descents took, and whether the deadline cut
    /// any short.
    pub(super) fn spent(&self) -> (f64, bool) {
        let Tally { descents, shares, was_cut } = self.tally.get();
        (shares / descents.max(1) as f64, was_cut)
    }

    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    /// An independent generator for each `stream`.
    pub(super) fn random(&self, stream: usize) -> ChaCha8Rng {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(stream as u64);
        random
    }

    /// The same with an independent seed for each `part`.
    pub(super) fn part(&self, part: usize) -> Self {
        Self { seed: self.random(part).random(), ..self.clone() }
    }
}
