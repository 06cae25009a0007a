//! Arithmetic and functions, element by element.

use anyhow::{Result, ensure};

use super::{MANY, reference};
use crate::gpu::Gpu;
use crate::selftest::compare::{Array, Precision, download, ensure_close, random_array, upload};
use crate::selftest::{Case, check, check_in};
use crate::tensor::{DType, Tensor, checkpoint};

pub fn cases(gpu: &Gpu) -> Vec<Case> {
    Precision::all(gpu).flat_map(arithmetic).chain(functions()).collect()
}

#[rustfmt::skip]
fn arithmetic(p: Precision) -> Vec<Case> {
    let positive = |x: &Array| x.mapv(|value| f64::from(value > 0.0));
    // Vulkan promises division and roots in f64 only the accuracy of f32.
    let inexact = Precision { dtype: p.dtype, ..Precision::F32 };
    vec![
        check_in(p, "add", &[&[3, 1, 8], &[5, 8]], |x| &x[0] + &x[1], |x| &x[0] + &x[1]),
        check_in(p, "subtract", &[&[1031], &[]], |x| &x[0] - &x[1], |x| &x[0] - &x[1]),
        check_in(p, "multiply", &[&[7, 12], &[7, 1]], |x| &x[0] * &x[1], |x| &x[0] * &x[1]),
        check_in(inexact, "divide", &[&[2, 3, 5], &[3, 1]], |x| &x[0] / (&x[1] + 2.0), |x| &x[0] / (&x[1] + 2.0)),
        check_in(p, "affine", &[&[13]], |x| -x[0].affine(3.0, 0.5), |x| -(&x[0] * 3.0 + 0.5)),
        check_in(p, "multiply-add", &[&[4, 8], &[8], &[4, 1]], |x| x[0].mul_add(&x[1], &x[2]), |x| &x[0] * &x[1] + &x[2]),
        check_in(p, "shared input", &[&[9]], |x| &x[0] * &x[0] + x[0].square(), |x| x[0].pow2() * 2.0),
        check_in(inexact, "sqrt", &[&[12]], |x| (&x[0] + 2.0).sqrt(), |x| (&x[0] + 2.0).sqrt()),
        check_in(p, "abs", &[&[11]], |x| x[0].abs(), |x| x[0].abs()),
        check_in(p, "mask", &[&[6, 4], &[6, 1]], |x| x[0].masked(&(x[1].abs() + &x[1])), move |x| &x[0] * positive(&x[1])),
    ]
}

#[rustfmt::skip]
fn functions() -> Vec<Case> {
    vec![
        check("exp", &[&[12]], |x| x[0].exp(), |x| x[0].exp()),
        check("ln", &[&[7]], |x| (&x[0] + 2.0).ln(), |x| (&x[0] + 2.0).ln()),
        check("sin", &[&[12]], |x| (&x[0] * 3.0).sin(), |x| (&x[0] * 3.0).sin()),
        check("cos", &[&[7]], |x| (&x[0] * 3.0).cos(), |x| (&x[0] * 3.0).cos()),
        check("silu", &[&[44]], |x| (&x[0] * 4.0).silu(), |x| (&x[0] * 4.0).mapv(reference::silu)),
        check("silu far out", &[&[9]], |x| (&x[0] * 300.0).silu(), |x| (&x[0] * 300.0).mapv(reference::silu)),
        check("gelu", &[&[45]], |x| (&x[0] * 4.0).gelu(), |x| (&x[0] * 4.0).mapv(reference::gelu)),
        check("clamp", &[&[44]], |x| x[0].clamp(-0.25, 0.5), |x| x[0].clamp(-0.25, 0.5)),
        check("checkpoint", &[&[5], &[5]], |x| checkpoint(x, |x| (&x[0] * &x[1]).exp()) * &x[0], |x| (&x[0] * &x[1]).exp() * &x[0]),
        // Large enough to be prefetched, and no whole number of workgroups.
        check("multiply-add", &[&[1027, 132], &[132], &[1027, 1]], |x| x[0].mul_add(&x[1], &x[2]), |x| &x[0] * &x[1] + &x[2]),
        Case::new("angles of any size", angles),
        check("multiply", &[&[MANY, 1], &[257]], |x| &x[0] * &x[1], |x| &x[0] * &x[1]).large(),
    ]
}

/// WGSL's own sine and cosine are good only to 2^-11, and only between -pi and pi.
fn angles(gpu: &Gpu) -> Result<()> {
    for size in [2f64.powi(-20), 4.0, 512.0, 65_536.0] {
        let x = random_array(&[1001], 0) * size;
        let on_device = upload(gpu, &x, DType::F32);
        let [sines, cosines] = [on_device.sin(), on_device.cos()];
        ensure_close(&download(&sines)?, &x.sin(), 1e-6)?;
        ensure_close(&download(&cosines)?, &x.cos(), 1e-6)?;
    }
    let beyond = Tensor::new(gpu, &[3], &[3e30, f32::INFINITY, f32::NAN]).sin().read()?;
    ensure!(
        beyond[0].abs() <= 1.0 && beyond[1..].iter().all(|x| x.is_nan()),
        "they are {beyond:?}"
    );
    Ok(())
}
