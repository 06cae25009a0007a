//! An experiment with surrogates: a list of runs, each trained, tested and set beside the paper's.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::data::{Benchmark, Pairs, score_pairs};
use crate::gpu::Gpu;
use crate::nn::Budget;
use crate::pde::Problem;
use crate::plot::PairFigure;
use crate::progress::Progress;
use crate::surrogate::{Changes, Method, PredictOptions, Size, Surrogate, TrainOptions};

/// Where a run's pairs come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// They are generated.
    Generated(Problem),
    /// They are a benchmark's published files, in this folder.
    Published(Benchmark, PathBuf),
}

/// One row of a study.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// What sets it apart.
    pub label: String,
    /// Its pairs.
    pub source: Source,
    /// The most of them to train on.
    pub samples: usize,
    /// The recipe.
    pub method: Method,
    /// Departures from it in training.
    pub changes: Changes,
    /// The draws of the ensemble, if not the recipe's.
    pub draws: Option<usize>,
    /// Whether they are aligned, if not as the recipe says.
    pub align: Option<bool>,
    /// The paper's relative L2 error, at its own scale and with size B.
    pub published: Option<f64>,
}

/// Runs that differ in one respect. [`Topic`](super::Topic) has the paper's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Study {
    /// Says what the data is.
    pub title: String,
    /// The network.
    pub size: Size,
    /// The steps of each training.
    pub steps: usize,
    /// The most pairs to test on.
    pub test_samples: usize,
    /// The rows.
    pub runs: Vec<Run>,
    /// Seeds everything.
    pub seed: u64,
}

/// One run's figures on the test set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The mean relative L2 error.
    pub relative_l2: f64,
    /// The same at high and at low frequencies, except on a cloud.
    pub by_frequency: Option<(f64, f64)>,
    /// The time that training took.
    pub seconds: f64,
}

/// What [`Study::run`] returns. It displays as Markdown.
#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    /// What was run.
    pub study: Study,
    /// The figures of each of its runs.
    pub rows: Vec<Outcome>,
}

impl Study {
    /// Runs whatever `folder` does not yet hold. Runs share pairs and models where they can.
    pub fn run(&self, gpu: &Gpu, folder: &Path, progress: &dyn Progress) -> Result<Findings> {
        for run in &self.runs {
            let Source::Published(benchmark, data) = &run.source else { continue };
            let files = benchmark.files();
            let complete = files.iter().all(|name| data.join(name).is_file());
            ensure!(complete, "this needs {}; name their folder with --data", files.join(" and "));
        }
        let folder = Folder::begin(folder, self)?;
        let mut rows = Vec::new();
        for (number, run) in self.runs.iter().enumerate() {
            let measure = || self.measure(number, gpu, &folder, progress);
            let row: Outcome = folder.record(&format!("run-{number}"), measure)?;
            progress.note(&format!("{}: relative L2 error {:.4}", run.label, row.relative_l2));
            rows.push(row);
        }
        let findings = Findings { study: self.clone(), rows };
        folder.write_table(&findings)?;
        Ok(findings)
    }

    /// The number of the first run that has the same `key` as `run`.
    fn first_with<'a, K: PartialEq>(&'a self, run: &'a Run, key: impl Fn(&'a Run) -> K) -> usize {
        self.runs.iter().take_while(|other| key(other) != key(run)).count()
    }

    /// The training set (0) or the test set (1) of `run`.
    fn pairs(
        &self,
        run: &Run,
        set: usize,
        folder: &Folder<'_>,
        progress: &dyn Progress,
    ) -> Result<Pairs> {
        let sharing = self.runs.iter().filter(|other| other.source == run.source);
        let made = [sharing.map(|run| run.samples).max().unwrap_or(1), self.test_samples][set];
        let name =
            format!("{}-{}.npz", ["train", "test"][set], self.first_with(run, |run| &run.source));
        let all = Pairs::open(folder.file(&name, |path| match &run.source {
            Source::Generated(problem) => {
                let seed = self.seed.wrapping_mul(2).wrapping_add(set as u64);
                problem.generate(made, seed, progress)?.save(path)
            }
            Source::Published(benchmark, data) => {
                let files = Vec::from_iter(benchmark.files().iter().map(|name| data.join(name)));
                benchmark.pack(&files, progress)?[set].save(path)
            }
        })?)?;
        let used = [run.samples, self.test_samples][set].min(all.samples());
        Ok(all.subset(&Vec::from_iter(0..used)))
    }

    fn measure(
        &self,
        number: usize,
        gpu: &Gpu,
        folder: &Folder<'_>,
        progress: &dyn Progress,
    ) -> Result<Outcome> {
        let (run, seed) = (&self.runs[number], self.seed);
        let Run { method, changes, draws, align, .. } = *run;
        let model = self.first_with(run, |run| (&run.source, run.samples, run.method, run.changes));
        let model = folder.file(&format!("model-{model}.safetensors"), |path| {
            let budget = Some(Budget::Steps(self.steps));
            let options =
                TrainOptions { size: self.size, method, recipe: None, changes, budget, seed };
            let pairs = self.pairs(run, 0, folder, progress)?;
            folder.resuming(&format!("model-{model}"), progress, |progress| {
                Surrogate::train(gpu, &pairs, &options, progress)?.save(path)
            })
        })?;
        let (surrogate, truth) =
            (Surrogate::open(gpu, model)?, self.pairs(run, 1, folder, progress)?);
        let predicted = surrogate.predict(
            &truth,
            &PredictOptions { draws, steps: None, align, seed },
            progress,
        )?;
        let figure =
            PairFigure { pairs: &predicted, truth: Some(&truth), samples: &[], channel: None };
        figure.save(folder.0.join(format!("run-{number}.png")))?;
        let errors = score_pairs(&predicted, &truth)?;
        Ok(Outcome {
            relative_l2: errors.score.relative_l2,
            by_frequency: errors.high_frequency.zip(errors.low_frequency),
            seconds: surrogate.training().seconds,
        })
    }
}

impl std::fmt::Display for Findings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Study { title, size, steps, test_samples, runs, .. } = &self.study;
        let size = format!("{size:?}").to_uppercase();
        writeln!(f, "{title}: size {size}, {steps} steps, up to {test_samples} test pairs.")?;
        writeln!(f, "The paper's figures are for size B at its own scale.\n")?;
        writeln!(
            f,
            "| Run | Relative L2 | High frequencies | Low frequencies | Training, s | Paper |"
        )?;
        write!(f, "|---|--:|--:|--:|--:|--:|")?;
        let cell = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.4}"));
        for (run, Outcome { relative_l2, by_frequency, seconds }) in runs.iter().zip(&self.rows) {
            let (high, low) = by_frequency.unzip();
            let [high, low, paper] = [high, low, run.published].map(cell);
            write!(
                f,
                "\n| {} | {relative_l2:.4} | {high} | {low} | {seconds:.0} | {paper} |",
                run.label
            )?;
        }
        Ok(())
    }
}
