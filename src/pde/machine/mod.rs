//! Writes the programs that `solver/machine.wgsl` runs, and runs them.
//!
//! A graph is scheduled into passes over the grid, a step's stages are strung together from those,
//! and a program loops over steps. Its values are then given slots, and it is encoded as words.

mod advance;
mod code;
mod encoding;
mod implicit;
mod operators;
mod passes;
mod record;
mod replay;
mod resident;
mod rounds;
mod schedule;
mod stages;
mod waves;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;

use super::space::Discretised;
use super::time::Step;
use super::{Argument, Law, Parameter, Per, SolverSettings, Tableau};
use crate::gpu::{Gpu, Tiling};
use code::Code;
use encoding::Program;
pub(super) use record::Record;
pub(super) use rounds::{Kept, Run};

/// A grid of more cells than this is shared by several workgroups, on a CPU adapter and on a GPU.
const MOST_CELLS_ALONE: [usize; 2] = [100_000, 1 << 14];

/// What a derivative is taken in, besides the state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    pub coefficients: bool,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Task {
    /// It may be able to log its steps, and to lay the trail of their states.
    Advance {
        logs: bool,
    },
    Tangent(Wanted),
    /// It may have to lay trails again.
    Adjoint {
        wanted: Wanted,
        relays: bool,
    },
}

/// The invocations of a workgroup, and the workgroups of a job.
#[derive(Clone, Copy)]
pub(super) struct Workers {
    pub team: usize,
    pub crew: usize,
}

impl Workers {
    /// They depend on the grid alone, so that a job's result does not depend on its batch.
    pub fn new(gpu: &Gpu, cells: usize, crew: Option<usize>) -> Self {
        let is_cpu = gpu.tiling() == Tiling::Registers;
        let is_alone = cells <= MOST_CELLS_ALONE[usize::from(!is_cpu)];
        let (team, many) = match is_cpu {
            true => (gpu.lanes(), (cells >> 14).max(32)),
            false => {
                (cells.div_ceil(2).next_power_of_two().clamp(32, 256), (cells >> 10).min(2048))
            }
        };
        Self { team, crew: crew.unwrap_or(if is_alone { 1 } else { many }) }
    }
}

/// A discretised law with its method.
pub(super) struct Machine {
    pub gpu: Gpu,
    pub system: Discretised,
    pub record: Record,
    pub settings: SolverSettings,
    pub tableau: &'static Tableau,
    steps: Vec<Step>,
    /// Whether steps are held within their `reach`, by an estimate of the spectral radius.
    stays_stable: bool,
    workers: Workers,
    programs: RefCell<HashMap<Task, Rc<Program>>>,
}

impl Machine {
    pub fn new(
        gpu: &Gpu,
        system: Discretised,
        law: &Law,
        (tableau, workers): (&'static Tableau, Workers),
        settings: &SolverSettings,
    ) -> Self {
        // Error control alone keeps the shortest waves at the edge of stability. They are then as small
        // as the tolerance, but their derivatives in a parameter are not. Exponential steps are exact
        // in a linear term, unless a map multiplies it.
        let is_sensitive =
            |(_, own): (_, &Parameter)| own.per == Per::Point || !tableau.is_exponential();
        Self {
            gpu: gpu.clone(),
            stays_stable: !tableau.stages.is_empty()
                || (tableau.reach > 0.0 && law.parameters().any(is_sensitive)),
            record: Record::new(&system, law.terms.len()),
            steps: Step::variants(tableau, system.transform.is_some()),
            settings: settings.clone(),
            programs: RefCell::default(),
            system,
            tableau,
            workers,
        }
    }

    /// The numbers in a slot that hold one field's state.
    fn state_size(&self) -> usize {
        self.system.transform.as_ref().map_or(self.system.mesh.cells(), |own| 2 * own.modes())
    }

    /// One program serves with and without a log, which saves compiling a second. A large grid may need
    /// the log's bindings for its scratch.
    pub fn advance(&self, needs_log: bool) -> Task {
        Task::Advance { logs: needs_log || (self.workers.crew == 1 && !self.tableau.is_implicit()) }
    }

    fn program(&self, task: &Task) -> Result<Rc<Program>> {
        if let Some(known) = self.programs.borrow().get(task) {
            return Ok(known.clone());
        }
        let mut code = Code::new(self);
        anyhow::ensure!(
            !self.tableau.is_implicit() || matches!(task, Task::Advance { logs: false }),
            "derivatives need a solver that is not implicit"
        );
        match task {
            &Task::Advance { logs } => code.advance(logs),
            Task::Tangent(wanted) => code.tangent(wanted),
            Task::Adjoint { wanted, relays } => code.adjoint(wanted, *relays),
        }
        let program = Rc::new(code.finish(task)?);
        self.programs.borrow_mut().insert(task.clone(), program.clone());
        Ok(program)
    }
}
