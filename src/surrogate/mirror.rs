//! Mirror images of pairs on a grid, which give a network more to learn from.
//!
//! Only reflections that the pairs seem to allow are used. The network is told which image it sees,
//! and predicts only for the original, so a symmetry need not be exact.

use ndarray::{Array2, Array3, Axis};
use rand::{RngExt, rngs::ChaCha8Rng};
use serde::{Deserialize, Serialize};

/// At least this share of training is on the pairs as they are.
const UNMIRRORED: f64 = 0.2;
/// A reflection is allowed if it keeps this share of the covariance of inputs and outputs.
const KEPT_COVARIANCE: f32 = 0.8;

/// A set of reflections. Bit i reverses axis i, and the next bit swaps the first two axes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mirror(u8);

impl Mirror {
    /// The reflections that some pairs allow. Both arrays are `[sample, point, channel]`, centred.
    pub fn allowed_by(pairs: [Array3<f32>; 2], extents: &[usize]) -> Self {
        // The inner product of the covariance with its image is a sum over two samples. Leaving out
        // each sample's product with itself removes its bias.
        let agreement = |mirror: Self| {
            let [inputs, outputs]: [Array2<f32>; 2] = pairs.each_ref().map(|all| {
                let rows = (all.dim().0, all.dim().1 * all.dim().2);
                let image = all.select(Axis(1), &mirror.points(extents));
                let [all, image] = [all, &image].map(|x| x.to_shape(rows).expect("as many values"));
                all.dot(&image.t())
            });
            let products = inputs * outputs;
            products.sum() - products.diag().sum()
        };
        let (whole, is_square) = (agreement(Self(0)), extents.get(1) == extents.first());
        let single = (0..extents.len() + usize::from(is_square)).map(|bit| 1 << bit);
        Self(
            single
                .filter(|&bit| whole > 0.0 && agreement(Self(bit)) >= KEPT_COVARIANCE * whole)
                .sum(),
        )
    }

    /// Some of its reflections, at random.
    pub fn random_part(self, random: &mut ChaCha8Rng) -> Self {
        Self(if random.random_bool(UNMIRRORED) { 0 } else { self.0 & random.random::<u8>() })
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    fn has(self, reflection: usize) -> bool {
        self.0 >> reflection & 1 == 1
    }

    /// For each of its reflections, one if `part` has it too, and otherwise zero.
    pub fn flags(self, part: Self) -> Vec<f32> {
        (0..8).filter(|&bit| self.has(bit)).map(|bit| f32::from(part.has(bit))).collect()
    }

    /// For each point of the image in turn, the point of the original that it shows.
    pub fn points(self, extents: &[usize]) -> Vec<usize> {
        let numbers = ndarray::Array::from_iter(0..extents.iter().product());
        let mut grid = numbers.into_shape_with_order(extents).expect("one number per point");
        for axis in (0..extents.len()).filter(|&axis| self.has(axis)) {
            grid.invert_axis(ndarray::Axis(axis));
        }
        if self.has(extents.len()) {
            grid.swap_axes(0, 1);
        }
        grid.iter().copied().collect()
    }
}
