//! The way between the data's units and standardised values.

use itertools::izip;

/// The standard deviation of a standardised field, which is what the diffusion prior expects.
pub(crate) const STANDARD_DEVIATION: f64 = 0.5;

/// Each field's mean and standard deviation.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling(pub Vec<(f64, f64)>);

impl Scaling {
    /// For each field, the scale and shift from standardised values to the data's.
    pub fn factors(&self) -> impl Iterator<Item = (f64, f64)> + Clone {
        self.0.iter().map(|&(mean, deviation)| (deviation / STANDARD_DEVIATION, mean))
    }

    /// The scale of one field.
    pub fn scale(&self, field: usize) -> f64 {
        self.0[field].1 / STANDARD_DEVIATION
    }

    /// One value, standardised. A field that never varied is zero.
    pub fn standardised(&self, field: usize, value: f64) -> f64 {
        let scale = self.scale(field);
        (value - self.0[field].0) * if scale > 0.0 { scale.recip() } else { 0.0 }
    }

    /// Values `[..., field]`, standardised.
    pub fn standardise(&self, values: &[f64]) -> Vec<f32> {
        let pairs = izip!((0..self.0.len()).cycle(), values);
        pairs.map(|(field, &value)| self.standardised(field, value) as f32).collect()
    }

    /// The inverse of [`standardise`](Self::standardise).
    pub fn restore(&self, values: &[f64]) -> Vec<f64> {
        let pairs = izip!(values, self.factors().cycle());
        pairs.map(|(value, (scale, shift))| value * scale + shift).collect()
    }
}
