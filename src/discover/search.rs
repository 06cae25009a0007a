//! A search over sparse equations, each judged by simulating held-out frames.
//!
//! Regressions only propose. A proposal is fitted through the solver, and replaces the current
//! equation if its held-out error is lower by enough to pay for its terms. The current equation is
//! always sparse, so the search seldom simulates an ill-posed one.

use anyhow::Result;
use itertools::Itertools;

use super::assess::{bare_report, report};
use super::deadline::in_time;
use super::evidence::Evidence;
use super::fit::{Fitter, chosen_terms, coefficients_in, support};
use super::integral::regressions;
use super::intervals::{Intervals, shuffled};
use super::regression::Subset;
use super::{Discovery, Job};
use crate::pde::{ACCURACIES, Boundary, Law};
use crate::progress::Progress;

/// A term must lower the logarithm of the error by this much.
const TERM_COST: f64 = 0.15;
/// A change of equation or discretisation must gain this much.
const LEAST_GAIN: f64 = 0.03;
/// In working units, errors below this are the solver's own and tell equations nothing apart.
const ERROR_FLOOR: f64 = 2e-6;
/// The most terms that the solver differentiates in at once, and the most in one field's equation.
const POOL_TERMS: usize = 36;
const FIELD_TERMS: usize = 10;
const MAX_ROUNDS: usize = 12;
/// The values that the search fits to, and as many again that it judges on.
const SEARCH_VALUES: usize = 12_000;
/// It uses fewer of them if they would take more than this many steps in all.
const SEARCH_STEPS: usize = 400_000;
/// An equation that takes more steps than this from one frame to the next is too stiff for it.
pub(super) const MOST_STEPS: usize = 2000;
/// The last fit uses this many times as many intervals.
const POLISH_FACTOR: usize = 8;

/// Searches from the equation `start`, which may have no terms.
pub(super) fn discover(job: &Job<'_>, start: Law) -> Result<Discovery> {
    // The regressions know no repeated end point, so they get the data without it.
    let repeated_end = [0, 1, 2].map(|axis| start.repeats_end(axis));
    let data = &job.data.without_ends(repeated_end);
    // Stencils are widened while that helps, so they begin narrow.
    let start = Law { repeated_end: [false; 3], accuracy: ACCURACIES[0], ..start };
    let (all, frame_size) = (shuffled(data, job.options.seed), data.frame(0, 0).len());
    // Held-out intervals come from the end of the list. A single one has to serve for both.
    let intervals = |chosen: &[(usize, usize)]| Intervals::new(job.gpu, data, chosen, job.deadline);
    let with_intervals = |count: usize| {
        let count = count.clamp(4, 128).min(all.len() / 2).max(1);
        Search {
            library: Law {
                boundary: start.boundary,
                repeated_end: [false; 3],
                ..job.library.clone()
            },
            training: intervals(&all[..count]),
            held_out: intervals(&all[all.len() - count..]),
            boundary_is_given: job.options.boundary.is_some(),
            progress: job.progress,
        }
    };
    let mut search = with_intervals(SEARCH_VALUES / frame_size);
    let mut best =
        Candidate { law: search.library.pruned(), error: search.held_out.no_change_error() };
    if best.error == 0.0 {
        return Ok(Discovery::new(best.law, 1.0, 1.0));
    }
    let mut improve = || {
        if let Ok(fitter) = Fitter::new(&start, &search.training) {
            best.yields_to(search.judge(&fitter, start.coefficients.clone(), 2)?);
        }

        // The first regression shows how stiff the equation is, and so what the search can afford.
        let fitter = search.regress(&mut best)?;
        let solver = fitter.solver(&coefficients_in(&best.law, fitter.terms()));
        let steps =
            solver.solve(&search.training.states, &search.training.times)?.steps * frame_size;
        if steps > SEARCH_STEPS {
            let smaller = with_intervals(search.training.times.len() * SEARCH_STEPS / steps);
            best.error = smaller.held_out.error(&solver)?;
            search = smaller;
        }
        search.run(&mut best)?;

        if !best.law.terms.is_empty() {
            let count = search.training.times.len();
            let more = &all[..(POLISH_FACTOR * count).min(all.len() - count).max(1)];
            let more = intervals(more);
            let fitter = Fitter::new(&best.law, &more)?;
            best.law.coefficients = fitter.refine(best.law.coefficients.clone(), &more, 4)?;
            best.error = search.held_out.error(&fitter.solver(&best.law.coefficients))?;
        }
        Ok(())
    };
    let mut discovery = match in_time(improve())? {
        Some(()) => {
            report(&search.library, best.law, best.error, &search.training, &search.held_out)?
        }
        None => bare_report(best.law, best.error, &search.held_out).cut_short(),
    };
    discovery.law.repeated_end = repeated_end;
    Ok(discovery)
}

fn cost(error: f64, terms: usize, term_cost: f64) -> f64 {
    error.hypot(ERROR_FLOOR).ln() + term_cost * terms as f64
}

/// Orders subsets of a regression with this many `rows`.
fn cheapest_first(
    subsets: &[Subset],
    rows: usize,
    term_cost: f64,
) -> impl Iterator<Item = &Subset> {
    let error = move |subset: &Subset| (subset.misfit.max(0.0) / rows as f64).sqrt();
    let cost = move |subset: &Subset| cost(error(subset), subset.support.len(), term_cost);
    subsets.iter().sorted_by(move |a, b| cost(a).total_cmp(&cost(b)))
}

/// An equation in working units, with its held-out error.
#[derive(Clone)]
struct Candidate {
    law: Law,
    error: f64,
}

impl Candidate {
    fn cost(&self) -> f64 {
        cost(self.error, self.law.terms.len(), TERM_COST)
    }

    /// Takes `other`'s place if that is clearly better, and says so.
    fn yields_to(&mut self, other: Candidate) -> bool {
        let better = other.cost() < self.cost() - LEAST_GAIN;
        if better {
            *self = other;
        }
        better
    }
}

struct Search<'a> {
    /// Every term that may be used, and the first guess at the discretisation.
    library: Law,
    training: Intervals,
    held_out: Intervals,
    boundary_is_given: bool,
    progress: &'a dyn Progress,
}

impl Search<'_> {
    fn judge(&self, fitter: &Fitter, start: Vec<f64>, iterations: usize) -> Result<Candidate> {
        let coefficients = fitter.refine(start, &self.training, iterations)?;
        let error = self.held_out.error(&fitter.solver(&coefficients))?;
        Ok(Candidate { law: fitter.law(&coefficients), error })
    }

    /// Improves `best` until neither other terms nor another discretisation do.
    fn run(&self, best: &mut Candidate) -> Result<()> {
        for round in 0..MAX_ROUNDS {
            self.progress.update("discovering", 1.0 - 0.2 * 0.7f64.powi(round as i32));
            let before = best.cost();
            let fitter = self.regress(best)?;
            self.exchange_terms(&fitter, best)?;
            // A wrong stencil leaves errors that false terms would soak up, so it is tried again
            // as soon as the terms have nearly settled.
            if best.cost() > before - 0.5 {
                self.rediscretise(best)?;
            }
            if best.cost() > before - LEAST_GAIN {
                break;
            }
        }
        Ok(())
    }

    /// Tries the equations that the integral regression proposes. Returns a pool of the terms that
    /// it finds most promising, with those in use.
    fn regress(&self, best: &mut Candidate) -> Result<Fitter> {
        let library = Law {
            boundary: best.law.boundary,
            accuracy: best.law.accuracy,
            ..self.library.clone()
        };
        let whole = library.terms.len() <= POOL_TERMS;
        let in_use = support(&coefficients_in(&best.law, &library));
        let current = if whole { &library } else { &best.law };
        let solver = match in_use.is_empty() {
            true => None,
            false => Some(
                Fitter::new(current, &self.training)?.solver(&coefficients_in(&best.law, current)),
            ),
        };

        // From the boldest proposal to the most frugal.
        let term_costs = [0.05, TERM_COST, 0.4, 0.8];
        let mut proposals = vec![vec![0.0; library.terms.len()]; term_costs.len()];
        let mut pool = in_use.clone();
        let rows = self.training.ends.len() / self.training.fields;
        for Evidence { terms, regression, .. } in
            regressions(&library, &self.training, solver.as_ref())?
        {
            self.training.deadline.check()?;
            let start = terms.iter().positions(|term| in_use.contains(term)).collect_vec();
            let subsets = regression.best_subsets(FIELD_TERMS, &start);
            for (proposal, term_cost) in proposals.iter_mut().zip(term_costs) {
                let Some(subset) = cheapest_first(&subsets, rows, term_cost).next() else {
                    continue;
                };
                subset.support.iter().for_each(|&i| proposal[terms[i]] = subset.coefficients[i]);
                pool.extend(subset.support.iter().map(|&i| terms[i]));
            }
            let spare = subsets.iter().find(|subset| subset.support.len() == start.len() + 2);
            pool.extend(spare.iter().flat_map(|subset| &subset.support).map(|&i| terms[i]));
        }
        let pool =
            (0..library.terms.len()).filter(|term| whole || pool.contains(term)).collect_vec();
        let pick = |values: &[f64]| pool.iter().map(|&term| values[term]).collect_vec();
        let fitter = Fitter::new(&chosen_terms(&library, &pool), &self.training)?;
        for proposal in proposals.iter().dedup() {
            best.yields_to(self.judge(&fitter, pick(proposal), 0)?);
        }
        Ok(fitter)
    }

    /// Linearises the look-ahead loss in all of the pool, and tries its best subsets.
    fn exchange_terms(&self, fitter: &Fitter, best: &mut Candidate) -> Result<()> {
        let coefficients = coefficients_in(&best.law, fitter.terms());
        let in_use = support(&coefficients);
        let all = (0..coefficients.len()).collect_vec();
        let regression = fitter.linearise(&coefficients, &all, &self.training)?;
        let subsets = regression.best_subsets(FIELD_TERMS * self.training.fields, &in_use);
        // Far from the answer the linearisation flatters large subsets, so small ones get a turn.
        let rows = self.training.ends.len();
        let promising = cheapest_first(&subsets, rows, TERM_COST)
            .take(1)
            .chain(cheapest_first(&subsets, rows, 3.0 * TERM_COST).take(1));
        let neighbours =
            subsets.iter().filter(|subset| subset.support.len().abs_diff(in_use.len()) == 1);
        let proposals = promising.chain(neighbours).filter(|subset| subset.support != in_use);
        let starts =
            proposals.unique_by(|subset| &subset.support).map(|subset| subset.coefficients.clone());

        let mut fitted = Vec::new();
        for start in std::iter::once(coefficients).chain(starts) {
            fitted.push(self.judge(fitter, start, 4)?);
        }
        let challenger = fitted.into_iter().min_by(|a, b| a.cost().total_cmp(&b.cost()));
        best.yields_to(challenger.expect("the current terms were fitted"));
        Ok(())
    }

    /// Tries the same terms with other boundaries and narrower stencils, then wider ones while they help.
    fn rediscretise(&self, best: &mut Candidate) -> Result<()> {
        let refit = |law: Law, best: &mut Candidate| -> Result<bool> {
            // A stencil that does not fit the grid is no candidate.
            let Ok(fitter) = Fitter::new(&law, &self.training) else { return Ok(false) };
            // Nor is a boundary that is no better from the start, which saves compiling its tangents.
            let error = self.held_out.error(&fitter.solver(&law.coefficients))?;
            if law.boundary != best.law.boundary && error > 0.99 * best.error {
                return Ok(false);
            }
            // Terms that only made up for the old discretisation go with it.
            let mut rival = self.judge(&fitter, law.coefficients, 2)?;
            self.exchange_terms(&fitter, &mut rival)?;
            Ok(best.yields_to(rival))
        };
        if best.law.terms.is_empty() {
            return Ok(());
        }
        let dimensions = self.training.grid.space.len();
        for axis in (0..dimensions).filter(|_| !self.boundary_is_given) {
            let current = best.law.boundary.along(axis);
            for other in [Boundary::Periodic, Boundary::Fixed, Boundary::ZeroFlux] {
                if other != current {
                    let boundary = best.law.boundary.with(axis, other, dimensions);
                    refit(Law { boundary, ..best.law.clone() }, best)?;
                }
            }
        }
        let current = best.law.accuracy;
        for accuracy in ACCURACIES.into_iter().filter(|&order| order < current) {
            if refit(Law { accuracy, ..best.law.clone() }, best)? {
                return Ok(());
            }
        }
        for accuracy in ACCURACIES.into_iter().filter(|&order| order > current) {
            if !refit(Law { accuracy, ..best.law.clone() }, best)? {
                break;
            }
        }
        Ok(())
    }
}
