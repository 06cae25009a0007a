//! Operations that only move numbers.

use ndarray::{Axis, Slice};

use super::reference;
use crate::selftest::compare::Array;
use crate::selftest::{Case, check};
use crate::tensor::Tensor;

#[rustfmt::skip]
pub fn cases() -> Vec<Case> {
    let join = |x: &[Array], axis| ndarray::concatenate(Axis(axis), &Vec::from_iter(x.iter().map(|array| array.view()))).expect("they fit");
    let up = |shape: &[usize], f: &'static [usize]| check("upsample", &[shape], |x| x[0].upsample(f), |x| reference::upsample(&x[0], f));
    let down = |shape: &[usize], f: &'static [usize]| check("downsample", &[shape], |x| x[0].downsample(f), |x| reference::downsample(&x[0], f));
    vec![
        check("permute", &[&[2, 3, 5, 4]], |x| x[0].permute(&[2, 0, 3, 1]), |x| x[0].clone().permuted_axes(vec![2, 0, 3, 1])),
        check("slice", &[&[3, 7, 4]], |x| x[0].slice(1, 2..5), |x| x[0].slice_axis(Axis(1), Slice::from(2..5)).to_owned()),
        check("pad", &[&[2, 5]], |x| x[0].pad(1, 1, 2), move |x| join(&[Array::zeros(vec![2, 1]), x[0].clone(), Array::zeros(vec![2, 2])], 1)),
        check("concat", &[&[2, 3, 4], &[2, 3, 1], &[2, 3, 8]], |x| Tensor::concat(x, 2), move |x| join(x, 2)),
        check("concat", &[&[1, 8], &[5, 8]], |x| Tensor::concat(x, 0), move |x| join(x, 0)),
        up(&[2, 5, 3], &[3]),
        up(&[2, 2, 3, 2, 4], &[2, 2, 2]),
        down(&[2, 4, 9, 3], &[2, 3]),
        down(&[1, 3, 4, 6, 8], &[1, 2, 2]),
    ]
}
