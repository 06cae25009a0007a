//! Proof that every submission ran to its end.
//!
//! When Metal kills a command buffer, wgpu reports it as done, and a read would return whatever the
//! memory held before. So each submission ends by signing its number, and each read checks that.

use serde_json::json;

use super::pool::Block;
use super::queue::Dispatch;
use super::{Gpu, Launch, Shader};

pub(super) const RECEIPT_BYTES: usize = 4;

pub(super) struct Receipts {
    /// The number of the last submission that ended, as did all before it.
    pub signed: Block,
    submitted: std::cell::Cell<u32>,
}

impl Receipts {
    pub fn new(device: &wgpu::Device) -> Self {
        let raw = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("receipt"),
            size: RECEIPT_BYTES as u64,
            usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
            mapped_at_creation: false,
        });
        Self { signed: Block::apart(raw), submitted: 0.into() }
    }
}

impl Gpu {
    pub(super) fn signing(&self) -> Launch {
        self.launch_own(Shader::new("receipt.wgsl", json!({})))
    }

    /// The dispatch that ends the next submission.
    pub(super) fn next_receipt(&self) -> Option<Dispatch> {
        let receipts = self.0.receipts.as_ref()?;
        let number = receipts.submitted.get().wrapping_add(1);
        receipts.submitted.set(number);
        Some(self.signing().set("number", number).dispatch(
            [receipts.signed.clone()].into(),
            1,
            0.0,
        ))
    }

    /// Whether the options ask for the submission that is being made to be lost.
    pub(super) fn is_to_be_lost(&self) -> bool {
        let number = self.0.receipts.as_ref().map(|receipts| receipts.submitted.get() as usize);
        number.is_some() && number == self.0.options.lost_submission
    }

    pub(super) fn check_receipt(&self, signed: &[u8]) {
        let expected = self.0.receipts.as_ref().map(|own| own.submitted.get().to_ne_bytes());
        if expected.is_some_and(|expected| expected != signed) {
            self.fail(
                "the system ended some of its work early; close other programs that use it, and \
                 run again"
                    .to_owned(),
            );
        }
    }
}
