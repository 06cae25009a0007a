//! The solver: many initial states advanced at once, as one node of the tape.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::arguments::{Arguments, Layout};
use super::machine::{Kept, Machine, Run, Task, Wanted, Workers};
use super::space::{Discretised, Mesh, Transform, has_transform};
use super::{Argument, Directions, Law, Role, Scheme, SolverSettings, Tableau};
use crate::data::Grid;
use crate::gpu::{Gpu, Target, Tiling};
use crate::tensor::{DType, Tensor};

/// An equation of more terms than this takes narrower strips, or it would compile too slowly.
const MOST_WIDE_TERMS: usize = 48;

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It reached its last output time.
    Finished,
    /// Its step size shrank to nothing, or its state was not finite.
    BlownUp,
    /// It used up [`SolverSettings::max_steps`], or met the deadline.
    OutOfSteps,
    /// No grid that [`simulate`](super::simulate()) could afford resolves it.
    Unresolved,
}

/// What [`Solver::solve`] returns.
pub struct Solution {
    /// `[job, output, space..., field]`, zero at the outputs that a job did not reach. A job that
    /// failed passes no gradient back.
    pub states: Tensor,
    /// How each job ended.
    pub outcomes: Vec<Outcome>,
    /// The steps tried by all jobs together.
    pub steps: usize,
}

impl Solution {
    /// How many jobs failed.
    pub fn failures(&self) -> usize {
        self.outcomes.iter().filter(|&&outcome| outcome != Outcome::Finished).count()
    }

    /// Sets the failed jobs of a tensor `[job, ...]` to zero.
    pub fn without_failures(&self, tensor: &Tensor) -> Tensor {
        if self.failures() == 0 {
            return tensor.clone();
        }
        let flags: Vec<f64> =
            self.outcomes.iter().map(|&o| f64::from(o == Outcome::Finished)).collect();
        let mut shape = vec![1; tensor.shape().len()];
        shape[0] = flags.len();
        tensor.masked(&Tensor::from_f64(tensor.gpu(), &shape, tensor.dtype(), &flags))
    }
}

/// A law compiled for a grid, with adaptive steps on the device.
#[derive(Clone)]
pub struct Solver {
    machine: Rc<Machine>,
    layout: Rc<Layout>,
    coefficients: Tensor,
    arguments: Arguments,
    max_steps: usize,
}

/// The jobs in even batches of at `most` so many.
fn batches(jobs: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let size = jobs.div_ceil(jobs.div_ceil(most));
    (0..jobs).step_by(size).map(move |first| first..jobs.min(first + size))
}

impl Solver {
    /// Prepares `law` for the space of `grid`. Both should be in [`Units`](super::Units) that make
    /// the fields about one.
    pub fn new(gpu: &Gpu, law: &Law, grid: &Grid, settings: &SolverSettings) -> Result<Self> {
        Self::masked(gpu, law, grid, &[], settings)
    }

    /// The same with walls around the points that are `masked`, which keep their finite values.
    pub fn masked(
        gpu: &Gpu,
        law: &Law,
        grid: &Grid,
        masked: &[bool],
        settings: &SolverSettings,
    ) -> Result<Self> {
        let SolverSettings { rtol, atol, dtype, .. } = *settings;
        ensure!(rtol >= 0.0 && atol > 0.0, "tolerances must be positive");
        ensure!(!law.terms.is_empty(), "the equation has no terms");
        ensure!(dtype == DType::F32 || gpu.has_f64(), "{} has no f64", gpu.summary().name);
        let law = &law.on_axes(grid.space.len())?;
        let is_cpu = gpu.tiling() == Tiling::Registers && gpu.target() == Target::SpirV;
        let strip = if !is_cpu {
            1
        } else if law.terms.len() > MOST_WIDE_TERMS {
            2
        } else {
            4
        };
        let workers = Workers::new(gpu, grid.points().iter().product(), settings.crew);
        let mut mesh = Mesh::new(law, grid, masked, law.has_faces(), [strip, workers.team]);
        let has_potential = law.symbols.iter().any(|own| matches!(own.role, Role::Potential(_)));
        let may_be_spectra = mesh.masked.is_empty()
            && mesh.axes.iter().all(|own| own.is_periodic && has_transform(own.points))
            && law.scheme != Scheme::Limited
            && !(law.scheme == Scheme::Central && has_potential);
        let tableau = settings.tableau(law, grid, may_be_spectra)?;
        ensure!(
            may_be_spectra || !tableau.is_exponential(),
            "{} needs Fourier transforms: periodic axes whose lengths have no prime factor over 13, and no \
             mask; leave the choice of the solver open",
            settings.method
        );
        let is_spectral =
            may_be_spectra && (tableau.is_exponential() || law.scheme != Scheme::Central);
        // A pass between transforms takes the points of a butterfly, which are no neighbours.
        if is_spectral && law.scheme != Scheme::Central {
            mesh.strip = 1;
        }
        let transform =
            is_spectral.then(|| Transform::new(&mesh, workers.team, if is_cpu { 32 } else { 8 }));
        let machine = Machine::new(
            gpu,
            Discretised::new(law, mesh, transform)?,
            law,
            (tableau, workers),
            settings,
        );
        Ok(Self {
            machine: Rc::new(machine),
            layout: Rc::new(Layout::new(law, grid)),
            coefficients: Tensor::from_f64(gpu, &[law.terms.len()], dtype, &law.coefficients),
            arguments: Arguments::of_law(gpu, law, grid, dtype)?,
            max_steps: settings.max_steps,
        })
    }

    /// The method that it steps by.
    pub fn tableau(&self) -> &'static Tableau {
        self.machine.tableau
    }

    /// Whether it holds the state as spectra.
    pub(super) fn is_spectral(&self) -> bool {
        self.machine.system.transform.is_some()
    }

    /// The same solver with another limit on a job's steps.
    pub fn with_max_steps(&self, max_steps: usize) -> Self {
        Self { max_steps, ..self.clone() }
    }

    /// What the equation reads besides the state.
    pub fn arguments(&self) -> Vec<Argument> {
        let record = &self.machine.record;
        [&record.numbers[..], &record.maps, &record.series].concat()
    }

    /// The law's coefficients, one per term.
    pub fn coefficients(&self) -> &Tensor {
        &self.coefficients
    }

    /// The same solver with other coefficients, which may be on a tape.
    pub fn with_coefficients(&self, coefficients: &Tensor) -> Self {
        assert_eq!(coefficients.shape(), self.coefficients.shape(), "one coefficient per term");
        assert_eq!(coefficients.dtype(), self.coefficients.dtype(), "the coefficients' type");
        Self { coefficients: coefficients.clone(), ..self.clone() }
    }

    /// The same solver with other `values` of an [`Argument`], which may be on a tape.
    pub fn with_argument(&self, argument: Argument, values: &Tensor) -> Self {
        assert_eq!(values.dtype(), self.coefficients.dtype(), "the argument's type");
        let mut solver = self.clone();
        solver.arguments.0.insert(argument, values.clone());
        solver
    }

    /// Advances each of `states`, `[job, space..., field]`. Job j starts at the first time of
    /// `times[j % times.len()]` and has an output at each later one. An output at the first time
    /// itself is the state with the values that its ends must have.
    ///
    /// The result is differentiable in the states, the coefficients and the arguments. The gradient
    /// is that of the steps taken, with their sizes held constant.
    pub fn solve(&self, states: &Tensor, times: &[Vec<f64>]) -> Result<Solution> {
        let (machine, outputs, records) =
            (&self.machine, times[0].len() - 1, self.records(states, times)?);
        let is_traced = records.is_traced();
        let keeps = if is_traced { Kept::Trail } else { Kept::Nothing };
        let wanted = self.wanted(self.coefficients.is_traced(), |own| {
            self.arguments.0.get(&own).map(Tensor::is_traced)
        });
        let mut most = machine.most_jobs(&machine.advance(is_traced), outputs)?;
        if is_traced {
            most = most.min(
                machine
                    .most_jobs(&Task::Adjoint { wanted: wanted.clone(), relays: false }, outputs)?,
            );
        }
        let (mut parts, mut room) = (Vec::new(), machine.gpu.activation_budget() / 4);
        for jobs in batches(states.shape()[0], most) {
            let (records, wanted) = (records.slice(0, jobs), wanted.clone());
            let (mut solution, run) = Run::forward(
                machine,
                &records.detach(),
                [outputs, self.max_steps],
                keeps,
                &mut room,
            )?;
            let shape = records.shape().to_vec();
            // A device that has failed says so at the next read.
            solution.states = solution.states.with_unary_gradient(&records, move |gradient| {
                run.pull_back(&gradient, wanted).unwrap_or_else(|_| gradient.empty_as(&shape))
            });
            parts.push(solution);
        }
        Ok(self.join(parts))
    }

    /// As [`solve`](Self::solve), off the tape, and with the derivative of the outputs along each
    /// of `directions`: `[direction, job, output, space..., field]`, zero for failed jobs.
    pub fn solve_with_tangents(
        &self,
        states: &Tensor,
        times: &[Vec<f64>],
        directions: Directions<'_>,
    ) -> Result<(Solution, Tensor)> {
        let (machine, outputs, records) =
            (&self.machine, times[0].len() - 1, self.records(states, times)?.detach());
        let is_changed = |own| directions.arguments.iter().any(|other| other.0 == own);
        let wanted = self.wanted(directions.coefficients.is_some(), |own| {
            self.arguments.0.get(&own).map(|_| is_changed(own))
        });
        let (task, tangent) = (machine.advance(true), Task::Tangent(wanted));
        let (count, pairs) = (directions.count(), machine.most_jobs(&tangent, outputs)?);
        let (mut parts, mut tangents) = (Vec::new(), Vec::new());
        for jobs in batches(states.shape()[0], pairs.min(machine.most_jobs(&task, outputs)?)) {
            let (mut solution, run) = Run::forward(
                machine,
                &records.slice(0, jobs.clone()),
                [outputs, self.max_steps],
                Kept::Steps,
                &mut 0,
            )?;
            let mut changes = Vec::new();
            for these in batches(count, pairs / jobs.len()) {
                let seeds = self.layout.seeds(
                    &machine.record,
                    (states, &self.arguments),
                    directions,
                    [these.clone(), jobs.clone()],
                    outputs,
                );
                changes.push(run.push_forward(&seeds, &tangent)?.unwrap_or_else(|| {
                    solution.outcomes.fill(Outcome::OutOfSteps);
                    states.full_as(&[&[these.len()], solution.states.shape()].concat(), 0.0)
                }));
            }
            tangents.push(Tensor::concat(&changes, 0));
            parts.push(solution);
        }
        Ok((self.join(parts), self.layout.restore(&Tensor::concat(&tangents, 1))))
    }

    /// An argument that has not been given follows the state, and is wanted as that is.
    fn wanted(&self, coefficients: bool, is_wanted: impl Fn(Argument) -> Option<bool>) -> Wanted {
        Wanted {
            coefficients,
            arguments: self
                .arguments()
                .into_iter()
                .filter(|&own| is_wanted(own).unwrap_or(true))
                .collect(),
        }
    }

    fn records(&self, states: &Tensor, times: &[Vec<f64>]) -> Result<Tensor> {
        assert_eq!(states.dtype(), self.coefficients.dtype(), "states and solver differ in type");
        assert!(times.iter().all(|own| own.len() == times[0].len()), "jobs differ in outputs");
        assert!(
            times[0].len() > 1 && times.iter().all(|own| own.is_sorted()),
            "times must increase"
        );
        self.layout.records(
            &self.machine.record,
            (states, &self.arguments),
            &self.coefficients,
            times,
        )
    }

    fn join(&self, parts: Vec<Solution>) -> Solution {
        let states = parts.iter().map(|part| part.states.clone()).collect_vec();
        Solution {
            states: self.layout.restore(&Tensor::concat(&states, 0)),
            outcomes: parts.iter().flat_map(|part| part.outcomes.clone()).collect(),
            steps: parts.iter().map(|part| part.steps).sum(),
        }
    }
}
