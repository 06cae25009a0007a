//! Equations as data, and the differentiable solver that runs them.
//!
//! A [`Law`] is read from its file. `space` makes it a system of ordinary differential equations,
//! `time` gives the stages of a step, and `machine` writes both as programs for one kernel.

mod arguments;
mod boundary;
mod boundary_file;
mod calculus;
mod law;
mod law_file;
mod lookahead;
mod machine;
mod parameter;
mod parse;
pub mod problems;
mod refinement;
mod settings;
mod simulate;
mod sizes;
mod solver;
mod space;
mod standardised;
mod stencil;
mod sum;
mod systems;
mod term;
mod time;
mod units;

pub use arguments::{Argument, Directions, hermite};
pub use boundary::{Boundaries, Boundary, Condition, End};
pub use law::{ACCURACIES, Law, Role, Scheme, Symbol};
pub use lookahead::LookAhead;
pub use parameter::{Parameter, Per};
pub use parse::parse_polynomial;
pub use problems::Problem;
pub use refinement::Refinement;
pub use settings::SolverSettings;
pub use simulate::{SimulateOptions, Simulation, simulate};
pub use solver::{Outcome, Solution, Solver};
pub(crate) use standardised::Standardised;
pub use stencil::Stencil;
pub use sum::Sum;
pub use systems::{GenerateOptions, System};
pub use term::{Atom, COORDINATES, Factor, Function, Monomial, TIME, Term};
pub use time::Tableau;
pub use units::Units;
