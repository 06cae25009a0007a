//! Fits the first blend, and finds the gross errors that it must be fitted without.

use itertools::Itertools;

use super::twins::Twins;
use crate::assimilate::knowledge::{History, Knowledge};
use crate::assimilate::method::free_length;
use crate::assimilate::windows::Windows;
use crate::assimilate::{Blend, Effort, Run, Scope, Screen};

/// In standard deviations: a reading that may have spoilt the fit, and the least for a gross error.
const SUSPECT: f64 = 7.0;
const GROSS: f64 = 9.0;
/// A gross error is also this much further off than anything in the history is.
const BEYOND_HISTORY: f64 = 1.5;
/// The readings that are screened while the method is chosen.
const MOST_READINGS: usize = 20_000;

pub(super) fn fit(
    knowledge: &Knowledge,
    scope: Scope,
    runs: &[Run],
    noise: Option<&[f64]>,
    effort: &Effort,
) -> Blend {
    let length = if scope == Scope::Frames {
        free_length(&knowledge.space)
    } else {
        knowledge.history().frames()
    };
    let windows =
        runs.iter().flat_map(|run| Windows::new(run.times.len(), length).cut(run)).collect_vec();
    Blend::fit(&knowledge.statistics, scope, &windows, noise, effort)
}

pub(super) struct Screened {
    pub screen: Screen,
    /// As many runs as a choice needs, without their gross errors.
    pub runs: Vec<Run>,
    /// Whether those are all of the runs, and had none.
    pub is_clean: bool,
}

pub(super) fn screen(
    knowledge: &Knowledge,
    held_out: Option<(&History, &Knowledge)>,
    (scope, noise): (Scope, Option<&[f64]>),
    runs: &[Run],
    effort: &Effort,
) -> Screened {
    let runs = runs.iter().filter(|run| !run.readings.is_empty());
    let total: usize = runs.clone().map(|run| run.readings.len()).sum();
    let step = total.div_ceil(MOST_READINGS);
    let runs = runs.step_by(step).cloned().collect_vec();
    let cleaned = |screen: &Screen| {
        let mut runs = runs.clone();
        let taken: usize = runs.iter_mut().map(|run| screen.take_gross(knowledge, run).len()).sum();
        (taken > 0).then_some(runs)
    };
    let blend = fit(knowledge, scope, &runs, noise, effort);
    let screen = |blend: Blend, limit: f64, least_scale: f64| Screen { blend, limit, least_scale };
    let Some(trusted) = cleaned(&screen(blend.clone(), SUSPECT, 0.3)) else {
        return Screened { screen: screen(blend, GROSS, 1.0), is_clean: step == 1, runs };
    };

    let mut screen = screen(fit(knowledge, scope, &trusted, noise, effort), SUSPECT, 1.0);
    // Fronts surprise a Gaussian too, and the history shows by how much.
    let scores = held_out.into_iter().flat_map(|(held_out, apart)| {
        let twins =
            Twins::new(apart, held_out, &runs, usize::MAX).noisy(&screen.blend.noise, effort);
        twins
            .iter()
            .flat_map(|twin| screen.gross_errors(apart, twin))
            .map(|own| own.score)
            .collect_vec()
    });
    screen.limit = scores.map(|score| BEYOND_HISTORY * score).fold(GROSS, f64::max);
    let (blend, is_clean, runs) = match cleaned(&screen) {
        Some(runs) => (fit(knowledge, scope, &runs, noise, effort), false, runs),
        None => (blend, step == 1, runs),
    };
    Screened { screen: Screen { blend, ..screen }, is_clean, runs }
}
