//! Fits readings of any number of frames to a prior's fixed number: a short record is padded with
//! unobserved frames, and a long one is covered by overlapping windows.

use anyhow::{Context, Result, ensure};
use ndarray::ArrayD;

use crate::data::{Dataset, Grid};

pub(super) struct Windows {
    observed: Dataset,
    /// The frames in a window.
    length: usize,
    /// The first frame of each of a trajectory's windows.
    starts: Vec<usize>,
}

impl Windows {
    pub fn new(observed: &Dataset, grid: &Grid, fields: &[String]) -> Result<Self> {
        const MISMATCH: &str = "the history and the readings do not match";
        grid.check_same_space(&observed.grid).context(MISMATCH)?;
        let observed = observed.in_field_order(fields).context(MISMATCH)?;
        ensure!(
            observed.flat().iter().any(|value| !value.is_nan()),
            "there are no readings at all"
        );
        ensure!(!observed.flat().iter().any(|value| value.is_infinite()), "a reading is infinite");

        let (length, times) = (grid.times.len(), &observed.grid.times);
        let spare = times.len().saturating_sub(length);
        let gaps = spare.div_ceil(length / 2);
        let starts: Vec<usize> = (0..=gaps).map(|window| window * spare / gaps.max(1)).collect();
        let slack = 0.02 * grid.frame_spacing();
        for &start in &starts {
            let elapsed = times[start..].iter().map(|time| time - times[start]);
            let expected = grid.times.iter().map(|time| time - grid.times[0]);
            ensure!(
                elapsed.zip(expected).all(|(a, b)| (a - b).abs() <= slack),
                "{MISMATCH}: their frames must be spaced alike, and are about {} and {} apart",
                grid.frame_spacing() as f32,
                observed.grid.frame_spacing() as f32
            );
        }
        Ok(Self { observed, length, starts })
    }

    /// The windows of all trajectories.
    pub fn count(&self) -> usize {
        self.observed.samples() * self.starts.len()
    }

    /// The values in one window, NaN where nothing was seen.
    pub fn readings(&self, window: usize) -> Vec<f64> {
        let (sample, start) = (window / self.starts.len(), self.starts[window % self.starts.len()]);
        let frame_size = self.observed.frame(0, 0).len();
        let mut values = self.observed.trajectory(sample)[start * frame_size..].to_vec();
        values.resize(self.length * frame_size, f64::NAN);
        values
    }

    /// Blends values `[window, draw, ...]` into `[sample, draw, t, space..., field]`, trusting each
    /// window most in its middle.
    pub fn join(&self, drawn: &[f64], draws: usize) -> ArrayD<f64> {
        let (frames, frame_size) =
            (self.observed.grid.times.len(), self.observed.frame(0, 0).len());
        let weight = |offset: usize| (offset + 1).min(self.length - offset) as f64;
        let total = |frame: usize| -> f64 {
            let offsets = self.starts.iter().filter_map(|start| frame.checked_sub(*start));
            offsets.filter(|&offset| offset < self.length).map(weight).sum()
        };
        let mut joined = vec![0.0; self.observed.values.len() * draws];
        for (job, values) in drawn.chunks(self.length * frame_size).enumerate() {
            let (window, draw) = (job / draws, job % draws);
            let (sample, start) =
                (window / self.starts.len(), self.starts[window % self.starts.len()]);
            for (frame, values) in (start..frames).zip(values.chunks(frame_size)) {
                let share = weight(frame - start) / total(frame);
                let sums = &mut joined[((sample * draws + draw) * frames + frame) * frame_size..];
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += share * value);
            }
        }
        let mut shape = self.observed.values.shape().to_vec();
        shape.insert(1, draws);
        ArrayD::from_shape_vec(shape, joined).expect("the shape has one place for each value")
    }
}
