//! Device buffers, reused so that a warm step allocates nothing.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::Gpu;

/// The pool may hold this much, or half as much again as the most ever in use at once.
const MIN_BUDGET: usize = 256 << 20;
/// A CPU adapter takes the host's memory in blocks of up to 256 MiB, and its compiler needs some too.
const HOST_MARGIN: usize = 384 << 20;
/// In checked mode, this many bytes past a buffer's end must keep their poison.
pub(super) const GUARD_BYTES: usize = 32;
/// Every float made of this byte is NaN.
pub(super) const POISON: u8 = 0xff;

/// Device memory on loan from the pool. Clones share it, and the last one gives it back.
#[derive(Clone)]
pub struct Buffer(Rc<Loan>);

/// A buffer that may since have gone back to the pool.
pub(super) struct WeakBuffer(Weak<Loan>);

impl WeakBuffer {
    pub fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer)
    }
}

struct Loan {
    gpu: Gpu,
    block: Block,
    bytes: usize,
}

#[derive(Clone)]
pub(super) struct Block {
    pub raw: wgpu::Buffer,
    pub id: usize,
    pub capacity: usize,
    last_loan: usize,
}

impl Block {
    /// A buffer that the pool never lends.
    pub fn apart(raw: wgpu::Buffer) -> Self {
        Self { raw, id: 0, capacity: 0, last_loan: 0 }
    }

    /// Its key among the idle blocks.
    pub fn place(&self) -> (usize, usize) {
        (self.capacity, self.id)
    }
}

#[derive(Default)]
pub(super) struct Pool {
    /// By capacity, then id. Lending the lowest id makes each step bind the same buffers as the
    /// step before, so its bind groups are already cached.
    idle: BTreeMap<(usize, usize), Block>,
    created: usize,
    loans: usize,
    held_bytes: usize,
    lent_bytes: usize,
    peak_bytes: usize,
}

impl Pool {
    fn reuse(&mut self, capacity: usize) -> Option<Block> {
        let (&key, _) = self.idle.range((capacity, 0)..(capacity + 1, 0)).next()?;
        self.idle.remove(&key)
    }

    /// Frees the idle blocks used longest ago until the budget holds. Says if it freed any.
    fn trim(&mut self) -> bool {
        let before = self.held_bytes;
        while self.held_bytes > MIN_BUDGET.max(self.peak_bytes * 3 / 2) {
            let oldest = self.idle.iter().min_by_key(|(_, block)| block.last_loan);
            let Some((&key, _)) = oldest else { break };
            self.idle.remove(&key);
            self.held_bytes -= key.0;
        }
        self.held_bytes < before
    }
}

/// Rounds up to one of four sizes per power of two, so that similar requests share blocks.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 8).max(256))
}

impl Gpu {
    /// Lends a buffer of `bytes` whose contents are unspecified.
    pub fn allocate(&self, bytes: usize) -> Buffer {
        self.lend(bytes, Pool::reuse)
    }

    /// As [`allocate`](Self::allocate), of memory that has not been used.
    pub(super) fn allocate_new(&self, bytes: usize) -> Buffer {
        self.lend(bytes, |_, _| None)
    }

    /// Lends one particular block as it is, if it is idle.
    pub(super) fn allocate_at(&self, place: (usize, usize)) -> Option<Buffer> {
        let mut pool = self.0.pool.borrow_mut();
        let block = pool.idle.remove(&place)?;
        pool.lent_bytes += block.capacity;
        Some(Buffer(Rc::new(Loan { gpu: self.clone(), bytes: block.capacity, block })))
    }

    fn lend(&self, bytes: usize, reuse: fn(&mut Pool, usize) -> Option<Block>) -> Buffer {
        let limit = self.0.max_binding;
        if bytes > limit {
            self.exhaust(format!("a tensor needs {bytes} bytes and the limit is {limit}"));
        }
        let guard = if self.0.options.checked { GUARD_BYTES } else { 0 };
        let capacity = size_class(bytes.min(limit) + guard).min(limit);

        let mut pool = self.0.pool.borrow_mut();
        pool.loans += 1;
        pool.peak_bytes = pool.peak_bytes.max(pool.lent_bytes + capacity);
        let mut block =
            reuse(&mut pool, capacity).unwrap_or_else(|| self.create(&mut pool, capacity));
        block.last_loan = pool.loans;
        pool.lent_bytes += block.capacity;
        drop(pool);

        let buffer = Buffer(Rc::new(Loan { gpu: self.clone(), block, bytes }));
        if self.0.options.checked {
            self.overwrite(&buffer, &vec![POISON; capacity]);
        }
        buffer
    }

    fn create(&self, pool: &mut Pool, capacity: usize) -> Block {
        pool.created += 1;
        pool.held_bytes += capacity;
        if pool.trim() {
            self.0.queue.borrow_mut().forget_bind_groups();
        }
        let mut raw = self.request(capacity, pool.held_bytes);
        if raw.is_none() && self.health().is_ok() {
            // Freed buffers are returned to the driver only once their last use has run.
            self.flush();
            pool.idle.clear();
            pool.held_bytes = pool.lent_bytes + capacity;
            self.0.queue.borrow_mut().forget_bind_groups();
            self.block_on(None);
            raw = self.request(capacity, pool.held_bytes);
        }
        if let Some(raw) = raw {
            return Block { raw, id: pool.created, capacity, last_loan: 0 };
        }
        pool.held_bytes -= capacity;
        self.exhaust(format!("{} MiB are in use", pool.lent_bytes >> 20));
        // Nothing runs until the work is given up, so this one is never bound.
        Block { id: pool.created, ..Block::apart(self.0.queue.borrow().params.clone()) }
    }

    /// A new buffer of `capacity`, if the device has room for the pool to hold `total` with it.
    fn request(&self, capacity: usize, total: usize) -> Option<wgpu::Buffer> {
        if self.health().is_err() || self.0.options.memory.is_some_and(|most| total > most) {
            return None;
        }
        if self.is_stand_in() {
            return Some(self.0.queue.borrow().params.clone());
        }
        // Lavapipe crashes where it should refuse, so the host is asked first.
        if self.summary().is_cpu {
            std::hint::black_box(&mut Vec::<u8>::new())
                .try_reserve_exact(capacity + HOST_MARGIN)
                .ok()?;
        }
        let scope = self.0.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let raw = self.0.raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: capacity as u64,
            usage: wgpu::BufferUsages::STORAGE
                | wgpu::BufferUsages::COPY_SRC
                | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        pollster::block_on(scope.pop()).is_none().then_some(raw)
    }

    /// Gives back the memory that no buffer is using.
    pub fn release_idle(&self) {
        let mut pool = self.0.pool.borrow_mut();
        pool.idle.clear();
        pool.held_bytes = pool.lent_bytes;
        self.0.queue.borrow_mut().forget_bind_groups();
    }

    /// How many buffers the pool has had to create.
    pub fn buffers_created(&self) -> usize {
        self.0.pool.borrow().created
    }

    /// The most device memory in use at once, in bytes.
    pub fn peak_bytes(&self) -> usize {
        self.0.pool.borrow().peak_bytes
    }
}

impl Buffer {
    /// The device that it lives on.
    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub(super) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Rc::downgrade(&self.0))
    }

    pub(super) fn block(&self) -> &Block {
        &self.0.block
    }
}

impl AsRef<Buffer> for Buffer {
    fn as_ref(&self) -> &Buffer {
        self
    }
}

impl Drop for Loan {
    /// Recorded dispatches may still use the block, but they run before any that get it next.
    fn drop(&mut self) {
        let mut pool = self.gpu.0.pool.borrow_mut();
        pool.lent_bytes -= self.block.capacity;
        pool.idle.insert(self.block.place(), self.block.clone());
    }
}
