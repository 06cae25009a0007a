//! Sums and means.

use ndarray::Axis;

use super::{MANY, reference};
use crate::gpu::Gpu;
use crate::selftest::compare::Precision;
use crate::selftest::{Case, check, check_in};

#[rustfmt::skip]
pub fn cases(gpu: &Gpu) -> Vec<Case> {
    let large = check("sum", &[&[2, 65 * MANY + 1]], |x| x[0].sum_to(&[1, 65 * MANY + 1]), |x| x[0].sum_axis(Axis(0)).insert_axis(Axis(0))).large();
    Precision::all(gpu).flat_map(sums).chain([large]).collect()
}

#[rustfmt::skip]
fn sums(p: Precision) -> Vec<Case> {
    let sum_to = |from: &[usize], to: &'static [usize]| {
        check_in(p, "sum", &[from], |x| x[0].sum_to(to), |x| reference::sum_to(&x[0], to))
    };
    vec![
        check_in(p, "mean", &[&[131, 3]], |x| (&x[0] + 1.0).mean(), |x| ndarray::arr0(x[0].sum() / 393.0 + 1.0).into_dyn()),
        sum_to(&[3, 20_011, 4], &[3, 1, 4]),
        sum_to(&[700, 68], &[1, 68]),
        sum_to(&[37, 300], &[37, 1]),
        sum_to(&[5, 2, 3, 7, 2], &[1, 2, 1, 1, 2]),
    ]
}
