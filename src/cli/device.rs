//! Commands about the device itself.

use anyhow::{Result, ensure};
use clap::Args;
use fieldwright::gpu::{AdapterSummary, adapters};
use fieldwright::selftest::selftest;
use itertools::Itertools;
use serde_json::json;

use super::Report;
use super::context::Context;

pub fn devices() -> Result<Report> {
    let adapters = adapters()?;
    let line = |(index, adapter): (usize, &AdapterSummary)| {
        let kind = if adapter.is_cpu { "CPU" } else { "GPU" };
        let units = if adapter.matrix_units.is_some() { "with" } else { "no" };
        format!(
            "{index}  {adapter}: {kind}, {} f64, {units} matrix units",
            if adapter.has_f64 { "with" } else { "no" }
        )
    };
    Ok(Report::new(
        adapters.iter().enumerate().map(line).join("\n"),
        json!({ "adapters": adapters }),
    ))
}

#[derive(Args)]
pub struct Selftest {
    /// Run only the checks whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

impl Selftest {
    pub fn run(self, context: &Context) -> Result<Report> {
        let adapter = context.plain_gpu()?.summary().to_string();
        let result = selftest(&context.device_options(), &self.filter, context.progress())?;
        let (passed, failed) = (result.passed.len(), result.failed.len());
        ensure!(passed + failed > 0, "no check's name contains '{}'", self.filter);
        let lines = result.failed.iter().map(|(name, cause)| format!("FAILED {name}: {cause}"));
        let text = lines.chain([format!("{passed} passed, {failed} failed")]).join("\n");
        let json = json!({ "adapter": adapter, "passed": passed, "failed": result.failed });
        let failure = (failed > 0).then(|| {
            format!(
                "{adapter} computes wrong results; update its driver, or use another with --adapter"
            )
        });
        Ok(Report { text, json, failure })
    }
}
