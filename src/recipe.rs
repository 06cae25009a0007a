//! Hyperparameters as a TOML file, with a table for each job.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::assets;
use crate::diffusion::{GuidanceKind, GuidanceSettings, PriorRecipe};
use crate::discover::PaperRecipe;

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
}

impl Recipe {
    /// Reads a recipe file, or a built-in recipe by name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = assets::file_or_built_in(&assets::RECIPES, path)?;
        toml::from_str(&text).with_context(|| format!("cannot read {}", path.display()))
    }
}
