//! The processes that share one job through MPI, each with a device of its own.
//!
//! Every rank makes the same calls in the same order, and gets the same results. All that passes
//! between them is made of two operations: a sum, and a broadcast.

use std::ops::Range;

use anyhow::{Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};

/// MPI counts elements in 32 bits, so long arrays go in pieces of this many.
const PIECE: usize = 1 << 27;

/// This process's place among all. The default is a process that works alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ranks {
    own: usize,
    others: usize,
    /// Its number among the ranks of its machine.
    pub(crate) local: usize,
}

#[cfg(feature = "mpi")]
mod wire {
    use mpi::collective::SystemOperation;
    use mpi::topology::SimpleCommunicator;
    pub use mpi::traits::Equivalence as Number;
    use mpi::traits::{Communicator, CommunicatorCollectives, Root};

    use super::{Ranks, Result};

    pub fn join<T>(work: impl FnOnce(Ranks) -> Result<T>) -> Result<T> {
        let joined = mpi::initialize_with_threading(mpi::Threading::Funneled);
        let (universe, _) =
            joined.ok_or_else(|| anyhow::anyhow!("MPI has been started already"))?;
        // Ending MPI waits for all ranks, so one that fails leaves without, which ends the job.
        let universe = std::mem::ManuallyDrop::new(universe);
        let world = universe.world();
        let [own, count, local] =
            [world.rank(), world.size(), world.split_shared(0).rank()].map(|n| n as usize);
        work(Ranks { own, others: count - 1, local })
            .inspect(|_| drop(std::mem::ManuallyDrop::into_inner(universe)))
    }

    pub fn sum<T: Number + Copy>(values: &mut [T]) {
        let own = values.to_vec();
        SimpleCommunicator::world().all_reduce_into(&own[..], values, SystemOperation::sum());
    }

    pub fn broadcast(from: usize, bytes: &mut [u8]) {
        SimpleCommunicator::world().process_at_rank(from as i32).broadcast_into(bytes);
    }
}

/// Without MPI a process is always alone, and there is nothing to pass.
#[cfg(not(feature = "mpi"))]
mod wire {
    pub use Sized as Number;

    use super::{Ranks, Result};

    pub fn join<T>(work: impl FnOnce(Ranks) -> Result<T>) -> Result<T> {
        work(Ranks::default())
    }

    pub fn sum<T>(_: &mut [T]) {}

    pub fn broadcast(_: usize, _: &mut [u8]) {}
}

impl Ranks {
    /// Whether `mpirun` or `srun` started this process.
    pub fn are_launched() -> bool {
        ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"]
            .iter()
            .any(|name| std::env::var_os(name).is_some())
    }

    /// Whether any launcher may have started others like this process, joined to it or not.
    pub fn may_have_siblings() -> bool {
        let counts = [
            "SLURM_NTASKS",
            "SLURM_STEP_NUM_TASKS",
            "SLURM_ARRAY_TASK_ID",
            "PMI_SIZE",
            "WORLD_SIZE",
        ];
        Self::are_launched() || counts.iter().any(|name| std::env::var_os(name).is_some())
    }

    /// Runs `work` as one of the ranks that were launched, or alone if none were or the feature `mpi`
    /// is off. Give the ranks to [`Options`](crate::gpu::Options). After a failure, exit.
    pub fn join<T>(work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        if Self::are_launched() { wire::join(work) } else { work(Self::default()) }
    }

    /// The number of this one, from zero.
    pub fn own(self) -> usize {
        self.own
    }

    /// How many there are.
    pub fn count(self) -> usize {
        self.others + 1
    }

    /// Whether this is the one that writes, and whose clock counts.
    pub fn is_lead(self) -> bool {
        self.own == 0
    }

    /// This one's part of `count` things, which may be none.
    pub(crate) fn share(self, count: usize) -> Range<usize> {
        let start = |rank: usize| (rank * count).div_ceil(self.count());
        start(self.own)..start(self.own + 1)
    }

    /// Replaces `values` by their sums over all ranks.
    pub(crate) fn sum<T: wire::Number + Copy>(self, values: &mut [T]) {
        if self.others > 0 {
            values.chunks_mut(PIECE).for_each(wire::sum);
        }
    }

    pub(crate) fn total(self, value: f64) -> f64 {
        let mut values = [value];
        self.sum(&mut values);
        values[0]
    }

    /// Whether `flag` is set on any rank.
    pub fn any(self, flag: bool) -> bool {
        self.total(f64::from(flag)) > 0.0
    }

    /// The lead's `value`.
    pub fn agreed<T: Serialize + DeserializeOwned>(self, value: T) -> Result<T> {
        if self.others == 0 {
            return Ok(value);
        }
        let text = if self.is_lead() { serde_json::to_vec(&value)? } else { Vec::new() };
        Ok(serde_json::from_slice(&self.gather(text))?)
    }

    /// The values of all ranks, one after another.
    pub(crate) fn gather<T: bytemuck::Pod>(self, own: Vec<T>) -> Vec<T> {
        if self.others == 0 {
            return own;
        }
        let (mut lengths, mut all) = (vec![0u64; self.count()], Vec::new());
        lengths[self.own] = own.len() as u64;
        self.sum(&mut lengths);
        for (rank, length) in lengths.into_iter().enumerate() {
            let start = all.len();
            all.resize(start + length as usize, T::zeroed());
            if rank == self.own {
                all[start..].copy_from_slice(&own);
            }
            let bytes = bytemuck::cast_slice_mut(&mut all[start..]);
            bytes.chunks_mut(PIECE).for_each(|piece| wire::broadcast(rank, piece));
        }
        all
    }

    /// Has each rank `work` on its share of `count` things, unless that is none, and gives all of
    /// them all of the results. If one fails, all do.
    pub(crate) fn share_out<T: bytemuck::Pod>(
        self,
        count: usize,
        work: impl FnOnce(Range<usize>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let share = self.share(count);
        let own = if share.is_empty() { Ok(Vec::new()) } else { work(share) };
        let cause = own.as_ref().err().map_or(String::new(), |error| format!("{error:#}\n"));
        let causes = String::from_utf8(self.gather(cause.into_bytes()))?;
        match (own, causes.lines().next()) {
            (Ok(_), Some(cause)) => Err(anyhow!("{cause}")),
            (own, _) => Ok(self.gather(own?)),
        }
    }
}
