//! Convolutions in one to three dimensions.

use ndarray::{Axis, Slice};

use super::{MANY, reference};
use crate::ops::{Epilogue, Window};
use crate::selftest::{Case, check};

pub fn cases() -> Vec<Case> {
    let conv = |x: &[usize], kernel: &[usize], stride: &[usize], padding: &[usize]| {
        let window = Window { stride: stride.to_vec(), padding: padding.to_vec() };
        let (name, same) = (format!("conv {window:?}"), window.clone());
        check(
            &name,
            &[x, kernel, &kernel[kernel.len() - 1..]],
            move |x| x[0].conv(&x[1], &window, Epilogue { bias: Some(&x[2]), residual: None }),
            move |x| reference::conv(&x[0], &x[1], &same) + &x[2],
        )
    };
    let wide = |x: &[usize], kernel: &[usize]| {
        let (axes, outputs) = (x.len() - 2, kernel[kernel.len() - 1]);
        let window = Window::same(&kernel[..axes]);
        let same = window.clone();
        check(
            "conv with a residual",
            &[x, kernel, &[outputs], &[&x[..=axes], &[outputs]].concat()],
            move |x| {
                x[0].conv(&x[1], &window, Epilogue { bias: Some(&x[2]), residual: Some(&x[3]) })
            },
            move |x| reference::conv(&x[0], &x[1], &same) + &x[2] + &x[3],
        )
    };
    vec![
        conv(&[2, 17, 3], &[5, 3, 2], &[1], &[2]),
        conv(&[3, 301, 4], &[3, 4, 4], &[2], &[1]),
        conv(&[1, 40, 4], &[31, 4, 4], &[1], &[15]),
        conv(&[2, 11, 2], &[2, 2, 3], &[3], &[0]),
        conv(&[2, 5, 7, 8], &[3, 3, 8, 12], &[1, 1], &[1, 1]),
        conv(&[1, 7, 9, 1], &[3, 4, 1, 5], &[2, 3], &[1, 3]),
        conv(&[2, 4, 6, 4], &[2, 2, 4, 8], &[2, 2], &[0, 0]),
        conv(&[2, 3, 4, 5, 4], &[3, 3, 3, 4, 4], &[1, 1, 1], &[1, 1, 1]),
        conv(&[1, 4, 1, 7, 3], &[3, 3, 3, 3, 2], &[2, 2, 2], &[1, 1, 1]),
        // Enough channels for Winograd's method, in tiles that overhang, with and without a depth.
        wide(&[3, 13, 18, 48], &[3, 3, 48, 44]),
        wide(&[2, 5, 7, 11, 24], &[3, 3, 3, 24, 20]),
        // Its tiles go through in several runs.
        wide(&[5, 46, 43, 48], &[3, 3, 48, 48]),
        check(
            "conv",
            &[&[1, 100 * MANY, 1], &[2, 1, 1]],
            |x| {
                x[0].conv(&x[1], &Window { stride: vec![1], padding: vec![0] }, Epilogue::default())
            },
            |x| {
                let shifted = |range: Slice| x[0].slice_axis(Axis(1), range);
                &shifted(Slice::from(..-1)) * x[1][[0, 0, 0]]
                    + &shifted(Slice::from(1..)) * x[1][[1, 0, 0]]
            },
        )
        .large(),
    ]
}
