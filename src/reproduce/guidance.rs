//! The PDE-guidance paper's Tables 1 and 2, and a picture like its Figure 2.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::{Row, Table};
use crate::data::{Dataset, score};
use crate::diffusion::{
    GuidanceKind, GuidanceSchedule, GuidanceSettings, Preset, Prior, TrainOptions,
};
use crate::discover::{DiscoverOptions, discover};
use crate::gpu::Gpu;
use crate::impute::{ImputeOptions, Trial, TuneOptions, impute, tune};
use crate::nn::Budget;
use crate::pde::{GenerateOptions, Law, System};
use crate::plot::Figure;
use crate::progress::Progress;
use crate::recipe::Recipe;

const OBSERVED_SHARE: f64 = 0.05;

/// The paper's four models: its name for each, the guidance, and whether the equation is the true one.
const MODELS: [(&str, GuidanceKind, bool); 4] = [
    ("D+C", GuidanceKind::None, false),
    ("D+C+Pd", GuidanceKind::Discrete, true),
    ("D+C+S", GuidanceKind::Solver, false),
    ("D+C+P", GuidanceKind::Solver, true),
];

/// One system's experiment, at some scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    /// The system.
    pub system: System,
    /// Whether discovery, the network and the guidance schedule are the paper's, or the defaults.
    pub follows_paper: bool,
    /// The points along each axis, if not the paper's.
    pub points: Option<usize>,
    /// The trajectories for training, for tuning and for the test.
    pub samples: [usize; 3],
    /// The steps of training, if not the paper's epochs.
    pub training_steps: Option<usize>,
    /// The sampler's steps.
    pub sampling_steps: usize,
    /// The trials of tuning, for each model.
    pub trials: usize,
    /// The draws of each test trajectory.
    pub draws: usize,
    /// Seeds everything.
    pub seed: u64,
}

impl Experiment {
    /// The paper's sizes and methods, which need a large GPU.
    pub fn paper(system: System, seed: u64) -> Self {
        let on_a_line = system == System::Burgers;
        Self {
            system,
            follows_paper: true,
            points: None,
            samples: [1000, 100, if on_a_line { 500 } else { 100 }],
            training_steps: None,
            sampling_steps: if on_a_line { 1000 } else { 200 },
            trials: 30,
            draws: 30,
            seed,
        }
    }

    /// Sizes that two processor cores finish in a quarter of an hour or so.
    pub fn small(system: System, seed: u64) -> Self {
        let (points, samples, training_steps, sampling_steps) = match system {
            System::Burgers => (None, [1000, 8, 16], 3000, 64),
            _ => (Some(32), [400, 2, 4], 2000, 32),
        };
        let training_steps = Some(training_steps);
        Self {
            system,
            follows_paper: false,
            points,
            samples,
            training_steps,
            sampling_steps,
            trials: 6,
            draws: 2,
            seed,
        }
    }

    /// Runs whatever `folder` does not yet hold.
    pub fn run(&self, gpu: &Gpu, folder: &Path, progress: &dyn Progress) -> Result<Table> {
        let name = self.system.name();
        anyhow::ensure!(
            System::OF_THE_PAPER.contains(&self.system),
            "the paper has no experiment on {name}"
        );
        let folder = &Folder::begin(folder, self)?;
        let stages = Stages { experiment: self, gpu, folder, progress };
        let [history, validation, test] = [0, 1, 2].map(|set| stages.dataset(set));
        let (history, validation, test) = (history?, validation?, test?);
        let (found, prior) = (stages.law(&history)?, stages.prior(&history)?);
        let mut rows = Vec::new();
        for (model, kind, is_true) in MODELS {
            let law = if is_true { self.system.law() } else { found.clone() };
            let name = format!("{model}-tuned");
            let tuned: Trial = folder.resuming(&name, progress, |progress| {
                folder.record(&name, || {
                    Stages { progress, ..stages }.tune(&prior, &law, kind, &validation)
                })
            })?;
            let options = ImputeOptions {
                draws: None,
                guidance: Some(kind),
                settings: Some(tuned.settings),
                no_refine: true,
                noise: None,
                keep_draws: true,
                seed: self.seed,
            };
            let row: Row =
                folder.record(model, || stages.test(model, &prior, &law, &options, &test))?;
            progress.note(&format!("{model}: relative L2 error {:.2e}", row.relative_l2));
            rows.push(row);
        }
        let table = Table { experiment: self.clone(), discovered: found.to_string(), rows };
        folder.write_table(&table)?;
        Ok(table)
    }
}

struct Stages<'a> {
    experiment: &'a Experiment,
    gpu: &'a Gpu,
    folder: &'a Folder<'a>,
    progress: &'a dyn Progress,
}

impl Stages<'_> {
    fn dataset(&self, set: usize) -> Result<Dataset> {
        let Experiment { system, points, samples, seed, .. } = *self.experiment;
        let options = GenerateOptions {
            points,
            seed: seed.wrapping_mul(3).wrapping_add(set as u64),
            ..Default::default()
        };
        let name = ["history.npz", "validation.npz", "test.npz"][set];
        Dataset::open(self.folder.file(name, |path| {
            system.generate(self.gpu, samples[set], &options, self.progress)?.save(path)
        })?)
    }

    fn recipe(&self) -> Recipe {
        if self.experiment.follows_paper {
            Recipe::of(self.experiment.system)
        } else {
            Recipe::default()
        }
    }

    fn law(&self, history: &Dataset) -> Result<Law> {
        let options = DiscoverOptions {
            paper: self.recipe().discover,
            seed: self.experiment.seed,
            ..Default::default()
        };
        Law::open(self.folder.file("law.toml", |path| {
            discover(self.gpu, history, &options, self.progress)?.law.save(path)
        })?)
    }

    fn prior(&self, history: &Dataset) -> Result<Prior> {
        let Experiment { training_steps, seed, .. } = *self.experiment;
        let options = TrainOptions {
            preset: Preset::Small,
            recipe: self.recipe().prior,
            budget: training_steps.map(Budget::Steps),
            seed,
        };
        let path = self.folder.resuming("prior", self.progress, |progress| {
            self.folder.file("prior.safetensors", |path| {
                Prior::train(self.gpu, history, &options, progress)?.save(path)
            })
        });
        Prior::open(self.gpu, path?)
    }

    fn tune(
        &self,
        prior: &Prior,
        law: &Law,
        kind: GuidanceKind,
        validation: &Dataset,
    ) -> Result<Trial> {
        let Experiment { follows_paper, sampling_steps: steps, trials, draws, seed, .. } =
            *self.experiment;
        let mut start = GuidanceSettings { steps, draws, ..GuidanceSettings::default_for(kind) };
        if follows_paper {
            start = start.with_schedule(GuidanceSchedule::Paper);
        }
        let options = TuneOptions { kind, start, trials, seconds: f64::INFINITY, seed };
        let observed = validation.observe(OBSERVED_SHARE, 0.0, seed)?;
        tune(prior, Some(law), &observed, validation, &options, self.progress)
    }

    fn test(
        &self,
        model: &str,
        prior: &Prior,
        law: &Law,
        options: &ImputeOptions,
        truth: &Dataset,
    ) -> Result<Row> {
        let observed = truth.observe(OBSERVED_SHARE, 0.0, self.experiment.seed)?;
        let (draws, clock) = (self.experiment.draws as f64, Instant::now());
        let result = impute(prior, Some(law), &observed, options, self.progress)?;
        let seconds = clock.elapsed().as_secs_f64() / draws;

        let figure = Figure {
            data: &result.estimate,
            truth: Some(truth),
            observed: Some(&observed),
            samples: &[],
        };
        figure.save(self.folder.0.join(format!("{model}.png")))?;
        let score = score(&result.estimate, truth, None)?;
        let relative_l2 = score.relative_l2_per_draw.context("the draws were kept")?;
        Ok(Row {
            model: model.to_owned(),
            relative_l2,
            rrmse: relative_l2 / (truth.trajectory(0).len() as f64).sqrt(),
            relative_l2_of_mean: score.relative_l2,
            spread: score.spread.unwrap_or(0.0),
            seconds,
            failed_share: result.retried_draws as f64 / (draws * truth.samples() as f64),
        })
    }
}
