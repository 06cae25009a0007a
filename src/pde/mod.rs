//! Equations as data, and the differentiable solver that runs them.

mod embedding;
mod law;
mod law_file;
mod lookahead;
mod lowering;
mod parse;
pub mod problems;
mod rounds;
mod simulate;
mod solver;
mod standardised;
mod stencil;
mod systems;
mod tableau;
mod term;
mod units;

pub use law::{ACCURACIES, Boundaries, Boundary, Law};
pub use lookahead::LookAhead;
pub use parse::parse_polynomial;
pub use problems::Problem;
pub use simulate::{SimulateOptions, Simulation, simulate};
pub use solver::{Directions, Outcome, Solution, Solver, SolverSettings};
pub(crate) use standardised::Standardised;
pub use stencil::Stencil;
pub use systems::{GenerateOptions, System};
pub use tableau::Tableau;
pub use term::{Atom, COORDINATES, Factor, Function, Monomial, TIME, Term};
pub use units::Units;
