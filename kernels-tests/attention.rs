//! Attention, with and without relative positions.

use super::{MANY, reference};
use crate::selftest::{Case, check};
use crate::tensor::Tensor;

pub fn cases() -> Vec<Case> {
    let attention = |shape: [usize; 3], heads: usize, gain: f64| {
        let device = move |x: &[Tensor]| (&x[0] * gain).attention(heads, None);
        check("attention", &[&shape], device, move |x| {
            reference::attention(&(&x[0] * gain), heads, None)
        })
    };
    vec![
        attention([2, 135, 48], 2, 1.0),
        attention([1, 5, 12], 1, 4.0),
        attention([1, 70, 192], 1, 0.5),
        attention([3, 1, 36], 3, 1.0),
        check(
            "relative attention",
            &[&[3, 11, 48], &[8, 22]],
            |x| x[0].attention(2, Some(&x[1])),
            |x| reference::attention(&x[0], 2, Some(&x[1])),
        ),
        attention([MANY, 2, 12], 1, 1.0).large(),
    ]
}
