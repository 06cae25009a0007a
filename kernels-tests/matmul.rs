//! Matrix products, with their epilogues.

use super::{MANY, reference};
use crate::ops::Epilogue;
use crate::selftest::compare::Precision;
use crate::selftest::{Case, check, check_in};

pub fn cases() -> Vec<Case> {
    let matmul = |a: &[usize], b: &[usize]| {
        check("matmul", &[a, b], |x| x[0].matmul(&x[1]), |x| reference::matmul(&x[0], &x[1]))
    };
    let linear = |[m, k, n]: [usize; 3]| {
        check(
            "linear",
            &[&[1, m, k], &[k, n], &[n], &[1, m, n]],
            |x| x[0].linear(&x[1], Epilogue { bias: Some(&x[2]), residual: Some(&x[3]) }),
            |x| reference::matmul(&x[0], &x[1]) + &x[2] + &x[3],
        )
    };
    vec![
        matmul(&[1, 1, 1], &[1, 1]),
        matmul(&[1, 67, 19], &[19, 131]),
        matmul(&[2, 70, 72], &[72, 68]),
        matmul(&[3, 5, 7], &[3, 7, 2]),
        linear([9, 12, 20]),
        linear([6, 5, 3]),
        linear([3, 1100, 8]),
        gelu_linear(Precision::F32),
        // A sum too long for one invocation, and for Mesa 22's loops.
        linear([2, 70_001, 3]),
        matmul(&[MANY, 2, 3], &[MANY, 3, 2]).large(),
    ]
}

pub(super) fn gelu_linear(precision: Precision) -> Case {
    check_in(
        precision,
        "linear after GELU",
        &[&[2, 35, 16], &[16, 603]],
        |x| (&x[0] * 3.0).gelu_linear(&x[1], Epilogue::default()),
        |x| reference::matmul(&(&x[0] * 3.0).mapv(reference::gelu), &x[1]),
    )
}
