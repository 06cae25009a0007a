//! What the training loop needs to know of a network and its data.

use anyhow::Result;
use serde_json::{Map, Value};

use crate::ops::Random;
use crate::tensor::Tensor;

/// What is trained for.
pub trait Objective {
    /// How many samples there are to train on, and how many held-out ones follow them.
    fn samples(&self) -> [usize; 2];

    /// The most samples that [`loss`](Self::loss) can take at once.
    fn micro_batch(&self) -> usize;

    /// Uploads what the loss needs of `samples`.
    fn inputs(&self, samples: &[usize], random: &Random) -> Result<Vec<Tensor>>;

    /// The sum of the samples' losses. Steps are replayed from a recording, so it must depend on
    /// nothing that changes but its arguments.
    fn loss(&self, weights: &[Tensor], inputs: &[Tensor], random: &Random) -> Tensor;

    /// What must be the same for a run to resume another, such as a checksum of the data.
    fn identity(&self) -> Map<String, Value> {
        Map::new()
    }
}
