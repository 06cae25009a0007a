//! Diffusion posterior sampling: each slope of the sampler gains the gradient, through the
//! network, of how badly the denoised estimate fits the readings and the equation.

use anyhow::{Context, Result, ensure};

use crate::diffusion::{
    GuidanceKind, GuidanceSchedule, GuidanceSettings, Prior, heun, noise_levels,
};
use crate::ops::Random;
use crate::pde::{Law, Per, SolverSettings, Standardised, TIME};
use crate::tensor::{DType, Tape, Tensor};

/// More draws at once would be no faster, and progress would show less often.
pub(super) const MAX_BATCH: usize = 128;
/// What guidance is multiplied by in each further attempt at a draw.
const RETRIES: [f64; 5] = [0.3, 0.1, 1e-2, 1e-4, 1e-8];
/// Keeps the gradient of a norm finite where the misfit is zero.
const TINY: f64 = 1e-20;

fn physics(prior: &Prior, law: &Law, kind: GuidanceKind) -> Result<Standardised> {
    // Far finer than the network's own error.
    let mut settings = SolverSettings { rtol: 1e-4, atol: 1e-4, ..Default::default() };
    if kind == GuidanceKind::Discrete {
        ensure!(
            prior.description.grid.times.len() > 2,
            "discrete guidance needs at least three frames"
        );
        settings = SolverSettings {
            method: "euler".to_owned(),
            fixed_steps: Some(1),
            max_steps: 1,
            ..settings
        };
    }
    let (law, description) = (law.for_data(&prior.memory.past)?, &prior.description);
    ensure!(
        law.fields == description.fields && law.parameters().all(|own| own.1.per != Per::Sample),
        "guided draws cannot use an equation with inputs, hidden rates or a parameter for each \
         sample; leave out --no-refine"
    );
    Standardised::new(
        prior.gpu(),
        &law,
        (&description.grid, &[]),
        (&description.scaling(), &[]),
        &settings,
    )
}

/// Normalised readings: zero, and masked out, where nothing was seen.
struct Readings<'a> {
    times: &'a [f64],
    values: Tensor,
    mask: Tensor,
    /// How many each sample has, kept just above zero.
    counts: Tensor,
}

/// Draws from a prior under guidance.
pub(super) struct Guide<'a> {
    pub prior: &'a Prior,
    physics: Option<Standardised>,
    /// Whether the equation that guides depends on the time.
    pub reads_time: bool,
    kind: GuidanceKind,
    pub settings: GuidanceSettings,
    seed: u64,
    intervals: usize,
    failed_intervals: usize,
    /// The draws that were not finite at the first attempt.
    retried: usize,
}

impl<'a> Guide<'a> {
    pub fn new(
        prior: &'a Prior,
        law: Option<&Law>,
        kind: GuidanceKind,
        settings: GuidanceSettings,
        seed: u64,
    ) -> Result<Self> {
        prior.check_has_network()?;
        let is_masked = prior.memory.masked.contains(&true);
        ensure!(
            law.is_none() || !is_masked,
            "an equation cannot be solved around masked cells; leave it out"
        );
        let physics = law.map(|law| physics(prior, law, kind)).transpose()?;
        Ok(Self {
            prior,
            physics,
            reads_time: law.is_some_and(|law| law.reads_coordinate(TIME)),
            kind,
            settings,
            seed,
            intervals: 0,
            failed_intervals: 0,
            retried: 0,
        })
    }

    /// The share of all ranks' intervals that failed, and how many of their draws were made again.
    pub fn troubles(&self) -> (f64, usize) {
        let mut counts = [self.failed_intervals, self.intervals, self.retried].map(|n| n as f64);
        self.prior.gpu().ranks().sum(&mut counts);
        (counts[0] / counts[1].max(1.0), counts[2] as usize)
    }

    /// One draw for each trajectory in `readings` at `times`, all normalised. `first` numbers the first
    /// of them among all draws, and `report` hears what share of the work is done.
    ///
    /// A draw that is not finite is made again from the same noise, with ever weaker guidance.
    pub fn draw(
        &mut self,
        readings: &[f64],
        times: &[f64],
        first: usize,
        report: &dyn Fn(f64),
    ) -> Result<Vec<f64>> {
        let size: usize = self.prior.description.batch_shape(1).iter().product();
        let is_finite = |draw: &[f64]| draw.iter().all(|value| value.is_finite());
        let mut drawn = self.attempt(readings, times, first, 1.0, report)?;
        for (index, (draw, readings)) in
            drawn.chunks_mut(size).zip(readings.chunks(size)).enumerate()
        {
            self.retried += usize::from(!is_finite(draw));
            let mut weakenings = RETRIES.into_iter();
            while !is_finite(draw) {
                let weakening =
                    weakenings.next().context("a draw is not finite even with weak guidance")?;
                draw.copy_from_slice(&self.attempt(
                    readings,
                    times,
                    first + index,
                    weakening,
                    &|_| {},
                )?);
            }
        }
        Ok(drawn)
    }

    fn attempt(
        &mut self,
        readings: &[f64],
        times: &[f64],
        first: usize,
        weakening: f64,
        report: &dyn Fn(f64),
    ) -> Result<Vec<f64>> {
        let (gpu, description) = (self.prior.gpu(), &self.prior.description);
        let size: usize = description.batch_shape(1).iter().product();
        let shape = description.batch_shape(readings.len() / size);
        let values = Tensor::from_f64(gpu, &shape, DType::F32, readings);
        let seen: Vec<f32> = readings.iter().map(|value| f32::from(!value.is_nan())).collect();
        let mask = Tensor::new(gpu, &shape, &seen);
        let readings = Readings {
            times,
            values: values.masked(&mask),
            counts: mask.sum_per_sample() + TINY,
            mask,
        };

        let steps = self.settings.steps;
        let noise = Random::new(gpu, self.seed, 0, first).normal("sampling", &shape);
        let mut slopes = 0;
        let drawn = heun(&noise_levels(steps), noise, |x, sigma| {
            slopes += 1;
            report(slopes as f64 / (2 * steps - 1) as f64);
            self.slope(x, sigma, &readings, weakening)
        })?;
        drawn.read_f64()
    }

    fn slope(
        &mut self,
        x: &Tensor,
        sigma: f64,
        readings: &Readings<'_>,
        weakening: f64,
    ) -> Result<Tensor> {
        let GuidanceSettings {
            schedule,
            observation_strength,
            equation_strength,
            interval,
            steps,
            ..
        } = self.settings;
        let tape = Tape::new();
        let watched = tape.watch(x);
        let denoised = self.prior.denoise(&watched, sigma);

        let size = (x.size() / x.shape()[0]) as f64;
        let penalty = |misfit: Tensor, count: &Tensor| {
            let squares = misfit.square().sum_per_sample() / count;
            match schedule {
                GuidanceSchedule::Normalised => (squares + TINY).sqrt(),
                GuidanceSchedule::Paper => squares,
            }
        };
        let misfit = (&denoised - &readings.values).masked(&readings.mask);
        let mut loss = penalty(misfit, &readings.counts) * observation_strength;
        let applies = equation_strength > 0.0 && (interval[1]..=interval[0]).contains(&sigma);
        if let Some(physics) = self.physics.as_ref().filter(|_| applies) {
            let fields = denoised.mul_add(&physics.scale, &physics.shift);
            let times = physics.times(readings.times);
            let ahead = match self.kind {
                GuidanceKind::Discrete => physics.solver.discrete_residuals(&fields, &times)?,
                _ => physics.solver.look_ahead(&fields, &times)?,
            };
            self.intervals += ahead.residuals.shape()[..2].iter().product::<usize>();
            self.failed_intervals += ahead.failures;
            let misfit = ahead.residuals * &physics.inverse_scale;
            loss = loss + penalty(misfit, &x.full_as(&[], size)) * equation_strength;
        }
        let mut pull = tape.gradient(&loss, &watched);
        if schedule == GuidanceSchedule::Normalised {
            // Finer steps can take a stronger pull before it overshoots.
            let length = observation_strength * steps as f64 / 100.0 * size.sqrt();
            pull = &pull / ((pull.square().sum_per_sample() + TINY).sqrt() / length);
        }
        Ok((x - denoised) / sigma + pull * weakening)
    }
}
