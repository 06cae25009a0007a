//! Running out of device memory, which is the one failure that work can recover from.

use anyhow::Result;

use super::Gpu;

impl Gpu {
    /// Stops all further work until it is tried again with less. What was recorded before still runs.
    pub(super) fn exhaust(&self, cause: String) {
        self.flush();
        self.0.exhaustion.borrow_mut().get_or_insert(cause);
    }

    /// The most samples that a network is given at once, if the options or a lack of memory set that.
    pub fn micro_batch_limit(&self) -> Option<usize> {
        self.0.micro_batch.get()
    }

    /// Lowers [`micro_batch_limit`](Self::micro_batch_limit) to `samples`.
    pub(crate) fn limit_micro_batch(&self, samples: usize) {
        self.0
            .micro_batch
            .set(Some(self.micro_batch_limit().unwrap_or(samples).min(samples).max(1)));
    }

    /// Runs `work` with a micro-batch of at most `usual`. While the device runs out of memory it runs
    /// again with half as many, and later work keeps to that. `work` must allocate all that it needs
    /// before it changes anything.
    pub fn within_memory<T>(
        &self,
        usual: usize,
        mut work: impl FnMut(usize) -> Result<T>,
    ) -> Result<T> {
        self.health()?;
        loop {
            let size = usual.min(self.micro_batch_limit().unwrap_or(usual)).max(1);
            let outcome = work(size);
            if self.0.exhaustion.borrow().is_none() || self.0.failure.get().is_some() || size == 1 {
                return self.health().and(outcome);
            }
            drop(outcome);
            // This discards what was recorded after the memory ran out.
            self.flush();
            self.0.exhaustion.take();
            self.release_idle();
            self.wait()?;
            self.limit_micro_batch(size / 2);
        }
    }
}
