//! What a regression says about one field's equation: which terms it needs, how well their
//! coefficients are known, and which other terms would do as well.

use itertools::Itertools;

use super::regression::{Regression, Subset};

/// A term must explain this many variances of noise. It is large because hundreds are tried.
const SIGNIFICANT: f64 = 30.0;
/// A rival that is fewer variances behind than this cannot be ruled out.
const INDISTINCT: f64 = 12.0;
/// Misfits below this share of the target are the discretisation's own, and tell nothing apart.
pub(super) const FLOOR: f64 = 1e-10;
/// The share of the noise that its estimate may be off by.
const NOISE_DOUBT: f64 = 0.1;

/// The regression of one field's rate on its terms.
pub(super) struct Evidence {
    /// The number in the library of each column's term.
    pub terms: Vec<usize>,
    pub regression: Regression,
    /// The sum of squares that noise was taken to add. If there is any, each row's variance is one.
    pub noise: f64,
}

impl Evidence {
    /// The part of a misfit that is surely not noise.
    pub fn excess(&self, misfit: f64) -> f64 {
        (misfit - NOISE_DOUBT * self.noise).max(0.0)
    }

    fn variance(&self) -> f64 {
        f64::from(self.noise > 0.0)
    }

    pub fn floor(&self) -> f64 {
        FLOOR * self.regression.total().abs()
    }

    /// How much misfit `extra` more terms must remove, if they leave `misfit`. Against what is not
    /// noise, each must lower the logarithm by `term_cost`.
    pub fn price(&self, extra: usize, misfit: f64, term_cost: f64) -> f64 {
        let extra = extra as f64;
        SIGNIFICANT * self.variance() * extra
            + self.excess(misfit) * (term_cost * extra).exp_m1()
            + self.floor()
    }

    /// The standard deviation that noise in the terms gives the difference of two misfits.
    fn scatter(&self, a: &Subset, b: &Subset) -> f64 {
        (8.0 * self.regression.noise_between(a, b)).sqrt()
    }

    /// The smallest of `subsets`, which are in order of size, that no larger one clearly beats.
    pub fn choose<'a>(&self, subsets: &'a [Subset], term_cost: f64) -> &'a Subset {
        let beats = |large: &Subset, small: &Subset| {
            let extra = large.support.len() - small.support.len();
            let scatter = self.scatter(small, large);
            small.misfit - large.misfit > self.price(extra, large.misfit, term_cost) + scatter
        };
        let stands = |&i: &usize| !subsets[i + 1..].iter().any(|large| beats(large, &subsets[i]));
        &subsets[(0..subsets.len()).find(stands).expect("nothing beats the largest")]
    }

    /// One standard error of each coefficient from noise, together with the most that the misfit
    /// which is not noise could have shifted it.
    pub fn errors(&self, subset: &Subset) -> Vec<f64> {
        let spread = (self.variance() + self.excess(subset.misfit).max(1e-4 * self.floor())).sqrt();
        self.regression.unit_errors(&subset.support).iter().map(|unit| unit * spread).collect()
    }

    /// For each term of `chosen`, the best equation with one or two others in its place, and whether
    /// the data fails to rule that out. The nearest come first.
    pub fn rivals(&self, chosen: &Subset) -> Vec<(Subset, bool)> {
        let lag = |rival: &Subset| {
            let extra = (rival.support.len() - chosen.support.len()) as f64;
            rival.misfit - chosen.misfit + SIGNIFICANT * self.variance() * extra
        };
        let margin = |rival: &Subset| {
            INDISTINCT * self.variance()
                + 3.0 * self.scatter(rival, chosen)
                + 0.2 * self.excess(chosen.misfit)
                + self.floor()
        };
        let rival = |&banned: &usize| {
            let rest = chosen.support.iter().copied().filter(|&i| i != banned).collect_vec();
            let single = self.regression.grown(&rest, Some(banned))?;
            let pair = self.regression.grown(&single.support, Some(banned));
            let pair =
                pair.filter(|pair| lag(&single) >= margin(&single) && lag(pair) < margin(pair));
            Some(pair.unwrap_or(single))
        };
        let rivals =
            chosen.support.iter().filter_map(rival).sorted_by(|a, b| lag(a).total_cmp(&lag(b)));
        rivals.map(|rival| (rival.clone(), lag(&rival) < margin(&rival))).collect()
    }
}
