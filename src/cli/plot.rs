//! The command that draws data.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::plot::{Figure, PairFigure};
use serde_json::json;

use super::Report;
use super::context::Context;
use super::layout::{Data, Reading};

#[derive(Args)]
pub struct Plot {
    file: PathBuf,
    /// The picture to write (.png, or .gif for fields on a plane or in a volume)
    #[arg(short, long, value_name = "PICTURE")]
    output: PathBuf,
    /// Add the truth and the error
    #[arg(long, value_name = "DATA")]
    truth: Option<PathBuf>,
    /// Add the readings
    #[arg(long)]
    observed: Option<PathBuf>,
    /// The samples to show, counted from 0 [default: the first few]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    samples: Vec<usize>,
    /// For pairs, the channel of the output to show [default: the last]
    #[arg(long, value_name = "C")]
    channel: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

impl Plot {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(
            &self.output,
            [&self.file].into_iter().chain(&self.truth).chain(&self.observed),
        )?;
        let cannot = || format!("cannot plot {}", self.file.display());
        let samples = &self.samples;
        match self.reading.either(&self.file, context)? {
            Data::Pairs(pairs) => {
                ensure!(self.observed.is_none(), "pairs have no readings; leave out --observed");
                let pairs = &pairs.load()?;
                let truth =
                    self.truth.map(|path| self.reading.pairs(&path, context)).transpose()?;
                let figure =
                    PairFigure { pairs, truth: truth.as_ref(), samples, channel: self.channel };
                figure.save(&self.output).with_context(cannot)?;
            }
            Data::Trajectories(data) => {
                ensure!(
                    self.channel.is_none(),
                    "--channel is for pairs; pick a field with --field"
                );
                let data = &data.load()?;
                let truth = self.reading.open_some(self.truth.as_ref(), context)?;
                let observed = self.reading.readings(self.observed.as_ref(), data, context)?;
                let figure =
                    Figure { data, truth: truth.as_ref(), observed: observed.as_ref(), samples };
                figure.save(&self.output).with_context(cannot)?;
            }
        }
        let name = self.output.display().to_string();
        Ok(Report::new(format!("wrote {name}"), json!({ "picture": name })))
    }
}
