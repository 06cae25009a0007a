//! The cases for the matrix units, whose operands have the 11 bits of f16.

use anyhow::{Result, ensure};

use super::matmul::gelu_linear;
use super::reference;
use crate::gpu::Gpu;
use crate::ops::{Epilogue, Window};
use crate::selftest::compare::{Array, Precision, download, ensure_close, random_array, upload};
use crate::selftest::{Case, check_in};
use crate::tensor::{DType, Tape, Tensor};

const MIXED: Precision = Precision { dtype: DType::F32, value: 2e-3, gradient: 4e-3 };

pub fn cases() -> Vec<Case> {
    let linear = |[batch, m, k, n]: [usize; 4]| {
        check_in(
            MIXED,
            "linear",
            &[&[batch, m, k], &[batch, k, n], &[n], &[batch, m, n]],
            |x| x[0].linear(&x[1], Epilogue { bias: Some(&x[2]), residual: Some(&x[3]) }),
            |x| reference::matmul(&x[0], &x[1]) + &x[2] + &x[3],
        )
    };
    let conv = |x: &[usize], kernel: &[usize], stride: &[usize], padding: &[usize]| {
        let window = Window { stride: stride.to_vec(), padding: padding.to_vec() };
        let (name, same) = (format!("conv {window:?}"), window.clone());
        let device = move |x: &[Tensor]| x[0].conv(&x[1], &window, Epilogue::default());
        check_in(MIXED, &name, &[x, kernel], device, move |x| reference::conv(&x[0], &x[1], &same))
    };
    let attention = |shape: [usize; 3], heads: usize| {
        let device = move |x: &[Tensor]| (&x[0] * 2.0).attention(heads, None);
        let host = move |x: &[Array]| reference::attention(&(&x[0] * 2.0), heads, None);
        check_in(MIXED, "attention", &[&shape], device, host)
    };
    // The plain kernels would pass the cases above too, and do stand in for unsound ones.
    let used = Case::new("the matrix units are used", |gpu| {
        let a = random_array(&[1, 64, 48], 0) / 3.0;
        let x = upload(gpu, &a, DType::F32);
        let exact = [
            reference::matmul(&a, &reference::reshape(&a, &[48, 64])),
            reference::attention(&a, 1, None),
        ];
        for (found, exact) in
            [x.matmul(&x.reshape(&[48, 64])), x.attention(1, None)].iter().zip(&exact)
        {
            ensure!(
                ensure_close(&download(found)?, exact, 1e-5).is_err(),
                "they failed their check, so f32 is used"
            );
        }
        Ok(())
    });
    vec![
        linear([2, 70, 72, 136]),
        linear([1, 67, 19, 5]),
        linear([1, 2100, 8, 8]),
        gelu_linear(MIXED),
        conv(&[2, 5, 9, 8], &[3, 3, 8, 16], &[1, 1], &[1, 1]),
        conv(&[2, 5, 6, 9, 3], &[3, 2, 3, 3, 4], &[1, 2, 2], &[1, 0, 1]),
        attention([2, 75, 96], 2),
        attention([1, 33, 60], 1),
        Case::new("scaling", scaling),
        used,
    ]
}

/// Samples far outside the range of f16 keep their digits, in both directions and beside each other.
fn scaling(gpu: &Gpu) -> Result<()> {
    let sizes = [1e-12, 1.0, 1e12, f64::NAN];
    let (x, weight) = (random_array(&[1, 64, 16], 1), random_array(&[16, 16], 2) * 1e-9);
    let scaled =
        upload(gpu, &x, DType::F32) * Tensor::from_f64(gpu, &[4, 1, 1], DType::F32, &sizes);
    let tape = Tape::new();
    let watched = tape.watch(&scaled);
    let out = watched.matmul(&upload(gpu, &weight, DType::F32));
    let gradient = tape.pull_back(&out, scaled, &[watched]).remove(0);
    for (found, weight) in [(out, weight.clone()), (gradient, weight.t().to_owned())] {
        for (sample, size) in sizes[..3].iter().enumerate() {
            let found = download(&found.slice(0, sample..sample + 1))?;
            ensure_close(&found, &(reference::matmul(&x, &weight) * *size), MIXED.value)?;
        }
        let lost = download(&found.slice(0, 3..4))?;
        ensure!(lost.iter().all(|value| value.is_nan()), "a sample of NaN became finite");
    }
    Ok(())
}
