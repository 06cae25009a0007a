//! The bytes of a file or of scratch space: in memory if they are few, and otherwise mapped.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::{SpooledData, SpooledTempFile};

const MOST_IN_MEMORY: usize = 128 << 20;
pub(super) const CUT_SHORT: &str = "it is cut short; copy or save it again";

/// Shared bytes that are never changed.
#[derive(Clone)]
pub(super) struct Bytes {
    whole: Arc<dyn AsRef<[u8]> + Send + Sync>,
    part: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { part: 0..owner.as_ref().len(), whole: Arc::new(owner) }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        if file.metadata()?.len() > MOST_IN_MEMORY as u64 {
            return Self::map(&file);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self::new(bytes))
    }

    fn map(file: &File) -> Result<Self> {
        // SAFETY: we replace files and never rewrite them, and the manual asks the same of users.
        Ok(Self::new(unsafe { memmap2::Mmap::map(file) }?))
    }

    /// `count` bytes from `start`, if there are so many.
    pub fn part(&self, start: usize, count: usize) -> Result<Self> {
        let end = start.checked_add(count).filter(|&end| end <= self.len()).context(CUT_SHORT)?;
        Ok(Self { whole: self.whole.clone(), part: self.part.start + start..self.part.start + end })
    }

    /// All that `reader` gives, which must be `count` bytes.
    pub fn expand(reader: impl Read, count: usize) -> Result<Self> {
        let (mut scratch, mut reader) = (Scratch::new(), reader.take(count as u64 + 1));
        let mut piece = vec![0; count.min(1 << 20) + 1];
        loop {
            match reader.read(&mut piece).context("its compressed data is damaged")? {
                0 => return scratch.finish()?.part(0, count),
                read => scratch.write(&piece[..read])?,
            }
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.whole).as_ref()[self.part.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Bytes being gathered. If they grow many they move to a file that has no name.
pub(super) struct Scratch(BufWriter<SpooledTempFile>);

/// Linux often keeps /tmp in memory.
fn scratch_folder() -> PathBuf {
    let on_disk = cfg!(target_os = "linux") && std::env::var_os("TMPDIR").is_none();
    if on_disk { "/var/tmp".into() } else { std::env::temp_dir() }
}

fn no_room() -> String {
    format!("there is no scratch space in {}; name a folder in TMPDIR", scratch_folder().display())
}

impl Scratch {
    pub fn new() -> Self {
        Self(BufWriter::new(SpooledTempFile::new_in(MOST_IN_MEMORY, scratch_folder())))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).with_context(no_room)
    }

    pub fn finish(self) -> Result<Bytes> {
        let file = self.0.into_inner().map_err(|error| error.into_error()).with_context(no_room)?;
        match file.into_inner() {
            SpooledData::InMemory(bytes) => Ok(Bytes::new(bytes.into_inner())),
            SpooledData::OnDisk(file) => Bytes::map(&file),
        }
    }
}
