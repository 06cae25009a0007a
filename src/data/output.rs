//! Writes files so that they appear whole or not at all.

use std::fs::{File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// How the names of the drafts of `path` begin.
fn draft_prefix(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    format!(".fieldwright-{:08x}-", crc32fast::hash(name.as_encoded_bytes()))
}

fn draft_for(path: &Path) -> Result<NamedTempFile> {
    let names_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!path.is_dir() && !names_folder, "it is a folder; name a file");
    match path.metadata() {
        Ok(found) => ensure!(
            found.is_file() && !found.permissions().readonly(),
            "it is read-only, or not a plain file"
        ),
        Err(error) => ensure!(error.kind() == std::io::ErrorKind::NotFound, error),
    }
    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let prefix = draft_prefix(path);
    let draft = tempfile::Builder::new()
        .prefix(&prefix)
        .make_in(folder_of(path), |path| File::create_new(path));
    draft.context("its folder must exist and be writable")
}

/// Removes the drafts of `path` that killed programs have left.
pub(crate) fn remove_drafts(path: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder_of(path))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&draft_prefix(path)) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Fails now if [`write_atomically`] would fail to create `path` later.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_for(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// The sole right to write a path, among the processes that ask for it. It ends when it is dropped
/// or its process dies.
pub struct Claim {
    lock: PathBuf,
    _held: File,
}

impl Claim {
    /// None if another process has it. A file system without locks grants it to all.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let lock =
            folder_of(path).join(draft_prefix(path).trim_end_matches('-')).with_extension("lock");
        let file =
            File::create(&lock).with_context(|| format!("cannot write {}", path.display()))?;
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        Ok((!is_taken).then(|| Self { lock, _held: file }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        std::fs::remove_file(&self.lock).ok();
    }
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
