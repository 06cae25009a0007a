//! The hyperparameters of training.

use serde::{Deserialize, Serialize};

use super::{AdamSettings, Budget, Schedule};

/// How to train.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainingRecipe {
    /// The samples in each step.
    pub batch: usize,
    /// The learning rate.
    pub schedule: Schedule,
    /// The optimiser.
    #[serde(default)]
    pub adam: AdamSettings,
    /// The length of a run that is given no other.
    pub epochs: Option<usize>,
    /// Training stops after this many epochs in which the validation loss has not fallen.
    pub patience: Option<usize>,
    /// The least fall that counts.
    #[serde(default)]
    pub tolerance: f64,
}

impl TrainingRecipe {
    /// Adam's usual settings, with no limit of epochs and no early stop.
    pub fn new(batch: usize, schedule: Schedule) -> Self {
        Self {
            batch,
            schedule,
            adam: AdamSettings::default(),
            epochs: None,
            patience: None,
            tolerance: 0.0,
        }
    }

    /// The length of a run over `samples` that is given none: its epochs, or else `seconds`.
    pub fn usual_budget(&self, samples: usize, seconds: f64) -> Budget {
        let steps = |epochs: usize| (epochs * samples).div_ceil(self.batch.max(1));
        self.epochs.map(steps).map_or(Budget::Seconds(seconds), Budget::Steps)
    }
}
