//! Moving bytes to, from and within the device, in order with the recorded dispatches.

use anyhow::{Context, Result, ensure};

use super::pool::{GUARD_BYTES, POISON};
use super::receipts::RECEIPT_BYTES;
use super::{Buffer, Gpu};

/// Running out of memory in an upload loses the device, so uploads go in pieces.
const UPLOAD_BYTES: usize = 16 << 20;
/// Reads up to this size share one buffer, since making one takes longer than they do.
const KEPT_STAGING_BYTES: usize = 1 << 20;

impl Gpu {
    /// A buffer that holds `bytes`.
    pub fn upload(&self, bytes: &[u8]) -> Buffer {
        let buffer = self.constant_of_recording(bytes.len());
        let buffer = buffer.unwrap_or_else(|| self.allocate(bytes.len()));
        self.overwrite(&buffer, bytes);
        buffer
    }

    /// Overwrites the start of `buffer`, after everything recorded so far.
    pub fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        self.forbid_replay();
        self.overwrite(buffer, bytes);
    }

    pub(super) fn overwrite(&self, buffer: &Buffer, bytes: &[u8]) {
        // wgpu runs a write ahead of the next submission, and pending work may still need the
        // block's earlier contents.
        if self.0.queue.borrow().needs(buffer.block()) {
            self.flush();
        }
        let queue = self.0.queue.borrow().raw.clone();
        for (index, piece) in bytes.chunks(UPLOAD_BYTES).enumerate() {
            if self.is_halted() {
                return;
            }
            queue.write_buffer(&buffer.block().raw, (index * UPLOAD_BYTES) as u64, piece);
            if piece.len() == UPLOAD_BYTES {
                self.submit(&[&[]], None);
                self.block_on(None);
            }
        }
    }

    /// Copies the first buffer of each pair to the second, bit for bit.
    pub(crate) fn copy<'a>(&self, pairs: impl Iterator<Item = [&'a Buffer; 2]>) {
        self.flush();
        if self.is_halted() {
            return;
        }
        let mut encoder = self.0.raw.create_command_encoder(&Default::default());
        for [from, to] in pairs {
            let size = from.bytes() as u64;
            encoder.copy_buffer_to_buffer(&from.block().raw, 0, &to.block().raw, 0, size);
        }
        self.0.queue.borrow().raw.submit([encoder.finish()]);
    }

    /// Runs everything recorded and returns the contents of `buffer`.
    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        self.forbid_replay();
        self.flush();
        self.health()?;
        if self.is_stand_in() {
            let ones = vec![1u32; buffer.bytes().div_ceil(4)];
            return Ok(bytemuck::pod_collect_to_vec(&ones));
        }
        let guard = if self.0.options.checked { GUARD_BYTES } else { 0 };
        let size = (buffer.bytes() + guard).clamp(8, buffer.block().capacity);
        let encoder = self.0.raw.create_command_encoder(&Default::default());
        self.download(encoder, &buffer.block().raw, size, |bytes| {
            let (contents, beyond) = bytes.split_at(buffer.bytes());
            let intact = guard == 0 || beyond.iter().all(|&byte| byte == POISON);
            ensure!(intact, "a kernel wrote past the end of its output");
            Ok(bytemuck::cast_slice(contents).to_vec())
        })?
    }

    /// Submits `encoder`, and then shows `look` the first `size` bytes of `source`.
    pub(super) fn download<T>(
        &self,
        mut encoder: wgpu::CommandEncoder,
        source: &wgpu::Buffer,
        size: usize,
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let create = |size: usize| {
            self.0.raw.create_buffer(&wgpu::BufferDescriptor {
                label: Some("read-back"),
                size: size as u64,
                usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
                mapped_at_creation: false,
            })
        };
        let whole = size + RECEIPT_BYTES;
        let staging = match whole <= KEPT_STAGING_BYTES {
            true => self.0.staging.get_or_init(|| create(KEPT_STAGING_BYTES)).clone(),
            false => create(whole),
        };
        encoder.copy_buffer_to_buffer(source, 0, &staging, 0, size as u64);
        if let Some(receipts) = &self.0.receipts {
            // With a new number, what an earlier read left in `staging` cannot pass.
            self.submit(&[&[]], None);
            let (signed, bytes) = (&receipts.signed.raw, RECEIPT_BYTES as u64);
            encoder.copy_buffer_to_buffer(signed, 0, &staging, size as u64, bytes);
        }
        self.0.queue.borrow().raw.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, ..whole as u64, |_| {});
        self.block_on(None);
        self.health()?;
        let bytes =
            staging.get_mapped_range(..whole as u64).context("cannot read from the device")?;
        self.check_receipt(&bytes[size..]);
        let seen = look(&bytes[..size]);
        drop(bytes);
        staging.unmap();
        self.health().map(|()| seen)
    }
}
