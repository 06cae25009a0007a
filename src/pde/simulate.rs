//! Integrates a law from the first frame of a dataset over its times.

use anyhow::{Result, ensure};
use itertools::izip;

use super::{Law, Outcome, Solution, Solver, SolverSettings, Units};
use crate::data::{Dataset, Grid};
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::tensor::{DType, Tensor};

/// The values of the states that are solved at once.
const BATCH_VALUES: usize = 1 << 20;
/// The most steps from one frame to the next.
const MAX_STEPS: usize = 2_000_000;
/// The tolerance by default, and the least before the error estimate is mostly rounding.
const F32_RTOL: [f64; 2] = [5e-7, 2e-7];
const F64_RTOL: [f64; 2] = [1e-10, 1e-15];

/// How to simulate.
#[derive(Clone, Debug, Default)]
pub struct SimulateOptions {
    /// The error allowed in a step, relative to the state.
    pub rtol: Option<f64>,
    /// The error allowed besides, in the data's units. By default `rtol` times each field's size.
    pub atol: Option<f64>,
    /// The name of a [`Tableau`](super::Tableau). By default an explicit one, which gives way to an
    /// implicit one if the equation proves stiff.
    pub method: Option<String>,
    /// The arithmetic: by default f32, unless `rtol` needs f64 and the device has it.
    pub dtype: Option<DType>,
}

/// What [`simulate`] returns.
pub struct Simulation {
    /// The trajectories. One that failed is NaN from the first frame that it did not reach.
    pub data: Dataset,
    /// How each ended.
    pub outcomes: Vec<Outcome>,
}

impl Simulation {
    /// How many trajectories ended with `outcome`.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.iter().filter(|&&other| other == outcome).count()
    }
}

impl SimulateOptions {
    /// The arithmetic that these options lead to on `gpu`.
    pub fn dtype_on(&self, gpu: &Gpu) -> DType {
        let needs_f64 = self.rtol.is_some_and(|rtol| rtol < F32_RTOL[1]);
        self.dtype.unwrap_or(if needs_f64 && gpu.has_f64() { DType::F64 } else { DType::F32 })
    }

    fn settings(&self, dtype: DType, units: &Units, progress: &dyn Progress) -> SolverSettings {
        let ([usual, floor], method) = match dtype {
            DType::F32 => (F32_RTOL, "tsit5"),
            DType::F64 => (F64_RTOL, "dopri8"),
        };
        let largest = units.fields.iter().copied().fold(0.0, f64::max);
        let rtol = self.rtol.unwrap_or(usual);
        let atol = self.atol.map_or(rtol, |atol| atol / largest);
        if rtol < floor {
            progress.note(&format!("{dtype:?} cannot give rtol {rtol:e}; using {floor:e}"));
        }
        SolverSettings {
            method: self.method.clone().unwrap_or(method.to_owned()),
            rtol: rtol.max(floor),
            atol: atol.max(floor / 2.0),
            max_steps: MAX_STEPS,
            dtype,
            ..Default::default()
        }
    }
}

/// Finds out whether an equation is stiff by racing an explicit method against an implicit one:
/// they take turns under a step limit that grows, and the first to finish goes first from then on.
struct Race<'a> {
    gpu: &'a Gpu,
    law: Law,
    grid: Grid,
    /// Each method with its step limit, the leader first. A method that was asked for runs alone.
    runners: Vec<SolverSettings>,
    progress: &'a dyn Progress,
}

impl Race<'_> {
    /// About how many explicit steps cost as much as a stiff implicit one.
    const HANDICAP: usize = 200;

    fn add_implicit_rival(&mut self) {
        // A step on a line costs far less than one on a plane.
        let max_steps = if self.grid.space.len() == 1 { 64_000 } else { 8_000 };
        self.runners[0].max_steps = max_steps;
        let (method, max_steps) = ("kvaerno5".to_owned(), max_steps / Self::HANDICAP);
        self.runners.push(SolverSettings { method, max_steps, ..self.runners[0].clone() });
    }

    fn advance(&mut self, states: &Tensor, frame: usize) -> Result<Solution> {
        let times = [self.grid.times[frame - 1..=frame].to_vec()];
        let mut best: Option<Solution> = None;
        loop {
            let mut hopeful = false;
            for place in 0..self.runners.len() {
                let settings = &mut self.runners[place];
                let solution = Solver::new(self.gpu, &self.law, &self.grid, settings)?
                    .solve(states, &times)?;
                // Blowing up is the equation's doing, and no other method would mend it.
                if !solution.outcomes.contains(&Outcome::OutOfSteps) {
                    if place > 0 {
                        self.progress.note(&format!("switching to the solver {}", settings.method));
                    }
                    self.runners.swap(0, place);
                    return Ok(solution);
                }
                hopeful |= place == 0 && settings.max_steps < MAX_STEPS;
                settings.max_steps = (4 * settings.max_steps).min(MAX_STEPS);
                best = best.into_iter().chain([solution]).min_by_key(Solution::failures);
            }
            if let Some(solution) = best.take_if(|_| !hopeful) {
                return Ok(solution);
            }
        }
    }
}

/// Advances the first frame of each trajectory of `start` to each of its later times.
pub fn simulate(
    gpu: &Gpu,
    law: &Law,
    start: &Dataset,
    options: &SimulateOptions,
    progress: &dyn Progress,
) -> Result<Simulation> {
    simulate_some(gpu, law, start, 0..start.samples(), options, progress)
}

/// Only the trajectories `own`, in the units that suit all of them.
pub(super) fn simulate_some(
    gpu: &Gpu,
    law: &Law,
    start: &Dataset,
    own: std::ops::Range<usize>,
    options: &SimulateOptions,
    progress: &dyn Progress,
) -> Result<Simulation> {
    let (samples, frames) = (start.samples(), start.grid.times.len());
    ensure!(frames > 1, "the data has only one time, so there is none to advance to");
    let firsts: Vec<f64> =
        (0..samples).flat_map(|sample| start.frame(sample, 0)).copied().collect();
    ensure!(firsts.iter().all(|value| value.is_finite()), "the data's first frame is incomplete");

    // Later frames may be placeholders, so they have no say in the units.
    let first_grid = Grid { times: vec![0.0], ..start.grid.clone() };
    let firsts = Dataset::new(first_grid, start.fields.clone(), firsts);
    let (law, units) = (law.for_data(&firsts)?, Units::new(&start.grid, &firsts.moments()));
    let dtype = options.dtype_on(gpu);
    let runners = vec![options.settings(dtype, &units, progress)];
    let mut race =
        Race { gpu, law: units.law(&law), grid: units.grid(&start.grid), runners, progress };
    if options.method.is_none() {
        race.add_implicit_rival();
    }

    let frame_size = start.frame(0, 0).len();
    let place = |sample: usize, frame: usize| {
        let first = (sample * frames + frame) * frame_size;
        first..first + frame_size
    };
    let batch = (BATCH_VALUES.min(gpu.max_binding() / dtype.bytes()) / frame_size).max(1);
    let samples = own.len();
    let mut values = vec![f64::NAN; samples * frames * frame_size];
    let mut outcomes = vec![Outcome::Finished; samples];
    for first in (0..samples).step_by(batch) {
        let these = first..samples.min(first + batch);
        for sample in these.clone() {
            values[place(sample, 0)].copy_from_slice(start.frame(own.start + sample, 0));
        }
        // A frame at a time, so that progress shows and the step limit holds for each interval.
        for frame in 1..frames {
            let alive = Vec::from_iter(these.clone().filter(|&i| outcomes[i] == Outcome::Finished));
            if alive.is_empty() {
                break;
            }
            let states = Vec::from_iter(
                alive.iter().flat_map(|&i| units.values(&values[place(i, frame - 1)])),
            );
            let shape = [&[alive.len()], start.frame_shape()].concat();
            let solution = race.advance(&Tensor::from_f64(gpu, &shape, dtype, &states), frame)?;
            let reached = units.inverse().values(&solution.states.read_f64()?);
            for (sample, state, outcome) in
                izip!(alive, reached.chunks(frame_size), solution.outcomes)
            {
                outcomes[sample] = outcome;
                if outcome == Outcome::Finished {
                    values[place(sample, frame)].copy_from_slice(state);
                }
            }
            let done = first as f64 + (these.len() * frame) as f64 / (frames - 1) as f64;
            progress.update("simulating", done / samples as f64);
        }
    }
    let data = start.like(start.grid.clone(), values);
    Ok(Simulation { data, outcomes })
}
