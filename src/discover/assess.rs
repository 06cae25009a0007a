//! Error bars and rivals for an equation that was fitted through the solver.

use anyhow::Result;
use itertools::Itertools;

use super::Discovery;
use super::deadline::in_time;
use super::evidence::Evidence;
use super::fit::{Fitter, chosen_terms, coefficients_in};
use super::integral::regressions;
use super::intervals::Intervals;
use crate::pde::Law;

/// The report on an equation that was fitted through the solver, and has this held-out `error`.
pub(super) fn report(
    library: &Law,
    law: Law,
    error: f64,
    training: &Intervals,
    held_out: &Intervals,
) -> Result<Discovery> {
    let library = Law { boundary: law.boundary, accuracy: law.accuracy, ..library.clone() };
    let mut discovery = bare_report(law, error, held_out);
    if discovery.explains_the_data()
        && in_time(weigh(&mut discovery, &library, training))?.is_none()
    {
        return Ok(discovery.cut_short());
    }
    Ok(discovery)
}

/// The same without error bars and rivals, which takes no time.
pub(super) fn bare_report(law: Law, error: f64, held_out: &Intervals) -> Discovery {
    Discovery::new(law, error / held_out.no_change_error(), held_out.unexplained(error))
}

fn weigh(discovery: &mut Discovery, library: &Law, training: &Intervals) -> Result<()> {
    // The cheap regression names the likely rivals, and the look-ahead loss weighs them.
    let law = &discovery.law;
    let solver = Fitter::new(law, training)?.solver(&law.coefficients);
    let mut pool = library.terms.iter().positions(|term| law.terms.contains(term)).collect_vec();
    for Evidence { terms, regression, .. } in regressions(library, training, Some(&solver))? {
        let own = terms.iter().positions(|term| pool.contains(term)).collect_vec();
        let stand_in = |&banned: &usize| {
            regression
                .grown(&own.iter().copied().filter(|&i| i != banned).collect_vec(), Some(banned))
        };
        pool.extend(
            own.iter().filter_map(stand_in).flat_map(|rival| rival.support).map(|i| terms[i]),
        );
    }
    let pool = chosen_terms(library, &pool.into_iter().sorted().dedup().collect_vec());
    let (fitter, coefficients) = (Fitter::new(&pool, training)?, coefficients_in(law, &pool));
    let evidence = |field: usize| {
        let terms = pool.terms.iter().positions(|term| term.field == field).collect_vec();
        let regression = fitter.linearise(&coefficients, &terms, training)?;
        Ok(Evidence { terms, regression, noise: 0.0 })
    };
    let has_terms = |&field: &usize| pool.terms.iter().any(|term| term.field == field);
    let evidence: Result<Vec<_>> = (0..training.fields).filter(has_terms).map(evidence).collect();
    discovery.weigh(&pool, &evidence?);
    Ok(())
}
