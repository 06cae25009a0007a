//! The kinds of number that options take.

use anyhow::{Context, Result};

pub fn positive(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value > 0.0)
        .context("expected a number above zero")
}

pub fn not_negative(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .context("expected zero or more")
}

pub fn fraction(text: &str) -> Result<f64> {
    positive(text)
        .ok()
        .filter(|&value| value <= 1.0)
        .context("expected a share above 0 and at most 1, such as 0.05")
}

pub fn count(text: &str) -> Result<usize> {
    text.parse().ok().filter(|&value| value > 0).context("expected a whole number above zero")
}
