//! A list of dispatches that is made once and submitted again and again.

use std::collections::HashSet;

use super::pool::WeakBuffer;
use super::queue::Dispatch;
use super::{Buffer, Gpu};

/// Dispatches, with all the memory that they use.
#[derive(Default)]
pub(crate) struct Recording {
    dispatches: Vec<Dispatch>,
    held: Vec<Buffer>,
    /// While it is being made, the buffers that have been bound.
    bound: Vec<WeakBuffer>,
}

impl Gpu {
    /// Runs `work`, and returns its dispatches unless it did what a replay would leave out.
    pub(crate) fn recording(&self, work: impl FnOnce()) -> Option<Recording> {
        self.0.recording.replace(Some(Recording::default()));
        work();
        let Recording { dispatches, mut held, bound } = self.0.recording.take()?;
        // Nothing else may be lent what a replay overwrites.
        held.extend(bound.iter().filter_map(WeakBuffer::upgrade));
        let blocks = dispatches.iter().flat_map(|dispatch| dispatch.blocks.iter());
        let places: HashSet<_> = blocks.map(|block| block.place()).collect();
        held.extend(places.into_iter().filter_map(|place| self.allocate_at(place)));
        Some(Recording { dispatches, held, bound: Vec::new() })
    }

    pub(crate) fn replay(&self, recording: &Recording) {
        recording.dispatches.iter().for_each(|dispatch| self.enqueue(dispatch.clone()));
    }

    /// Says that the host has taken part in the work, so that dispatches alone cannot repeat it.
    pub(crate) fn forbid_replay(&self) {
        self.0.recording.take();
    }

    pub(super) fn add_to_recording(&self, dispatch: &Dispatch, buffers: &[Option<Buffer>]) {
        if let Some(recording) = self.0.recording.borrow_mut().as_mut() {
            recording.dispatches.push(dispatch.clone());
            recording.bound.extend(buffers.iter().flatten().map(Buffer::downgrade));
        }
    }

    /// An upload is not replayed, so it needs memory that no dispatch of the recording writes.
    pub(super) fn constant_of_recording(&self, bytes: usize) -> Option<Buffer> {
        self.0.recording.borrow().as_ref()?;
        let buffer = self.allocate_new(bytes);
        self.0.recording.borrow_mut().as_mut()?.held.push(buffer.clone());
        Some(buffer)
    }
}
