//! The command that thins a dataset to readings.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::context::Context;
use super::layout::Reading;
use super::values::{fraction, not_negative};
use super::{Report, wrote};

#[derive(Args)]
pub struct Observe {
    data: PathBuf,
    /// The share of space-time points to keep
    #[arg(long, value_name = "F", value_parser = fraction)]
    fraction: f64,
    /// The readings to write: a table, or a dataset with NaN elsewhere
    #[arg(short, long, value_name = "OBSERVED")]
    output: PathBuf,
    /// Gaussian noise, relative to each field's standard deviation
    #[arg(long, value_name = "R", default_value = "0", value_parser = not_negative)]
    noise: f64,
    #[command(flatten)]
    reading: Reading,
}

impl Observe {
    pub fn run(self, context: &Context) -> Result<Report> {
        context.check_output(&self.output, [&self.data])?;
        let observed = self.reading.open(&self.data, context)?.observe(
            self.fraction,
            self.noise,
            context.seed(),
        )?;
        observed.save(&self.output)?;
        let readings = observed.flat().iter().filter(|value| !value.is_nan()).count();
        let text = format!("{}, {readings} readings", wrote(&self.output, &observed));
        Ok(Report::new(text, json!({ "readings": readings, "seed": context.seed() })))
    }
}
