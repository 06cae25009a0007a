//! The whole pipeline on generated Burgers data, with nothing to prepare.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use fieldwright::data::{score, write_atomically};
use fieldwright::diffusion::Preset;
use fieldwright::pde::{GenerateOptions, Law, System};
use fieldwright::plot::Figure;
use fieldwright::reconstruct;
use serde_json::json;

use super::Report;
use super::context::{Context, create_folder};
use super::imputation::describe;
use super::reconstruct::{keep, reconstruct_options};
use super::score::describe_score;
use super::values::{count, positive};

const HISTORY: usize = 1000;
const OBSERVED_SHARE: f64 = 0.05;

#[derive(Args)]
pub struct Demo {
    /// The folder for the data, the equation, the prior, the errors and the picture
    #[arg(long, value_name = "DIR", default_value = "fieldwright-demo")]
    out: PathBuf,
    /// The most that the reconstruction may take
    #[arg(long, value_name = "M", default_value = "7", value_parser = positive)]
    minutes: f64,
    /// How many unseen trajectories to reconstruct
    #[arg(long, value_name = "N", default_value = "16", value_parser = count)]
    samples: usize,
}

impl Demo {
    pub fn run(self, context: &Context) -> Result<Report> {
        let file = |name: &str| self.out.join(name);
        let (gpu, progress, seed) = (context.gpu()?, context.progress(), context.seed());
        create_folder(&self.out)?;
        context.check_output(&file("result.npz"), [])?;

        let generation = GenerateOptions { seed, ..Default::default() };
        let all = System::Burgers.generate(gpu, HISTORY + self.samples, &generation, progress)?;
        let (history, truth) = (all.subset(0..HISTORY), all.subset(HISTORY..all.samples()));
        let observed = truth.observe(OBSERVED_SHARE, 0.0, seed)?;

        progress.note(&format!(
            "history: {history}\nto reconstruct: {} more, 5% observed",
            self.samples
        ));

        let options = reconstruct_options(context, self.minutes, Preset::Auto)?;
        let (result, model) = reconstruct(gpu, &observed, &history, &options, progress)?;
        for (name, data) in
            [("history.npz", &history), ("truth.npz", &truth), ("observed.npz", &observed)]
        {
            data.save(file(name))?;
        }
        keep(&model, &self.out, None)?;
        result.estimate.save(file("result.npz"))?;
        let figure = Figure {
            data: &result.estimate,
            truth: Some(&truth),
            observed: Some(&observed),
            samples: &[],
        };
        figure.save(file("reconstruction.png"))?;

        let score = score(&result.estimate, &truth, Some(&observed))?;
        let mut json = json!(score);
        json["terms"] = json!(model.law.as_ref().map(Law::named_terms));
        write_atomically(&file("errors.json"), |out| Ok(writeln!(out, "{json:#}")?))?;
        let text = format!(
            "true equation:  {}\nfound:          {}\n{}\n{}\nsee {}",
            System::Burgers.law(),
            model.law.map_or("none".to_owned(), |law| law.to_string()),
            describe(&result, &truth.fields, &[]).join("\n"),
            describe_score(&score),
            file("reconstruction.png").display()
        );
        Ok(Report::new(text, json))
    }
}
