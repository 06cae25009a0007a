//! Hyperparameters as a TOML file, with a table for each job.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::assets;
use crate::data::Dataset;
use crate::diffusion::{GuidanceKind, GuidanceSettings, PriorRecipe};
use crate::discover::PaperRecipe;
use crate::pde::{System, parse_polynomial};
use crate::surrogate::SurrogateRecipe;

/// A recipe file. The paper's settings for each system are built in, under the system's name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// For discovery by the paper's method.
    pub discover: Option<PaperRecipe>,
    /// For training the prior.
    pub prior: Option<PriorRecipe>,
    /// For sampling, by the kind of guidance.
    pub guidance: HashMap<GuidanceKind, GuidanceSettings>,
    /// For training a surrogate.
    pub surrogate: Option<SurrogateRecipe>,
}

impl Recipe {
    /// The paper's discovery for data of this kind: the first of its recipes for as many axes whose
    /// library can be written in the data's fields, or else the last, with the usual library.
    pub fn paper_discovery(data: &Dataset) -> PaperRecipe {
        let systems: &[System] = match data.grid.space.len() {
            1 => &[System::Burgers],
            _ => &[System::ShallowWater, System::NavierStokes],
        };
        let recipe =
            |system: &System| Self::of(*system).discover.expect("it is in every built-in recipe");
        let fits = |recipe: &PaperRecipe| {
            recipe.terms.iter().all(|term| parse_polynomial(term, &data.fields).is_ok())
        };
        let general = || PaperRecipe { terms: Vec::new(), ..recipe(&systems[systems.len() - 1]) };
        systems.iter().map(recipe).find(fits).unwrap_or_else(general)
    }

    /// The paper's settings for `system`. They are empty unless it is one [of the paper](System::OF_THE_PAPER).
    pub fn of(system: System) -> Self {
        let text = assets::built_in(&assets::RECIPES, system.name()).unwrap_or_default();
        toml::from_str(text).expect("the built-in recipes are sound")
    }

    /// Reads a recipe file, or a built-in recipe by name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = assets::file_or_built_in(&assets::RECIPES, path)?;
        toml::from_str(&text).with_context(|| format!("cannot read {}", path.display()))
    }
}
