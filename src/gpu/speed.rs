//! The device's measured speed, which sets how much work a submission holds.

use anyhow::Result;
use serde_json::json;

use super::{Gpu, MatrixUnits, Shader};

/// The operations per second that every device is trusted with before it is measured.
const SLOWEST: f64 = 5e10;
/// A submission at the device's best rate. Kernels that reach a thirtieth of that rate still end
/// before a display driver's watchdog does, after two seconds.
const SUBMISSION_SECONDS: f64 = 0.04;

impl Gpu {
    /// The estimated operations that one dispatch may hold. A submission holds half as many again.
    pub fn submission_work(&self) -> f64 {
        SUBMISSION_SECONDS * self.0.speed.get().unwrap_or(SLOWEST)
    }

    /// Whether one workgroup, which cannot be cut, risks the watchdog with `work` operations.
    pub(super) fn is_too_long(&self, work: f64) -> bool {
        work > self.submission_work().max(SUBMISSION_SECONDS * SLOWEST)
    }

    /// Measures the speed the first time that `work` is too much for the slowest device.
    pub(super) fn expect(&self, work: f64) {
        if self.0.speed.get().is_some() || work <= self.submission_work() / 2.0 {
            return;
        }
        self.0.speed.set(Some(SLOWEST));
        let (recording, times) = (self.0.recording.take(), self.0.times.take());
        let groups = if self.summary().is_cpu { 64 } else { 1024 };
        let rate = self.arithmetic_rate(None, groups, 0.002, 2);
        self.0.recording.replace(recording);
        self.0.times.replace(times);
        self.0.speed.set(rate.ok().filter(|rate| rate.is_finite()).or(Some(SLOWEST)));
    }

    /// The best of `trials` rates of what `launch` returns, given a count of rounds that grows
    /// until they take `seconds`.
    pub(crate) fn best_rate(
        &self,
        seconds: f64,
        trials: usize,
        launch: impl Fn(usize) -> usize,
    ) -> Result<f64> {
        // The first launch compiles.
        launch(1);
        let (mut rounds, mut rates) = (1, Vec::new());
        while rates.len() < trials {
            let mut amount = 0;
            let taken = self.device_seconds(|| {
                amount = launch(rounds);
                Ok(())
            })?;
            match taken < seconds && rounds < 1 << 12 {
                true => rounds *= 2,
                false => rates.push(amount as f64 / taken),
            }
        }
        Ok(rates.into_iter().fold(0.0, f64::max))
    }

    /// The operations per second of `groups` workgroups of bare multiply-adds, in f32 or on `units`.
    pub(crate) fn arithmetic_rate(
        &self,
        units: Option<MatrixUnits>,
        groups: usize,
        seconds: f64,
        trials: usize,
    ) -> Result<f64> {
        let (chains, repeats) = if units.is_some() { (8, 8) } else { (3, 64) };
        let products = units.map_or(128 * 4, |units| 4 * units.tile.pow(3));
        let values = Vec::from_iter((0..2048).map(|at| (at as f32 * 0.618).fract()));
        let [x, out] = [(); 2].map(|()| self.upload(bytemuck::cast_slice(&values)));
        let defines = json!({ "units": units, "chains": chains, "repeats": repeats });
        self.best_rate(seconds, trials, |rounds| {
            let launch = self.launch_own(Shader::new("ceiling.wgsl", defines.clone()));
            launch.bind("x", &x).bind("out", &out).set("rounds", rounds).groups(groups);
            2 * groups * rounds * chains * repeats * products
        })
    }
}
