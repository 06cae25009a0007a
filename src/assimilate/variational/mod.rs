//! 4D-Var on the whole state, under a strong constraint or a weak one. It estimates the equation's
//! unknown parameters, and what enters at open ends, with the state.

mod background;
mod behaviour;
mod control;
mod cost;
mod descent;
mod inflow;
mod laplace;
mod learning;
mod members;
mod restarts;
mod series;
mod setup;
mod stages;
mod starts;
mod ties;
mod unknown;

use anyhow::{Context, Result};
use itertools::{Itertools, izip};

use super::knowledge::Knowledge;
use super::windows::in_windows;
use super::{Effort, Ensemble, Estimator, Run};
pub use background::Background;
pub use control::Control;
pub use cost::{Cost, Targets};
use descent::Descent;
pub(super) use learning::learn;
pub(super) use members::ensemble_cost;
use setup::Setup;
use ties::Ties;

/// Fits `runs` with a `model_error` of this size in each frame, or none. Unless the `estimator` is
/// settled, it also fits its noise, which can only rise, and any gains that it has.
pub(super) fn analyse(
    knowledge: &Knowledge,
    estimator: &mut Estimator,
    model_error: f64,
    runs: &[Run],
    effort: &Effort,
) -> Result<Vec<Ensemble>> {
    let model = knowledge.model.as_ref().context("4D-Var needs an equation")?;
    let runs = runs.iter().map(|run| model.of_states(run)).collect_vec();
    let setup = Setup::new(knowledge, model, (estimator, model_error), &runs[0], effort)?;
    let parts = setup.control.parts();
    // Folds must not learn from one another, since one holds out what the next one reads.
    let are_folds = runs.iter().any(|run| !run.held_out.is_empty());

    let ensembles = in_windows(&runs, setup.frames, |windows| {
        let windows = windows.iter().map(|own| own.begun_earlier(setup.spin_up)).collect_vec();
        let of_run = Some(windows.len() / runs.len()).filter(|&own| own <= setup.most_jobs);
        let of_run = of_run.filter(|_| parts[2] > parts[0]).unwrap_or(1);
        let is_tied = parts[2] > parts[1] && !are_folds;
        // Those that go on from an earlier fit need far less work, so they are batched apart.
        let is_warm = |own: &Run| starts::find(&estimator.starts, own, parts[2]).is_some();
        let samples = windows.chunks(of_run).enumerate();
        let (warm, cold): (Vec<_>, Vec<_>) =
            samples.partition(|own| !is_tied && own.1.iter().all(is_warm));
        let (mut all, mut count) = (Vec::new(), 0);
        for samples in [warm, cold].into_iter().filter(|own| !own.is_empty()) {
            let batches = samples.len().div_ceil(setup.most_jobs / of_run);
            for batch in samples.chunks(samples.len().div_ceil(batches)) {
                let runs = batch.iter().flat_map(|own| own.1).cloned().collect_vec();
                let ties = Ties::new(parts, of_run, if is_tied { runs.len() } else { of_run });
                let effort = effort.part(count);
                let descent = Descent::fit(&setup, (&runs, ties), estimator, &effort)?;
                if are_folds {
                    izip!(&runs, descent.controls.rows())
                        .for_each(|(run, own)| starts::keep(&mut estimator.starts, run, own));
                }
                let places = batch.iter().flat_map(|own| (own.0 * of_run..).take(of_run));
                all.extend(izip!(places, descent.ensembles(!are_folds)?));
                count += 1;
            }
        }
        Ok(all.into_iter().sorted_by_key(|own| own.0).map(|own| own.1).collect())
    })?;
    Ok(ensembles.into_iter().map(|own| model.of_frames(own)).collect())
}
