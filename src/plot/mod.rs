//! Pictures of fields, beside their readings and errors.

mod pairs;
mod panel;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, Axis};

use crate::data::{Dataset, write_atomically};
pub use pairs::PairFigure;
use panel::{Colours, Image, Mark, Panel, render};

/// The trajectories that are shown unless some are asked for.
const ROWS: usize = 3;
/// The planes through a volume that are shown.
const SLICES: usize = 3;

/// What to draw: a row of panels for each field of each sample, and in a volume for each of a
/// few slices.
#[derive(Clone, Copy)]
pub struct Figure<'a> {
    /// The data, or the estimate that the others are compared with.
    pub data: &'a Dataset,
    /// Adds panels of the truth and the error.
    pub truth: Option<&'a Dataset>,
    /// Adds a panel of the readings.
    pub observed: Option<&'a Dataset>,
    /// The trajectories to show. If empty, the first few.
    pub samples: &'a [usize],
}

/// One column of the figure.
struct Column {
    title: &'static str,
    /// `[sample, t, space..., field]`
    values: ArrayD<f64>,
    /// Whether it shows the field itself, and so shares its colours with the others that do.
    is_field: bool,
}

impl Figure<'_> {
    /// Writes a PNG, or under a name that ends in `.gif` an animation of planes or slices.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let shown =
            shown(self.samples, self.data.samples(), self.data.fields.len() * self.slices().len())?;
        let (columns, frames) = (self.columns(&shown)?, self.data.grid.times.len());
        let ending = path.extension().map(|ending| ending.to_string_lossy().to_lowercase());
        match ending.as_deref() {
            Some("png") => write_png(path, &render(&self.panels(&shown, &columns, frames - 1))?),
            Some("gif") => {
                ensure!(
                    self.data.grid.space.len() > 1,
                    "a GIF is for fields on a plane or in a volume; use .png"
                );
                let images = (0..frames).map(|frame| render(&self.panels(&shown, &columns, frame)));
                write_gif(path, &images.collect::<Result<Vec<_>>>()?)
            }
            _ => bail!("cannot write {}: a picture's name ends in .png or .gif", path.display()),
        }
    }

    fn columns(&self, shown: &[usize]) -> Result<Vec<Column>> {
        let matched = |other: Option<&Dataset>, what: &str| {
            let other = other.map(|other| self.data.counterpart(other)).transpose();
            let other = other.with_context(|| format!("the data and the {what} do not match"))?;
            anyhow::Ok(other.map(|other| other.values.select(Axis(0), shown)))
        };
        let (truth, readings) =
            (matched(self.truth, "truth")?, matched(self.observed, "readings")?);
        let values = self.data.values.select(Axis(0), shown);
        let error = truth.as_ref().map(|truth| &values - truth);
        let compared = truth.is_some() || readings.is_some() || self.data.spread.is_some();
        let columns = [
            ("truth", truth, true),
            ("readings", readings, true),
            (if compared { "reconstruction" } else { "data" }, Some(values), true),
            ("error", error, false),
            ("spread", self.data.spread.as_ref().map(|all| all.select(Axis(0), shown)), false),
        ];
        let present = |(title, values, is_field): (_, Option<_>, _)| {
            Some(Column { title, values: values?, is_field })
        };
        Ok(columns.into_iter().filter_map(present).collect())
    }

    /// The index along z of each slice, from the top down, or just none if there is no z.
    fn slices(&self) -> Vec<Option<usize>> {
        let Some(z) = self.data.grid.space.get(2) else { return vec![None] };
        let count = SLICES.min(z.len());
        (0..count).rev().map(|slice| Some((2 * slice + 1) * z.len() / (2 * count))).collect()
    }

    /// Fields on a line are shown over all time, and others at one `frame`.
    fn panels(&self, shown: &[usize], columns: &[Column], frame: usize) -> Vec<Vec<Panel>> {
        let Dataset { grid, fields, .. } = self.data;
        let row = |((row, sample), field, slice): ((usize, usize), usize, Option<usize>)| {
            let part = |column: &Column| {
                let trajectory = column.values.index_axis(Axis(0), row);
                trajectory.index_axis(Axis(trajectory.ndim() - 1), field).to_owned()
            };
            let shared =
                Colours::spanning(columns.iter().filter(|column| column.is_field).flat_map(part));
            let panel = |column: &Column| {
                let values = part(column);
                let colours = if column.is_field {
                    shared
                } else {
                    Colours::spanning(values.iter().copied())
                };
                let names = self.data.labels.sample_names(self.data.samples());
                let sample = names.map_or(sample.to_string(), |names| names[sample].clone());
                let title = format!("{}: {}, sample {sample}", column.title, fields[field]);
                let (title, name, up, values) = match grid.space.get(1) {
                    None => (title, "t", &grid.times, values),
                    Some(y) => {
                        let mut title = format!("{title}, t = {:.4}", grid.times[frame]);
                        let mut plane = values.index_axis_move(Axis(0), frame);
                        if let Some(index) = slice {
                            title += &format!(", z = {}", level(&grid.space[2], index));
                            plane = plane.index_axis_move(Axis(2), index);
                        }
                        (title, "y", y, plane.reversed_axes())
                    }
                };
                let marks = Mark::blocks(&grid.space[0], up, values.view());
                Panel { title, axes: ["x", name], marks, colours }
            };
            columns.iter().map(panel).collect()
        };
        itertools::iproduct!(shown.iter().copied().enumerate(), 0..fields.len(), self.slices())
            .map(row)
            .collect()
    }
}

/// One of the `coordinates`, with enough digits to tell it from its neighbours.
fn level(coordinates: &[f64], index: usize) -> String {
    let step = coordinates.get(1).map_or(1.0, |next| (next - coordinates[0]).abs());
    let decimals = (1.0 - step.log10().floor()).clamp(0.0, 20.0) as usize;
    format!("{:.decimals$}", coordinates[index])
}

/// The samples that were `asked` for, or else as many as fill the usual rows.
fn shown(asked: &[usize], samples: usize, rows_each: usize) -> Result<Vec<usize>> {
    ensure!(
        asked.iter().all(|&sample| sample < samples),
        "there are only {samples} samples, from 0"
    );
    let usual = (ROWS / rows_each).clamp(1, samples);
    Ok(if asked.is_empty() { (0..usual).collect() } else { asked.to_vec() })
}

fn write_png(path: &Path, image: &Image) -> Result<()> {
    write_atomically(path, |file| {
        let mut encoder = png::Encoder::new(file, image.width, image.height);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&image.rgb)?;
        Ok(writer.finish()?)
    })
}

fn write_gif(path: &Path, images: &[Image]) -> Result<()> {
    let (width, height) = (images[0].width.try_into()?, images[0].height.try_into()?);
    write_atomically(path, |file| {
        let mut encoder = gif::Encoder::new(file, width, height, &[])?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        for image in images {
            let frame = gif::Frame::from_rgb_speed(width, height, &image.rgb, 20);
            encoder.write_frame(&gif::Frame { delay: 20, ..frame })?;
        }
        encoder.into_inner()?;
        Ok(())
    })
}
