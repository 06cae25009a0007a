//! One attempt at some trajectories, with one scheme on one grid, a frame at a time.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::{ArrayView1, s};

use super::SimulateOptions;
use super::race::Race;
use super::resolution::Roughness;
use super::start::Start;
use crate::data::Grid;
use crate::gpu::Gpu;
use crate::pde::sizes::Sizes;
use crate::pde::{
    Argument, Law, Outcome, Per, Refinement, Role, Scheme, Solver, SolverSettings, Units,
};
use crate::progress::Progress;
use crate::tensor::{DType, Tensor};

/// The values of the states that are solved at once.
const BATCH_VALUES: usize = 1 << 20;
/// The first limit on the steps of a frame: on a line, where a step costs far less, and otherwise.
const FIRST_STEPS: [usize; 2] = [16_000, 2_000];
/// A limiter's kinks would make a finer tolerance take many steps for nothing.
const LIMITED_RTOL: f64 = 1e-5;
/// About how far the shortest waves decay in a stiff method's step. Its error estimate holds the
/// state's rounding times that, so a finer tolerance would only shorten the steps.
const STIFF_REACH: f64 = 1000.0;
/// Fewer frames than this, in all trajectories, do not repay the compilation of unrolled steps.
const FRAMES_TO_UNROLL: usize = 2000;

pub(super) struct Simulator<'a> {
    pub gpu: &'a Gpu,
    pub start: &'a Start<'a>,
    pub options: SimulateOptions,
    pub progress: &'a dyn Progress,
}

/// One trajectory.
#[derive(Clone)]
pub(super) struct Run {
    /// `[time, point, field]` on the data's grid, as far as it came.
    pub frames: Vec<f64>,
    pub outcome: Outcome,
    /// Of its later frames, on the grid where they were solved.
    pub roughness: Roughness,
    /// The steps that it took, times the points.
    pub work: f64,
}

/// The grid that is solved on, and the law for it.
struct Inner<'a> {
    law: Law,
    grid: &'a Grid,
    masked: Vec<bool>,
    refinement: Option<&'a Refinement>,
}

impl Inner<'_> {
    /// Takes fields over the data's points to these. A single number stays as it is.
    fn up(&self, values: Vec<f64>) -> Vec<f64> {
        self.refinement
            .filter(|_| values.len() > 1)
            .map(|own| own.values_up(&values, 1))
            .unwrap_or(values)
    }
}

/// The mean and standard deviation of every `step`th value of some rows, from the `first` on.
fn moments<'a>(
    rows: impl Iterator<Item = &'a Vec<f64>> + Clone,
    first: usize,
    step: usize,
) -> (f64, f64) {
    let all = rows.map(|own| ArrayView1::from(own).slice_move(s![first..;step]));
    let (count, origin) = (
        all.clone().map(|own| own.len()).sum::<usize>().max(1) as f64,
        all.clone().flatten().next().copied().unwrap_or(0.0),
    );
    let mean = origin + all.clone().flatten().map(|own| own - origin).sum::<f64>() / count;
    (mean, (all.flatten().map(|own| (own - mean).powi(2)).sum::<f64>() / count).sqrt())
}

/// Some trajectories that are under way.
struct Batch<'a> {
    simulator: &'a Simulator<'a>,
    inner: &'a Inner<'a>,
    samples: &'a [usize],
    /// Each one's latest state on the inner grid, in the data's units.
    states: Vec<Vec<f64>>,
    /// The variable and each sample's row of the arguments that have been needed.
    arguments: Vec<(Argument, usize, Vec<Vec<f64>>)>,
}

impl<'a> Batch<'a> {
    fn gather(&mut self, argument: Argument) {
        if self.arguments.iter().all(|own| own.0 != argument) {
            let (variables, rows): (Vec<_>, Vec<_>) = self
                .samples
                .iter()
                .map(|&own| self.simulator.start.argument(own, argument))
                .unzip();
            self.arguments.push((
                argument,
                variables[0],
                rows.into_iter().map(|own| self.inner.up(own)).collect(),
            ));
        }
    }

    fn moments_of_fields(&self, alive: &[usize]) -> Vec<(f64, f64)> {
        let fields = self.inner.law.fields.len();
        (0..fields)
            .map(|field| moments(alive.iter().map(|&own| &self.states[own]), field, fields))
            .collect()
    }

    /// The solvers in units that suit fields with these `moments`, from this `frame` on.
    fn race(&mut self, mut all: Vec<(f64, f64)>, frame: usize) -> Result<(Race<'a>, Units)> {
        let (Simulator { gpu, options, .. }, Inner { law, grid, masked, .. }) =
            (self.simulator, self.inner);
        for (variable, symbol) in (law.fields.len()..).zip(&law.symbols) {
            self.gather(Argument::Variable(variable));
            let rows = &self
                .arguments
                .iter()
                .find(|own| own.0 == Argument::Variable(variable))
                .expect("it was gathered")
                .2;
            let points = grid.points().iter().product();
            let values = rows
                .iter()
                .flat_map(|own| own.chunks(points).step_by(2).flatten().copied())
                .collect_vec();
            all.push(if matches!(symbol.role, Role::Input | Role::Map) {
                moments([&values].into_iter(), 0, 1)
            } else {
                (0.0, 0.0)
            });
        }
        let rest = Grid { times: grid.times[frame - 1..].to_vec(), space: grid.space.clone() };
        let units = Units::for_law(law, &rest, &all);
        let (law, rest) = (units.law(law), units.grid(&rest));
        let working = all
            .iter()
            .enumerate()
            .map(|(variable, own)| (units.value(variable, own.0), own.1 / units.fields[variable]));
        let (sizes, dtype) =
            (Sizes::new(&law, &rest, &working.collect_vec()), options.dtype_on(gpu));
        let epsilon = if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let largest = units.fields[..law.fields.len()].iter().copied().fold(0.0, f64::max);
        let rtol = options.rtol.expect("the options are settled");
        let settings = SolverSettings {
            method: options.method.clone().unwrap_or("auto".to_owned()),
            rtol: if law.scheme == Scheme::Limited { rtol.max(LIMITED_RTOL) } else { rtol },
            atol: (options.atol.unwrap_or(0.0) / largest).max(1e-8 * rtol).max(1e-17),
            roundings: (0..law.fields.len())
                .map(|own| epsilon * sizes.forcing(&law, &rest, own))
                .collect(),
            unrolls: self.samples.len() * grid.times.len() >= FRAMES_TO_UNROLL,
            dtype,
            ..Default::default()
        };
        let [decay, turn] = sizes.stiffness(&law, &rest).map(|own| own * rest.frame_spacing());
        // No method takes long steps over fast waves, so there is no call for a race.
        let steps = FIRST_STEPS[usize::from(rest.space.len() > 1)].max((8.0 * turn) as usize);
        let build = move |settings: &SolverSettings| {
            let with = |own: &SolverSettings| Solver::masked(gpu, &law, &rest, masked, own);
            let solver = with(settings)?;
            let is_rival = options.method.is_none() && settings.method != "auto";
            let reach = if is_rival { STIFF_REACH } else { STIFF_REACH.min(decay / 30.0) };
            let is_stiff = solver.tableau().is_implicit() || !solver.tableau().stages.is_empty();
            match epsilon / 4.0 * reach {
                rtol if is_stiff && rtol > settings.rtol => {
                    with(&SolverSettings { rtol, ..settings.clone() })
                }
                _ => Ok(solver),
            }
        };
        let race = Race::new(build, settings, steps)?;
        race.leader().arguments().into_iter().for_each(|own| self.gather(own));
        Ok((race, units))
    }

    /// Takes the `alive` ones to a `frame`, and returns how each fared, and their mean work. The first frame is only given
    /// the values of its ends.
    fn advance(
        &mut self,
        (race, units): &mut (Race<'_>, Units),
        alive: &[usize],
        frame: usize,
    ) -> Result<(Vec<Outcome>, f64)> {
        let (Simulator { gpu, options, progress, .. }, Inner { law, grid, .. }) =
            (self.simulator, self.inner);
        let (fields, points, before) =
            (law.fields.len(), grid.points().iter().product::<usize>(), frame.saturating_sub(1));
        let upload = |shape: &[usize], values: Vec<f64>| {
            Tensor::from_f64(gpu, shape, options.dtype_on(gpu), &values)
        };
        let in_units = |(at, &value): (usize, &f64)| units.value(at % fields, value);
        let states = alive
            .iter()
            .flat_map(|&own| self.states[own].iter().enumerate().map(in_units))
            .collect();
        let states = upload(&[vec![alive.len()], grid.points(), vec![fields]].concat(), states);
        let argument = |(argument, variable, rows): &(Argument, usize, Vec<Vec<f64>>)| {
            let row = |own: &Vec<f64>| {
                if own.len() <= points {
                    return own.iter().map(|&own| units.value(*variable, own)).collect_vec();
                }
                let both = [before, frame]
                    .into_iter()
                    .flat_map(|time| own[2 * time * points..][..2 * points].iter().enumerate());
                both.map(|(at, &own)| {
                    if at < points {
                        units.value(*variable, own)
                    } else {
                        own * units.time() / units.fields[*variable]
                    }
                })
                .collect()
            };
            let values = alive.iter().flat_map(|&own| row(&rows[own])).collect_vec();
            (*argument, upload(&[alive.len(), values.len() / alive.len()], values))
        };
        let needed = race.leader().arguments();
        let arguments =
            self.arguments.iter().filter(|own| needed.contains(&own.0)).map(argument).collect_vec();
        let times = [units.times(&[grid.times[before], grid.times[frame]])];
        let solve = |solver: &Solver| {
            arguments
                .iter()
                .fold(solver.clone(), |own, (argument, values)| {
                    own.with_argument(*argument, values)
                })
                .solve(&states, &times)
        };
        let solution = race.run(solve, *progress)?;
        let (back, reached) = (units.inverse(), solution.states.read_f64()?);
        let started = if frame == 0 { states.read_f64()? } else { Vec::new() };
        for (job, (&own, values)) in izip!(alive, reached.chunks(points * fields)).enumerate() {
            for (at, (value, &new)) in izip!(&mut self.states[own], values).enumerate() {
                // What the first frame keeps, it keeps with all its digits.
                if started.get(job * values.len() + at) != Some(&new) {
                    *value = back.value(at % fields, new);
                }
            }
        }
        Ok((solution.outcomes, solution.steps as f64 * points as f64 / alive.len() as f64))
    }

    /// Tells `report` the share that is done.
    fn run(mut self, report: impl Fn(f64)) -> Result<Vec<Run>> {
        let (Inner { law, grid, masked, refinement }, start) = (self.inner, self.simulator.start);
        let (fields, frames) = (law.fields.len(), grid.times.len());
        let first = |own: &usize| Run {
            frames: start.state(*own),
            outcome: Outcome::Finished,
            roughness: Roughness::new(fields),
            work: 0.0,
        };
        let mut runs = self.samples.iter().map(first).collect_vec();
        let has_values =
            law.conditions.iter().any(|own| matches!(own.end, crate::pde::End::Value(_)));
        let mut solvers: Option<(Race<'_>, Units)> = None;
        for frame in usize::from(!has_values)..frames {
            let alive = runs.iter().positions(|own| own.outcome == Outcome::Finished).collect_vec();
            if alive.is_empty() {
                break;
            }
            let moments = self.moments_of_fields(&alive);
            let mut own = match solvers.take().filter(|own| own.1.suit(&moments)) {
                Some(own) => own,
                None => self.race(moments, frame.max(1))?,
            };
            let before = (frame == 0).then(|| self.states.clone());
            let (outcomes, work) = self.advance(&mut own, &alive, frame)?;
            for (job, outcome) in izip!(&alive, outcomes) {
                let (run, state) = (&mut runs[*job], &self.states[*job]);
                let down = |own: &[f64]| {
                    refinement.map_or_else(
                        || own.to_vec(),
                        |refinement| refinement.values_down(own, fields),
                    )
                };
                (run.outcome, run.work) = (outcome, run.work + work);
                match &before {
                    _ if outcome != Outcome::Finished => {}
                    Some(before) => izip!(&mut run.frames, down(&before[*job]), down(state))
                        .filter(|own| own.1 != own.2)
                        .for_each(|own| *own.0 = own.2),
                    None => {
                        run.roughness.add(law, grid, masked, state, own.0.leader().is_spectral());
                        run.frames.extend(down(state));
                    }
                }
            }
            solvers = Some(own);
            report(frame as f64 / (frames - 1) as f64);
        }
        Ok(runs)
    }
}

impl Simulator<'_> {
    /// Solves `samples` by `scheme`, on the data's grid or on its `refinement`.
    pub fn attempt(
        &self,
        samples: &[usize],
        scheme: Scheme,
        refinement: Option<&Refinement>,
    ) -> Result<Vec<Run>> {
        let Start { law, data, masked, .. } = self.start;
        let mut law = Law { scheme, ..law.clone() };
        // A map is given with each solve. The law's own values would not fit a finer grid.
        for symbol in &mut law.symbols {
            if let Role::Parameter(own @ crate::pde::Parameter { per: Per::Point, .. }) =
                &mut symbol.role
            {
                own.values = vec![own.typical()];
            }
        }
        let masked = refinement.map_or_else(|| masked.clone(), |own| own.masked(masked));
        let inner =
            Inner { law, grid: refinement.map_or(&data.grid, |own| &own.grid), masked, refinement };
        let fields = inner.law.fields.len();
        let batch =
            (BATCH_VALUES / (fields * inner.grid.points().iter().product::<usize>())).max(1);
        let mut runs = Vec::new();
        for these in samples.chunks(batch) {
            let up = |own: Vec<f64>| {
                refinement.map(|refinement| refinement.values_up(&own, fields)).unwrap_or(own)
            };
            let states = these.iter().map(|&own| up(self.start.state(own))).collect();
            let done = runs.len() as f64;
            let report = |share: f64| {
                self.progress.update(
                    "simulating",
                    (done + share * these.len() as f64) / samples.len() as f64,
                )
            };
            runs.extend(
                Batch {
                    simulator: self,
                    inner: &inner,
                    samples: these,
                    states,
                    arguments: Vec::new(),
                }
                .run(report)?,
            );
        }
        Ok(runs)
    }
}
