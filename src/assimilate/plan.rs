//! What cross-validation chose for some readings, which a model's file can carry.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Estimator, Screen};
use crate::data::NamedWeights;

/// How some runs are analysed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// The method and its settings.
    pub estimator: Estimator,
    /// How gross errors are found, unless there are known to be none.
    pub screen: Option<Screen>,
    /// The members of each ensemble, or none for no spread.
    pub members: usize,
    /// The share of its usual limit of iterations that there was time for.
    pub patience: f64,
    /// What each field's spread is multiplied by.
    pub calibration: Vec<f64>,
    /// Its mean relative L2 error on held-out history, if that stands for the readings.
    pub on_history: Option<f64>,
    /// The same as the held-out readings show it, beyond their noise.
    pub on_readings: f64,
    /// Each method that was tried, with its root mean square error at held-out readings, in the
    /// data's units.
    pub scores: Vec<(String, f64)>,
    /// Whether the readings are unlike the history, which then had no say in the choice.
    pub is_unlike: bool,
}

/// Everything that the result for some readings depends on, besides the history and the seed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// For most runs.
    pub choice: Choice,
    /// For the few that are unlike the history, if most are not.
    pub for_unlike: Option<Choice>,
    /// The noise of each field, in the data's units, if it was given.
    pub given_noise: Option<Vec<f64>>,
    /// A digest of the readings and the equation that it holds for.
    pub digest: u32,
    /// The mean guess at each of that equation's parameters, which the digest leaves out.
    #[serde(default)]
    pub guesses: Vec<f64>,
}

impl Plan {
    /// What a model's file holds among its arrays: the network and the starts.
    pub(crate) fn arrays(&mut self) -> [&mut NamedWeights; 2] {
        let Estimator { network, starts, .. } = &mut self.choice.estimator;
        [network, starts]
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Choice { estimator, scores, .. } = &self.choice;
        let scores = scores.iter().map(|(method, error)| format!("\n  {error:.2e}  {method}"));
        write!(f, "method: {}\nRMSE at held-out readings:{}", estimator.method, scores.format(""))?;
        self.for_unlike.iter().try_for_each(|own| {
            write!(f, "\nfor samples unlike the history: {}", own.estimator.method)
        })
    }
}
