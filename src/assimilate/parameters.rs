//! What is known of an equation's unknown parameters, before the readings and after them.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::pde::{Law, Parameter, Per, Role, Symbol};

/// The standard deviation of the logarithm of a parameter about a guess.
const GUESS_WIDTH: f64 = 1.5;

/// The background of one parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Belief {
    /// Its likeliest value: one, or one for each point.
    pub centre: Vec<f64>,
    /// Whether that is only a guess.
    pub is_guess: bool,
    /// Whether it keeps its sign, so that it is its logarithm which varies.
    pub is_logarithmic: bool,
    /// The standard deviation of what varies, unless that is yet to be found.
    pub width: Option<f64>,
    /// Its standard errors if a history has settled it, and otherwise none.
    pub std: Vec<f64>,
}

impl Belief {
    /// That which the equation's file gives.
    pub(super) fn of(parameter: &Parameter) -> Self {
        let centre = match parameter.per {
            Per::Point => parameter.values.clone(),
            _ => vec![parameter.typical()],
        };
        let is_logarithmic = centre.iter().all(|own| own * centre[0].signum() > 0.0);
        Self {
            centre,
            is_guess: parameter.is_guess,
            is_logarithmic,
            width: is_logarithmic.then_some(GUESS_WIDTH),
            std: Vec::new(),
        }
    }

    /// One for each of a `law`'s parameters.
    pub(super) fn all(law: &Law) -> Vec<Self> {
        law.parameters().map(|(_, own)| Self::of(own)).collect()
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.std.is_empty()
    }
}

/// What one run or window shows of a parameter: one value, or one for each point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Estimate {
    /// The values.
    pub values: Vec<f64>,
    /// Their variances. An estimate that several runs make together counts in part for each.
    pub variances: Vec<f64>,
}

impl Estimate {
    /// The mean of independent `estimates`, each weighed by its precision.
    pub(super) fn pooled<'a>(estimates: impl Iterator<Item = &'a Self>) -> Self {
        let mut sums: Vec<(f64, f64)> = Vec::new();
        for Self { values, variances } in estimates {
            sums.resize(sums.len().max(values.len()), (0.0, 0.0));
            for ((sum, precision), value, variance) in izip!(&mut sums, values, variances) {
                let weight = variance.max(1e-200).recip();
                (*sum, *precision) = (*sum + weight * value, *precision + weight);
            }
        }
        let pairs = sums.into_iter().map(|(sum, precision)| (sum / precision, precision.recip()));
        let (values, variances) = pairs.unzip();
        Self { values, variances }
    }

    pub(super) fn widened(mut self, factor: f64) -> Self {
        self.variances.iter_mut().for_each(|own| *own *= factor);
        self
    }
}

/// `law` with each parameter changed, which is given with its name.
pub(crate) fn with_parameters(
    mut law: Law,
    mut change: impl FnMut(&str, &Parameter) -> Parameter,
) -> Law {
    for Symbol { name, role } in &mut law.symbols {
        if let Role::Parameter(own) = role {
            *own = change(name, own);
        }
    }
    law
}

/// Each parameter of `law` that is known by its `beliefs`, or from the estimates of all `samples`.
pub(super) fn reported(
    law: &Law,
    beliefs: &[Belief],
    samples: &[Vec<Estimate>],
) -> Vec<(String, Parameter)> {
    let names = law.names();
    let report = |(index, (variable, &Parameter { per, .. })): (usize, (usize, &Parameter))| {
        let estimates = samples.iter().map(|own| own.get(index));
        let (values, std) = match beliefs.get(index).filter(|own| own.is_settled()) {
            Some(own) => (own.centre.clone(), own.std.clone()),
            None => {
                let all: Vec<Estimate> = match per {
                    Per::Sample => estimates.map(Option::<&_>::cloned).collect::<Option<_>>()?,
                    _ => vec![Estimate::pooled(estimates.flatten())],
                };
                let pairs = all.iter().flat_map(|own| izip!(&own.values, &own.variances));
                pairs.map(|(value, variance)| (*value, variance.sqrt())).unzip()
            }
        };
        let parameter = Parameter { per, values, std, is_guess: false };
        (!parameter.values.is_empty()).then(|| (names[variable].clone(), parameter))
    };
    law.parameters().enumerate().filter_map(report).collect_vec()
}
