//! What a simulation takes from the data: first states, inputs, maps, and what enters at open ends.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use crate::data::{Dataset, Grid};
use crate::pde::stencil::weights;
use crate::pde::{Argument, Boundary, End, Law, Per, Role, hermite};
use crate::progress::Progress;

/// The most frames from which a first rate is taken.
const RATE_FRAMES: usize = 9;

pub(super) struct Start<'a> {
    pub law: Law,
    pub data: &'a Dataset,
    /// The field of the data that each variable is.
    columns: Vec<Option<usize>>,
    /// For each point, whether it is a wall. It is empty if none is.
    pub masked: Vec<bool>,
    /// Each masked point with one that is nearer to the open ones, the nearest first.
    fillings: Vec<(usize, usize)>,
}

/// Masked points take their neighbours' values, so that units and interpolations see no jump.
fn fillings(masked: &[bool], points: &[usize]) -> Vec<(usize, usize)> {
    let (mut is_empty, mut fillings) = (masked.to_vec(), Vec::new());
    let mut queue = std::collections::VecDeque::from_iter(masked.iter().positions(|own| !own));
    while let Some(from) = queue.pop_front() {
        for axis in 0..points.len() {
            let stride: usize = points[axis + 1..].iter().product();
            let index = from / stride % points[axis];
            let beside = [
                (index > 0).then(|| from - stride),
                (index + 1 < points[axis]).then(|| from + stride),
            ];
            for to in beside.into_iter().flatten().filter(|&own| std::mem::take(&mut is_empty[own]))
            {
                fillings.push((to, from));
                queue.push_back(to);
            }
        }
    }
    fillings
}

impl<'a> Start<'a> {
    pub fn new(law: &Law, data: &'a Dataset, progress: &dyn Progress) -> Result<Self> {
        ensure!(
            data.grid.times.len() > 1,
            "the data has only one time, so there is none to advance to"
        );
        let masked =
            data.mask().chunks(data.fields.len()).map(|own| !own.contains(&false)).collect_vec();
        let masked = if masked.contains(&true) { masked } else { Vec::new() };
        // Later frames may be placeholders, so they have no say in whether an end repeats.
        let law = law.for_data(&data.frames(0..1))?;
        let start = Self {
            columns: law.columns(&data.fields),
            fillings: fillings(&masked, &data.grid.points()),
            law,
            data,
            masked,
        };
        start.check()?;
        start.announce(progress);
        Ok(start)
    }

    fn check(&self) -> Result<()> {
        let (law, samples) = (&self.law, self.data.samples());
        let is_whole = |values: Vec<f64>| values.iter().all(|own| own.is_finite());
        for (variable, name) in law.names().iter().enumerate() {
            let all = |frames: usize| {
                iproduct!(0..samples, 0..frames)
                    .all(|(sample, frame)| self.frame(sample, frame, variable).is_none_or(is_whole))
            };
            match law.role(variable) {
                None => ensure!(all(1), "the data's first frame is incomplete"),
                Some(Role::Input) => ensure!(
                    all(self.data.grid.times.len()),
                    "the input {name} has gaps; it must be given at every time and point"
                ),
                Some(Role::Map) => ensure!(
                    is_whole(self.filled(self.data.labels.maps[name].clone())),
                    "the map {name} has gaps"
                ),
                Some(Role::Parameter(own)) => {
                    let count = if own.per == Per::Point { self.points() } else { samples };
                    own.spread_over(count).with_context(|| format!("the parameter {name}"))?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn announce(&self, progress: &dyn Progress) {
        let (law, names) = (&self.law, self.law.names());
        for (variable, _) in law.parameters().filter(|own| own.1.is_guess) {
            progress
                .note(&format!("{} is only a guess, and is used as its value", names[variable]));
        }
        for (field, name) in law.fields.iter().enumerate() {
            let moves = || {
                (0..self.data.samples())
                    .any(|own| self.has_later_frames(own, law.rate_of(field).unwrap_or(field)))
            };
            if law.rate_of(field).is_some() && self.columns[field].is_none() {
                progress.note(&match moves() {
                    true => format!("the first {name} is taken from the frames that follow"),
                    false => {
                        format!("the later frames do not give {name}, so the start is from rest")
                    }
                });
            }
            let mut ends = iproduct!(0..self.data.grid.space.len(), 0..2)
                .filter(|own| law.boundary.along(own.0) != Boundary::Periodic);
            if law.rate_of(field).is_none()
                && ends.any(|(axis, side)| law.end(field, axis, side) == Some(End::Open))
            {
                progress.note(&match moves() {
                    true => format!("what enters of {name} at an open end is taken from the later frames"),
                    false => format!("the later frames do not give {name}, so what enters at an open end does not change"),
                });
            }
        }
    }

    pub fn points(&self) -> usize {
        self.data.grid.points().iter().product()
    }

    fn filled(&self, mut values: Vec<f64>) -> Vec<f64> {
        self.fillings.iter().for_each(|&(to, from)| values[to] = values[from]);
        values
    }

    /// One frame of a variable, if the data has it.
    fn frame(&self, sample: usize, frame: usize, variable: usize) -> Option<Vec<f64>> {
        let values = self
            .data
            .frame(sample, frame)
            .iter()
            .skip(self.columns[variable]?)
            .step_by(self.data.fields.len());
        Some(self.filled(values.copied().collect()))
    }

    fn has_later_frames(&self, sample: usize, field: usize) -> bool {
        let first = self.frame(sample, 0, field).unwrap_or_default();
        let mut later =
            (1..self.data.grid.times.len()).filter_map(|own| self.frame(sample, own, field));
        later.any(|own| own.iter().zip(&first).any(|(a, b)| a.is_finite() && a != b))
    }

    /// The slope of a polynomial through the first frames, of the degree at which it changes least.
    fn first_rate(&self, sample: usize, field: usize) -> Vec<f64> {
        let (times, all) = (&self.data.grid.times, 0..self.data.grid.times.len().min(RATE_FRAMES));
        let frames = all
            .map_while(|own| {
                self.frame(sample, own, field).filter(|own| own.iter().all(|v| v.is_finite()))
            })
            .collect_vec();
        let slope = |count: usize| {
            let weights =
                weights(&times[..count].iter().map(|own| own - times[0]).collect_vec(), 0.0, 1);
            (0..self.points())
                .map(|at| {
                    frames.iter().zip(&weights).map(|(own, w)| w * (own[at] - frames[0][at])).sum()
                })
                .collect_vec()
        };
        let mut slopes = (1..=frames.len()).map(slope).collect_vec();
        let change = |own: &usize| {
            slopes[*own]
                .iter()
                .zip(&slopes[own - 1])
                .map(|(a, b): (&f64, &f64)| (a - b).powi(2))
                .sum::<f64>()
        };
        let best = (2..slopes.len())
            .min_by(|a, b| change(a).total_cmp(&change(b)))
            .unwrap_or(slopes.len() - 1);
        slopes.swap_remove(best)
    }

    /// The first values of one field.
    pub fn first(&self, sample: usize, field: usize) -> Vec<f64> {
        let of_rate = || {
            self.first_rate(
                sample,
                self.law.rate_of(field).expect("the data has every other field"),
            )
        };
        self.frame(sample, 0, field).unwrap_or_else(of_rate)
    }

    /// The first values of all, as `[point, field]`.
    pub fn state(&self, sample: usize) -> Vec<f64> {
        let fields = (0..self.law.fields.len()).map(|own| self.first(sample, own)).collect_vec();
        iproduct!(0..self.points(), &fields).map(|(at, own)| own[at]).collect()
    }

    /// `[time, 2, point]`. Between the values that are given it is linear, and after the last it stays.
    fn series(&self, sample: usize, variable: usize) -> Vec<f64> {
        let (Grid { times, .. }, points) = (&self.data.grid, self.points());
        let Some(frames) = (0..times.len())
            .map(|own| self.frame(sample, own, variable))
            .collect::<Option<Vec<_>>>()
        else {
            let of_field = self.series(
                sample,
                self.law.rate_of(variable).expect("the data has every other field"),
            );
            return hermite(
                times,
                &of_field.chunks(points).skip(1).step_by(2).flatten().copied().collect_vec(),
            );
        };
        let mut values = frames.concat();
        for at in 0..points {
            let given =
                (0..times.len()).filter(|own| values[own * points + at].is_finite()).collect_vec();
            for (index, &from) in given.iter().enumerate() {
                let to = given.get(index + 1).copied();
                let rate = to.map_or(0.0, |to| {
                    (values[to * points + at] - values[from * points + at])
                        / (times[to] - times[from])
                });
                for frame in from + 1..to.unwrap_or(times.len()) {
                    values[frame * points + at] =
                        values[from * points + at] + rate * (times[frame] - times[from]);
                }
            }
        }
        hermite(times, &values)
    }

    /// The variable that an `argument` has the units of, and a sample's row of it.
    pub fn argument(&self, sample: usize, argument: Argument) -> (usize, Vec<f64>) {
        match argument {
            Argument::First(field) => (field, self.first(sample, field)),
            Argument::Outside(field) => (field, self.series(sample, field)),
            Argument::Variable(variable) => (
                variable,
                match self.law.role(variable) {
                    Some(Role::Parameter(own)) if own.per == Per::Point => {
                        own.values.iter().copied().cycle().take(self.points()).collect()
                    }
                    Some(Role::Parameter(own)) => vec![own.values[sample % own.values.len()]],
                    Some(Role::Map) => {
                        self.filled(self.data.labels.maps[&self.law.names()[variable]].clone())
                    }
                    Some(Role::Input) => self.series(sample, variable),
                    _ => Vec::new(),
                },
            ),
        }
    }

    /// A sample with its inputs, from the `frames` `[time, point, field]` that were reached.
    pub fn trajectory(&self, sample: usize, frames: Vec<f64>) -> Vec<f64> {
        let (mut values, fields, points) =
            (self.data.trajectory(sample).to_vec(), self.law.fields.len(), self.points());
        for (at, own) in values.chunks_mut(self.data.fields.len()).enumerate() {
            let is_masked = self.masked.get(at % points) == Some(&true);
            for (field, column) in self.columns[..fields].iter().enumerate() {
                let value = frames.get(at * fields + field).filter(|_| !is_masked);
                column.iter().for_each(|&column| own[column] = *value.unwrap_or(&f64::NAN));
            }
        }
        values
    }
}
