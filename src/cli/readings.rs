//! The options of the commands that take readings.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use fieldwright::data::{Grid, Labels, LazyReadings, Readings, is_table};
use itertools::Itertools;

use super::context::Context;
use super::grid::{self, GridAxis};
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
    /// For a table with no history, an axis of the result, with STOP its last point; repeatable
    #[arg(long, value_name = "AXIS=START:STOP:COUNT", conflicts_with = "like")]
    grid: Vec<GridAxis>,
    /// For readings with no history, a dataset that lends its grid, mask, maps, units and names
    #[arg(long, value_name = "FILE")]
    like: Option<PathBuf>,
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
        ensure!(
            self.grid.is_empty() && self.like.is_none(),
            "the result is on the history's grid; leave out --grid and --like, which are for \
             readings with no history"
        );
        let readings: LazyReadings<'_> = match is_table(path) {
            true => Readings::open(path, grid, fields, labels)?.into(),
            false => reading.lazy(path, context)?.into(),
        };
        self.timed(readings, labels)
    }

    /// Reads readings that have no history: a dataset, or a table on the grid that the options give.
    pub fn open_alone(
        &self,
        path: &Path,
        reading: &Reading,
        context: &Context,
    ) -> Result<LazyReadings<'static>> {
        if is_table(path) {
            return self.table_alone(path, reading, context);
        }
        ensure!(self.grid.is_empty(), "{} is its own grid; leave out --grid", path.display());
        let mut data = reading.lazy(path, context)?;
        if let Some(file) = &self.like {
            let like = reading.lazy(file, context)?;
            data.grid.check_same_space(&like.grid).with_context(|| {
                format!("{} cannot lend its mask to {}", file.display(), path.display())
            })?;
            data = data.with_mask(&like.labels.masked);
            data.labels.maps = like.labels.maps.into_iter().chain(data.labels.maps).collect();
        }
        let labels = data.labels.clone();
        self.timed(data.into(), &labels)
    }

    fn table_alone(
        &self,
        path: &Path,
        reading: &Reading,
        context: &Context,
    ) -> Result<LazyReadings<'static>> {
        let mut readings = if let Some(file) = &self.like {
            let like = reading.lazy(file, context)?;
            Readings::open_on(path, &like.grid.space, &like.grid.times, &like.labels)?
        } else {
            ensure!(
                !self.grid.is_empty(),
                "{} is a table, which has no grid; give --grid x=START:STOP:COUNT for each axis of \
                 space, or --like FILE",
                path.display()
            );
            let (space, labels) = grid::space(&self.grid)?;
            Readings::open_on(path, &space, &[], &labels)?
        };
        if let Some(text) = &self.times {
            let times = times(text, &readings.labels)?;
            readings = readings.at_times(times)?;
        }
        let (times, fields) = (&readings.grid.times, readings.fields.join(", "));
        let (count, first, last) = (times.len(), times[0], times[times.len() - 1]);
        context.progress().note(&format!(
            "{}: readings of {fields}, for {count} frames from t = {first} to {last}",
            path.display()
        ));
        Ok(readings.into())
    }

    fn timed(
        &self,
        readings: LazyReadings<'static>,
        labels: &Labels,
    ) -> Result<LazyReadings<'static>> {
        let Some(text) = &self.times else { return Ok(readings) };
        readings.at_times(times(text, labels)?)
    }

    /// The file that `--like` names, which is an input too.
    pub fn like(&self) -> Option<&PathBuf> {
        self.like.as_ref()
    }

    /// The noise of each of the `fields`, if it was given. One that is not read needs none.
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
