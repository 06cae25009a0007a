//! Fits readings of any number of frames to a prior's fixed number: a short record is padded with
//! unobserved frames, and a long one is covered by overlapping windows.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct, izip};

use crate::data::{Dataset, Reading, Readings};
use crate::diffusion::{Prior, PriorDescription};
use crate::ranks::Ranks;

const MISMATCH: &str = "the history and the readings do not match";

/// A stretch of one trajectory, with its readings normalised and in the prior's order of fields.
#[derive(Clone)]
pub(super) struct Window {
    pub times: Vec<f64>,
    pub readings: Vec<Reading>,
}

/// The normalised values `[t, space..., field]` that a window was filled in with.
#[derive(Clone, Default)]
pub(super) struct Filled {
    pub estimate: Vec<f64>,
    pub spread: Vec<f64>,
    pub draws: Vec<Vec<f64>>,
}

impl Filled {
    /// Those of all ranks in turn.
    pub fn gathered(own: Vec<Self>, ranks: Ranks) -> Vec<Self> {
        if ranks.count() == 1 {
            return own;
        }
        let sizes = ranks.gather(
            own.iter().map(|own| [own.estimate.len(), own.spread.len(), own.draws.len()]).collect(),
        );
        let parts =
            own.into_iter().flat_map(|own| [own.estimate, own.spread].into_iter().chain(own.draws));
        let mut values = ranks.gather(parts.flatten().collect()).into_iter();
        let mut take = |count: usize| values.by_ref().take(count).collect_vec();
        let filled = |[size, spread, draws]: [usize; 3]| Self {
            estimate: take(size),
            spread: take(spread),
            draws: (0..draws).map(|_| take(size)).collect(),
        };
        sizes.into_iter().map(filled).collect()
    }
}

impl Window {
    /// The readings in the prior's number of frames, each at its nearest point, and NaN elsewhere.
    pub fn snapped(&self, description: &PriorDescription) -> Vec<f64> {
        let shape = description.batch_shape(1);
        let mut values = Reading::snapped(&self.readings, &self.times, &shape[2..]);
        values.truncate(shape.iter().product());
        values
    }
}

/// The windows of all trajectories.
pub(super) struct Windows {
    pub readings: Readings,
    /// The result's times, with `lead` more before them, and after them as many as a window needs.
    times: Vec<f64>,
    lead: usize,
    /// The frames in a window, and the first frame of each of a trajectory's windows.
    length: usize,
    starts: Vec<usize>,
}

/// `readings` in the prior's fields and normalisation.
fn normalised(readings: Readings, prior: &Prior) -> Result<Readings> {
    let PriorDescription { grid, fields, labels, .. } = &prior.description;
    let mut readings = readings.directed_as(grid);
    grid.check_same_space(&readings.grid).context(MISMATCH)?;
    labels.check_same_units(&readings.labels).context(MISMATCH)?;
    let numbers: Option<Vec<_>> =
        readings.fields.iter().map(|name| fields.iter().position(|own| own == name)).collect();
    let numbers = numbers.with_context(|| {
        let [ours, theirs] = [fields, &readings.fields].map(|names| names.join(", "));
        format!("{MISMATCH}: one has the fields {ours} and the other {theirs}; pick and rename them with --field NEW=OLD")
    })?;

    let normalisation = prior.description.normalisation().collect_vec();
    for reading in readings.samples.iter_mut().flatten() {
        ensure!(reading.value.is_finite(), "a reading is infinite");
        reading.field = numbers[reading.field];
        let (scale, shift) = normalisation[reading.field];
        reading.value = if scale > 0.0 { (reading.value - shift) / scale } else { 0.0 };
    }
    let labels = if readings.labels.axes.is_empty() { labels.clone() } else { readings.labels };
    Ok(Readings { fields: fields.clone(), labels, ..readings })
}

impl Windows {
    pub fn new(readings: Readings, prior: &Prior) -> Result<Self> {
        let readings = normalised(readings, prior)?;
        let PriorDescription { grid, jitter, .. } = &prior.description;
        let (history, own, length) = (&grid.times, &readings.grid.times, grid.times.len());
        let slack = (0.02 + 3.0 * jitter.unwrap_or(0.0)) * grid.frame_spacing();

        // Readings that begin part of the way through the history's span keep their place in it.
        let lead = history.iter().position(|time| (time - own[0]).abs() <= slack);
        let lead = lead.filter(|_| jitter.is_none()).unwrap_or(0);
        let mut times = [&history[..lead], own].concat();
        for frame in times.len()..length {
            times.push(times[frame - 1] + history[frame] - history[frame - 1]);
        }
        let spare = times.len() - length;
        let gaps = spare.div_ceil(length / 2);
        let starts = (0..=gaps).map(|window| window * spare / gaps.max(1)).collect_vec();
        for &start in &starts {
            let elapsed = times[start..].iter().map(|time| time - times[start]);
            ensure!(
                elapsed
                    .zip(history)
                    .all(|(ours, theirs)| (ours - theirs + history[0]).abs() <= slack),
                "{MISMATCH}: their frames must be spaced alike, and are about {} and {} apart",
                grid.frame_spacing() as f32,
                readings.grid.frame_spacing() as f32
            );
        }
        Ok(Self { readings, times, lead, length, starts })
    }

    /// Makes each trajectory one window, however long.
    pub fn undivided(self) -> Self {
        Self { length: self.times.len(), starts: vec![0], ..self }
    }

    /// Each trajectory's windows in turn.
    pub fn all(&self) -> Vec<Window> {
        let window = |(readings, &start): (&Vec<Reading>, &usize)| {
            let times = self.times[start..][..self.length].to_vec();
            let is_inside = |reading: &&Reading| {
                let time = reading.time.clamp(self.times[0], self.times[self.times.len() - 1]);
                (times[0]..=times[self.length - 1]).contains(&time)
            };
            Window { readings: readings.iter().filter(is_inside).copied().collect(), times }
        };
        iproduct!(&self.readings.samples, &self.starts).map(window).collect()
    }

    /// Blends the values of a trajectory's windows, trusting each most in its middle and in
    /// proportion to its readings.
    fn join<'a>(&self, parts: impl Iterator<Item = (&'a Window, &'a Vec<f64>)>) -> Vec<f64> {
        let size =
            self.readings.grid.points().iter().product::<usize>() * self.readings.fields.len();
        let mut sums = vec![0.0; self.times.len() * size];
        let mut totals = vec![0.0; self.times.len()];
        for (&start, (window, values)) in izip!(&self.starts, parts) {
            for (offset, values) in values.chunks(size).enumerate() {
                let weight =
                    ((offset + 1).min(self.length - offset) * (window.readings.len() + 1)) as f64;
                totals[start + offset] += weight;
                izip!(&mut sums[(start + offset) * size..], values)
                    .for_each(|(sum, v)| *sum += weight * v);
            }
        }
        let kept = self.lead * size..(self.lead + self.readings.grid.times.len()) * size;
        kept.map(|at| sums[at] / totals[at / size]).collect()
    }

    /// The result, in the data's units and with the history's mask.
    pub fn assemble(&self, windows: &[Window], filled: &[Filled], prior: &Prior) -> Dataset {
        let Readings { grid, fields, labels, .. } = &self.readings;
        let (mask, each) = (prior.memory.past.mask(), self.starts.len());
        let joined = |count: usize, part: &dyn Fn(&Filled, usize) -> &Vec<f64>, is_spread: bool| {
            let samples = izip!(windows.chunks(each), filled.chunks(each));
            let values = iproduct!(samples, 0..count).flat_map(|((windows, filled), index)| {
                self.join(izip!(windows, filled.iter().map(|filled| part(filled, index))))
            });
            let values =
                izip!(values, prior.description.normalisation().cycle(), mask.iter().cycle());
            let values = values.map(|(value, (scale, shift), masked)| match masked {
                true => f64::NAN,
                false => value * scale + if is_spread { 0.0 } else { shift },
            });
            Dataset::new(grid.clone(), fields.clone(), values.collect())
        };
        let (estimate, draws) =
            (joined(1, &|filled, _| &filled.estimate, false), filled[0].draws.len());
        let mut shape = estimate.values.shape().to_vec();
        shape.insert(1, draws);
        let all_draws = || joined(draws, &|filled, draw| &filled.draws[draw], false).values;
        Dataset {
            spread: (!filled[0].spread.is_empty())
                .then(|| joined(1, &|filled, _| &filled.spread, true).values),
            draws: (draws > 0)
                .then(|| all_draws().into_shape_with_order(shape).expect("the sizes agree")),
            labels: labels.clone(),
            ..estimate
        }
    }
}
