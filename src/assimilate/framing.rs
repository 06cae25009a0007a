//! From users' readings to standardised runs, and from what is made of those back to a dataset.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::windows::Windows;
use super::{Input, Run};
use crate::data::{Dataset, Grid, Labels, Memory, Reading, Readings, Scaling};

const MISMATCH: &str = "the history and the readings do not match";

/// A domain, and what is remembered of its history, which may be nothing.
#[derive(Clone)]
pub struct Setting<'a> {
    /// The points of space, and the frames of the history's trajectories.
    pub grid: &'a Grid,
    /// The fields' names.
    pub fields: &'a [String],
    /// The names and units that the history's file gave.
    pub labels: &'a Labels,
    /// How `memory` is standardised.
    pub scaling: Scaling,
    /// The history.
    pub memory: &'a Memory,
    /// If it is windows of a record, how far its frames stray from even steps, in steps.
    pub jitter: Option<f64>,
    /// The numbers of the fields that the readings give everywhere, in order.
    pub inputs: Vec<usize>,
}

/// Some trajectories' readings as runs, whose frames begin and go on as the history's do.
pub(crate) struct Framed {
    pub runs: Vec<Run>,
    /// The result's grid and labels, and its frames among those of the runs.
    pub outline: Readings,
    kept: Range<usize>,
    /// Those of each run, in the data's units.
    inputs: Vec<Vec<Input>>,
}

impl Setting<'_> {
    /// `readings` with the fields numbered and the axes directed as here.
    pub(crate) fn aligned(&self, readings: Readings) -> Result<Readings> {
        let Self { grid, fields, labels, .. } = *self;
        let mut readings = readings.directed_as(grid);
        grid.check_same_space(&readings.grid).context(MISMATCH)?;
        labels.check_same_units(&readings.labels).context(MISMATCH)?;
        let numbers: Option<Vec<_>> =
            readings.fields.iter().map(|name| fields.iter().position(|own| own == name)).collect();
        let numbers = numbers.with_context(|| {
            let [ours, theirs] = [fields, &readings.fields].map(|names| names.join(", "));
            format!("{MISMATCH}: one has the fields {ours} and the other {theirs}; pick and rename them with --field NEW=OLD")
        })?;
        for own in &mut readings.samples {
            ensure!(own.iter().all(|reading| reading.value.is_finite()), "a reading is infinite");
            own.iter_mut().for_each(|reading| reading.field = numbers[reading.field]);
            // A row that is there twice is one reading, and their order means nothing.
            own.sort_by_key(|reading| (reading.key(), reading.row));
            own.dedup_by_key(|reading| reading.key());
        }
        // The readings' own maps come before the history's.
        let mut maps = labels.maps.clone();
        maps.append(&mut readings.labels.maps);
        if readings.labels.axes.is_empty() {
            readings.labels = Labels {
                samples: readings.labels.samples,
                masked: readings.labels.masked,
                ..labels.clone()
            };
        }
        readings.labels.maps = maps;
        Ok(Readings { fields: fields.to_vec(), ..readings })
    }

    /// The `own` times with any of the history's before and after them, and how many come before.
    fn frames(&self, own: &Grid) -> Result<(Vec<f64>, usize)> {
        if self.memory.past.samples() == 0 {
            return Ok((own.times.clone(), 0));
        }
        let (history, length) = (&self.grid.times, self.grid.times.len());
        let slack = (0.02 + 3.0 * self.jitter.unwrap_or(0.0)) * self.grid.frame_spacing();
        // Readings that begin part of the way through the history's span keep their place in it,
        // unless that would need inputs from before them.
        let lead = history.iter().position(|time| (time - own.times[0]).abs() <= slack);
        let lead = lead.filter(|_| self.jitter.is_none() && self.inputs.is_empty()).unwrap_or(0);
        let mut times = [&history[..lead], &own.times].concat();
        for frame in times.len()..length {
            times.push(times[frame - 1] + history[frame] - history[frame - 1]);
        }
        for &start in Windows::new(times.len(), length).starts() {
            let mut pairs = izip!(&times[start..], history);
            ensure!(
                pairs.all(
                    |(ours, theirs)| (ours - times[start] - theirs + history[0]).abs() <= slack
                ),
                "{MISMATCH}: their frames must be spaced alike, and are about {} and {} apart",
                self.grid.frame_spacing() as f32,
                own.frame_spacing() as f32
            );
        }
        Ok((times, lead))
    }

    pub(crate) fn framed(&self, readings: Readings) -> Result<Framed> {
        let mut outline = self.aligned(readings)?;
        let (times, lead) = self.frames(&outline.grid)?;
        let gather = |readings: &Vec<Reading>| {
            let domain = (&outline.grid, &self.memory.masked[..]);
            let input = |&field: &usize| {
                Input::gather((field, &self.fields[field]), readings, domain, &times)
            };
            self.inputs.iter().map(input).collect()
        };
        let inputs: Vec<Vec<Input>> = outline.samples.iter().map(gather).collect::<Result<_>>()?;
        let run = |(mut readings, inputs): (Vec<Reading>, &Vec<Input>)| {
            readings
                .iter_mut()
                .for_each(|own| own.value = self.scaling.standardised(own.field, own.value));
            let inputs = inputs.iter().map(|&Input { field, ref frames }| Input {
                field,
                frames: frames.mapv(|own| self.scaling.standardised(field, own)).into_shared(),
            });
            Run { times: times.clone(), readings, held_out: Vec::new(), inputs: inputs.collect() }
        };
        let runs = izip!(std::mem::take(&mut outline.samples), &inputs).map(run).collect();
        Ok(Framed { runs, kept: lead..lead + outline.grid.times.len(), outline, inputs })
    }
}

impl Framed {
    /// The result from standardised `values`: for each run its estimate, then its spread if
    /// `has_spread`, and then so many `draws`.
    pub fn dataset(
        &self,
        scaling: &Scaling,
        mask: &[bool],
        values: &[f64],
        (has_spread, draws): (bool, usize),
    ) -> Dataset {
        let Readings { grid, fields, labels, .. } = &self.outline;
        let (size, first_draw) =
            (self.runs[0].times.len() * mask.len(), 1 + usize::from(has_spread));
        let restored = |parts: Range<usize>, is_spread: bool| {
            let runs = values.chunks((first_draw + draws) * size);
            let parts = runs.cartesian_product(parts).map(|(run, part)| &run[part * size..]);
            let kept = parts
                .flat_map(|own| &own[self.kept.start * mask.len()..self.kept.end * mask.len()]);
            let values = izip!(kept, scaling.factors().cycle(), mask.iter().cycle()).map(
                |(value, (scale, shift), masked)| match masked {
                    true => f64::NAN,
                    false => value * scale + if is_spread { 0.0 } else { shift },
                },
            );
            Dataset::new(grid.clone(), fields.clone(), values.collect())
        };
        let mut estimate = restored(0..1, false);
        // Standardising has rounded the inputs.
        let all = estimate.values.as_slice_mut().expect("it is contiguous");
        for (own, inputs) in izip!(all.chunks_mut(self.kept.len() * mask.len()), &self.inputs) {
            for input in inputs {
                let open = izip!(input.within(own, fields.len()), &input.frames)
                    .filter(|own| !own.0.is_nan());
                open.for_each(|(own, given)| *own = *given);
            }
        }
        let mut shape = estimate.values.shape().to_vec();
        shape.insert(1, draws);
        let all_draws =
            || restored(first_draw..first_draw + draws, false).values.into_shape_with_order(shape);
        Dataset {
            spread: has_spread.then(|| restored(1..2, true).values),
            draws: (draws > 0).then(|| all_draws().expect("the sizes agree")),
            labels: labels.clone(),
            ..estimate
        }
    }
}
