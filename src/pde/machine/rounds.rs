//! Runs programs on a batch of jobs.
//!
//! For derivatives the steps are logged, in rounds of a bounded number. A gradient also needs the
//! state before each step, the trail. Rounds keep theirs while there is room, and later ones only
//! their first state, from which the adjoint lays it again.

use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use itertools::Itertools;

use super::code::UNIT_WORK;
use super::encoding::Program;
use super::{Machine, Task, Wanted};
use crate::gpu::Launch;
use crate::ops::MOST_ITERATIONS;
use crate::pde::{Outcome, Solution, SolverSettings};
use crate::tensor::{DType, Tensor};

/// The words of the shader's `Control`, and those that the host reads.
type Control = [u32; 64];
const STATUS: usize = 0;
const TRIED: usize = 1;
const RUNNING: u32 = 0;
const FINISHED: u32 = 1;
const BLOWN_UP: u32 = 2;
const PAUSED: u32 = 4;

/// The most operations of one workgroup in a dispatch.
const DISPATCH_WORK: usize = 400_000_000;
/// The scratch of a batch, on a CPU adapter and on a GPU.
const SCRATCH_BYTES: [usize; 2] = [48 << 20, 1 << 30];
/// The most steps of a round, and the numbers of a job's trail that it should not outgrow.
const ROUND_STEPS: usize = 256;
const ROUND_TRAIL: usize = 1 << 18;

/// A program with the memory of its jobs.
struct Session<'a> {
    machine: &'a Machine,
    launch: Launch,
    controls: Tensor,
    jobs: usize,
    dispatches: usize,
    rounds: usize,
}

impl<'a> Session<'a> {
    /// Each job has a row of `given` and of `results`. It starts unless it has `failed`.
    fn new(
        machine: &'a Machine,
        program: &Program,
        [given, results]: [&Tensor; 2],
        outputs: usize,
        failed: &[bool],
    ) -> Self {
        let (gpu, jobs, workers) = (&machine.gpu, given.shape()[0], machine.workers);
        let mut controls: Vec<Control> = vec![[0; 64]; 2 * jobs];
        for (control, _) in controls.iter_mut().zip(failed.iter().cycle()).filter(|own| *own.1) {
            control[STATUS] = BLOWN_UP;
        }
        let controls =
            Tensor::from_bytes(gpu, &[2 * jobs, 64], DType::F32, bytemuck::cast_slice(&controls));
        let most = if gpu.limits_loops() {
            MOST_ITERATIONS.saturating_sub(program.dearest) / 2
        } else {
            usize::MAX
        };
        let budget = if workers.crew > 1 {
            1
        } else {
            (DISPATCH_WORK / (UNIT_WORK * workers.team)).min(most).max(1)
        };
        let SolverSettings { rtol, atol, fixed_steps, pid: [p, i, d], .. } = machine.settings;
        let mut launch = gpu.launch_own(program.shader.clone());
        for bank in 0..program.banks {
            let scratch = given.empty_as(&[jobs, program.bank_size]);
            launch = launch
                .bind(&format!("scratch{bank}"), &scratch)
                .bind(&format!("scratch_pairs{bank}"), &scratch);
        }
        let launch = launch
            .bind("program", &program.words)
            .bind("tables", &program.tables)
            .bind("table_pairs", &program.tables)
            .bind("controls", &controls)
            .bind("given", given)
            .bind("results", results)
            // A round may bind its own.
            .bind("journal", &given.empty_as(&[4]))
            .bind("trail", &given.empty_as(&[4]))
            .set("jobs", jobs)
            .set("budget", budget)
            .set("scratch_size", program.bank_size)
            .set("given_size", given.size() / jobs)
            .set("seeds", machine.record.size(outputs))
            .set("result_size", results.size() / jobs)
            .set("outputs", outputs)
            .set("fixed_steps", fixed_steps.unwrap_or(0))
            .set("rtol", rtol)
            .set("atol", atol)
            .set(
                "exponents",
                [p + i + d, -p - 2.0 * d, d].map(|x| x / machine.tableau.error_order() as f64),
            )
            .work(jobs * workers.crew * workers.team * UNIT_WORK * (budget + program.dearest));
        Self { machine, launch, controls, jobs, dispatches: 0, rounds: 0 }
    }

    /// Runs until every job has paused or ended, or it is too late for any but an adjoint.
    fn round(&mut self, round: Option<&Round>, is_timed: bool) -> Result<Vec<Control>> {
        let (Machine { gpu, settings, workers, .. }, mut launch) =
            (self.machine, self.launch.clone());
        if let Some(Round { journal, trail, lays }) = round {
            launch = launch
                .bind("journal", journal)
                .bind_some("trail", trail.as_ref())
                .set("logs", journal.shape()[0])
                .set("round_steps", journal.shape()[1] - 1)
                .set("lays", usize::from(*lays));
        }
        let launch = launch.set("round", self.rounds);
        self.rounds += 1;
        let mut at_once = if workers.crew > 1 { 32 } else { 1 };
        let most = 8 * at_once;
        loop {
            for _ in 0..at_once {
                launch.clone().set("parity", self.dispatches % 2).groups(self.jobs * workers.crew);
                self.dispatches += 1;
            }
            let both: Vec<Control> = gpu.read(self.controls.as_ref())?;
            let controls = both[self.dispatches % 2 * self.jobs..][..self.jobs].to_vec();
            let is_late = is_timed && settings.deadline.is_some_and(|own| Instant::now() >= own);
            if is_late || controls.iter().all(|own| own[STATUS] != RUNNING) {
                return Ok(controls);
            }
            at_once = most.min(2 * at_once);
        }
    }
}

#[derive(Clone)]
struct Round {
    /// `[job, 1 + step, 4]`
    journal: Tensor,
    /// `[job, step, state]`. Between programs it has only one step, if the next one `lays` the rest.
    trail: Option<Tensor>,
    lays: bool,
}

impl Machine {
    fn trail_size(&self) -> usize {
        self.record.fields * self.state_size()
    }

    /// It is short for a job with few outputs, of which there are usually many.
    fn round_steps(&self, outputs: usize) -> usize {
        let fits = self.gpu.max_binding() / self.settings.dtype.bytes() / self.trail_size();
        let wanted = (32 + 8 * outputs).min((ROUND_TRAIL / self.trail_size()).max(16));
        wanted.min(ROUND_STEPS).min(self.settings.max_steps).min(fits).max(1)
    }

    /// The most jobs that one batch of `task` can have, with so many `outputs`.
    pub fn most_jobs(&self, task: &Task, outputs: usize) -> Result<usize> {
        let (program, bytes) = (self.program(task)?, self.settings.dtype.bytes());
        let trail = if matches!(task, Task::Adjoint { .. }) {
            self.round_steps(outputs) * self.trail_size()
        } else {
            0
        };
        let rows =
            2 * self.record.size(outputs) + outputs * self.record.points * self.record.fields;
        let sums = usize::from(program.has_sums)
            * self.workers.crew
            * self.workers.team
            * self.record.scalars();
        let largest = trail.max(rows + sums).max(program.bank_size).max(4 * (ROUND_STEPS + 1));
        let room = self.gpu.max_binding().min(self.gpu.activation_budget() / 8);
        let scratch = SCRATCH_BYTES[usize::from(!self.gpu.summary().is_cpu)]
            / (program.banks * program.bank_size * bytes);
        // Each core needs jobs of its own, unless they share one.
        let fewest = if self.workers.crew > 1 { 1 } else { 4 * rayon::current_num_threads() };
        Ok((room / (largest * bytes)).min(scratch.max(fewest)).max(1))
    }
}

/// What a run keeps for derivatives: the sizes of its steps for tangents, and the trail too for a gradient.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Nothing,
    Steps,
    Trail,
}

/// One batch of jobs, solved.
pub struct Run {
    machine: Rc<Machine>,
    records: Tensor,
    outputs: usize,
    rounds: Vec<Round>,
    failed: Vec<bool>,
}

impl Run {
    /// Advances each row of `records`. The solution's states are `[job, output, point x field]`.
    /// Trails take from the `room` that is left for them, in bytes.
    pub fn forward(
        machine: &Rc<Machine>,
        records: &Tensor,
        [outputs, max_steps]: [usize; 2],
        keeps: Kept,
        room: &mut usize,
    ) -> Result<(Solution, Self)> {
        let (logs, lays) = (keeps != Kept::Nothing, keeps == Kept::Trail);
        let (jobs, steps, record) =
            (records.shape()[0], machine.round_steps(outputs), &machine.record);
        let states = records.full_as(&[jobs, outputs, record.points * record.fields], 0.0);
        let mut session = Session::new(
            machine,
            &*machine.program(&machine.advance(logs))?,
            [records, &states],
            outputs,
            &[],
        );
        session.launch = session.launch.set("max_steps", max_steps);
        let mut rounds = Vec::new();
        let controls = loop {
            let mut round = logs.then(|| Round {
                journal: Tensor::full(&machine.gpu, &[jobs, 1 + steps, 4], DType::F32, 0.0),
                trail: lays.then(|| records.empty_as(&[jobs, steps, machine.trail_size()])),
                lays,
            });
            let controls = session.round(round.as_ref(), true)?;
            if let Some(Round { trail: Some(trail), lays, .. }) = &mut round {
                match room.checked_sub(trail.size() * trail.dtype().bytes()) {
                    Some(left) => (*room, *lays) = (left, false),
                    None => *trail = trail.slice(1, 0..1),
                }
            }
            rounds.extend(round);
            let statuses = controls.iter().map(|own| own[STATUS]).collect_vec();
            let is_late = machine.settings.deadline.is_some_and(|own| Instant::now() >= own);
            if is_late || !statuses.contains(&PAUSED) {
                break controls;
            }
        };
        let outcome = |control: &Control| match control[STATUS] {
            FINISHED => Outcome::Finished,
            BLOWN_UP => Outcome::BlownUp,
            _ => Outcome::OutOfSteps,
        };
        let outcomes = controls.iter().map(outcome).collect_vec();
        let failed = outcomes.iter().map(|&own| own != Outcome::Finished).collect();
        let solution = Solution {
            states,
            outcomes,
            steps: controls.iter().map(|own| own[TRIED] as usize).sum(),
        };
        Ok((
            solution,
            Self { machine: machine.clone(), records: records.detach(), outputs, rounds, failed },
        ))
    }

    /// The gradient in the records, given that in the states.
    pub fn pull_back(mut self, gradient: &Tensor, wanted: Wanted) -> Result<Tensor> {
        let (machine, [jobs, size]) = (&*self.machine, self.records.dims());
        let (program, scalars) = (
            machine.program(&Task::Adjoint {
                wanted,
                relays: self.rounds.iter().any(|own| own.lays),
            })?,
            machine.record.scalars(),
        );
        let given = Tensor::concat(
            &[self.records.clone(), gradient.reshape(&[jobs, gradient.size() / jobs])],
            1,
        );
        let parts = usize::from(program.has_sums) * machine.workers.crew * machine.workers.team;
        let results = given.full_as(&[jobs, size + parts * scalars], 0.0);
        let mut session =
            Session::new(machine, &program, [&given, &results], self.outputs, &self.failed);
        while let Some(mut round) = self.rounds.pop() {
            let later = round.journal.shape()[1] - 2;
            round.trail =
                round.trail.map(|own| if round.lays { own.pad(1, 0, later) } else { own });
            session.round(Some(&round), false)?;
        }
        if parts == 0 {
            return Ok(results);
        }
        let sums = results
            .slice(1, size..size + parts * scalars)
            .reshape(&[jobs, parts, scalars])
            .sum_to(&[jobs, 1, scalars]);
        Ok(Tensor::concat(&[sums.reshape(&[jobs, scalars]), results.slice(1, scalars..size)], 1))
    }

    /// The states' changes `[direction, job, ...]` when the records change by `seeds`, which are
    /// `[direction, job, record]`. There are none if the deadline comes first.
    pub fn push_forward(&self, seeds: &Tensor, task: &Task) -> Result<Option<Tensor>> {
        let (machine, [directions, jobs, size]) = (&*self.machine, seeds.dims());
        let given = Tensor::concat(&[self.records.broadcast(seeds.shape()), seeds.clone()], 2)
            .reshape(&[directions * jobs, 2 * size]);
        let results = given.full_as(
            &[directions, jobs, self.outputs, machine.record.points * machine.record.fields],
            0.0,
        );
        let mut session = Session::new(
            machine,
            &*machine.program(task)?,
            [&given, &results],
            self.outputs,
            &self.failed,
        );
        for round in &self.rounds {
            if session.round(Some(round), true)?.iter().any(|own| own[STATUS] == RUNNING) {
                return Ok(None);
            }
        }
        Ok(Some(results))
    }
}
