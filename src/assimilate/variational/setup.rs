//! Makes the control of 4D-Var from a blend, and finds how long a window can be.

use anyhow::{Result, ensure};
use itertools::Itertools;
use ndarray::{Array1, Array2, Axis, s};

use super::behaviour::Behaviour;
use super::inflow::Inflow;
use super::unknown::Unknown;
use super::{Background, Control};
use crate::assimilate::covariance::power_spectrum;
use crate::assimilate::knowledge::Knowledge;
use crate::assimilate::linear::root_mean_square;
use crate::assimilate::method::free_length;
use crate::assimilate::windows::in_windows;
use crate::assimilate::{Belief, Blend, Effort, Ensemble, Estimator, Kriging, Model, Run};
use crate::pde::End;

/// A trial state may take this many times the steps of a typical one, or else of one whose
/// parameters are only guessed.
const SPARE_STEPS: [usize; 2] = [6, 40];
/// A spin-up is this many times shorter than the time in which errors grow severalfold.
const SPIN_UP: f64 = 6.0;
/// The most jobs in a batch, and the most values in their trajectories.
const BATCH: [usize; 2] = [256, 1 << 22];
/// The fewest and most draws that show the covariance of rates and inflows, and their most values.
const DRAWS: [usize; 2] = [16, 768];
const DRAWN_VALUES: usize = 1 << 22;

/// What the fits of some runs share.
pub(super) struct Setup {
    pub model: Model,
    pub control: Control,
    pub is_weak: bool,
    /// The frames of a window, and any in which errors grow severalfold.
    pub frames: usize,
    pub horizon: Option<usize>,
    /// See [`Estimator::spin_up`]. These come before a window's own.
    pub spin_up: usize,
    pub most_steps: usize,
    pub most_jobs: usize,
}

/// The states `[frame, value]` of a blend's mean trajectory, and of draws about it. They show what
/// it implies for hidden rates and at open ends.
#[derive(Default)]
struct Draws {
    mean: Array2<f64>,
    anomalies: Vec<Array2<f64>>,
}

impl Draws {
    fn new(knowledge: &Knowledge, model: &Model, blend: &Blend, times: &[f64]) -> Result<Self> {
        if !model.has_hidden_rates() && !model.has_open_ends() {
            return Ok(Self::default());
        }
        let Knowledge { gpu, space, statistics, .. } = knowledge;
        let length = if blend.is_windowed() { statistics.frames() } else { free_length(space) };
        let needed = if model.has_open_ends() { times.len() } else { 2 };
        let frames = needed.max(length * usize::from(blend.is_windowed()));
        let step = model.grid.frame_spacing();
        let after = |frame: usize| times[times.len() - 1] + (frame + 1 - times.len()) as f64 * step;
        let times = times.iter().copied().pad_using(frames, after).take(frames).collect();
        let most = if model.has_open_ends() { DRAWS[1] } else { 8 * DRAWS[0] };
        // The seed is fixed, so that a control means the same in every fit.
        let effort = Effort::new((DRAWN_VALUES / (frames * space.size())).clamp(DRAWS[0], most), 0);
        let kriging = Kriging::new(gpu, statistics, blend);
        let Ensemble { estimate, deviations, .. } =
            in_windows(&[Run { times, ..Default::default() }], length, |windows| {
                windows
                    .iter()
                    .enumerate()
                    .map(|(index, own)| kriging.analyse(own, &effort.part(index)))
                    .collect()
            })?
            .remove(0);
        let states = |values: Vec<f64>| {
            let all =
                Array2::from_shape_vec((frames, space.size()), values).expect("frames are whole");
            model.with_rates(all.view()).slice_move(s![..needed, ..])
        };
        let anomalies =
            deviations.into_iter().map(|own| states(own.into_iter().map(f64::from).collect()));
        Ok(Self { anomalies: anomalies.collect(), mean: states(estimate) })
    }

    fn inflows(&self, model: &Model, frames: usize) -> Vec<Inflow> {
        let inflow = |(field, _, points): (usize, usize, Vec<usize>)| {
            let mean = self.mean.slice(s![..frames, ..]).to_owned();
            Inflow::new(model, (field, &points), &mean, &self.anomalies)
        };
        model.ends(|own| *own == End::Open).into_iter().map(inflow).collect()
    }
}

/// The mean of the first state, its spectrum `[mode, field]`, and some patterns.
fn first_state(
    knowledge: &Knowledge,
    model: &Model,
    blend: &Blend,
    draws: &Draws,
) -> (Array1<f64>, Array2<f64>, Array2<f64>) {
    let (mean, spectrum, patterns) = knowledge.statistics.first_frame(blend);
    let [mean, mut spectrum, patterns] =
        [mean.insert_axis(Axis(0)), spectrum, patterns].map(|own| model.as_states(own.view()));
    if model.has_hidden_rates() {
        let firsts = draws.anomalies.iter().flat_map(|own| own.row(0)).copied().collect_vec();
        // The mean rate is left as uncertain as it is large.
        let drawn = power_spectrum(&model.space, &firsts)
            + power_spectrum(&model.space, &draws.mean.row(0).to_vec());
        for rate in (0..model.space.fields).filter(|&own| model.column(own).is_none()) {
            spectrum.column_mut(rate).assign(&drawn.column(rate));
        }
    }
    (mean.index_axis_move(Axis(0), 0), spectrum, patterns)
}

/// The spectrum of a model error of this `size`: shaped as the history's is, or else as the states are.
fn error_spectrum(
    knowledge: &Knowledge,
    model: &Model,
    (spectrum, patterns): (&Array2<f64>, &Array2<f64>),
    size: f64,
    effort: &Effort,
) -> Result<Array2<f64>> {
    let unit = |spectrum: Array2<f64>| &spectrum / spectrum.mean().unwrap_or(0.0).max(1e-100);
    let power =
        |frames: &Array2<f64>| power_spectrum(&model.space, &frames.iter().copied().collect_vec());
    let mut shape = unit(spectrum + power(patterns) * patterns.nrows() as f64);
    if let Some(known) = knowledge.model_error(effort)? {
        let share = (root_mean_square(&known.steps) / size).min(0.9);
        shape = shape * (1.0 - share) + unit(power(&known.steps)) * share;
    }
    Ok(shape * size * size)
}

impl Setup {
    /// For runs like `run`, with a `model_error` of this size in each frame, or none. It completes
    /// the beliefs of `estimator`.
    pub fn new(
        knowledge: &Knowledge,
        model: &Model,
        (estimator, model_error): (&mut Estimator, f64),
        run: &Run,
        effort: &Effort,
    ) -> Result<Self> {
        ensure!(run.times.len() > 1, "4D-Var needs two frames");
        let Estimator { blend, beliefs, spin_up, is_noise_known, .. } = estimator;
        if beliefs.is_empty() {
            *beliefs = Belief::all(&model.law);
        }
        let mut model = model.believing(beliefs);
        let draws = Draws::new(knowledge, &model, blend, &run.times)?;
        let (mean, spectrum, patterns) = first_state(knowledge, &model, blend, &draws);
        let background =
            Background::of(&model.gpu, &model.space, (&mean, spectrum.clone()), &patterns);
        let mut control = Control::from(background);
        (control.inflows, control.unknowns) =
            (draws.inflows(&model, run.times.len()), Unknown::all(&model, beliefs));

        let mut behaviour = Behaviour::of(&model, control.clone(), run, effort)?;
        for (place, unknown) in control.unknowns.iter_mut().enumerate() {
            let width = &mut beliefs[unknown.index].width;
            unknown.width = width.map_or_else(|| behaviour.width(place), Ok)?;
            *width = Some(unknown.width);
        }
        let frames =
            behaviour.horizons[1].map_or(usize::MAX, |own| own.max(4)).min(run.times.len());
        if frames < run.times.len() {
            control.inflows = draws.inflows(&model, frames);
        }
        if model_error > 0.0 {
            let errors =
                error_spectrum(knowledge, &model, (&spectrum, &patterns), model_error, effort)?;
            control.background = control.background.with_errors(&errors, frames - 1);
        }
        if !*is_noise_known {
            *spin_up = behaviour.horizons[0]
                .map_or(0, |own| (own as f64 / SPIN_UP).round() as usize)
                .min(*spin_up);
        }
        model.is_unstable = behaviour.horizons[0].is_some();
        let spare = SPARE_STEPS[usize::from(!control.unknowns.is_empty())];
        Ok(Self {
            is_weak: model_error > 0.0,
            frames,
            spin_up: *spin_up,
            horizon: behaviour.horizons[0],
            most_steps: (spare * behaviour.steps_per_frame + 20) * (frames + *spin_up),
            most_jobs: (BATCH[1] / (frames * model.space.size()).max(2 * control.size()))
                .clamp(1, BATCH[0]),
            model,
            control,
        })
    }
}
