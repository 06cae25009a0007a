//! What passes between a long job and its caller: progress, a request to stop, and a place to save.

use std::path::{Path, PathBuf};

/// The caller's side of a long job. `()` ignores its progress, and lets it keep nothing.
pub trait Progress {
    /// The job is `fraction` of the way through `task`.
    fn update(&self, _task: &str, _fraction: f64) {}

    /// The job has chosen or found something that its user should know.
    fn note(&self, _message: &str) {}

    /// Whether training should save a checkpoint and fail. It asks after each step.
    fn should_stop(&self) -> bool {
        false
    }

    /// Where training and tuning save their state as they go.
    fn checkpoints(&self) -> Option<&Checkpoints> {
        None
    }
}

impl Progress for () {}

/// The files from which unfinished training and tuning can go on.
///
/// ```no_run
/// # use fieldwright::{Checkpoints, Dataset, Gpu, diffusion::Prior};
/// # let (gpu, history) = (Gpu::new()?, Dataset::open("history.npz")?);
/// let checkpoints = Checkpoints::beside("prior.safetensors", true);
/// let prior = Prior::train(&gpu, &history, &Default::default(), &checkpoints.around(&()))?;
/// prior.save("prior.safetensors")?;
/// checkpoints.remove()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoints {
    /// The state of training.
    pub training: PathBuf,
    /// The trials of tuning.
    pub tuning: PathBuf,
    /// Whether a job goes on from the file that is there.
    pub resume: bool,
}

/// `path` with one more ending.
pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Checkpoints {
    /// Those of the job that will write `output`.
    pub fn beside(output: impl AsRef<Path>, resume: bool) -> Self {
        let [training, tuning] =
            [".checkpoint", ".trials"].map(|end| with_suffix(output.as_ref(), end));
        Self { training, tuning, resume }
    }

    /// What to give a job, so that it keeps these and reports to `progress`.
    pub fn around<'a>(&'a self, progress: &'a dyn Progress) -> impl Progress + 'a {
        Checkpointed { checkpoints: self, progress }
    }
}

struct Checkpointed<'a> {
    checkpoints: &'a Checkpoints,
    progress: &'a dyn Progress,
}

impl Progress for Checkpointed<'_> {
    fn update(&self, task: &str, fraction: f64) {
        self.progress.update(task, fraction);
    }

    fn note(&self, message: &str) {
        self.progress.note(message);
    }

    fn should_stop(&self) -> bool {
        self.progress.should_stop()
    }

    fn checkpoints(&self) -> Option<&Checkpoints> {
        Some(self.checkpoints)
    }
}
