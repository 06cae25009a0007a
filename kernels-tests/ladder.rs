//! Each rung of the matmul ladder, at sizes that no tile divides.

use super::reference;
use crate::ladder::Rung;
use crate::selftest::Case;
use crate::selftest::compare::{Precision, download, ensure_close, random_array, upload};
use crate::tensor::DType;

pub fn cases() -> Vec<Case> {
    Vec::from(Rung::ALL.map(|rung| {
        Case::new(format!("ladder {rung:?}"), move |gpu| {
            let [a, b] = [random_array(&[1, 70, 37], 0), random_array(&[37, 131], 1)];
            let product = rung.multiply(&upload(gpu, &a, DType::F32), &upload(gpu, &b, DType::F32));
            ensure_close(&download(&product)?, &reference::matmul(&a, &b), Precision::F32.value)
        })
    }))
}
