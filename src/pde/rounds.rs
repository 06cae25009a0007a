//! Runs the solver's kernels in rounds of a bounded number of steps, and replays the rounds for
//! derivatives.
//!
//! A round is one launch and one small read. For a gradient, a round keeps its step sizes and the
//! state that it began from. The states in between, the trail, are kept only for the last round
//! and recomputed for the others, so memory grows with the root of the number of steps.

use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;

use super::lowering::{Kernel, Lowered};
use super::{Outcome, Solution, SolverSettings, Tableau};
use crate::gpu::Launch;
use crate::tensor::{DType, Tensor};

/// The words of the shader's `Control`, and those that the host reads.
type Control = [u32; 8];
const STATUS: usize = 0;
const TRIED: usize = 3;
const LOGGED: usize = 4;
const RUNNING: u32 = 0;

/// The most operations of one job in one round, which no dispatch can be cut below.
const ROUND_WORK: usize = 400_000_000;

/// The memory for states being worked on, on a CPU adapter and on a GPU.
const SCRATCH_BYTES: [usize; 2] = [64 << 20, 1 << 30];

/// What a run records for derivatives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    Nothing,
    /// Enough for tangents.
    Steps,
    /// Enough for gradients.
    States,
}

pub(super) struct Engine {
    pub lowered: Lowered,
    pub settings: SolverSettings,
    pub tableau: &'static Tableau,
}

impl Engine {
    fn is_late(&self) -> bool {
        self.settings.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn round_steps(&self, keep: Keep) -> usize {
        let wanted = match keep {
            Keep::Nothing => 2048,
            Keep::Steps | Keep::States => {
                (2 * self.settings.max_steps.isqrt()).min(256).min(self.settings.max_steps)
            }
        };
        wanted.min(ROUND_WORK / self.lowered.step_work).clamp(1, self.lowered.most_steps)
    }
}

struct Round {
    /// The states and controllers as the round began.
    start: [Tensor; 2],
    steps: Tensor,
    step_counts: Vec<f64>,
}

/// One batch of jobs, solved.
pub(super) struct Run {
    engine: Rc<Engine>,
    keep: Keep,
    coefficients: Tensor,
    intervals: Tensor,
    output_shape: Vec<usize>,
    rounds: Vec<Round>,
    trail: Option<Tensor>,
}

impl Run {
    pub fn forward(
        engine: Rc<Engine>,
        start: &Tensor,
        coefficients: Tensor,
        intervals: Tensor,
        keep: Keep,
    ) -> Result<(Solution, Self)> {
        let (gpu, jobs, frame) = (start.gpu(), start.shape()[0], &start.shape()[1..]);
        let round_steps = engine.round_steps(keep);
        let trail =
            (keep == Keep::States).then(|| start.empty_as(&[&[jobs, round_steps], frame].concat()));
        let output_shape = [intervals.shape(), frame].concat();
        let outputs = start.full_as(&output_shape, 0.0);
        let mut run =
            Self { engine, keep, coefficients, intervals, output_shape, rounds: Vec::new(), trail };

        let mut controls: Vec<Control> = vec![Control::default(); jobs];
        let upload = |controls: &[Control]| {
            Tensor::from_bytes(gpu, &[jobs, 8], DType::F32, bytemuck::cast_slice(controls))
        };
        let mut states = start.detach();
        while controls.iter().any(|control| control[STATUS] == RUNNING) && !run.engine.is_late() {
            let (next, next_controls) = (states.duplicate(), upload(&controls));
            let steps = (keep != Keep::Nothing).then(|| start.empty_as(&[jobs, round_steps, 2]));
            run.advance(&next, &next_controls, &outputs, steps.as_ref());
            let before = std::mem::replace(&mut controls, gpu.read(next_controls.as_ref())?);
            if let Some(steps) = steps {
                let step_counts = controls.iter().map(|control| control[LOGGED].into()).collect();
                run.rounds.push(Round { start: [states, upload(&before)], steps, step_counts });
            }
            states = next;
        }

        let outcome = |control: &Control| match control[STATUS] {
            1 => Outcome::Finished,
            2 => Outcome::BlownUp,
            _ => Outcome::OutOfSteps,
        };
        let outcomes: Vec<Outcome> = controls.iter().map(outcome).collect();
        for job in (0..jobs).filter(|&job| outcomes[job] != Outcome::Finished) {
            run.rounds.iter_mut().for_each(|round| round.step_counts[job] = 0.0);
        }
        let solution = Solution {
            states: outputs,
            outcomes,
            steps: controls.iter().map(|control| control[TRIED] as usize).sum(),
        };
        Ok((solution, run))
    }

    fn jobs(&self) -> usize {
        self.output_shape[0]
    }

    /// A launch of `groups` workgroups, with the scratch memory that they need.
    fn launch(&self, kernel: Kernel, flags: &[(&str, bool)], groups: usize) -> Launch {
        let (gpu, (shader, slots)) =
            (self.intervals.gpu(), self.engine.lowered.shader(kernel, flags));
        let mut launch = gpu.launch_own(shader);
        if let Some(slots) = slots {
            let values = slots * self.output_shape[2..].iter().product::<usize>();
            let room = SCRATCH_BYTES[usize::from(!gpu.summary().is_cpu)].min(gpu.max_binding());
            let at_once = (room / (values * self.intervals.dtype().bytes())).clamp(1, groups);
            launch = launch
                .bind("scratch", &self.intervals.empty_as(&[at_once, values]))
                .at_most(at_once);
        }
        let SolverSettings { rtol, atol, max_steps, fixed_steps, pid: [p, i, d], .. } =
            self.engine.settings;
        launch
            .bind("coefficients", &self.coefficients)
            .set("jobs", self.jobs())
            .set("outputs", self.output_shape[1])
            .set("round_steps", self.engine.round_steps(self.keep))
            .set("max_steps", max_steps)
            .set("fixed_steps", fixed_steps.unwrap_or(0))
            .set("rtol", rtol)
            .set("atol", atol)
            .set(
                "exponents",
                [p + i + d, -p - 2.0 * d, d].map(|x| x / self.engine.tableau.order as f64),
            )
    }

    fn advance(
        &self,
        states: &Tensor,
        controls: &Tensor,
        outputs: &Tensor,
        steps: Option<&Tensor>,
    ) {
        let flags = [("keeps_steps", steps.is_some()), ("keeps_trail", self.trail.is_some())];
        self.launch(Kernel::Advance, &flags, self.jobs())
            .bind("intervals", &self.intervals)
            .bind("states", states)
            .bind("controls", controls)
            .bind("outputs", outputs)
            .bind_some("steps", steps)
            .bind_some("trail", self.trail.as_ref())
            .work(self.jobs() * self.engine.round_steps(self.keep) * self.engine.lowered.step_work)
            .groups(self.jobs());
    }

    /// A launch that goes over the accepted steps of `round`, `passes` times for each job.
    fn replay(
        &self,
        kernel: Kernel,
        flags: &[(&str, bool)],
        round: &Round,
        passes: usize,
    ) -> Launch {
        let Round { steps, step_counts, .. } = round;
        let total = step_counts.iter().sum::<f64>() as usize;
        self.launch(kernel, flags, passes * self.jobs())
            .bind("steps", steps)
            .bind(
                "step_counts",
                &Tensor::from_f64(steps.gpu(), &[self.jobs()], steps.dtype(), step_counts),
            )
            .work(3 * passes * total * self.engine.lowered.step_work)
    }

    /// The gradient in the initial states, and in the coefficients if wanted.
    pub fn pull_back(self, gradient: &Tensor, coefficients: bool) -> (Tensor, Option<Tensor>) {
        let shape = [&[self.jobs()], &self.output_shape[2..]].concat();
        let state_gradient = gradient.full_as(&shape, 0.0);
        let terms = self.coefficients.size();
        let parts = coefficients.then(|| gradient.full_as(&[self.jobs(), terms], 0.0));
        for (back, round) in self.rounds.iter().rev().enumerate() {
            if round.step_counts.iter().all(|&count| count == 0.0) {
                continue;
            }
            if back > 0 {
                // The same kernel from the same start takes the same steps, and lays their trail.
                let [states, controls] = &round.start;
                let unused = gradient.empty_as(&self.output_shape);
                self.advance(&states.duplicate(), controls, &unused, Some(&round.steps));
            }
            self.replay(Kernel::Adjoint, &[("coefficient_gradient", coefficients)], round, 1)
                .bind_some("trail", self.trail.as_ref())
                .bind("output_gradient", gradient)
                .bind("state_gradient", &state_gradient)
                .bind_some("coefficient_parts", parts.as_ref())
                .groups(self.jobs());
        }
        (state_gradient, parts.map(|parts| parts.sum_to(&[terms])))
    }

    /// The tangents of the outputs. `state_tangents` is used up as working memory. There are none
    /// if the deadline comes first.
    pub fn push_forward(
        &self,
        state_tangents: &Tensor,
        coefficient_tangents: &Tensor,
    ) -> Result<Option<Tensor>> {
        let directions = state_tangents.shape()[0];
        let outputs =
            state_tangents.full_as(&[&[directions], &self.output_shape[..]].concat(), 0.0);
        for round in &self.rounds {
            // Launches are only queued, so the clock says nothing until the last one is done.
            if self.engine.settings.deadline.is_some() {
                outputs.gpu().wait()?;
            }
            if self.engine.is_late() {
                return Ok(None);
            }
            self.replay(Kernel::Tangent, &[], round, directions)
                .bind("states", &round.start[0])
                .bind("coefficient_tangents", coefficient_tangents)
                .bind("state_tangents", state_tangents)
                .bind("output_tangents", &outputs)
                .groups(directions * self.jobs());
        }
        Ok(Some(outputs))
    }
}
