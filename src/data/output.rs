//! Writes files so that they appear whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

fn draft_for(path: &Path) -> Result<NamedTempFile> {
    ensure!(!path.is_dir(), "it is a folder; name a file");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let draft = tempfile::Builder::new()
        .prefix(".fieldwright-")
        .make_in(folder.unwrap_or(Path::new(".")), |path| File::create_new(path));
    draft.context("its folder must exist and be writable")
}

/// Fails now if [`write_atomically`] would fail to create `path` later.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_for(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// Has `fill` write a draft beside `path`, which replaces `path` only once it is complete.
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let write = || -> Result<()> {
        let draft = draft_for(path)?;
        let mut writer = BufWriter::new(draft.as_file());
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
