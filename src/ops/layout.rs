//! Operations that move elements about: slicing, joining, permuting and resampling.

use std::ops::Range;

use super::strided::View;
use crate::tensor::Tensor;

impl Tensor {
    /// The same values in memory of their own, off the tape.
    pub fn duplicate(&self) -> Tensor {
        View::of(self).gather()
    }

    /// Repeats the tensor up to `shape`, by NumPy's rules.
    pub fn broadcast(&self, shape: &[usize]) -> Tensor {
        let own = self.shape().to_vec();
        let out = View::of(self).broadcast(shape).gather();
        out.with_unary_gradient(self, move |gradient| gradient.sum_to(&own))
    }

    /// Reorders the axes: axis i of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: &[usize]) -> Tensor {
        let view = View::of(self).permute(order);
        if order.iter().filter(|&&axis| self.shape()[axis] > 1).is_sorted() {
            return self.reshape(&view.shape());
        }
        let out = view.gather();
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        out.with_unary_gradient(self, move |gradient| gradient.permute(&inverse))
    }

    /// The part of `axis` in `range`.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Tensor {
        let extent = self.shape()[axis];
        if range == (0..extent) {
            return self.clone();
        }
        let out = View::of(self).slice(axis, range.start, range.len(), 1).gather();
        out.with_unary_gradient(self, move |g| g.pad(axis, range.start, extent - range.end))
    }

    /// Adds zeros at both ends of `axis`.
    pub fn pad(&self, axis: usize, before: usize, after: usize) -> Tensor {
        if before + after == 0 {
            return self.clone();
        }
        let extent = self.shape()[axis];
        let mut shape = self.shape().to_vec();
        shape[axis] += before + after;
        let out = self.full_as(&shape, 0.0);
        View::of(&out).slice(axis, before, extent, 1).assign(View::of(self));
        out.with_unary_gradient(self, move |gradient| gradient.slice(axis, before..before + extent))
    }

    /// Joins tensors that differ only along `axis`.
    pub fn concat(parts: &[Tensor], axis: usize) -> Tensor {
        if let [only] = parts {
            return only.clone();
        }
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let out = parts[0].empty_as(&shape);
        let (mut ranges, mut start) = (Vec::new(), 0);
        for part in parts {
            let extent = part.shape()[axis];
            View::of(&out).slice(axis, start, extent, 1).assign(View::of(part));
            ranges.push(start..start + extent);
            start += extent;
        }
        out.with_gradient(&Vec::from_iter(parts.iter().map(Some)), move |gradient, needed| {
            let part = |(range, &needed): (_, &bool)| needed.then(|| gradient.slice(axis, range));
            ranges.into_iter().zip(needed).map(part).collect()
        })
    }

    /// Repeats each cell of a `[sample, space..., channel]` tensor `factors[i]` times along axis i
    /// of space.
    pub fn upsample(&self, factors: &[usize]) -> Tensor {
        let blocks = Blocks::of_coarse(self.shape(), factors);
        self.reshape(&blocks.corners).broadcast(&blocks.split).reshape(&blocks.fine)
    }

    /// Averages blocks of `factors` cells of a `[sample, space..., channel]` tensor.
    pub fn downsample(&self, factors: &[usize]) -> Tensor {
        let mut coarse = self.shape().to_vec();
        coarse[1..].iter_mut().zip(factors).for_each(|(extent, factor)| *extent /= factor);
        let blocks = Blocks::of_coarse(&coarse, factors);
        let sums = self.reshape(&blocks.split).sum_to(&blocks.corners).reshape(&coarse);
        sums / factors.iter().product::<usize>() as f64
    }
}

/// The shapes of a grid that is made of equal blocks.
struct Blocks {
    fine: Vec<usize>,
    /// The fine shape with each axis of space split in two: which block, and where in it.
    split: Vec<usize>,
    /// As `split`, with one cell per block.
    corners: Vec<usize>,
}

impl Blocks {
    fn of_coarse(coarse: &[usize], factors: &[usize]) -> Self {
        assert_eq!(coarse.len(), factors.len() + 2, "factors {factors:?} for shape {coarse:?}");
        let factors = [&[1], factors, &[1]].concat();
        let axes = || coarse.iter().copied().zip(factors.iter().copied());
        Self {
            fine: axes().map(|(extent, factor)| extent * factor).collect(),
            split: axes().flat_map(|(extent, factor)| [extent, factor]).collect(),
            corners: axes().flat_map(|(extent, _)| [extent, 1]).collect(),
        }
    }
}
