//! What the equation reads besides the state, and how it all becomes each job's record.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::machine::Record;
use super::stencil::weights;
use super::{Law, Per};
use crate::data::Grid;
use crate::gpu::Gpu;
use crate::tensor::{DType, Tensor};

/// Something that the solver reads besides the state. Its values have some rows, of which job j takes
/// number j modulo their count.
///
/// | Kind | A row |
/// |---|---|
/// | A parameter that is one number, or one for each run | One number |
/// | A map, a parameter that is a map, or `First` | `[point]` |
/// | An input, or `Outside` | `[time, 2, point]`: the value and its rate at each of the job's times, as from [`hermite`] |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// The variable of this number. A parameter has the law's values by default.
    Variable(usize),
    /// What enters at a field's open ends. By default it is the job's first state, held steady.
    Outside(usize),
    /// What a field's fixed ends keep the values of, where they lie between cells. By default it is
    /// the job's first state.
    First(usize),
}

/// Directions in which to differentiate a solution forwards. One left out does not change.
#[derive(Clone, Copy, Default)]
pub struct Directions<'a> {
    /// `[direction, job, space..., field]`
    pub states: Option<&'a Tensor>,
    /// `[direction, term]`
    pub coefficients: Option<&'a Tensor>,
    /// Each `[direction, row, ...]`
    pub arguments: &'a [(Argument, Tensor)],
}

impl Directions<'_> {
    pub(super) fn count(&self) -> usize {
        let all = self
            .states
            .into_iter()
            .chain(self.coefficients)
            .chain(self.arguments.iter().map(|own| &own.1));
        all.map(|own| own.shape()[0]).all_equal_value().expect("there is one number of directions")
    }
}

/// The values `[time, n]` with their rates, as `[time, 2, n]`, for a cubic between each two times.
/// The rates are those of the nearest five, but Hyman's (1983) limit keeps a jump from overshooting.
pub fn hermite(times: &[f64], values: &[f64]) -> Vec<f64> {
    let (count, size) = (times.len(), values.len() / times.len());
    let mut all = Vec::with_capacity(2 * values.len());
    for (frame, &time) in times.iter().enumerate() {
        let first = frame.saturating_sub(2).min(count.saturating_sub(5));
        let near = first..count.min(first + 5);
        let weights =
            weights(&times[near.clone()].iter().map(|own| own - time).collect_vec(), 0.0, 1);
        all.extend(&values[frame * size..][..size]);
        all.extend((0..size).map(|at| {
            let value = |frame: usize| values[frame * size + at];
            let rate: f64 = near
                .clone()
                .zip(&weights)
                .map(|(own, weight)| weight * (value(own) - value(frame)))
                .sum();
            let secant =
                |from: usize| (value(from + 1) - value(from)) / (times[from + 1] - times[from]);
            let secants = [frame.saturating_sub(1), frame.min(count.saturating_sub(2))]
                .map(|own| if count > 1 { secant(own) } else { 0.0 });
            // Where the values bend one way and evenly there is no jump, and an extremum may lie between them.
            let bends =
                (near.start..near.end.saturating_sub(2)).map(|own| secant(own + 1) - secant(own));
            let (least, most) = bends.minmax().into_option().unwrap_or_default();
            let room = 3.0 * secants[0].abs().min(secants[1].abs());
            match secants.iter().all(|own| own * rate > 0.0) {
                _ if least * most > 0.0 && (0.25..4.0).contains(&(least / most)) => rate,
                true => rate.clamp(-room, room),
                false => 0.0,
            }
        }));
    }
    all
}

/// The values that have been given.
#[derive(Clone, Default)]
pub(super) struct Arguments(pub HashMap<Argument, Tensor>);

impl Arguments {
    pub fn of_law(gpu: &Gpu, law: &Law, grid: &Grid, dtype: DType) -> Result<Self> {
        let mut all = HashMap::new();
        for (variable, parameter) in law.parameters() {
            let is_map = parameter.per == Per::Point;
            let count =
                if is_map { grid.points().iter().product() } else { parameter.values.len() };
            let values = parameter
                .spread_over(count)
                .with_context(|| format!("the parameter {}", law.names()[variable]))?;
            let shape = if is_map { [1, count] } else { [count, 1] };
            all.insert(Argument::Variable(variable), Tensor::from_f64(gpu, &shape, dtype, &values));
        }
        Ok(Self(all))
    }
}

/// Between the grid that users have and the points that are solved, which leave out a repeated end.
pub(super) struct Layout {
    extents: Vec<usize>,
    repeated: Vec<usize>,
    names: Vec<String>,
}

/// `[group, row, ...]` as `[group, job, size]`, for these `jobs`.
fn for_jobs(values: &Tensor, jobs: &Range<usize>) -> Tensor {
    let (groups, rows) = (values.shape()[0], values.shape()[1]);
    let size = values.size() / (groups * rows);
    let (first, turns) = (jobs.start % rows, (jobs.start % rows + jobs.len()).div_ceil(rows));
    let cycled = values.reshape(&[groups, 1, rows, size]);
    let cycled = if turns > 1 { cycled.broadcast(&[groups, turns, rows, size]) } else { cycled };
    cycled.reshape(&[groups, turns * rows, size]).slice(1, first..first + jobs.len())
}

impl Layout {
    pub fn new(law: &Law, grid: &Grid) -> Self {
        let repeated = (0..grid.space.len()).filter(|&axis| law.repeats_end(axis)).collect();
        Self { extents: grid.points(), repeated, names: law.names() }
    }

    /// `[..., space..., inner]` at the points that are solved, as `[rest, point x inner]`.
    fn trimmed(&self, values: &Tensor, inner: usize) -> Tensor {
        let rest = values.size() / (self.extents.iter().product::<usize>() * inner);
        let whole = values.reshape(&[&[rest], &self.extents[..], &[inner]].concat());
        let cut = self
            .repeated
            .iter()
            .fold(whole, |own, &axis| own.slice(1 + axis, 0..self.extents[axis] - 1));
        cut.reshape(&[rest, cut.size() / rest])
    }

    /// From `[..., point x field]` to `[..., space..., field]`.
    pub fn restore(&self, values: &Tensor) -> Tensor {
        let (leading, last) = values.shape().split_at(values.shape().len() - 1);
        let extents = self
            .extents
            .iter()
            .enumerate()
            .map(|(axis, own)| own - usize::from(self.repeated.contains(&axis)))
            .collect_vec();
        let cut = values
            .reshape(&[leading, &extents, &[last[0] / extents.iter().product::<usize>()]].concat());
        let closed =
            |own: Tensor, axis: usize| Tensor::concat(&[own.clone(), own.slice(axis, 0..1)], axis);
        self.repeated.iter().map(|axis| leading.len() + axis).fold(cut, closed)
    }

    /// Records `[group, job, ...]` from `states` and `coefficients`, which are so already, `clock`
    /// `[group x job, time, 2]`, and the values of each argument that does not follow the states.
    fn assemble(
        &self,
        record: &Record,
        [states, coefficients, clock]: [&Tensor; 3],
        values: impl Fn(Argument, usize) -> Option<Tensor>,
    ) -> Result<Tensor> {
        let ([groups, jobs, _], [rows, times, _]) = (coefficients.dims(), clock.dims());
        let (points, states) =
            (self.extents.iter().product::<usize>(), self.trimmed(states, record.fields));
        let part =
            |argument: Argument, frames: usize| match (values(argument, frames * points), argument)
            {
                (Some(own), _) => Ok(self.trimmed(&own, 1)),
                (None, Argument::First(field) | Argument::Outside(field)) => {
                    let own = states
                        .reshape(&[rows, 1, 1, record.points, record.fields])
                        .slice(4, field..field + 1);
                    Ok(if frames == 1 {
                        own
                    } else {
                        own.pad(2, 0, 1).broadcast(&[rows, times, 2, record.points, 1])
                    })
                }
                (None, Argument::Variable(own)) => Err(anyhow::anyhow!(
                    "the equation reads {}, which is not given here",
                    self.names[own]
                )),
            };
        let mut parts = vec![coefficients.reshape(&[rows, record.terms])];
        parts.extend(
            record
                .numbers
                .iter()
                .map(|&own| values(own, 1).expect("a parameter has a value").reshape(&[rows, 1])),
        );
        parts.push(states.clone());
        for &own in &record.maps {
            parts.push(part(own, 1)?.reshape(&[rows, record.points]));
        }
        let mut timed = vec![clock.clone()];
        for &own in &record.series {
            timed.push(part(own, 2 * times)?.reshape(&[rows, times, 2 * record.points]));
        }
        let timed = Tensor::concat(&timed, 2);
        parts.push(timed.reshape(&[rows, timed.size() / rows]));
        Ok(Tensor::concat(&parts, 1).reshape(&[groups, jobs, record.size(times - 1)]))
    }

    /// `[job, record]`
    pub fn records(
        &self,
        record: &Record,
        (states, arguments): (&Tensor, &Arguments),
        coefficients: &Tensor,
        times: &[Vec<f64>],
    ) -> Result<Tensor> {
        assert_eq!(
            states.shape()[1..],
            [&self.extents[..], &[record.fields]].concat(),
            "states do not fit the solver's grid"
        );
        let jobs = states.shape()[0];
        // Differences are taken in f64, so late starts lose nothing.
        let of_job = |own: &'_ Vec<f64>| {
            (0..own.len())
                .flat_map(|at| [own[at], own[(at + 1).min(own.len() - 1)] - own[at]])
                .collect_vec()
        };
        let clock = times.iter().cycle().take(jobs).flat_map(of_job).collect_vec();
        let clock =
            Tensor::from_f64(states.gpu(), &[jobs, times[0].len(), 2], states.dtype(), &clock);
        let coefficients = for_jobs(&coefficients.reshape(&[1, 1, record.terms]), &(0..jobs));
        let values = |own, size| {
            arguments
                .0
                .get(&own)
                .map(|own| for_jobs(&own.reshape(&[1, own.shape()[0], size]), &(0..jobs)))
        };
        Ok(self
            .assemble(record, [states, &coefficients, &clock], values)?
            .reshape(&[jobs, record.size(times[0].len() - 1)]))
    }

    /// The changes of the records along `these` directions, for these `jobs`.
    pub fn seeds(
        &self,
        record: &Record,
        (states, arguments): (&Tensor, &Arguments),
        directions: Directions<'_>,
        [these, jobs]: [Range<usize>; 2],
        outputs: usize,
    ) -> Tensor {
        let part = |changes: Option<&Tensor>, size: usize| match changes {
            Some(own) => {
                let rows = own.size() / (directions.count() * size);
                for_jobs(
                    &own.detach()
                        .reshape(&[directions.count(), rows, size])
                        .slice(0, these.clone()),
                    &jobs,
                )
            }
            None => states.full_as(&[these.len(), jobs.len(), size], 0.0),
        };
        let changes = part(directions.states, states.size() / states.shape()[0]);
        let clock = states.full_as(&[these.len() * jobs.len(), outputs + 1, 2], 0.0);
        let values = |own: Argument, size| {
            arguments.0.get(&own).map(|_| {
                part(
                    directions.arguments.iter().find(|other| other.0 == own).map(|own| &own.1),
                    size,
                )
            })
        };
        self.assemble(
            record,
            [&changes, &part(directions.coefficients, record.terms), &clock],
            values,
        )
        .expect("the records were made")
    }
}
