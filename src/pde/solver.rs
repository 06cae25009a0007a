//! The solver: many initial states advanced at once, as one node of the tape.

use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::embedding::Embedding;
use super::lowering::lower;
use super::rounds::{Engine, Keep, Run};
use super::{Law, Tableau};
use crate::data::Grid;
use crate::gpu::Gpu;
use crate::tensor::{DType, Tensor};

/// How steps are taken and controlled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SolverSettings {
    /// The name of a [`Tableau`].
    pub method: String,
    /// The error allowed in a step, relative to the state.
    pub rtol: f64,
    /// The error allowed besides, in the state's units.
    pub atol: f64,
    /// The most steps that a job may try.
    pub max_steps: usize,
    /// If given, each interval takes this many equal steps, whatever their error.
    pub fixed_steps: Option<usize>,
    /// The proportional, integral and derivative gains of the step-size controller.
    pub pid: [f64; 3],
    /// The arithmetic.
    #[serde(skip)]
    pub dtype: DType,
    /// No round of steps begins after this, and unfinished jobs end as [`Outcome::OutOfSteps`].
    #[serde(skip)]
    pub deadline: Option<Instant>,
}

impl Default for SolverSettings {
    fn default() -> Self {
        Self {
            method: "tsit5".to_owned(),
            rtol: 1e-5,
            atol: 1e-6,
            max_steps: 1600,
            fixed_steps: None,
            pid: [0.2, 0.7, 0.0],
            dtype: DType::F32,
            deadline: None,
        }
    }
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It reached its last output time.
    Finished,
    /// Its step size shrank to nothing, or its state was not finite.
    BlownUp,
    /// It used up [`SolverSettings::max_steps`], or met the deadline.
    OutOfSteps,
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

/// Directions in which to differentiate a solution forwards. One left out does not change.
#[derive(Clone, Copy, Default)]
pub struct Directions<'a> {
    /// `[direction, job, space..., field]`
    pub states: Option<&'a Tensor>,
    /// `[direction, term]`
    pub coefficients: Option<&'a Tensor>,
}

/// A law compiled for a grid, with adaptive Runge-Kutta steps on the device.
#[derive(Clone)]
pub struct Solver {
    engine: Rc<Engine>,
    embedding: Rc<Embedding>,
    coefficients: Tensor,
    /// What each coefficient is multiplied by so that the kernels can take the spacing as one.
    per_spacing: Tensor,
    frame_shape: Vec<usize>,
}

impl Solver {
    /// Prepares `law` for the space of `grid`. Both should be in [`Units`](super::Units) that make
    /// the fields about one.
    pub fn new(gpu: &Gpu, law: &Law, grid: &Grid, settings: &SolverSettings) -> Result<Self> {
        let SolverSettings { rtol, atol, dtype, .. } = *settings;
        ensure!(rtol >= 0.0 && atol > 0.0, "tolerances must be positive");
        ensure!(!law.terms.is_empty(), "the equation has no terms");
        ensure!(dtype == DType::F32 || gpu.has_f64(), "{} has no f64", gpu.summary().name);
        let tableau = Tableau::named(&settings.method)?;
        let (spacing, embedding) = (grid.spacing(), Embedding::new(law, grid)?);
        let unit_spacing = Law { coefficients: vec![1.0; law.terms.len()], ..law.clone() }
            .substitute(&|atom| (atom.clone(), atom.per_length(&spacing)));
        let lowered =
            lower(gpu, &embedding.law(&unit_spacing), &embedding.points(), tableau, dtype)?;
        let upload = |values: &[f64]| Tensor::from_f64(gpu, &[values.len()], dtype, values);
        Ok(Self {
            engine: Rc::new(Engine { lowered, settings: settings.clone(), tableau }),
            embedding: Rc::new(embedding),
            coefficients: upload(&law.coefficients),
            per_spacing: upload(&unit_spacing.coefficients),
            frame_shape: [grid.points(), vec![law.fields.len()]].concat(),
        })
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

    /// Advances each of `states`, `[job, space..., field]`. Job j starts at the first time of
    /// `times[j % times.len()]` and has an output at each later one.
    ///
    /// The result is differentiable in the states and the coefficients. The gradient is that of
    /// the steps taken, with their sizes held constant.
    pub fn solve(&self, states: &Tensor, times: &[Vec<f64>]) -> Result<Solution> {
        let coefficients = self.embedding.coefficients(&self.coefficients * &self.per_spacing, 1.0);
        let states = &self.embed(states, times);
        let traced = states.is_traced() || coefficients.is_traced();
        let keep = if traced { Keep::States } else { Keep::Nothing };
        let copies = if traced { self.engine.round_steps(keep) } else { 1 };
        let mut parts = Vec::new();
        for jobs in self.batches(states, copies.max(times[0].len() - 1)) {
            let states = states.slice(0, jobs.clone());
            let (mut solution, run) = self.run(&states, &coefficients, times, jobs, keep)?;
            let inputs = [Some(&states), Some(&coefficients)];
            solution.states = solution.states.with_gradient(&inputs, move |gradient, needed| {
                let (states, coefficients) = run.pull_back(&gradient, needed[1]);
                vec![Some(states), coefficients]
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
        let given = directions.states.or(directions.coefficients).expect("no directions given");
        let count = given.shape()[0];
        let fits = |(tangents, of): (Option<&Tensor>, &Tensor)| {
            let shape = [&[count], of.shape()].concat();
            tangents.is_none_or(|own| (own.shape(), own.dtype()) == (&shape, of.dtype()))
        };
        let pairs = [(directions.states, states), (directions.coefficients, &self.coefficients)];
        assert!(pairs.into_iter().all(fits), "the directions do not fit {states:?}");
        let coefficients =
            self.embedding.coefficients(self.coefficients.detach() * &self.per_spacing, 1.0);
        let states = &self.embed(states, times);
        let coefficient_tangents = match directions.coefficients {
            Some(tangents) => {
                self.embedding.coefficients(tangents.detach() * &self.per_spacing, 0.0)
            }
            None => states.full_as(&[count, coefficients.size()], 0.0),
        };
        let (mut parts, mut tangents) = (Vec::new(), Vec::new());
        for jobs in self.batches(states, count * (times[0].len() - 1)) {
            let states = states.detach().slice(0, jobs.clone());
            let state_tangents = match directions.states {
                Some(tangents) => self
                    .embedding
                    .embed(&tangents.detach().slice(1, jobs.clone()), None)
                    .duplicate(),
                None => states.full_as(&[&[count], states.shape()].concat(), 0.0),
            };
            let (mut solution, run) = self.run(&states, &coefficients, times, jobs, Keep::Steps)?;
            let pushed = run.push_forward(&state_tangents, &coefficient_tangents)?;
            tangents.push(pushed.unwrap_or_else(|| {
                solution.outcomes.fill(Outcome::OutOfSteps);
                states.full_as(&[&[count], solution.states.shape()].concat(), 0.0)
            }));
            parts.push(solution);
        }
        Ok((self.join(parts), self.embedding.extract(Tensor::concat(&tangents, 1))))
    }

    fn embed(&self, states: &Tensor, times: &[Vec<f64>]) -> Tensor {
        assert_eq!(states.shape()[1..], self.frame_shape, "states do not fit the solver's grid");
        assert_eq!(states.dtype(), self.coefficients.dtype(), "states and solver differ in type");
        assert!(times.iter().all(|own| own.len() == times[0].len()), "jobs differ in outputs");
        let starts = times.iter().cycle().take(states.shape()[0]).map(|times| times[0]);
        self.embedding.embed(states, Some(&Vec::from_iter(starts)))
    }

    fn join(&self, parts: Vec<Solution>) -> Solution {
        let states = Vec::from_iter(parts.iter().map(|part| part.states.clone()));
        Solution {
            states: self.embedding.extract(Tensor::concat(&states, 0)),
            outcomes: parts.iter().flat_map(|part| part.outcomes.clone()).collect(),
            steps: parts.iter().map(|part| part.steps).sum(),
        }
    }

    /// Splits the jobs so that `copies` of each batch's states, or its steps, fit one buffer.
    fn batches(
        &self,
        states: &Tensor,
        copies: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let jobs = states.shape()[0];
        let job_values =
            (copies * states.size() / jobs).max(2 * self.engine.round_steps(Keep::Steps));
        let job_bytes = job_values * states.dtype().bytes();
        let room = states.gpu().max_binding().min(states.gpu().activation_budget() / 8);
        let most = (room / job_bytes).max(1);
        let size = jobs.div_ceil(jobs.div_ceil(most));
        (0..jobs).step_by(size).map(move |first| first..jobs.min(first + size))
    }

    fn run(
        &self,
        states: &Tensor,
        coefficients: &Tensor,
        times: &[Vec<f64>],
        jobs: Range<usize>,
        keep: Keep,
    ) -> Result<(Solution, Run)> {
        let differentiable = !self.engine.tableau.is_implicit();
        ensure!(keep == Keep::Nothing || differentiable, "derivatives need an explicit solver");
        let shape = [jobs.len(), times[0].len() - 1];
        // Differences are taken in f64, so late starts lose nothing.
        let rows = jobs.flat_map(|job| times[job % times.len()].windows(2));
        let intervals: Vec<f64> = rows.map(|pair| pair[1] - pair[0]).collect();
        assert!(shape[1] > 0 && intervals.iter().all(|&gap| gap > 0.0), "times must increase");
        let intervals = Tensor::from_f64(states.gpu(), &shape, states.dtype(), &intervals);
        Run::forward(self.engine.clone(), states, coefficients.detach(), intervals, keep)
    }
}
