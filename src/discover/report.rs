//! What discovery reports: the equation, how well it is known, and its nearest rivals.

use itertools::{Itertools, izip};
use serde::Serialize;

use super::evidence::Evidence;
use crate::pde::{Law, Units};

/// An equation that leaves more than this share of the change holds only roughly.
const ROUGH: f64 = 0.01;
/// The rivals that are listed, besides all that cannot be ruled out.
const RIVALS: usize = 3;

/// The best equation for one field that does without one of the chosen terms.
#[derive(Clone, Debug, Serialize)]
pub struct Rival {
    /// The field whose equation it is.
    pub field: String,
    /// The term that it does without.
    pub without: String,
    /// The terms that it has instead.
    pub with: Vec<String>,
    /// The root mean square of its misfit, over that of the chosen equation.
    pub misfit_ratio: f64,
    /// Whether the data cannot tell the two equations apart.
    pub ambiguous: bool,
}

/// What [`discover`](super::discover) returns. All of it is in the data's units.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The equation.
    pub law: Law,
    /// The error bar of each coefficient.
    pub errors: Vec<f64>,
    /// The nearest other equations, those that cannot be ruled out first.
    pub rivals: Vec<Rival>,
    /// The standard deviation of each field's noise.
    pub noise: Vec<f64>,
    /// Its look-ahead error on held-out frames, as a share of that of forecasting no change. Noise
    /// counts in both. It is NaN if the time ran out before it was measured.
    pub relative_error: f64,
    /// The share of the fields' change, noise aside, that it does not explain.
    pub unexplained: f64,
    /// Whether the time ran out, so that this is only the best so far. It may then lack rivals, and
    /// its error bars may be infinite.
    pub is_cut_short: bool,
}

impl Discovery {
    /// The report on `law`, without error bars, rivals or noise.
    pub(super) fn new(law: Law, relative_error: f64, unexplained: f64) -> Self {
        let (errors, rivals, noise) = Default::default();
        Self { law, errors, rivals, noise, relative_error, unexplained, is_cut_short: false }
    }

    /// The report of a discovery that the clock stopped before it had any equation from `library`.
    pub(super) fn too_late(library: &Law) -> Self {
        let law = Law { terms: Vec::new(), coefficients: Vec::new(), ..library.clone() };
        Self::new(law, 1.0, 1.0).cut_short()
    }

    /// Marks it as only the best so far.
    pub(super) fn cut_short(mut self) -> Self {
        self.errors.resize(self.law.terms.len(), f64::INFINITY);
        Self { is_cut_short: true, ..self }
    }

    /// Adds error bars and rivals, from regressions on the terms of `library`.
    pub(super) fn weigh<'a>(
        &mut self,
        library: &Law,
        evidence: impl IntoIterator<Item = &'a Evidence>,
    ) {
        self.errors = vec![f64::INFINITY; self.law.terms.len()];
        for evidence in evidence {
            let term = |column: usize| &library.terms[evidence.terms[column]];
            let place = |column: usize| self.law.terms.iter().position(|own| own == term(column));
            let support = (0..evidence.terms.len()).filter(|&i| place(i).is_some()).collect();
            let chosen = evidence.regression.fit(support);
            for (&column, error) in izip!(&chosen.support, evidence.errors(&chosen)) {
                self.errors[place(column).expect("the support is the law's")] = error;
            }
            let only_in = |these: &[usize], those: &[usize]| {
                let only = these.iter().filter(|column| !those.contains(column));
                only.map(|&column| term(column).monomial.name(&library.fields)).collect_vec()
            };
            let size = |misfit: f64| (misfit + evidence.noise).max(1e-4 * evidence.floor()).sqrt();
            self.rivals.extend(evidence.rivals(&chosen).into_iter().map(|(rival, ambiguous)| {
                Rival {
                    field: library.fields[term(0).field].clone(),
                    without: only_in(&chosen.support, &rival.support).concat(),
                    with: only_in(&rival.support, &chosen.support),
                    misfit_ratio: size(rival.misfit) / size(chosen.misfit),
                    ambiguous,
                }
            }));
        }
        self.rivals.sort_by(|a, b| {
            b.ambiguous.cmp(&a.ambiguous).then(a.misfit_ratio.total_cmp(&b.misfit_ratio))
        });
        self.rivals
            .truncate(self.rivals.iter().filter(|rival| rival.ambiguous).count().max(RIVALS));
    }

    /// Converts it from working `units` to the data's.
    pub(super) fn leave(self, units: &Units) -> Self {
        let back = units.inverse();
        let errors = back.law(&Law { coefficients: self.errors, ..self.law.clone() }).coefficients;
        Self { law: back.law(&self.law), errors, noise: back.values(&self.noise), ..self }
    }

    /// Whether the equation accounts for most of how the fields change.
    pub fn explains_the_data(&self) -> bool {
        self.unexplained < 0.5 && !self.law.terms.is_empty()
    }
}

impl std::fmt::Display for Discovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Law { boundary, accuracy, fields, terms, coefficients, .. } = &self.law;
        if self.is_cut_short {
            writeln!(f, "cut short: the time ran out, and this is the best equation so far")?;
        }
        for Rival { field, without, with, .. } in self.rivals.iter().filter(|rival| rival.ambiguous)
        {
            let with = with.join(" and ");
            writeln!(f, "ambiguous: in {field}_t the data cannot tell {without} from {with}")?;
        }
        writeln!(f, "{}", self.law)?;
        for (term, coefficient, error) in izip!(terms, coefficients, &self.errors) {
            let name = format!("{}_t: {}", fields[term.field], term.monomial.name(fields));
            writeln!(f, "  {name:24}{coefficient:>14.6e} +- {error:.1e}")?;
        }
        let repeats = self.law.repeats_end(0) || self.law.repeats_end(1);
        let repeats = if repeats { " with a repeated end point" } else { "" };
        writeln!(f, "boundary {boundary}{repeats}, differences of order {accuracy}")?;
        let noise =
            izip!(fields, &self.noise).map(|(name, level)| format!("{level:.1e} in {name}"));
        if !self.noise.is_empty() {
            writeln!(f, "noise: {}", noise.format(", "))?;
        }
        write!(f, "held-out look-ahead error: ")?;
        match self.relative_error {
            error if error.is_nan() => write!(f, "not measured")?,
            error => write!(f, "{error:.1e} of that of forecasting no change")?,
        }
        if self.unexplained > ROUGH {
            let percent = 100.0 * self.unexplained;
            write!(
                f,
                "\nthe equation holds only roughly: it leaves {percent:.0}% of the change unexplained"
            )?;
        }
        for Rival { field, without, with, misfit_ratio, .. } in &self.rivals {
            let with = with.join(" and ");
            write!(
                f,
                "\nrival: {with} in place of {without} in {field}_t has {misfit_ratio:.*} times the misfit",
                if *misfit_ratio < 10.0 { 3 } else { 0 }
            )?;
        }
        Ok(())
    }
}
