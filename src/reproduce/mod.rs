//! The two papers' experiments, each from nothing to a table beside the paper's.
//!
//! Each stage leaves a file, and is skipped if that file is there, and training and tuning keep
//! checkpoints, so a run can be resumed.

mod folder;
mod guidance;
mod study;
mod table;
mod topics;

pub use guidance::Experiment;
pub use study::{Findings, Outcome, Run, Source, Study};
pub use table::{Row, Table};
pub use topics::Topic;
