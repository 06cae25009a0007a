//! The options of the commands that take readings.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data::{Grid, Labels, LazyReadings, Readings, is_table};
use itertools::Itertools;

use super::context::Context;
use super::layout::Reading;
use super::values::not_negative;

const MOST_FRAMES: f64 = 1e5;

#[derive(Args)]
pub struct Observations {
    /// The readings' noise in the data's units: one number, or one for each field as in h=0.01,u=0.1
    /// [default: estimate it]
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = noise)]
    noise_std: Vec<(Option<String>, f64)>,
    /// The result's times, with STOP among them [default: the readings', or the history's frames across a CSV]
    #[arg(long, value_name = "START:STOP:STEP", allow_hyphen_values = true)]
    times: Option<String>,
}

fn noise(text: &str) -> Result<(Option<String>, f64)> {
    let (field, level) =
        text.split_once('=').map_or((None, text), |(a, b)| (Some(a.trim().to_owned()), b));
    Ok((field, not_negative(level.trim())?))
}

fn times(text: &str, labels: &Labels) -> Result<Vec<f64>> {
    let (start, stop, step) =
        text.split(':').collect_tuple().context("write --times START:STOP:STEP")?;
    let (start, stop, step) = (labels.time(start)?, labels.time(stop)?, labels.time(step)?);
    let steps = (stop - start) / step;
    ensure!(
        step > 0.0 && (0.0..MOST_FRAMES).contains(&steps),
        "--times must rise, by under {MOST_FRAMES} steps"
    );
    // A step such as 0.0667 stands for the one that ends on STOP.
    let ends_on_stop = steps >= 0.5 && (steps - steps.round()).abs() < 0.01 * steps.min(10.0);
    let (count, step) =
        if ends_on_stop { (steps.round(), (stop - start) / steps.round()) } else { (steps, step) };
    Ok((0..=count as usize).map(|frame| start + frame as f64 * step).collect())
}

impl Observations {
    /// Reads a dataset, or a table of readings of a history with this grid, fields and labels.
    pub fn open(
        &self,
        path: &Path,
        (grid, fields, labels): (&Grid, &[String], &Labels),
        reading: &Reading,
        context: &Context,
    ) -> Result<LazyReadings<'static>> {
        let readings: LazyReadings<'_> = match is_table(path) {
            true => Readings::open(path, grid, fields, labels)?.into(),
            false => reading.lazy(path, context)?.into(),
        };
        let Some(text) = &self.times else { return Ok(readings) };
        readings.at_times(times(text, labels)?)
    }

    /// The noise of each of the history's `fields`, if it was given. One that is not read needs none.
    pub fn noise(
        &self,
        fields: &[String],
        readings: &LazyReadings<'_>,
    ) -> Result<Option<Vec<f64>>> {
        for name in self.noise_std.iter().filter_map(|(name, _)| name.as_ref()) {
            ensure!(
                fields.contains(name),
                "--noise-std names {name}, and the fields are {}",
                fields.join(", ")
            );
        }
        let level = |field: &String| {
            let given = |name: Option<&String>| {
                self.noise_std.iter().rfind(|(own, _)| own.as_ref() == name)
            };
            let has_it = |part: Readings| {
                part.samples.iter().flatten().any(|own| part.fields[own.field] == *field)
            };
            if !readings.parts().process_results(|mut parts| parts.any(has_it))? {
                return Ok(0.0);
            }
            let level = given(Some(field)).or(given(None)).map(|(_, level)| *level);
            level.with_context(|| format!("--noise-std lacks {field}; add {field}=S"))
        };
        (!self.noise_std.is_empty()).then(|| fields.iter().map(level).collect()).transpose()
    }
}
