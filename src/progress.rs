//! How long jobs tell their caller what they are doing.

/// Receives a job's progress. `()` ignores it.
pub trait Progress {
    /// The job is `fraction` of the way through `task`.
    fn update(&self, _task: &str, _fraction: f64) {}

    /// The job has chosen or found something that its user should know.
    fn note(&self, _message: &str) {}
}

impl Progress for () {}
