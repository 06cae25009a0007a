//! Group and layer normalisation.

use super::{MANY, reference};
use crate::ops::Activation;
use crate::selftest::{Case, check};

pub fn cases() -> Vec<Case> {
    // The offset is large beside the spread, which a one-pass variance must survive.
    let group = |x: [usize; 3], modulated: usize, groups: usize, then: Activation| {
        check(
            "group norm",
            &[&x, &[modulated, 2 * x[2]]],
            move |x| (&x[0] + 8.0).group_norm(groups, &x[1], then),
            move |x| reference::norm(&(&x[0] + 8.0), &x[1], [1, groups], then),
        )
    };
    let layer = |x: [usize; 3], modulated: usize, then: Activation| {
        check(
            "layer norm",
            &[&x, &[modulated, 2 * x[2]]],
            move |x| x[0].layer_norm(&x[1], then),
            move |v| reference::norm(&v[0], &v[1], [x[1], 1], then),
        )
    };
    vec![
        group([3, 37, 16], 3, 2, Activation::Silu),
        group([2, 4501, 16], 2, 2, Activation::Silu),
        group([2, 701, 6], 1, 2, Activation::Identity),
        layer([2, 5, 300], 2, Activation::Identity),
        layer([3, 2, 7], 1, Activation::Silu),
        layer([2, MANY / 2, 8], 2, Activation::Identity).large(),
    ]
}
