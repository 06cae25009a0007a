//! 4D-Var on the whole state, under a strong constraint or a weak one.

mod background;
mod cost;
mod descent;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};

use super::covariance::{Blend, power_spectrum, upload};
use super::dynamics::{MOST_STEPS, Model};
use super::knowledge::Knowledge;
use super::linear::{normal, root_mean_square, stacked};
use super::windows::in_windows;
use super::{Effort, Ensemble, Estimator, Run};
pub use background::Background;
pub use cost::{Cost, Targets};
use descent::Problem;

/// A small change of the first frame, and how many times it grows before the fit's window should,
/// and before no first frame could be known well enough.
const NUDGE: f64 = 1e-3;
const GROWTH: [f64; 2] = [3.0, 100.0];
/// A trial state may take this many times the steps of a typical one.
const SPARE_STEPS: usize = 6;
/// The most jobs in a batch, and the most values in their trajectories.
const BATCH: [usize; 2] = [256, 1 << 22];

/// How the equation behaves from typical first frames.
struct Behaviour {
    steps_per_frame: usize,
    /// The frames in which errors grow as much as each of `GROWTH`, if they ever do.
    horizons: [Option<usize>; 2],
}

impl Behaviour {
    fn of(
        knowledge: &Knowledge,
        model: &Model,
        blend: &Blend,
        times: &[f64],
        effort: &Effort,
    ) -> Result<Self> {
        let (size, count) = (knowledge.space.size(), 2);
        let background = Background::new(&model.gpu, &knowledge.statistics, blend, &[]);
        let controls =
            upload(&model.gpu, &normal(&mut effort.random(0), 2 * count, background.size()));
        let draws =
            Array2::from_shape_vec((2 * count, size), background.frames(&controls)[0].read_f64()?)?;
        let (typical, others) = draws.view().split_at(Axis(0), count);
        let typical = match &knowledge.history {
            Some(history) => history
                .trajectories
                .select(Axis(0), &[0, history.times.len() / 2])
                .slice(s![.., ..size])
                .to_owned(),
            None => typical.to_owned(),
        };
        let nudges = (&others - &others.mean_axis(Axis(0)).expect("there are some")) * NUDGE;
        let firsts = stacked(&[typical.clone(), typical + &nudges]);
        let later = model.dynamics(0.0, MOST_STEPS * times.len(), effort.deadline)?.advance(
            firsts.view(),
            &[times],
            None,
        )?;

        let pairs =
            (0..count).filter_map(|i| later.states(i).zip(later.states(count + i))).collect_vec();
        ensure!(!pairs.is_empty(), "the equation blows up, or is too stiff to solve in the time");
        let gap = |frame: usize| {
            let gaps = pairs
                .iter()
                .flat_map(|(a, b)| izip!(&a[frame * size..][..size], &b[frame * size..]));
            root_mean_square(&gaps.map(|(a, b)| f64::from(a - b)).collect_vec()).max(1e-6)
        };
        let growth = (0..times.len() - 1).map(gap).scan(root_mean_square(&nudges), |least, gap| {
            *least = least.min(gap);
            Some(gap / *least)
        });
        let growth = growth.collect_vec();
        Ok(Self {
            steps_per_frame: later.steps.div_ceil(times.len() - 1),
            horizons: GROWTH
                .map(|limit| growth.iter().position(|&own| own > limit).map(|frame| frame + 2)),
        })
    }
}

/// The spectrum of a model error of this `size`: shaped as the history's is, or else as the states are.
fn error_spectrum(
    knowledge: &Knowledge,
    blend: &Blend,
    size: f64,
    effort: &Effort,
) -> Result<Array2<f64>> {
    let unit = |spectrum: Array2<f64>| &spectrum / spectrum.mean().unwrap_or(0.0).max(1e-100);
    let (spectrum, patterns) = knowledge.statistics.first_frame(blend);
    let of_patterns = power_spectrum(&knowledge.space, &patterns.iter().copied().collect_vec());
    let mut shape = unit(spectrum + of_patterns * patterns.nrows() as f64);
    if let Some(known) = knowledge.model_error(effort)? {
        let share = (root_mean_square(&known.steps) / size).min(0.9);
        let own = power_spectrum(&knowledge.space, &known.steps.iter().copied().collect_vec());
        shape = shape * (1.0 - share) + unit(own) * share;
    }
    Ok(shape * size * size)
}

/// Fits `runs` with a `model_error` of this size in each frame, or none. Unless the `estimator` is
/// settled, it also fits its noise, which can only rise, and any gains that it has.
pub(super) fn analyse(
    knowledge: &Knowledge,
    estimator: &mut Estimator,
    model_error: f64,
    runs: &[Run],
    effort: &Effort,
) -> Result<Vec<Ensemble>> {
    let blend = &estimator.blend;
    let model = knowledge.model.as_ref().context("4D-Var needs an equation")?;
    ensure!(runs[0].times.len() > 1, "4D-Var needs two frames");
    let Behaviour { steps_per_frame, horizons } =
        Behaviour::of(knowledge, model, blend, &runs[0].times, effort)?;
    let frames = horizons[1].map_or(usize::MAX, |own| own.max(4)).min(runs[0].times.len());
    let errors = match model_error > 0.0 {
        true => vec![error_spectrum(knowledge, blend, model_error, effort)?; frames - 1],
        false => Vec::new(),
    };
    let background = Background::new(&model.gpu, &knowledge.statistics, blend, &errors);
    let jobs = (BATCH[1] / (frames * knowledge.space.size()).max(2 * background.size()))
        .clamp(1, BATCH[0]);

    in_windows(runs, frames, |windows| {
        let mut all = Vec::new();
        for (index, runs) in
            windows.chunks(windows.len().div_ceil(windows.len().div_ceil(jobs))).enumerate()
        {
            let problem = Problem {
                model,
                space: &knowledge.space,
                background: &background,
                is_weak: !errors.is_empty(),
                runs,
                most_steps: (SPARE_STEPS * steps_per_frame + 20) * frames,
                most_jobs: jobs,
                effort: &effort.part(index),
            };
            all.extend(problem.analyse(estimator, horizons[0])?);
        }
        Ok(all)
    })
}
