//! One pass over a history, which checks that it is complete and measures its fields.

use anyhow::{Result, bail, ensure};
use itertools::izip;

use super::LazyDataset;

/// What a pass over a history finds.
pub(super) struct Survey {
    /// The mean and standard deviation of each field.
    pub moments: Vec<(f64, f64)>,
    /// A checksum of the values.
    pub digest: u32,
}

impl Survey {
    /// The moments are of those frames of those samples that `counts`. With `may_have_gaps`, any value may be NaN.
    pub fn of(
        history: &LazyDataset<'_>,
        may_have_gaps: bool,
        counts: impl Fn(usize, usize) -> bool,
    ) -> Result<Self> {
        let (frames, fields) = (history.grid.times.len(), history.fields.len());
        ensure!(frames > 1, "a history needs at least two frames");
        let first = history.frames(0..1).trajectory(0)?;
        // Sums are taken about a value of the field, so that an offset costs no digits.
        let origin =
            |field| first[field..].iter().step_by(fields).copied().find(|v: &f64| v.is_finite());
        let origins = Vec::from_iter((0..fields).map(|field| origin(field).unwrap_or(0.0)));
        let (mut sums, mut digest) = (vec![[0.0; 3]; fields], crc32fast::Hasher::new());
        let (mut numbers, mut has_values) = (0.., false);
        for block in history.values.blocks() {
            let block = block?;
            has_values = has_values || block.iter().any(|value| value.is_finite());
            digest.update(bytemuck::cast_slice(&block));
            for (frame, number) in izip!(block.chunks(first.len()), &mut numbers) {
                let is_sound = |(value, first): (&f64, &f64)| match may_have_gaps {
                    true => !value.is_infinite(),
                    false if first.is_nan() => value.is_nan(),
                    false => value.is_finite(),
                };
                if let Some(at) = izip!(frame, &first).position(|pair| !is_sound(pair)) {
                    let is_earlier = frame[at].is_finite();
                    let (number, value) =
                        if is_earlier { (0, first[at]) } else { (number, frame[at]) };
                    bail!(
                        "a history must be complete and finite, apart from cells that are always masked, but field '{}' of trajectory {} holds {} in frame {}",
                        history.fields[at % fields],
                        number / frames,
                        if value.is_nan() { "NaN" } else { "an infinity" },
                        number % frames
                    );
                }
                if counts(number / frames, number % frames) {
                    for (field, sums) in sums.iter_mut().enumerate() {
                        let values = frame[field..].iter().step_by(fields).filter(|v| !v.is_nan());
                        *sums = values
                            .map(|value| value - origins[field])
                            .fold(*sums, |[n, sum, squares], v| {
                                [n + 1.0, sum + v, squares + v * v]
                            });
                    }
                }
            }
        }
        ensure!(has_values, "the history holds no values");
        let moments = |([count, sum, squares], origin): ([f64; 3], f64)| {
            let mean = sum / count.max(1.0);
            (origin + mean, (squares / count.max(1.0) - mean * mean).max(0.0).sqrt())
        };
        Ok(Self { moments: izip!(sums, origins).map(moments).collect(), digest: digest.finalize() })
    }
}

impl LazyDataset<'_> {
    /// Fails unless this can be a history: at least two frames, and every value finite or masked.
    pub fn check_complete(&self) -> Result<()> {
        Survey::of(self, false, |_, _| false).map(drop)
    }
}
