//! The mean and deviation that make one array of the pairs standard.

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::ArrayD;
use serde::{Deserialize, Serialize};

use crate::data::{LazyPairs, Pairs};

/// The standardisation of one array.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scaling {
    /// The mean at each point and channel, or on a cloud of each channel. It is kept with the weights.
    #[serde(skip)]
    pub mean: Vec<f32>,
    /// Each channel's standard deviation about that.
    pub deviation: Vec<f64>,
}

impl Scaling {
    /// The scaling of the array that `pick` takes from `pairs`, and its largest standardised value.
    pub fn of(
        pairs: &LazyPairs<'_>,
        pick: fn(&Pairs) -> Option<&ArrayD<f64>>,
    ) -> Result<Option<(Self, f64)>> {
        let first = pairs.read(&[0])?;
        let Some(array) = pick(&first) else { return Ok(None) };
        let (channels, size) = (Pairs::channels(array), array.len() * pairs.samples());
        let period = if first.cloud().is_some() { channels } else { array.len() };
        // Shows `visit` each run of values that has one for every mean.
        let pass = |visit: &mut dyn FnMut(&[f64])| {
            for part in pairs.parts().take_while(|_| period > 0) {
                let (_, part) = part?;
                let values = pick(&part)
                    .and_then(|own| own.as_slice())
                    .expect("parts are alike, and row-major");
                values.chunks(period).for_each(&mut *visit);
            }
            anyhow::Ok(())
        };
        let mut sums = vec![0.0; period];
        pass(&mut |values| izip!(&mut sums, values).for_each(|(sum, value)| *sum += value))?;
        let mean = sums.iter().map(|sum| (sum / (size / period) as f64) as f32).collect_vec();
        let (mut squares, mut peaks) = (vec![0.0; period], vec![0.0; period]);
        pass(&mut |values| {
            for (value, &mean, square, peak) in izip!(values, &mean, &mut squares, &mut peaks) {
                let departure = (value - f64::from(mean)).abs();
                (*square, *peak) = (*square + departure * departure, departure.max(*peak));
            }
        })?;
        let deviation = |channel| {
            (squares[channel..].iter().step_by(channels).sum::<f64>() * channels as f64
                / size as f64)
                .sqrt()
        };
        let deviation = (0..channels).map(deviation).collect_vec();
        let standardised =
            izip!(peaks, deviation.iter().cycle()).filter(|(_, deviation)| **deviation > 0.0);
        let reach = standardised.map(|(peak, deviation)| peak / deviation).fold(0.0, f64::max);
        Ok(Some((Self { mean, deviation }, reach)))
    }

    fn means_at(&self, point: usize) -> &[f32] {
        let channels = self.deviation.len();
        &self.mean[point * channels % self.mean.len().max(1)..][..channels]
    }

    /// The channels at one `point` of a sample's `values`. One that never varied is zero.
    pub fn standardise<'a>(
        &'a self,
        values: &'a [f64],
        point: usize,
    ) -> impl Iterator<Item = f32> + 'a {
        let values = &values[point * self.deviation.len()..];
        izip!(values, self.means_at(point), &self.deviation).map(|(value, &mean, &deviation)| {
            if deviation > 0.0 { ((value - f64::from(mean)) / deviation) as f32 } else { 0.0 }
        })
    }

    /// The inverse of `standardise`, for the channels at one `point`.
    pub fn restore<'a>(
        &'a self,
        values: &'a [f32],
        point: usize,
    ) -> impl Iterator<Item = f64> + 'a {
        izip!(values, self.means_at(point), &self.deviation)
            .map(|(&value, &mean, deviation)| f64::from(value) * deviation + f64::from(mean))
    }
}
