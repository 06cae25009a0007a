//! The files of `assets/` that are built into the program.

use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

/// Equations, usable by name wherever an equation file is.
pub static EQUATIONS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/equations");
/// Hyperparameters, usable by name wherever a recipe file is.
pub static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/recipes");

/// The text of the built-in file `name`.
pub fn built_in(folder: &Dir<'static>, name: &str) -> Option<&'static str> {
    folder.get_file(format!("{name}.toml"))?.contents_utf8()
}

/// The text of the file at `path` or, if there is none, of the built-in one of that name.
pub fn file_or_built_in(folder: &Dir<'static>, path: &Path) -> Result<String> {
    if let Some(text) = built_in(folder, &path.to_string_lossy()).filter(|_| !path.is_file()) {
        return Ok(text.to_owned());
    }
    let text = std::fs::read(path).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned());
    text.with_context(|| {
        let names: Vec<_> =
            folder.files().filter_map(|file| file.path().file_stem()?.to_str()).collect();
        format!("cannot read {} (the built-in names are {})", path.display(), names.join(", "))
    })
}
